//! A pin moves only when it is asked to, or is in the way of one that is.

use super::channel::Channel;
use crate::support::Project;

const BOTH: &str = "greet = 'conda:greet'\nwave = 'conda:wave'";

/// `greet` and `wave` are locked at version 1 and share two libraries. Then all four get a 2, in
/// which `wave` needs `wave_needs`.
fn outdated(wave_needs: &str) -> (Channel, Project) {
    let mut channel = Channel::new();
    channel.library("libmark", "1");
    channel.tool("hail", "1", &["libword", "libmark"]);
    channel.tool("wave", "1", &["libword", "libmark"]);
    let project = channel.project(&format!("{BOTH}\nhail = 'conda:hail'"));
    project.toolcell("lock").succeeds();
    channel.library("libword", "2");
    channel.library("libmark", "2");
    channel.tool("greet", "2", &["libword"]);
    channel.tool("wave", "2", &[wave_needs, "libmark"]);
    (channel, project)
}

#[track_caller]
fn assert_versions(project: &Project, greet: &str, wave: &str) {
    for (tool, versions) in [("greet", greet), ("wave", wave)] {
        assert_eq!(project.cell([tool]).succeeds().text(), format!("{tool} {versions}"));
    }
}

#[test]
fn adding_a_tool_moves_no_pin() {
    let (mut channel, project) = outdated("libword");
    channel.tool("nod", "1", &["libword"]);
    channel.tool("nod", "2", &["libword >=2"]);
    project.toolcell("add conda:nod").succeeds();
    project.cell(["nod"]).succeeds().prints("nod 1, libword 1\n");
    assert_versions(&project, "1, libword 1", "1, libword 1, libmark 1");

    project.toolcell("lock --update").succeeds();
    project.cell(["nod"]).succeeds().prints("nod 2, libword 2\n");
    assert_versions(&project, "2, libword 2", "2, libword 2, libmark 2");
}

#[test]
fn a_tool_that_needs_a_pin_moved_is_not_added() {
    let (mut channel, project) = outdated("libword");
    channel.tool("nod", "2", &["libword >=2"]);
    let lock = project.read("toolcell.lock");
    project.toolcell("add conda:nod").exits(3).says("libword").says("lock --update");
    assert_eq!(project.read("toolcell.lock"), lock);

    project.toolcell("lock --update").succeeds();
    project.toolcell("add conda:nod").succeeds();
}

#[test]
fn updating_a_tool_moves_it_alone_and_prints_the_difference() {
    let (_channel, project) = outdated("libword");
    project.toolcell("lock --update wave").succeeds().shows("wave").omits("greet").omits("libword");
    assert_versions(&project, "1, libword 1", "2, libword 1, libmark 1");
}

#[test]
fn an_update_also_moves_what_is_in_its_way_and_no_more() {
    let (_channel, project) = outdated("libword >=2");
    project.write(
        "toolcell.toml",
        project.read("toolcell.toml").replace("conda:wave", "conda:wave@2"),
    );
    project.toolcell("lock").exits(3).says("lock --update");
    project.toolcell("lock --update wave").succeeds().shows("libword").omits("libmark");
    assert_versions(&project, "1, libword 2", "2, libword 2, libmark 1");
}

#[test]
fn a_version_matches_whole_components() {
    let mut channel = Channel::new();
    for version in ["3.1.4", "3.12"] {
        channel.tool("wave", version, &[]);
    }
    channel.project("wave = 'conda:wave@3.1'").cell(["wave"]).succeeds().prints("wave 3.1.4\n");
    channel.project("wave = 'conda:wave@3'").cell(["wave"]).succeeds().prints("wave 3.12\n");
    channel.project("wave = 'conda:wave@4'").fails_cleanly("lock").says("no set of packages");
    channel
        .project("wave = 'conda:wavy'")
        .fails_cleanly("lock")
        .says("did you mean \"conda:wave\"");
}
