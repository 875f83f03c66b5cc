//! How a server is set up.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use annal::{Error, Result, proof::SigningKey};
use annal_remote::http::tls_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

/// How a server is set up.
#[derive(Clone)]
pub struct Options {
    /// The host and port. Until the store has a token, it must be a loopback address.
    pub listen: String,
    /// The certificate, for serving HTTPS in place of HTTP.
    pub tls: Option<Tls>,
    /// The key that signs seals. Without one, the server makes none.
    pub signing_key: Option<Arc<SigningKey>>,
    /// What clients may take.
    pub limits: Limits,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:2113".into(),
            tls: None,
            signing_key: None,
            limits: Limits::default(),
        }
    }
}

/// What clients may take, over all protocols together.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Open connections.
    pub connections: usize,
    /// Requests being worked on.
    pub requests: usize,
    /// Subscriptions, and requests that wait for events.
    pub subscriptions: usize,
    /// SQL queries, seals and proofs being worked on.
    pub queries: usize,
    /// The body of one append. The default has room for the largest that a store takes.
    pub request_bytes: usize,
    /// All large request bodies together. Pages of events, and larger answers, each get as much.
    pub buffered_bytes: usize,
    /// A read or an SQL query.
    pub query_time: Duration,
    /// How long a request's head or body may take to arrive, and a connection may stand still.
    pub idle_time: Duration,
    /// How often a quiet subscription shows that it is alive. It must be below `idle_time`.
    pub heartbeat: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            requests: 4096,
            subscriptions: 8192,
            queries: 8,
            request_bytes: 160 << 20,
            buffered_bytes: 512 << 20,
            query_time: Duration::from_secs(30),
            idle_time: Duration::from_secs(120),
            heartbeat: Duration::from_secs(10),
        }
    }
}

/// A certificate with its key.
#[derive(Clone, Debug)]
pub struct Tls {
    /// A PEM file with the server's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// A PEM file with its private key.
    pub key: PathBuf,
}

impl Tls {
    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor> {
        let unreadable = |field, path: &Path, cause| {
            Error::invalid(field, format!("cannot read {} as PEM: {cause}", path.display()))
        };
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .map_err(|cause| unreadable("certificate", &self.certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|cause| unreadable("key", &self.key, cause))?;
        let mut config = rustls::ServerConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| Error::invalid("certificate", cause))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}
