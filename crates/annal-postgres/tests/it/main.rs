//! The backend against real servers.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod contract;
mod logins;
mod lone_writer;
mod order;
mod schemas;
mod sink;
mod standbys;
mod writers;

use std::time::{Duration, Instant};

use annal_core::{Append, Backend, Checkpoint, NewEvent, Query, Read};
use annal_postgres::{
    Postgres,
    tokio_postgres::{self, Client, NoTls},
};
use annal_test_servers::{Bouncer, Server};

async fn open(url: &str) -> Postgres {
    Postgres::open(url).await.unwrap()
}

async fn session(url: &str) -> Client {
    let (client, driver) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(driver);
    client
}

fn noted(stream: &str) -> Append {
    NewEvent::new(stream, "Noted", "{}").into()
}

async fn add(store: &Postgres, stream: &str) -> Checkpoint {
    store.append(noted(stream)).await.unwrap().checkpoint()
}

/// Waits for events after `seen` as a subscriber does, and gives their streams.
async fn deliveries(store: &Postgres, mut seen: Checkpoint, count: usize) -> Vec<String> {
    let mut streams = Vec::new();
    while streams.len() < count {
        let waited = tokio::time::timeout(Duration::from_secs(60), store.wait(seen.position)).await;
        waited.expect("the subscriber stalled").unwrap();
        let read =
            Read { after: seen.position, history: seen, limit: 7, ..Read::new(Query::all()) };
        let page = store.read(&read).await.unwrap();
        assert!(
            page.events.iter().zip(seen.position + 1..).all(|(it, next)| it.position() == next)
        );
        streams.extend(page.events.iter().map(|event| event.stream().to_owned()));
        seen = page.through;
    }
    streams
}

/// Waits until a query's answer is true.
async fn until(server: &Server, sql: &str) {
    let began = Instant::now();
    while server.sql(sql) != "t" {
        assert!(began.elapsed() < Duration::from_secs(60), "never true: {sql}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Has the commit of each event in `stream` run a statement first.
fn at_commit(server: &Server, stream: &str, statement: &str) {
    server.sql(&format!(
        "CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER hook AFTER INSERT ON annal.log INITIALLY DEFERRED
         FOR EACH ROW WHEN (NEW.stream = '{stream}') EXECUTE FUNCTION hook()"
    ));
}
