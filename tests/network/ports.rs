//! `connect`, `publish` and `open`.

use std::io::{self, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};

use super::{on_the_web, on_the_web_as_each_user};
use crate::support::{Launch, eventually, wall};

#[test]
fn connect_gives_the_cell_one_port_of_the_hosts_loopback() {
    on_the_web_as_each_user(|web| {
        let script = "status http://127.0.0.1:8080; status http://localhost:8080
                      status http://localhost:80; status http://localhost:3128";
        web.declare("", "");
        web.bash(script).prints("000\n000\n000\n000\n");
        web.declare("", "[network]\nconnect = [8080]");
        web.bash(script).prints("200\n200\n000\n000\n");
        assert_eq!(web.saw("GET"), 2);
    });
}

/// The ways to the port 7100 of the host's loopback.
const HOSTS: [&str; 3] = ["127.0.0.1", "::1", "api.example.com"];

#[test]
fn a_granted_port_is_open_only_while_a_server_listens() {
    on_the_web_as_each_user(|web| {
        web.allow_with("perl", &["api.example.com:7100"], "connect = [7100]");
        // With a time-out, it connects without blocking.
        let probe = r#"use IO::Socket::IP;
            for $timeout (undef, 30) {
                $link = IO::Socket::IP->new(
                    PeerHost => $ARGV[0], PeerPort => 7100, Timeout => $timeout, GetAddrInfoFlags => 0);
                print $link ? "open\n" : "$@\n";
                print $link "word" if $link;
            }"#;
        web.project.write("probe.pl", probe);
        let script = format!("for host in {}; do perl probe.pl $host; done", HOSTS.join(" "));
        let probes = 2 * HOSTS.len();
        // Behind a wall, the client is connected before the proxy hears of it.
        let closed = if wall().is_some() { "open\n" } else { "Connection refused\n" };
        web.bash(&script)
            .prints(&closed.repeat(probes))
            .says("cannot reach localhost:7100")
            .says("cannot reach api.example.com:7100");

        let listener = TcpListener::bind("127.0.0.1:7100").unwrap();
        web.bash(&script).succeeds().prints(&"open\n".repeat(probes)).omits("warning: cannot");
        listener.set_nonblocking(true).unwrap();
        for _ in 0..probes {
            assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "word");
        }
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(listener);
        // A process that another test has just forked may hold a copy for a moment.
        eventually("the port is free", || TcpStream::connect("127.0.0.1:7100").is_err());
    });
}

#[test]
fn bytes_for_a_port_without_a_server_are_no_success() {
    on_the_web(|web| {
        web.allow(&["api.example.com:7000", "api.example.com:7100"], "connect = [7000, 7100]");
        for host in ["localhost", "api.example.com"] {
            web.bash(&format!("echo word >/dev/tcp/{host}/7000")).succeeds();
            web.bash(&format!("echo word >/dev/tcp/{host}/7100"))
                .exits(if wall().is_some() { 125 } else { 1 })
                .says(&format!("cannot reach {host}:7100"));
        }
    });
}

#[test]
fn publish_gives_the_host_one_port_of_the_cells_loopback() {
    on_the_web_as_each_user(|web| {
        let server = r#"
            use IO::Socket::INET;
            @ports = map { IO::Socket::INET->new(LocalAddr => "127.0.0.1:$_", Listen => 1) or die } 3000, 3001;
            $| = 1;
            print "listening\n";
            $client = $ports[0]->accept;
            print $client "you said " . <$client>;"#;
        web.project.write("server.pl", server);
        web.declare("perl", "[network]\npublish = [3000]");

        let occupant = TcpListener::bind("127.0.0.1:3000").unwrap();
        web.bash("echo ran").exits(125).prints("").says("3000").says("in use").says("hint: ");
        drop(occupant);
        // A process that another test has just forked may hold a copy for a moment.
        eventually("the port is free", || TcpStream::connect("127.0.0.1:3000").is_err());

        let mut cell = web.command("perl server.pl").start();
        cell.wait_for("listening");
        TcpStream::connect("127.0.0.1:3001").unwrap_err();
        let mut client = TcpStream::connect("127.0.0.1:3000").unwrap();
        client.write_all(b"hello\n").unwrap();
        assert_eq!(io::read_to_string(client).unwrap(), "you said hello\n");
        cell.finish().succeeds();
        TcpStream::connect("127.0.0.1:3000").unwrap_err();
        // The closed connection does not keep the next run from the port.
        web.bash("echo ran").succeeds();
    });
}

#[test]
fn open_gives_the_cell_the_hosts_network_names_and_authorities() {
    on_the_web_as_each_user(|web| {
        let script = "status http://127.0.0.1:8080; status https://local.example.com";
        web.declare("", "[network]\nopen = true");
        web.bash(script).succeeds().prints("200\n200\n");
        web.declare("", "[network]\nopen = false");
        web.bash(script).prints("000\n000\n");
    });
}
