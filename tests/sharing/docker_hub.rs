//! Docker Hub's names, in a network namespace where a registry on loopback has its API's host.

use std::process::Command;
use std::{panic, thread};

use nix::sched::{CloneFlags, unshare};
use serde_json::json;

use super::distribution::Registry;
use super::logins::{BY_PASSWORD, LOGIN, USERS, set};
use super::{assert_runs, elsewhere, original};
use crate::support::{Launch, Project, with_root};

const API: &str = "registry-1.docker.io";
const LOGIN_KEY: &str = "https://index.docker.io/v1/";

/// Leaves the calling thread only a loopback, on which it finds [`API`].
fn isolate(files: &Project) {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
    files.write("hosts", format!("127.0.0.1 {API}\n"));
    files.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
    let script = "mount --make-rprivate /; busybox ip link set lo up
                  for name in hosts nsswitch.conf; do mount --bind $name /etc/$name; done";
    Command::new("sh").args(["-ec", script]).current_dir(&files.workspace).outcome().succeeds();
}

fn push_and_pull() {
    let files = Registry::certified_for(&format!("DNS:{API}"));
    isolate(&files);
    files.write("users", USERS);
    let tls = "tls: {certificate: cert.pem, key: key.pem}";
    let registry = Registry::start_at("127.0.0.1:443", files, tls, BY_PASSWORD);
    let run = |project: &Project, words: &str| {
        let mut command = project.command(words);
        command.env("PATH", project.outside("bin"));
        command.env("SSL_CERT_FILE", registry.files.path("cert.pem")).outcome()
    };
    let first = original();
    run(&first, "push docker.io/cells").exits(3).says("`docker login docker.io`");
    set(&first, &json!({ "auths": { LOGIN_KEY: { "auth": LOGIN } } }));
    run(&first, "push docker.io/cells").succeeds().shows("docker.io/library/cells@sha256:");

    let second = elsewhere(&first);
    let helper = format!(
        r#"#!/bin/sh
        read -r key; [ "$key" = {LOGIN_KEY} ] && echo '{{"Username":"me","Secret":"sesame"}}'"#
    );
    second.write_executable(second.outside("bin/docker-credential-hub"), &helper);
    set(&second, &json!({ "credHelpers": { LOGIN_KEY: "hub" } }));
    run(&second, "pull docker.io/team/cells").exits(3).says("does not have");
    run(&second, "pull index.docker.io/library/cells").succeeds();
    assert_runs(&second);
}

#[test]
fn the_short_name_leads_to_the_api_with_dockers_login() {
    with_root(|| thread::spawn(push_and_pull).join().unwrap_or_else(|it| panic::resume_unwind(it)));
}
