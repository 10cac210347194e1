//! `init`, `add` and `remove`.

use crate::support::Project;

const COMMENTED: &str = r#"# The reviewer's tools.
base = "host" # for now

[tools]
# To read files.
cat   = '*'   # aligned on purpose

# Nothing secret here.
[env]
pass = [ "CI" ]
"#;

/// The lines of `[table]` in the project's manifest.
fn table(project: &Project, table: &str) -> String {
    let text = project.read("toolcell.toml");
    let (_, rest) = text.split_once(&format!("[{table}]")).unwrap_or_else(|| panic!("{text}"));
    rest.split("\n[").next().unwrap().to_owned()
}

#[test]
fn init_writes_a_manifest_that_is_locked_and_trusted() {
    let project = Project::new();
    project.toolcell("init true").succeeds();
    assert!(project.read("toolcell.toml").contains("base = \"host\""));
    project.toolcell("run --locked -- true").succeeds();
}

#[test]
fn init_never_overwrites() {
    let project = Project::new();
    project.write("toolcell.toml", COMMENTED);
    project.toolcell("init ls").exits(3).says("toolcell.toml");
    assert_eq!(project.read("toolcell.toml"), COMMENTED);
}

#[test]
fn a_failed_init_leaves_nothing() {
    let project = Project::new();
    project.toolcell("init no-such-tool").exits(3).says("no-such-tool");
    assert!(!project.has("toolcell.toml") && !project.has("toolcell.lock"));
}

#[test]
fn add_and_remove_touch_only_their_own_line() {
    for (bom, newline) in [("", "\n"), ("\u{feff}", "\r\n")] {
        let original = format!("{bom}{}", COMMENTED.replace('\n', newline));
        let project = Project::new();
        project.write("toolcell.toml", &original);

        project.toolcell("add ls").succeeds();
        let added = project.read("toolcell.toml");
        assert_ne!(added, original);
        assert_eq!(added.replace(&format!("ls = \"*\"{newline}"), ""), original);

        project.toolcell("remove ls").succeeds();
        assert_eq!(project.read("toolcell.toml"), original);
    }
}

#[test]
fn add_and_remove_keep_the_lock_and_trust_in_step() {
    let project = Project::new();
    project.toolcell("init ls").succeeds();
    project.toolcell("add cat true").succeeds();
    project.toolcell("run --locked -- ls /usr/bin").succeeds().prints("cat\nls\ntrue\n");
    project.toolcell("remove cat").succeeds();
    project.toolcell("run --locked -- ls /usr/bin").succeeds().prints("ls\ntrue\n");
}

#[test]
fn add_finds_the_right_table() {
    let project = Project::new();
    project.write_executable("scripts/deploy", "#!/bin/bash\necho deployed\n");
    project.toolcell("init bash").succeeds();
    project
        .toolcell("add path:scripts/deploy show=path:/usr/bin/cat libz.so.1 /etc/shells")
        .succeeds();

    assert!(table(&project, "tools").contains("deploy = \"path:scripts/deploy\""));
    assert!(table(&project, "libraries").contains("\"libz.so.1\" = \"*\""));
    assert!(table(&project, "files").contains("\"/etc/shells\" = \"*\""));
    project.toolcell("run -- deploy").succeeds().prints("deployed\n");
    project.toolcell("run -- show /etc/shells").succeeds().shows("/bin/sh");
}

#[test]
fn a_failed_edit_changes_nothing() {
    let project = Project::new();
    project.toolcell("init cat").succeeds();
    let files = || (project.read("toolcell.toml"), project.read("toolcell.lock"));
    let before = files();
    project.toolcell("add ls no-such-tool").exits(3).says("no-such-tool");
    project.toolcell("remove cat jq").exits(3).says("jq");
    assert_eq!(files(), before);
}

#[test]
fn remove_takes_away_an_inherited_tool_with_false() {
    let project = Project::new();
    project.write("common.toml", COMMENTED);
    project.write("toolcell.toml", "extends = ['common.toml']\n[tools]\nls = '*'\n");
    project.toolcell("remove cat").succeeds();
    assert!(table(&project, "tools").contains("cat = false"));
    assert_eq!(project.read("common.toml"), COMMENTED);
    project.cell(["ls", "/usr/bin"]).prints("ls\n");
}
