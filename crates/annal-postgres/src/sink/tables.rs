//! Hand-written SQL projections. Each generation has a schema of its own, so the same SQL serves
//! the live one and its replacement, and the switch is a rename.

use std::ops::Deref;

use annal_core::{
    Checkpoint, Error, Result, limits,
    sink::{Claim, Generation, Sink},
};
use async_trait::async_trait;
use tokio_postgres::Client;

use super::{PostgresSink, fenced, holding, quoted};
use crate::{
    database::Lease,
    fault::Fault,
    schema::{PROJECTIONS_OWN, Schema},
};

const IDENTIFIER_BYTES: usize = 63;

/// A cursor that outlives its transaction is run by COMMIT, and this one fails. So a handler's own
/// COMMIT undoes its rows, where it would have stored them without their checkpoint.
pub(super) const GUARD: &str = "DECLARE annal_guard CURSOR WITH HOLD FOR
    SELECT ('a handler must not commit' || left(random()::text, 0))::integer";

pub(super) fn lasting_home(schema: &Schema, projection: &str) -> String {
    format!("{}_{projection}", schema.name())
}

/// Puts a schema before those that the role searches anyway, until the transaction ends.
fn enter(home: &str) -> String {
    let path = quoted(home).replace('\'', "''");
    format!("SELECT set_config('search_path', '{path},' || current_setting('search_path'), true)")
}

/// The generations of one SQL projection. Applications use them through `annal::Projection`.
pub struct SqlTables {
    pub(super) sink: PostgresSink,
    pub(super) projection: String,
    definition: String,
}

impl SqlTables {
    /// `definition` is the SQL that creates the tables. It is tried out here, and rolled back.
    pub async fn new(sink: &PostgresSink, projection: &str, definition: &str) -> Result<Self> {
        let home = lasting_home(sink.schema(), projection);
        limits::check("name", home.len(), IDENTIFIER_BYTES, "bytes with the schema's name")?;
        let tables = Self {
            sink: sink.clone(),
            projection: projection.into(),
            definition: definition.into(),
        };
        let trial = &tables.furnish(&format!("annal${}", annal_core::Mark::random()));
        let tried = sink.database.retrying(|mut lease| async move {
            lease.begin().await?;
            Ok(lease.batch_execute(trial).await?)
        });
        tried.await.map_err(|error| error.within("schema"))?;
        Ok(tables)
    }

    pub(super) fn furnish(&self, home: &str) -> String {
        let (enter, home, definition) = (enter(home), quoted(home), &self.definition);
        format!(
            "{GUARD}; CREATE SCHEMA {home}; COMMENT ON SCHEMA {home} IS '{PROJECTIONS_OWN}';
             {enter}; {definition}\n; CLOSE annal_guard"
        )
    }

    /// Begins a transaction on the claimed generation's tables.
    pub async fn begin(&self, claim: &Claim) -> Result<SqlTransaction> {
        let begin = |mut lease: Lease| async move {
            lease.begin().await?;
            let home = self.sink.hold(&lease, claim).await?.ok_or_else(|| fenced(claim))?;
            lease.batch_execute(&format!("{}; {GUARD}", enter(&home))).await?;
            Ok(SqlTransaction(lease))
        };
        self.sink.database.retrying(begin).await
    }

    /// Commits a transaction's changes together with `checkpoint`.
    pub async fn commit(
        &self,
        mut open: SqlTransaction,
        claim: &Claim,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let [position, mark] = [checkpoint.position, checkpoint.mark.0].map(u64::cast_signed);
        // The CLOSE fails if a handler ended the transaction. The row has been held since `begin`.
        let sql = format!(
            "CLOSE annal_guard; UPDATE {}.generations SET position = {position}, mark = {mark} WHERE {}",
            self.sink.schema(),
            holding(claim)
        );
        let commit = async {
            open.batch_execute(&sql).await?;
            open.0.commit().await
        };
        commit.await.map_err(Fault::of_write)
    }

    /// Begins a transaction that sees the live tables at one instant, and cannot write. If another
    /// generation goes live before it ends, it may have seen that one's tables half built.
    pub async fn begin_reading(&self) -> Result<SqlTransaction> {
        let home = &lasting_home(self.sink.schema(), &self.projection);
        let begin = |mut lease: Lease| async move {
            lease.begin().await?;
            let snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";
            lease.batch_execute(&format!("{snapshot}; {}", enter(home))).await?;
            Ok(SqlTransaction(lease))
        };
        self.sink.database.retrying(begin).await
    }
}

/// A transaction in which a projection's tables need no schema before their names. Dropping it
/// rolls it back.
pub struct SqlTransaction(pub(super) Lease);

impl SqlTransaction {
    /// Ends a transaction that only read, so that its connection can be used again.
    pub async fn finish(mut self) {
        // If this fails, the connection is closed instead.
        _ = self.0.commit().await;
    }

    /// The error of a statement, as Annal groups them.
    pub fn classify(error: &tokio_postgres::Error) -> Error {
        Fault::from(error).into()
    }
}

impl Deref for SqlTransaction {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

#[async_trait]
impl Sink for SqlTables {
    fn identity(&self) -> String {
        self.sink.identity()
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        self.sink.live(projection).await
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        let schema = self.sink.schema();
        let furnish = |id| {
            let home = format!("{}${id}", schema.name());
            format!(
                "UPDATE {schema}.generations SET home = '{home}' WHERE id = {id}; {}",
                self.furnish(&home)
            )
        };
        self.sink.claim_with((projection, edition, token), furnish).await
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        self.sink.promote(claim).await
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        self.sink.discard(projection, generation).await
    }
}
