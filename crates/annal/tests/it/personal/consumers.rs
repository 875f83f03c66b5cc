use std::{sync::Arc, time::Duration};

use annal::{
    Append, Consumer, Delivery, HandlerError, KeyedView, Projection, QueryItem, Reactor, Selection,
    SqliteSink, SqliteView, Start, SubjectForgotten, encode,
    proof::SigningKey,
    rusqlite::{Connection, params},
};
use tokio::sync::{Notify, mpsc};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

impl KeyedView for Account {
    type Event = AccountEvent;
    const NAME: &str = "accounts";
    const VERSION: Option<u32> = Some(1);
    const INDEXES: &[&str] = &["owner"];

    fn query() -> impl Into<Query> {
        Query::category("account")
    }

    fn apply(&mut self, event: &AccountEvent, _: annal::Event<'_>) {
        Aggregate::apply(self, event);
    }
}

#[derive(Event, Serialize, Deserialize)]
pub(super) enum Told {
    Opened {
        customer: u32,
        #[event(personal = "customer-{customer}")]
        name: Personal<String>,
    },
    SubjectForgotten {
        subject: String,
    },
}

fn openings() -> QueryItem {
    Query::types(["Opened"])
}

async fn start_names(store: &Store, name: &str, query: impl Into<Query>) -> Result<SqliteView> {
    let handler = |sql: &Connection, event: Told, _: annal::Event<'_>| {
        match event {
            Told::Opened { customer, name } => sql.execute(
                "REPLACE INTO names VALUES (?, ?)",
                params![format!("customer-{customer}"), name.known()],
            ),
            Told::SubjectForgotten { subject } => {
                sql.execute("UPDATE names SET name = 'erased' WHERE subject = ?", [subject])
            }
        }?;
        Ok(())
    };
    let database = SqliteSink::beside(store, name).await?;
    let schema =
        "CREATE TABLE names (subject TEXT PRIMARY KEY, name TEXT); CREATE INDEX n ON names (name)";
    let projection = Projection::new(name, query).version(1);
    Ok(projection.start_sqlite(store, &database, schema, handler).await?.timeout(PATIENCE))
}

async fn name_in(view: &SqliteView) -> Result<Option<String>> {
    let select = "SELECT name FROM names WHERE subject = 'customer-41'";
    view.read(|sql| sql.query_row(select, [], |row| row.get(0))).await
}

