use std::collections::HashMap;

use annal::{
    Conflict, Loaded, Metadata, Problem, Query, Result, Stamp, Timestamp, Uuid, testkit::Fault,
};
use annal_core::{ManualClock, Memory};
use futures_util::future::join_all;

use super::*;

fn day(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn cents(loaded: Result<Option<Loaded<Account>>>) -> Option<i64> {
    loaded.unwrap().map(|loaded| loaded.state.cents)
}

#[tokio::test]
async fn state_is_a_fold_of_four_events() -> Result<()> {
    let (_, store, accounts) = bank();
    assert_eq!(accounts.load(7).await?, None);
    accounts.decide(7, |_| Ok(vec![Opened])).await?;
    let second = accounts.decide(7, deposit(250)).await?;
    accounts.decide(7, withdraw(100)).await?;
    let done = accounts.decide(7, deposit(40)).await?;
    assert_eq!((done.state.cents, done.version, done.position), (190, 4, 4));
    assert_eq!(done.events, [Deposited { cents: 40 }]);
    assert_eq!(cents(accounts.load(7).at_version(2).await), Some(250));
    assert_eq!(cents(accounts.load(7).at_position(second.position).await), Some(250));
    assert_eq!(cents(accounts.load(7).at_version(0).await), None);
    let ahead = accounts.load(7).at_version(5).await.unwrap_err();
    assert_eq!(ahead.to_string(), r#"version: "account-7" is only at version 4, not 5"#);

    assert_eq!(refusal(accounts.decide(7, withdraw(500)).await), "only 190 left");
    assert_eq!(standing(&store, "7").await, (4, 190));
    let closed = accounts.decide(7, |_| Ok(vec![Closed])).await?;
    assert_eq!(*closed.state, Account { open: false, cents: 190 });

    store.append(NewEvent::new("account-7", "Frozen", "{}")).await?;
    std::assert_matches!(accounts.load(7).await, Err(Error::Unreadable { version: 6, .. }));
    let decided = accounts.decide(7, deposit(1)).await;
    std::assert_matches!(decided, Err(Error::Unreadable { version: 6, .. }));
    Ok(())
}

#[tokio::test]
async fn commenting_on_a_closed_ticket_reopens_it_in_the_same_append() -> Result<()> {
    #[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
    enum TicketEvent {
        Closed,
        Reopened,
        Commented(String),
    }
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Ticket {
        closed: bool,
    }
    impl Aggregate for Ticket {
        type Event = TicketEvent;
        const CATEGORY: &str = "ticket";
        fn apply(&mut self, event: &TicketEvent) {
            self.closed = *event == TicketEvent::Closed;
        }
    }

    let (_, store, _) = bank();
    let tickets = store.aggregate::<Ticket>();
    tickets.decide(1, |_| Ok(vec![TicketEvent::Closed])).await?;
    let comment = |ticket: &Ticket| {
        let reopened = ticket.closed.then_some(TicketEvent::Reopened);
        Ok(reopened.into_iter().chain([TicketEvent::Commented("Again".into())]).collect())
    };
    let done = tickets.decide(1, comment).await?;
    assert_eq!(done.events, [TicketEvent::Reopened, TicketEvent::Commented("Again".into())]);
    let events = store.read(Query::all()).after(1).collect().await?;
    assert_eq!(events.iter().map(|event| event.ends_append).collect::<Vec<_>>(), [false, true]);
    Ok(())
}

#[tokio::test]
async fn of_two_withdrawals_from_one_version_the_second_is_refused_on_the_new_balance() {
    let (_, store, accounts) = bank();
    accounts.decide(7, |_| Ok(vec![Deposited { cents: 20 }; 5])).await.unwrap();
    let other = elsewhere(&store).aggregate::<Account>();
    assert_eq!(other.load(7).await.unwrap().unwrap().version, 5);
    let (first, second) =
        tokio::join!(accounts.decide(7, withdraw(70)), other.decide(7, withdraw(70)));
    let (won, lost) = if first.is_ok() { (first, second) } else { (second, first) };
    assert_eq!((won.unwrap().version, refusal(lost).as_str()), (6, "only 30 left"));
    assert_eq!(standing(&store, "7").await, (6, 30));
}

/// The account's cents stand for a meetup's free places.
#[tokio::test]
async fn racing_bookings_are_decided_again_unless_retries_are_off() -> Result<()> {
    let (backend, store, meetups) = bank();
    meetups.decide(1, deposit(30)).await?;
    let book = || elsewhere(&store).aggregate::<Account>().decide(1, withdraw(10)).into_future();
    assert!(join_all([book(), book(), book()]).await.iter().all(Result::is_ok));
    assert_eq!(standing(&store, "1").await, (4, 0));

    let up_to_five = |meetup: &Account| Ok(vec![Withdrawn { cents: meetup.cents.min(5) }]);
    for id in ["2", "3"] {
        meetups.decide(id, |_| Ok(vec![Deposited { cents: 20 }, Withdrawn { cents: 15 }])).await?;
    }
    backend.inject([Fault::Race(stored("2", Withdrawn { cents: 1 }).into())]);
    assert_eq!(meetups.decide(2, up_to_five).await?.events, [Withdrawn { cents: 4 }]);
    backend.inject([Fault::Race(stored("3", Withdrawn { cents: 1 }).into())]);
    let lost = meetups.decide(3, up_to_five).retries(0).await;
    std::assert_matches!(lost, Err(Error::Conflict(Conflict::Version { actual: 3, .. })));
    Ok(())
}

#[tokio::test]
async fn a_stale_cache_changes_no_answer() -> Result<()> {
    let (_, store, accounts) = bank();
    accounts.decide(7, deposit(1)).await?;
    for retries in [0, 1] {
        store.append(stored("7", Deposited { cents: 100 })).await?;
        assert_eq!(accounts.decide(7, withdraw(100)).retries(retries).await?.state.cents, 1);
    }
    store.append(stored("7", Deposited { cents: 100 })).await?;
    let nothing = accounts.decide(7, |_| Ok(vec![])).await?;
    assert_eq!((nothing.state.cents, nothing.version, nothing.position), (101, 6, 6));
    store.append(stored("7", Opened)).await?;
    assert_eq!(accounts.decide(7, deposit(1)).expect(7).await?.version, 8);
    let late = accounts.decide(7, deposit(1)).expect(7).await;
    std::assert_matches!(late, Err(Error::Conflict(Conflict::Version { actual: 8, .. })));
    Ok(())
}

#[tokio::test]
async fn a_retried_withdrawal_that_emptied_the_account_gets_its_first_answer() -> Result<()> {
    let (_, store, accounts) = bank();
    let request = |store: &Store, id: u32, cents: i64| {
        store.aggregate::<Account>().decide(id, withdraw(cents)).key("request-91", &cents).expect(1)
    };
    accounts.decide(7, deposit(70)).await?;
    refusal(request(&store, 7, 71).await);
    let mut first = request(&store, 7, 70).await?;
    assert!(!first.duplicate);
    first.duplicate = true;
    assert_eq!(request(&store, 7, 70).await?, first);
    accounts.decide(7, deposit(500)).await?;
    assert_eq!(request(&elsewhere(&store), 7, 70).await?, first);

    for reused in [request(&store, 7, 60).await, request(&store, 8, 70).await] {
        std::assert_matches!(reused, Err(Error::Invalid { problem: Problem::Reused, .. }));
    }
    assert_eq!(standing(&store, "7").await, (3, 500));
    Ok(())
}

#[tokio::test]
async fn a_request_that_is_a_map_is_the_same_in_any_order() -> Result<()> {
    let (_, _, accounts) = bank();
    for is_repeat in [false, true] {
        let request: HashMap<_, _> = (0..20).map(|number| (number, number)).collect();
        assert_eq!(accounts.decide(7, deposit(1)).key("k", &request).await?.duplicate, is_repeat);
    }
    Ok(())
}

#[tokio::test]
async fn a_back_dated_deposit_counts_only_once_it_is_known() -> Result<()> {
    let clock = Arc::new(ManualClock::new(day("2027-03-01")));
    let accounts = Store::on(Arc::new(Memory::with_clock(clock.clone()))).aggregate::<Account>();
    accounts.decide(7, deposit(100)).await?;
    clock.set(day("2027-04-02"));
    accounts.decide(7, deposit(5)).await?;
    clock.set(day("2027-04-10"));
    accounts.decide(7, deposit(20)).occurred_at(day("2027-03-28")).await?;

    let march = || accounts.load(7).occurred_by(day("2027-03-31"));
    assert_eq!(cents(march().recorded_by(day("2027-04-05")).await), Some(100));
    assert_eq!(cents(march().recorded_by(day("2027-04-11")).await), Some(120));
    assert_eq!(cents(march().at_version(2).await), Some(100));
    assert_eq!(cents(accounts.load(7).recorded_by(day("2027-04-05")).await), Some(105));
    assert_eq!(cents(accounts.load(7).occurred_by(day("2027-02-01")).await), None);
    assert_eq!(cents(accounts.load(7).await), Some(125));

    let tell_time = |_: &Account, now: Timestamp| Err(now.to_string().into());
    assert!(refusal(accounts.decide_with_time(7, tell_time).await).starts_with("2027-04-10"));
    let dated = accounts.decide_with_time(7, tell_time).occurred_at(day("2027-01-02"));
    assert!(refusal(dated.await).starts_with("2027-01-02"));
    Ok(())
}

#[tokio::test]
async fn a_state_that_looks_at_ids_and_times_is_the_one_a_replay_gives() -> Result<()> {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Audit(Vec<(Uuid, Timestamp)>);
    impl Aggregate for Audit {
        type Event = AccountEvent;
        const CATEGORY: &str = "account";
        fn apply(&mut self, _: &AccountEvent) {}
        fn apply_stamped(&mut self, _: &AccountEvent, stamp: &Stamp<'_>) {
            self.0.push((stamp.id(), stamp.occurred_at()));
        }
    }

    let (_, store, _) = bank();
    let audits = store.aggregate::<Audit>();
    // Each event tells what its decision saw of the one before.
    let last_time = |audit: &Audit| audit.0.last().map_or(0, |(_, time)| time.micros());
    let decide = |_| audits.decide(7, move |audit| Ok(vec![Deposited { cents: last_time(audit) }]));
    let answers = join_all((0..10).map(decide).map(IntoFuture::into_future)).await;
    let events = store.read(Query::all()).collect().await?;
    let truth: Vec<_> = events.iter().map(|event| (event.id(), event.recorded_at)).collect();
    for (index, done) in answers.into_iter().enumerate() {
        let done = done?;
        assert_eq!(done.state.0, truth[..=index]);
        assert_eq!(done.events, [Deposited { cents: last_time(&Audit(truth[..index].to_vec())) }]);
    }
    Ok(())
}

#[tokio::test]
async fn an_event_is_folded_as_it_will_be_read_or_not_stored() -> Result<()> {
    #[derive(Debug, Event, Serialize, Deserialize)]
    struct Weighed {
        grams: f64,
        #[serde(skip)]
        tare: f64,
    }
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Scale(f64);
    impl Aggregate for Scale {
        type Event = Weighed;
        const CATEGORY: &str = "scale";
        fn apply(&mut self, event: &Weighed) {
            assert!(event.grams >= 0.0, "negative weight");
            self.0 += event.grams - event.tare;
        }
    }

    let (_, store, _) = bank();
    let scales = store.aggregate::<Scale>();
    let weigh = |grams| scales.decide(1, move |_| Ok(vec![Weighed { grams, tare: 2.0 }]));
    assert_eq!(weigh(10.0).await?.state.0, 10.0);
    let error = weigh(f64::NAN).await.unwrap_err().to_string();
    assert!(error.starts_with("events[0].data: could not be read back"), "{error}");
    assert!(tokio::spawn(weigh(-1.0).into_future()).await.unwrap_err().is_panic());
    assert_eq!(store.head().await?.position, 1);

    store.append(NewEvent::new("scale-1", "Weighed", r#"{"grams":-1}"#)).await?;
    let error = scales.load(1).await.unwrap_err().to_string();
    assert!(error.contains("version 2") && error.ends_with("panicked: negative weight"), "{error}");
    Ok(())
}

#[tokio::test]
async fn metadata_goes_on_every_event() -> Result<()> {
    let (_, store, accounts) = bank();
    let metadata = Metadata::default().correlated("c").caused_by("m").with("user", 41)?;
    accounts.decide(7, |_| Ok(vec![Opened, Closed])).metadata(metadata).await?;
    let events = store.read(Query::all()).collect().await?;
    let expected = br#"{"causation_id":"m","correlation_id":"c","user":41}"#.as_slice();
    assert_eq!(
        events.iter().map(|it| it.given.metadata.as_bytes()).collect::<Vec<_>>(),
        [expected; 2]
    );
    Ok(())
}

#[tokio::test]
async fn bad_names_are_errors_that_write_nothing() {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Hyphenated;
    impl Aggregate for Hyphenated {
        type Event = AccountEvent;
        const CATEGORY: &str = "bank-account";
        fn apply(&mut self, _: &AccountEvent) {}
    }

    let (_, store, accounts) = bank();
    let hyphenated = store.aggregate::<Hyphenated>();
    let foreign = bank().2.target(7);
    for (outcome, expected) in [
        (hyphenated.decide(7, |_| Ok(vec![Opened])).await.map(drop), "category"),
        (hyphenated.load(7).await.map(drop), "category"),
        (accounts.decide("", deposit(1)).await.map(drop), "id"),
        (accounts.decide("a\nb", deposit(1)).await.map(drop), "stream"),
        (accounts.decide("7".repeat(1024), deposit(1)).await.map(drop), "stream"),
        (accounts.decide(7, deposit(1)).key("", &1).await.map(drop), "key"),
        (store.decide(foreign, |_| Ok(vec![Opened])).await.map(drop), "target"),
    ] {
        std::assert_matches!(&outcome, Err(Error::Invalid { field, .. }) if field == expected);
    }
    assert_eq!(store.head().await.unwrap().position, 0);
}
