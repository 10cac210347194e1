//! Ends the cell's TLS with an authority made for the run, and verifies the real server.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use toolcell_policy::HostName;

use crate::Error;
use crate::mutex::lock;

const HTTP_1: &[u8] = b"http/1.1";
/// A pattern has any number of hosts.
const MOST_CERTIFICATES: usize = 256;

pub(super) fn versions<Side: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> io::Result<ConfigBuilder<Side, WantsVerifier>> {
    #[allow(deprecated, reason = "the alternative needs CMake to build")]
    let builder = builder(Arc::new(ring::default_provider()));
    builder.with_safe_default_protocol_versions().map_err(io::Error::other)
}

/// Its key never leaves the launcher's memory.
pub(super) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    servers: Mutex<HashMap<HostName, Arc<ServerConfig>>>,
    /// Those whom the real servers must be certified by, as PEM. It is parsed on first use.
    trusted: String,
    client: OnceLock<Arc<ClientConfig>>,
}

impl Authority {
    pub(super) fn new(trusted: String) -> Result<Self, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "toolcell, for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        let failed = Error::supervise("make the run's certificate authority");
        Ok(Self {
            issuer: issuer.map_err(|error| failed(io::Error::other(error)))?,
            servers: Mutex::default(),
            trusted,
            client: OnceLock::new(),
        })
    }

    /// All that the cell is to trust, as PEM: the machine's authorities, and this one.
    pub(super) fn bundle(&self) -> String {
        let lines = self.issuer.der().chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
        let lines: String = lines.collect();
        [&self.trusted, "-----BEGIN CERTIFICATE-----\n", &lines, "-----END CERTIFICATE-----\n"]
            .concat()
    }

    /// Plays `host` to the cell.
    pub(super) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &HostName,
        client: S,
    ) -> io::Result<server::TlsStream<S>> {
        TlsAcceptor::from(self.server_for(host)?).accept(client).await
    }

    fn server_for(&self, host: &HostName) -> io::Result<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if let Some(config) = servers.get(host) {
            return Ok(Arc::clone(config));
        }
        let (certificate, key) = self.certify(host).map_err(io::Error::other)?;
        let config = versions(ServerConfig::builder_with_provider)?.with_no_client_auth();
        let config = config.with_single_cert(vec![certificate], key.into());
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![HTTP_1.into(), b"http/1.0".into()];
        if servers.len() >= MOST_CERTIFICATES {
            servers.clear();
        }
        Ok(Arc::clone(servers.entry(host.clone()).or_insert(Arc::new(config))))
    }

    fn certify(
        &self,
        host: &HostName,
    ) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), rcgen::Error> {
        let mut params = CertificateParams::new([host.to_string()])?;
        params.distinguished_name.push(DnType::CommonName, "toolcell's proxy");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python insists on it from 3.13 on.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.into(), key.serialize_der().into()))
    }

    /// Fails unless `server` proves to be `host`.
    pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &HostName,
        server: S,
    ) -> io::Result<client::TlsStream<S>> {
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        TlsConnector::from(self.client()?).connect(name, server).await
    }

    fn client(&self) -> io::Result<Arc<ClientConfig>> {
        if let Some(config) = self.client.get() {
            return Ok(Arc::clone(config));
        }
        let mut roots = RootCertStore::empty();
        let certificates = CertificateDer::pem_slice_iter(self.trusted.as_bytes());
        roots.add_parsable_certificates(certificates.flatten());
        let builder = versions(ClientConfig::builder_with_provider)?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok(Arc::clone(self.client.get_or_init(|| Arc::new(config))))
    }
}
