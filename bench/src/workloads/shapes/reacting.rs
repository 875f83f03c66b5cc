//! A reactor and a process manager that have a backlog to work off.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use annal::{
    Aggregate, Append, Consumer, Delivery, Event, HandlerError, Process, ProcessManager, Query,
    Reactor, Start, Step, Store, Timestamp, encode,
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::log::{EVENTS, Meter, Ticked};

const INSTANCES: u64 = 2000;

#[derive(Event, Serialize, Deserialize)]
struct Added {
    place: u64,
}

/// Has a handler that only counts get the carts' events in the last tenth of the log.
pub async fn reactor(store: &Store) -> Result<()> {
    let (after, handled) = (EVENTS - EVENTS / 10, Arc::new(AtomicU64::new(0)));
    let count = handled.clone();
    let handle = move |_: Added, _: Delivery| {
        count.fetch_add(1, Relaxed);
        async { Ok(()) }
    };
    let reactor = Reactor::new("counts", Query::types(["Added"]), Start::After(after));
    let reactor = reactor.start(store, handle).await?;
    reactor.catch_up().await?;
    reactor.shutdown().await;
    ensure!(handled.load(Relaxed) == EVENTS / 10 * 4 / 5 - 1);
    Ok(())
}

#[derive(Event, Serialize, Deserialize)]
struct Requested {}

#[derive(Event, Serialize, Deserialize)]
enum ErrandEvent {
    Begun,
    Ended,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Errand {}

impl Aggregate for Errand {
    type Event = ErrandEvent;
    const CATEGORY: &str = "errand";

    fn apply(&mut self, _: &ErrandEvent) {}
}

impl Process for Errand {
    type Input = Requested;
    type Outcome = ();
    const ABOUT: &str = "request";

    fn on_input(&self, _: &Requested, _: Timestamp) -> Vec<ErrandEvent> {
        vec![ErrandEvent::Begun]
    }

    fn on_outcome(&self, (): &()) -> Vec<ErrandEvent> {
        vec![ErrandEvent::Ended]
    }
}

/// Each instance decides on an input, sends a command to one of ten aggregates, and notes the outcome.
pub async fn process(store: &Store) -> Result<()> {
    let act = async |event: ErrandEvent, step: Step<Errand>| -> Result<_, HandlerError> {
        let ErrandEvent::Begun = event else { return Ok(None) };
        let meters = step.store().aggregate::<Meter>();
        let tick = meters.decide(fastrand::u64(10..20), |_| Ok(vec![Ticked { place: 0 }]));
        step.send(tick).await?;
        Ok(Some(()))
    };
    let errands = ProcessManager::<Errand>::new("errands", Start::Now).start(store, act).await?;
    let requests = (0..INSTANCES).map(|number| encode(format!("request-{number}"), &Requested {}));
    store.append(Append::new(requests.collect::<annal::Result<Vec<_>>>()?)).await?;
    Consumer::until_idle(&[&errands]).await?;
    errands.shutdown().await;
    ensure!(super::count(store.read(Query::types(["Ended"]))).await? == INSTANCES);
    Ok(())
}
