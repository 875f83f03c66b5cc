//! A sink of the application's own, which fails.

use std::sync::atomic::{AtomicU32, Ordering};

use annal::{
    Checkpoint, Error, Result, Selection, SqliteSink,
    sink::{Claim, Generation, RowSink, Rows, Sink},
};
use async_trait::async_trait;

use super::*;

/// Of every three commits, it loses one, and the reply to another.
struct Lossy(SqliteSink, Arc<AtomicU32>);

#[async_trait]
impl Sink for Lossy {
    fn identity(&self) -> String {
        self.0.identity()
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        self.0.live(projection).await
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        self.0.claim(projection, edition, token).await
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        self.0.promote(claim).await
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        self.0.discard(projection, generation).await
    }
}

#[async_trait]
impl RowSink for Lossy {
    async fn index(&self, claim: &Claim, fields: &[&str]) -> Result<()> {
        self.0.index(claim, fields).await
    }

    async fn load(&self, claim: &Claim, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        self.0.load(claim, keys).await
    }

    async fn commit(
        &self,
        claim: &Claim,
        rows: Vec<(String, Option<String>)>,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let turn = self.1.fetch_add(1, Ordering::Relaxed) % 3;
        if turn > 0 {
            self.0.commit(claim, rows, checkpoint).await?;
        }
        if turn < 2 { Err(Error::unavailable("the connection was lost")) } else { Ok(()) }
    }

    async fn select(&self, projection: &str, selection: &Selection) -> Result<Option<Rows>> {
        self.0.select(projection, selection).await
    }
}

#[tokio::test]
async fn a_hundred_in_and_ninety_five_out_show_five_though_events_are_delivered_twice() {
    let (store, commits) = (memory().await, Arc::<AtomicU32>::default());
    let sink = Lossy(SqliteSink::memory().await.unwrap(), commits.clone());
    let stock = store.view_in::<Stock>(sink).await.unwrap();
    stock.wait_for(receive(&store, "item-1", 100).await).await.unwrap();
    for _ in 0..5 {
        let shipped = annal::encode("item-1", &StockEvent::Shipped { units: 19 }).unwrap();
        stock.wait_for(store.append(shipped).await.unwrap().position).await.unwrap();
    }
    let row = stock.get("item-1").await.unwrap();
    assert_eq!(row, Some(Stock { units: 5, events: 6, gone: false }));
    assert!(commits.load(Ordering::Relaxed) >= 9, "half of the events were delivered twice");
}
