//! `learn`, where it meets the network.

use nix::sys::signal::Signal;

use super::on_the_web;
use crate::support::{Launch, eventually};

#[test]
fn messages_that_nobody_reads_hold_up_nothing() {
    on_the_web(|web| {
        web.allow_with("head sleep", &["api.example.com"], "");
        let work =
            "head -c 64K /dev/zero >&2; curl -s https://{a,b,api}.example.com; exec sleep 1000";
        let script = r#"mkfifo ../pipe; exec "$0" learn --trust -- bash -c "$1" 2<>../pipe"#;
        web.project.digest();
        let mut shell = web.project.program("bash");
        shell.env("SSL_CERT_FILE", web.project.outside("web/ca.pem"));
        let mut run = shell.args(["-c", script]).arg(web.project.binary()).arg(work).start();
        eventually("the allowed request arrives", || web.saw("GET") == 1);
        run.signal(Signal::SIGTERM).finish().exits(1);
    });
}
