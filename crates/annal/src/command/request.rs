//! A command as its caller sees it: the request, and the answer.

use std::{mem, panic::resume_unwind, sync::Arc};

use annal_core::{Error, Expected, IdempotencyKey, Receipt, Refusal, Result, Timestamp};
use futures_util::future::BoxFuture;
use serde::Serialize;
use tracing::{Instrument, Span, field};

use super::{
    Aggregate, Boundary, CommandInfo, Target,
    repeat::{canonical_json, first_answer, idempotency_key, read_back, stored_but_unread},
    run::{self, Answer, Decision, Order},
    wrapper::{Wrapped, WrapperList},
};
use crate::{Metadata, Store, personal::recognise_retry};

const DEFAULT_RETRIES: u32 = 20;

/// A decision to be made and stored. Awaiting it gives a [`Done`] once its events are on disk.
///
/// If it is dropped while under way, its events are stored whole or not at all.
#[must_use = "nothing is decided until this is awaited"]
pub struct Command<B: Boundary> {
    store: Store,
    boundary: B,
    decision: Decision<B>,
    wants_time: bool,
    name: Option<&'static str>,
    /// The key, and the request's canonical JSON.
    key: Option<(String, Result<Vec<u8>>)>,
    metadata: Metadata,
    occurred_at: Option<Timestamp>,
    retries: u32,
}

/// What a command did. Across streams, each of the types has the shape of the [`Boundary`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Done<State, Events, Version = u64> {
    /// The events that it stored, as readers will see them.
    pub events: Events,
    /// The state just after them.
    pub state: State,
    /// The stream's version just after them.
    pub version: Version,
    /// The position of the last of them or, if there are none, of the log's last event.
    pub position: u64,
    /// Whether an earlier command with the same key stored them, so that this one wrote nothing.
    pub duplicate: bool,
}

pub(crate) type DoneFor<B> =
    Done<<B as Boundary>::State, <B as Boundary>::Events, <B as Boundary>::Version>;

impl Store {
    /// A command whose decision spans streams: it gets the state of each part of `boundary`, and
    /// gives events for each. They are stored in one append. Otherwise it is like
    /// [`Aggregates::decide`](crate::Aggregates::decide).
    pub fn decide<B: Boundary>(
        &self,
        boundary: B,
        mut decision: impl FnMut(&B::State) -> Result<B::Events, Refusal> + Send + 'static,
    ) -> Command<B> {
        let timeless = self.decide_with_time(boundary, move |state, _| decision(state));
        Command { wants_time: false, ..timeless }
    }

    /// Like [`Self::decide`], for a decision that is also given the time: the command's
    /// [`occurred_at`](Command::occurred_at), or else the present by the store's clock.
    pub fn decide_with_time<B: Boundary>(
        &self,
        boundary: B,
        mut decision: impl FnMut(&B::State, Timestamp) -> Result<B::Events, Refusal> + Send + 'static,
    ) -> Command<B> {
        Command {
            store: self.clone(),
            boundary,
            decision: Box::new(move |seen, now| {
                decision(&B::state(seen), now).map_err(Error::Refused)
            }),
            wants_time: true,
            name: None,
            key: None,
            metadata: Metadata::default(),
            occurred_at: None,
            retries: DEFAULT_RETRIES,
        }
    }
}

impl<A: Aggregate> Command<Target<A>> {
    /// Makes the command a conflict unless the stream is as its sender last saw it.
    pub fn expect(mut self, expected: impl Into<Expected>) -> Self {
        let (expected, source) = (expected.into(), self.boundary.0.clone());
        let mut decision = self.decision;
        self.decision = Box::new(move |seen, now| {
            expected.check(&source.name, seen.version)?;
            decision(seen, now)
        });
        self
    }
}

impl<B: Boundary> Command<B> {
    /// Makes the command safe to send again. `request` is what was asked, such as the amount.
    ///
    /// Once the command has stored events, the same key, streams and request get the first answer,
    /// for ever. The same key with others is an error.
    pub fn key(mut self, key: impl Into<String>, request: &(impl Serialize + ?Sized)) -> Self {
        self.key = Some((key.into(), canonical_json(request)));
        self
    }

    /// Sets the metadata of its events.
    pub fn metadata(mut self, metadata: Metadata) -> Self {
        self.metadata = metadata;
        self
    }

    /// Says when its events happened in the business.
    pub fn occurred_at(mut self, time: Timestamp) -> Self {
        self.occurred_at = Some(time);
        self
    }

    /// Sets how often it is decided again after a conflict. The default is 20.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Names it, for wrappers and tracing.
    pub fn named(mut self, name: &'static str) -> Self {
        self.name = Some(name);
        self
    }

