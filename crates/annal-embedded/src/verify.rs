//! Reading every byte of the log and the index, and holding one against the other.

use annal_core::{Batch, Checkpoint, Error, Timestamp, Verification};
use smallvec::SmallVec;

use crate::{
    engine::{Engine, Snapshot},
    fault::{Fault, Outcome},
    index::{Part, Run, Scan, Term, each_term},
    log::{self, Walk, head},
    open::{TORN_PREFIX, torn_notice},
};

const DAMAGE_LISTED: usize = 100;

impl Engine {
    pub fn verify(&self) -> Outcome<Verification> {
        let snapshot = self.snapshot();
        let mut audit = Audit {
            snapshot: &snapshot,
            report: Verification::default(),
            walk: None,
            previous: None,
            batch: Batch::default(),
        };
        audit.record(snapshot.log.check_none_is_missing())?;
        let parts = snapshot.index.parts.iter();
        let ends = parts.clone().skip(1).map(Part::first).chain([snapshot.head.position + 1]);
        for (part, end) in parts.zip(ends) {
            let digest = audit.read_log(part.first(), end)?;
            if let Some(run) = part.as_run()
                && !digest_of(run)
                    .is_ok_and(|indexed| digest.is_none_or(|digest| digest == indexed))
            {
                audit.record(self.heal(&snapshot, run.first()))?;
            }
        }
        audit.check_segment_start(snapshot.head.position + 1)?;
        audit.record(snapshot.check_whole())?;

        if !head::Published::read(&*self.disk)?.is_whole && snapshot.obstacle.is_none() {
            self.notice(format!(
                "{} is missing or damaged; the next writer makes it again",
                head::PATH
            ));
        }
        let torn =
            self.disk.list(log::FOLDER)?.into_iter().filter(|name| name.starts_with(TORN_PREFIX));
        torn.for_each(|name| self.notice(torn_notice(&format!("{}/{name}", log::FOLDER))));
        audit.report.notices.extend(self.notices());
        Ok(audit.report)
    }
}

struct Audit<'a> {
    snapshot: &'a Snapshot,
    report: Verification,
    /// `None` after damage, until the index shows where the next whole record starts.
    walk: Option<Walk<'a>>,
    previous: Option<(Checkpoint, Timestamp)>,
    batch: Batch,
}

impl Audit<'_> {
    /// The digest that the index of positions `first..end` should have, unless one is damaged.
    fn read_log(&mut self, first: u64, end: u64) -> Outcome<Option<u64>> {
        let mut digest = Some(0_u64);
        for position in first..end {
            self.check_segment_start(position)?;
            match self.read_event(position) {
                Ok(share) => digest = digest.map(|digest| digest.wrapping_add(share)),
                Err(fault) => {
                    // One message stands for a stretch of damage; `events` shows how much is whole.
                    if self.previous.take().is_some() || position == 1 {
                        self.record(Err(fault))?;
                    }
                    (self.walk, digest) = (None, None);
                }
            }
        }
        Ok(digest)
    }

    fn read_event(&mut self, position: u64) -> Outcome<u64> {
        let walk = match &mut self.walk {
            Some(walk) => walk,
            lost if position == 1 => lost.insert(Walk::seek(&self.snapshot.log, 1)?),
            lost => lost.insert(self.snapshot.walk_from(position)?),
        };
        self.batch.truncate(0);
        walk.next_into(&mut self.batch)?;
        let event = self.batch.last().ok_or_else(|| walk.damage_in_last())?;
        if self.previous.is_some_and(|(_, recorded_at)| recorded_at > event.recorded_at()) {
            return Err(Fault::corrupt(format!(
                "the event at position {position} is older than the one before it"
            )));
        }
        self.previous = Some((event.checkpoint(), event.recorded_at()));
        self.report.events += 1;

        let mut terms = SmallVec::<u64, 8>::new();
        each_term(event, |kind, name| terms.push(Term::new(kind, name).hash));
        terms.sort_unstable();
        terms.dedup();
        let shares = terms.into_iter().chain([walk.start as u64]).map(|fact| share(fact, position));
        Ok(shares.fold(0, u64::wrapping_add))
    }

    /// If a segment starts at `position`, checks its header and the end of the one before.
    fn check_segment_start(&mut self, position: u64) -> Outcome<()> {
        let log = &self.snapshot.log;
        let (segment, _) = match log.segment_of(position) {
            Ok(found) if found.0.name.first_position == position => found,
            // Reading the event reports a segment that does not open.
            _ => return Ok(()),
        };
        let path = segment.name.path();
        if !segment.both_headers_are_whole() {
            self.report
                .notices
                .push(format!("one of the two copies of the header of {path} is damaged"));
        }
        if self.previous.is_some_and(|(previous, _)| previous != segment.header.previous) {
            self.record(Err(Fault::corrupt(format!(
                "{path} follows another history than the segment before it"
            ))))?;
        }
        if let Some(walk) = &self.walk
            && let Ok((before, _)) = log.segment_of(position - 1)
            && before.bytes.iter().skip(walk.end).any(|&byte| byte != 0)
        {
            self.report
                .notices
                .push(format!("{} has stray bytes after its last event", before.name.path()));
        }
        Ok(())
    }

    /// Lists damage, and passes on any other failure.
    fn record(&mut self, outcome: Outcome<()>) -> Outcome<()> {
        match outcome.map_err(Error::from) {
            Err(Error::Corrupt { message }) => {
                if self.report.damage.len() < DAMAGE_LISTED
                    && !self.report.damage.contains(&message)
                {
                    self.report.damage.push(message);
                }
                Ok(())
            }
            other => Ok(other?),
        }
    }
}

/// The sum, in any order, of what a run says about each position: its terms and its offset.
fn digest_of(run: &Run) -> Outcome<u64> {
    run.check_filter()?;
    let (mut digest, mut positions, mut offsets) = (0_u64, Vec::new(), Vec::new());
    let mut scan = Scan::all(run)?;
    while let Some(term) = scan.term() {
        let hash = xxhash_rust::xxh3::xxh3_64(term);
        scan.positions(&mut positions)?;
        digest = positions
            .iter()
            .fold(digest, |digest, &position| digest.wrapping_add(share(hash, position)));
        scan.advance()?;
    }
    for position in run.first()..=run.last().position {
        run.offsets(&[position], &mut offsets)?;
        digest = digest.wrapping_add(share(offsets.pop().unwrap_or_default().into(), position));
    }
    Ok(digest)
}

fn share(fact: u64, position: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&fact.to_le_bytes(), position)
}
