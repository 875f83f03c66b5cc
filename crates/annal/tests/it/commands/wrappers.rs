use std::fmt::Debug;

use annal::{CommandInfo, CommandWrapper, Metadata, Query, Receipt, Result};
use parking_lot::Mutex;
use tracing::{
    field::Field,
    span::{Attributes, Id, Record},
};

use super::*;

struct Log(Arc<Mutex<Vec<String>>>);

impl CommandWrapper for Log {
    fn after(&self, command: &CommandInfo, outcome: Result<&Receipt, &Error>) {
        let outcome = outcome.map_or_else(Error::to_string, |receipt| receipt.position.to_string());
        self.0.lock().push(format!(
            "{} {}: {outcome}",
            command.name().unwrap(),
            command.streams()[0]
        ));
    }
}

struct Rules;

impl CommandWrapper for Rules {
    fn before(&self, command: &mut CommandInfo) -> Result<(), Refusal> {
        command.metadata.get::<String>("user").ok_or("who are you?")?;
        command.metadata = command.metadata.clone().correlated("let-in");
        Ok(())
    }

    fn check(&self, _: &CommandInfo, events: &[NewEvent]) -> Result<(), Refusal> {
        let closes = events.iter().any(|event| event.event_type == "Closed");
        if closes { Err("not on Sundays".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn wrappers_authorise_validate_and_log_every_command() -> Result<()> {
    let (_, store, accounts) = bank();
    let (log, ann) = (Arc::default(), Metadata::default().with("user", "ann")?);
    store.wrap_commands(Log(Arc::clone(&log)));
    store.wrap_commands(Rules);
    let open = || accounts.decide(7, |_| Ok(vec![Opened])).named("open").key("k", &());
    open().metadata(ann.clone()).await?;
    refusal(open().await);
    refusal(accounts.decide(7, |_| Ok(vec![Closed])).named("close").metadata(ann).await);
    let expected = [
        "open account-7: 1",
        "open account-7: refused: who are you?",
        "close account-7: refused: not on Sundays",
    ];
    assert_eq!(*log.lock(), expected);
    let batch = store.read(Query::all()).next().await?.unwrap();
    assert_eq!(batch.len(), 1);
    assert_eq!(Metadata::of(batch.get(0).unwrap()).correlation_id().as_deref(), Some("let-in"));
    Ok(())
}

/// Writes down each span's fields, and whether a span is entered.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<(Vec<String>, i32)>>);

impl Spans {
    fn note(&self) -> impl tracing::field::Visit {
        |field: &Field, value: &dyn Debug| self.0.lock().0.push(format!("{field}={value:?}"))
    }
}

impl tracing::Subscriber for Spans {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        span.record(&mut self.note());
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut self.note());
    }
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {
        self.0.lock().1 += 1;
    }
    fn exit(&self, _: &Id) {
        self.0.lock().1 -= 1;
    }
}

#[tokio::test]
async fn a_decision_runs_in_a_span_that_carries_the_correlation_id() -> Result<()> {
    let (spans, (_, _, accounts)) = (Spans::default(), bank());
    let _listening = tracing::subscriber::set_default(spans.clone());
    let inside = spans.clone();
    let command = accounts.decide(7, move |_| {
        assert!(inside.0.lock().1 > 0);
        Ok(vec![Opened])
    });
    command.named("open").metadata(Metadata::default().correlated("c-1")).await?;
    let expected = r#"command="open" streams="account-7" correlation_id="c-1" position=1"#;
    assert_eq!(spans.0.lock().0.join(" "), expected);
    Ok(())
}
