//! A million small events: every fifth in one long stream, and the rest in streams of two.

use annal::{Aggregate, Append, Event, KeyedView, NewEvent, Query, Store, Timestamp};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub const EVENTS: u64 = 1_000_000;
pub const LONG_EVENTS: u64 = EVENTS / 5;
pub const TINY_STREAMS: u64 = (EVENTS - LONG_EVENTS) / 2;
/// These have a type of their own, and both of the tags that the others share out.
pub const RARE_EVENTS: u64 = 10;

#[derive(annal::Event, Serialize, Deserialize)]
pub struct Ticked {
    pub place: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub ticks: u64,
}

impl Aggregate for Meter {
    type Event = Ticked;
    const CATEGORY: &str = "meter";

    fn apply(&mut self, _: &Ticked) {
        self.ticks += 1;
    }
}

pub fn tiny_stream(number: u64) -> String {
    format!("cart-{:08x}", (number as u32).wrapping_mul(0x9e37_79b1))
}

/// The long stream's version after the event at `place`, which occurred at that microsecond.
pub fn ticks_through(place: u64) -> u64 {
    place / 5 + 1
}

fn event(place: u64) -> NewEvent {
    let data = format!(r#"{{"place":{place}}}"#);
    let cart = || tiny_stream((place - ticks_through(place)) % TINY_STREAMS);
    let event = match place {
        _ if place.is_multiple_of(5) => NewEvent::new("meter-1", "Ticked", data),
        _ if place % (EVENTS / RARE_EVENTS) == 1 => {
            NewEvent::new(cart(), "Audited", data).tag("even")
        }
        _ => NewEvent::new(cart(), "Added", data),
    };
    let tag = if place.is_multiple_of(2) { "even" } else { "odd" };
    event.tag(tag).occurred_at(Timestamp::from_micros(place as i64))
}

pub async fn load(store: &Store) -> Result<()> {
    for first in (0..EVENTS).step_by(1000) {
        store.append(Append::new((first..first + 1000).map(event))).await?;
    }
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
struct Ticks<const NTH: usize>(u64);

impl<const NTH: usize> KeyedView for Ticks<NTH> {
    type Event = Ticked;
    const NAME: &str = "abcdefghijklmnopqrstu".split_at(NTH).1;

    fn query() -> impl Into<Query> {
        Query::category("meter")
    }

    fn apply(&mut self, _: &Ticked, _: Event<'_>) {
        self.0 += 1;
    }
}

async fn view<const NTH: usize>(store: Store) -> Result<()> {
    let view = store.view::<Ticks<NTH>>().await?;
    view.catch_up().await?;
    ensure!(view.get("meter-1").await?.is_some_and(|row| row.0 == LONG_EVENTS));
    view.shutdown().await;
    Ok(())
}

/// Builds one view of the long stream.
pub async fn one_view(store: &Store) -> Result<()> {
    view::<0>(store.clone()).await
}

/// Builds twenty more at once.
pub async fn twenty_views(store: &Store) -> Result<()> {
    let mut views = tokio::task::JoinSet::new();
    macro_rules! start {
        ($($nth:literal)*) => { $(views.spawn(view::<$nth>(store.clone()));)* };
    }
    start!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    views.join_all().await.into_iter().collect()
}
