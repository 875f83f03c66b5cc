//! The key store.

use std::collections::{BTreeMap, HashSet};

use tokio::task::JoinSet;

use super::conflict;
use crate::{Durability, Key, KeyId, Keys, Secret, SubjectKeys, conformance::Subject, limits};

fn key(id: u64, rotation: u32) -> Key {
    Key { id: KeyId(id), rotation, secret: Some(Secret(vec![id as u8, rotation as u8, 0, 255])) }
}

fn tombstone(id: u64) -> Key {
    Key { secret: None, ..key(id, 0) }
}

fn keys(store: &Subject) -> Keys {
    Keys::new(store.keys())
}

async fn create(keys: &Keys, subject: &str, id: u64) -> Vec<Key> {
    keys.create(&BTreeMap::from([(subject, key(id, 0))])).await.unwrap().remove(0).keys
}

pub async fn a_key_is_made_once_and_lasts_apart_from_the_cells(mut store: Subject) {
    let longest = "é".repeat(limits::NAME_BYTES / 2);
    assert_eq!(create(&keys(&store), "ann", 1).await, [key(1, 0)]);
    assert_eq!(create(&keys(&store), "ann", 2).await, [key(1, 0)]);
    create(&keys(&store), &longest, 3).await;
    store.restart().await;
    let found = keys(&store).get(&[&longest, "Ann", "ann", "ann"]).await.unwrap();
    let found: Vec<_> = found.into_iter().map(|record| record.keys).collect();
    assert_eq!(found, [vec![key(3, 0)], vec![], vec![key(1, 0)], vec![key(1, 0)]]);
    assert_eq!(store.cells().list(Durability::Durable, "", "", 9).await.unwrap(), []);
    assert_eq!(store.length().await, 0);
}

pub async fn writers_that_race_to_make_a_key_all_get_the_same(store: Subject) {
    let mut writers = JoinSet::new();
    for id in 0..12 {
        let keys = keys(&store);
        writers.spawn(async move { create(&keys, "ann", id).await });
    }
    let made: HashSet<_> = writers.join_all().await.concat().iter().map(|key| key.id).collect();
    assert_eq!(made.len(), 1);
}

pub async fn a_destroyed_key_leaves_a_tombstone_and_a_request_to_record_it(mut store: Subject) {
    assert_eq!(keys(&store).destroy("nobody").await.unwrap().keys, []);
    create(&keys(&store), "ann", 1).await;
    assert_eq!(keys(&store).destroy("ann").await.unwrap().keys, [tombstone(1)]);
    store.restart().await;
    let keys = keys(&store);
    let first = keys.unrecorded(9).await.unwrap();
    assert_eq!((first.len(), first[0].subject.as_str(), first[0].key), (1, "ann", KeyId(1)));

    assert_eq!(create(&keys, "ann", 2).await, [tombstone(1), key(2, 0)]);
    keys.destroy("ann").await.unwrap();
    keys.recorded(&first[0]).await.unwrap();
    let second = keys.unrecorded(9).await.unwrap();
    assert_eq!(second[0].key, KeyId(2));
    keys.recorded(&second[0]).await.unwrap();
    assert_eq!(keys.unrecorded(9).await.unwrap(), []);
}

pub async fn putting_an_older_set_brings_no_destroyed_key_back(store: Subject) {
    let keys = keys(&store);
    let record = |subject, key| SubjectKeys::new(subject, [key]);
    let older = [record("a", key(1, 0)), record("b", key(2, 0)), record("é", key(3, 0))];
    keys.put(&older).await.unwrap();
    assert_eq!(keys.list(None, 2).await.unwrap(), older[..2]);
    assert_eq!(keys.list(Some("b"), 2).await.unwrap(), older[2..]);

    keys.destroy("a").await.unwrap();
    let newer = [record("a", tombstone(1)), record("b", tombstone(2)), record("é", key(3, 1))];
    keys.put(&newer[1..]).await.unwrap();
    keys.put(&older).await.unwrap();
    assert_eq!(keys.list(None, 9).await.unwrap(), newer);
}

pub async fn no_key_is_made_under_a_master_key_that_was_replaced(store: Subject) {
    let keys = keys(&store);
    let master = [SubjectKeys::new(SubjectKeys::MASTER, [key(0, 1)])];
    keys.put(&master).await.unwrap();
    conflict(keys.create(&BTreeMap::from([("ann", key(1, 0))])).await);
    assert_eq!(keys.list(None, 9).await.unwrap(), master);
    keys.create(&BTreeMap::from([("ann", key(1, 1)), ("bo", key(2, 1))])).await.unwrap();
}
