use annal::{CommandInfo, CommandWrapper, Metadata, Query, Receipt, Result};
use parking_lot::Mutex;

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
