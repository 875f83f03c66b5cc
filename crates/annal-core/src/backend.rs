//! The contract: a log with a conditional append, a table of cells, and a key store.

use std::{any::Any, sync::Arc};

use async_trait::async_trait;
use serde::Serialize;

use crate::{Append, Cells, Checkpoint, Error, KeyStore, Page, Read, Receipt, Replica, Result};

/// All that a store must supply. The rest of Annal is written once, above this.
///
/// Dropping any of these futures is safe: an append then happens whole or not at all.
#[async_trait]
pub trait Backend: Any + Send + Sync {
    /// Applies appends in order with no others between them, and answers once they are on disk.
    ///
    /// The chain ends at the first append that fails or proves a duplicate: that one has the last
    /// answer, and those after it are not applied. An error whose outcome is unknown stands for
    /// its append and all those after it.
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>>;

    /// Applies one append.
    async fn append(&self, append: Append) -> Result<Receipt> {
        let answer = self.append_chain(vec![append]).await.pop();
        answer.unwrap_or_else(|| Err(Error::outcome_unknown("the backend gave no answer")))
    }

    /// Adds stored appends verbatim, all of them or, if they do not follow on, none.
    /// Gives the new head.
    async fn replicate(&self, replica: Replica) -> Result<Checkpoint>;

    /// The first page of a read. It holds only durable events, and every acknowledged one.
    async fn read(&self, read: &Read) -> Result<Page>;

    /// Names in use, in byte order, with how many events each has. Annal's own are included.
    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>>;

    /// The log's last durable event.
    async fn head(&self) -> Result<Checkpoint>;

    /// Waits until the head is above `position`.
    async fn wait(&self, position: u64) -> Result<()>;

    /// The cells.
    fn cells(&self) -> &dyn Cells;

    /// The keys of personal fields. Use them through [`Keys`](crate::Keys).
    fn keys(&self) -> Arc<dyn KeyStore>;

    /// Reads everything that is stored and reports what is damaged.
    async fn verify(&self) -> Result<Verification>;

    /// Finishes the appends under way and lets go of the store. Later appends, and waits for
    /// them, are [`Error::Unavailable`]. Dropping the backend does the same.
    async fn close(&self) -> Result<()>;
}

/// The kinds of name that can be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermKind {
    /// Stream names.
    Stream,
    /// Categories.
    Category,
    /// Event types.
    Type,
}

/// Which names to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TermList {
    /// Of this kind.
    pub kind: TermKind,
    /// Beginning with this.
    pub prefix: String,
    /// Coming after this.
    pub after: Option<String>,
    /// At most this many.
    pub limit: usize,
}

/// A name in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TermCount {
    /// The name.
    pub name: String,
    /// How many events have it.
    pub count: u64,
}

/// What [`Backend::verify`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Verification {
    /// How many events were read and found whole.
    pub events: u64,
    /// Damage that the store cannot mend by itself. Empty if it is sound.
    pub damage: Vec<String>,
    /// What cost no acknowledged data: derived files that were damaged and are rebuilt, and
    /// unfinished writes that were set aside.
    pub notices: Vec<String>,
}