    async fn run(mut self) -> Result<DoneFor<B>> {
        let wrappers = self.store.commands().wrappers.read().clone();
        let span = crate::spans::if_heard(|| {
            tracing::info_span!(
                "command",
                command = self.name,
                streams = self.streams().unwrap_or_default().join(" "),
                correlation_id = self.metadata.correlation_id(),
                position = field::Empty,
            )
        });
        let wrapped = match wrappers {
            Some(wrappers) => Some(span.in_scope(|| self.wrap(wrappers, &span))?),
            None => None,
        };
        let outcome = self.send(wrapped.clone(), &span).instrument(span.clone()).await;
        if let Some(wrapped) = wrapped {
            span.in_scope(|| wrapped.after(outcome.as_ref().map(|(receipt, _)| receipt)));
        }
        outcome.map(|(_, done)| done)
    }

    fn wrap(&mut self, wrappers: WrapperList, span: &Span) -> Result<Arc<Wrapped>> {
        let command = CommandInfo {
            streams: self.streams()?.into_iter().map(str::to_owned).collect(),
            metadata: self.metadata.clone(),
            name: self.name,
            key: self.key.as_ref().map(|(key, _)| key.clone()),
            occurred_at: self.occurred_at,
        };
        let wrapped = Wrapped::before(wrappers, command)?;
        let metadata = wrapped.command.metadata.clone();
        if metadata.correlation_id() != self.metadata.correlation_id() {
            span.record("correlation_id", metadata.correlation_id());
        }
        self.metadata = metadata;
        Ok(Arc::new(wrapped))
    }

    /// Borrows, so that the command is held only once in a future that is allocated for each.
    async fn send(
        &mut self,
        wrapped: Option<Arc<Wrapped>>,
        span: &Span,
    ) -> Result<(Receipt, DoneFor<B>)> {
        let now = match self.occurred_at {
            None if self.wants_time => self.store.backend().cells().now().await?,
            given => given.unwrap_or_default(),
        };
        let answer = {
            let order = self.order(now, wrapped, span)?;
            run::submit(&self.store, &self.boundary, order)
        };
        let answer = match answer.await {
            Answer::Failed(error @ (Error::Unreadable { .. } | Error::Corrupt { .. }))
                if self.key.is_some() =>
            {
                let key = self.idempotency_key(&self.streams()?)?;
                Box::pin(first_answer(&self.store, key)).await.unwrap_or(Answer::Failed(error))
            }
            answer => answer,
        };
        let answer = match answer {
            Answer::Failed(error) if IdempotencyKey::reused_at(&error).is_some() => {
                let streams = self.streams()?;
                let key = self.idempotency_key(&streams)?;
                let retry = Box::pin(recognise_retry(&self.store, error, key, &streams));
                Answer::Stored(retry.await?)
            }
            answer => answer,
        };
        let (receipt, events, seen) = match answer {
            Answer::Folded(receipt, events, seen) => (receipt, events, seen),
            Answer::Stored(receipt) => {
                let read = Box::pin(read_back(&self.store, &self.boundary, &receipt)).await;
                let (events, seen) = read.map_err(|cause| stored_but_unread(&receipt, &cause))?;
                (receipt, events, seen)
            }
            Answer::Failed(error) => return Err(error),
            Answer::Panicked(panic) => resume_unwind(panic),
        };
        let Receipt { position, duplicate, .. } = receipt;
        span.record("position", position);
        let (state, version) = (B::state(&seen), B::version(&seen));
        Ok((receipt, Done { events, state, version, position, duplicate }))
    }

    fn order(
        &mut self,
        now: Timestamp,
        wrapped: Option<Arc<Wrapped>>,
        span: &Span,
    ) -> Result<Order<B>> {
        Ok(Order {
            key: self.idempotency_key(&self.streams()?)?,
            metadata: self.metadata.to_payload()?,
            decision: mem::replace(
                &mut self.decision,
                Box::new(|_, _| Err(Error::unavailable("already sent"))),
            ),
            now,
            occurred_at: self.occurred_at,
            retries: self.retries,
            wrapped,
            span: span.clone(),
        })
    }

    fn idempotency_key(&self, streams: &[&str]) -> Result<Option<IdempotencyKey>> {
        self.key.as_ref().map(|(key, request)| idempotency_key(key, request, streams)).transpose()
    }

    /// The streams that it may write, once they are known to be valid.
    fn streams(&self) -> Result<Vec<&str>> {
        let mut streams = Vec::new();
        self.boundary.parts(&self.store, &mut |part| streams.extend(part.stream))?;
        if streams.len() > 1 {
            let mut seen = std::collections::HashSet::new();
            if let Some(stream) = streams.iter().find(|&stream| !seen.insert(stream)) {
                return Err(Error::invalid("stream", format!("{stream:?} is named twice")));
            }
        }
        Ok(streams)
    }
}

impl<B: Boundary> IntoFuture for Command<B> {
    type Output = Result<DoneFor<B>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
