//! One download, with retries. Proxies come from the usual variables, and CAs from the system.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use tempfile::NamedTempFile;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{Location, proxy};
use crate::error::{IoContext, Result};

const LARGEST_DOWNLOAD: u64 = 4 << 30;
/// The waits between tries, in milliseconds.
const BACK_OFF: [u64; 4] = [200, 600, 1800, 5400];
const LONGEST_WAIT: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(super) struct Client(pub(super) ureq::Agent);

pub(super) enum Fetched {
    New { tag: Option<String> },
    Unchanged,
}

enum Failure {
    /// It may pass; the server may have said when.
    Passing(String, Option<Duration>),
    Lasting(String),
    /// The fault is not the mirror's.
    Disk(io::Error),
}

impl Client {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
    )]
    pub(super) fn new() -> Self {
        let system = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> =
            system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .user_agent(concat!("toolcell/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_per_read(Some(Duration::from_mins(3)));
        Self(config.build().into())
    }

    /// Fills `into`, unless the server still has the version with the entity tag `known`. The inner
    /// error tells why this location failed.
    pub(super) fn fetch(
        &self,
        location: &Location,
        known: Option<&str>,
        into: &NamedTempFile,
    ) -> Result<Result<Fetched, String>> {
        let mut waits = BACK_OFF.into_iter().map(Duration::from_millis);
        loop {
            let mut file = into.as_file();
            file.set_len(0).and_then(|()| file.rewind()).doing("write", into.path())?;
            match (self.try_once(location, known, file), waits.next()) {
                (Ok(fetched), _) => return Ok(Ok(fetched)),
                (Err(Failure::Disk(error)), _) => return Err(error).doing("write", into.path()),
                (Err(Failure::Lasting(why)), _) => return Ok(Err(why)),
                (Err(Failure::Passing(why, _)), None) => {
                    return Ok(Err(format!("{why}, in {} tries", BACK_OFF.len() + 1)));
                }
                (Err(Failure::Passing(why, asked)), Some(wait)) => {
                    tracing::debug!(%location, why, "trying again");
                    std::thread::sleep(asked.unwrap_or(wait).min(LONGEST_WAIT));
                }
            }
        }
    }

    fn try_once(
        &self,
        location: &Location,
        known: Option<&str>,
        into: &File,
    ) -> Result<Fetched, Failure> {
        if location.is_local() {
            let path =
                location.url.to_file_path().map_err(|()| Failure::Lasting("not a path".into()))?;
            let file = File::open(path).map_err(|error| Failure::Lasting(error.to_string()))?;
            return copy(file, into).map(|()| Fetched::New { tag: None });
        }
        let scheme = location.url.scheme();
        let proxy =
            proxy::for_scheme(scheme, |name| std::env::var(name).ok()).map_err(Failure::Lasting)?;
        // An index has no hash to check, so no redirect may take its TLS away.
        let config = self.0.get(location.url.as_str()).config().https_only(scheme == "https");
        let mut request = config.proxy(proxy).build();
        for (name, value) in
            [("Authorization", location.authorization.as_deref()), ("If-None-Match", known)]
        {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let response = request.call().map_err(classify)?;
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (status, tag) = (response.status(), header("etag"));
        match status.as_u16() {
            200 => copy(response.into_body().into_reader(), into).map(|()| Fetched::New { tag }),
            304 if known.is_some() => Ok(Fetched::Unchanged),
            408 | 429 | 500.. => {
                let asked = header("retry-after")
                    .and_then(|seconds| seconds.parse().ok())
                    .map(Duration::from_secs);
                Err(Failure::Passing(status.to_string(), asked))
            }
            _ => Err(Failure::Lasting(status.to_string())),
        }
    }
}

/// Whether another try may succeed.
pub(crate) fn is_passing(error: &ureq::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
    match error {
        ureq::Error::Io(error) => matches!(
            error.kind(),
            BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof
        ),
        other => matches!(other, ureq::Error::Timeout(_) | ureq::Error::Protocol(_)),
    }
}

fn classify(error: ureq::Error) -> Failure {
    match (is_passing(&error), error) {
        (true, ureq::Error::Io(error)) => {
            Failure::Passing(format!("the connection was cut ({error})"), None)
        }
        (true, other) => Failure::Passing(other.to_string(), None),
        (false, ureq::Error::Io(error)) => Failure::Lasting(error.to_string()),
        (false, other) => Failure::Lasting(other.to_string()),
    }
}

fn copy(mut from: impl Read, mut into: &File) -> Result<(), Failure> {
    let (mut block, mut size) = (vec![0; 128 << 10], 0);
    loop {
        let count = from
            .read(&mut block)
            .map_err(|error| Failure::Passing(format!("the connection was cut ({error})"), None))?;
        size += count as u64;
        match count {
            0 => return Ok(()),
            _ if size > LARGEST_DOWNLOAD => {
                return Err(Failure::Lasting("it is larger than 4 GiB".into()));
            }
            _ => into.write_all(&block[..count]).map_err(Failure::Disk)?,
        }
    }
}
