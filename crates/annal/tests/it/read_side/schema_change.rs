//! Consumers of events that have changed, and of builds that overlap.

use std::{fs, io::Write};

use annal::{
    Access, Aggregate, Error, Process, ProcessManager, Projection, SqliteSink, Timestamp,
    schema::Upcasters,
};

use super::*;

#[derive(Debug, Event, Serialize, Deserialize)]
#[event(upcasters = earlier)]
enum Movement {
    Received { units: i64 },
    Shipped { units: i64 },
}

#[derive(Event, Serialize, Deserialize)]
struct Swapped {
    arrived: [i64; 2],
    left: i64,
}

fn earlier() -> Upcasters {
    Upcasters::new().rename(("Arrived", 1), ("Received", 1)).discard(("Viewed", 1)).split(
        |old: Swapped| {
            let arrived = old.arrived.map(|units| Movement::Received { units });
            Ok(arrived.into_iter().chain([Movement::Shipped { units: old.left }]).collect())
        },
    )
}

impl Movement {
    fn units(&self) -> i64 {
        let (Self::Received { units } | Self::Shipped { units }) = self;
        *units
    }
}

fn swapped() -> NewEvent {
    annal::encode("item-1", &Swapped { arrived: [1, 2], left: 3 }).unwrap()
}

