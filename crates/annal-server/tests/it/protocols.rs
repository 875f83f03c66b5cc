//! HTTP/2, without TLS and with it.

use std::sync::Arc;

use annal::Store;
use annal_server::{Options, Server, Tls};
use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::support::{Served, Subscription, any_port};

async fn follow_over_http2(
    served: &Served,
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let request = Request::get("http://localhost/v1/subscribe").body(Empty::<Bytes>::new());
    let mut subscription = Subscription::new(sender.send_request(request.unwrap()).await.unwrap());
    served.fill(&["a"]).await;
    assert_eq!(subscription.position().await, Some(1));
}

#[tokio::test]
async fn http2_needs_no_tls() {
    let served = Served::new().await;
    follow_over_http2(&served, TcpStream::connect(served.address).await.unwrap()).await;
}

#[tokio::test]
async fn tls_offers_http2_and_a_remote_store_refuses_an_unknown_certificate() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let tls =
        Tls { certificate: folder.path().join("cert.pem"), key: folder.path().join("key.pem") };
    let (store, options) =
        (Store::open("memory:").await.unwrap(), Options { tls: Some(tls.clone()), ..any_port() });
    std::fs::write(&tls.certificate, made.cert.pem()).unwrap();
    let refused = Server::bind(store.clone(), options.clone()).await.err().unwrap();
    assert!(refused.to_string().contains("key.pem"), "{refused}");
    std::fs::write(&tls.key, made.signing_key.serialize_pem()).unwrap();
    let served = Served::start(store, options).await;

    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the server has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let socket = TcpStream::connect(served.address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let secured = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
    assert_eq!(secured.get_ref().1.alpn_protocol(), Some(b"h2".as_slice()));
    follow_over_http2(&served, secured).await;

    let refused = Store::open(format!("https://{}", served.address)).await.err().unwrap();
    assert!(refused.to_string().contains("certificate"), "{refused}");
}
