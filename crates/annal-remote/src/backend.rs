//! A server behind the backend contract.

use std::{collections::HashMap, sync::Arc, time::Duration};

use annal_core::{
    Append, Backend, Cells, Checkpoint, Error, KeyStore, Page, Read, Receipt, Replica, Result,
    TermCount, TermList, Verification,
};
use async_trait::async_trait;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::{
    client::{Client, Effort},
    wire::{Head, TERMS_PER_CALL, Verify, Wait},
};

/// Each write under way takes a connection. More than this wait their turn.
const WRITES: u32 = 256;
const VERIFY_TIME: Duration = Duration::from_secs(24 * 3600);

type Poll = Shared<BoxFuture<'static, Result<bool>>>;

/// A store that a server holds.
///
/// While the server is out of reach, a call is tried again for ten seconds. An append whose answer
/// is lost is sent again only if it has a key or an event with an id, and otherwise fails with its
/// outcome unknown.
pub struct Remote {
    client: Arc<Client>,
    writes: Semaphore,
    /// Followers nearly all wait at the head, and so share one request.
    polls: Arc<Mutex<HashMap<u64, Poll>>>,
    is_closed: watch::Sender<bool>,
}

impl Remote {
    /// Connects to `http://HOST:PORT` or `https://TOKEN@HOST:PORT`, and fails at once if no Annal
    /// server there accepts it.
    pub async fn open(url: &str) -> Result<Self> {
        let client = Arc::new(Client::new(url)?);
        let once = Effort { attempt: Effort::USUAL.retry, retry: Duration::ZERO, ..Effort::USUAL };
        client.call_with(&Head, once).await?;
        let writes = Semaphore::new(WRITES as usize);
        Ok(Self { client, writes, polls: Arc::default(), is_closed: watch::Sender::new(false) })
    }

    async fn turn_to_write(&self) -> Result<SemaphorePermit<'_>> {
        self.writes.acquire().await.map_err(|_| closed())
    }

    /// The request runs in a task: dropping it half-way would cost its connection.
    fn poll(&self, position: u64) -> Poll {
        let start = || {
            let (client, polls) = (self.client.clone(), self.polls.clone());
            let closing = self.closing();
            let task = tokio::spawn(async move {
                let call = Wait(position);
                let answer = tokio::select! {
                    answer = client.call(&call) => answer,
                    () = closing => Err(closed()),
                };
                polls.lock().remove(&position);
                answer
            });
            task.map(|ended| ended.map_err(Error::unavailable)?).boxed().shared()
        };
        self.polls.lock().entry(position).or_insert_with(start).clone()
    }

    /// Ends when this is closed or dropped.
    fn closing(&self) -> impl Future<Output = ()> + use<> {
        let mut is_closed = self.is_closed.subscribe();
        async move { _ = is_closed.wait_for(|is_closed| *is_closed).await }
    }
}

fn closed() -> Error {
    Error::unavailable("the store is closed")
}

/// A longer chain is not: its repeat would end at the first duplicate, and so disown the rest.
fn is_idempotent(chain: &[Append]) -> bool {
    let [append] = chain else { return false };
    let has_id = append.events.iter().any(|event| event.id.is_some());
    append.events.is_empty() || append.key.is_some() || (has_id && !append.allow_repeated_ids)
}

#[async_trait]
impl Backend for Remote {
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>> {
        let mut may_be_stored = false;
        let send = async {
            // An append far past the limits is refused by name, not for the size of its request.
            chain.first().map_or(Ok(()), Append::check)?;
            let _turn = self.turn_to_write().await?;
            let effort = Effort { is_idempotent: is_idempotent(&chain), ..Effort::USUAL };
            self.client.call_noting(&chain, effort, &mut may_be_stored).await
        };
        let mut answers = send.await.unwrap_or_else(|error| vec![Err(error)]);
        if let Some(Err(Error::Unavailable { outcome_unknown, .. })) = answers.last_mut() {
            *outcome_unknown |= may_be_stored;
        }
        answers
    }

    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        let _turn = self.turn_to_write().await?;
        self.client.call(&replica).await
    }

    async fn read(&self, read: &Read) -> Result<Page> {
        self.client.call(read).await
    }

    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        let (mut rest, mut terms) = (list.clone(), Vec::new());
        loop {
            let page = self.client.call(&rest).await?;
            let is_last = page.len() < TERMS_PER_CALL || page.len() >= rest.limit;
            rest.limit = rest.limit.saturating_sub(page.len());
            rest.after = page.last().map(|last| last.name.clone());
            terms.extend(page);
            if is_last {
                return Ok(terms);
            }
        }
    }

    async fn head(&self) -> Result<Checkpoint> {
        self.client.call(&Head).await
    }

    async fn wait(&self, position: u64) -> Result<()> {
        while !*self.is_closed.borrow() {
            if self.poll(position).await? {
                return Ok(());
            }
        }
        Err(closed())
    }

    fn cells(&self) -> &dyn Cells {
        &*self.client
    }

    fn keys(&self) -> Arc<dyn KeyStore> {
        self.client.clone()
    }

    async fn verify(&self) -> Result<Verification> {
        self.client.call_with(&Verify, Effort { attempt: VERIFY_TIME, ..Effort::USUAL }).await
    }

    async fn close(&self) -> Result<()> {
        let _all_turns = self.writes.acquire_many(WRITES).await;
        self.writes.close();
        self.is_closed.send_replace(true);
        Ok(())
    }
}
