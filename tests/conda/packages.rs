//! What is taken from a package, and what a lock may say of it.

use std::fs;

use super::channel::{Channel, GREET, PLACEHOLDER, assert_greets, native};
use crate::support::{Launch, sha256};

#[test]
fn only_the_declared_program_of_a_package_is_taken() {
    let channel = Channel::new();
    let project = channel.project(GREET);
    let admin = "opt/conda/bin/greet-admin";
    assert!(!project.closure().join(admin).exists());
    project.toolcell("add greet-admin=conda:greet").succeeds();
    assert!(project.closure().join(admin).exists());
}

#[test]
fn the_prefix_is_replaced_and_no_install_script_runs() {
    let mut channel = Channel::new();
    let source = format!(
        r#"#include <stdio.h>
        int main(void) {{
            char line[99];
            fputs(fgets(line, sizeof line, fopen("{PLACEHOLDER}/etc/where", "r")), stdout);
        }}"#
    );
    let trace = channel.works.outside("ran");
    channel.works.compile("tree/bin/where", &source, &[]);
    channel.works.write("tree/etc/where", format!("{PLACEHOLDER}/a:{PLACEHOLDER}/b"));
    channel
        .works
        .write_executable("tree/bin/.where-post-link.sh", &format!("#!/bin/sh\n: > {trace}"));
    channel.publish("where-1-0.conda", &[], &[("bin/where", "binary"), ("etc/where", "text")]);
    let project =
        channel.project("where = 'conda:where'\n[files]\n'/opt/conda/etc/where' = 'conda:where'");
    project.cell(["where"]).succeeds().prints("/opt/conda/a:/opt/conda/b");
    assert!(!project.has(trace));
}

#[test]
fn debug_information_is_left_out_unless_a_payload_follows_it() {
    let mut channel = Channel::new();
    let source = "#include <stdio.h>\nint main(void) { int only_in_dwarf = 42; printf(\"%d\", only_in_dwarf); }";
    channel.works.compile("tree/bin/plain", source, &["-g"]);
    let packed =
        [fs::read(channel.works.path("tree/bin/plain")).unwrap(), b"payload".into()].concat();
    channel.works.write("tree/bin/packed", &packed);
    channel.works.chmod("tree/bin/packed", 0o755);
    channel.publish("both-1-0.conda", &[], &[]);

    let project = channel.project("plain = 'conda:both'\npacked = 'conda:both'");
    project.cell(["plain"]).succeeds().prints("42");
    let bin = project.closure().join("opt/conda/bin");
    let read = |name| {
        project
            .program("readelf")
            .args(["--syms", "--debug-dump=info"])
            .arg(bin.join(name))
            .outcome()
    };
    read("plain").succeeds().shows(" main\n").omits("only_in_dwarf").omits("readelf: ");
    read("packed").succeeds().shows("only_in_dwarf");
    assert!(fs::read(bin.join("packed")).unwrap() == packed);
}

#[test]
fn a_package_whose_link_leaves_it_is_refused() {
    let mut channel = Channel::new();
    channel.works.link("tree/bin/out", "../../out");
    channel.tool("wave", "1", &[]);
    channel.works.link("tree/bin/in", "../bin/wave");
    channel.tool("wave", "2", &[]);
    channel
        .project("wave = 'conda:wave@1'")
        .fails_cleanly("lock")
        .says("conda:wave@1")
        .says("leaves");
    channel.project("in = 'conda:wave@2'").cell(["in"]).succeeds().prints("wave 2\n");
}

#[test]
fn a_lock_that_lies_about_a_package_is_refused() {
    let mut channel = Channel::new();
    channel.tool("wave", "1", &[]);
    let project = channel.checkout(GREET);
    let lock = project.read("toolcell.lock");
    let hash_of = |file| sha256(&fs::read(channel.works.path(file)).unwrap());
    let (greet, wave) = (hash_of("greet-1-0.conda"), hash_of("wave-1-0.conda"));
    let version =
        [("greet@1", "greet@9"), ("\"greet\"\nversion = \"1\"", "\"greet\"\nversion = \"9\"")];
    let renamed = [version[0], version[1], ("/greet-1", "/greet-9")];
    channel.server.put(
        &native("linux-64/greet-9-0.conda"),
        fs::read(channel.works.path("greet-1-0.conda")).unwrap(),
    );
    for (lies, why) in [
        (&[(greet.as_str(), wave.as_str())][..], "its hash is"),
        (&[("/greet-1", "/wave-1"), (&greet, &wave)], "does not fit its file"),
        (&[("/greet-1", "/../greet-1")], "does not fit its file"),
        (&[("conda:greet@1", "conda:wave@1")], "damaged"),
        (&version, "does not fit its file"),
        (&renamed, "it is really greet 1"),
    ] {
        let forged = lies.iter().fold(lock.clone(), |text, (from, to)| text.replace(from, to));
        project.write("toolcell.lock", forged);
        project.fails_cleanly("build --locked").says(why);
    }
    // The library's package is sound, but does not hold the program.
    let unused = lock.split("\n[[").find(|table| table.contains("name = \"greet\"")).unwrap();
    let forged = lock.replace(&format!("\n[[{unused}"), "");
    project.write("toolcell.lock", forged.replace("conda:greet@1", "conda:libword@1"));
    project.toolcell("build --locked").exits(3).says("conda:libword@1");

    project.write("toolcell.lock", lock);
    assert_greets(&project);
}

#[test]
fn a_tool_brings_its_packages_data_and_variables_and_may_lie_outside_bin() {
    let mut channel = Channel::new();
    channel.works.write("tree/share/words/list", "words");
    let script = "export WORDS=\"$CONDA_PREFIX/share/words\"\ntouch /tmp/ran\n";
    channel.works.write("tree/etc/conda/activate.d/words.sh", script);
    channel.publish("words-1-0.conda", &[], &[]);
    channel.works.write("tree/share/unused/list", "unused");
    channel.library("libunused", "1");
    channel.works.compile("tree/libexec/reader/reader", "int main(void) {}", &[]);
    channel.works.write("tree/share/reader/own", "own");
    channel.publish("reader-1-0.conda", &["words", "libunused"], &[]);
    let project = channel.project("bash = '*'\nreader = 'conda:reader'");
    let script = "reader && echo $(<$WORDS/list) /opt/conda/share/*";
    project.bash(script).prints("words /opt/conda/share/reader /opt/conda/share/words\n");
}
