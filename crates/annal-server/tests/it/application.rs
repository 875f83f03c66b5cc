//! An application whose store is a URL.

use std::time::Duration;

use annal::{
    Aggregate, Delivery, Event, HandlerError, KeyedView, Personal, Process, ProcessManager, Query,
    Reactor, Selection, Start, Step, Timestamp, encode,
};
use annal_core::Durability::Disposable;
use annal_server::{Grant, Options, Right};
use serde::{Deserialize, Serialize};

use crate::support::{Served, any_port, soon, until};

#[derive(Event, Serialize, Deserialize)]
enum AccountEvent {
    Opened {
        id: u64,
        #[event(personal = "customer-{id}")]
        owner: Personal<String>,
    },
    Deposited {
        cents: u64,
    },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Account {
    owner: Option<Personal<String>>,
    cents: u64,
}

impl Aggregate for Account {
    type Event = AccountEvent;
    const CATEGORY: &str = "account";

    fn apply(&mut self, event: &AccountEvent) {
        match event {
            AccountEvent::Opened { owner, .. } => self.owner = Some(owner.clone()),
            AccountEvent::Deposited { cents } => self.cents += cents,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Row(Account);

impl KeyedView for Row {
    type Event = AccountEvent;
    const NAME: &str = "accounts";

    fn query() -> impl Into<Query> {
        Query::category(Account::CATEGORY)
    }

    fn apply(&mut self, event: &AccountEvent, _: Event<'_>) {
        self.0.apply(event);
    }
}

fn owner(account: &Account) -> Option<&str> {
    account.owner.as_ref()?.known().map(String::as_str)
}

#[tokio::test]
async fn commands_snapshots_views_reactors_and_personal_fields_work_through_a_server() {
    let served = Served::new().await;
    let store = served.remote("bank", Grant::of([Right::Application])).await;
    let operator = served.token("operator", Grant::of([Right::Admin])).await;
    let view = store.view::<Row>().await.unwrap();
    let (welcomes, mut welcomed) = tokio::sync::mpsc::unbounded_channel();
    let welcome = move |event: AccountEvent, _: Delivery| {
        if let AccountEvent::Opened { owner, .. } = event {
            welcomes.send(owner.known().cloned()).unwrap();
        }
        async { Ok(()) }
    };
    let reactor = Reactor::new("welcomes", Query::types(["Opened"]), Start::Now);
    let _reactor = reactor.start(&store, welcome).await.unwrap();

    let accounts = store.aggregate::<Account>();
    let opened = || AccountEvent::Opened { id: 7, owner: Personal::Known("Ann".to_owned()) };
    accounts.decide("7", move |_| Ok(vec![opened()])).await.unwrap();
    let deposits = || (0..1000).map(|_| AccountEvent::Deposited { cents: 2 }).collect::<Vec<_>>();
    let done = accounts.decide("7", move |_| Ok(deposits())).await.unwrap();
    assert_eq!((done.state.cents, owner(&done.state)), (2000, Some("Ann")));
    assert_eq!(soon(welcomed.recv()).await.unwrap().unwrap(), "Ann");
    let cells = served.store.backend().cells();
    until(async || !cells.list(Disposable, "snapshot", "", 1).await.unwrap().is_empty()).await;

    operator.post("/v1/consumers/accounts/rebuild", "").await.ok();
    view.wait_for(done.position).await.unwrap();
    let rows = view.list(Selection::all()).await.unwrap();
    assert_eq!((rows[0].1.0.cents, owner(&rows[0].1.0)), (2000, Some("Ann")));

    let erasure = operator.post("/v1/forget", r#"{"subject":"customer-7"}"#).await.ok();
    view.wait_for(erasure["position"].as_u64().unwrap()).await.unwrap();
    let row = view.get("account-7").await.unwrap().unwrap();
    assert_eq!((row.0.cents, owner(&row.0)), (2000, None));
    assert_eq!(owner(&accounts.decide("7", |_| Ok(Vec::new())).await.unwrap().state), None);
}

#[derive(Event, Serialize, Deserialize)]
enum PromiseEvent {
    Promised { cents: u64 },
}

#[derive(Event, Serialize, Deserialize)]
enum PayoutEvent {
    Planned { cents: u64, due: Timestamp },
    FellDue,
    Paid,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Payout {
    cents: u64,
    due: Option<Timestamp>,
    is_paid: bool,
}

impl Aggregate for Payout {
    type Event = PayoutEvent;
    const CATEGORY: &str = "payout";

    fn apply(&mut self, event: &PayoutEvent) {
        match event {
            PayoutEvent::Planned { cents, due } => (self.cents, self.due) = (*cents, Some(*due)),
            PayoutEvent::FellDue => self.due = None,
            PayoutEvent::Paid => self.is_paid = true,
        }
    }
}

impl Process for Payout {
    type Input = PromiseEvent;
    type Outcome = ();
    const ABOUT: &str = "promise";

    fn on_input(&self, input: &PromiseEvent, time: Timestamp) -> Vec<PayoutEvent> {
        let PromiseEvent::Promised { cents } = input;
        vec![PayoutEvent::Planned { cents: *cents, due: time.after(Duration::from_millis(200)) }]
    }

    fn on_outcome(&self, (): &()) -> Vec<PayoutEvent> {
        vec![PayoutEvent::Paid]
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.due
    }

    fn on_deadline(&self, _: Timestamp) -> Vec<PayoutEvent> {
        vec![PayoutEvent::FellDue]
    }
}

async fn pay(event: PayoutEvent, step: Step<Payout>) -> Result<Option<()>, HandlerError> {
    let PayoutEvent::FellDue = event else { return Ok(None) };
    let (accounts, cents) = (step.store().aggregate::<Account>(), step.state().cents);
    step.send(accounts.decide("7", move |_| Ok(vec![AccountEvent::Deposited { cents }]))).await?;
    Ok(Some(()))
}

#[tokio::test]
async fn a_process_keeps_its_deadlines_and_acts_once_through_a_server_that_restarts() {
    let mut served = Served::new().await;
    let store = served.remote("bank", Grant::of([Right::Application])).await;
    let manager = ProcessManager::<Payout>::new("payouts", Start::Now);
    let _payouts = manager.start(&store, pay).await.unwrap();
    for (id, cents) in [("1", 5), ("2", 70)] {
        let promise = encode(format!("promise-{id}"), &PromiseEvent::Promised { cents }).unwrap();
        served.store.append(promise).await.unwrap();
        let listen = served.address.to_string();
        served = Served::start(served.stop().await, Options { listen, ..any_port() }).await;
        let payouts = served.store.aggregate::<Payout>();
        until(async || payouts.load(id).await.unwrap().is_some_and(|it| it.state.is_paid)).await;
    }
    let account = store.aggregate::<Account>().load("7").await.unwrap().unwrap();
    assert_eq!(account.state.cents, 75);
}
