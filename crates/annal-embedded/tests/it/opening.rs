//! What opening has to read from the log again is bounded in bytes, not only in events.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use annal_core::{Backend, NewEvent};
use annal_embedded::{Embedded, Options};

use crate::support::writer;

async fn append_three(store: &Embedded, size_bytes: usize) {
    for _ in 0..3 {
        store.append(NewEvent::new("scan", "Made", vec![0; size_bytes]).into()).await.unwrap();
    }
}

fn has_run_through(folder: &Path, position: u64) -> bool {
    folder.join(format!("index/{:015}-{position:015}.run", 1)).exists()
}

#[tokio::test]
async fn a_few_large_events_get_a_run_on_closing_and_small_ones_do_not() {
    let folder = tempfile::tempdir().unwrap();
    append_three(&Embedded::open(folder.path(), Options::default()).await.unwrap(), 100).await;
    assert_eq!(fs::read_dir(folder.path().join("index")).unwrap().count(), 0);
    append_three(&Embedded::open(folder.path(), Options::default()).await.unwrap(), 1 << 20).await;
    assert!(has_run_through(folder.path(), 6));
}

#[tokio::test]
async fn a_few_large_events_get_a_run_while_the_writer_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let store = writer(folder.path()).await.unwrap();
    append_three(&store, 20 << 10).await;
    let deadline = Instant::now() + Duration::from_secs(60);
    while !has_run_through(folder.path(), 2) {
        assert!(Instant::now() < deadline, "no run was written");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
