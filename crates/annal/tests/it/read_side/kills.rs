//! Consumers in processes that are killed.

use annal::{Access, Selection, SqliteSink, sink::Sink};

use super::*;

async fn run_stock_for_ever(folder: &Path) {
    let store = Store::open_for(folder, Access::Read).await.unwrap();
    let _stock = store.view::<Stock>().await.unwrap();
    std::future::pending::<()>().await;
}

#[tokio::test]
async fn a_hundred_in_and_ninety_five_out_show_five_however_often_the_projector_is_killed() {
    if let Some(folder) = folder_if_child() {
        return run_stock_for_ever(&folder).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let sink = SqliteSink::beside(&store, "stock").await.unwrap();
    let mut events = (0..195).map(|index| match index < 100 {
        true => received("item-1", 1),
        false => annal::encode("item-1", &StockEvent::Shipped { units: 1 }).unwrap(),
    });
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..7 {
        let _projector = ChildTest::spawn(folder.path());
        let first = store.append(events.next().unwrap()).await.unwrap().position;
        let reached =
            async || sink.live("stock").await.unwrap().map(|live| live.checkpoint.position);
        eventually(async || reached().await == Some(first)).await;
        for event in events.by_ref().take(random.usize(5..25)) {
            store.append(event).await.unwrap();
            std::thread::sleep(Duration::from_micros(random.u64(..1500)));
        }
    }
    store.append(Append::new(events)).await.unwrap();

    // The last lease has most of its ten seconds left.
    let stock = store.view::<Stock>().await.unwrap().timeout(Duration::from_secs(5));
    let rows = stock.at_least(195).list(Selection::all()).await.unwrap();
    assert_eq!(rows, [("item-1".to_owned(), Stock { units: 5, events: 195, gone: false })]);
    assert_eq!(store.head().await.unwrap().position, 195, "consumers add no events");
}

const MANY: u64 = 100_000;

/// Counts events. A child is slow at it, so that it is always part-way through a batch.
#[derive(Default, Serialize, Deserialize)]
struct Count(u64);

impl KeyedView for Count {
    type Event = StockEvent;
    const NAME: &str = "count";

    fn query() -> impl Into<Query> {
        Query::all()
    }

    fn apply(&mut self, _: &StockEvent, stored: Event<'_>) {
        self.0 += 1;
        if folder_if_child().is_none() {
            assert!(stored.position() > 1, "it must resume rather than begin again");
        } else if stored.position().is_multiple_of(100) {
            std::thread::sleep(Duration::from_millis(15));
        }
    }
}

#[tokio::test]
async fn a_count_that_is_killed_mid_batch_just_after_a_renewal_resumes_and_is_exact() {
    if let Some(folder) = folder_if_child() {
        let store = Store::open_for(folder, Access::Read).await.unwrap();
        return store.view::<Count>().await.unwrap().catch_up().await.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    for _ in 0..MANY / 1000 {
        store.append(Append::new((0..1000).map(|_| received("item-1", 1)))).await.unwrap();
    }
    let child = ChildTest::spawn(folder.path());
    // Progress is reported by renewing the lease.
    let reported = async || store.consumers().status("count").await.ok()?.rebuilt_to;
    eventually(async || reported().await > Some(0)).await;
    drop(child);
    let status = store.consumers().status("count").await.unwrap();
    assert_eq!(status.state, ConsumerState::Stopped);
    assert!(status.rebuilt_to.is_some_and(|reached| reached > 0 && reached < MANY), "{status:?}");

    let view = store.view::<Count>().await.unwrap();
    view.catch_up().await.unwrap();
    assert_eq!(view.get("item-1").await.unwrap().unwrap().0, MANY);
}

const FATAL_STATUS: i32 = 75;

fn exit_at_five(stored: Event<'_>) -> bool {
    stored.position() == 5 && std::process::exit(FATAL_STATUS)
}

#[derive(Default, Serialize, Deserialize)]
struct Fatal;

impl KeyedView for Fatal {
    type Event = StockEvent;
    const NAME: &str = "fatal-view";

    fn query() -> impl Into<Query> {
        Query::all()
    }

    fn apply(&mut self, _: &StockEvent, stored: Event<'_>) {
        exit_at_five(stored);
    }
}

async fn run_fatal_consumers(folder: &Path) {
    let store = Store::open_for(folder, Access::Read).await.unwrap();
    let (outbox, start) = (Outbox::default(), Start::Beginning);
    let stock = store.view::<Stock>().await.unwrap();
    let bystander = outbox.fill(&store, reactor("bystander", start), |_| false).await;
    let mailer =
        outbox.fill(&store, reactor("fatal-mailer", start), |it| exit_at_five(it.event())).await;
    let view = store.view::<Fatal>().await.unwrap();
    Consumer::until_idle(&[&stock, &bystander, &mailer]).await.unwrap();
    view.catch_up().await.unwrap_err();
}

#[tokio::test]
async fn an_event_that_ends_the_process_is_named_after_a_few_deaths_and_others_go_on() {
    if let Some(folder) = folder_if_child() {
        return run_fatal_consumers(&folder).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    for index in 1..=8 {
        receive(&store, &format!("item-{index}"), 1).await;
    }
    let mut statuses = (0..20).map(|_| ChildTest::spawn(folder.path()).0.wait().unwrap().code());
    assert_eq!(statuses.find(|status| *status != Some(FATAL_STATUS)), Some(Some(0)));

    let listed = store.consumers().list().await.unwrap();
    let rows: Vec<_> =
        listed.iter().map(|it| (&*it.name, it.error.as_deref(), it.parked)).collect();
    let named = r#"version 1 of stream "item-5", at position 5: the process ended 3 times while it handled this event"#;
    let expected = [
        ("bystander", None, 0),
        ("fatal-mailer", Some(named), 1),
        ("fatal-view", Some(named), 0),
        ("stock", None, 0),
    ];
    assert_eq!(rows, expected);
    assert_eq!((listed[0].lag, listed[1].lag, listed[3].lag), (0, 0, 0));
}

/// Notes each delivery as a file named for its position and key. In a child, the handler of
/// position 5 never returns.
async fn start_mailer(store: &Store, folder: &Path) -> Consumer {
    let outbox = folder.join("outbox");
    std::fs::create_dir_all(&outbox).unwrap();
    let mail = move |_: StockEvent, delivery: Delivery| {
        let position = delivery.event().position();
        std::fs::write(outbox.join(format!("{position} {}", delivery.key())), "").unwrap();
        async move {
            if position == 5 && folder_if_child().is_some() {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    };
    reactor("mailer", Start::Beginning).start(store, mail).await.unwrap()
}

#[tokio::test]
async fn a_reactor_that_is_killed_mid_delivery_loses_nothing_and_repeats_under_the_same_key() {
    if let Some(folder) = folder_if_child() {
        let store = Store::open_for(&folder, Access::Read).await.unwrap();
        return start_mailer(&store, &folder).await.catch_up().await.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    for position in 1..=8 {
        receive(&store, &format!("item-{}", position % 2), 1).await;
    }
    let sent = || {
        let files = std::fs::read_dir(folder.path().join("outbox")).into_iter().flatten();
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let child = ChildTest::spawn(folder.path());
    // All but position 7, which waits behind 5.
    eventually(async || sent().len() == 7).await;
    drop(child);
    let interrupted = sent().remove(4);
    std::fs::remove_file(&interrupted).unwrap();

    start_mailer(&store, folder.path()).await.catch_up().await.unwrap();
    assert_eq!((sent().len(), &sent()[4]), (8, &interrupted));
}
