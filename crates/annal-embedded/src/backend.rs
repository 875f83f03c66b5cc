//! The engine behind the backend contract.

use std::{path::Path, sync::Arc, time::Duration};

use annal_core::{
    Append, Backend, Cells, Checkpoint, Cut, Error, KeyStore, Page, Read, Receipt, Replica, Result,
    TermCount, TermList, Verification,
};
use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{
    Options,
    cells::{SqliteCells, SqliteKeys},
    engine::{Engine, Snapshot},
    fault::{Fault, Outcome},
    open::{self, Follower},
    write::{Answers, Committer, Work},
};

/// Another process's commits are found by looking, more slowly the longer none has come.
const POLL_INTERVAL: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_millis(25);

/// A store in a folder.
pub struct Embedded {
    engine: Arc<Engine>,
    role: Role,
    cells: Arc<SqliteCells>,
    keys: Arc<SqliteKeys>,
}

#[derive(Clone)]
enum Role {
    Writer(Arc<Committer>),
    Reader(Arc<Mutex<Follower>>),
}

impl Embedded {
    /// Opens the store in `folder`. A writer creates it if need be, and is refused, with the name
    /// of the holder, while it has another writer.
    pub async fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(|cause| Error::invalid("store", cause))?;
        blocking(move || {
            if folder.is_file() {
                return Err(Error::invalid(
                    "store",
                    format!("{} is a file, not a folder", folder.display()),
                ));
            }
            let (engine, role) = if options.read_only {
                let follower = open::follower(&folder, &options)?;
                (follower.engine.clone(), Role::Reader(Arc::new(Mutex::new(follower))))
            } else {
                let (writer, lock) = open::writer(&folder, &options)?;
                (writer.engine.clone(), Role::Writer(Arc::new(Committer::start(writer, lock)?)))
            };
            let cells = Arc::new(SqliteCells::new(&folder, options.clock));
            Ok(Self { engine, role, cells, keys: Arc::new(SqliteKeys::new(&folder)) })
        })
        .await
    }

    async fn submit(&self, work: Work) -> Answers {
        match &self.role {
            Role::Writer(committer) => committer.submit(work).await,
            Role::Reader(_) => vec![Err(Error::invalid("store", "it was opened only for reading"))],
        }
    }

    /// Answers from the latest snapshot. That is quick enough to do in place, unless the index
    /// has to be rebuilt first.
    async fn look<Q, T>(&self, question: &Q, answer: fn(&Snapshot, &Q) -> Outcome<T>) -> Result<T>
    where
        Q: Clone + Send + Sync + 'static,
        T: Send + 'static,
    {
        tokio::task::coop::consume_budget().await;
        self.refresh()?;
        match answer(&self.engine.snapshot(), question) {
            Err(Fault::Index(_)) => {}
            outcome => return Ok(outcome?),
        }
        let (engine, question) = (self.engine.clone(), question.clone());
        blocking(move || Ok(engine.healing(|snapshot| answer(snapshot, &question))?)).await
    }

    fn refresh(&self) -> Result<()> {
        if let Role::Reader(follower) = &self.role {
            follower.lock().refresh()?;
        }
        Ok(())
    }
}

fn shut(engine: &Engine, role: &Role) -> Result<()> {
    let closed = match role {
        Role::Writer(committer) => committer.close(),
        Role::Reader(_) => Ok(()),
    };
    engine.publish(|snapshot| snapshot.closed = true);
    closed
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}

#[async_trait]
impl Backend for Embedded {
    async fn append_chain(&self, mut chain: Vec<Append>) -> Vec<Result<Receipt>> {
        // Checked here, so that the writer spends no time on it.
        let cut = Cut::at_first_invalid(&mut chain);
        let answers =
            if chain.is_empty() { Vec::new() } else { self.submit(Work::Chain(chain)).await };
        cut.complete(answers)
    }

    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        let answer = self.submit(Work::Replica(replica)).await.pop();
        Ok(answer.ok_or_else(|| Error::outcome_unknown("the writer gave no answer"))??.checkpoint())
    }

    async fn read(&self, read: &Read) -> Result<Page> {
        read.check()?;
        self.look(read, Snapshot::read).await
    }

    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        self.look(list, |snapshot, list| {
            snapshot.check_whole()?;
            snapshot.index.terms(list, snapshot.head.position)
        })
        .await
    }

    async fn head(&self) -> Result<Checkpoint> {
        self.look(&(), |snapshot, ()| snapshot.check_whole().map(|()| snapshot.head)).await
    }

    async fn wait(&self, position: u64) -> Result<()> {
        let (mut changes, mut interval) = (self.engine.state.subscribe(), *POLL_INTERVAL.start());
        loop {
            self.refresh()?;
            {
                let snapshot = changes.borrow_and_update();
                if snapshot.head.position > position {
                    return Ok(());
                }
                snapshot.check_whole()?;
                if snapshot.closed {
                    return Err(Error::unavailable("the store is closed"));
                }
            }
            match self.role {
                Role::Writer(_) => _ = changes.changed().await,
                Role::Reader(_) => _ = tokio::time::timeout(interval, changes.changed()).await,
            }
            interval = (interval * 2).min(*POLL_INTERVAL.end());
        }
    }

    fn cells(&self) -> &dyn Cells {
        &*self.cells
    }

    fn keys(&self) -> Arc<dyn KeyStore> {
        self.keys.clone()
    }

    async fn verify(&self) -> Result<Verification> {
        self.refresh()?;
        let (engine, cells) = (self.engine.clone(), self.cells.clone());
        blocking(move || {
            let mut report = engine.verify()?;
            cells.verify(&mut report);
            Ok(report)
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        let (engine, role) = (self.engine.clone(), self.role.clone());
        blocking(move || shut(&engine, &role)).await
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Err(error) = shut(&self.engine, &self.role) {
            tracing::warn!(
                "the store did not close cleanly, and will be recovered on opening: {error}"
            );
        }
    }
}
