//! A cell uses a secret, and never has it.

use super::{SECRET, VALUE, on_the_web, on_the_web_as_each_user};
use crate::support::Launch;

const PLACEHOLDER: &str = "toolcell-TOKEN-placeholder";
/// `me:` and the value, in Base64.
const LOGIN: &str = "bWU6c2VzYW1lLTRmMWM5YTdlNTJkOA==";

#[test]
fn its_host_gets_the_value_and_another_the_placeholder() {
    on_the_web_as_each_user(|web| {
        // A rule makes the proxy look into the third host's requests too.
        let rules = ["api.example.com", "other.example.com", "GET https://ruled.example.com/*"];
        web.allow(&rules, SECRET);
        let ask = |hosts: &str| {
            let script = format!(
                r#"curl --header "Authorization: Bearer $TOKEN" https://{hosts}.example.com
                   curl --user "me:$TOKEN" https://{hosts}.example.com"#
            );
            web.bash(&script).succeeds().shows("hello\nhello\n").omits(VALUE);
        };
        ask("{other,ruled}");
        assert_eq!(web.saw(&format!("[authorization: Bearer {PLACEHOLDER}]")), 2);
        assert_eq!((web.saw("Basic"), web.saw(VALUE), web.saw(LOGIN)), (2, 0, 0));

        ask("api");
        assert_eq!(web.saw(&format!("[authorization: Bearer {VALUE}]")), 1);
        assert_eq!(web.saw(&format!("[authorization: Basic {LOGIN}]")), 1);
    });
}

#[test]
fn a_redirect_takes_only_the_placeholder_along() {
    on_the_web(|web| {
        web.allow(&["*.example.com"], SECRET);
        let url = "https://api.example.com/moved?https://other.example.com/";
        web.bash(&format!(r#"curl --location --header "Key: $TOKEN" {url}"#)).prints("hello\n");
        assert_eq!((web.saw(VALUE), web.saw(PLACEHOLDER)), (1, 1));
    });
}

#[test]
fn an_echo_is_masked() {
    on_the_web_as_each_user(|web| {
        web.allow(&["api.example.com"], SECRET);
        let stars = "*".repeat(VALUE.len());
        web.bash(r#"curl --include --header "Authorization: $TOKEN" https://api.example.com/echo"#)
            .shows(&format!("Echo: {stars}\r\n"))
            .shows(&format!("body: {stars}\n"))
            .omits(VALUE);
        let basic = web.bash(r#"curl --include --user "me:$TOKEN" https://api.example.com/echo"#);
        basic.shows("body: Basic bWU6***").omits(&LOGIN[4..12]);

        // The second half is sent once the cell has the line that came with the first.
        let split = r#"curl --no-buffer --header "Authorization: $TOKEN" https://api.example.com/stream |
                       { read -r; curl https://api.example.com/release; cat; }"#;
        web.bash(split).succeeds().prints(&format!("{stars}last\n"));
        assert_eq!(web.saw(VALUE), 2);
    });
}

#[test]
fn the_value_is_nowhere_in_the_cell() {
    on_the_web_as_each_user(|web| {
        let from_file = "FILED = { from = 'file:keys/api', hosts = ['api.example.com'] }";
        let rest = format!("{SECRET}\n{from_file}\n[env]\npass = ['*']");
        web.allow_with("grep", &["api.example.com"], &rest);
        web.project.write("keys/api", "sesame-from-a-file\n");
        web.project.write("keys/plain", "sesame-in-sight\n");
        // The pattern does not match itself.
        let script = r#"curl --header "Keys: $TOKEN $FILED" https://api.example.com
            shopt -s extglob
            grep --recursive --text --no-messages --only-matching --no-filename --devices=skip \
                'sesame[-][a-z0-9-]*' /!(proc|sys|dev) /dev/shm /proc/[0-9]*/{environ,cmdline}"#;
        let outcome = web.command(script).env("PASSED", "sesame-passed").outcome();
        outcome.shows("hello").shows("sesame-in-sight").shows("sesame-passed");
        outcome.omits(VALUE).omits("sesame-from-a-file");
        assert_eq!(web.saw(&format!("[keys: {VALUE} sesame-from-a-file]")), 1);

        let mut grep = web.project.program("grep");
        grep.args(["-rlF", "-e", VALUE, "-e", "sesame-from-a-file", &web.project.home()]);
        grep.outcome().exits(1);
    });
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_nothing() {
    on_the_web_as_each_user(|web| {
        let secret = SECRET.replace("api.example.com", "*.example.com");
        web.allow(&["*.example.com", "api.example.com:9443"], &secret);
        let ask =
            |host: &str| format!(r#"status --insecure --header "Key: $TOKEN" https://{host}"#);
        // No authority, another name, and an authority that the machine does not know.
        for outcome in [
            web.bash(&ask("api.example.com:9443")),
            web.bash(&ask("deeper.api.example.com")),
            web.command(&ask("api.example.com")).env_remove("SSL_CERT_FILE").outcome(),
        ] {
            outcome.prints("502\n").says("cannot reach").says("certificate").omits(VALUE);
        }
        assert_eq!(web.saw("GET"), 0);
        web.bash(&ask("api.example.com")).prints("200\n");
        assert_eq!(web.saw(VALUE), 1);
    });
}

#[test]
fn a_missing_value_stops_the_run() {
    on_the_web(|web| {
        web.allow(&["api.example.com"], SECRET);
        let outcome = web.command("echo $TOKEN").env_remove("HOSTS_TOKEN").outcome();
        outcome.exits(125).prints("").says("hint: export HOSTS_TOKEN");
        web.bash("echo $TOKEN").prints(&format!("{PLACEHOLDER}\n"));
    });
}

#[test]
fn the_value_goes_nowhere_that_is_made_to_be_repeated() {
    on_the_web(|web| {
        web.allow(&["api.example.com"], SECRET);
        let script = r#"for name in Origin Referer Range Access-Control-Request-Headers; do
                            status --header "$name: $TOKEN" https://api.example.com
                        done
                        status --request TRACE https://api.example.com
                        status --request TRACE --header "Key: $TOKEN" https://api.example.com"#;
        web.bash(script).prints(&("200\n".repeat(5) + "403\n")).says("the answer to TRACE");
        assert_eq!((web.saw(PLACEHOLDER), web.saw(VALUE)), (4, 0));
    });
}
