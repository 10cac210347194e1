//! A rule with a method and a path lets through those requests, however a server reads them.

use super::{Web, on_the_web, on_the_web_as_each_user};

const RULES: [&str; 2] = ["GET https://api.example.com/v1/*", "GET http://api.example.com/v1/*"];

/// The rules refuse each of `requests`, which are curl's words, and the whole host takes them.
#[track_caller]
fn only_the_whole_host_takes(web: &Web, requests: &[impl AsRef<str>], reason: &str) {
    let ask = |words: &_| format!("status --path-as-is {}\n", AsRef::<str>::as_ref(words));
    let script: String = requests.iter().map(ask).collect();
    let before = web.saw("example.com");
    web.allow(&RULES, "");
    web.bash(&script).prints(&"403\n".repeat(requests.len())).says(reason);
    assert_eq!(web.saw("example.com"), before);

    web.allow(&["api.example.com", "api.example.com:80"], "");
    web.bash(&script).prints(&"200\n".repeat(requests.len()));
}

#[test]
fn a_rule_is_met_or_missed() {
    on_the_web_as_each_user(|web| {
        web.allow(&RULES, "");
        let met = web.bash("curl http{,s}://api.example.com/v1/a%20b/c..d?up=../..");
        met.succeeds().prints("hello\nhello\n");
        assert_eq!(web.saw("GET /v1/a%20b/c..d?up=../.. "), 2);
        web.bash("curl --include https://api.example.com/v2/users?private")
            .shows("HTTP/1.1 403")
            .shows("no rule allows this request")
            .says(r#"allow = ["GET https://api.example.com/v2/users"]"#)
            .omits("private");

        let missed = [
            "https://api.example.com/v1",
            "https://api.example.com/v10/users",
            "https://api.example.com/admin?/v1/",
            "http://api.example.com/admin",
            "--request DELETE https://api.example.com/v1/users",
            "--data a=1 https://api.example.com/v1/users",
        ];
        only_the_whole_host_takes(web, &missed, "no rule allows this request");
    });
}

#[test]
fn a_path_cannot_climb_out_of_its_rule() {
    on_the_web(|web| {
        let ways_up = ["../", "%2e%2E/", ".%2e/", "..%2f", "%252e%252e/", "..;/", "..%5c"];
        let requests = ways_up.map(|up| format!("'https://api.example.com/v1/{up}admin'"));
        only_the_whole_host_takes(web, &requests, "a server could take this path for another");
    });
}

#[test]
fn no_header_overrides_the_method_or_the_path() {
    on_the_web(|web| {
        let headers = [
            "X-HTTP-Method-Override: DELETE",
            "X_Method_Override: DELETE",
            "X-Original-URL: /admin",
        ];
        let requests = headers.map(|it| format!("--header '{it}' https://api.example.com/v1/a"));
        only_the_whole_host_takes(web, &requests, "could turn this request into another");
    });
}

#[test]
fn a_token_in_a_path_is_not_logged_whether_it_is_allowed_or_denied() {
    on_the_web(|web| {
        let token = format!("glpat-{}", "a".repeat(20));
        web.allow(&["GET https://api.example.com/open/*"], "");
        web.bash(&format!("curl https://api.example.com/{{open,shut}}/{token}"));
        assert_eq!(web.saw(&token), 1);
        let log = web.project.toolcell("log --json");
        log.shows("\"/open/[redacted]\"").shows("\"/shut/[redacted]\"").omits(&token);
    });
}
