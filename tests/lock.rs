//! The lock: what changes it, what does not, and what it may not claim.

use crate::digest::sha256;
use crate::support::Project;

const LOCK: &str = "toolcell.lock";
const SCRIPTS: &str = "one = 'path:one'\ntwo = 'path:two'";

fn write_scripts(project: &Project, folder: &str, version: &str) {
    for name in ["one", "two"] {
        project.write_executable(
            format!("{folder}{name}"),
            &format!("#!/bin/bash\nprintf {version}\n"),
        );
    }
}

/// A project locked when its own scripts printed `old`.
fn locked() -> Project {
    let project = Project::new();
    write_scripts(&project, "", "old");
    project.declare("bash", SCRIPTS);
    project.digest();
    project
}

/// A project locked when two scripts of the host printed `old`. They now print `new`.
fn outdated() -> Project {
    let project = Project::new();
    let folder = project.outside("host/");
    write_scripts(&project, &folder, "old");
    project.declare("bash", &SCRIPTS.replace("path:", &format!("path:{folder}")));
    project.digest();
    write_scripts(&project, &folder, "new");
    project
}

#[test]
fn it_names_the_closure_and_its_contents_and_not_the_checkout() {
    let project = locked();
    let lock = project.read(LOCK);
    for phrase in ["version = ", &project.digest(), "bash", "libc.so.6", "ld-linux", "path:one"] {
        assert!(lock.contains(phrase), "no {phrase:?} in\n{lock}");
    }
    assert!(!lock.contains(&project.outside("")), "{lock}");
}

#[test]
fn check_compares_and_writes_nothing() {
    let project = Project::with_tools("cat");
    project.toolcell("lock --check").exits(1);
    assert!(!project.has(LOCK));

    project.toolcell("lock").succeeds();
    project.toolcell("lock --check").succeeds();
    let before = project.read(LOCK);
    for tools in ["cat ls", ""] {
        project.declare(tools, "");
        project.toolcell("lock --check").exits(1);
    }
    assert_eq!(project.read(LOCK), before);
}

#[test]
fn locked_forbids_writing_it() {
    let project = Project::with_tools("true");
    project.toolcell("build --locked").exits(3).says("toolcell lock");
    assert!(!project.has(LOCK));

    project.toolcell("lock").succeeds();
    let before = project.read(LOCK);
    project.declare("true cat", "");
    project.toolcell("run --trust --locked -- true").exits(125).says("toolcell lock");
    assert_eq!(project.read(LOCK), before);
}

#[test]
fn it_rebuilds_its_closure_in_an_empty_store() {
    let project = Project::with_tools("bash jq");
    let digest = project.digest();
    project.remove(project.home());
    project.toolcell("build --locked").succeeds().prints(&format!("{digest}\n"));
}

#[test]
fn a_change_of_policy_leaves_it_alone() {
    let project = Project::with_tools("cat");
    project.toolcell("lock").succeeds();
    let before = project.read(LOCK);
    let policy =
        "[workspace]\nmode = 'read'\n[env]\npass = ['CI']\n[mounts]\n'/data' = { from = '~' }";
    project.declare("cat", policy);
    project.toolcell("lock --check").succeeds();
    project.toolcell("lock --update").succeeds();
    assert_eq!(project.read(LOCK), before);

    // This one alone brings files.
    project.declare("cat", "[workspace]\nexec = true");
    project.toolcell("lock --check").exits(1).says("libraries.c-runtime is not pinned");
}

#[test]
fn another_file_in_its_place_is_never_overwritten() {
    for foreign in ["# My notes\n", "version = 4\n\n[[package]]\nname = \"x\"\n", "{\"a\": 1}"] {
        let project = Project::with_tools("cat");
        project.write(LOCK, foreign);
        for command in ["lock", "lock --update", "build", "add ls"] {
            project.toolcell(command).exits(3).says(LOCK);
            assert_eq!(project.read(LOCK), foreign);
        }
    }
}

#[test]
fn one_past_64_mib_is_refused_and_kept() {
    let project = Project::with_tools("cat");
    project.toolcell("lock").succeeds();
    let padded = |size: usize| {
        let lock = project.read(LOCK);
        project.write(LOCK, format!("{lock}{}", " ".repeat(size - lock.len())));
    };
    padded(64 << 20);
    project.toolcell("build --locked").succeeds();
    padded((64 << 20) + 1);
    project.toolcell("lock --update").exits(3).says("larger than 64 MiB").says("hint:");
    assert_eq!(project.read(LOCK).len(), (64 << 20) + 1);
}

