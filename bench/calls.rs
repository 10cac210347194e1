//! Work that changes many files, in a cell against outside. Each time has the cell's start in it.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::race::Race;
use crate::site::{Site, output};

/// A title, what precedes each run, the work, and the most that it may take as a part of its time outside.
const WORK: [(&str, &str, &str, f64); 5] = [
    ("`git status` among 100,000 files", "cd large; git status", "cd large; git status", 1.1),
    ("a checkout of 10,000 files", "git switch -q empty", "git switch -q full", 1.1),
    ("a C build of 100 files", "rm -f c/*.o", "make -sC c", 1.1),
    ("deleting /usr/include", "tar -xf include.tar", "rm -r include", 1.3),
    ("unpacking /usr/include", "rm -rf include", "tar -xf include.tar", 1.3),
];

const PREPARE: &str = r#"git config --global user.name A; git config --global user.email a@example.com
    git config --global gc.auto 0
    printf '%s\n' /large /c '/include*' '/toolcell.*' > .git/info/exclude
    git switch -qc empty; git commit -q --allow-empty -m empty; git switch -qc full; git add -A; git commit -qm full
    git repack -qad; git init -q large; git -C large add -A; git -C large commit -qm large
    tar -cf include.tar -C /usr include
    mkdir c; for n in {1..100}; do printf '#include <stdio.h>\nint f%s(void) { return puts("x"); }\n' $n > c/$n.c; done
    printf 'all: $(patsubst %%.c,%%.o,$(wildcard *.c))\n' > c/Makefile"#;

fn write_files(site: &Site, top: &str, count: usize, lines: usize) -> Result {
    for number in 0..count {
        let folder = site.workspace.join(format!("{top}/{}", number / 20));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(number.to_string()), format!("line {number}\n").repeat(lines))?;
    }
    Ok(())
}

pub(crate) fn run() -> Result {
    let site = Site::new()?;
    let bash = |script: &str| {
        let mut bash = site.program("bash");
        bash.args(["-ec", script]).env("LANG", "C.UTF-8");
        bash
    };
    fs::create_dir(site.beside("user"))?;
    write_files(&site, "src", 10_000, 400)?;
    write_files(&site, "large", 100_000, 1)?;
    output(&mut bash(PREPARE))?;
    output(&mut site.toolcell(&["init", "preset:c", "git", "tar"]))?;
    for (title, before, work, ratio_goal) in WORK {
        let after_rest = |command: Command| {
            output(&mut bash(before))?;
            nix::unistd::sync();
            Ok(command)
        };
        Race {
            title: format!("calls: {title}"),
            rounds: 11,
            rest: Duration::from_millis(50),
            toolcell: &|| after_rest(site.toolcell(&["run", "--", "bash", "-ec", work])),
            peer: ("outside", &|| after_rest(bash(work))),
            ratio_goal,
            memory_goal: 128.0,
        }
        .run()?;
    }
    Ok(())
}
