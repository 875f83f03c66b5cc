//! What all of a server's connections and protocols share.

use std::{fmt, sync::Arc};

use annal::{Error, Result, Store, proof::SigningKey};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    Limits, Options, Outcome, Rejection,
    access::Gatekeeper,
    groups::Groups,
    kurrent::{Hosts, KnownBeginnings, LastChanges},
    metrics::Metrics,
};

/// An answer up to this size is not counted: a connection's buffers hold as much.
const SMALL_ANSWER_BYTES: usize = 64 << 10;
/// A page of ordinary events. These are counted apart, so that large answers do not crowd them out.
pub(crate) const PAGE_BYTES: usize = 2 << 20;

pub(crate) struct Service {
    pub store: Store,
    pub limits: Limits,
    pub metrics: Metrics,
    pub gatekeeper: Gatekeeper,
    pub signing_key: Option<Arc<SigningKey>>,
    pub groups: Groups,
    pub hosts: Hosts,
    pub last_changes: LastChanges,
    pub beginnings: KnownBeginnings,
    pub stopping: CancellationToken,
    pub connections: Quota,
    pub requests: Quota,
    pub subscriptions: Quota,
    pub queries: Quota,
    pub incoming_bytes: Quota,
    page_bytes: Quota,
    outgoing_bytes: Quota,
}

impl Service {
    pub fn new(
        store: Store,
        Options { limits, signing_key, .. }: Options,
        gatekeeper: Gatekeeper,
    ) -> Result<Self> {
        Ok(Self {
            groups: Groups::new(store.clone()),
            hosts: Hosts::default(),
            last_changes: LastChanges::default(),
            beginnings: KnownBeginnings::default(),
            store,
            signing_key,
            metrics: Metrics::new().map_err(Error::unavailable)?,
            gatekeeper,
            stopping: CancellationToken::new(),
            connections: Quota::new(limits.connections, "connections"),
            requests: Quota::new(limits.requests, "requests under way"),
            subscriptions: Quota::new(limits.subscriptions, "subscriptions"),
            queries: Quota::new(limits.queries, "long queries"),
            incoming_bytes: Quota::new(limits.buffered_bytes, "bytes of requests"),
            page_bytes: Quota::new(limits.buffered_bytes, "bytes of pages"),
            outgoing_bytes: Quota::new(limits.buffered_bytes, "bytes of answers"),
            limits,
        })
    }

    /// Gives up on `query` once it has had its time.
    pub async fn in_time<T>(&self, query: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let limit = self.limits.query_time;
        let late = |_| Error::unavailable(format!("the query took over its limit of {limit:?}"));
        tokio::time::timeout(limit, query).await.map_err(late)?
    }

    /// An answer's body. Unless it is small, it is counted until its client has taken it.
    pub fn answer(&self, body: Vec<u8>) -> Outcome<Bytes> {
        if body.len() <= SMALL_ANSWER_BYTES {
            return Ok(body.into());
        }
        let quota = if body.len() <= PAGE_BYTES { &self.page_bytes } else { &self.outgoing_bytes };
        let share = quota.take(body.len().min(self.limits.buffered_bytes))?;
        Ok(holding(body, share))
    }

    /// Part of a subscription's answer. The number of subscriptions bounds all but large ones.
    pub fn piece(&self, piece: Vec<u8>) -> Outcome<Bytes> {
        if piece.len() <= PAGE_BYTES { Ok(piece.into()) } else { self.answer(piece) }
    }
}

/// Keeps `held` until the bytes are sent or given up.
pub(crate) fn holding(bytes: impl Into<Bytes>, held: impl Send + 'static) -> Bytes {
    struct Holding<T> {
        bytes: Bytes,
        _held: T,
    }
    impl<T> AsRef<[u8]> for Holding<T> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Holding { bytes: bytes.into(), _held: held })
}

/// For anyone to see. The cause may name files or hosts, and so goes only to the log.
pub(crate) fn store_is_down(cause: impl fmt::Display) -> Error {
    tracing::error!(%cause, "the store does not answer");
    Error::unavailable("the store does not answer; the server's log says why")
}

/// Something of which there is only so much. Nobody waits for it.
pub(crate) struct Quota {
    free: Arc<Semaphore>,
    limit: usize,
    unit: &'static str,
}

impl Quota {
    pub fn new(limit: usize, unit: &'static str) -> Self {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(limit)), limit, unit }
    }

    pub fn take(&self, count: usize) -> Outcome<OwnedSemaphorePermit> {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        self.free.clone().try_acquire_many_owned(count).map_err(|_| {
            Rejection::Busy(format!("the server is at its limit of {} {}", self.limit, self.unit))
        })
    }

    pub fn in_use(&self) -> usize {
        self.limit - self.free.available_permits()
    }
}
