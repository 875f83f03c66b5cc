//! The writer: checks appends in order, and makes each group of them durable with one sync.

mod check;
mod committer;
mod indexer;
mod queue;

use std::{
    panic,
    sync::Arc,
    time::{Duration, Instant},
};

use annal_core::{
    Append, Batch, Checkpoint, Clock, Error, Flags, Header, Mark, Receipt, Replica, Result,
    Timestamp,
};
use parking_lot::RwLock;
use smallvec::SmallVec;

pub(crate) use self::committer::Committer;
use crate::{
    engine::{Engine, Snapshot},
    fault::{Fault, Outcome},
    index::{Part, Tail},
    log::{Appender, Dictionary, SegmentHeader, head::HeadFile},
};

/// A group that grows past this is committed in pieces, between appends.
const GROUP_BYTES: usize = 8 << 20;
const BATCH_KEPT_BYTES: usize = 4 << 20;
/// How many events a new segment's dictionaries are chosen from.
const DICTIONARY_SAMPLES: u64 = 1024;
/// Full tails that may wait for the indexer before the writer does its work for it.
const WAITING_TAILS: usize = 3;

/// One caller's request.
pub(crate) enum Work {
    Chain(Vec<Append>),
    Replica(Replica),
}

pub(crate) type Answers = Vec<Result<Receipt>>;

pub(crate) struct Writer {
    pub engine: Arc<Engine>,
    /// Its last tail also holds the staged events, so conditions see them. Readers stop at the head.
    snapshot: Arc<Snapshot>,
    tail: Arc<RwLock<Tail>>,
    appender: Appender,
    head_file: HeadFile,
    /// The last event staged.
    last: Header,
    /// When the group that is being staged began.
    group_time: Option<Timestamp>,
    staged_offsets: Vec<u32>,
    batch: Batch,
    clock: Arc<dyn Clock>,
    marks: fastrand::Rng,
    /// Once a write or sync has failed, nothing is known about the file until it is recovered.
    failure: Option<Error>,
    /// Whether a tail has filled since the indexer was last told.
    pub has_work_for_indexer: bool,
}

impl Writer {
    pub fn new(
        engine: Arc<Engine>,
        appender: Appender,
        head_file: HeadFile,
        tail: Arc<RwLock<Tail>>,
        clock: Arc<dyn Clock>,
        marks: fastrand::Rng,
    ) -> Outcome<Self> {
        let last = engine.healing(|snapshot| match snapshot.head.position {
            0 => Ok(Header::default()),
            position => snapshot.header_at(position),
        })?;
        Ok(Self {
            snapshot: engine.snapshot(),
            engine,
            tail,
            appender,
            head_file,
            last,
            group_time: None,
            staged_offsets: Vec::new(),
            batch: Batch::default(),
            clock,
            marks,
            failure: None,
            has_work_for_indexer: false,
        })
    }

    pub fn sync_time(&self) -> Duration {
        self.appender.sync_time
    }

    /// Applies `work` after what is already staged. Its answers must wait for [`Self::settle`].
    pub fn stage(&mut self, work: &mut Work) -> Answers {
        if let Some(failure) = self.failure.as_ref().filter(|_| self.group_time.is_none()) {
            let message = format!("the store takes no writes until it is reopened: {failure}");
            return vec![Err(Error::unavailable(message))];
        }
        let now = match self.group_time {
            Some(now) => now,
            // The clock is the application's code, and unwinding would leave the queue busy.
            None => match panic::catch_unwind(panic::AssertUnwindSafe(|| self.clock.now())) {
                Ok(now) => {
                    self.snapshot = self.engine.snapshot();
                    *self.group_time.insert(now)
                }
                Err(_) => return vec![Err(Error::unavailable("the store's clock panicked"))],
            },
        };
        let chain = match work {
            Work::Chain(chain) => chain,
            Work::Replica(replica) => return vec![self.stage_replica(replica)],
        };
        let mut answers = Vec::with_capacity(chain.len());
        for append in chain {
            let answer = self.stage_append(append, now);
            let applied = answer.as_ref().is_ok_and(|receipt| !receipt.duplicate);
            answers.push(answer);
            if !applied {
                break;
            }
        }
        answers
    }

