//! Reading manifests: spellings, mistakes and `extends`.

use crate::support::{Launch, Outcome, Project, manifest};

const PLAIN: &str = "base = \"host\"\n\n[tools]\ncat = \"*\"\n";

fn lock(text: impl AsRef<[u8]>) -> Outcome {
    let project = Project::new();
    project.write("toolcell.toml", text);
    let outcome = project.toolcell("lock");
    assert_eq!(project.has("toolcell.lock"), outcome.status.success(), "{outcome}");
    outcome
}

#[test]
fn an_editors_habits_change_nothing() {
    let lock_of = |text: &str| {
        let project = Project::new();
        project.write("toolcell.toml", text);
        project.toolcell("lock").succeeds();
        project.read("toolcell.lock")
    };
    let expected = lock_of(PLAIN);
    assert_eq!(lock_of(&format!("\u{feff}{PLAIN}")), expected);
    assert_eq!(lock_of(&PLAIN.replace('\n', "\r\n")), expected);
    assert_eq!(lock_of(&PLAIN.replace(' ', "\t").replace("cat", "\tcat")), expected);
    assert_eq!(lock_of(PLAIN.trim_end()), expected);
}

#[test]
fn wrong_letter_case_is_named() {
    lock(PLAIN.replace("tools", "Tools")).exits(3).says("case").says("`tools`");
    lock(PLAIN.replace("host", "Host")).exits(3).says("case").says("host");
}

#[test]
fn wrong_letter_case_in_a_tools_name_is_named() {
    lock(PLAIN.replace("cat", "Cat")).exits(3).says("case").says("`cat`");
}

#[test]
fn curly_quotes_are_named() {
    lock(PLAIN.replace("\"*\"", "\u{201c}*\u{201d}")).exits(3).says("curly");
}

#[test]
fn utf16_is_named() {
    for text in [format!("\u{feff}{PLAIN}"), PLAIN.to_owned()] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            lock(text.encode_utf16().flat_map(order).collect::<Vec<_>>()).exits(3).says("UTF-16");
        }
    }
}

#[test]
fn an_unknown_key_shows_its_line_and_the_nearest_right_one() {
    let outcome = lock(format!("{PLAIN}[workspace]\nmoed = 'read'\n"));
    outcome.exits(3).says("toolcell.toml:6").says("moed = 'read'").says("`mode`");
}

#[test]
fn an_unknown_tool_shows_its_line_and_the_nearest_right_one() {
    lock(manifest("basenmae", "")).exits(3).says("toolcell.toml:4").says("`basename`");
}

#[test]
fn base_is_required() {
    lock("[tools]\ncat = '*'\n").exits(3).says("base = \"host\"");
}

#[test]
fn a_tools_name_cannot_be_a_path() {
    for name in ["../cat", "/usr/bin/cat", "..", ""] {
        let tool = format!("'{name}' = {{ from = '*', program = 'cat' }}");
        lock(manifest("", &tool)).exits(3).says("toolcell.toml:4");
    }
}

#[test]
fn the_limit_is_one_mebibyte() {
    let padded = |size: usize| format!("{PLAIN}{}", "#".repeat(size - PLAIN.len()));
    lock(padded(1 << 20)).succeeds();
    lock(padded((1 << 20) + 1)).exits(3).says("1 MiB");
}

#[test]
fn a_manifest_that_never_ends_or_never_starts_is_refused() {
    let project = Project::new();
    project.link("endless.toml", "/dev/zero");
    project.program("mkfifo").arg("silent.toml").outcome().succeeds();
    for name in ["endless.toml", "silent.toml"] {
        project.toolcell(&format!("lock -m {name}")).exits(3).says("not a regular file");
    }
}

#[test]
fn m_takes_a_name_or_a_file_and_the_lock_lies_beside_it() {
    let project = Project::new();
    project.write("toolsets/named.toml", manifest("ls", ""));
    project.write("else/where.toml", manifest("ls cat", ""));
    project.toolcell("run -m named --trust -- ls /usr/bin").prints("ls\n");
    project.toolcell("run -m else/where.toml --trust -- ls /usr/bin").prints("cat\nls\n");
    assert!(project.has("toolsets/named.lock") && project.has("else/where.lock"));
}

#[test]
fn extends_merges_in_order_and_false_takes_away() {
    let project = Project::new();
    project.write("first.toml", manifest("bash cat", "[env]\nset = { A = '1', B = '1', C = '1' }"));
    project.write("second.toml", "[tools]\nls = '*'\n[env]\nset = { B = '2', C = '2' }");
    project.write(
        "toolcell.toml",
        "extends = ['first.toml', 'second.toml']\n[tools]\ncat = false\n[env]\nset = { C = '3' }",
    );
    project.bash("echo $A$B$C; ls /usr/bin").succeeds().prints("123\nbash\nls\n");
}

#[test]
fn a_relative_path_starts_at_the_file_that_declares_it() {
    let project = Project::new();
    project.git_init();
    project.write("common/base.toml", manifest("cat", "[files]\n'/note' = 'path:note'"));
    project.write("common/note", "right");
    project.write("note", "wrong");
    project.write("toolcell.toml", "extends = ['common/base.toml']");
    project.cell(["cat", "/note"]).succeeds().prints("right");
}

#[test]
fn an_extends_cycle_is_refused_but_a_diamond_is_not() {
    let project = Project::new();
    project.write("toolcell.toml", "extends = ['left.toml', 'right.toml']");
    project.write("left.toml", "extends = ['bottom.toml']");
    project.write("right.toml", "extends = ['./bottom.toml']");
    project.write("bottom.toml", PLAIN);
    project.toolcell("lock").succeeds();

    project.write("bottom.toml", format!("extends = ['left.toml']\n{PLAIN}"));
    project.toolcell("lock").exits(3).says("cycle").says("left.toml").says("bottom.toml");
}
