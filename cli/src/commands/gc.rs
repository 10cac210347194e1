use toolcell_builder::{Digest, Kept, KeptBecause};

use crate::dirs::Dirs;
use crate::failure::{Cause, Failure};
use crate::output::{self, Format, count};
use crate::project::Choice;
use crate::review::Runs;

/// Remove closures that no lock names and that can be built again, and what applied runs have replaced
#[derive(Debug, clap::Args)]
pub(super) struct Gc {
    /// Closures to remove even if they cannot be built again
    #[arg(value_name = "sha256:…")]
    named: Vec<Digest>,
    /// Only tell what would go
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

impl Gc {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        if choice.manifest.is_some() || choice.workspace.is_some() {
            return Err(Failure::new(Cause::Usage, "`gc` works on the whole store")
                .hint("leave out `-m` and `-w`"));
        }
        let dirs = Dirs::find(choice.offline)?;
        let done = dirs.store().collect(&self.named, self.dry_run)?;
        let applied = Runs::collect(&dirs, self.dry_run)?;
        let (remove, free) =
            if self.dry_run { ("would remove", "would free") } else { ("removed", "freed") };
        let removed = done.removed.iter().map(|closure| format!("{remove} {closure}"));
        self.format.report(&done, || removed.chain(done.kept.iter().map(kept)))?;
        output::say([format!(
            "{remove} {}; {free} {}",
            count(done.removed.len(), "closure"),
            output::size(done.freed_bytes)
        )]);
        output::say((applied > 0).then(|| {
            format!("{remove} the files that {} had replaced", count(applied, "applied run"))
        }));
        match done.kept.iter().find(|kept| self.named.contains(&kept.closure)) {
            Some(kept) => Err(Failure::new(Cause::Finding, format!("{} is in use", kept.closure))
                .hint("end its cells, and change or delete the lock that names it")),
            None => Ok(()),
        }
    }
}

fn kept(Kept { closure, because, .. }: &Kept) -> String {
    match because {
        KeptBecause::Running => format!("kept {closure}: it is running"),
        KeptBecause::Locked { lock } => format!("kept {closure}: {lock} names it"),
        KeptBecause::Irreplaceable => {
            format!("kept {closure}: it cannot be rebuilt; name it to remove it")
        }
    }
}
