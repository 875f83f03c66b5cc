//! The HTTP client, which Annal's server and connectors use too.

use std::{sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Uri, header::HeaderValue};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Shorter than a server keeps an idle connection, so that none is closed just as it is used.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// Connections that are kept for the next request. It follows no redirects.
pub type Pool = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// An `http://` or `https://` URL, and the means to reach it.
pub struct Endpoint {
    /// What sends the requests.
    pub pool: Pool,
    /// The URL, less its credentials.
    pub url: Uri,
    /// The header for those: Basic for `NAME:PASSWORD`, and Bearer for a token alone.
    pub authorization: Option<HeaderValue>,
}

impl Endpoint {
    /// `None` if `url` is malformed.
    pub fn new(url: &str) -> Option<Self> {
        let url = url.parse::<Uri>().ok()?;
        let (scheme, authority) = url.scheme_str().zip(url.authority())?;
        let (credentials, host) = match authority.as_str().rsplit_once('@') {
            Some((credentials, host)) => (Some(credentials), host),
            None => (None, authority.as_str()),
        };
        // A port that is no number would otherwise be taken for the default.
        if host != authority.host() && authority.port().is_none() {
            return None;
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIME));
        tcp.set_keepalive(Some(IDLE_TIME));
        let authorities = if scheme == "https" { system_authorities() } else { Vec::new() };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls(authorities).ok()?);
        Some(Self {
            pool: legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIME)
                .build(connector.https_or_http().enable_http1().wrap_connector(tcp)),
            url: format!("{scheme}://{host}{}", url.path_and_query()?).parse().ok()?,
            authorization: credentials.map(authorization).transpose().ok()?,
        })
    }

    /// What paths are added to: the URL, less its credentials and last slash.
    pub fn base(&self) -> String {
        self.url.to_string().trim_end_matches('/').to_owned()
    }
}

/// The header for a URL's `TOKEN` or `NAME:TOKEN`.
fn authorization(credentials: &str) -> Result<HeaderValue, hyper::header::InvalidHeaderValue> {
    let credentials = percent_decode_str(credentials).decode_utf8_lossy();
    let mut value = HeaderValue::try_from(match credentials.contains(':') {
        true => format!("Basic {}", BASE64_STANDARD.encode(&*credentials)),
        false => format!("Bearer {credentials}"),
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// The system's authorities, or those in `SSL_CERT_FILE`. They are slow to load.
pub fn system_authorities() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// A client's TLS, which trusts only `authorities`.
pub fn tls(authorities: Vec<CertificateDer<'static>>) -> Result<ClientConfig, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let config = ClientConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}

/// The cryptography of both clients and servers.
#[expect(deprecated, reason = "it lacks only post-quantum key exchange, and builds far quicker")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
