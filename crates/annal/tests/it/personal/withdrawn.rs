//! The unfinished rows of a build that is withdrawn, and that read more than the one in service.

use annal::{Error, KeyedView, Projection, SqliteSink, encode, rusqlite::Connection};

use super::*;
use crate::read_side::eventually;

fn query_of(version: u32) -> Query {
    Query::category(if version == 2 { "account" } else { "till" }).into()
}

/// Version 2 takes in the name, and gets no further than the deposit.
#[derive(Default, Serialize, Deserialize)]
struct Owner<const VERSION: u32>(Personal<String>);

impl<const VERSION: u32> KeyedView for Owner<VERSION> {
    type Event = AccountEvent;
    const NAME: &str = "owners";
    const VERSION: Option<u32> = Some(VERSION);

    fn query() -> impl Into<Query> {
        query_of(VERSION)
    }

    fn apply(&mut self, event: &AccountEvent, _: annal::Event<'_>) {
        let AccountEvent::Opened { name, .. } = event else { panic!("not a deposit") };
        self.0 = name.clone();
    }
}

async fn store_in(folder: &Path) -> Result<Store> {
    let store = Store::open(folder).await?;
    store.append(encode("account-7", &opened(41, NAME))?).await?;
    store.append(encode("account-7", &AccountEvent::Deposited { cents: 1 })?).await?;
    Ok(store)
}

async fn behind(store: &Store) -> Vec<String> {
    store.forget("customer-41").await.unwrap().behind
}

#[tokio::test]
async fn the_build_in_service_deletes_them_at_an_erasure_or_when_it_next_starts() -> Result<()> {
    for is_running in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path()).await?;
        let mut old = store.view::<Owner<1>>().await?;
        old.catch_up().await?;
        let new = store.view::<Owner<2>>().await?;
        new.catch_up().await.unwrap_err();
        new.shutdown().await;
        assert!(!files_holding(folder.path(), NAME).is_empty());

        if !is_running {
            old.shutdown().await;
            assert_eq!(behind(&store).await, ["owners"]);
            old = store.view().await?;
            old.catch_up().await?;
        }
        eventually(async || behind(&store).await.is_empty()).await;
        assert_eq!(files_holding(folder.path(), NAME), [] as [PathBuf; 0]);
        old.catch_up().await?;
    }
    Ok(())
}

#[tokio::test]
async fn they_are_listed_while_their_build_runs_and_deleted_once_it_stops() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = store_in(folder.path()).await?;
    let database = SqliteSink::beside(&store, "owners").await?;
    let start = async |version| {
        let handler = |sql: &Connection, event: AccountEvent, _: annal::Event<'_>| {
            let AccountEvent::Opened { name, .. } = event else {
                return Err(Error::unavailable("it keeps trying").into());
            };
            sql.execute("INSERT INTO owners VALUES (?)", [name.known()])?;
            Ok(())
        };
        let projection = Projection::new("owners", query_of(version)).version(version);
        projection.start_sqlite(&store, &database, "CREATE TABLE owners (name TEXT)", handler).await
    };
    let old = start(1).await?;
    old.catch_up().await?;
    let (new, consumers) = (start(2).await?, store.consumers());
    eventually(async || consumers.status("owners").await.unwrap().rebuilt_to == Some(1)).await;

    store.forget("customer-41").await?;
    old.catch_up().await?;
    assert_eq!(behind(&store).await, ["owners"]);
    assert!(!files_holding(folder.path(), NAME).is_empty());

    new.shutdown().await;
    eventually(async || behind(&store).await.is_empty()).await;
    assert_eq!(files_holding(folder.path(), NAME), [] as [PathBuf; 0]);
    Ok(())
}

#[tokio::test]
async fn rows_from_a_former_query_are_listed_until_they_are_replaced() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    store.append(encode("account-7", &opened(41, NAME))?).await?;
    let former = store.view::<Owner<2>>().await?;
    former.catch_up().await?;
    former.shutdown().await;
    store.consumers().pause("owners").await?;
    store.view::<Owner<3>>().await?.shutdown().await;
    assert_eq!(behind(&store).await, ["owners"]);
    assert!(!files_holding(folder.path(), NAME).is_empty());

    store.consumers().resume("owners").await?;
    let _running = store.view::<Owner<3>>().await?;
    eventually(async || behind(&store).await.is_empty()).await;
    assert_eq!(files_holding(folder.path(), NAME), [] as [PathBuf; 0]);
    Ok(())
}
