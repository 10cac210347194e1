//! What is allowed arrives whole, in order and as it is sent.

use std::fs;
use std::time::{Duration, SystemTime};

use super::{SECRET, VALUE, Web, on_the_web};
use crate::support::{eventually, sha256};

/// The proxy reads the first, passes the second through, and ends the third's TLS.
const SITES: [&str; 3] =
    ["http://other.example.com", "https://other.example.com", "https://api.example.com"];
const WEB: [&str; 2] = ["*.example.com", "*.example.com:80"];

/// Writes the file `data`, in which no part repeats, and returns its digest.
fn write_data(web: &Web, mebibytes: u32) -> String {
    let data: Vec<_> = (0..mebibytes << 18).flat_map(u32::to_be_bytes).collect();
    web.project.write("data", &data);
    sha256(&data)
}

#[test]
fn a_response_streams() {
    on_the_web(|web| {
        web.allow(&WEB, SECRET);
        for site in SITES {
            // The server holds back its last line until the cell has read the first.
            let reader = format!("read -r line; echo $line; curl {site}/release; cat");
            let script = format!("curl --no-buffer {site}/stream | {{ {reader}; }}");
            web.bash(&script).succeeds().prints("first\nlast\n");
        }
    });
}

#[test]
fn large_bodies_arrive_intact_both_ways() {
    on_the_web(|web| {
        web.allow(&WEB, SECRET);
        let digest = write_data(web, 8);
        for site in SITES {
            let forget = format!("curl --data '' {site}/store");
            let store = format!("curl --data-binary @data {site}/store");
            web.bash(&format!("{forget} && {store} && curl {site}/stored >copy")).succeeds();
            assert_eq!(sha256(&fs::read(web.project.path("copy")).unwrap()), digest, "{site}");
        }
    });
}

#[test]
fn a_websocket_needs_more_than_a_rule_for_get() {
    on_the_web(|web| {
        web.project.write("client.py", include_str!("websocket.py"));
        let both = "python3 client.py 80 && python3 client.py 443";
        web.allow_with("python3", &WEB, "");
        web.bash(both).succeeds().prints(&"ping nobody\n".repeat(2));

        web.allow_with("python3", &WEB, SECRET);
        web.bash(both).succeeds().prints(&format!("ping {}\n", "*".repeat(VALUE.len())).repeat(2));
        assert_eq!(web.saw(VALUE), 2);

        web.allow_with("python3", &["GET https://api.example.com/socket"], "");
        let hint = r#"allow = ["https://api.example.com/socket"]"#;
        web.bash("python3 client.py 443").exits(1).says("refused with 403").says(hint);
        web.allow_with("python3", &["https://api.example.com/socket"], "");
        web.bash("python3 client.py 443").succeeds().prints("ping nobody\n");
    });
}

#[test]
fn a_server_may_speak_first() {
    on_the_web(|web| {
        web.allow(&["mail.example.com:2525"], "");
        let talk = |host| {
            let answer = "read -r word <&3 && echo $word >&3 && cat <&3";
            web.bash(&format!("exec 3<>/dev/tcp/{host}.example.com/2525; {answer}"))
        };
        talk("other").exits(1).prints("").says("denied other.example.com:2525");
        assert_eq!(web.saw("greets"), 0);
        talk("mail").succeeds().prints("you said welcome\n");
    });
}

#[test]
fn the_answer_comes_after_the_client_has_finished_sending() {
    on_the_web(|web| {
        web.allow_with("perl", &["api.example.com:7000"], "connect = [7000]");
        let large = write_data(web, 1);
        for host in ["api.example.com", "127.0.0.1"] {
            // `word` could still become a request when it ends.
            for (send, digest) in [("cat data", &large), ("printf word", &sha256(b"word"))] {
                let open = format!("exec 3<>/dev/tcp/{host}/7000");
                let script =
                    format!("{open}; {send} >&3; perl -e 'shutdown STDIN, 1' <&3; cat <&3");
                web.bash(&script).succeeds().prints(digest);
            }
        }
    });
}

#[test]
fn what_is_written_just_before_the_end_arrives() {
    on_the_web(|web| {
        web.allow(&["api.example.com:7000", "api.example.com:80"], "connect = [7000]");
        let large = write_data(web, 1);
        for (host, times) in [("api.example.com", 1), ("127.0.0.1", 2)] {
            for (send, digest) in [("exec cat data", &large), ("printf word", &sha256(b"word"))] {
                web.bash(&format!("{send} >/dev/tcp/{host}/7000")).succeeds();
                eventually(&format!("`{send}` arrives at {host}"), || web.saw(digest) == times);
            }
        }
        let request = r"printf 'GET /last HTTP/1.1\r\nHost: api.example.com\r\n\r\n'";
        web.bash(&format!("{request} >/dev/tcp/api.example.com/80")).succeeds();
        eventually("the request arrives", || web.saw("GET /last") == 1);
    });
}

#[test]
fn an_abandoned_request_does_not_delay_the_end() {
    on_the_web(|web| {
        web.allow(&WEB, SECRET);
        for url in ["http://other.example.com/never", "https://api.example.com/stream"] {
            web.bash(&format!("curl --max-time 1 {url}; : >ended")).says("timed out");
            let ended = fs::metadata(web.project.path("ended")).unwrap().modified().unwrap();
            let delay = SystemTime::now().duration_since(ended).unwrap();
            assert!(delay < Duration::from_millis(1900), "{url}: {delay:?}");
        }
    });
}
