//! Projections, reactors and the runner under them, with what their tests share.

mod kills;
mod views;

use std::{
    env,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use annal::{Append, Event, KeyedView, NewEvent, Query, Store};
use serde::{Deserialize, Serialize};

#[derive(Debug, Event, Serialize, Deserialize)]
enum StockEvent {
    Received { units: i64 },
    Shipped { units: i64 },
    Discontinued { reason: String },
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Stock {
    units: i64,
    events: u64,
    gone: bool,
}

impl KeyedView for Stock {
    type Event = StockEvent;
    const NAME: &str = "stock";
    const VERSION: Option<u32> = Some(1);
    const INDEXES: &[&str] = &["units"];

    fn query() -> impl Into<Query> {
        Query::category("item")
    }

    fn apply(&mut self, event: &StockEvent, _: Event<'_>) {
        self.events += 1;
        match event {
            StockEvent::Received { units } => self.units += units,
            StockEvent::Shipped { units } => self.units -= units,
            StockEvent::Discontinued { .. } => self.gone = true,
        }
    }

    fn is_deleted(&self) -> bool {
        self.gone
    }
}

fn received(stream: &str, units: i64) -> NewEvent {
    annal::encode(stream, &StockEvent::Received { units }).unwrap()
}

async fn memory() -> Store {
    Store::open("memory:").await.unwrap()
}

async fn receive(store: &Store, stream: &str, units: i64) -> u64 {
    store.append(received(stream, units)).await.unwrap().position
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(30), "it never came true");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

const CHILD_FOLDER: &str = "ANNAL_TEST_CHILD_FOLDER";

/// A second process that runs the calling test, in which [`folder_if_child`] gives the folder.
struct ChildTest(Child);

impl ChildTest {
    fn spawn(folder: &Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]);
        Self(command.env(CHILD_FOLDER, folder).stdout(Stdio::null()).spawn().unwrap())
    }
}

/// Sends SIGKILL.
impl Drop for ChildTest {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn folder_if_child() -> Option<PathBuf> {
    env::var_os(CHILD_FOLDER).map(PathBuf::from)
}
