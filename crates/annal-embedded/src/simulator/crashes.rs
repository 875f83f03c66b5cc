//! One seed's story: the engine takes random appends, is stopped at a random step, recovers, and
//! must agree with the model each time.

use std::sync::Arc;

use annal_core::{
    Append, Checkpoint, Clock, Error, ManualClock, Query, Read, StoredEvent, Timestamp,
    conformance::{Model, Workload},
};
use fastrand::Rng;

use super::disk::{Plan, SimulatedDisk};
use crate::{
    Tuning,
    disk::Disk,
    engine::Engine,
    open::{Follower, recover},
    write::{Work, Writer},
};

const POWER_CUTS_PER_SEED: u64 = 10;
const HOUR_MICROS: i64 = 3_600_000_000;

/// What a run went through, to show that it did not pass by doing nothing.
#[derive(Debug, Default)]
struct Tally {
    power_cuts: u64,
    kills: u64,
    failed_writes: u64,
    stops_in_recovery: u64,
    stops_in_index_work: u64,
    torn_tails: u64,
    unanswered_but_stored: u64,
    events: u64,
}

struct Story<'a> {
    random: Rng,
    disk: SimulatedDisk,
    clock: Arc<ManualClock>,
    model: Model,
    workload: Workload,
    /// The group that was under way when the writer stopped.
    unanswered: Vec<Vec<Append>>,
    /// Heads that readers saw beyond what the model knows.
    seen: Vec<Checkpoint>,
    tally: &'a mut Tally,
}

