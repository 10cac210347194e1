use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;

use serde_json::json;
use toolcell_builder::{LockFiles, Wall};

use crate::failure::Failure;
use crate::output::{self, Format};
use crate::project::{Choice, Locking};

/// Build the closure, and print its digest
#[derive(Debug, clap::Args)]
pub(super) struct Build {
    /// Print the closure's folder instead
    #[arg(long)]
    path: bool,
    #[command(flatten)]
    locking: Locking,
    #[command(flatten)]
    format: Format,
}

impl Build {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let project = choice.open()?;
        let key = LockFiles::read(&project.manifest)?.key(&project.manifest);
        let closure = if let Some(closure) = project.site.dirs.store().ready(key) {
            project.refuse_edited_on_disk()?;
            closure
        } else {
            let builder = project.builder()?;
            builder.build(
                &project.manifest,
                &project.lock_for_use(&builder, &self.locking.update())?,
            )?
        };
        if project.manifest.policy().wall == Wall::Microvm {
            // So that a later run needs no download.
            project.kernel()?;
        }
        if self.path && !self.format.json && !io::stdout().is_terminal() {
            // A script needs the path's own bytes.
            return output::print_bytes(&[closure.path().as_os_str().as_bytes(), b"\n"].concat());
        }
        let path = closure.path().display().to_string();
        let line = if self.path { path.clone() } else { closure.digest().to_string() };
        self.format.report(&json!({ "closure": closure.digest(), "path": path }), || [line])
    }
}
