//! `read_file` and `write_file`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::client::{Kind, with_each_client};
use super::{SERVE, install};
use crate::support::{Project, as_each_user};

#[test]
fn text_and_bytes_go_in_and_come_out() {
    // It takes no tool.
    let project = Project::with_tools("true");
    with_each_client(|kind| {
        let mut client = kind.connect(&project, SERVE);
        for content in ["a longer text\n", "é", ""] {
            client.write("new/folder/note", content).succeeds();
            assert_eq!(project.read("new/folder/note"), content);
            assert_eq!(client.read("new/folder/note").succeeds().text(), content);
        }
        let bytes = |content| json!({ "path": "bytes", "content": content, "encoding": "base64" });
        client.call("write_file", bytes("AP+A\n")).says("3 bytes");
        client.call("write_file", bytes("?")).fails().says("not base64");
        assert_eq!(fs::read(project.path("bytes")).unwrap(), [0, 0xff, 0x80]);
        assert_eq!(client.read("bytes").says("in base64").text(), "AP+A");
    });
}

#[test]
fn a_long_file_comes_in_parts() {
    let project = Project::with_tools("true");
    let mut client = Kind::ANY.connect(&project, SERVE);
    let (content, mut read) = ("€".repeat(100_000), String::new());
    client.write("long", &content).succeeds();
    while read.len() < content.len() {
        let page = client.call("read_file", json!({ "path": "long", "offset": read.len() }));
        read += page.succeeds().text();
        if read.len() < content.len() {
            page.says(&format!("`offset` {}", read.len()));
        } else {
            page.omits("offset");
        }
    }
    assert!(read == content);
}

#[test]
fn they_reach_no_further_than_a_command() {
    install::typescript();
    as_each_user(|user| {
        let project = Project::owned_by(user);
        let policy = "[workspace]\nhide = ['/.env']\nprotect = ['/Makefile']";
        project.declare("bash mkfifo", policy);
        let outside = project.outside("private");
        for path in [".env", &outside] {
            project.write(path, "classified");
        }
        project.write("Makefile", "all:");
        project.link("out", &outside);
        project.link("alias", ".env");
        let mut client = Kind::ANY.connect(&project, SERVE);

        let by_proc = format!("/proc/1/root{outside}");
        for path in [".env", "alias", "out", "../private", &outside, &by_proc] {
            client.read(path).omits("classified");
            client.write(path, "changed");
        }
        assert_eq!([project.read(".env"), project.read(&outside)], ["classified"; 2]);
        for path in ["Makefile", "/usr/bin/bash", "/etc/new"] {
            client.write(path, "changed").fails().says(path);
        }
        for path in ["toolcell.toml", "toolcell.lock"] {
            client.write(path, "changed");
            assert_ne!(project.read(path), "changed");
        }
        assert_eq!(client.read("Makefile").text(), "all:");

        // The process that copies is a copy of toolcell, with the host's variables in its memory.
        for name in ["environ", "cmdline", "maps", "mem", "exe", "fd/3"] {
            for process in ["self", "thread-self", "1"] {
                let reply = client.read(&format!("/proc/{process}/{name}"));
                assert!(reply.0["isError"] == true || reply.text().is_empty(), "{}", reply.0);
            }
        }

        client.bash("mkfifo fifo").exits(0);
        for path in ["fifo", ".", "/dev/zero", "/dev/stdin", ""] {
            client.read(path).fails();
            client.write(path, "x").fails();
        }
        client.read("missing").fails().says("No such file");
        client.write("script", "#!/usr/bin/bash").succeeds();
        client.bash("./script").exits(126);
        assert_eq!(project.path("script").metadata().unwrap().uid(), user.uid());
    });
}