    /// Makes the staged group durable. An error replaces every answer to it, since even a conflict
    /// may rest on an event of the same group.
    pub fn settle(&mut self) -> Result<()> {
        if self.group_time.take().is_none() {
            return Ok(());
        }
        _ = self.flush();
        self.failure.as_ref().map_or(Ok(()), |failure| Err(Error::outcome_unknown(failure)))
    }

    /// Makes the published head durable too, which narrows what recovery has to take on trust.
    pub fn sync_head(&mut self) -> Result<()> {
        Ok(self.guarded(|writer| {
            let started = Instant::now();
            // A writer of only large appends learns here how fast the disk is.
            if writer.head_file.sync(writer.snapshot.head)? {
                writer.appender.note_sync_time(started.elapsed());
            }
            Ok(())
        })?)
    }

    pub fn close(&mut self) -> Result<()> {
        if self.failure.is_some() {
            return Ok(());
        }
        self.guarded(|writer| Ok(writer.appender.trim()?))?;
        if !self.engine.builder.is_short(&self.tail.read()) {
            self.guarded(Self::start_tail)?;
        }
        self.sync_head()
    }

    fn stage_append(&mut self, append: &mut Append, now: Timestamp) -> Result<Receipt> {
        self.make_room()?;
        if let Some(first_receipt) = self.healing(|writer| writer.check_append(append))? {
            return Ok(first_receipt);
        }
        let count = append.events.len();
        if count == 0 {
            return Ok(self.receipt(0, Vec::new()));
        }
        let (mark, recorded_at) = (Mark(self.marks.u64(..)), now.max(self.earliest_time()));
        let mut tail = self.tail.write();
        self.batch.truncate(0);
        // The last index and version of each run of one stream's events.
        let (mut run_ends, mut number) = (SmallVec::<_, 4>::new(), 0);
        for run in append.events.chunk_by(|one, next| one.stream == next.stream) {
            let stream = run.first().map_or("", |event| &event.stream);
            let before = tail.version(stream.as_bytes()).unwrap_or(0);
            for (event, version) in run.iter().zip(before + 1..) {
                number += 1;
                let (position, flags) = (self.last.position + 1, Flags::of(event, number == count));
                self.last = Header { position, version, recorded_at, mark, flags };
                let key = append.key.as_ref().filter(|_| number == count);
                self.batch.push_new(self.last, event, key);
                self.batch.last().into_iter().for_each(|event| tail.add(event));
            }
            run_ends.push((number - 1, self.last.version));
        }
        let mut versions = Vec::with_capacity(run_ends.len());
        for (index, version) in run_ends {
            if let Some(given) = append.events.get_mut(index)
                && (index + 1 == count || tail.version(given.stream.as_bytes()) == Some(version))
            {
                versions.push((std::mem::take(&mut given.stream), version));
            }
        }
        drop(tail);
        self.put_batch();
        Ok(self.receipt(count, versions))
    }

    fn stage_replica(&mut self, replica: &Replica) -> Result<Receipt> {
        self.make_room()?;
        self.healing(|writer| writer.check_replica(replica))?;
        for append in replica.events.split_inclusive(|event| event.ends_append) {
            self.make_room()?;
            self.batch.truncate(0);
            self.batch.extend(append);
            let mut tail = self.tail.write();
            for event in self.batch.iter() {
                tail.add(event);
                self.last = *event.header();
            }
            drop(tail);
            self.put_batch();
        }
        Ok(self.receipt(replica.events.len(), Vec::new()))
    }

    fn put_batch(&mut self) {
        self.staged_offsets.extend(self.batch.iter().map(|event| self.appender.put(event) as u32));
        if self.batch.size_bytes() > BATCH_KEPT_BYTES {
            self.batch = Batch::default();
        }
    }

    fn receipt(&self, count: usize, versions: Vec<(String, u64)>) -> Receipt {
        let Header { position, mark, recorded_at, .. } = self.last;
        Receipt { position, count: count as u64, mark, recorded_at, versions, duplicate: false }
    }

    fn staged_head(&self) -> Checkpoint {
        Checkpoint { position: self.last.position, mark: self.last.mark }
    }

