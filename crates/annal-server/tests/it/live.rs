//! A watched view in an application's own router.

use annal::{Error, Event, KeyedView, Query, Store, View};
use annal_server::{
    Rejection,
    live::{self, Position},
};
use axum::{Router, extract::State, routing::get};
use serde::{Deserialize, Serialize};

use crate::support::{Client, Subscription};

#[derive(Event, Serialize, Deserialize)]
pub struct Said {
    pub text: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chat(Vec<String>);

impl KeyedView for Chat {
    type Event = Said;
    const NAME: &str = "chats";

    fn query() -> impl Into<Query> {
        Query::category("chat")
    }

    fn apply(&mut self, said: &Said, _: Event<'_>) {
        self.0.push(said.text.clone());
    }
}

pub async fn say(store: &Store, text: &str) -> Result<u64, Error> {
    Ok(store.append(annal::encode("chat-1", &Said { text: text.into() })?).await?.position)
}

async fn application() -> (View<Chat>, Client) {
    let store = Store::open("memory:").await.unwrap();
    let view = store.view::<Chat>().await.unwrap();
    let watch = async |State(view): State<View<Chat>>, Position(seen): Position| {
        live::serve(view.at_least(seen).watch("chat-1")).await.map_err(Rejection::from)
    };
    let write = move |text: String| async move { Position(say(&store, &text).await.unwrap()) };
    let router = Router::new().route("/", get(watch).post(write)).with_state(view.clone());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    (view, client)
}

#[tokio::test]
async fn a_watch_begins_at_the_headers_position_and_follows_until_the_view_stops() {
    let (view, client) = application().await;
    let written = client.post("/", "one\n\ndata: two").await;
    let reader = client.with("annal-position", written.headers["annal-position"].to_str().unwrap());
    let mut watch = Subscription::new(reader.send("GET", "/", "").await);
    let mut message = async || loop {
        match watch.line().await {
            Some(line) if line.starts_with(':') => {}
            line => return line,
        }
    };
    assert_eq!(message().await.unwrap(), r#"data: ["one\n\ndata: two"]"#);
    client.post("/", "three").await;
    assert_eq!(message().await.unwrap(), r#"data: ["one\n\ndata: two","three"]"#);
    view.shutdown().await;
    drop((view, client));
    assert_eq!(message().await, None);
}

#[tokio::test]
async fn a_position_that_is_malformed_or_not_reached_is_an_error_and_not_a_stale_row() {
    let (view, client) = application().await;
    client.with("annal-position", "soon").get("/").await.fails(400, "is no position");
    view.shutdown().await;
    client.post("/", "unseen").await;
    client.with("annal-position", "1").get("/").await.fails(503, "has not reached it");
}
