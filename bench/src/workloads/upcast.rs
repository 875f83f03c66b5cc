//! `upcast`: replaying one stream as typed events that are current, or that need upcasters.

use std::time::Duration;

use annal::{DomainEvent, Event, Query, schema::Upcasters};
use anyhow::{Result, ensure};
use bench_contract::stream_name;
use serde::{Deserialize, Serialize};

use crate::{
    Bench,
    driver::{Annal, request_of},
    measure::{self, timed},
    report::{Row, Unit},
};

const EVENTS: u64 = 40_000;

trait Payment: DomainEvent {
    fn cents(&self) -> u64;
}

/// The generator's data, with the amount under the name given and any further fields.
macro_rules! payment {
    ($name:ident($($option:tt)*), $amount:ident $(, $more:ident)*) => {
        #[derive(Event, Serialize, Deserialize)]
        #[event(name = "Paid", $($option)*)]
        struct $name {
            id: String,
            account: String,
            merchant: u32,
            $amount: u64,
            fee_cents: u64,
            currency: String,
            method: String,
            status: String,
            channel: String,
            country: String,
            attempt: u8,
            created_at: String,
            $($more: String,)*
        }

        impl Payment for $name {
            fn cents(&self) -> u64 {
                self.$amount
            }
        }
    };
}

payment!(Plain(), amount_cents);
payment!(Current(upcasters = unused), amount_cents);
payment!(TypedV2(version = 2), total_cents);
payment!(Typed(version = 3, upcasters = typed), total_cents, processor);
payment!(Edited(version = 3, upcasters = edits), total_cents, processor);

fn unused() -> Upcasters {
    Upcasters::new().rename(("Billed", 1), ("Paid", 1)).discard(("Viewed", 1))
}

/// Moves the fields that stay as they are.
macro_rules! carry {
    ($old:ident => $new:ident { $($changed:tt)* }) => {
        $new {
            id: $old.id,
            account: $old.account,
            merchant: $old.merchant,
            fee_cents: $old.fee_cents,
            currency: $old.currency,
            method: $old.method,
            status: $old.status,
            channel: $old.channel,
            country: $old.country,
            attempt: $old.attempt,
            created_at: $old.created_at,
            $($changed)*
        }
    };
}

fn typed() -> Upcasters {
    Upcasters::new()
        .typed(|old: Plain| Ok(carry!(old => TypedV2 { total_cents: old.amount_cents })))
        .typed(|old: TypedV2| {
            Ok(carry!(old => Typed { total_cents: old.total_cents, processor: "legacy".into() }))
        })
}

fn edits() -> Upcasters {
    Upcasters::new()
        .json(("Paid", 1), |data| Ok(data.rename("/amount_cents", "/total_cents")?))
        .json(("Paid", 2), |data| Ok(data.set("/processor", "legacy")?))
}

/// Times so many replays, each of which must come to the sum given.
type Replay = fn(&Annal, u64, usize) -> Result<Duration>;

const CASES: [(&str, Replay, f64); 3] = [
    ("current", replay::<Current>, 0.95),
    ("typed", replay::<Typed>, 0.7),
    ("json", replay::<Edited>, 0.4),
];

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let annal = Annal::open(&bench.scratch.join(name), bench.runtime.handle())?;
    let paid =
        |version| bench_contract::Event { event_type: "Paid", ..bench.generator.event(0, version) };
    let events: Vec<_> = (1..=EVENTS).map(paid).collect();
    let cents = events.iter().map(|event| Ok(serde_json::from_str::<Plain>(&event.data)?.cents()));
    let cents = cents.sum::<Result<u64>>()?;
    for append in events.chunks(1000) {
        bench.runtime.block_on(annal.store.append(request_of(append, false)))?;
    }

    let mut rows = Vec::new();
    for (case, measured, target) in CASES {
        let rates = measure::rates(2, bench.options.sample, |contender, replays| {
            (if contender == 0 { measured } else { replay::<Plain> })(&annal, cents, replays)
        })?;
        let figures = rates.iter().map(|replays| replays * EVENTS as f64);
        let row = Row::new(format!("{name}-{case}"), Unit::Rate("events/s"), &["plain"], figures);
        rows.push(row.target(target));
    }
    annal.close()?;
    Ok(rows)
}

fn replay<P: Payment>(annal: &Annal, expected_cents: u64, replays: usize) -> Result<Duration> {
    let ((), elapsed) = timed(|| {
        annal.tasks([()], |store, ()| async move {
            for _ in 0..replays {
                let stream = store.read(Query::stream(stream_name(0)));
                let cents = stream.fold(0, |sum, payment: P, _| *sum += payment.cents()).await?;
                ensure!(cents == expected_cents, "the payments were not read as they were written");
            }
            Ok(())
        })
    })?;
    Ok(elapsed)
}
