//! `sslmode` and the certificate files, with libpq's meaning.

use std::{fmt::Display, path::Path, sync::Arc};

use annal_core::{Error, Result};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    version::{TLS12, TLS13},
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::{Settings, malformed};

/// The ways to try a server, in order, and the connector for those with TLS.
pub(super) fn configure(settings: &Settings) -> Result<(&'static [SslMode], MakeRustlsConnect)> {
    let uses_system = settings.get("sslrootcert") == Some("system");
    let modes = ["verify-full", "disable", "allow", "prefer", "require", "verify-ca"];
    let mode = settings.choice("sslmode", &modes)?;
    let mode = if uses_system || settings.get("sslmode").is_some() { mode } else { "prefer" };
    if uses_system && mode != "verify-full" {
        return Err(malformed("sslrootcert=system needs sslmode=verify-full"));
    }
    let file = |name, default| settings.file(name, default).filter(|_| mode != "disable");
    let roots = match file("sslrootcert", ".postgresql/root.crt") {
        Some(_) if uses_system => rustls_native_certs::load_native_certs().certs,
        Some(path) => read_all(&path)?,
        None if mode.starts_with("verify") => {
            return Err(malformed(format!(
                "sslmode={mode} needs ~/.postgresql/root.crt, sslrootcert=FILE or sslrootcert=system"
            )));
        }
        None => Vec::new(),
    };

    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut chains = None;
    if uses_system || !roots.is_empty() {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let revoked = file("sslcrl", ".postgresql/root.crl").map(|path| read_all(&path));
        let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
        let builder = builder.with_crls(revoked.transpose()?.unwrap_or_default());
        let builder = builder.enforce_revocation_expiration();
        chains = Some(builder.build().map_err(|cause| Error::invalid("sslrootcert", cause))?);
    }
    let checks_name = mode == "verify-full";
    let verifier = Verifier { provider: provider.clone(), roots, chains, checks_name };

    let oldest = ["TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1"];
    let versions: &[_] = match settings.choice("ssl_min_protocol_version", &oldest)? {
        "TLSv1.3" => &[&TLS13],
        _ => &[&TLS13, &TLS12],
    };
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
    let builder = builder.map_err(malformed)?.dangerous();
    let builder = builder.with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match file("sslcert", ".postgresql/postgresql.crt") {
        Some(certificate) => {
            let path = file("sslkey", ".postgresql/postgresql.key");
            let path = path.ok_or_else(|| malformed("sslcert needs an sslkey"))?;
            let key =
                PrivateKeyDer::from_pem_file(&path).map_err(|cause| unusable(&path, cause))?;
            let signed = builder.with_client_auth_cert(read_all(&certificate)?, key);
            signed.map_err(|cause| unusable(&certificate, cause))?
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = settings.choice("sslsni", &["1", "0"])? == "1";
    config.alpn_protocols = vec![b"postgresql".to_vec()];

    let tries: &[_] = match mode {
        "disable" => &[SslMode::Disable],
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        _ => &[SslMode::Require],
    };
    Ok((tries, MakeRustlsConnect::new(config)))
}

fn read_all<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let found = T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|cause| unusable(path, cause))? {
        none if none.is_empty() => Err(unusable(path, "holds nothing of that kind in PEM form")),
        found => Ok(found),
    }
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::invalid(path.to_string_lossy(), cause)
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    roots: Vec<CertificateDer<'static>>,
    /// `None` without roots, when the connection is encrypted but the server is not identified.
    chains: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        use rustls::Error::InvalidCertificate;
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(own, others, name, ocsp, now) {
            // The name is looked at last, when the chain has passed.
            Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.checks_name => {}
            // A self-signed server is its own root. That is refused after its dates have passed.
            Err(InvalidCertificate(Other(_))) if self.roots.contains(own) => {
                if self.checks_name {
                    verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                }
            }
            verdict => return verdict,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, own, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, own, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
