//! WebAssembly tools: a C program that is built for WASI, under a real Wasmtime.

mod declaring;
mod running;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};
use std::{env, thread};

use crate::support::{Launch, Outcome, Project};

const VERSION: &str = "48.0.8";
const SCORE: &str = "score = { from = 'path:score.wasm', runtime = 'wasmtime' }";

/// The folder with `wasmtime`. Debian has none, so the least that runs a module is built, once.
static RUNTIME: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("wasmtime-{VERSION}"));
    fs::create_dir_all(&root).unwrap();
    let turn = File::open(&root).unwrap();
    turn.lock().unwrap();
    if !root.join("bin/wasmtime").exists() {
        // Other tests run meanwhile, and some of them watch the clock.
        let mut cargo = Command::new("nice");
        cargo.arg("--adjustment=19");
        cargo.args([env!("CARGO"), "install", "wasmtime-cli", "--version", VERSION, "--locked"]);
        cargo.args(["--debug", "--no-default-features", "--features=run,cranelift,clap/default"]);
        cargo.args([
            "--quiet",
            "--config=profile.dev.debug=false",
            "--config=profile.dev.strip=true",
        ]);
        cargo.arg("--root").arg(&root).arg("--target-dir").arg(root.join("build"));
        assert!(cargo.status().unwrap().success());
        fs::remove_dir_all(root.join("build")).unwrap();
    }
    root.join("bin")
});

/// That build takes minutes. Where all tests run, it gets the time in which the earlier ones wait.
pub(crate) fn give_runtime_a_head_start() {
    static START: Once = Once::new();
    START.call_once(|| {
        if env::args().skip(1).all(|argument| argument.starts_with("--skip=")) {
            thread::spawn(|| LazyLock::force(&RUNTIME));
        }
    });
}

/// Puts `score.wasm` into the project's workspace.
fn with_module(project: Project) -> Project {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/wasm/score.c");
    let mut clang = project.program("clang");
    clang.args(["--target=wasm32-wasi", "-Wl,-s", "-o", "score.wasm", source]).outcome().succeeds();
    project
}

/// Runs `toolcell` on a machine that has the runtime on its `PATH`.
fn beside_runtime(project: &Project, words: &str) -> Outcome {
    project.command(words).env("PATH", &*RUNTIME).outcome()
}

/// A locked project with `score` and the host's `tools`.
fn scoring(tools: &str, rest: &str) -> Project {
    let project = with_module(Project::new());
    project.declare(tools, &format!("{SCORE}\n{rest}"));
    beside_runtime(&project, "lock").succeeds();
    project
}
