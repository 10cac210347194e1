//! `toolcell import` into an empty store against `tar --zstd -x` of the same archive.
//!
//! Noise hardly needs decompressing, so it shows the cost of hashing. A real toolchain shows the
//! usual case, and that memory does not follow the size of the files.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use crate::Result;
use crate::race::Race;
use crate::site::{Site, describe, output};

const TOOLCHAIN: &str = "base = 'host'\nextends = ['preset:c']\n[tools]\npython3 = '*'\n";

pub(crate) fn run() -> Result {
    let site = Site::new()?;
    site.declare(true)?;
    race(&site, "noise")?;
    let site = Site::new()?;
    fs::write(site.workspace.join("toolcell.toml"), TOOLCHAIN)?;
    race(&site, "a C toolchain and Python")
}

fn race(site: &Site, what: &str) -> Result {
    let (closure, archive) = (site.closure()?, site.beside("closure.tar.zst"));
    output(site.toolcell(&["export", "-o"]).arg(&archive))?;

    // Old folders stay until the end: ext4 is slow to hand out inodes that it has just freed.
    let folders = Cell::new(0);
    let new_folder = || {
        // Neither is to pay for writing out the other's files.
        nix::unistd::sync();
        let folder = site.beside(&format!("folder-{}", folders.replace(folders.get() + 1)));
        fs::create_dir(&folder).map(|()| folder)
    };
    let toolcell = || {
        let mut import = site.toolcell(&["import"]);
        import.arg(&archive).env("TOOLCELL_HOME", new_folder()?);
        Ok(import)
    };
    let tar = || {
        let mut tar = site.program("tar");
        tar.args(["--zstd", "-xf"]).arg(&archive).arg("-C").arg(new_folder()?);
        Ok(tar)
    };
    Race {
        title: format!("import: {what}, closure of {}", describe(&closure)?),
        rounds: 7,
        rest: Duration::ZERO,
        toolcell: &toolcell,
        peer: ("tar", &tar),
        ratio_goal: 1.5,
        memory_goal: 48.0,
    }
    .run()
}
