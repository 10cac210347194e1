use toolcell_builder::{Contents, Part, PartKind};

use crate::failure::Failure;
use crate::output::{self, Format};
use crate::project::{Choice, Locking};

/// List the closure's programs, with their origins and reasons
#[derive(Debug, clap::Args)]
pub(super) struct Ls {
    /// List libraries, data and links too
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    locking: Locking,
    #[command(flatten)]
    format: Format,
}

impl Ls {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let contents = choice.open()?.pinned(self.locking)?.contents();
        self.format.report(&contents, || {
            let mut parts: Vec<_> = contents
                .parts
                .iter()
                .filter(|part| self.all || part.kind == PartKind::Program)
                .collect();
            parts.sort_by_key(|part| {
                (part.kind, names(&contents, part).is_empty(), names(&contents, part))
            });
            output::table(parts.into_iter().map(|part| row(&contents, part)))
        })
    }
}

/// The names that a program has on `PATH`.
fn names(contents: &Contents, part: &Part) -> String {
    let tools = contents.tools.iter().filter(|(_, path)| **path == part.path);
    tools.map(|(name, _)| name.as_ref()).collect::<Vec<_>>().join(", ")
}

fn row(contents: &Contents, part: &Part) -> [String; 4] {
    let names = names(contents, part);
    let place = match (&part.target, &part.origin) {
        (Some(target), _) => format!("{} -> {target}", part.path),
        (_, Some(origin)) if origin.ends_with(&part.path.to_string()) => origin.clone(),
        (_, origin) => format!("{} from {}", part.path, origin.as_deref().unwrap_or_default()),
    };
    let reason = match &part.reasons[..] {
        _ if !names.is_empty() => String::new(),
        [first, others @ ..] if !others.is_empty() => format!("{first} and {} more", others.len()),
        reasons => reasons.concat(),
    };
    let size = if part.target.is_some() {
        String::new()
    } else {
        format!("{:>10}", output::size(part.size))
    };
    [if names.is_empty() { format!("({})", part.kind) } else { names }, size, place, reason]
}
