//! Feeding one generation of a projection from the log.

use std::time::{Duration, Instant};

use annal_core::{
    Batch, Checkpoint, Conflict, Error, Mark, Page, Query, Read, Result, sink::Claim,
};
use futures_util::future::OptionFuture;

use super::{Fold, Projector, leftovers::Leftovers, trace::Erased};
use crate::{
    Failure, SubjectForgotten,
    consumer::{CrashWatch, Session},
    personal::{Reach, subjects},
    schema::notices::{InUse, Missed},
};

/// The most work that a kill can undo, and the longest that others wait for the sink.
const TRANSACTION_TIME: Duration = Duration::from_millis(500);
/// How long a checkpoint that has passed only other events may stay uncommitted in a quiet log.
const QUIET_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Live,
    /// Live, while its replacement is built.
    Retiring,
    Rebuilding,
    /// A replay to compare with, of which nobody is told.
    Scratch,
}

pub(super) struct Lane<'a> {
    session: &'a Session,
    query: &'a Query,
    projector: &'a dyn Projector,
    role: Role,
    claim: Claim,
    fold: Box<dyn Fold>,
    crashes: CrashWatch,
    leftovers: Leftovers,
    /// How far the fold has got, which may be past the claim's checkpoint.
    seen: Checkpoint,
    has_changes: bool,
    committed_at: Instant,
    /// Where the append begins whose event failed.
    failed_append: Option<u64>,
    /// The erasures to heed, and the last one that the generation was folded anew for.
    pub erasures: Option<(&'a Reach, u64)>,
    /// With this, it stops at an event that a newer build has stored under another name.
    pub is_in_use: Option<InUse>,
}

impl<'a> Lane<'a> {
    pub async fn open(
        session: &'a Session,
        query: &'a Query,
        projector: &'a dyn Projector,
        edition: &str,
        role: Role,
    ) -> Result<Self> {
        let (sink, name, Mark(token)) = (projector.sink(), session.name(), Mark::random());
        let mut claim = sink.claim(name, edition, token).await?;
        if !session.store.log_holds(claim.checkpoint).await? {
            sink.discard(name, claim.generation).await?;
            claim = sink.claim(name, edition, token).await?;
        }
        let seen = claim.checkpoint;
        let crashes = match role {
            Role::Scratch => CrashWatch::default(),
            Role::Rebuilding => CrashWatch::begin(session, "next", seen.position).await?,
            Role::Live | Role::Retiring => {
                CrashWatch::begin(session, "live", seen.position).await?
            }
        };
        if role == Role::Rebuilding {
            session.publish(|progress| progress.report.rebuilt_to = Some(seen.position));
        }
        Ok(Self {
            fold: projector.open(&claim).await?,
            session,
            query,
            projector,
            role,
            claim,
            crashes,
            leftovers: Leftovers::default(),
            seen,
            has_changes: false,
            committed_at: Instant::now(),
            failed_append: None,
            erasures: None,
            is_in_use: None,
        })
    }

    pub fn generation(&self) -> u64 {
        self.claim.generation
    }

    /// Keeps up with the log until the session is told to stop, or an erasure calls for a rebuild.
    pub async fn follow(&mut self) -> Result<(), Failure> {
        let mut next_audit = Some(Instant::now());
        while !self.session.is_stopping() {
            if next_audit.is_some_and(|due| due <= Instant::now()) {
                let interval = self.projector.sink().audit(&self.claim).await?;
                next_audit = interval.map(|interval| Instant::now() + interval);
            }
            self.catch_up(u64::MAX).await?;
            if let (Some((reach, begun_after)), Role::Live) = (self.erasures, self.role)
                && reach.has_tainted(self.projector.sink(), begun_after)
            {
                break;
            }
            let next_chore = next_audit.into_iter().chain(self.leftovers.next_look()).min();
            let chore_due = next_chore.map(|due| tokio::time::sleep_until(due.into()));
            tokio::select! {
                woken = self.session.store.backend().wait(self.seen.position) => woken?,
                () = tokio::time::sleep(QUIET_TIME), if self.seen != self.claim.checkpoint => {
                    self.commit().await?;
                }
                Some(()) = OptionFuture::from(chore_due) => {}
                () = self.session.stopping() => {}
            }
        }
        Ok(self.commit().await?)
    }

