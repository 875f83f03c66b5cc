use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use annal::{Access, Append, Error, Problem};

use super::*;

#[tokio::test]
async fn old_fields_stay_forgotten_when_the_subject_is_written_again() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    for location in [Path::new("memory:"), folder.path()] {
        let store = Store::open(location).await?;
        store.append(Append::new([named("ann", NAME), named("bob", "Bob")])).await?;
        assert_eq!(store.forget("ann").await?.position, 3);
        assert_eq!(store.forget("ann").await?.position, 3);
        store.append(named("ann", "Anne")).await?;
        assert_eq!(all_texts(&store).await?, [FORGOTTEN, &plain("Bob"), &plain("Anne")]);

        assert_eq!(store.forget("ann").await?.position, 5);
        assert_eq!(texts(store.read(Query::subject("ann"))).await?, [FORGOTTEN; 2]);
        let unknown = store.forget("an").await.unwrap_err();
        std::assert_matches!(unknown, Error::Invalid { problem: Problem::NotFound, .. });
    }
    Ok(())
}

#[tokio::test]
async fn another_process_drops_its_keys_and_its_cached_state() -> Result<()> {
    let ours = Store::open("memory:").await?;
    let theirs = Store::on(ours.backend().clone());
    let accounts = theirs.aggregate::<Account>();
    for id in [1, 2] {
        accounts.decide(id, |_| Ok(vec![opened(41, NAME)])).await?;
    }
    ours.forget("customer-41").await?;

    // Each of these is the first to use what it had cached.
    let deposit = |account: &Account| match account.owner {
        Personal::Known(_) => Err("it saw the name".into()),
        Personal::Forgotten => Ok(vec![AccountEvent::Deposited { cents: 5 }]),
    };
    assert_eq!(accounts.decide(1, deposit).retries(1).await?.state.owner, Personal::Forgotten);
    assert_eq!(accounts.load(2).await?.unwrap().state.owner, Personal::Forgotten);
    theirs.append(named("ann", NAME)).await?;
    ours.forget("ann").await?;
    theirs.append(named("ann", "Anne")).await?;
    assert_eq!(texts(ours.read(Query::subject("ann"))).await?, [FORGOTTEN, &plain("Anne")]);

    let fresh = Store::on(ours.backend().clone()).aggregate::<Account>();
    assert_eq!(fresh.decide(1, deposit).retries(0).await?.state.cents, 10);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_is_used_until_one_of_its_own_subjects_is_forgotten() -> Result<()> {
    static APPLIED: AtomicUsize = AtomicUsize::new(0);
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Counted(Account);
    impl Aggregate for Counted {
        type Event = AccountEvent;
        const CATEGORY: &str = "account";
        const SNAPSHOT_EVERY: u64 = 10;
        fn apply(&mut self, event: &AccountEvent) {
            APPLIED.fetch_add(1, Relaxed);
            self.0.apply(event);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    let deposits = vec![AccountEvent::Deposited { cents: 1 }; 19];
    let events = [vec![opened(41, NAME)], deposits].concat();
    store.aggregate::<Counted>().decide(7, move |_| Ok(events.clone())).await?;
    store.append(named("bob", "Bob")).await?;
    store.close().await?;
    assert!(files_holding(folder.path(), NAME).is_empty());

    for (forgotten, owner, applied) in
        [("bob", NAME.into(), 0), ("customer-41", Personal::Forgotten, 20)]
    {
        let store = Store::open(folder.path()).await?;
        store.forget(forgotten).await?;
        APPLIED.store(0, Relaxed);
        let loaded = store.aggregate::<Counted>().load(7).await?.unwrap();
        assert_eq!(loaded.state.0, Account { owner, cents: 19 });
        assert_eq!(APPLIED.load(Relaxed), applied);
        store.close().await?;
    }
    Ok(())
}

#[tokio::test]
async fn state_of_very_many_subjects_obeys_each_of_them() -> Result<()> {
    let store = Store::open("memory:").await?;
    let accounts = store.aggregate::<Account>();
    accounts.decide(7, |_| Ok((0..1500).map(|customer| opened(customer, NAME)).collect())).await?;
    store.forget("customer-1499").await?;
    assert_eq!(accounts.load(7).await?.unwrap().state.owner, Personal::Forgotten);
    Ok(())
}

#[tokio::test]
async fn a_commands_fingerprint_betrays_nothing_and_still_tells_retries() -> Result<()> {
    let open = async |store: &Store, id: u32, name: &'static str| {
        let decision = move |account: &Account| match account.cents {
            0 => Ok(vec![opened(41, name), AccountEvent::Deposited { cents: 1 }]),
            _ => Err("it is open".into()),
        };
        store.aggregate::<Account>().decide(id, decision).key("k", name).await
    };
    let (store, guesser) = (Store::open("memory:").await?, Store::open("memory:").await?);
    let mut keys = Vec::new();
    for store in [&store, &guesser] {
        open(store, 7, NAME).await?;
        keys.push(store.read(Query::all()).collect().await?.remove(1).key.unwrap());
    }
    assert_ne!(keys[0], keys[1]);

    let retry = open(&store, 7, NAME).await?;
    assert!(retry.duplicate && retry.state.owner == NAME.into());
    let is_reused = |error| matches!(error, Error::Invalid { problem: Problem::Reused, .. });
    assert!(open(&store, 7, "Bob").await.is_err_and(is_reused));
    store.forget("customer-41").await?;
    let retry = open(&store, 7, NAME).await?;
    assert!(retry.duplicate && retry.state.owner == Personal::Forgotten);
    assert!(open(&store, 8, NAME).await.is_err_and(is_reused));
    Ok(())
}

#[tokio::test]
async fn the_writer_records_what_a_reader_asks_for_or_a_crash_left_undone() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let writer = Store::open(folder.path()).await?;
    writer.append(Append::new([named("ann", NAME), named("bob", "Bob")])).await?;
    let reader = Store::open_for(folder.path(), Access::Read).await?;
    assert_eq!(reader.forget("ann").await?.position, 3);
    assert_eq!(all_texts(&writer).await?, [FORGOTTEN, &plain("Bob")]);

    reader.keys().destroy("bob").await?;
    reader.backend().wait(3).await?;
    assert_eq!(all_texts(&writer).await?, [FORGOTTEN; 2]);
    Ok(())
}
