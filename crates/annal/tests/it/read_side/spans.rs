//! A correlation id on its way from a command, through a reactor, to a group's worker.

use std::fmt::Debug;

use annal::{Aggregate, Metadata};
use tracing::{
    field::Field,
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use super::*;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Item;

impl Aggregate for Item {
    type Event = StockEvent;
    const CATEGORY: &str = "item";

    fn apply(&mut self, _: &StockEvent) {}
}

/// Writes down each span that has a correlation id.
#[derive(Clone, Default)]
struct Correlated(Arc<Mutex<Vec<(Id, String)>>>);

impl<S: tracing::Subscriber> Layer<S> for Correlated {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        span.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "correlation_id" {
                let line = format!("{} {value:?}", span.metadata().name());
                self.0.lock().unwrap().push((id.clone(), line));
            }
        });
    }
}

#[tokio::test]
async fn spans_follow_a_correlation_id_from_a_command_through_a_reactor_to_a_worker() {
    let spans = Correlated::default();
    let _listening =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(spans.clone()));
    let store = memory().await;
    let receive_one = |store: &Store, id, metadata| {
        let decision = |_: &Item| Ok(vec![StockEvent::Received { units: 1 }]);
        store.aggregate::<Item>().decide(id, decision).metadata(metadata).into_future()
    };
    let inside = store.clone();
    let restock = move |_: StockEvent, delivery: Delivery| {
        let command = receive_one(&inside, 2, delivery.metadata());
        async move { Ok(command.await.map(drop)?) }
    };
    let on_stream = |stream| Reactor::new(stream, Query::stream(stream), Start::Now);
    let _restocker = on_stream("item-1").start(&store, restock).await.unwrap();
    let packers = on_stream("item-2").start_group(&store).await.unwrap();

    receive_one(&store, 1, Metadata::default().correlated("c-1")).await.unwrap();
    let job = packers.next().await.unwrap();
    let (ids, lines): (Vec<_>, Vec<_>) = spans.0.lock().unwrap().iter().cloned().unzip();
    assert_eq!(lines, [r#"command "c-1""#, r#"react "c-1""#].repeat(2));
    assert_eq!(job.span().id().as_ref(), ids.last());
}