    /// Commits the events below `before` that the log holds. If one fails, it commits all the
    /// appends before that event's, so that rows never show a part of an append.
    pub async fn catch_up(&mut self, before: u64) -> Result<(), Failure> {
        let mut outcome = self.fold_below(before).await;
        // A fold need not meet failures in the log's order, so an earlier one may come to light.
        while let Some(append) = self.failed_append.take() {
            self.fold = self.projector.open(&self.claim).await?;
            (self.seen, self.has_changes) = (self.claim.checkpoint, false);
            match self.fold_below(append).await {
                Ok(()) => self.commit().await?,
                earlier => outcome = earlier,
            }
        }
        outcome
    }

    /// Folds up to where a read model stands, for a comparison with it.
    pub async fn replay_to(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let name = self.session.name();
        let failed = |failure| Error::invalid(name, format!("the replay failed: {failure}"));
        self.catch_up(checkpoint.position + 1).await.map_err(failed)?;
        self.commit().await
    }

    /// Makes this generation the live one, unless that is further along.
    pub async fn promote(&mut self) -> Result<bool> {
        self.commit().await?;
        self.projector.sink().promote(&self.claim).await
    }

    async fn fold_below(&mut self, before: u64) -> Result<(), Failure> {
        let (after, history) = (self.seen.position, self.seen);
        let mut read = Read { after, before, history, ..Read::new(self.query.clone()) };
        let store = &self.session.store;
        let mut next_page = Some(store.read_page(&read).await);
        while let Some(page) = next_page.transpose()? {
            // The erasures above this are the ones whose data the rows may hold.
            let mut unheeded_after = None;
            if let Some((reach, begun_after)) = self.erasures {
                reach.look(store, Some(page.head)).await?;
                self.clear_leftovers(reach.newest()).await?;
                let heeded = begun_after.max(self.seen.position);
                unheeded_after = (reach.refolded_for() > heeded).then_some(heeded);
                let Claim { generation, checkpoint, .. } = self.claim;
                let trace = || self.projector.traces()?.of(generation, checkpoint);
                if unheeded_after.is_some() && trace().is_none() {
                    return Err(fenced(self.session.name()));
                }
            }
            read.advance(&page);
            let missed = first_missed(self.session, self.query, self.is_in_use, self.seen, &page);
            if let Some(failure) = missed.await? {
                return Err(self.fail_in(&page.events, failure));
            }
            let read_ahead = OptionFuture::from(page.more.then(|| store.read_page(&read)));
            let applied;
            (applied, next_page) = tokio::join!(self.apply(&page.events), read_ahead);
            if let Err(failure) = applied {
                return Err(self.fail_in(&page.events, failure));
            }
            if let Some(after) = unheeded_after {
                self.refold(after, read.history).await?;
            }
            self.seen = read.history;
            let is_last = !page.more || self.session.is_stopping();
            let is_due = is_last || self.fold.is_full() || self.crashes.is_wary();
            if (self.has_changes && is_due) || self.committed_at.elapsed() >= TRANSACTION_TIME {
                self.commit().await?;
            }
            if !self.has_changes {
                self.publish();
            }
            if is_last {
                break;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Comes before the erasure is passed, so that whoever waits for that finds them gone.
    async fn clear_leftovers(&mut self, erasure: u64) -> Result<()> {
        if self.role != Role::Live || !self.leftovers.are_due(erasure) {
            return Ok(());
        }
        // The fold's open transaction would keep the sink waiting.
        self.commit().await?;
        self.leftovers.clear(self.session, self.projector.sink(), &self.claim, erasure).await
    }

    /// Takes in the erasures that the fold has just passed. Later pages were read after them.
    async fn refold(&mut self, after: u64, through: Checkpoint) -> Result<(), Failure> {
        let Self { session, query, .. } = *self;
        let records = session.store.read(SubjectForgotten::query());
        let mut records = records.after(after).before(through.position + 1);
        while let Some(records) = records.next().await? {
            let subjects = Vec::from_iter(subjects(&records)?.into_iter().map(|(_, it)| it));
            self.has_changes = true;
            let erased = Erased { session, query, subjects: &subjects, through };
            self.fold.refold(&self.claim, erased).await?;
        }
        Ok(())
    }

    fn fail_in(&mut self, events: &Batch, failure: Failure) -> Failure {
        self.failed_append = failure.event.as_ref().map(|failed| {
            let first = events.iter().find(|event| event.header().mark == failed.mark);
            first.map_or(failed.position, |first| first.position().min(failed.position))
        });
        failure
    }

    async fn apply(&mut self, events: &Batch) -> Result<(), Failure> {
        let Self { session, claim, fold, crashes, .. } = self;
        let orders = &session.orders.value;
        let unskipped: Batch;
        let events = if events.iter().any(|event| orders.skips(event)) {
            unskipped = events.iter().filter(|event| !orders.skips(*event)).collect();
            &unskipped
        } else {
            events
        };
        let Some(first) = events.get(0) else { return Ok(()) };
        self.has_changes = true;
        if !crashes.is_careful(first.position()) {
            return fold.apply(claim, events).await;
        }
        for event in events.iter() {
            if let Some(failure) = crashes.conviction(event) {
                return Err(failure);
            }
            let alone = Batch::from_iter([event]);
            crashes.handle(session, event.position(), fold.apply(claim, &alone)).await??;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if self.seen != self.claim.checkpoint {
            self.fold.commit(&self.claim, self.seen).await?;
            self.claim.checkpoint = self.seen;
        }
        // While a rebuild holds the erased data too, a purge would be too soon.
        if let (Some((reach, begun_after)), Role::Live) = (self.erasures, self.role) {
            reach
                .purge(self.projector.sink(), self.session.name(), begun_after..=self.seen.position)
                .await?;
        }
        (self.has_changes, self.committed_at) = (false, Instant::now());
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        let position = self.seen.position;
        self.session.publish(|progress| match self.role {
            Role::Live | Role::Retiring => {
                progress.report.position = position;
                progress.note_stored(self.claim.checkpoint.position);
            }
            Role::Rebuilding => progress.report.rebuilt_to = Some(position),
            Role::Scratch => {}
        });
        if matches!(self.role, Role::Live | Role::Rebuilding) {
            self.session.recovered(|failed| failed <= position);
        }
    }
}

/// Has the session begin again.
pub(super) fn fenced(consumer: &str) -> Failure {
    Error::from(Conflict::Fenced { consumer: consumer.into() }).into()
}

/// The first event after `seen` that `page` lacks because its type has been renamed.
async fn first_missed(
    session: &Session,
    query: &Query,
    is_in_use: Option<InUse>,
    seen: Checkpoint,
    page: &Page,
) -> Result<Option<Failure>> {
    let Some(is_in_use) = is_in_use else { return Ok(None) };
    let items = Missed::by(&session.store, query, is_in_use).await?.items;
    if items.is_empty() {
        return Ok(None);
    }
    let missed = session.store.read(Query { items, system: query.system }).encrypted();
    let mut missed = missed.after(seen.position).before(page.through.position + 1);
    while let Some(batch) = missed.next().await? {
        if let Some(event) = batch.iter().find(|event| !session.orders.value.skips(*event)) {
            return Ok(Some(Failure::of_handler(event, &Missed::error(event).into())));
        }
    }
    Ok(None)
}
