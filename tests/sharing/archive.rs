//! `export` and `import`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use walkdir::WalkDir;

use super::{NOTE, assert_runs, elsewhere, export, original, refused};
use crate::support::{Launch, Project, Server, User, eventually, sha256, with_root};

#[test]
fn another_user_runs_host_project_and_registry_pins_without_their_sources() {
    with_root(|| {
        let (server, first) = (Server::start(), Project::new());
        let says = |word: &str| format!("#include <stdio.h>\nint main() {{ puts(\"{word}\"); }}");
        let of_host = first.outside("host/of-host");
        first.compile(&of_host, &says("host"), &[]);
        first.compile("of-project", &says("project"), &[]);
        first.compile("download", &says("download"), &[]);
        first.write("notes/first", "hello");
        server.put("download", fs::read(first.path("download")).unwrap());
        let (url, hash) =
            (server.url("download"), sha256(&fs::read(first.path("download")).unwrap()));
        let rest = format!(
            "a = 'path:{of_host}'\nb = 'path:of-project'\nc = {{ url = '{url}', sha256 = '{hash}' }}
            [files]\n'/usr/share/notes' = 'path:notes'"
        );
        first.declare("cat", &rest);
        let (archive, digest) = (export(&first), first.digest());
        let second = first.checked_out_by(User::Ordinary);
        second.write(second.outside("archive"), fs::read(archive).unwrap());
        drop((first, server));

        second.toolcell("run --trust --locked --offline -- a").exits(125);
        let import = format!("import --offline {}", second.outside("archive"));
        assert_eq!(second.toolcell(&import).succeeds().text(), digest);
        second.toolcell("trust --yes --offline").succeeds();
        for (tool, word) in [("a", "host\n"), ("b", "project\n"), ("c", "download\n")] {
            second.toolcell(&format!("run --locked --offline -- {tool}")).succeeds().prints(word);
        }
        assert_runs(&second);
        second.toolcell("verify").succeeds();
    });
}

#[test]
fn conda_python_runs_from_an_archive_with_no_download() {
    let first = Project::new().reaching_conda().sharing_downloads();
    first.write("toolcell.toml", "base = 'conda'\n[tools]\npython3 = '*'");
    let (archive, second) = (export(&first), elsewhere(&first));
    let run = "run --trust --locked --offline -- python3 -c print(__import__('json').dumps(42))";
    second.toolcell(run).exits(125).says("--offline");
    second.toolcell(&format!("import {archive}")).succeeds();
    second.toolcell(run).succeeds().prints("42\n");
    second.toolcell("trust --offline").exits(1).says("only the lock says which package");
    // This machine has never reached the registry, so it is not taken to be able to.
    second.remove("toolcell.lock");
    second.toolcell("gc").succeeds().shows("cannot be rebuilt");
}

#[test]
fn exports_are_the_same_for_any_user_umask_and_store() {
    with_root(|| {
        let first = original();
        let second = first.checked_out_by(User::Ordinary);
        second.write("notes/twin", "hello");
        second.write("notes/first", "hello");
        for format in ["archive", "oci"] {
            let mut masked = second.program("sh");
            masked.args(["-c", "umask 077; exec \"$0\" export --format $1"]);
            let theirs = masked.arg(second.binary()).arg(format).outcome();
            first.toolcell(&format!("export --format {format} -o out")).succeeds().prints("");
            assert!(theirs.succeeds().stdout == fs::read(first.path("out")).unwrap(), "{format}");
        }
    });
}

#[test]
fn odd_names_and_links_survive_and_tar_unpacks_the_same_tree() {
    let first = original();
    let long = format!("notes/{}/{}", "d".repeat(120), "ü\n ".repeat(40));
    first.write(&long, vec![7; 300_001]);
    first.write("notes/empty", "");
    first.link("notes/untidy", &format!(".//{}first", "./".repeat(60)));
    first.link("notes/absolute", NOTE);
    first.toolcell("lock --update").succeeds();
    let (archive, second) = (export(&first), elsewhere(&first));
    let mut import = second.command("import - --json");
    let imported = import.stdin(File::open(&archive).unwrap()).output().unwrap();
    assert!(String::from_utf8(imported.stdout).unwrap().contains(&first.digest()));
    second.toolcell("verify").succeeds();
    second.program("tar").args(["--zstd", "-xf", &archive]).outcome().succeeds();
    let mut diff = second.program("diff");
    diff.args(["-r", "--no-dereference", "closure"]).arg(first.closure()).outcome().succeeds();
    assert!(fs::read(export(&second)).unwrap() == fs::read(archive).unwrap());
}

