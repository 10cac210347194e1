//! A warm `toolcell run -- true` in a workspace of 300,000 files against one in an empty workspace.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::race::Race;
use crate::site::{Site, output};

pub(crate) fn run() -> Result {
    let (full, empty) = (Site::new()?, Site::new()?);
    for site in [&full, &empty] {
        site.declare(false)?;
        output(&mut site.toolcell(&["trust", "--yes"]))?;
    }
    for folder in (0..300).map(|number| full.workspace.join(number.to_string())) {
        fs::create_dir(&folder)?;
        (0..1000).try_for_each(|number| fs::write(folder.join(number.to_string()), ""))?;
    }
    nix::unistd::sync();
    Race {
        title: "workspace: a warm run of `true` among 300,000 files".into(),
        rounds: 300,
        rest: Duration::from_millis(10),
        toolcell: &|| Ok(full.toolcell(&["run", "--", "true"])),
        peer: ("empty", &|| Ok(empty.toolcell(&["run", "--", "true"]))),
        ratio_goal: 1.05,
        memory_goal: 64.0,
    }
    .run()
}