#[test]
fn pins_survive_a_changed_or_deleted_source() {
    let project = outdated();
    let before = project.read(LOCK);
    project.remove(project.outside("host/two"));
    project.toolcell("lock").succeeds();
    project.bash("one; two").succeeds().prints("oldold");
    assert_eq!(project.read(LOCK), before);
}

#[test]
fn an_edited_script_of_the_project_is_refused_until_it_is_pinned() {
    let project = locked();
    project.toolcell("trust --yes").succeeds();
    project.toolcell("run -- one").succeeds().prints("old");
    let before = project.read(LOCK);
    write_scripts(&project, "", "new");
    for (command, code) in [
        ("run -- one", 125),
        ("run --trust --locked -- one", 125),
        ("lock --check", 1),
        ("lock", 3),
        ("build", 3),
        ("env", 3),
        ("export -o closure", 3),
        ("push ./cache", 3),
    ] {
        // What `env` prints is for `eval`, which must fail too.
        let printed = if command == "env" { "false\n" } else { "" };
        let outcome = project.toolcell(command);
        outcome.exits(code).prints(printed).says("`toolcell lock --update one two`");
    }
    assert_eq!(project.read(LOCK), before);
    project.write("dev.toml", "extends = ['toolcell.toml']");
    project.toolcell("run -m dev.toml --trust -- one").exits(125).says("two -m toolcell.toml");

    project.toolcell("lock --update one").succeeds().says("lock --update two");
    // A file that is absent has no other version.
    project.remove("two");
    project.toolcell("lock --check").succeeds();
    project.bash("one; two").succeeds().prints("newold");
}

#[test]
fn so_is_an_edited_folder_link_or_file_by_its_whole_path() {
    let project = Project::new();
    for name in ["data/note", "first", "second", "whole"] {
        project.write(name, name);
    }
    project.link("current", "first");
    let whole = project.path("whole");
    let files =
        format!("'/a' = 'path:data'\n'/b' = 'path:current'\n'/c' = 'path:{}'", whole.display());
    project.declare("", &format!("[files]\n{files}"));
    let relink = || {
        project.remove("current");
        project.link("current", "second");
    };
    let edits: [(&dyn Fn(), &str); 3] = [
        (&|| project.write("data/more", ""), "of data/more"),
        (&relink, "of current"),
        (&|| project.write("whole", "edited"), "of whole"),
    ];
    for (edit, said) in edits {
        project.toolcell("lock --update").succeeds();
        project.toolcell("lock --check").succeeds();
        edit();
        project.toolcell("lock --check").exits(1).says(said);
    }

    // Writing the lock is no edit of the folder that it lies in.
    project.declare("", "[files]\n'/all' = 'path:.'");
    project.toolcell("build").succeeds();
    project.write("first", "edited");
    project.toolcell("build").exits(3).says("lock --update /all");
}

#[test]
fn caches_and_editors_files_are_no_edit_of_a_folder() {
    let project = Project::new();
    project.write("lib/a.py", "old");
    project.declare("cat", "[files]\n'/opt/lib' = 'path:lib'");
    project.toolcell("build").succeeds();
    for name in ["__pycache__/a.pyc", ".a.py.swp", "a.py~", "#a.py#"] {
        project.write(format!("lib/{name}"), "stray");
    }
    project.cell(["cat", "/opt/lib/a.py"]).succeeds().prints("old");
    // Nor do they keep an empty store from being filled.
    project.remove(project.home());
    project.cell(["cat", "/opt/lib/a.py"]).succeeds().prints("old");
    project.write("lib/a.py", "new");
    project.cell(["cat"]).exits(125).says("another version of lib/a.py");
}

#[test]
fn adding_a_tool_moves_no_pin() {
    let project = outdated();
    project.toolcell("add cat").succeeds();
    project.bash("one | cat").succeeds().prints("old");
}

#[test]
fn update_moves_the_named_pins_or_all() {
    let project = outdated();
    project.toolcell("lock --update one").succeeds();
    project.bash("one; two").prints("newold");
    project.toolcell("lock --update").succeeds();
    project.bash("one; two").prints("newnew");
    project.toolcell("lock --update three").exits(3).says("three");
}

