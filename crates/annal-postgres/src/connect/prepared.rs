//! Statements that stay prepared on a connection which has a server session to itself.
//!
//! Behind a pooler, a statement's name may be unknown to the next session, or mean another client's
//! statement there. Poolers are detected, but no write rests on that: each statement runs only if it
//! is given the random number in its text, and the first sign of a pooler ends all preparing.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use foldhash::HashMap;
use tokio_postgres::{
    Client, Row, Statement,
    error::SqlState,
    types::{ToSql, Type},
};

use super::Parameter;
use crate::fault::{Fault, Outcome};

pub(super) struct Prepared {
    statements: HashMap<String, Statement>,
    token: i64,
    /// Shared by a store's connections.
    is_pooled: Arc<AtomicBool>,
}

impl Prepared {
    pub fn new(is_pooled: Arc<AtomicBool>) -> Self {
        Self { statements: HashMap::default(), token: fastrand::i64(0..), is_pooled }
    }

    /// Runs a SELECT that gives one row and has no WHERE. The server runs a WITH that writes
    /// whatever follows it, so that must have `{guard}` among its own conditions.
    pub async fn call(
        &mut self,
        client: &Client,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Outcome<Row> {
        let signs = [
            SqlState::INVALID_SQL_STATEMENT_NAME,
            SqlState::DUPLICATE_PSTATEMENT,
            SqlState::PROTOCOL_VIOLATION,
        ];
        match self.try_call(client, sql, parameters).await {
            Ok(Some(row)) => Ok(row),
            Err(error) if error.code().is_none_or(|code| !signs.contains(code)) => {
                Err(error.into())
            }
            _ => {
                self.is_pooled.store(true, Ordering::Relaxed);
                Err(Fault::Passing("a prepared statement was lost, so none will be kept".into()))
            }
        }
    }

    async fn try_call(
        &mut self,
        client: &Client,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Option<Row>, tokio_postgres::Error> {
        let statement = match self.statements.get(sql) {
            Some(statement) => statement,
            None => {
                let types = parameters.iter().map(|(_, kind)| kind.clone()).chain([Type::INT8]);
                let guard = format!("${} = {}", parameters.len() + 1, self.token);
                let guarded = format!("{} WHERE {guard}", sql.replace("{guard}", &guard));
                let statement = client.prepare_typed(&guarded, &types.collect::<Vec<_>>()).await?;
                self.statements.entry(sql.to_owned()).or_insert(statement)
            }
        };
        let token: &(dyn ToSql + Sync) = &self.token;
        let values: Vec<_> = parameters.iter().map(|&(value, _)| value).chain([token]).collect();
        client.query_opt(statement, &values).await
    }
}

#[cfg(test)]
mod tests {
    use annal_test_servers::Server;

    use super::*;
    use crate::connect::{Connector, Settings};

    #[tokio::test]
    async fn a_statement_that_is_lost_or_is_another_clients_runs_nothing_and_ends_preparing() {
        let server = Server::start();
        server.sql("CREATE SEQUENCE calls; GRANT ALL ON calls TO PUBLIC");
        let (call, by) = ("SELECT nextval('calls') + $1", [(&0_i64 as _, Type::INT8)]);
        let kept = "SELECT name, statement FROM pg_prepared_statements";
        for (is_replaced, calls) in [(false, 1), (true, 3)] {
            let connector =
                Arc::new(Connector::new(&Settings::parse(&server.url()).unwrap(), true).unwrap());
            let mut connection = connector.connect().await.unwrap();
            assert_eq!(connection.call(call, &by).await.unwrap().get::<_, i64>(0), calls);

            let name: String = connection.query_typed_one(kept, &[]).await.unwrap().get(0);
            connection.batch_execute("DEALLOCATE ALL").await.unwrap();
            if is_replaced {
                let other = format!("PREPARE {name} (bigint, bigint) AS {call} WHERE $2 = 7");
                connection.batch_execute(&other).await.unwrap();
            }
            std::assert_matches!(connection.call(call, &by).await, Err(Fault::Passing(_)));

            let mut next = connector.connect().await.unwrap();
            assert_eq!(next.call(call, &by).await.unwrap().get::<_, i64>(0), calls + 1);
            assert!(next.query_typed(kept, &[]).await.unwrap().is_empty());
        }
    }
}
