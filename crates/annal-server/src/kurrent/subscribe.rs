//! Catch-up subscriptions.

use std::time::Duration;

use annal::{Batch, Mark};
use axum::response::Response;
use tokio::time::{Instant, timeout_at};

use super::{
    Answer, Status,
    grpc::{self, Outbound},
    read::{Cursor, Origin, past_the_end},
    source::Source,
    state,
    values::{self, END},
    wire::{self, ReadReply},
};
use crate::Span;

/// How long a filtered subscriber waits at most to hear that events were passed over.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(1);

/// Subscribes to what follows `origin`, with a checkpoint every so many events if it is filtered.
pub(super) async fn begin(
    mut cursor: Cursor,
    origin: Origin,
    checkpoint_events: Option<u64>,
) -> Answer<Response> {
    let (caller, source) = (cursor.renderer.caller.clone(), cursor.renderer.source.clone());
    let mut span = Span::new(cursor.query()?);
    if source == Source::All {
        let head = caller.head().await?.position;
        span.after = match origin.unwrap_or(0) {
            END => head,
            position if position > head => return Err(past_the_end(position, head)),
            position => position,
        };
    } else {
        let passed = origin.map_or(0, |revision| revision + 1).max(cursor.view.hidden);
        let reached = source.seek(&caller, passed).await?;
        (span.after, cursor.count) = (reached.position, reached.count);
        if origin != Some(END) {
            cursor.view.hidden = passed;
        }
    }
    if let Source::Stream(stream) = &source
        && state::changes(stream).is_some()
    {
        span.query.items.push(state::tombstones(stream));
    }
    grpc::reply_with(&caller.clone(), |outbound| async move {
        let subscription =
            Subscription { cursor, outbound, checkpoint_events, position: span.after, examined: 0 };
        tokio::select! {
            ended = subscription.run(span) => ended,
            why = caller.dismissed() => Err(why.into()),
        }
    })
}

fn confirmation() -> Option<wire::Confirmation> {
    let id = annal::Uuid::from_u64_pair(Mark::random().0, Mark::random().0);
    Some(wire::Confirmation { subscription: id.to_string() })
}

struct Subscription {
    cursor: Cursor,
    outbound: Outbound,
    checkpoint_events: Option<u64>,
    /// The last event that was looked at.
    position: u64,
    /// How many events that is since the last checkpoint.
    examined: u64,
}

impl Subscription {
    async fn run(mut self, span: Span) -> Answer<()> {
        let caller = self.cursor.renderer.caller.clone();
        self.send(ReadReply { confirmation: confirmation(), ..ReadReply::default() }).await?;
        let mut feed = caller.feed(span).await?;
        while let Some(piece) = self.cursor.fetch(&mut feed).await? {
            self.pass(&piece).await?;
        }
        self.position = self.position.max(feed.head().position);
        self.checkpoint().await?;
        let is_all = self.cursor.renderer.source == Source::All;
        let caught_up = wire::CaughtUp {
            time: values::wire_now(),
            revision: self.cursor.count.checked_sub(1).filter(|_| !is_all).map(u64::cast_signed),
            position: values::position(self.position).filter(|_| is_all && self.position > 0),
        };
        self.send(ReadReply { caught_up: Some(caught_up), ..ReadReply::default() }).await?;

        feed.follow();
        let mut checkpoint_due = None;
        loop {
            let piece = match checkpoint_due {
                Some(due) => timeout_at(due, feed.next()).await,
                None => Ok(feed.next().await),
            };
            let Ok(piece) = piece else {
                checkpoint_due = None;
                self.checkpoint().await?;
                self.outbound.flush().await?;
                continue;
            };
            let Some(piece) = piece? else { return Ok(()) };
            let ends_on_a_match = self.pass(&piece).await?;
            let is_owed = self.checkpoint_events.is_some() && self.examined > 0 && !ends_on_a_match;
            checkpoint_due = is_owed
                .then(|| checkpoint_due.unwrap_or_else(|| Instant::now() + CHECKPOINT_DELAY));
        }
    }

    async fn send(&mut self, reply: ReadReply) -> Answer<()> {
        self.outbound.push(&reply).await?;
        self.outbound.flush().await
    }

    /// Says whether the last event was sent.
    async fn pass(&mut self, piece: &Batch) -> Answer<bool> {
        self.cursor.prepare(piece).await?;
        let mut was_sent = false;
        for event in piece.iter() {
            if let Source::Stream(stream) = &self.cursor.renderer.source
                && event.stream() != stream
            {
                self.outbound.flush().await?;
                return Err(Status::deleted(stream));
            }
            was_sent = self.cursor.pass(event, &mut self.outbound).await?;
            (self.position, self.examined) = (event.position(), self.examined + 1);
            if Some(self.examined) == self.checkpoint_events {
                self.checkpoint().await?;
            }
        }
        self.outbound.flush().await.map(|()| was_sent)
    }

    async fn checkpoint(&mut self) -> Answer<()> {
        self.examined = 0;
        if self.checkpoint_events.is_none() || self.position == 0 {
            return Ok(());
        }
        let (commit, time) = (self.position, values::wire_now());
        let checkpoint = Some(wire::Checkpoint { commit, prepare: commit, time });
        self.outbound.push(&ReadReply { checkpoint, ..ReadReply::default() }).await
    }
}
