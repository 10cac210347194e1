//! Connections that the proxy holds while it dials. Behind a wall it holds none.

use std::io;
use std::net::TcpListener;

use super::on_the_web;
use crate::support::Launch;

#[test]
fn a_client_that_gives_up_at_once_is_recorded_and_leaves_no_connection() {
    on_the_web(|web| {
        web.declare("perl", "[network]\nconnect = [7100]");
        let client = r#"use IO::Socket::INET;
            IO::Socket::INET->new(PeerAddr => "127.0.0.1:7100", Blocking => 0)->close;
            $| = 1;
            print "closed\n";
            <STDIN>"#;
        web.project.write("client.pl", client);
        let listener = TcpListener::bind("127.0.0.1:7100").unwrap();
        let mut run = web.command("perl client.pl").start();
        run.wait_for("closed");
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "");
        run.finish().succeeds();
        let log = web.project.toolcell("log --json").text();
        assert_eq!(log.matches(r#""localhost""#).count(), 1, "{log}");
    });
}