    fn earliest_time(&self) -> Timestamp {
        if self.last.position == 0 { Timestamp::MIN } else { self.last.recorded_at }
    }

    /// Between appends: keeps the group, the segment and the tail within their sizes.
    fn make_room(&mut self) -> Outcome<()> {
        self.guarded(|writer| {
            let (builder, active) = (&writer.engine.builder, &writer.appender.log.active);
            let records_bytes =
                active.bytes.len() - active.records_start + writer.appender.pending_bytes();
            let segment_is_full =
                records_bytes >= builder.tuning.limit_of_segment(active.name.number);
            let tail_is_full = builder.is_full(&writer.tail.read());
            if segment_is_full || tail_is_full || writer.appender.pending_bytes() >= GROUP_BYTES {
                writer.flush()?;
            }
            if segment_is_full {
                writer.start_segment()?;
            }
            if tail_is_full { writer.start_tail() } else { Ok(()) }
        })
    }

    /// Makes what is staged durable, and only then lets anyone see it.
    fn flush(&mut self) -> Outcome<()> {
        if self.staged_offsets.is_empty() {
            return Ok(());
        }
        self.guarded(|writer| {
            let head = writer.staged_head();
            writer.appender.commit()?;
            writer.head_file.publish(head)?;
            writer.tail.write().offsets.extend(writer.staged_offsets.drain(..));
            let bytes = writer.appender.log.active.bytes.clone();
            writer.publish(|snapshot| (snapshot.head, snapshot.log.active.bytes) = (head, bytes));
            Ok(())
        })
    }

    fn start_segment(&mut self) -> Outcome<()> {
        let active = &self.appender.log.active;
        let (first, last) = (active.name.first_position, self.last.position);
        let (mut samples, mut picks) = (Batch::default(), self.marks.fork());
        for _ in 0..DICTIONARY_SAMPLES.min(last + 1 - first) {
            // Damage costs only a sample here; reads will report it.
            _ = self
                .snapshot
                .walk_from(picks.u64(first..=last))
                .and_then(|mut walk| walk.next_into(&mut samples));
            if samples.size_bytes() >= GROUP_BYTES {
                break;
            }
        }
        self.appender.roll(&SegmentHeader {
            store_id: active.header.store_id,
            previous: self.staged_head(),
            base_time: self.last.recorded_at,
            dictionaries: Dictionary::train(&samples),
        })?;
        let log = self.appender.log.clone();
        self.publish(|snapshot| snapshot.log = log);
        Ok(())
    }

    fn start_tail(&mut self) -> Outcome<()> {
        let successor = self.tail.read().successor(self.last.position + 1);
        self.tail = Arc::new(RwLock::new(successor));
        let next = Part::from(&self.tail);
        self.publish(|snapshot| {
            // A tail that filled with remembered versions alone covers nothing, and is dropped.
            let earlier = snapshot.index.parts.iter().filter(|part| part.first() < next.first());
            snapshot.index.parts = earlier.cloned().chain([next.clone()]).collect();
        });
        self.has_work_for_indexer = true;
        let tails = self.snapshot.index.parts.iter().filter(|part| part.as_run().is_none());
        if tails.count() > WAITING_TAILS + 1 {
            self.engine.flush_oldest_tail()?;
        }
        Ok(())
    }

    fn publish(&mut self, change: impl FnOnce(&mut Snapshot)) {
        self.engine.publish(change);
        self.snapshot = self.engine.snapshot();
    }

    /// Runs a step that changes files. If it fails, so does everything after it.
    fn guarded(&mut self, step: impl FnOnce(&mut Self) -> Outcome<()>) -> Outcome<()> {
        if self.failure.is_none() {
            self.failure = step(self).err().map(Error::from);
        }
        self.failure.clone().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Runs a check, and again after rebuilding each damaged run that it meets.
    fn healing<T>(&mut self, mut check: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<T> {
        for _ in 0..=self.snapshot.index.parts.len() {
            match check(self) {
                Err(Fault::Index(position)) => self.engine.heal(&self.snapshot, position)?,
                outcome => return outcome,
            }
            self.snapshot = self.engine.snapshot();
        }
        check(self)
    }
}