#[test]
fn gc_keeps_an_imported_closure_whole_until_it_is_named() {
    let first = original();
    let (archive, second) = (export(&first), elsewhere(&first));
    let digest = second.toolcell(&format!("import {archive}")).succeeds().text();
    // The store has not seen the lock yet.
    second.toolcell("gc").succeeds().shows(&format!("kept {digest}: it cannot be rebuilt"));
    assert_runs(&second);
    second.toolcell("gc").succeeds().shows("names it");
    second.remove("toolcell.lock");
    second.toolcell("gc").succeeds().shows("cannot be rebuilt");
    second.toolcell(&format!("gc {digest}")).succeeds().shows("removed");
    second.toolcell("verify").succeeds().says("0 closures and 0 files");
}

#[test]
fn gc_removes_an_imported_closure_that_this_machine_can_build() {
    let first = Project::with_tools("cat");
    let (archive, second) = (export(&first), elsewhere(&first));
    second.toolcell(&format!("import {archive}")).succeeds();
    second.rebuilds(&first);
    second.remove("toolcell.lock");
    second.toolcell("gc").succeeds().shows("removed");
}

#[test]
fn damage_is_found_never_exported_and_mended_by_another_import() {
    let first = original();
    let (import, second) = (format!("import {}", export(&first)), elsewhere(&first));
    second.toolcell(&import).succeeds();
    let note = second.closure().join(&NOTE[1..]);
    second.remove(&note);
    second.toolcell("verify --repair").succeeds().shows("(repaired)");
    second.chmod(&note, 0o644);
    second.write(&note, "jello");
    second.toolcell("verify").exits(1).shows(NOTE);
    second.toolcell("export -o out").exits(3).says("verify --repair");
    assert!(!second.has("out"));
    second.toolcell("verify --repair").exits(1).says("toolcell import");
    for _ in 0..2 {
        second.toolcell(&import).succeeds();
    }
    second.toolcell("verify").succeeds();
    assert_runs(&second);
}

#[test]
fn a_tool_can_be_removed_though_the_sources_are_gone() {
    // The closure has this script with the executable bit, and its tree has it without.
    let first = Project::new();
    first.write("notes/first", "hello");
    first.write("notes/greet", "#!/bin/sh\necho hi");
    let tree =
        "[files]\n'/usr/share/notes' = 'path:notes'\n'/opt/toolcell/project/notes' = 'path:notes'";
    first.declare("cat sh", &format!("greet = 'path:notes/greet'\n{tree}"));
    let (archive, second) = (export(&first), elsewhere(&first));
    second.toolcell(&format!("import {archive}")).succeeds();
    second.cell(["greet"]).succeeds().prints("hi\n");
    second.toolcell("remove greet").succeeds();
    assert_runs(&second);
}

#[test]
fn a_killed_import_leaves_only_what_gc_clears() {
    let first = original();
    let (whole, second) = (fs::read(export(&first)).unwrap(), elsewhere(&first));
    let files_in = |folder: &str| {
        let entries = WalkDir::new(format!("{}/store/{folder}", second.home())).into_iter();
        entries.flatten().filter(|entry| !entry.file_type().is_dir()).count()
    };
    let mut import = second.command("import -").start();
    import.send(&whole[..whole.len() - 1]);
    eventually("a file has arrived", || files_in("tmp") > 0);
    import.signal(Signal::SIGKILL).finish();
    assert_eq!(files_in("objects") + files_in("closures"), 0);
    second.toolcell("gc").succeeds();
    assert_eq!(files_in("tmp"), 0);
    second.command("import -").start().send(whole).finish().succeeds();
    assert_runs(&second);
}

#[test]
fn with_a_manifest_only_its_locks_closure_is_taken() {
    let (first, other) = (original(), Project::with_tools("cat"));
    let (archive, second) = (export(&first), elsewhere(&first));
    refused(&second, &format!("import -m toolcell.toml {}", export(&other))).says("lock names");
    let import = format!("import -m toolcell.toml {archive}");
    refused(&second, &format!("{import} --max-size 1KiB")).says("the limit is 1024");
    second.toolcell(&import).succeeds();
}

#[test]
fn an_export_keeps_a_private_file_private_and_spares_its_own_inputs() {
    let project = original();
    project.write("out", "old");
    project.chmod("out", 0o600);
    project.toolcell("export -o out").succeeds();
    assert_eq!(fs::metadata(project.path("out")).unwrap().permissions().mode() & 0o777, 0o600);
    for input in ["toolcell.toml", "notes/../toolcell.lock", "notes/first"] {
        let before = project.read(input);
        project.toolcell(&format!("export -o {input}")).exits(2).says("is made from");
        assert_eq!(project.read(input), before);
    }
}
