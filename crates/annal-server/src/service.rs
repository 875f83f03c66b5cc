//! What all of a server's connections and protocols share.

use std::sync::Arc;

use annal::{Error, Result, Store, proof::SigningKey};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    Limits, Options, Outcome, Rejection, access::Gatekeeper, groups::Groups, metrics::Metrics,
};

/// An answer up to this size is bounded well enough by the number of connections.
const SMALL_ANSWER_BYTES: usize = 2 << 20;

pub(crate) struct Service {
    pub store: Store,
    pub limits: Limits,
    pub metrics: Metrics,
    pub gatekeeper: Gatekeeper,
    pub signing_key: Option<Arc<SigningKey>>,
    pub groups: Groups,
    pub stopping: CancellationToken,
    pub connections: Quota,
    pub requests: Quota,
    pub subscriptions: Quota,
    pub queries: Quota,
    pub incoming_bytes: Quota,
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

    /// An answer's body. A large one is counted until its client has taken it.
    pub fn answer(&self, body: Vec<u8>) -> Outcome<Bytes> {
        struct Counted {
            body: Vec<u8>,
            _share: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }
        if body.len() <= SMALL_ANSWER_BYTES {
            return Ok(body.into());
        }
        let _share = self.outgoing_bytes.take(body.len().min(self.limits.buffered_bytes))?;
        Ok(Bytes::from_owner(Counted { body, _share }))
    }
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
