//! What cannot be reached, or seen, from outside the crate.

use std::sync::Arc;

use annal_core::{Query, Result};
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Event, Store, Target};

#[derive(Event, Serialize, Deserialize)]
struct Wrote(String);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Page(String);

impl Aggregate for Page {
    type Event = Wrote;
    const CATEGORY: &str = "page";

    fn apply(&mut self, event: &Wrote) {
        self.0 += &event.0;
    }
}

async fn write(store: &Store, target: Target<Page>, text: &str) -> Result<String> {
    let text = text.to_owned();
    Ok(store.decide(target, move |_| Ok(vec![Wrote(text.clone())])).await?.state.0.clone())
}

#[tokio::test]
async fn state_cached_before_a_restore_is_noticed_even_at_the_same_version() -> Result<()> {
    let (original, restored) = (Store::open("memory:").await?, Store::open("memory:").await?);
    let page = |store: &Store| store.aggregate::<Page>().target(1);
    write(&original, page(&original), "lost").await?;
    write(&restored, page(&restored), "kept").await?;
    let foreign = page(&original).0.cached().unwrap();

    page(&restored).0.remember(&restored, &foreign);
    assert_eq!(restored.aggregate::<Page>().load(1).await?.unwrap().state.0, "kept");
    page(&restored).0.remember(&restored, &foreign);
    assert_eq!(write(&restored, page(&restored), "!").await?, "kept!");
    Ok(())
}

#[tokio::test]
async fn the_cache_lets_large_states_go() -> Result<()> {
    let store = Store::open("memory:").await?;
    let state = Arc::new(Page("x".repeat(1 << 20)));
    let folded = super::Folded { state, version: 1, folded_bytes: 1 << 20, ..Default::default() };
    for id in 0..80 {
        store.aggregate::<Page>().target(id).0.remember(&store, &folded);
    }
    let kept = Arc::strong_count(&folded.state) - 1;
    assert!((16..=64).contains(&kept), "{kept} states of 2 MiB each are kept");
    Ok(())
}

#[tokio::test]
async fn annals_own_streams_go_through_the_same_loop() -> Result<()> {
    let store = Store::open("memory:").await?;
    let own = |store: &Store| Target::in_stream(store, "$process-1".to_owned());
    write(&store, own(&store), "a").await?;
    let restarted = Store::on(store.backend().clone());
    assert_eq!(write(&restarted, own(&restarted), "b").await?, "ab");
    assert!(store.read(Query::all()).collect().await?.is_empty());
    Ok(())
}
