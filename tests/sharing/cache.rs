//! Shared folders, and the caches in the user's config.

use super::distribution::Registry;
use super::{NOTE, assert_runs, elsewhere, export, original, refused};
use crate::support::{Project, Server};

#[test]
fn a_shared_folder_gives_only_the_locks_closure() {
    let first = original();
    let (folder, second) = (first.outside("shared/cells"), elsewhere(&first));
    let (push, pull) = (format!("push {folder}"), format!("pull --offline {folder}"));
    refused(&second, &pull).says("does not have");
    let file = first.toolcell(&push).succeeds().says("sent 1 of 1 archive").text();
    first.toolcell(&push).succeeds().says("sent 0 of 1 archive");

    std::fs::copy(export(&Project::with_tools("cat")), &file).unwrap();
    refused(&second, &pull).says("the lock names");
    first.toolcell(&push).succeeds().says("sent 1 of 1 archive");
    assert_eq!(second.toolcell(&pull).succeeds().text(), first.digest());
    assert_runs(&second);
    second.declare("cat true", "");
    refused(&second, &pull).says("out of date");
}

#[test]
fn caches_are_tried_in_order_before_building() {
    let (registry, first) = (Registry::open(), original());
    first.toolcell("push").exits(3).says("[cache]");
    first.configure(&format!("[cache]\nfrom = ['{}']", registry.repository()));
    first.toolcell("push").succeeds();
    let (empty, spoilt) = (first.outside("empty"), first.outside("spoilt"));
    first.write(first.toolcell(&format!("push {spoilt}")).succeeds().text(), "rubbish");
    let config = format!("[cache]\nfrom = ['{empty}', '{spoilt}', '{}']", registry.repository());

    let (second, run) = (elsewhere(&first), format!("run --trust --locked -- cat {NOTE}"));
    second.toolcell(&run).exits(125).says("`pull`");
    second.configure(&config);
    second.toolcell("build --offline").exits(3);
    let ran = second.toolcell(&run);
    ran.succeeds().prints("hello").says(&format!("passing over the cache {spoilt}")).omits(&empty);

    let third = elsewhere(&first);
    third.configure(&config);
    third.toolcell("pull").succeeds();
    assert_runs(&third);
    third.configure("[cache]\nfrom = ['./cells']");
    refused(&third, "pull").says("must be absolute");
}

#[test]
fn a_cache_is_asked_only_when_sources_would_be_and_never_stops_a_build() {
    let (server, first) = (Server::start(), Project::with_tools("cat"));
    server.require("nobody has this");
    let config = format!("[cache]\nfrom = ['{}']", server.url("cells"));
    first.configure(&config);
    let digest = first.digest();
    assert_eq!(server.saw(""), 0);
    let second = elsewhere(&first);
    second.configure(&config);
    second.toolcell("build").succeeds().shows(&digest).says("passing over the cache");
}
