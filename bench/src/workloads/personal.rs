//! `personal`: events with one encrypted field, beside the same events in the clear.

use std::time::Duration;

use annal::{Append, NewEvent, Query};
use anyhow::{Result, ensure};
use bench_contract::Generator;
use serde::Deserialize;

use crate::{
    Bench,
    driver::Annal,
    measure::{self, timed},
    report::{Row, Unit},
};

const SUBJECTS: u32 = 10_000;
const LOADED_EVENTS: u32 = 200_000;
const ERASURES: u32 = 5;

/// What a fold would take from the generator's data.
#[derive(Deserialize)]
struct Payment {
    account: String,
    amount_cents: u64,
}

struct Side {
    annal: Annal,
    is_personal: bool,
    generator: Generator,
    next_subject: u32,
    /// Of the loaded events' amounts.
    sum_cents: u64,
}

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let mut sides = [Side::load(bench, true)?, Side::load(bench, false)?];
    let mut compare = |part, events: u32, sample: &dyn Fn(&mut Side, usize) -> Result<Duration>| {
        let rates = measure::rates(2, bench.options.sample, |contender, steps| {
            let [personal, plain] = &mut sides;
            sample(if contender == 0 { personal } else { plain }, steps)
        })?;
        let figures = rates.iter().map(|steps| steps * f64::from(events));
        anyhow::Ok(Row::new(format!("{name}-{part}"), Unit::Rate("events/s"), &["plain"], figures))
    };
    let mut rows = vec![
        compare("replay", LOADED_EVENTS, &|side, steps| side.replay(steps))?,
        compare("append-1", 1, &|side, steps| side.append(steps, 1, 1, false))?,
        compare("append-64", 64, &|side, steps| side.append(steps, 64, 1, false))?,
        compare("append-batch", 1000, &|side, steps| side.append(steps, 1, 1000, false))?,
        compare("new-keys-64", 64, &|side, steps| side.append(steps, 64, 1, true))?,
    ];
    let [personal, _] = &sides;
    let milliseconds = personal.forget()?.as_secs_f64() * 1000.0;
    let name = format!("{name}-forget-of-{}k", personal.next_subject / 1000);
    rows.push(Row::new(name, Unit::Cost("ms"), &[], [milliseconds]));
    Ok(rows)
}

impl Side {
    fn load(bench: &Bench, is_personal: bool) -> Result<Self> {
        let folder = bench.scratch.join(if is_personal { "personal" } else { "impersonal" });
        let annal = Annal::open(&folder, bench.runtime.handle())?;
        let generator = bench.generator;
        let mut side = Self { annal, is_personal, generator, next_subject: SUBJECTS, sum_cents: 0 };
        for round in 0..LOADED_EVENTS / SUBJECTS {
            let events: Vec<_> = (0..SUBJECTS).map(|subject| side.event(subject, round)).collect();
            for event in &events {
                side.sum_cents +=
                    serde_json::from_slice::<Payment>(event.data.as_bytes())?.amount_cents;
            }
            bench.runtime.block_on(side.annal.store.append(Append::new(events)))?;
        }
        Ok(side)
    }

    fn event(&self, subject: u32, round: u32) -> NewEvent {
        let made = self.generator.event(subject, round.into());
        let event = NewEvent::new(&made.stream, made.event_type, made.data).tag(made.tag);
        if self.is_personal { event.personal("/account", made.stream) } else { event }
    }

    fn replay(&self, steps: usize) -> Result<Duration> {
        let expected_cents = self.sum_cents;
        let replay = move |store: annal::Store, ()| async move {
            for _ in 0..steps {
                let (mut reader, mut sum_cents) = (store.read(Query::all()), 0);
                while let Some(batch) = reader.next().await? {
                    for event in batch.iter() {
                        let payment: Payment = serde_json::from_slice(event.data())?;
                        ensure!(payment.account == event.stream(), "a field was not decrypted");
                        sum_cents += payment.amount_cents;
                    }
                }
                ensure!(sum_cents == expected_cents, "the log was not read as it was written");
            }
            Ok(())
        };
        Ok(timed(|| self.annal.tasks([()], replay))?.1)
    }

    fn append(
        &mut self,
        steps: usize,
        writers: usize,
        events: u32,
        is_new: bool,
    ) -> Result<Duration> {
        let mut random = fastrand::Rng::with_seed(self.generator.seed);
        let mut next_event = |_| {
            self.next_subject += u32::from(is_new);
            let subject = if is_new { self.next_subject } else { random.u32(..SUBJECTS) };
            self.event(subject, random.u32(..))
        };
        let mut script =
            |_| (0..steps).map(|_| Append::new((0..events).map(&mut next_event))).collect();
        let scripts: Vec<Vec<Append>> = (0..writers).map(&mut script).collect();
        let write = |store: annal::Store, script: Vec<Append>| async move {
            for append in script {
                ensure!(
                    store.append(append).await?.count == u64::from(events),
                    "events are missing"
                );
            }
            Ok(())
        };
        Ok(timed(|| self.annal.tasks(scripts, write))?.1)
    }

    /// The mean time of an erasure.
    fn forget(&self) -> Result<Duration> {
        let forget = |store: annal::Store, ()| async move {
            for subject in 0..ERASURES {
                store.forget(&bench_contract::stream_name(subject)).await?;
            }
            Ok(())
        };
        Ok(timed(|| self.annal.tasks([()], forget))?.1 / ERASURES)
    }
}
