//! A backend that fails when told to.

use std::{collections::VecDeque, sync::Arc};

use annal_core::{
    Append, Backend, Cells, Checkpoint, Conflict, Error, KeyStore, Memory, Page, Read, Receipt,
    Replica, Result, TermCount, TermList, Verification,
};
use async_trait::async_trait;
use parking_lot::Mutex;

/// What goes wrong with an append, or with all those of a chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing, so that the next fault meets a later append.
    None,
    /// It is not stored, and its sender is told of a conflict.
    Conflict,
    /// This other append gets in just before it.
    Race(Append),
    /// It is not stored, and its sender is told so.
    Unavailable,
    /// It is not stored, and its sender is told that the outcome is unknown.
    LostRequest,
    /// It is stored, and its sender is told that the outcome is unknown.
    LostReply,
}

/// Wraps a backend, by default a new one in memory, and spoils the appends that a test chooses.
pub struct Faulty {
    inner: Arc<dyn Backend>,
    faults: Mutex<VecDeque<Fault>>,
    /// The dice, and the share of appends that they spoil.
    chance: Mutex<Option<(fastrand::Rng, f64)>>,
}

impl Default for Faulty {
    fn default() -> Self {
        Self::new(Arc::new(Memory::default()))
    }
}

impl Faulty {
    /// Wraps `inner`.
    pub fn new(inner: Arc<dyn Backend>) -> Self {
        Self { inner, faults: Mutex::default(), chance: Mutex::default() }
    }

    /// Has the coming appends meet these faults, one each, after any that are still to be met.
    pub fn inject(&self, faults: impl IntoIterator<Item = Fault>) {
        self.faults.lock().extend(faults);
    }

    /// From now on, has `share` of the other appends, from 0 to 1, meet a conflict, an outage, a
    /// lost request or a lost reply. The same seed gives the same series.
    pub fn inject_at_random(&self, seed: u64, share: f64) {
        *self.chance.lock() = Some((fastrand::Rng::with_seed(seed), share));
    }

    /// How many faults are still to be met.
    pub fn pending(&self) -> usize {
        self.faults.lock().len()
    }

    fn next_fault(&self) -> Option<Fault> {
        self.faults.lock().pop_front().or_else(|| {
            let mut chance = self.chance.lock();
            let (dice, share) = chance.as_mut()?;
            let faults =
                [Fault::Conflict, Fault::Unavailable, Fault::LostRequest, Fault::LostReply];
            dice.choice(faults).filter(|_| dice.f64() < *share)
        })
    }
}

#[async_trait]
impl Backend for Faulty {
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>> {
        let error = match self.next_fault() {
            None | Some(Fault::None) => return self.inner.append_chain(chain).await,
            Some(Fault::Race(other)) => match self.inner.append(other).await {
                Ok(_) => return self.inner.append_chain(chain).await,
                Err(error) => Error::unavailable(format!("the injected race failed: {error}")),
            },
            Some(Fault::Conflict) => Conflict::Query { after: 0, position: 1 }.into(),
            Some(Fault::Unavailable) => Error::unavailable("injected: the store is down"),
            Some(Fault::LostRequest) => Error::outcome_unknown("injected: the request was lost"),
            Some(Fault::LostReply) => {
                self.inner.append_chain(chain).await;
                Error::outcome_unknown("injected: the reply was lost")
            }
        };
        vec![Err(error)]
    }

    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        self.inner.replicate(replica).await
    }

    async fn read(&self, read: &Read) -> Result<Page> {
        self.inner.read(read).await
    }

    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        self.inner.terms(list).await
    }

    async fn head(&self) -> Result<Checkpoint> {
        self.inner.head().await
    }

    async fn wait(&self, position: u64) -> Result<()> {
        self.inner.wait(position).await
    }

    fn cells(&self) -> &dyn Cells {
        self.inner.cells()
    }

    fn keys(&self) -> Arc<dyn KeyStore> {
        self.inner.keys()
    }

    async fn verify(&self) -> Result<Verification> {
        self.inner.verify().await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}
