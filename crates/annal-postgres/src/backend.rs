//! The contract, put together from the parts.

use std::sync::Arc;

use annal_core::{
    Append, Backend, Cells, Checkpoint, Error, KeyStore, Page, Read, Receipt, Replica, Result,
    TermCount, TermList, Verification,
};
use async_trait::async_trait;
use tokio_postgres::{Row, types::Type};

use crate::{
    PostgresSink,
    cells::{Tables, range},
    columns::signed,
    database::Database,
    fault::Outcome,
    follow::{Head, head_after},
    schema::Part,
    term::Term,
    verify::verify,
    write::Writer,
};

/// A store in one schema of a PostgreSQL database. Any number of processes may have it open.
pub struct Postgres {
    database: Arc<Database>,
    tables: Arc<Tables>,
    head: Arc<Head>,
    writer: Option<Writer>,
}

impl Postgres {
    /// Opens the store at a `postgres://` URL, and creates or migrates its schema if need be.
    pub async fn open(url: &str) -> Result<Self> {
        Self::connect(url, true).await
    }

    /// Opens a store that exists, and never appends to it.
    pub async fn open_to_read(url: &str) -> Result<Self> {
        Self::connect(url, false).await
    }

    async fn connect(url: &str, writes: bool) -> Result<Self> {
        let database = Arc::new(Database::new(url, writes)?);
        database.prepare(Part::STORE, writes).await?;
        let head = Head::start(&database);
        let writer = writes.then(|| Writer::start(database.clone(), head.clone()));
        Ok(Self { tables: Arc::new(Tables(database.clone())), database, head, writer })
    }

    /// A home for read models in the store's own schema, on the store's connections.
    pub async fn sink(&self) -> Result<PostgresSink> {
        PostgresSink::on(self.database.clone()).await
    }

    fn writer(&self) -> Result<&Writer> {
        self.writer.as_ref().ok_or_else(|| Error::invalid("store", "was opened only for reading"))
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>> {
        match self.writer() {
            Ok(writer) => writer.append_chain(chain).await,
            Err(error) => vec![Err(error)],
        }
    }

    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        self.writer()?.replicate(replica).await
    }

    async fn read(&self, read: &Read) -> Result<Page> {
        read.check()?;
        self.database.read(read).await.inspect(|page| self.head.observe(page.head))
    }

    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        let term = |name| Term::listed(list.kind, name).bytes();
        let (low, high) =
            range(&term(&list.prefix), &list.after.as_deref().map(term).unwrap_or_default());
        let sql = format!(
            "SELECT substr(name, 2), events FROM {}.names($1, $2, $3)",
            self.database.schema
        );
        let limit = signed(list.limit as u64);
        let parameters =
            [(&low as _, Type::BYTEA), (&high as _, Type::BYTEA), (&limit as _, Type::INT8)];
        let count = |row: &Row| {
            let name = String::from_utf8_lossy(row.try_get(0)?).into_owned();
            Ok(TermCount { name, count: row.try_get::<_, i64>(1)?.cast_unsigned() })
        };
        Ok(self
            .database
            .query(&sql, &parameters)
            .await?
            .iter()
            .map(count)
            .collect::<Outcome<_>>()?)
    }

    async fn head(&self) -> Result<Checkpoint> {
        let schema = &self.database.schema;
        let asked = self
            .database
            .retrying(|lease| async move { head_after(&lease, schema, Checkpoint::START).await });
        asked.await.map(|(head, _)| head).inspect(|head| self.head.observe(*head))
    }

    async fn wait(&self, position: u64) -> Result<()> {
        self.head.wait(position).await
    }

    fn cells(&self) -> &dyn Cells {
        &*self.tables
    }

    fn keys(&self) -> Arc<dyn KeyStore> {
        self.tables.clone()
    }

    async fn verify(&self) -> Result<Verification> {
        verify(&self.database).await
    }

    async fn close(&self) -> Result<()> {
        match &self.writer {
            Some(writer) => writer.close().await,
            None => self.head.close(),
        }
        self.head.until_closed().await;
        self.database.disconnect();
        Ok(())
    }
}

/// A writer closes the head itself, once it has emptied its queue.
impl Drop for Postgres {
    fn drop(&mut self) {
        if self.writer.is_none() {
            self.head.close();
        }
    }
}
