//! A cell reaches the allowed names on the allowed ports, and is told why it reaches no other.

use super::{SECRET, on_the_web, on_the_web_as_each_user};
use crate::support::{eventually, sha256};

const API: [&str; 3] = ["api.example.com", "api.example.com:80", "api.example.com:8080"];

#[test]
fn an_allowed_host_answers_with_its_own_certificate() {
    on_the_web_as_each_user(|web| {
        web.allow(&API, "");
        web.project.write("ca.pem", web.project.read(web.project.outside("web/ca.pem")));
        let all = "curl http://api.example.com http://api.example.com:8080 https://API.example.com";
        web.bash(all).succeeds().prints("hello\nhello\nhello\n").omits("warning");
        let strict = web.bash("curl --verbose --cacert ca.pem https://api.example.com");
        strict.succeeds().prints("hello\n").says("the real server");
    });
}

#[test]
fn a_denied_host_is_explained_and_the_hinted_line_allows_it() {
    on_the_web_as_each_user(|web| {
        web.allow(&API, "");
        web.bash("curl --include http://other.example.com")
            .shows("HTTP/1.1 403")
            .shows("denied other.example.com:80: the host is not allowed")
            .says(r#"add to [network]: allow = ["other.example.com:80"]"#);
        web.bash("curl https://other.example.com")
            .exits(35)
            .says(r#"add to [network]: allow = ["other.example.com"]"#);
        assert_eq!(web.saw("GET"), 0);

        web.allow(&["other.example.com:80", "other.example.com"], "");
        web.bash("curl http{,s}://other.example.com").succeeds().prints("hello\nhello\n");
    });
}

#[test]
fn a_host_is_allowed_on_its_ports_alone() {
    on_the_web_as_each_user(|web| {
        // The proxy listens on 80 and, for another host, on 8080, but not on 8443.
        web.allow(&["api.example.com", "other.example.com:8080"], "");
        let script = "status https://api.example.com; status http://api.example.com
                      status http://api.example.com:8080; status https://api.example.com:8443";
        web.bash(script)
            .prints("200\n403\n403\n000\n")
            .says("the host is allowed, but not on this port")
            .says(r#"allow = ["api.example.com:8080"]"#)
            .says(r#"allow = ["api.example.com:8443"]"#);
        assert_eq!(web.saw("GET"), 1);

        web.allow(&["*.example.com:80", "*.example.com:8080", "*.example.com:8443"], "");
        web.bash(script).prints("000\n200\n200\n200\n");
    });
}

#[test]
fn an_allowed_hosts_address_leads_nowhere() {
    on_the_web_as_each_user(|web| {
        web.allow(&API, "");
        let script = "for host in 127.0.0.1 localhost api.example.com; do
                          status --header 'Host: api.example.com' http://$host:8080
                      done";
        web.bash(script).prints("000\n000\n200\n");
        assert_eq!(web.saw("GET"), 1);
    });
}

#[test]
fn tls_must_name_the_host_that_was_dialled() {
    on_the_web_as_each_user(|web| {
        // With a secret, the proxy ends TLS itself.
        for rest in ["", SECRET] {
            web.allow(&["api.example.com", "api.example.com:8443"], rest);
            // curl names no server for an address.
            let script = "for port in 443 8443; do
                              for name in other.example.com 127.0.0.1 api.example.com; do
                                  status --insecure --connect-to ::api.example.com: https://$name:$port
                              done
                          done";
            web.bash(script)
                .prints(&"000\n000\n200\n".repeat(2))
                .says(r#"TLS asks for the server "other.example.com""#)
                .says("TLS does not name the server");
        }
        assert_eq!(web.saw("GET"), 4);
    });
}

#[test]
fn every_request_of_a_connection_must_be_for_its_host() {
    on_the_web(|web| {
        web.allow(&API, SECRET);
        for url in
            ["http://api.example.com", "http://api.example.com:8080", "https://api.example.com"]
        {
            let own =
                format!("-s -o /dev/null -w '%{{http_code}} after %{{num_connects}}, ' {url}");
            let other = format!("{own} --header 'Host: other.example.com'");
            web.bash(&format!("curl {other}; curl {own} --next {other} --next {own}"))
                .prints("403 after 1, 200 after 1, 403 after 0, 200 after 0, ")
                .says(r#"the request is for the host "other.example.com""#);
        }
        assert_eq!(web.saw("other.example.com"), 0);
    });
}

#[test]
fn a_pause_within_the_first_line_hides_no_request() {
    on_the_web(|web| {
        web.allow_with("sleep", &API, "");
        let ask = |port: u16, pause: &str, host: &str| {
            web.bash(&format!(
                r"exec 3<>/dev/tcp/api.example.com/{port}
                  printf 'GET / HT' >&3; {pause}
                  printf 'TP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n' >&3; cat <&3"
            ))
        };
        for port in [80, 8080] {
            ask(port, "sleep 0.5", "other.example.com").omits("hello").says("warning: denied");
        }
        assert_eq!(web.saw("other.example.com"), 0);
        ask(80, "sleep 0.5", "api.example.com").shows("hello");
    });
}

#[test]
fn a_redirect_leads_only_to_allowed_hosts() {
    on_the_web_as_each_user(|web| {
        let script = "for scheme in http https; do
                          status --location https://api.example.com/moved?$scheme://other.example.com/
                      done";
        web.allow(&API, "");
        web.bash(script).prints("403\n302\n").says("denied other.example.com:443");
        assert_eq!(web.saw("[host: other.example.com]"), 0);

        web.allow(&["*.example.com", "*.example.com:80"], "");
        web.bash(script).succeeds().prints("200\n200\n");
        assert_eq!(web.saw("[host: other.example.com]"), 2);
    });
}

#[test]
fn oversized_headers_are_refused() {
    on_the_web(|web| {
        web.allow(&API, "");
        // The server itself would take either.
        let header = format!("Padding: {}\n", "x".repeat(8000));
        web.project.write("some", header.repeat(4));
        web.project.write("many", header.repeat(40));
        web.bash("status --header @some http://api.example.com").prints("200\n");
        // The proxy may hang up before curl has sent them all.
        let refused = web.bash("status --header @many http://api.example.com");
        assert!(["431", "000"].contains(&refused.text().as_str()), "{refused}");
        assert_eq!(web.saw("GET"), 1);
    });
}

#[test]
fn an_address_needs_a_name() {
    on_the_web(|web| {
        let rules = "allow = ['api.example.com:80']\nhosts.'api.example.com' = '192.0.2.1'";
        web.declare("", &format!("[network]\n{rules}"));
        web.bash("status http://192.0.2.1; status http://api.example.com")
            .prints("403\n200\n")
            .says("denied 192.0.2.1:80: a cell reaches hosts only by name")
            .says(r#"hosts = { NAME = "192.0.2.1" }"#);
        assert_eq!(web.saw("GET"), 1);
    });
}

#[test]
fn http2_in_the_clear_passes_only_where_nothing_is_looked_into() {
    on_the_web(|web| {
        let preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
        web.project.write("preface", preface);
        let send = |to: &str| web.bash(&format!("cat preface >/dev/tcp/{to}"));
        web.allow(&["*.example.com:7000", "*.example.com:80"], SECRET);
        for to in ["api.example.com/7000", "other.example.com/80"] {
            send(to).says("HTTP/2 without TLS cannot be looked into");
        }
        send("other.example.com/7000").succeeds().omits("denied");
        eventually("the preface arrives", || web.saw(&sha256(preface.as_bytes())) == 1);
    });
}

#[test]
fn no_mount_takes_the_place_of_the_networks_files() {
    on_the_web(|web| {
        web.project.write("own", "");
        for file in ["/etc/resolv.conf", "/etc/toolcell-ca.pem"] {
            web.allow(&API, &format!("[mounts]\n'{file}' = {{ from = 'own' }}"));
            web.bash("true").exits(125).says("would cover the cell's own").says(file);
        }
    });
}
