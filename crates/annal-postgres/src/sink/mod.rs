//! PostgreSQL as the home of read models, whichever backend holds the log.

mod filter;
mod replay;
mod rows;
mod tables;

use std::sync::Arc;

use annal_core::{
    Conflict, Error, Result,
    sink::{Claim, Generation, Sink},
};
use async_trait::async_trait;
use tokio_postgres::{Row, types::Type};

pub use self::{
    replay::{Comparison, Replay},
    tables::{SqlTables, SqlTransaction},
};
use crate::{
    columns::checkpoint,
    connect::Connection,
    database::{Database, Lease},
    fault::{Fault, Outcome},
    schema::{Part, Schema, quoted},
};

/// Read models in one schema of a PostgreSQL database. Clones share its connections.
#[derive(Clone)]
pub struct PostgresSink {
    database: Arc<Database>,
    identity: Arc<str>,
}

fn generation(row: &Row) -> Outcome<Generation> {
    Ok(Generation {
        id: row.try_get::<_, i64>("id")?.cast_unsigned(),
        edition: row.try_get("edition")?,
        checkpoint: checkpoint(row, "position", "mark")?,
    })
}

/// The condition under which a row of `generations` is still the claim's.
fn holding(claim: &Claim) -> String {
    let Claim { generation, token, checkpoint, .. } = claim;
    let numbers = [*generation, *token, checkpoint.position, checkpoint.mark.0];
    let [id, token, position, mark] = numbers.map(u64::cast_signed);
    format!("(id, token, position, mark) = ({id}, {token}, {position}, {mark})")
}

fn fenced(claim: &Claim) -> Fault {
    Error::from(Conflict::Fenced { consumer: claim.projection.clone() }).into()
}

impl PostgresSink {
    /// Connects to a `postgres://` URL, and creates Annal's tables there if they are missing.
    pub async fn open(url: &str) -> Result<Self> {
        Self::on(Arc::new(Database::new(url, true)?)).await
    }

    pub(crate) async fn on(database: Arc<Database>) -> Result<Self> {
        database.prepare(Part::SINK, true).await?;
        // A copy of a database has the same row, and must not share its leases.
        let sql = &format!(
            "SELECT left(md5(identity || current_database()), 16) FROM {}.sink",
            database.schema
        );
        let identity = database.retrying(|lease| async move {
            Ok(lease.query_typed_one(sql, &[]).await?.try_get::<_, &str>(0)?.into())
        });
        Ok(Self { identity: identity.await?, database })
    }

    fn schema(&self) -> &Schema {
        &self.database.schema
    }

    /// Begins a transaction in which nobody else adds, switches or deletes these generations.
    async fn begin(&self, lease: &mut Connection, projection: &str) -> Outcome<()> {
        lease.begin().await?;
        let lock = "SELECT pg_advisory_xact_lock(1634627171, hashtext($1))";
        let name = format!("{}{projection}", self.schema());
        lease.execute_typed(lock, &[(&name, Type::TEXT)]).await?;
        Ok(())
    }

    /// Keeps the generation from others until the transaction ends, and gives its home.
    async fn hold(&self, lease: &Connection, claim: &Claim) -> Outcome<Option<String>> {
        let sql = format!(
            "SELECT home FROM {}.generations WHERE {} FOR UPDATE",
            self.schema(),
            holding(claim)
        );
        Ok(lease.query_typed_opt(&sql, &[]).await?.ok_or_else(|| fenced(claim))?.try_get(0)?)
    }

