use annal::{Append, Query, Result, Target, testkit::Fault};
use tokio::task::JoinSet;

use super::*;

#[derive(Debug, Event, Serialize, Deserialize)]
enum AdEvent {
    Published {
        #[event(tag)]
        seller: u32,
    },
}

/// The number of ads: in one ad's stream, or among a seller's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Ads(u32);

impl Aggregate for Ads {
    type Event = AdEvent;
    const CATEGORY: &str = "ad";

    fn apply(&mut self, _: &AdEvent) {
        self.0 += 1;
    }
}

/// Gives the number of ads that the seller then has.
async fn publish(store: Store, ad: u32, seller: u32) -> Result<u32> {
    let ads = store.aggregate::<Ads>();
    let boundary = (ads.target(ad), ads.tagged(format!("seller:{seller}")));
    let command = store.decide(boundary, move |(_, sellers)| match sellers.0 {
        3.. => Err("three ads at most".into()),
        _ => Ok((vec![AdEvent::Published { seller }], ())),
    });
    Ok(command.key(format!("publish-{ad}"), &seller).await?.state.1.0)
}

fn transfer(
    store: &Store,
    from: u32,
    to: u32,
    cents: i64,
) -> annal::Command<(Target<Account>, Target<Account>)> {
    let accounts = store.aggregate::<Account>();
    store.decide((accounts.target(from), accounts.target(to)), move |(from, to)| {
        Ok((withdraw(cents)(from)?, deposit(cents)(to)?))
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn twenty_simultaneous_attempts_publish_exactly_three_ads() {
    for share_a_process in [true, false] {
        let (_, store, _) = bank();
        publish(store.clone(), 100, 8).await.unwrap();
        let process = || if share_a_process { store.clone() } else { elsewhere(&store) };
        let attempts: JoinSet<_> = (0..20).map(|ad| publish(process(), ad, 7)).collect();
        let (published, refused): (Vec<_>, Vec<_>) =
            attempts.join_all().await.into_iter().partition(Result::is_ok);
        let mut counts: Vec<_> = published.into_iter().flatten().collect();
        counts.sort_unstable();
        assert_eq!(counts, [1, 2, 3]);
        assert!(refused.into_iter().all(|outcome| refusal(outcome) == "three ads at most"));
        assert_eq!(store.read(Query::tag("seller:7")).collect().await.unwrap().len(), 3);
        assert_eq!(publish(store, 100, 8).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_keyed_hash_as_a_tag_keeps_an_address_unique() -> Result<()> {
    #[derive(Debug, Event, Serialize, Deserialize)]
    struct Registered {
        #[event(tag = "email")]
        email_hash: String,
    }
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Taken(bool);
    impl Aggregate for Taken {
        type Event = Registered;
        const CATEGORY: &str = "user";
        fn apply(&mut self, _: &Registered) {
            self.0 = true;
        }
    }

    let (backend, store, _) = bank();
    let users = store.aggregate::<Taken>();
    let hash = |address: &str| blake3::keyed_hash(&[7; 32], address.as_bytes()).to_string();
    let register = |user: u32, address: &str| {
        let email_hash = hash(address);
        let boundary = (users.target(user), users.tagged(format!("email:{email_hash}")));
        store.decide(boundary, move |(_, taken)| match taken.0 {
            true => Err("taken".into()),
            false => Ok((vec![Registered { email_hash: email_hash.clone() }], ())),
        })
    };
    let rival = annal::encode("user-1", &Registered { email_hash: hash("a@example.com") })?;
    backend.inject([Fault::Race(rival.into())]);
    assert_eq!(refusal(register(2, "a@example.com").await), "taken");
    assert_eq!(register(2, "b@example.com").await?.version, (1, ()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn transfers_under_contention_keep_the_sum_and_overdraw_nobody() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path().join("store")).await?;
    store
        .append(Append::new(["0", "1", "2", "3"].map(|id| stored(id, Deposited { cents: 100 }))))
        .await?;
    let (mut tasks, processes) = (JoinSet::new(), [store.clone(), elsewhere(&store)]);
    for seed in 0..12 {
        let (store, mut random) =
            (processes[seed % 2].clone(), fastrand::Rng::with_seed(seed as u64));
        tasks.spawn(async move {
            for _ in 0..25 {
                let from = random.u32(0..4);
                match transfer(&store, from, (from + random.u32(1..4)) % 4, random.i64(1..80)).await
                {
                    Ok(done) => assert!(done.state.0.cents >= 0),
                    refused => _ = refusal(refused),
                }
                store.aggregate::<Account>().decide(0, deposit(0)).await.unwrap();
            }
        });
    }
    tasks.join_all().await;

    let mut accounts = std::collections::HashMap::<String, Account>::new();
    let mut reader = store.read(Query::all());
    while let Some(batch) = reader.next().await? {
        for stored in batch.iter() {
            let account = accounts.entry(stored.stream().to_owned()).or_default();
            annal::decode(stored)?.for_each(|event| account.apply(&event));
            assert!(account.cents >= 0);
            assert!(
                !stored.ends_append() || accounts.values().map(|it| it.cents).sum::<i64>() == 400
            );
        }
    }
    assert!(store.head().await?.position > 500);
    Ok(())
}

#[tokio::test]
async fn a_transfer_whose_reply_was_lost_is_answered_when_sent_again() -> Result<()> {
    let (backend, store, accounts) = bank();
    accounts.decide(1, deposit(70)).await?;
    backend.inject([Fault::Conflict, Fault::LostReply]);
    assert!(transfer(&store, 1, 2, 70).key("t", &70).await.is_err());
    accounts.decide(2, deposit(5)).await?;
    let again = transfer(&store, 1, 2, 70).key("t", &70).await?;
    assert_eq!(again.events, (vec![Withdrawn { cents: 70 }], vec![Deposited { cents: 70 }]));
    assert_eq!((again.state.0.cents, again.state.1.cents, again.version), (0, 70, (2, 1)));
    assert!(again.duplicate);
    std::assert_matches!(
        transfer(&store, 2, 1, 70).key("t", &70).await,
        Err(Error::Invalid { .. })
    );
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_only_read_is_guarded_too() -> Result<()> {
    let (backend, store, accounts) = bank();
    let copy = |targets: Vec<Target<Account>>| {
        store.decide(targets, |both| Ok(vec![vec![], vec![Deposited { cents: both[0].cents }]]))
    };
    backend.inject([Fault::Race(stored("1", Deposited { cents: 9 }).into())]);
    assert_eq!(copy(vec![accounts.target(1), accounts.target(2)]).await?.state[1].cents, 9);

    let twice = copy(vec![accounts.target(1), accounts.target(1)]).await.unwrap_err();
    assert_eq!(twice.to_string(), r#"stream: "account-1" is named twice"#);
    let short = copy([1, 2, 3].map(|id| accounts.target(id)).into()).await.unwrap_err();
    assert_eq!(short.to_string(), "events: 2 lists were given for 3 targets");
    Ok(())
}
