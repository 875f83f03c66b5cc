//! Events on their way to a client, in pieces small enough that a stalled one costs little.

use annal::{Batch, Checkpoint, Error, Query, Reader, Timestamp};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Caller, Outcome};

/// A piece ends with the event that takes it past this.
const PIECE_BYTES: usize = 64 << 10;

/// Which events a [`Feed`] gives.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    /// What they match.
    pub query: Query,
    /// Only positions above this.
    pub after: u64,
    /// Only positions below this.
    pub before: u64,
    /// At most this many.
    pub limit: u64,
    /// Newest first.
    pub backwards: bool,
    /// Only what the store knew at this time.
    pub recorded_by: Option<Timestamp>,
    /// Only what had happened at this time.
    pub occurred_by: Option<Timestamp>,
}

impl Span {
    /// All that matches `query`, oldest first.
    pub fn new(query: impl Into<Query>) -> Self {
        Self {
            query: query.into(),
            after: 0,
            before: u64::MAX,
            limit: u64::MAX,
            backwards: false,
            recorded_by: None,
            occurred_by: None,
        }
    }
}

/// A read or subscription for one caller. Unlike a [`Reader`]'s batches, its pieces may end inside
/// an append, which can hold 64 MiB.
pub(crate) struct Feed {
    caller: Caller,
    rest: Span,
    head: Checkpoint,
    history: Checkpoint,
    /// How many events to ask for, going by the size of the last ones.
    piece_events: u64,
    follows: bool,
    _place: Option<OwnedSemaphorePermit>,
    /// These two outlast a dropped call of [`Self::next`].
    reader: Option<Reader>,
    fetched: Option<Batch>,
}

impl Caller {
    /// Starts giving what it may see of `span`, up to where the log ends now.
    pub async fn feed(&self, mut span: Span) -> Outcome<Feed> {
        let head = self.head().await?;
        span.before = span.before.min(head.position + 1);
        Feed::new(self, span, head, None)
    }

    /// Starts giving what it may see of `span`, waiting for events that are still to come.
    pub async fn subscribe(&self, span: Span) -> Outcome<Feed> {
        if span.backwards {
            return Err(Error::invalid("backwards", "cannot go with a subscription").into());
        }
        let place = self.service.subscriptions.take(1)?;
        Feed::new(self, span, self.head().await?, Some(place))
    }
}

impl Feed {
    pub const PIECE_EVENTS: u64 = 256;

    fn new(
        caller: &Caller,
        span: Span,
        head: Checkpoint,
        subscription: Option<OwnedSemaphorePermit>,
    ) -> Outcome<Self> {
        caller.narrow(span.query.clone())?.check()?;
        Ok(Self {
            caller: caller.clone(),
            rest: span,
            head,
            history: Checkpoint::START,
            piece_events: Self::PIECE_EVENTS,
            follows: subscription.is_some(),
            _place: subscription,
            reader: None,
            fetched: None,
        })
    }

    /// The log's last event when the feed began.
    pub fn head(&self) -> Checkpoint {
        self.head
    }

    /// What it has yet to give, which may be narrowed between two pieces.
    pub fn rest(&mut self) -> &mut Span {
        &mut self.rest
    }

    /// Makes the next piece no larger than a reader needs who may stop after `count` events.
    pub fn expect(&mut self, count: u64) {
        self.piece_events = count.clamp(1, Self::PIECE_EVENTS);
    }

    /// Has a feed that has ended go on as a subscription, which its caller counts as one.
    pub(crate) fn follow(&mut self) {
        (self.follows, self.reader) = (true, None);
        (self.rest.after, self.rest.before) = (self.rest.after.max(self.head.position), u64::MAX);
    }

    /// The next piece, or `None` at the end. It fails once the caller's token is revoked, and a
    /// subscription does when the server stops. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Outcome<Option<Batch>> {
        if self.fetched.is_none() && self.rest.limit > 0 {
            self.fetched = self.fetch().await?;
        }
        self.caller.confirm().await?;
        Ok(self.fetched.take())
    }

    async fn fetch(&mut self) -> Outcome<Option<Batch>> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => self.reader.insert(self.new_reader()?),
        };
        let batch = tokio::select! {
            biased;
            why = self.caller.dismissed(), if self.follows => return Err(why),
            batch = reader.next() => batch?,
        };
        let (looked_to, Some(mut piece)) = (reader.checkpoint(), batch) else { return Ok(None) };
        let mut size_bytes = 0;
        let fitting = piece.iter().take_while(|event| {
            let has_room = size_bytes < PIECE_BYTES;
            size_bytes += event.body().len();
            has_room
        });
        let count = fitting.count();
        let is_cut = count < piece.len();
        if is_cut {
            piece = piece.iter().take(count).collect();
        }
        let last = piece.last().map_or(looked_to, |last| last.checkpoint());
        if self.rest.backwards {
            (self.rest.before, self.history) = (last.position, looked_to);
        } else {
            self.history = if is_cut { last } else { looked_to };
            self.rest.after = self.history.position.max(last.position);
        }
        self.rest.limit -= count as u64;
        self.piece_events = match piece.size_bytes() >= PIECE_BYTES {
            true => count as u64,
            false => (self.piece_events * 2).min(Self::PIECE_EVENTS),
        };
        self.reader = None;
        Ok(Some(piece))
    }

    fn new_reader(&self) -> Outcome<Reader> {
        let Span { query, after, before, limit, backwards, recorded_by, occurred_by } = &self.rest;
        let mut reader = (self.caller.read(query.clone())?)
            .resume(self.history)
            .after(*after)
            .before(*before)
            .limit(self.piece_events.min(*limit));
        if let Some(time) = recorded_by {
            reader = reader.recorded_by(*time);
        }
        if let Some(time) = occurred_by {
            reader = reader.occurred_by(*time);
        }
        if *backwards {
            reader = reader.backwards();
        }
        Ok(if self.follows { reader.follow() } else { reader })
    }
}
