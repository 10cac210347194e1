//! Python's start in a cell against its start outside. The cell's own start is not counted.

use std::fs;

use crate::race::verdict;
use crate::site::{Site, output};
use crate::{Result, stopwatch};

const IMPORTS: &str = "import argparse, json, logging, subprocess";
const ROUNDS: usize = 200;
const GOAL: f64 = 1.15;

/// Starts Python for each line of input, and prints the microseconds that it took. `-S` keeps what
/// the host has installed in `site-packages` from slowing the start outside.
const STOPWATCH: &str = r#"while read -r; do
    start=$EPOCHREALTIME
    "$1" -S -c "$2" || exit
    echo $((${EPOCHREALTIME/./} - ${start/./}))
done"#;

pub(crate) fn run() -> Result {
    let site = Site::new()?;
    let manifest = "base = 'host'\n[tools]\nbash = '*'\npython3 = '*'\n";
    fs::write(site.workspace.join("toolcell.toml"), manifest)?;
    site.closure()?;
    nix::unistd::sync();

    let version = output(site.program("python3").arg("--version"))?;
    println!("python: {} runs `{IMPORTS}` ({ROUNDS} rounds)", version.trim_end());
    let mut outside = site.program("bash");
    outside.env("LANG", "C.UTF-8");
    let mut inside = site.toolcell(&["run", "--trust", "--", "bash"]);
    for bash in [&mut inside, &mut outside] {
        bash.args(["-c", STOPWATCH, "stopwatch", "python3", IMPORTS]);
    }
    let [inside, outside] = stopwatch::compare(inside, outside, ROUNDS)?;
    let ratio = inside / outside;
    println!("  ratio {ratio:.2}, goal {GOAL:.2}: {}\n", verdict(ratio <= GOAL));
    Ok(())
}
