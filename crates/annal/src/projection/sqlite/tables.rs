//! Hand-written SQL projections, in the application's own tables.
//!
//! A new generation is built in a database of its own beside the real one, so the same SQL serves
//! both. The switch copies its tables over in one transaction.

use std::{fs, path::PathBuf, sync::Arc};

use annal_core::{
    Batch, Checkpoint, Error, Event, Result,
    sink::{Claim, Generation, Sink},
};
use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::OwnedMutexGuard;

use super::{Fault, SqliteSink, catalog, copy, may_pass, off_runtime};
use crate::{
    Failure, HandlerError,
    projection::{Fold, Projector},
};

pub(super) type Handler =
    Arc<dyn Fn(&Connection, Event<'_>) -> Result<(), HandlerError> + Send + Sync>;

const STAGING_SUFFIX: &str = ".building";

pub(super) struct Tables {
    pub database: SqliteSink,
    pub schema: Arc<str>,
    pub handler: Handler,
    /// The generation that this process is building, and where.
    staging: parking_lot::Mutex<Option<(u64, SqliteSink)>>,
}

impl Tables {
    pub fn new(database: SqliteSink, schema: Arc<str>, handler: Handler) -> Self {
        Self { database, schema, handler, staging: parking_lot::Mutex::default() }
    }

    fn staging_of(&self, claim: &Claim) -> Option<SqliteSink> {
        let staging = self.staging.lock().clone();
        staging.filter(|(id, _)| *id == claim.generation).map(|(_, database)| database)
    }

    /// What the paths of the projection's staging files begin with.
    fn staging_prefix(&self, projection: &str) -> Option<PathBuf> {
        let mut prefix = self.database.path()?.as_os_str().to_owned();
        prefix.push(format!(".{projection}."));
        Some(prefix.into())
    }

    async fn stage(&self, claim: Claim, edition: String) -> Result<Claim> {
        let staging = match (self.staging_of(&claim), self.staging_prefix(&claim.projection)) {
            (Some(open), _) => open,
            (None, None) => SqliteSink::memory().await?,
            (None, Some(mut path)) => {
                // Ids begin again in a database that was deleted, but its identity is new.
                let (id, identity) = (claim.generation, self.identity());
                path.as_mut_os_string().push(format!("{id}.{identity}{STAGING_SUFFIX}"));
                SqliteSink::open(path).await?
            }
        };
        *self.staging.lock() = Some((claim.generation, staging.clone()));
        let schema = self.schema.clone();
        let Claim { projection, generation, token, .. } = claim;
        staging
            .write(move |sql| {
                if catalog::ids(sql, &projection)?.is_empty() {
                    sql.execute_batch(&schema)?;
                }
                catalog::claim(sql, &projection, &edition, token, Some(generation))
            })
            .await
    }

    /// Deletes the staging files of generations that are live or gone.
    async fn sweep(&self, projection: &str) -> Result<()> {
        let Some(prefix) = self.staging_prefix(projection) else { return Ok(()) };
        let projection = projection.to_owned();
        // Under the write lock, nobody can claim a generation whose file is not on the list yet.
        let sweep = move |sql: &Connection| {
            let live = catalog::live(sql, &projection)?.map(|live| live.id);
            let mut building = catalog::ids(sql, &projection)?;
            building.retain(|id| Some(*id) != live);
            let files = prefix.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
            for path in files.map(|file| file.path()) {
                if let Some(rest) = path.to_string_lossy().strip_prefix(&*prefix.to_string_lossy())
                    && rest.contains(STAGING_SUFFIX)
                    && let Some(Ok(id)) = rest.split('.').next().map(str::parse)
                    && !building.contains(&id)
                {
                    // One that stays is tried again at the next start.
                    fs::remove_file(&path).ok();
                }
            }
            Ok(())
        };
        self.database.write(sweep).await
    }
}

#[async_trait]
impl Sink for Tables {
    fn identity(&self) -> String {
        self.database.identity()
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        self.database.live(projection).await
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        let (name, text) = (projection.to_owned(), edition.to_owned());
        let claim = move |sql: &Connection| {
            Ok((catalog::claim(sql, &name, &text, token, None)?, catalog::live(sql, &name)?))
        };
        let (claim, live) = self.database.write(claim).await?;
        if live.is_none_or(|live| live.id != claim.generation) {
            return self.stage(claim, edition.to_owned()).await;
        }
        self.staging.lock().take_if(|(id, _)| *id == claim.generation);
        self.sweep(projection).await?;
        Ok(claim)
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        let Some(staging) = self.staging_of(claim) else {
            return self.database.promote(claim).await;
        };
        let (staged, claim) = (staging.shared.writer.clone().lock_owned().await, claim.clone());
        let switch = move |sql: &Connection| {
            let staged = staged.unchecked_transaction()?;
            catalog::check(&staged, &claim)?;
            catalog::claimed(sql, &claim)?;
            catalog::advance(sql, &claim, claim.checkpoint)?;
            let is_promoted = catalog::promote(sql, &claim)?;
            if is_promoted {
                copy::objects(&staged, sql, &claim)?;
            }
            Ok(is_promoted)
        };
        self.database.restructure(switch).await
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        self.database.discard(projection, generation).await?;
        self.staging.lock().take_if(|(id, _)| *id == generation);
        self.sweep(projection).await
    }

    async fn purge(&self, projection: &str, mended_for: Option<u64>) -> Result<()> {
        self.sweep(projection).await?;
        self.database.purge(projection, mended_for).await
    }
}

#[async_trait]
impl Projector for Tables {
    fn sink(&self) -> &dyn Sink {
        self
    }

    async fn open(&self, claim: &Claim) -> Result<Box<dyn Fold>> {
        let database = self.staging_of(claim).unwrap_or_else(|| self.database.clone());
        Ok(Box::new(Statements { database, handler: self.handler.clone(), open: None }))
    }
}

struct Statements {
    database: SqliteSink,
    handler: Handler,
    open: Option<OpenTransaction>,
}

impl Statements {
    /// Runs `work` in the transaction, which is begun if need be.
    async fn within<T: Send + 'static>(
        &mut self,
        claim: &Claim,
        work: impl FnOnce(OpenTransaction, &Claim) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let open = match self.open.take() {
            Some(open) => Ok(open),
            None => Err(self.database.shared.writer.clone().lock_owned().await),
        };
        let claim = claim.clone();
        off_runtime(self.database.path(), move || {
            work(open.or_else(|writer| OpenTransaction::begin(writer, &claim))?, &claim)
        })
        .await
    }
}

