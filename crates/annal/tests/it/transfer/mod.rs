//! Backups, restores, copies and transforms.

mod backups;
mod copies;
mod erasures;
mod transforms;

use std::{collections::BTreeMap, path::Path};

use annal::{
    Access, Append, NewEvent, Store, SubjectKeys,
    proof::SigningKey,
    transfer::{Backup, Transfer},
};
use annal_core::{CellGuard, CellWrite, Durability::Durable, Key, KeyId, Secret};

use crate::proof::{grow, memory, stored};

async fn give_key(store: &Store, subject: &str) {
    let key = Key { id: KeyId(fastrand::u64(..)), rotation: 0, secret: Some(Secret(vec![7; 32])) };
    store.keys().put(&[SubjectKeys::new(subject, [key])]).await.unwrap();
}

async fn set_cells(store: &Store, cells: impl IntoIterator<Item = (String, Option<&str>)>) {
    let write = |(key, value): (String, Option<&str>)| CellWrite {
        key,
        guard: CellGuard::Any,
        value: value.map(Into::into),
    };
    store.backend().cells().write(Durable, cells.into_iter().map(write).collect()).await.unwrap();
}

/// The cells that the tests set.
async fn cells(store: &Store) -> BTreeMap<String, Vec<u8>> {
    let cells = store.backend().cells().list(Durable, "app/", "", 100_000).await.unwrap();
    cells.into_iter().map(|cell| (cell.key, cell.value)).collect()
}

async fn keys(store: &Store) -> Vec<SubjectKeys> {
    store.keys().list(None, 100_000).await.unwrap()
}

/// Gives a store events of every shape, a key and a cell.
async fn furnish(store: Store, events: u64, together: usize) -> Store {
    grow(&store, events, together).await;
    give_key(&store, "ann").await;
    set_cells(&store, [("app/token".to_owned(), Some("one"))]).await;
    store
}

async fn assert_same(one: &Store, other: &Store) {
    assert!(stored(one).await == stored(other).await, "the logs differ");
    assert_eq!(keys(one).await, keys(other).await);
    assert_eq!(cells(one).await, cells(other).await);
}

async fn restored(backup: &Backup, until: Option<u64>) -> annal::Result<Store> {
    let store = memory().await;
    Transfer::restore(backup, until).await?.run(&store).await?;
    Ok(store)
}

#[track_caller]
fn assert_refused<T>(outcome: annal::Result<T>, words: &str) {
    let message = outcome.err().expect("it was not refused").to_string();
    assert!(message.contains(words), "wanted {words:?} in {message:?}");
}

async fn fillable(folder: &Path) -> Store {
    Store::open_for(folder, Access::Fill).await.unwrap()
}
