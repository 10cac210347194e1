//! The network as part of the manifest. No command here connects to anything.

use super::{SECRET, VALUE};
use crate::support::{Launch, Project};

const API: &str = "[network]\nallow = ['api.example.com']";

#[test]
fn the_network_is_no_part_of_the_lock_or_the_digest() {
    let project = Project::with_tools("echo");
    let before = (project.digest(), project.read("toolcell.lock"));
    project.write("ca.pem", "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n");
    for rest in [
        format!("{API}\nconnect = [5432]\npublish = [3000]\n{SECRET}"),
        "[network]\nopen = true".into(),
    ] {
        project.declare("echo", &rest);
        project.toolcell("lock --check").succeeds();
        let digest = project.command("build").env("SSL_CERT_FILE", "ca.pem").outcome();
        assert_eq!((digest.succeeds().text(), project.read("toolcell.lock")), before);
    }
}

#[test]
fn a_wider_network_needs_trust_again() {
    let project = Project::new();
    let run = |rest: &str| {
        project.declare("echo", rest);
        project.command("run -- echo ran").env("HOSTS_TOKEN", VALUE).outcome()
    };
    project.declare("echo", API);
    project.toolcell("trust --yes").succeeds();
    for (wider, grant) in [
        (API.replace("api.", "*."), "allow *.example.com"),
        (API.replace(".com", ".com:22"), "allow api.example.com:22"),
        (format!("{API}\nhosts.'api.example.com' = '127.0.0.1'"), "is at 127.0.0.1"),
        (format!("{API}\nconnect = [5432]"), "port 5432"),
        (format!("{API}\npublish = [3000]"), "port 3000"),
        (format!("{API}\n{SECRET}"), "TOKEN from env:HOSTS_TOKEN"),
        ("[network]\nopen = true".into(), "unfiltered"),
    ] {
        run(&wider).exits(125).prints("").says(grant).says("toolcell trust --yes").omits(VALUE);
    }
    for no_wider in [API, "[network]\nallow = ['GET https://api.example.com/v1/*']", ""] {
        run(no_wider).succeeds().prints("ran\n");
    }
}

#[test]
fn a_path_that_the_proxy_denies_is_not_within_the_trusted_rule() {
    let project = Project::new();
    let allow = |path: &str| {
        let rule = format!("GET https://api.example.com/repos/{path}");
        project.declare("echo", &format!("[network]\nallow = ['{rule}']"));
    };
    allow("*.json");
    project.toolcell("trust --yes").succeeds();
    allow("secret;.json");
    project.toolcell("run -- echo ran").exits(125).says("/repos/secret;.json");
    allow("public.json");
    project.toolcell("run -- echo ran").succeeds();
}

#[test]
fn a_mistake_is_shown_with_its_place_and_what_to_write() {
    let project = Project::new();
    for (rest, advice) in [
        ("network.allow = ['*']".into(), "set `open = true`"),
        ("network.allow = ['localhost:80']".into(), "use `connect`"),
        ("network.allow = ['127.0.0.1']".into(), "give the address a name"),
        ("network.allow = ['example.com:0']".into(), "from 1 to 65535"),
        ("network.allow = ['example.com/v1']".into(), "GET https://example.com/v1/*"),
        ("network.allow = ['get https://example.com/']".into(), "in capitals"),
        ("network.hosts.'example.com' = '::1'".into(), r#"allow = ["example.com"]"#),
        ("network.publish = [443]".into(), "hint: publish another port"),
        (format!("{API}\nopen = true"), "hint: delete them"),
        (SECRET.into(), r#"hint: add to [network]: allow = ["api.example.com"]"#),
        (format!("{API}\n[secrets]\nTOKEN = 'text'"), "`from` and `hosts`"),
        (format!("{API}\n{}", SECRET.replace("env:", "")), "never the value"),
    ] {
        project.write("toolcell.toml", format!("base = 'host'\n{rest}\n"));
        let outcome = project.toolcell("run --trust -- echo ran");
        outcome.exits(125).says("toolcell.toml:").says(advice);
    }
}

#[test]
fn an_error_does_not_repeat_a_value_that_was_pasted_into_the_manifest() {
    let project = Project::new();
    for secrets in
        [SECRET.replace("env:HOSTS_TOKEN", VALUE), format!("[secrets]\nTOKEN = '{VALUE}'")]
    {
        project.declare("echo", &format!("{API}\n{secrets}"));
        project.toolcell("run --trust -- echo ran").exits(125).says("toolcell.toml:").omits(VALUE);
    }
}
