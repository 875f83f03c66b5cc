//! A backend that counts what is read from it, and can hold its callers up.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use annal::Store;
use annal_core::{
    Append, Backend, Cells, Checkpoint, KeyStore, Page, Read, Receipt, Replica, Result, TermCount,
    TermList, Verification,
};
use async_trait::async_trait;
use tokio::sync::RwLock;

pub struct Watched {
    inner: Arc<dyn Backend>,
    pub events_read: AtomicUsize,
    /// While it is locked, appends wait to be sent and reads wait to be answered.
    pub gate: RwLock<()>,
    pub waiting: AtomicUsize,
}

impl Watched {
    /// The same store as another process has it.
    pub fn over(store: &Store) -> (Store, Arc<Self>) {
        let (events_read, gate, waiting) = Default::default();
        let watched = Arc::new(Self { inner: store.backend().clone(), events_read, gate, waiting });
        (Store::on(watched.clone()), watched)
    }

    async fn pass(&self) {
        self.waiting.fetch_add(1, SeqCst);
        drop(self.gate.read().await);
        self.waiting.fetch_sub(1, SeqCst);
    }
}

#[async_trait]
impl Backend for Watched {
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>> {
        self.pass().await;
        self.inner.append_chain(chain).await
    }

    async fn read(&self, read: &Read) -> Result<Page> {
        let page = self.inner.read(read).await?;
        self.events_read.fetch_add(page.events.len(), SeqCst);
        self.pass().await;
        Ok(page)
    }

    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        self.inner.replicate(replica).await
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
        Ok(())
    }
}
