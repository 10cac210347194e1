//! Checks a closure's files against its lock, by their content.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::support::{Project, elf};

/// Programs that would grant far more than the tool that brought them along.
const GENERAL_PURPOSE: &[&str] = &[
    "awk", "bash", "busybox", "curl", "dash", "env", "gawk", "java", "lua", "mawk", "nc", "node",
    "perl", "php", "python", "ruby", "sed", "sh", "ssh", "tclsh", "wget", "zsh",
];

/// A closure that has passed.
pub(crate) struct Audit {
    /// The names on `PATH`.
    pub(super) tools: BTreeSet<String>,
    /// The file names of the other programs, the loader among them.
    pub(super) helpers: BTreeSet<String>,
}

impl Audit {
    /// Asserts that the lock lists every program, that only the declared ones can be called by
    /// name, and that no helper is a general-purpose program.
    #[track_caller]
    pub(crate) fn of(root: &Path, lock: &str) -> Self {
        let (found, listed) = (programs_in(root), listed_programs(lock));
        assert!(!found.is_empty(), "the scan found no program in {}", root.display());
        let unlisted: Vec<_> = found.difference(&listed).collect();
        assert!(unlisted.is_empty(), "the lock does not list {unlisted:?}");

        let tools = declared_tools(lock);
        let on_path = fs::read_dir(root.join("opt/toolcell/bin")).unwrap();
        let on_path = on_path.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut on_path: BTreeSet<_> = on_path.collect();
        // bash may answer to this name too, which is no further program.
        let file = |name| fs::canonicalize(root.join("opt/toolcell/bin").join(name)).ok();
        on_path.retain(|name| name != "sh" || tools.contains("sh") || file("sh") != file("bash"));
        assert_eq!(on_path, tools, "PATH is not what was declared");

        let helpers: BTreeSet<_> = records(lock)
            .filter(|record| !record.contains("\"declared by tools."))
            .map(|record| path_of(record).file_name().unwrap().to_str().unwrap().to_owned())
            .collect();
        for helper in &helpers {
            let unversioned = helper.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            assert!(!GENERAL_PURPOSE.contains(&unversioned), "{helper} came as a helper");
        }
        Self { tools, helpers }
    }
}

/// The ELF programs under `root`, by their paths in a cell.
fn programs_in(root: &Path) -> BTreeSet<PathBuf> {
    let entries = WalkDir::new(root).into_iter().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_type().is_file() && elf::is_program(entry.path()).unwrap())
        .map(|entry| Path::new("/").join(entry.path().strip_prefix(root).unwrap()))
        .collect()
}

fn listed_programs(lock: &str) -> BTreeSet<PathBuf> {
    records(lock).map(path_of).collect()
}

/// The text of each program's record. The lock is canonical, so it needs no parser.
fn records(lock: &str) -> impl Iterator<Item = &str> {
    lock.split("\n[[platforms.").filter_map(|table| Some(table.split_once(".programs]]\n")?.1))
}

fn path_of(record: &str) -> PathBuf {
    record.strip_prefix("path = \"").unwrap().split_once('"').unwrap().0.into()
}

fn declared_tools(lock: &str) -> BTreeSet<String> {
    let requests = lock.lines().filter_map(|line| line.strip_prefix("\"tools."));
    requests.map(|rest| rest.split_once("\" = ").unwrap().0.to_owned()).collect()
}

#[test]
fn the_scan_knows_programs_by_content_alone() {
    let project = Project::new();
    let main = "int main(void) { return 0; }";
    let programs = ["-no-pie", "-pie", "-static", "-static-pie"];
    for flag in programs {
        project.compile(format!("lib{flag}.so"), main, &[flag]);
        project.chmod(format!("lib{flag}.so"), 0o644);
    }
    project.compile("library", main, &["-shared", "-fPIC"]);
    project.compile("object", main, &["-c"]);
    project.write_executable("empty", "");

    let expected = programs.map(|flag| PathBuf::from(format!("/lib{flag}.so")));
    assert_eq!(programs_in(&project.workspace), expected.into());
}

#[test]
#[should_panic(expected = "the lock does not list [\"/usr/bin/cat\"]")]
fn the_audit_finds_a_program_that_the_lock_omits() {
    let project = Project::with_tools("cat ls");
    let closure = project.closure();
    let lock = project.read("toolcell.lock");
    Audit::of(&closure, &lock.replace("path = \"/usr/bin/cat\"", "path = \"/usr/bin/other\""));
}
