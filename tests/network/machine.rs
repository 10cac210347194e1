//! The machine's resolver, its modules for names, and its proxy.

use std::process::Command;

use super::{SECRET, VALUE, Web, on_the_web, on_the_web_as_each_user};
use crate::support::{Launch, Outcome, Project, sha256};

/// The machine resolves `local.example.com` to loopback, and no other of these.
const ALLOW: &str = "[network]\nallow = ['*.example.com', '*.example.com:80']";

#[track_caller]
fn behind_the_proxy(web: &Web, script: &str) -> Outcome {
    let proxy = "http://me:pass@127.0.0.1:3128";
    web.command(script).env("HTTP_PROXY", proxy).env("HTTPS_PROXY", proxy).outcome()
}

#[test]
fn a_name_may_resolve_to_loopback_only_where_hosts_says_so() {
    on_the_web_as_each_user(|web| {
        let within = |range: &str| {
            web.declare("", &format!("{ALLOW}\nhosts = {{ 'local.example.com' = '{range}' }}"));
            web.bash("status http://local.example.com; status https://local.example.com")
        };
        web.declare("", ALLOW);
        web.bash("status http://local.example.com; status https://local.example.com")
            .prints("403\n000\n")
            .says("the name resolves to 127.0.0.1")
            .says(r#"hosts = { "local.example.com" = "127.0.0.1" }"#);
        within("127.1.0.0/16").prints("403\n000\n").says("outside its range");
        assert_eq!(web.saw("GET"), 0);
        within("127.0.0.0/8").prints("200\n200\n");
    });
}

#[test]
fn a_name_without_an_address_is_a_failure_and_no_denial() {
    on_the_web(|web| {
        web.declare("", ALLOW);
        let outcome = web.bash("status http://api.example.com");
        outcome.prints("502\n").says("cannot reach api.example.com:80").omits("denied");
    });
}

#[test]
fn allowed_requests_go_through_the_machines_proxy() {
    on_the_web_as_each_user(|web| {
        web.declare("", &format!("{ALLOW}\n{SECRET}"));
        let script = r#"curl http{,s}://other.example.com/page
                        curl --header "Key: $TOKEN" https://api.example.com; export"#;
        let outcome = behind_the_proxy(web, script);
        outcome.succeeds().shows("hello\nhello\nhello\n").omits("me:pass");
        assert_eq!(web.saw("3128 GET http://other.example.com/page"), 1);
        assert_eq!(web.saw("3128 CONNECT other.example.com:443"), 1);
        assert_eq!(web.saw("3128 CONNECT api.example.com:443"), 1);
        assert_eq!(web.saw("[proxy-authorization: Basic bWU6cGFzcw==]"), 3);
        assert_eq!(web.saw(VALUE), 1);
    });
}

#[test]
fn the_machines_proxy_gets_nothing_that_is_denied_or_has_an_address() {
    on_the_web(|web| {
        web.declare(
            "",
            &format!("{ALLOW}\nhosts = {{ 'near.example.com' = '127.0.0.1' }}\n{SECRET}"),
        );
        let script = r#"status http://example.org; status http://local.example.com
                        status --header "Key: $TOKEN" http://api.example.com
                        status http://near.example.com"#;
        behind_the_proxy(web, script)
            .prints("403\n403\n403\n200\n")
            .says("the secret TOKEN would travel without TLS");
        assert_eq!((web.saw("3128 "), web.saw("80 GET / ")), (0, 1));
    });
}

#[test]
fn the_machines_proxy_is_not_asked_to_repeat_its_login() {
    on_the_web(|web| {
        web.declare("", ALLOW);
        let outcome = behind_the_proxy(web, "status --request TRACE http://api.example.com");
        outcome.prints("403\n").says("the answer to TRACE");
        assert_eq!(web.saw("TRACE"), 0);
    });
}

/// Gives the test's namespace the module `vpn`, which [`use_services`] can then name.
fn install_module(web: &Web) {
    let (folder, home) = (web.project.outside("modules"), web.project.outside("remote"));
    let flags = ["-shared", "-fPIC", &format!("-DHOME_FOLDER={home:?}")];
    let source = include_str!("../fixtures/nss_vpn.c");
    web.project.compile(format!("{folder}/libnss_vpn.so.2"), source, &flags);
    let layers = format!("lowerdir={folder}:/usr/lib");
    let overlay = ["-t", "overlay", "-o", &layers, "overlay", "/usr/lib"];
    Command::new("mount").args(overlay).outcome().succeeds();
}

/// Writes the namespace's nsswitch.conf.
fn use_services(web: &Web, services: &str) {
    let settings = format!("passwd: {services}\ngroup: files\nhosts: {services}\n");
    web.project.write(web.project.outside("web/nsswitch.conf"), settings);
}

#[test]
fn a_name_that_only_a_module_knows_is_found_by_downloads_and_both_proxies() {
    on_the_web(|web| {
        web.declare("", &format!("{ALLOW}\nhosts = {{ 'vpn.example.com' = '127.0.0.0/8' }}"));
        let script = "status http://vpn.example.com; status http://other.example.com";
        let from_a_cell =
            || web.command(script).env("HTTP_PROXY", "http://proxy.example.com:3128").outcome();
        from_a_cell().prints("502\n502\n");
        let other = Project::new();
        let url = format!("url = 'http://vpn.example.com/', sha256 = '{:064}'", 0);
        other.declare("", &format!("page = {{ {url} }}"));
        // Only a download can tell the page's real hash.
        let hash = sha256(b"hello\n");
        other.toolcell("lock").exits(3).says("vpn.example.com").omits(&hash);

        install_module(web);
        use_services(web, "files vpn [NOTFOUND=return]");
        // The module puts the second name on loopback too, where it may not be.
        from_a_cell().prints("200\n403\n");
        web.declare("", "[network]\nallow = ['example.org:80']");
        let mut unknown = web.command("status http://example.org");
        unknown.outcome().prints("502\n").says("`getent ahosts example.org` finds no address");
        unknown.env("HTTP_PROXY", "http://proxy.example.com:3128").outcome();
        assert_eq!(web.saw("3128 GET http://example.org/"), 1);
        other.toolcell("lock").exits(3).says(&hash);
    });
}

#[test]
fn a_user_whom_only_a_module_knows_has_a_home() {
    on_the_web(|web| {
        let remote = web.project.outside("remote");
        web.project.write(format!("{remote}/settings"), "[user]\nname = Remote\n");
        web.project.declare("git", "");
        web.project.git_init();
        let include = "[include]\npath = ~somebody/settings\n";
        web.project.write(web.project.outside("user/.gitconfig"), include);
        let name = || web.project.cell(["git", "config", "user.name"]);
        name().prints("");
        let homeless = || {
            let mut log = web.project.command("log");
            log.env_remove("HOME").env_remove("TOOLCELL_HOME").outcome()
        };
        web.project.write(web.project.outside("web/passwd"), "");
        let bind = ["--bind", &web.project.outside("web/passwd"), "/etc/passwd"];
        Command::new("mount").args(bind).outcome().succeeds();
        homeless().says("there is no home folder");

        install_module(web);
        use_services(web, "files vpn");
        name().prints("Remote\n");
        homeless().succeeds();
        assert!(web.project.has(format!("{remote}/.local/state/toolcell")));
    });
}
