//! Hand-written SQL projections in PostgreSQL.

use std::{ops::Deref, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use annal_core::{
    Batch, Checkpoint, Error, Event, Query, Result,
    sink::{Claim, Sink},
};
use annal_postgres::{
    Comparison, PostgresSink, SqlTables, SqlTransaction,
    tokio_postgres::{self, Client},
};
use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    CheckReport, Difference, Fold, Projection, Projector, check::LISTED_DIFFERENCES, check_name,
};
use crate::{Consumer, DomainEvent, Failure, HandlerError, Store, consumer::Registration};

type Handled<'a> = BoxFuture<'a, Result<(), HandlerError>>;
type Handler = Arc<dyn for<'a> Fn(&'a Client, Event<'a>) -> Handled<'a> + Send + Sync>;

impl Projection {
    /// Runs it as SQL in `database`. `schema` creates its tables, indexes and views, and a change
    /// to it brings a rebuild. `handler` runs inside the checkpoint's transaction, which PostgreSQL
    /// ends if it sends nothing for five seconds.
    pub async fn start_postgres<E: DomainEvent>(
        mut self,
        store: &Store,
        database: &PostgresSink,
        schema: &str,
        handler: impl for<'a> Fn(&'a Client, E, Event<'a>) -> Handled<'a> + Send + Sync + 'static,
    ) -> Result<PostgresView> {
        check_name(&self.name)?;
        let tables = Arc::new(SqlTables::new(database, &self.name, schema).await?);
        let query;
        (self, query) = self.reading::<E>();
        let typed = Arc::new((query, handler));
        let handler: Handler = Arc::new(move |sql, stored| {
            let typed = typed.clone();
            Box::pin(async move {
                let (query, handler) = &*typed;
                for event in query.decode(stored)? {
                    handler(sql, event, stored).await?;
                }
                Ok(())
            })
        });
        let statements =
            Statements { tables: tables.clone(), handler: handler.clone(), open: None };
        let (projector, query) = (Arc::new(statements), Arc::new(self.query.clone()));
        let consumer = Self { shape: schema.to_owned(), ..self }.start(store, projector).await?;
        Ok(PostgresView { consumer, tables, handler, query, position: 0 })
    }
}

async fn handle(handler: &Handler, sql: &Client, event: Event<'_>) -> Result<(), Failure> {
    let handled = AssertUnwindSafe(handler(sql, event)).catch_unwind().await;
    handled.unwrap_or_else(|panic| Err(HandlerError::of_panic(panic))).map_err(|error| {
        // The driver's error says only "db error", and not whether it may pass.
        let named = error.cause().map(|cause| SqlTransaction::classify(cause).into());
        Failure::of_handler(event, &named.unwrap_or(error))
    })
}

struct Statements {
    tables: Arc<SqlTables>,
    handler: Handler,
    open: Option<SqlTransaction>,
}

impl Statements {
    async fn transaction(&mut self, claim: &Claim) -> Result<SqlTransaction> {
        match self.open.take() {
            Some(open) => Ok(open),
            None => self.tables.begin(claim).await,
        }
    }
}

#[async_trait]
impl Projector for Statements {
    fn sink(&self) -> &dyn Sink {
        &*self.tables
    }

    async fn open(&self, _: &Claim) -> Result<Box<dyn Fold>> {
        Ok(Box::new(Self {
            tables: self.tables.clone(),
            handler: self.handler.clone(),
            open: None,
        }))
    }
}

#[async_trait]
impl Fold for Statements {
    async fn apply(&mut self, claim: &Claim, events: &Batch) -> Result<(), Failure> {
        let open = self.transaction(claim).await?;
        for event in events.iter() {
            handle(&self.handler, &open, event).await?;
        }
        self.open = Some(open);
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }

    async fn commit(&mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<()> {
        let open = self.transaction(claim).await?;
        self.tables.commit(open, claim, checkpoint).await
    }
}

/// A running SQL projection in PostgreSQL. It is also a [`Consumer`], which gives it `wait_for`
/// and `catch_up`.
#[derive(Clone)]
#[must_use = "a projection stops when its last handle is dropped"]
pub struct PostgresView {
    consumer: Consumer,
    tables: Arc<SqlTables>,
    handler: Handler,
    query: Arc<Query>,
    position: u64,
}

impl Deref for PostgresView {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl PostgresView {
    /// A handle whose queries first wait for `position`, so that they see the write that got it.
    pub fn at_least(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// A handle whose waits end after `timeout`, in place of ten seconds.
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { consumer: self.consumer.timeout(timeout), ..self.clone() }
    }

    /// Replays the log into temporary tables and lists the rows that only one side has, as SQL
    /// values. The projection goes on meanwhile.
    pub async fn check(&self) -> Result<CheckReport> {
        self.wait_until_built().await?;
        let orders = Registration::load(self.store(), self.name()).await?.value;
        let replay = self.tables.replay().await?;
        let reader = self.store().read(Query::clone(&self.query)).resume(replay.checkpoint());
        let mut reader = reader.after(0).before(replay.checkpoint().position + 1);
        let failed = |failure| Error::invalid(self.name(), format!("the replay failed: {failure}"));
        while let Some(events) = reader.next().await? {
            for event in events.iter() {
                if !orders.skips(event) {
                    handle(&self.handler, &replay.transaction, event).await.map_err(failed)?;
                }
            }
        }
        let Comparison { rows, differing, differences } =
            replay.compare(LISTED_DIFFERENCES).await?;
        let differences = differences.into_iter().map(Difference::one_sided).collect();
        Ok(CheckReport { rows, differing, differences })
    }

    /// Runs `query` on the tables as they stand at one instant. It cannot write. It runs again if
    /// the tables are replaced meanwhile, or if it fails on an older version's.
    pub async fn read<T>(
        &self,
        query: impl for<'a> Fn(&'a Client) -> BoxFuture<'a, Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.wait_to_answer(self.position).await?;
        let live =
            async || Ok::<_, Error>(self.tables.live(self.name()).await?.map(|live| live.id));
        let mut was_built = self.changes().borrow().is_current;
        loop {
            let before = live().await?;
            if before.is_some() {
                let open = self.tables.begin_reading().await?;
                let answer = query(&open).await;
                open.finish().await;
                if live().await? != before {
                    continue;
                }
                if answer.is_ok() || was_built {
                    return answer.map_err(|error| SqlTransaction::classify(&error));
                }
            } else if was_built {
                return Err(Error::unavailable(format!("{:?} is not built", self.name())));
            }
            self.wait_until_built().await?;
            was_built = true;
        }
    }
}
