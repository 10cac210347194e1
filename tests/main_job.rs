//! The first things a new user types.

use crate::support::{Launch, Project, as_each_user};

#[track_caller]
pub(crate) fn main_job(project: &Project) {
    project.toolcell("init bash ls cat jq").succeeds();
    let bash = |script| project.command("run -- bash -c").arg(script).outcome();

    bash("ls /usr/bin; curl --version").exits(127).prints("bash\ncat\njq\nls\n").says("curl");
    bash("ls $PATH").succeeds().prints("bash\ncat\njq\nls\n");
    bash("echo '{\"n\": 20}' > in.json; cat in.json | jq '.n + 1'").succeeds().prints("21\n");
}

#[test]
fn four_declared_programs_exist_and_curl_does_not() {
    as_each_user(|user| main_job(&Project::owned_by(user)));
}

#[test]
fn the_minimal_toolset_runs() {
    let project = Project::new();
    let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/../toolsets/minimal.toml");
    project.write("toolsets/minimal.toml", project.read(shipped));
    project.toolcell("run -m minimal --trust -- ls toolsets").succeeds().shows("minimal.lock");
}

#[test]
fn ls_lists_the_programs() {
    let project = Project::with_tools("bash jq");
    project.toolcell("ls").succeeds().shows("bash").shows("jq").omits("curl");
    let listing = project.toolcell("ls --json").succeeds().json().to_string();
    assert!(listing.contains("\"jq\""), "{listing}");
}

#[test]
fn why_names_the_tool_that_needs_a_library() {
    let project = Project::with_tools("cat jq");
    project.toolcell("why libjq.so.1").succeeds().shows("/usr/bin/jq").omits("/usr/bin/cat");
    project.toolcell("why /usr/bin/curl").exits(1).says("/usr/bin/curl");
}

#[test]
fn without_a_manifest_the_error_names_init() {
    let project = Project::new();
    project.toolcell("build").exits(3).says("toolcell init");
    project.toolcell("run -- true").exits(125).says("toolcell init");
}
