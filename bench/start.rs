//! A warm `toolcell run -- true` against bubblewrap, on the same closure and git workspace.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::race::Race;
use crate::site::{Site, describe, output};

pub(crate) fn run() -> Result {
    for large in [false, true] {
        let site = Site::new()?;
        site.declare(large)?;
        output(&mut site.toolcell(&["trust", "--yes"]))?;
        let closure = site.closure()?;

        // bubblewrap cannot make mount points in a read-only root, so it gets a copy that has them.
        let root = site.beside("root");
        output(site.program("cp").args(["--archive", "--link"]).arg(&closure).arg(&root))?;
        output(
            site.program("find")
                .arg(&root)
                .args(["-type", "d", "-exec", "chmod", "u+w", "{}", "+"]),
        )?;
        for target in ["/proc".as_ref(), "/dev".as_ref(), "/tmp".as_ref(), site.workspace.as_path()]
        {
            fs::create_dir_all(root.join(target.strip_prefix("/")?))?;
        }
        nix::unistd::sync();

        let bwrap = || {
            let mut bwrap = site.program("/usr/bin/bwrap");
            bwrap.args(["--unshare-all", "--die-with-parent", "--new-session"]);
            bwrap.arg("--ro-bind").arg(&root).arg("/");
            bwrap.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
            bwrap.arg("--bind").args([&site.workspace; 2]).arg("/usr/bin/true");
            Ok(bwrap)
        };
        Race {
            title: format!("start: a warm run of `true`, closure of {}", describe(&closure)?),
            rounds: 300,
            // The kernel takes namespaces down after their process has gone.
            rest: Duration::from_millis(10),
            toolcell: &|| Ok(site.toolcell(&["run", "--", "true"])),
            peer: ("bwrap", &bwrap),
            ratio_goal: 0.75,
            memory_goal: 64.0,
        }
        .run()?;
    }
    Ok(())
}
