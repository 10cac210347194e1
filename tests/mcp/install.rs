//! Installs the official clients, at pinned versions and with the machine's own settings.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Launch, sha256};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mcp/clients");

/// The command that starts the Python relay.
pub(super) fn python() -> Command {
    let folder = installed(&["requirements.txt", "relay.py"], |folder| {
        Command::new("python3").args(["-m", "venv"]).arg(folder).outcome().succeeds();
        let mut pip = Command::new(folder.join("bin/pip"));
        pip.args(["install", "--only-binary=:all:", "--requirement=requirements.txt"]);
        pip.current_dir(folder).outcome().succeeds();
    });
    let mut python = Command::new(folder.join("bin/python"));
    python.arg(folder.join("relay.py"));
    python
}

/// The command that starts the TypeScript relay.
pub(super) fn typescript() -> Command {
    let folder = installed(&["package.json", "package-lock.json", "relay.mjs"], |folder| {
        let mut npm = Command::new("npm");
        npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]);
        npm.current_dir(folder).outcome().succeeds();
    });
    let mut node = Command::new("node");
    node.arg(folder.join("relay.mjs"));
    node
}

/// A folder with copies of `files`, in which `install` has run once.
fn installed(files: &[&str], install: impl FnOnce(&Path)) -> PathBuf {
    let source = |name| Path::new(SOURCES).join(name);
    let contents: Vec<u8> = files.iter().flat_map(|name| fs::read(source(name)).unwrap()).collect();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("mcp-{}", sha256(&contents)));
    fs::create_dir_all(&folder).unwrap();
    let turn = File::open(&folder).unwrap();
    turn.lock().unwrap();
    if !folder.join("done").exists() {
        for name in files {
            fs::copy(source(name), folder.join(name)).unwrap();
        }
        install(&folder);
        fs::write(folder.join("done"), "").unwrap();
    }
    folder
}
