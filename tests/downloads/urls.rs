//! `{ url, sha256 }`.

use std::fs;

use super::SUM;
use crate::support::{Fault, Launch, Project, Server, User, sha256, with_root};

/// Each form of a download, and the command that makes it.
const FORMS: [(&str, &str); 7] = [
    ("sum-linux", "cp sum-1/bin/sum $0"),
    ("sum-linux.gz", "gzip < sum-1/bin/sum > $0"),
    ("sum.tar.gz", "tar -caf $0 sum-1"),
    ("sum.tar.xz", "tar -caf $0 ./sum-1"),
    ("sum.tar.zst", "tar -caf $0 -C sum-1/bin ."),
    ("sum.zip", "zip -qr $0 sum-1"),
    ("latest", "tar -czf $0 sum-1"),
];

fn server() -> Server {
    let (server, works) = (Server::start(), Project::new());
    works.compile("sum-1/bin/sum", SUM, &[]);
    works.compile("sum-1/bin/uninstall", "int main(void) {}", &[]);
    for (file, script) in FORMS {
        works.program("bash").args(["-ec", script, file]).outcome().succeeds();
        server.put(file, fs::read(works.path(file)).unwrap());
    }
    server
}

#[test]
fn every_form_gives_another_user_the_same_closure() {
    with_root(|| {
        let (server, first) = (server(), Project::with_tools(""));
        let mut tools = Vec::new();
        for (index, (file, _)) in FORMS.iter().enumerate() {
            let contents = server.take(file);
            let (url, hash) = (server.url(file), sha256(&contents));
            server.put(file, contents);
            tools.push(format!(
                "sum{index} = {{ url = '{url}', sha256 = '{hash}', program = 'sum' }}\n"
            ));
        }
        first.declare("", &tools.concat());
        first.toolcell("lock").succeeds();
        let second = first.checked_out_by(User::Ordinary);
        second.rebuilds(&first);
        for index in 0..FORMS.len() {
            second.cell([&format!("sum{index}"), "40", "2"]).succeeds().prints("42");
        }
        assert!(!first.read("toolcell.lock").contains("uninstall"));
    });
}

#[test]
fn add_writes_the_hash() {
    let (server, project) = (server(), Project::with_tools(""));
    let url = server.url("sum.zip");
    project.toolcell(&format!("add sum={url}")).succeeds();
    project.cell(["sum", "40", "2"]).succeeds().prints("42");
    assert_eq!(server.saw("GET"), 1);

    let by_hand = Project::new();
    by_hand.declare("", &format!("sum = {{ url = '{url}' }}"));
    by_hand.fails_cleanly("lock").says("toolcell add sum");
    by_hand.toolcell("add sum").succeeds();
    let hash = format!("sha256 = \"{}\"", sha256(&server.take("sum.zip")));
    for manifest in [project, by_hand].map(|project| project.read("toolcell.toml")) {
        assert!(manifest.contains(&hash), "{manifest}");
    }
}

#[test]
fn a_failed_add_changes_nothing() {
    let (server, project) = (server(), Project::with_tools("true"));
    project.digest();
    let add = |name: &str, file: &str| format!("add {name}={}", server.url(file));
    project.fails_cleanly(&add("sum", "gone")).says("404");
    project.fails_cleanly(&add("total", "sum.zip")).says("total").says("sum");
    project.fails_cleanly(&format!("--offline {}", add("sum", "sum.tar.gz"))).says("`--offline`");
    server.fail("sum.tar.gz", Fault::Cut, 1);
    project.toolcell(&add("sum", "sum.tar.gz")).succeeds();
}

#[test]
fn a_changed_download_is_refused() {
    let (server, first) = (server(), Project::with_tools(""));
    first.toolcell(&format!("add sum={}", server.url("sum.zip"))).succeeds();
    let (second, original) = (first.checked_out_by(User::Current), server.take("sum.zip"));
    server.put("sum.zip", server.take("sum.tar.gz"));
    second.fails_cleanly("build --locked").says("sum.zip").says("its hash is");
    server.put("sum.zip", original);
    second.rebuilds(&first);
}

#[test]
fn a_lock_cannot_name_another_address_than_the_manifest() {
    let (server, elsewhere, first) = (server(), server(), Project::with_tools(""));
    let url = server.url("sum.zip");
    first.toolcell(&format!("add sum={url}")).succeeds();
    let second = first.checked_out_by(User::Current);
    let lock = first.read("toolcell.lock");
    let file = |url| format!("file = \"{url}\"");
    second.write("toolcell.lock", lock.replace(&file(url), &file(elsewhere.url("sum.zip"))));
    second.fails_cleanly("build --locked").says("is damaged");
    assert_eq!(elsewhere.saw("GET"), 0);
    second.write("toolcell.lock", lock);
    second.rebuilds(&first);
}

#[test]
fn an_address_in_a_manifest_gets_no_login() {
    let (server, project) = (server(), Project::with_tools(""));
    project.write(project.outside("user/.netrc"), "machine 127.0.0.1 login user password secret");
    project.toolcell(&format!("add sum={}", server.url("sum.zip"))).succeeds();
    assert_eq!((server.saw("GET"), server.saw("Basic")), (1, 0));
}