impl Story<'_> {
    fn tell(seed: u64, tally: &mut Tally) {
        let mut random = Rng::with_seed(seed);
        let mut story = Story {
            disk: SimulatedDisk::new(random.u64(..)),
            clock: Arc::new(ManualClock::new(Timestamp::from_micros(1 << 50))),
            model: Model::default(),
            workload: Workload::new(random.u64(..)).largest_bytes(2500),
            unanswered: Vec::new(),
            seen: Vec::new(),
            random,
            tally,
        };
        for _ in 0..POWER_CUTS_PER_SEED {
            story.live();
            while story.random.u8(..3) == 0 {
                story.tally.kills += 1;
                story.live();
            }
            story.disk.cut_power();
            story.tally.power_cuts += 1;
            story.check_reader_before_recovery();
        }
        story.disk.restart(Plan::default());
        let writer = story.open().expect("a healthy disk must open");
        let report = writer.engine.verify().unwrap();
        assert_eq!((report.events, report.damage), (story.model.head().position, vec![]));
        story.tally.events += report.events;
    }

    /// One process's life, until it is stopped, fails or closes the store.
    fn live(&mut self) {
        let most_steps = [8, 40, 120][self.random.usize(..3)];
        let plan = Plan {
            steps_left: Some(self.random.u32(..most_steps)),
            failure_odds: (self.random.u8(..4) == 0).then_some(20),
            free_bytes: (self.random.u8(..6) == 0).then(|| self.random.usize(..20_000)),
        };
        self.disk.restart(plan);
        if let Some(mut writer) = self.open() {
            self.work(&mut writer);
            self.seen.push(writer.engine.snapshot().head);
        } else {
            self.tally.stops_in_recovery += 1;
        }
        self.seen.extend(self.follower().map(|follower| follower.engine.snapshot().head));
    }

    fn open(&mut self) -> Option<Writer> {
        let writer = match recover(
            Arc::new(self.disk.clone()),
            Tuning::TINY,
            self.clock.clone(),
            self.random.u64(..),
        ) {
            Ok(writer) => writer,
            Err(fault) => {
                let error = Error::from(fault);
                std::assert_matches!(error, Error::Unavailable { .. }, "recovery failed: {error}");
                return None;
            }
        };
        self.tally.torn_tails +=
            u64::from(writer.engine.notices().iter().any(|notice| notice.contains("unfinished")));
        let (known, stored) = (self.model.events().len(), whole_log(&writer.engine));
        assert!(stored.len() >= known, "{} of {known} acknowledged events are left", stored.len());
        assert_eq!(stored[..known], *self.model.events());
        self.model.check_unanswered(&std::mem::take(&mut self.unanswered), &stored[known..]);
        self.tally.unanswered_but_stored += u64::from(stored.len() > known);
        for seen in self.seen.drain(..).filter(|seen| seen.position > 0) {
            let now = stored.get(seen.position as usize - 1).map(StoredEvent::checkpoint);
            assert_eq!(now, Some(seen), "an event that a reader saw is gone");
        }
        self.check_queries(&writer.engine, 4);
        Some(writer)
    }

    fn work(&mut self, writer: &mut Writer) {
        let mut beside = self.follower().expect("the store exists");
        while self.unanswered.is_empty() && !self.disk.has_stopped() {
            match self.random.u8(..40) {
                0 => return drop(writer.close()),
                1 => _ = writer.sync_head(),
                2..5 => {
                    let jump = self.random.i64(-HOUR_MICROS..HOUR_MICROS);
                    self.clock.set(Timestamp::from_micros(self.clock.now().micros() + jump));
                }
                5..8 => self.check_queries(&writer.engine, 1),
                8..10 => {
                    beside.refresh().unwrap();
                    self.check_queries(&beside.engine, 1);
                }
                10..18 => {
                    let engine = writer.engine.clone();
                    let tended = engine.tend_index(&mut |_| {
                        if self.unanswered.is_empty() && self.random.u8(..4) == 0 {
                            self.commit(writer);
                        }
                        Ok(())
                    });
                    self.tally.stops_in_index_work += u64::from(tended.is_err());
                }
                _ => self.commit(writer),
            }
        }
        self.tally.failed_writes += u64::from(!self.disk.has_stopped());
    }

    fn commit(&mut self, writer: &mut Writer) {
        let chains: Vec<_> =
            (0..self.random.usize(1..4)).map(|_| self.workload.chain(&self.model)).collect();
        // The backend checks requests before the writer sees them.
        let is_valid = |chain: &Vec<Append>| chain.iter().all(|append| append.check().is_ok());
        let chains: Vec<_> = chains.into_iter().filter(is_valid).collect();
        let answers: Vec<_> =
            chains.iter().map(|chain| writer.stage(&mut Work::Chain(chain.clone()))).collect();
        let is_refused = |answer: &_| matches!(answer, Err(Error::Unavailable { .. }));
        if writer.settle().is_err() || answers.iter().flatten().any(is_refused) {
            self.unanswered = chains;
            return;
        }
        chains
            .iter()
            .zip(&answers)
            .for_each(|(chain, answers)| self.model.check_chain(chain, answers));
    }

    fn check_queries(&mut self, engine: &Engine, count: usize) {
        for _ in 0..count {
            let (read, list) = (self.workload.read(&self.model), self.workload.term_list());
            let page =
                read.check().and_then(|()| Ok(engine.healing(|snapshot| snapshot.read(&read))?));
            let terms =
                engine.healing(|snapshot| snapshot.index.terms(&list, snapshot.head.position));
            self.model.check_page(&read, &page);
            self.model.check_terms(&list, &terms.unwrap());
        }
    }

    /// A reader either has every acknowledged event, or knows that the store needs recovery.
    fn check_reader_before_recovery(&mut self) {
        let reached = match self.follower() {
            Some(follower) if follower.may_lack_events().unwrap() => return,
            Some(follower) => follower.engine.snapshot().head.position,
            None => 0,
        };
        assert!(reached >= self.model.head().position, "a reader stops short, at {reached}");
    }

    fn follower(&self) -> Option<Follower> {
        let disk: Arc<dyn Disk> = Arc::new(self.disk.clone());
        let follower = Follower::open(disk, Tuning::TINY).unwrap()?;
        follower.engine.snapshot().check_whole().unwrap();
        Some(follower)
    }
}

fn whole_log(engine: &Engine) -> Vec<StoredEvent> {
    let (mut read, mut events) = (Read::new(Query::all().with_system()), Vec::new());
    loop {
        let page = engine.healing(|snapshot| snapshot.read(&read)).unwrap();
        events.extend(page.events.iter().map(|event| event.to_stored()));
        read.advance(&page);
        if !page.more {
            return events;
        }
    }
}

/// `ANNAL_SEEDS=7..8` replays one seed, and `0..10000` makes 100,000 power cuts.
#[test]
fn no_crash_loses_an_acknowledged_append_or_keeps_part_of_one() {
    let mut tally = Tally::default();
    let seeds = super::seeds(0..120);
    for seed in seeds.clone() {
        let story = std::panic::AssertUnwindSafe(|| Story::tell(seed, &mut tally));
        assert!(
            std::panic::catch_unwind(story).is_ok(),
            "replay with ANNAL_SEEDS={seed}..{}",
            seed + 1
        );
    }
    println!("{tally:#?}");
    if seeds.count() >= 100 {
        let Tally {
            failed_writes,
            stops_in_recovery,
            stops_in_index_work,
            torn_tails,
            unanswered_but_stored,
            ..
        } = tally;
        let rarest = [
            failed_writes,
            stops_in_recovery,
            stops_in_index_work,
            torn_tails,
            unanswered_but_stored,
        ];
        assert!(rarest.iter().all(|&count| count >= 20), "{tally:?}");
    }
}
