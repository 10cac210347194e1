//! Same lock, same bytes.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::support::{Launch, Project, User, with_root};

const ENTRIES: &str = "greet = 'path:greet'\n[files]\n'/data' = 'path:data'";

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().fold(String::new(), |mut hex, byte| {
        write!(hex, "{byte:02x}").unwrap();
        hex
    })
}

/// The documented algorithm, sharing no code with the builder's. Returns the kind and the hash.
fn recompute(path: &Path) -> (char, String) {
    let metadata = path.symlink_metadata().unwrap();
    if metadata.is_symlink() {
        return ('l', sha256(path.read_link().unwrap().as_os_str().as_bytes()));
    }
    if metadata.is_file() {
        let kind = if metadata.permissions().mode() & 0o100 == 0 { 'f' } else { 'x' };
        return (kind, sha256(fs::read(path).unwrap()));
    }
    let mut names: Vec<_> =
        path.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
    let mut listing = Vec::new();
    for name in names {
        let (kind, hash) = recompute(&path.join(&name));
        listing.extend([format!("{kind} {hash} ").as_bytes(), name.as_bytes(), b"\0"].concat());
    }
    ('d', sha256(listing))
}

/// One of each kind of entry, under names that a locale or a whole-path order would sort otherwise.
fn write_data(project: &Project) {
    project.write("data/Zebra", "stripes\n");
    project.write("data/a/inner", "");
    project.write("data/a.txt", "text\n");
    project.write("data/\u{e9}t\u{e9}", "summer\n");
    project.write_executable("data/hook", "not a program\n");
    project.link("data/link", "a/inner");
}

fn sample(project: Project) -> Project {
    write_data(&project);
    project.write_executable("greet", "#!/bin/bash\necho hello\n");
    project.declare("bash cat", ENTRIES);
    project
}

#[test]
fn it_can_be_recomputed_from_the_closure() {
    let project = sample(Project::new());
    assert_eq!(project.digest(), format!("sha256:{}", recompute(&project.closure()).1));
}

/// If this changes, so does the digest in every lock that users have committed.
#[test]
fn golden() {
    let project = Project::new();
    write_data(&project);
    project.declare("", "[files]\n'/data' = 'path:data'");
    let golden = "02f6b59791e4d62c5edc5b18821fa6b7baf7a068fab9c6b7475e3624fd75f838";
    assert_eq!(project.digest(), format!("sha256:{golden}"));
    assert_eq!(recompute(&project.closure()).1, golden);
}

#[test]
fn stores_users_and_checkouts_do_not_matter() {
    with_root(|| {
        let first = sample(Project::new());
        let second = sample(Project::placed(User::Ordinary, "/opt", "another checkout"));
        assert_eq!(first.digest(), second.digest());
        assert_eq!(first.read("toolcell.lock"), second.read("toolcell.lock"));
    });
}

#[test]
fn the_umask_does_not_matter() {
    let expected = sample(Project::new()).digest();
    for umask in ["000", "077"] {
        let project = sample(Project::new());
        let mut shell = project.program("bash");
        shell.args(["-c", r#"umask $1; "$0" build"#]).arg(project.binary()).arg(umask);
        assert_eq!(shell.outcome().succeeds().text(), expected);
        project.toolcell("verify").succeeds();
        project.cell(["greet"]).prints("hello\n");
    }
}

#[test]
fn key_order_does_not_matter() {
    let (first, second) = (sample(Project::new()), sample(Project::new()));
    second.write(
        "toolcell.toml",
        "files.'/data' = 'path:data'
         tools = { greet = 'path:greet', cat = '*', bash = '*' }
         base = 'host'",
    );
    assert_eq!(first.digest(), second.digest());
    assert_eq!(first.read("toolcell.lock"), second.read("toolcell.lock"));
}

#[test]
fn times_other_mode_bits_and_empty_folders_do_not_matter() {
    let project = sample(Project::new());
    File::open(project.path("data/a.txt")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    project.chmod("data/Zebra", 0o600);
    project.chmod("data/hook", 0o700);
    fs::create_dir(project.path("data/empty")).unwrap();
    assert_eq!(project.digest(), sample(Project::new()).digest());
}

#[test]
fn a_byte_a_name_a_link_target_and_the_executable_bit_each_matter() {
    let changes: [fn(&Project); 6] = [
        |_| (),
        |project| project.write("data/a.txt", "texT\n"),
        |project| project.write_executable("greet", "#!/bin/bash\necho hellO\n"),
        |project| fs::rename(project.path("data/Zebra"), project.path("data/ZebrA")).unwrap(),
        |project| project.chmod("data/a.txt", 0o755),
        |project| {
            project.remove("data/link");
            project.link("data/link", "a.txt");
        },
    ];
    let mut seen = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let project = sample(Project::new());
        change(&project);
        let digest = project.digest();
        assert!(!seen.contains(&digest), "change {index} went unnoticed");
        seen.push(digest);
    }
}
