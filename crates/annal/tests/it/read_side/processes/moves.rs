//! Processes in a store that was restored to an earlier position.

use annal::transfer::{Backup, Transfer};

use super::*;

async fn run_until_idle(store: &Store) {
    let presence = running(Start::Beginning, store).await;
    Consumer::until_idle(&[&presence]).await.unwrap();
    presence.shutdown().await;
}

#[tokio::test]
async fn a_process_whose_decisions_a_restore_cut_off_stops_until_it_is_reset() {
    let (old, new, folder) = (memory().await, memory().await, tempfile::tempdir().unwrap());
    let input = append(&old, [added(1, "ann")]).await;
    run_until_idle(&old).await;
    let backup = Backup::at(folder.path());
    backup.update(&old).await.unwrap();
    let restore = Transfer::restore(&backup, Some(input)).await.unwrap();
    let notices = restore.run(&new).await.unwrap().notices;
    assert!(notices.concat().contains("has lost what it decided"), "{notices:?}");

    let presence = running(Start::Beginning, &new).await;
    let error = presence.catch_up().await.unwrap_err().to_string();
    assert!(error.contains("history changed"), "{error}");
    new.consumers().reset("presence", Start::Beginning).await.unwrap();
    Consumer::until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(&new, "player-ann").await, ["MarkedOnline"]);
}
