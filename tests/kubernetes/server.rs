//! A real API server with its etcd, on loopback. There is no node, so nothing runs.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command};

use serde_json::Value;

use crate::support::{Launch, Project, eventually, from_conda_forge};

const TOKEN: &str = "for-this-test-only";

pub(super) struct ApiServer {
    project: Project,
    address: String,
    children: Vec<Child>,
}

/// An answer of the server's.
#[derive(Debug)]
pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) warnings: Vec<String>,
    pub(super) body: Value,
}

impl ApiServer {
    pub(super) fn start() -> Self {
        let etcd = from_conda_forge("etcd", "etcd");
        let api = from_conda_forge("kubernetes-server", "kube-apiserver");
        let project = Project::new();
        project.write("tokens", format!("{TOKEN},admin,admin,system:masters\n"));
        let certify = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 \
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
        project.program("openssl").args(certify.split(' ')).outcome().succeeds();
        let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer, port] = ports.map(|listener| listener.local_addr().unwrap().port());
        let (client, peer) =
            (format!("http://127.0.0.1:{client}"), format!("http://127.0.0.1:{peer}"));

        let address = format!("https://127.0.0.1:{port}");
        let mut server = Self { project, address, children: Vec::new() };
        server.spawn(
            server.project.program(etcd),
            &format!(
                "--data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} \
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
                 --initial-cluster=default={peer}"
            ),
        );
        server.spawn(
            server.project.program(api),
            &format!(
                "--etcd-servers={client} --bind-address=127.0.0.1 --secure-port={port} \
                 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
                 --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens \
                 --authorization-mode=RBAC --service-cluster-ip-range=192.0.2.0/24 \
                 --service-account-issuer=https://example.com --service-account-key-file=key.pem \
                 --service-account-signing-key-file=key.pem"
            ),
        );
        eventually("the API server is ready", || {
            let has_ended = server.children.iter_mut().any(|it| it.try_wait().unwrap().is_some());
            assert!(!has_ended, "{}", server.project.read("log"));
            std::thread::sleep(std::time::Duration::from_millis(200));
            server.curl("/readyz").outcome().text() == "ok"
        });
        server
    }

    fn spawn(&mut self, mut command: Command, flags: &str) {
        let log = File::options().create(true).append(true).open(self.project.path("log")).unwrap();
        command.args(flags.split(' ')).stdout(log.try_clone().unwrap()).stderr(log);
        self.children.push(command.spawn().unwrap());
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = self.project.program("curl");
        curl.args(["--silent", "--cacert", "cert.pem", "--oauth2-bearer", TOKEN]);
        curl.arg(format!("{}{path}", self.address));
        curl
    }

    /// Posts YAML or JSON. A field that the server does not know is an error.
    pub(super) fn create(&self, collection: &str, object: &str) -> Answer {
        let mut curl = self.curl(&format!("{collection}?fieldValidation=Strict"));
        curl.args(["--header", "Content-Type: application/yaml", "--data-binary", "@-"]);
        let body = curl.args(["--dump-header", "head"]).start().send(object).finish().json();
        let head = self.project.read("head");
        let warnings = head.lines().filter(|line| line.to_lowercase().starts_with("warning:"));
        Answer {
            code: head.split(' ').nth(1).unwrap().parse().unwrap(),
            warnings: warnings.map(Into::into).collect(),
            body,
        }
    }

    /// The object as it is stored, which must have drawn no warning.
    #[track_caller]
    pub(super) fn accepts(&self, collection: &str, object: &str) -> Value {
        let answer = self.create(collection, object);
        assert!(answer.code == 201 && answer.warnings.is_empty(), "{answer:?}\n{object}");
        answer.body
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        for child in self.children.iter_mut().rev() {
            // Neither call matters once it has ended.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
