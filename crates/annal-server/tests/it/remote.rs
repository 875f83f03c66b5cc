//! `Store::open("http://…")`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use annal::{Append, Checkpoint, Error, NewEvent, Query, Receipt, Store, TermKind, TermList};
use annal_core::{Backend, Clock, conformance::Harness};
use annal_embedded::Embedded;
use annal_remote::{Remote, wire};
use annal_server::{Grant, Options, Right};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Mutex,
};

use crate::support::{Served, any_port, soon};

/// Opening it again restarts the server and its store.
struct BehindServer {
    served: Mutex<Option<Served>>,
    folder: tempfile::TempDir,
}

#[async_trait::async_trait]
impl Harness for BehindServer {
    async fn open(&self, clock: Arc<dyn Clock>) -> Arc<dyn Backend> {
        let mut served = self.served.lock().await;
        if let Some(earlier) = served.take() {
            earlier.stop().await.close().await.unwrap();
        }
        let mut options = annal_embedded::Options::default();
        options.clock = clock;
        let store = Store::on(Arc::new(Embedded::open(self.folder.path(), options).await.unwrap()));
        let served = served.insert(Served::start(store, any_port()).await);
        Store::open(served.url()).await.unwrap().backend().clone()
    }
}

annal_core::conformance_suite!(BehindServer {
    served: Mutex::default(),
    folder: tempfile::tempdir().unwrap()
});

fn note() -> Append {
    NewEvent::new("a", "Noted", "{}").into()
}

#[tokio::test]
async fn followers_and_writers_go_on_across_a_restart() {
    let served = Served::new().await;
    let (remote, listen) = (Store::open(served.url()).await.unwrap(), served.address.to_string());
    let mut reader = remote.read(Query::all()).follow();
    let following = tokio::spawn(async move { reader.next().await });
    let store = served.stop().await;
    let writing = tokio::spawn(async move { remote.append(note().key("k")).await });
    tokio::task::yield_now().await;
    let _served = Served::start(store, Options { listen, ..any_port() }).await;
    assert_eq!(soon(writing).await.unwrap().unwrap().position, 1);
    assert_eq!(soon(following).await.unwrap().unwrap().unwrap().len(), 1);
}

async fn relay(mut near: TcpStream, mut far: TcpStream, has_lost_one: Arc<AtomicBool>) {
    let (mut request, mut answer, mut is_append) = ([0; 4096], [0; 4096], false);
    loop {
        tokio::select! {
            Ok(count @ 1..) = near.read(&mut request) => {
                is_append |= request.starts_with(b"POST /v1/store/append");
                far.write_all(&request[..count]).await.unwrap();
            }
            Ok(count @ 1..) = far.read(&mut answer) => {
                if is_append && !has_lost_one.swap(true, SeqCst) {
                    break;
                }
                near.write_all(&answer[..count]).await.unwrap();
            }
            else => break,
        }
    }
}

/// A proxy that cuts the connection in place of passing on the answer to the first append.
async fn losing_an_answer(served: &Served) -> Store {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), served.address);
    let url = format!("http://{}", listener.local_addr().unwrap());
    let has_lost_one = Arc::new(AtomicBool::new(false));
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(server).await.unwrap();
            tokio::spawn(relay(near, far, has_lost_one.clone()));
        }
    });
    Store::open(url).await.unwrap()
}

#[tokio::test]
async fn an_append_whose_answer_is_lost_is_repeated_only_if_that_is_safe() {
    let with_id = NewEvent::new("a", "Noted", "{}").id(annal::Uuid::max());
    let cases = [
        (vec![note().key("k")], true),
        (vec![with_id.into()], true),
        (vec![note()], false),
        (vec![note().key("k"), note().key("l")], false),
    ];
    for (chain, is_safe) in cases {
        let (served, count) = (Served::new().await, chain.len() as u64);
        let answers = losing_an_answer(&served).await.backend().append_chain(chain).await;
        match (answers.as_slice(), is_safe) {
            ([Ok(receipt)], true) => assert_eq!(receipt.position, 1),
            ([Err(Error::Unavailable { outcome_unknown: true, .. })], false) => {}
            _ => panic!("{answers:?}"),
        }
        assert_eq!(served.store.head().await.unwrap().position, count);
    }
}

/// A server that gives these answers in turn, with a proxy's 502 for `None`.
async fn scripted(answers: [Option<Vec<u8>>; 3]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answers = Arc::new(parking_lot::Mutex::new(answers.into_iter()));
    let answer = service_fn(move |request: Request<Incoming>| {
        let message = answers.lock().next().unwrap();
        async move {
            request.into_body().collect().await.unwrap();
            let head = match message {
                Some(_) => Response::builder().header("content-type", wire::MEDIA_TYPE),
                None => Response::builder().status(502),
            };
            head.body(Full::new(Bytes::from(message.unwrap_or_default())))
        }
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let socket = TokioIo::new(socket);
            tokio::spawn(http1::Builder::new().serve_connection(socket, answer.clone()));
        }
    });
    url
}

#[tokio::test]
async fn a_repeat_that_finds_the_store_down_leaves_the_outcome_unknown() {
    let down = || Error::unavailable("the database is down");
    for refusal in [Ok(vec![Err::<Receipt, _>(down())]), Err(down())] {
        let head = wire::encode(&Ok::<_, Error>(Checkpoint::START));
        let url = scripted([Some(head), None, Some(wire::encode(&refusal))]).await;
        let answer = Remote::open(&url).await.unwrap().append(note().key("k")).await;
        std::assert_matches!(answer, Err(Error::Unavailable { outcome_unknown: true, .. }));
    }
}

#[tokio::test]
async fn a_long_list_of_names_arrives_whole() {
    let served = Served::new().await;
    let events = (0..20_001).map(|index| NewEvent::new(format!("a-{index}"), "Noted", "{}"));
    served.store.append(Append::new(events)).await.unwrap();
    let remote = Store::open(served.url()).await.unwrap();
    for limit in [10_000, 10_001, usize::MAX] {
        let list = TermList { kind: TermKind::Stream, prefix: String::new(), after: None, limit };
        assert!(remote.terms(&list).await.unwrap() == served.store.terms(&list).await.unwrap());
    }
}

#[tokio::test]
async fn a_failure_to_open_names_its_cause_and_never_the_token() {
    let served = Served::new().await;
    let (secret, address) = (served.secret("a", Grant::of([Right::Read])).await, served.address);
    Store::open(format!("http://a:{secret}@{address}/")).await.unwrap();
    let failure = async |url: String| Store::open(url).await.err().unwrap().to_string();
    let mut failures = vec![
        (failure(format!("http://{address}")).await, "needs a token"),
        (failure(format!("http://{secret}x@{address}")).await, "unknown or was revoked"),
        (failure(format!("http://{secret}@{address}/other")).await, "not an Annal server"),
        (failure(format!("http://{secret}@{address} ")).await, "not a URL"),
    ];
    served.stop().await;
    failures.push((failure(format!("http://{secret}@{address}")).await, "refused"));
    for (message, words) in failures {
        assert!(message.contains(words) && !message.contains(&secret), "{message}");
    }
}
