//! An application that stops with work of every kind unfinished, and goes on in a later release.

use std::{
    future::ready,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use annal::{
    Aggregate, Consumer, Delivery, Event, HandlerError, KeyedView, NewEvent, Outbox, Process,
    ProcessManager, Query, Reactor, Start, Store, Timestamp, View, encode,
    postgres::tokio_postgres::{self, NoTls},
    rusqlite::Connection,
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

const MAILER: &str = "mailer";
const OUTBOX_FILE: &str = "outbox.sqlite";
/// Long enough that the hold is still pending when the sample is closed.
const HOLD_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Sample {
    /// Makes the store, with a parked event, a deadline, an outbox entry and an unread event
    Begin { location: String },
    /// Finishes that work, and prints what came of it
    Resume { location: String },
}

#[derive(Event, Serialize, Deserialize)]
struct Placed {
    cents: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Total {
    cents: i64,
}

impl KeyedView for Total {
    type Event = Placed;
    const NAME: &str = "totals";
    const VERSION: Option<u32> = Some(1);

    fn query() -> impl Into<Query> {
        Query::category("order")
    }

    fn apply(&mut self, placed: &Placed, _: Event<'_>) {
        self.cents += placed.cents;
    }
}

#[derive(Event, Serialize, Deserialize)]
enum HoldEvent {
    Begun { until: Timestamp },
    Lapsed,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Hold {
    until: Option<Timestamp>,
}

impl Aggregate for Hold {
    type Event = HoldEvent;
    const CATEGORY: &str = "hold";

    fn apply(&mut self, event: &HoldEvent) {
        self.until = match event {
            HoldEvent::Begun { until } => Some(*until),
            HoldEvent::Lapsed => None,
        };
    }
}

impl Process for Hold {
    type Input = Placed;
    type Outcome = ();
    const ABOUT: &str = "order";

    fn query() -> impl Into<Query> {
        Query::stream("order-1")
    }

    fn on_input(&self, _: &Placed, time: Timestamp) -> Vec<HoldEvent> {
        vec![HoldEvent::Begun { until: time.after(HOLD_TIME) }]
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.until
    }

    fn on_deadline(&self, _: Timestamp) -> Vec<HoldEvent> {
        vec![HoldEvent::Lapsed]
    }
}

struct Application {
    store: Store,
    totals: View<Total>,
    mailer: Consumer,
    holds: Consumer,
    /// The sums of the orders that this run has sent mail for.
    mailed: Arc<Mutex<Vec<i64>>>,
}

impl Application {
    async fn start(location: &str, unreachable: Option<&'static str>) -> Result<Self> {
        let (store, mailed) = (Store::open(location).await?, Arc::new(Mutex::new(Vec::new())));
        let sent = mailed.clone();
        let mail = move |placed: Placed, delivery: Delivery| {
            if Some(delivery.event().stream()) == unreachable {
                return ready(Err(HandlerError::permanent("no address")));
            }
            sent.lock().into_iter().for_each(|mut sent| sent.push(placed.cents));
            ready(Ok(()))
        };
        let mailer = Reactor::new(MAILER, Query::category("order"), Start::Now);
        let holds = ProcessManager::<Hold>::new("holds", Start::Now);
        Ok(Self {
            totals: store.view().await?,
            mailer: mailer.start(&store, mail).await?,
            holds: holds.start(&store, |_, _| ready(Ok(None))).await?,
            store,
            mailed,
        })
    }

    async fn settle(&self) -> Result<()> {
        Ok(Consumer::until_idle(&[&self.totals, &self.mailer, &self.holds]).await?)
    }

    async fn hold_events(&self) -> Result<usize> {
        Ok(self.store.read(Query::category("hold")).collect().await?.len())
    }
}

impl Sample {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Begin { location } => begin(&location).await,
            Self::Resume { location } => resume(&location).await,
        }
    }
}

fn order(number: u32, cents: i64) -> Result<NewEvent> {
    Ok(encode(format!("order-{number}"), &Placed { cents })?)
}

async fn begin(location: &str) -> Result<()> {
    let application = Application::start(location, Some("order-2")).await?;
    for (number, cents) in [(1, 1), (2, 20), (2, 300), (3, 4000)] {
        application.store.append(order(number, cents)?).await?;
    }
    application.settle().await?;
    ensure!(application.hold_events().await? == 1, "the hold has lapsed already");
    application.store.close().await?;

    let store = Store::open(location).await?;
    store.append(order(3, 50_000)?).await?;
    let unpublished = order(3, 600_000)?;
    if let Some(path) = outbox_file(&store) {
        let tables = Connection::open(&path)?;
        Outbox::sqlite(&path).await?.add(&tables, unpublished)?;
    } else {
        let (tables, connection) = tokio_postgres::connect(location, NoTls).await?;
        tokio::spawn(connection);
        Outbox::postgres(location).await?.add(&tables, unpublished).await?;
    }
    Ok(store.close().await?)
}

async fn resume(location: &str) -> Result<()> {
    let application = Application::start(location, None).await?;
    let Application { store, totals, mailed, .. } = &application;
    let published = match outbox_file(store) {
        Some(path) => Outbox::sqlite(path).await?.flush(store).await?,
        None => Outbox::postgres(location).await?.flush(store).await?,
    };
    application.settle().await?;
    let parked = store.consumers().parked(MAILER).await?;
    let parked: Vec<_> = parked.iter().map(|it| (&it.event.stream, &it.cause)).collect();
    store.consumers().retry_parked(MAILER, None).await?;
    let mailed = || mailed.lock().map(|sent| sent.clone()).unwrap_or_default();
    let finish = async {
        while application.hold_events().await? < 2 || !mailed().contains(&300) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(Duration::from_secs(60), finish).await??;
    let (total, holds) = (totals.get("order-3").await?, application.hold_events().await?);
    store.close().await?;
    let outcome = json!({
        "published": published, "parked": parked, "mailed": mailed(), "total": total, "holds": holds,
    });
    println!("{outcome}");
    Ok(())
}

fn outbox_file(store: &Store) -> Option<PathBuf> {
    store.directory().map(|folder| folder.with_file_name(OUTBOX_FILE))
}