    /// `furnish` gives the SQL that makes a new generation's tables, from its id.
    async fn claim_with(
        &self,
        (projection, edition, token): (&str, &str, u64),
        furnish: impl FnOnce(u64) -> String,
    ) -> Result<Claim> {
        let claim = |mut lease: Lease| async move {
            self.begin(&mut lease, projection).await?;
            let (schema, signed) = (self.schema(), token.cast_signed());
            let values = [
                (&projection as _, Type::TEXT),
                (&edition as _, Type::TEXT),
                (&signed as _, Type::INT8),
            ];
            let update = format!(
                "UPDATE {schema}.generations SET token = $3 WHERE projection = $1 AND edition = $2 RETURNING *"
            );
            let Generation { id, checkpoint, .. } = match lease
                .query_typed_opt(&update, &values)
                .await?
            {
                Some(row) => generation(&row)?,
                None => {
                    let insert = format!(
                        "INSERT INTO {schema}.generations (projection, edition, token) VALUES ($1, $2, $3) RETURNING *"
                    );
                    let new = generation(&lease.query_typed_one(&insert, &values).await?)?;
                    lease.batch_execute(&furnish(new.id)).await?;
                    new
                }
            };
            lease.commit().await?;
            Ok(Claim { projection: projection.to_owned(), generation: id, token, checkpoint })
        };
        self.database.once(claim).await
    }

    /// Deletes the projection's generations whose ids pass `test`, with their tables.
    async fn delete(&self, lease: &Connection, projection: &str, test: &str) -> Outcome<()> {
        let schema = self.schema();
        let sql = format!(
            "DELETE FROM {schema}.generations WHERE projection = $1 AND id {test} RETURNING id, home"
        );
        for row in lease.query_typed(&sql, &[(&projection, Type::TEXT)]).await? {
            let drop = match row.try_get::<_, Option<&str>>("home")? {
                Some(home) => format!("DROP SCHEMA IF EXISTS {} CASCADE", quoted(home)),
                None => format!(
                    "DROP TABLE IF EXISTS {schema}.rows_{} CASCADE",
                    row.try_get::<_, i64>("id")?
                ),
            };
            lease.batch_execute(&drop).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for PostgresSink {
    fn identity(&self) -> String {
        self.identity.to_string()
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        let sql =
            format!("SELECT * FROM {}.generations WHERE projection = $1 AND live", self.schema());
        let rows = self.database.query(&sql, &[(&projection, Type::TEXT)]).await?;
        Ok(rows.first().map(generation).transpose()?)
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        self.claim_with((projection, edition, token), |id| rows::create(self.schema(), id)).await
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        let promote = |mut lease: Lease| async move {
            let (schema, Claim { projection, generation: id, .. }) = (self.schema(), claim);
            self.begin(&mut lease, projection).await?;
            let home = self.hold(&lease, claim).await?;
            let live = format!(
                "SELECT * FROM {schema}.generations WHERE projection = $1 AND live FOR UPDATE"
            );
            let live = lease.query_typed_opt(&live, &[(projection, Type::TEXT)]).await?;
            let live = live.as_ref().map(generation).transpose()?;
            let is_due =
                live.is_none_or(|live| live.checkpoint.position <= claim.checkpoint.position);
            if is_due {
                self.delete(&lease, projection, &format!("<> {id}")).await?;
                let lasting = home.as_ref().map(|_| tables::lasting_home(schema, projection));
                if let Some((from, to)) =
                    home.as_ref().zip(lasting.as_ref()).filter(|(from, to)| from != to)
                {
                    lease
                        .batch_execute(&format!(
                            "ALTER SCHEMA {} RENAME TO {}",
                            quoted(from),
                            quoted(to)
                        ))
                        .await?;
                }
                let update = format!(
                    "UPDATE {schema}.generations SET live = true, home = $1 WHERE id = {id}"
                );
                lease.execute_typed(&update, &[(&lasting, Type::TEXT)]).await?;
            }
            lease.commit().await.map(|()| is_due)
        };
        self.database.once(promote).await
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        let discard = |mut lease: Lease| async move {
            self.begin(&mut lease, projection).await?;
            self.delete(&lease, projection, &format!("= {generation}")).await?;
            lease.commit().await
        };
        self.database.retrying(discard).await
    }
}