#[test]
fn a_pin_that_cannot_be_rebuilt_is_an_error_and_not_a_substitution() {
    let project = outdated();
    let before = project.read(LOCK);
    project.remove(project.home());
    project.cell(["one"]).exits(125).prints("").says("lock --update");
    assert_eq!(project.read(LOCK), before);
}

#[test]
fn a_new_tool_that_needs_another_version_of_a_pinned_file_changes_nothing() {
    let project = Project::new();
    let vendor = project.outside("vendor");
    let install = |name: &str, version: u8| {
        let library = format!("int version(void) {{ return {version}; }}");
        project.compile(format!("{vendor}/libv.so"), &library, &["-shared", "-fPIC"]);
        let program = "int version(void); int main(void) { return version(); }";
        let flags = ["-L", &vendor, "-lv", "-Wl,-rpath,$ORIGIN"];
        project.compile(format!("{vendor}/{name}"), program, &flags);
    };
    install("first", 11);
    project.declare("", &format!("first = 'path:{vendor}/first'"));
    project.cell(["first"]).exits(11);
    let before = project.read(LOCK);

    install("second", 12);
    let add = format!("add path:{vendor}/second");
    project.toolcell(&add).exits(3).says("libv.so").says("lock --update");
    assert_eq!(project.read(LOCK), before);
    project.cell(["first"]).exits(11);

    project.toolcell("lock --update").succeeds();
    project.toolcell(&add).succeeds();
    project.cell(["second"]).exits(12);
}

#[test]
fn a_manifest_that_extends_a_locked_one_takes_its_pins() {
    let project = outdated();
    project.write("dev.toml", "extends = ['toolcell.toml']\n[tools]\ncat = '*'");
    project.toolcell("run -m dev.toml --trust -- one").succeeds().prints("old");
}

#[test]
fn a_lock_that_disagrees_with_its_digest_is_refused() {
    let project = Project::with_tools("true");
    let hash = sha256(std::fs::read("/usr/bin/true").unwrap());
    project.cell(["true"]).succeeds();
    let lock = project.read(LOCK);
    assert!(lock.contains(&hash), "{lock}");

    project.write(LOCK, lock.replace(&hash, &"0".repeat(64)));
    project.toolcell("run --trust --locked -- true").exits(125).says(LOCK);
}

#[test]
fn a_lock_cannot_point_at_a_wider_closure() {
    let project = Project::with_tools("ls bash");
    let (wide_digest, wide_lock) = (project.digest(), project.read(LOCK));
    project.declare("ls", "");
    let (digest, lock) = (project.digest(), project.read(LOCK));

    for forged in [lock.replace(&digest, &wide_digest), wide_lock] {
        project.write(LOCK, forged);
        project.toolcell("run --trust --locked -- ls /usr/bin").exits(125).prints("").says(LOCK);
    }
}

#[test]
fn a_lock_of_a_later_format_is_refused_and_kept() {
    let project = Project::with_tools("cat");
    project.toolcell("lock").succeeds();
    let later = project.read(LOCK).replacen("version = ", "version = 99", 1);
    project.write(LOCK, &later);
    project.toolcell("lock").exits(3).says("version");
    assert_eq!(project.read(LOCK), later);
}

#[test]
fn a_lock_cannot_choose_where_a_download_is_unpacked() {
    let project = Project::new();
    let (url, hash) = ("http://127.0.0.1:9/tool", "0".repeat(64));
    project.declare("", &format!("tool = {{ url = '{url}', sha256 = '{hash}' }}"));
    let lock = format!(
        "# A toolcell lock.\nversion = 1\nbase = 'host'\nrequests = {{}}\n[platforms.x86_64]\nclosure = 'sha256:{hash}'\n\
         packages = [{{ registry = 'url', name = 'tool', version = '/etc', file = '{url}', hash = 'sha256:{hash}' }}]"
    );
    project.write("toolcell.lock", lock);
    project.toolcell("lock --check").exits(1).says("does not fit its file");
}

#[test]
fn an_edit_is_noticed_in_a_folder_that_was_found_unchanged_before() {
    let project = Project::new();
    project.write("data/note", "old");
    project.declare("bash", "[files]\n'/data' = 'path:data'");
    project.toolcell("lock").succeeds();
    // A folder is only marked once its times are settled.
    project.host("sleep 3.1");
    project.work("true");
    project.work("true");
    project.host("touch -r data/note time; printf new > data/note; touch -r time data/note");
    project.bash("true").exits(125).says("data/note");
}
