//! An application with personal data in two read models, one of each kind that an erasure reaches.

use annal::{Event, KeyedView, Personal, Projection, Query, SqliteSink, Store, SubjectForgotten};
use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Event, Serialize, Deserialize)]
#[event(ignore_unknown_fields)]
pub struct Visited {
    #[event(personal)]
    name: Personal<String>,
}

/// A row of the view that an erasure rebuilds.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guest {
    pub name: Option<String>,
    pub visits: u64,
}

impl KeyedView for Guest {
    type Event = Visited;
    const NAME: &str = "guests";
    const VERSION: Option<u32> = Some(1);
    const INDEXES: &[&str] = &["name"];

    fn query() -> impl Into<Query> {
        Query::category("guest")
    }

    fn apply(&mut self, visited: &Visited, _: Event<'_>) {
        *self = Self { name: visited.name.known().cloned(), visits: self.visits + 1 };
    }
}

#[derive(Event, Serialize, Deserialize)]
#[event(ignore_unknown_fields)]
enum Contact {
    Visited {
        #[event(personal)]
        name: Personal<String>,
    },
    SubjectForgotten {
        subject: String,
    },
}

/// The projection that is told of erasures. It is kept only beside an embedded store.
pub const NAMES: &str = "names";

/// Runs the read models until they have done all that is asked of them.
pub async fn run(location: &str) -> Result<()> {
    let store = Store::open(location).await?;
    // So that a rebuild makes many commits, as a large one does.
    store.set_cache_bytes(64 << 10);
    let guests = store.view::<Guest>().await?;
    if store.directory().is_some() {
        let (query, sink) = (
            Query::category("guest").or(SubjectForgotten::query()),
            SqliteSink::beside(&store, NAMES).await?,
        );
        let schema = "CREATE TABLE names (subject TEXT PRIMARY KEY, name TEXT)";
        let projection = Projection::new(NAMES, query).version(1);
        let names =
            projection.start_sqlite(&store, &sink, schema, |sql, event: Contact, stored| {
                match event {
                    Contact::Visited { name } => sql.execute(
                        "REPLACE INTO names VALUES (?, ?)",
                        (stored.stream(), name.known()),
                    )?,
                    Contact::SubjectForgotten { subject } => {
                        sql.execute("DELETE FROM names WHERE subject = ?", [subject])?
                    }
                };
                Ok(())
            });
        let names = names.await?;
        names.catch_up().await?;
        names.shutdown().await;
    }
    guests.catch_up().await?;
    Ok(store.close().await?)
}
