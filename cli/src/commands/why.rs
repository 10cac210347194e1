use toolcell_builder::{Explanation, nearest};

use crate::failure::{Cause, Failure};
use crate::output::Format;
use crate::project::{Choice, Locking};

/// Show the chain of reasons that brings a file into the closure
#[derive(Debug, clap::Args)]
pub(super) struct Why {
    /// A path in the cell, a tool, or a file's last name
    path: String,
    #[command(flatten)]
    locking: Locking,
    #[command(flatten)]
    format: Format,
}

impl Why {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let project = choice.open()?;
        let pinned = project.pinned(self.locking)?;
        let explanations = pinned.explain(&self.path, &project.site.dirs.store());
        self.format.report(&explanations, || explanations.iter().flat_map(lines))?;
        if !explanations.is_empty() {
            return Ok(());
        }
        let contents = pinned.contents();
        let paths = contents.parts.iter().map(|part| part.path.to_string());
        let names =
            paths.flat_map(|path| [path.rsplit('/').next().unwrap_or_default().to_owned(), path]);
        let hint = match nearest(&self.path, names) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("{} lists what is", project.command("ls --all")),
        };
        Err(Failure::new(Cause::Finding, format!("`{}` is not in the closure", self.path))
            .hint(hint))
    }
}

fn lines(Explanation { part, chains, .. }: &Explanation) -> Vec<String> {
    let source = part.origin.iter().map(|origin| format!(" from {origin}"));
    let source: String =
        source.chain(part.target.iter().map(|target| format!(" to {target}"))).collect();
    let chains = chains.values().map(|chain| format!("  {}", chain.join(", ")));
    [format!("{} ({}{source})", part.path, part.kind)].into_iter().chain(chains).collect()
}