#[tokio::test]
async fn a_forgotten_name_is_gone_from_every_byte_and_balances_versions_and_seals_stay()
-> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    let view = store.view::<Account>().await?.timeout(PATIENCE);
    let refolded = start_names(&store, "refolded", openings()).await?;
    let told = start_names(&store, "told", openings().or(SubjectForgotten::query())).await?;
    let accounts = store.aggregate::<Account>();
    accounts.decide(7, |_| Ok(vec![opened(41, NAME)])).key("open-7", NAME).await?;
    for customer in 100..125 {
        accounts.decide(7, |_| Ok(vec![AccountEvent::Deposited { cents: 4 }])).await?;
        accounts.decide(customer, move |_| Ok(vec![opened(customer, "Bob Stays")])).await?;
    }
    Consumer::until_idle(&[&view, &refolded, &told]).await?;
    assert_eq!(view.get("account-7").await?.unwrap().owner, NAME.into());
    let (key, log) = (
        stored_key(&store, "customer-41").await?,
        store.read(Query::all()).encrypted().collect().await?,
    );
    assert!(files_holding(folder.path(), NAME).len() >= 3);
    assert_eq!(files_holding(folder.path(), &key).len(), 1);
    let seal = store.seal(&SigningKey::generate()?).await?;

    store.forget("customer-41").await?;
    store.verify_seal(&seal).await?;
    store.prove(1, &seal).await?.verify(&seal.public_key)?;
    let expected = Account { owner: Personal::Forgotten, cents: 100 };
    assert_eq!(view.get("account-7").await?.as_ref(), Some(&expected));
    assert_eq!(name_in(&refolded).await?, None);
    assert_eq!(name_in(&told).await?.as_deref(), Some("erased"));
    let loaded = accounts.load(7).await?.unwrap();
    assert_eq!((&*loaded.state, loaded.version), (&expected, 26));
    assert_eq!(view.get("account-100").await?.unwrap().owner, "Bob Stays".into());
    assert_eq!(store.read(Query::all()).encrypted().collect().await?, log);

    Consumer::until_idle(&[&view, &refolded, &told]).await?;
    assert!(store.forget("customer-41").await?.behind.is_empty());
    for secret in [NAME, "Quixotic", &key] {
        assert_eq!(files_holding(folder.path(), secret), [] as [PathBuf; 0]);
    }
    assert!(store.verify().await?.damage.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_view_that_was_stopped_is_listed_and_answers_only_once_it_has_refolded() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    store
        .append(Append::new([encode("account-7", &opened(41, NAME))?, named("bob", "Bob")]))
        .await?;
    let view = store.view::<Account>().await?;
    view.catch_up().await?;
    view.shutdown().await;

    assert!(store.forget("bob").await?.behind.is_empty());
    assert_eq!(view.get("account-7").await?.unwrap().owner, NAME.into());
    assert_eq!(store.forget("customer-41").await?.behind, ["accounts"]);
    let error = view.list(Selection::all()).await.unwrap_err();
    assert!(error.to_string().contains("has yet to erase"), "{error}");

    let view = store.view::<Account>().await?.timeout(PATIENCE);
    assert_eq!(view.get("account-7").await?.unwrap().owner, Personal::Forgotten);
    assert_eq!(files_holding(folder.path(), NAME), [] as [PathBuf; 0]);
    Ok(())
}

#[tokio::test]
async fn a_reactor_is_told_and_its_retry_gets_no_erased_value() -> Result<()> {
    let store = Store::open("memory:").await?;
    let ((sender, mut seen), go_on) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
    let waiting = go_on.clone();
    let handler = move |event: Told, delivery: Delivery| {
        let (sender, waiting) = (sender.clone(), waiting.clone());
        async move {
            match event {
                Told::SubjectForgotten { subject } => sender.send(subject)?,
                Told::Opened { name, .. } => {
                    sender.send(name.known().cloned().unwrap_or("nobody".into()))?;
                    if delivery.attempt() == 1 {
                        waiting.notified().await;
                        return Err("the server is down".into());
                    }
                }
            }
            Ok(())
        }
    };
    let reactor = Reactor::new("crm", openings(), Start::Beginning).start(&store, handler).await?;
    store.append(encode("account-7", &opened(41, NAME))?).await?;
    assert_eq!(seen.recv().await.unwrap(), NAME);
    assert_eq!(store.forget("customer-41").await?.behind, ["crm"]);
    assert_eq!(seen.recv().await.unwrap(), "customer-41");
    go_on.notify_one();
    assert_eq!(seen.recv().await.unwrap(), "nobody");
    reactor.catch_up().await?;
    assert!(store.forget("customer-41").await?.behind.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_parked_event_keeps_nothing_personal() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    store.append(encode("account-7", &opened(41, NAME))?).await?;
    let handler = async |event: AccountEvent, _: Delivery| {
        let AccountEvent::Opened { name: Personal::Known(name), .. } = event else { return Ok(()) };
        Err(HandlerError::permanent(format!("cannot greet {}", name.to_uppercase())))
    };
    let reactor = Reactor::new("mail", openings(), Start::Beginning).start(&store, handler).await?;
    reactor.catch_up().await?;
    let parked = store.consumers().parked("mail").await?;
    assert!(parked[0].cause.contains("withheld"), "{parked:?}");
    assert_eq!(files_holding(folder.path(), NAME.to_uppercase()), [] as [PathBuf; 0]);
    Ok(())
}