#[async_trait]
impl Fold for Statements {
    async fn apply(&mut self, claim: &Claim, events: &Batch) -> Result<(), Failure> {
        let (handler, events) = (self.handler.clone(), events.clone());
        let apply = move |open: OpenTransaction, _: &Claim| {
            let handle = |event| Failure::guard(event, || open.run(&handler, event));
            Ok(events.iter().try_for_each(handle).map(|()| open))
        };
        self.open = Some(self.within(claim, apply).await??);
        Ok(())
    }

    fn is_full(&self) -> bool {
        // SQLite spills what its cache cannot hold.
        false
    }

    async fn commit(&mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<()> {
        self.within(claim, move |open, claim| open.commit(claim, checkpoint)).await
    }
}

/// A transaction that stays open between batches, and is rolled back if it is dropped.
struct OpenTransaction(OwnedMutexGuard<Connection>);

impl OpenTransaction {
    fn begin(writer: OwnedMutexGuard<Connection>, claim: &Claim) -> Result<Self, Fault> {
        let mut open = Self(writer);
        open.0.execute_batch("BEGIN IMMEDIATE; SAVEPOINT annal_batch")?;
        catalog::check(&open.0, claim)?;
        // A handler's own COMMIT would store rows without their checkpoint. This undoes it instead.
        open.0.commit_hook(Some(|| true))?;
        Ok(open)
    }

    fn run(&self, handler: &Handler, event: Event<'_>) -> Result<(), HandlerError> {
        match handler(&self.0, event) {
            Err(error) if error.cause().is_some_and(may_pass) => {
                Err(Error::unavailable(error).into())
            }
            Ok(()) if self.0.is_autocommit() => Err("the handler ended the transaction".into()),
            outcome => outcome,
        }
    }

    fn commit(mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<(), Fault> {
        // This fails if a handler rolled the transaction back and began another.
        self.0.execute_batch("RELEASE annal_batch")?;
        catalog::advance(&self.0, claim, checkpoint)?;
        self.0.commit_hook(None::<fn() -> bool>)?;
        Ok(self.0.execute_batch("COMMIT")?)
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        // If either fails, so does the next transaction, which reports it.
        self.0.commit_hook(None::<fn() -> bool>).ok();
        if !self.0.is_autocommit() {
            self.0.execute_batch("ROLLBACK").ok();
        }
    }
}