fn arrived(units: i64) -> NewEvent {
    NewEvent::new("item-1", "Arrived", format!(r#"{{"units":{units}}}"#))
}

#[derive(Default, Serialize, Deserialize)]
struct Receipts(Vec<i64>);

impl KeyedView for Receipts {
    type Event = Movement;
    const NAME: &str = "receipts";

    fn query() -> impl Into<Query> {
        Query::types(["Received"])
    }

    fn apply(&mut self, event: &Movement, _: Event<'_>) {
        self.0.push(event.units());
    }
}

/// A reactor to one type, which notes the units of each event.
async fn note<E: annal::DomainEvent>(
    store: &Store,
    event_type: &str,
    notes: &Outbox,
    units: fn(&E) -> i64,
) -> Consumer {
    let notes = notes.0.clone();
    let handler = move |event: E, _| {
        notes.lock().unwrap().push(units(&event).unsigned_abs());
        std::future::ready(Ok(()))
    };
    let reactor = Reactor::new("notes", Query::types([event_type]), Start::Beginning);
    reactor.start(store, handler).await.unwrap()
}

#[tokio::test]
async fn every_consumer_by_type_gets_what_old_events_become() -> annal::Result<()> {
    let store = memory().await;
    store.append(Append::new([swapped(), arrived(4), received("item-1", 5)])).await?;

    let view = store.view::<Receipts>().await?;
    let notes = Outbox::default();
    let reactor = note(&store, "Received", &notes, Movement::units).await;
    let (database, schema) = (SqliteSink::memory().await?, "CREATE TABLE receipts (units INTEGER)");
    let sql = Projection::new("sql", Query::types(["Received"]))
        .start_sqlite(&store, &database, schema, |sql, event: Movement, _| {
            Ok(sql.execute("INSERT INTO receipts VALUES (?)", [event.units()]).map(drop)?)
        })
        .await?;
    Consumer::until_idle(&[&view, &reactor, &sql]).await?;

    assert_eq!(view.get("item-1").await?.unwrap().0, [1, 2, 4, 5]);
    assert_eq!(notes.sent(), [1, 2, 4, 5]);
    let list = "SELECT group_concat(units) FROM receipts";
    let rows: String = sql.read(|sql| sql.query_row(list, [], |row| row.get(0))).await?;
    assert_eq!(rows, "1,2,4,5");
    assert_eq!((view.check().await?.differing, sql.check().await?.differing), (0, 0));
    Ok(())
}

#[derive(Event, Serialize, Deserialize)]
struct Counted(i64);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Count(Vec<i64>);

impl Aggregate for Count {
    type Event = Counted;
    const CATEGORY: &str = "count";

    fn apply(&mut self, Counted(units): &Counted) {
        self.0.push(*units);
    }
}

impl Process for Count {
    type Input = Movement;
    type Outcome = ();
    const ABOUT: &str = "item";

    fn query() -> impl Into<Query> {
        Query::types(["Received", "Viewed"])
    }

    fn on_input(&self, input: &Movement, _: Timestamp) -> Vec<Counted> {
        vec![Counted(input.units())]
    }
}

#[tokio::test]
async fn a_process_gets_what_old_events_become_and_parks_none_that_is_dropped() -> annal::Result<()>
{
    let (store, dropped) = (memory().await, NewEvent::new("page-1", "Viewed", "{}"));
    store.append(Append::new([swapped(), dropped, arrived(4), received("item-1", 5)])).await?;
    let manager = ProcessManager::<Count>::new("counts", Start::Beginning);
    Consumer::until_idle(&[&manager.start(&store, async |_, _| Ok(None)).await?]).await?;

    assert_eq!(store.aggregate::<Count>().load(1).await?.unwrap().state.0, [1, 2, 4, 5]);
    assert_eq!(store.consumers().status("counts").await?.parked, 0);
    Ok(())
}

/// A child leaves a file, and waits to be killed.
fn hang_in_child(file: &str) {
    if let Some(folder) = folder_if_child() {
        fs::write(folder.join(file), "").unwrap();
        std::thread::sleep(Duration::from_secs(60));
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Parts(Vec<i64>);

impl KeyedView for Parts {
    type Event = Movement;
    const NAME: &str = "parts";

    fn query() -> impl Into<Query> {
        Query::category("item")
    }

    fn apply(&mut self, event: &Movement, _: Event<'_>) {
        if event.units() == 2 {
            hang_in_child("view-is-between-parts");
        }
        self.0.push(event.units());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_kill_between_the_parts_of_a_split_loses_none_of_them() {
    let start = async |store: &Store, folder: &Path| {
        let outbox = folder.join("outbox");
        let handler = move |event: Movement, delivery: Delivery| {
            let outbox = outbox.clone();
            async move {
                if event.units() == 2 {
                    tokio::task::spawn_blocking(|| hang_in_child("reactor-is-between-parts"))
                        .await?;
                }
                let mut outbox = fs::File::options().create(true).append(true).open(outbox)?;
                Ok(writeln!(outbox, "{} {}", event.units(), delivery.key())?)
            }
        };
        let reactor = reactor("sender", Start::Beginning).start(store, handler).await.unwrap();
        eventually(async || folder.join("outbox").exists()).await;
        let view = store.view::<Parts>().await.unwrap();
        Consumer::until_idle(&[&reactor, &view]).await.unwrap();
        view
    };
    if let Some(folder) = folder_if_child() {
        let store = Store::open_for(&*folder, Access::Read).await.unwrap();
        return drop(start(&store, &folder).await);
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let store = Store::open(folder).await.unwrap();
    store.append(swapped()).await.unwrap();
    let child = ChildTest::spawn(folder);
    for file in ["view-is-between-parts", "reactor-is-between-parts"] {
        eventually(async || folder.join(file).exists()).await;
    }
    drop(child);

    let view = start(&store, folder).await;
    assert_eq!(view.get("item-1").await.unwrap().unwrap().0, [1, 2, 3]);
    let outbox = fs::read_to_string(folder.join("outbox")).unwrap();
    let (units, mut keys): (Vec<_>, Vec<_>) =
        outbox.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!(units, ["1", "1", "2", "3"]);
    keys.dedup();
    assert_eq!(keys.len(), 3, "a part has a key of its own, and keeps it when it is repeated");
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Withdrawn")]
struct OldWithdrawal {
    cents: i64,
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Withdrawn")]
struct NewWithdrawal {
    cents: i64,
    fee: Option<i64>,
}

/// An account, and a view of it, as one build has them.
macro_rules! spent {
    ($name:ident, $event:ty, $cost:expr) => {
        #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
        struct $name(i64);

        impl Aggregate for $name {
            type Event = $event;
            const CATEGORY: &str = "account";

            fn apply(&mut self, event: &$event) {
                self.0 += $cost(event);
            }
        }

        impl KeyedView for $name {
            type Event = $event;
            const NAME: &str = "spent";
            const VERSION: Option<u32> = Some(1);

            fn query() -> impl Into<Query> {
                Query::category("account")
            }

            fn apply(&mut self, event: &$event, _: Event<'_>) {
                Aggregate::apply(self, event);
            }
        }
    };
}

fn old_cost(withdrawal: &OldWithdrawal) -> i64 {
    withdrawal.cents
}

fn new_cost(withdrawal: &NewWithdrawal) -> i64 {
    withdrawal.cents + withdrawal.fee.unwrap_or(0)
}

spent!(OldSpent, OldWithdrawal, old_cost);
spent!(NewSpent, NewWithdrawal, new_cost);

#[tokio::test]
async fn an_old_build_stops_at_a_new_field_and_hands_its_consumers_over() -> annal::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let old = Store::open(folder.path()).await?;
    let new = Store::on(old.backend().clone());
    let database = SqliteSink::beside(&old, "spent").await?;
    let (old_notes, new_notes) = (Outbox::default(), Outbox::default());
    let old_view = old.view_in::<OldSpent>(database.clone()).await?;
    let old_reactor = note(&old, "Withdrawn", &old_notes, old_cost).await;
    let (old_accounts, new_accounts) = (old.aggregate::<OldSpent>(), new.aggregate::<NewSpent>());
    let old_withdrawal = || old_accounts.decide(7, |_| Ok(vec![OldWithdrawal { cents: 100 }]));
    old_withdrawal().await?;
    Consumer::until_idle(&[&old_view, &old_reactor]).await?;

    new_accounts.decide(7, |_| Ok(vec![NewWithdrawal { cents: 200, fee: Some(5) }])).await?;
    for refused in [old_withdrawal().await.err(), old_accounts.load(7).await.err()] {
        std::assert_matches!(refused, Some(Error::Unreadable { version: 2, .. }));
    }
    for consumer in [&*old_view, &old_reactor] {
        let error = consumer.catch_up().await.unwrap_err().to_string();
        assert!(error.contains(r#"unknown field "fee""#), "{error}");
    }
    assert_eq!(old_view.get("account-7").await?.unwrap().0, 100);

    // The old build still runs, and would keep renewing a lease that it had not given up.
    let new_view = new.view_in::<NewSpent>(database).await?;
    let new_reactor = note(&new, "Withdrawn", &new_notes, new_cost).await;
    new_reactor.wait_for(2).await?;
    assert_eq!(new_view.at_least(2).get("account-7").await?.unwrap().0, 305);
    assert_eq!(new_accounts.load(7).await?.unwrap().state.0, 305);
    assert_eq!((old_notes.sent(), new_notes.sent()), (vec![100], vec![205]));
    Ok(())
}

#[tokio::test]
async fn an_old_reactor_by_type_does_not_pass_over_a_type_that_was_renamed() -> annal::Result<()> {
    #[derive(Event, Serialize, Deserialize)]
    struct Arrived {
        units: i64,
    }
    let store = memory().await;
    let (old_notes, new_notes) = (Outbox::default(), Outbox::default());
    let start_old = async || note(&store, "Arrived", &old_notes, |it: &Arrived| it.units).await;
    let start_new =
        async || note(&elsewhere(&store), "Received", &new_notes, Movement::units).await;
    let old = start_old().await;
    store.append(arrived(1)).await?;
    old.catch_up().await?;

    start_new().await.shutdown().await;
    store.append(Append::new([received("item-1", 2), arrived(3)])).await?;
    let stops = async |old: &Consumer| {
        let error = old.catch_up().await.unwrap_err().to_string();
        assert!(error.contains(r#"unknown type "Received""#), "{error}");
    };
    stops(&old).await;
    old.shutdown().await;
    let restarted = start_old().await;
    stops(&restarted).await;

    start_new().await.wait_for(3).await?;
    assert_eq!((old_notes.sent(), new_notes.sent()), (vec![1], vec![2, 3]));
    Ok(())
}
