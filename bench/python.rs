//! Python's start in a cell against its start outside. The cell's own start is not counted.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::Result;
use crate::race::{quartiles, verdict};
use crate::site::{Site, output};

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
    let inside = site.toolcell(&["run", "--trust", "--", "bash"]);
    let mut stopwatches = [Stopwatch::start(inside)?, Stopwatch::start(outside)?];

    let mut times = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        // Neither always goes first.
        for index in [round % 2, 1 - round % 2] {
            times[index].push(stopwatches[index].milliseconds()?);
        }
    }
    let quartiles = times.map(quartiles);
    for (name, [low, median, high]) in ["in a cell", "outside"].into_iter().zip(quartiles) {
        println!("  {name:<10} {median:>8.2} ms  (quartiles {low:.2} to {high:.2})");
    }
    let ratio = quartiles[0][1] / quartiles[1][1];
    println!("  ratio {ratio:.2}, goal {GOAL:.2}: {}\n", verdict(ratio <= GOAL));
    Ok(())
}

/// A bash that runs [`STOPWATCH`].
struct Stopwatch {
    bash: Child,
    readings: BufReader<ChildStdout>,
}

impl Stopwatch {
    fn start(mut bash: Command) -> Result<Self> {
        bash.args(["-c", STOPWATCH, "stopwatch", "python3", IMPORTS]);
        let mut bash = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let readings = BufReader::new(bash.stdout.take().ok_or("bash has no output")?);
        Ok(Self { bash, readings })
    }

    fn milliseconds(&mut self) -> Result<f64> {
        writeln!(self.bash.stdin.as_ref().ok_or("bash has no input")?)?;
        let mut line = String::new();
        if self.readings.read_line(&mut line)? == 0 {
            return Err("Python failed".into());
        }
        Ok(line.trim_end().parse::<f64>()? / 1000.0)
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        // This closes its input first, which ends the loop.
        let _ = self.bash.wait();
    }
}
