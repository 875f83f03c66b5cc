//! A running server, and a client for it.

use std::{net::SocketAddr, time::Duration};

use annal::{NewEvent, Store};
use annal_server::{Grant, Limits, Options, Server, Tokens};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request, Response, body::Incoming};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::{net::TcpStream, sync::oneshot, task::JoinHandle};

pub struct Served {
    pub store: Store,
    pub address: SocketAddr,
    pub client: Client,
    stop: oneshot::Sender<()>,
    running: JoinHandle<()>,
}

impl Served {
    pub async fn new() -> Self {
        Self::with(Limits::default()).await
    }

    pub async fn with(limits: Limits) -> Self {
        let store = Store::open("memory:").await.unwrap();
        Self::start(store, Options { limits, ..any_port() }).await
    }

    pub async fn start(store: Store, options: Options) -> Self {
        let server = Server::bind(store.clone(), options).await.unwrap();
        let (address, (stop, stopped)) = (server.address(), oneshot::channel());
        let running = tokio::spawn(server.run(async { _ = stopped.await }));
        Self { store, address, client: Client::new(address), stop, running }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Stops the server, and gives its store back.
    pub async fn stop(self) -> Store {
        drop(self.stop);
        self.running.await.unwrap();
        self.store
    }

    /// A client with a new token.
    pub async fn token(&self, name: &str, grant: Grant) -> Client {
        self.client.bearing(&self.secret(name, grant).await)
    }

    pub async fn secret(&self, name: &str, grant: Grant) -> String {
        Tokens::of(&self.store).create(name, grant).await.unwrap()
    }

    /// The store as a new token reaches it through the server.
    pub async fn remote(&self, name: &str, grant: Grant) -> Store {
        let url = format!("http://{}@{}", self.secret(name, grant).await, self.address);
        Store::open(url).await.unwrap()
    }

    /// Adds an event to each of `streams`.
    pub async fn fill(&self, streams: &[&str]) {
        for stream in streams {
            self.store.append(NewEvent::new(*stream, "Noted", "{}").tag("red")).await.unwrap();
        }
    }
}

pub fn any_port() -> Options {
    Options { listen: "127.0.0.1:0".into(), ..Options::default() }
}

pub fn event(stream: &str) -> Value {
    json!({ "stream": stream, "type": "Noted", "data": {} })
}

pub fn escaped(text: impl ToString) -> String {
    utf8_percent_encode(&text.to_string(), NON_ALPHANUMERIC).to_string()
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(100), work).await.unwrap()
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Makes each request on a connection of its own.
#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    headers: HeaderMap,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, headers: HeaderMap::new() }.with("host", &address.to_string())
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub fn bearing(&self, secret: &str) -> Self {
        self.with("authorization", &format!("Bearer {secret}"))
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Response<Incoming> {
        self.send_on(TcpStream::connect(self.address).await.unwrap(), method, path, body).await
    }

    pub async fn send_on(
        &self,
        socket: TcpStream,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Response<Incoming> {
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let request = Request::builder().method(method).uri(path).body(Full::new(body.into()));
        let mut request = request.unwrap();
        *request.headers_mut() = self.headers.clone();
        soon(sender.send_request(request)).await.unwrap()
    }

    pub async fn ask(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Answer {
        let (head, body) = self.send(method, path, body).await.into_parts();
        let text = String::from_utf8_lossy(&soon(body.collect()).await.unwrap().to_bytes()).into();
        Answer { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.ask("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.ask("POST", path, body.to_string()).await
    }

    pub async fn append(&self, body: impl ToString) -> Answer {
        self.post("/v1/append", body).await
    }

    pub async fn positions(&self, filters: &str) -> Vec<u64> {
        let page = self.get(&format!("/v1/events?{filters}")).await.ok();
        let events = page["events"].as_array().unwrap();
        events.iter().map(|event| event["position"].as_u64().unwrap()).collect()
    }

    pub async fn subscribe(&self, filters: &str) -> Subscription {
        Subscription::new(self.send("GET", &format!("/v1/subscribe?{filters}"), "").await)
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// The JSON of a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        std::assert_matches!(self.status, 200 | 204);
        serde_json::from_str(if self.status == 204 { "null" } else { &self.text }).unwrap()
    }

    /// The problem document of a failure.
    #[track_caller]
    pub fn fails(self, status: u16, words: &str) -> Value {
        let start: String = self.text.chars().take(500).collect();
        assert_eq!(self.status, status, "{start}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert!(problem["detail"].as_str().unwrap().contains(words), "no {words:?} in {start}");
        problem
    }
}

pub struct Subscription {
    body: Incoming,
    unread: Vec<u8>,
    lines: std::collections::VecDeque<String>,
}

impl Subscription {
    pub fn new(response: Response<Incoming>) -> Self {
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { body: response.into_body(), unread: Vec::new(), lines: Default::default() }
    }

    /// The next line that is not empty, or `None` at a clean end.
    pub async fn line(&mut self) -> Option<String> {
        while self.lines.is_empty() {
            let piece = soon(self.body.frame()).await?.unwrap().into_data().unwrap();
            self.unread.extend_from_slice(&piece);
            if piece.contains(&b'\n') {
                let end = self.unread.iter().rposition(|byte| *byte == b'\n').unwrap();
                let rest = self.unread.split_off(end);
                let text = String::from_utf8(std::mem::replace(&mut self.unread, rest)).unwrap();
                self.lines.extend(text.lines().filter(|line| !line.is_empty()).map(Into::into));
            }
        }
        self.lines.pop_front()
    }

    /// The next message's first line and its data.
    pub async fn message(&mut self) -> Option<(String, String)> {
        loop {
            let first = self.line().await?;
            if !first.starts_with(':') {
                let data = self.line().await.unwrap();
                return Some((first, data.strip_prefix("data: ").unwrap().into()));
            }
        }
    }

    /// The next event's position.
    pub async fn position(&mut self) -> Option<u64> {
        let (first, data) = self.message().await?;
        let id = first.strip_prefix("id: ").unwrap_or_else(|| panic!("{first}: {data}"));
        assert!(data.starts_with(&format!(r#"{{"position":{id},"#)));
        Some(id.parse().unwrap())
    }
}
