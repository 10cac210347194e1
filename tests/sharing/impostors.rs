//! `push` to servers that answer with success, and store nothing.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use super::distribution::Registry;
use super::original;

/// A request whose first line holds the first text is answered with the second: a status and headers.
type Script = Vec<(&'static str, String)>;

/// Starts a server that follows `script` until the tests end, and returns its host and port.
fn serve(script: Script) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut client = BufReader::new(client);
            let lines = client.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let length = length.map_or(0, |it| it.parse().unwrap());
            io::copy(&mut client.by_ref().take(length), &mut io::sink()).unwrap();
            let answer = script.iter().find(|(request, _)| head[0].contains(request));
            let answer = answer.map_or("404 Not Found", |(_, answer)| answer);
            let path = head[0].split(' ').nth(1).unwrap();
            let answer = answer.replace("PATH", path);
            let end = "Content-Length: 0\r\nConnection: close\r\n\r\n";
            write!(client.get_mut(), "HTTP/1.1 {answer}\r\n{end}").unwrap();
        }
    });
    host
}

#[test]
fn a_push_succeeds_only_if_a_registry_has_stored_it() {
    let (project, registry) = (original(), Registry::open());
    let push = |script| project.toolcell(&format!("push {}/team/cells", serve(script)));
    let redirect = |status, host: &str| format!("{status} -\r\nLocation: http://{host}PATH");
    let page = serve(vec![("", "200 OK".into())]);
    let start = || ("POST", "202 Accepted\r\nLocation: /upload".to_owned());
    let blob = || ("PUT /upload", "201 Created".to_owned());
    let other = format!("201 Created\r\nDocker-Content-Digest: sha256:{}", "0".repeat(64));
    for (script, complaint) in [
        (vec![("", redirect(302, &page))], "the start of an upload with 200 OK"),
        (vec![("POST", redirect(303, &registry.host))], "303 See Other"),
        (vec![start(), ("PUT", redirect(307, &page))], "a blob with 200 OK"),
        (vec![start(), ("PUT", other.clone())], "it has stored a blob as sha256:000"),
        (vec![start(), blob(), ("PUT", redirect(307, &page))], "the manifest with 200 OK"),
        (vec![start(), blob(), ("PUT", other)], "it has stored the manifest as sha256:000"),
        (vec![start(), ("PUT", "201 Created".into())], "does not serve it"),
    ] {
        push(script).exits(3).prints("").says(complaint).says("hint: ");
    }
    let pushed = push(vec![("", redirect(307, &registry.host))]).succeeds().text();
    let digest = pushed.split_once('@').unwrap().1;
    assert!(project.has(registry.blob(digest)));
}
