//! The cache of downloads, `--offline` and `gc`.

use std::fs;

use super::channel::{Channel, GREET, GREET_FILE, INDEX, assert_greets, native};
use crate::support::{Launch, Project};

fn cached(project: &Project, folder: &str) -> usize {
    fs::read_dir(project.cache().join(folder)).unwrap().count()
}

fn empty_the_store(project: &Project) {
    project.remove(format!("{}/store", project.home()));
}

#[test]
fn offline_works_from_the_cache_alone() {
    let channel = Channel::new();
    let (project, stranger) = (channel.project(GREET), channel.checkout(GREET));
    let digest = project.digest();
    let requests = channel.server.saw("GET");
    stranger.fails_cleanly("build --locked --offline").says("not in the cache").says("conda:");
    channel.project(GREET).fails_cleanly("lock --offline").says("index").says("`--offline`");

    empty_the_store(&project);
    project.remove(project.cache().join("unpacked"));
    project.remove("toolcell.lock");
    assert_eq!(project.toolcell("build --offline").succeeds().text(), digest);
    assert_eq!(channel.server.saw("GET"), requests);
}

#[test]
fn nothing_is_downloaded_twice_and_a_build_needs_no_index() {
    let channel = Channel::new();
    let project = channel.checkout(GREET);
    let counts = || {
        [INDEX, GREET_FILE].map(|file| channel.server.saw(&format!("200 GET /{} ", native(file))))
    };
    assert_eq!(counts(), [1, 1]);
    assert_greets(&project);
    empty_the_store(&project);
    assert_greets(&project);
    assert_eq!(counts(), [1, 2]);
    for _ in 0..2 {
        project.toolcell("lock --update").succeeds();
    }
    assert_eq!(counts(), [2, 2]);
    assert!(channel.server.saw("304 GET") > 0);
}

#[test]
fn a_damaged_download_is_fetched_again() {
    let channel = Channel::new();
    let project = channel.checkout(GREET);
    assert_greets(&project);
    empty_the_store(&project);
    project.remove(project.cache().join("unpacked"));
    for entry in fs::read_dir(project.cache().join("downloads")).unwrap() {
        project.write(entry.unwrap().path(), "rot");
    }
    project.fails_cleanly("build --locked --offline").says("not in the cache");
    assert_greets(&project);
}

#[test]
fn several_stores_fill_one_cache_at_once() {
    let channel = Channel::new();
    let projects = [(); 4].map(|()| channel.project(GREET));
    let shared = projects[0].outside("shared");
    fs::create_dir(&shared).unwrap();
    let builds = projects.each_ref().map(|project| {
        project.link(project.cache(), &shared);
        project.command("build").start()
    });
    let digests = builds.map(|mut build| build.finish().succeeds().text());
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
    assert_eq!([cached(&projects[0], "unpacked"), cached(&projects[0], "tmp")], [2, 0]);
}

#[test]
fn gc_keeps_the_packages_that_a_lock_names() {
    let mut channel = Channel::new();
    channel.tool("wave", "1", &[]);
    let project = channel.project(&format!("{GREET}\nwave = 'conda:wave'"));
    let counts = || ["downloads", "unpacked"].map(|folder| cached(&project, folder));
    let old = project.closure();
    project.toolcell("gc").succeeds();
    assert_eq!(counts(), [3, 3]);

    project.toolcell("remove wave").succeeds();
    project.toolcell("gc --dry-run").succeeds();
    assert_eq!(counts(), [3, 3]);
    let requests = channel.server.saw("GET");
    project.toolcell("gc").succeeds();
    assert_eq!((counts(), old.exists()), ([2, 2], false));
    empty_the_store(&project);
    assert_greets(&project);
    assert_eq!(channel.server.saw("GET"), requests);
}
