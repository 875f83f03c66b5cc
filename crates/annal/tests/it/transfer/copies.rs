use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::*;
use crate::read_side::eventually;

#[tokio::test]
async fn a_copy_is_exact_and_keeps_seals_and_idempotency_keys_from_backend_to_backend() {
    let source = furnish(memory().await, 40, 3).await;
    let request = Append::new([NewEvent::new("order-1", "Paid", "{}")]).key("once");
    let receipt = source.append(request.clone()).await.unwrap();
    let seal = source.seal(&SigningKey::generate().unwrap()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (embedded, last) = (fillable(folder.path()).await, memory().await);
    let told = Arc::new(Mutex::new((0, 0)));
    let tell = told.clone();
    let copy =
        Transfer::copy(&source).on_progress(move |at, end| *tell.lock().unwrap() = (at, end));
    let report = copy.run(&embedded).await.unwrap();
    assert_eq!((report.events, report.added, report.subjects, report.cells), (41, 41, 1, 1));
    assert_eq!(*told.lock().unwrap(), (41, 41));
    Transfer::copy(&embedded).run(&last).await.unwrap();
    for copy in [embedded, last] {
        assert_same(&source, &copy).await;
        copy.verify_seal(&seal).await.unwrap();
        let retry = copy.append(request.clone()).await.unwrap();
        assert!(retry.duplicate && retry.checkpoint() == receipt.checkpoint());
    }
}

#[tokio::test]
async fn copying_or_backing_up_again_brings_new_events_erasures_and_changed_or_deleted_cells() {
    let (source, target) = (furnish(memory().await, 5, 1).await, memory().await);
    let folder = tempfile::tempdir().unwrap();
    let backup = Backup::at(folder.path());
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..3 {
        let mut change = |number| {
            let value = random.choice([None, Some("a"), Some("b"), Some("b")]).unwrap();
            (format!("app/{number}"), value)
        };
        set_cells(&source, (0..7000).map(&mut change).collect::<Vec<_>>()).await;
        let report = Transfer::copy(&source).run(&target).await.unwrap();
        assert_eq!(report.added, if round == 0 { 5 } else { 2 });
        assert_same(&source, &target).await;
        backup.update(&source).await.unwrap();
        assert_same(&source, &restored(&backup, None).await.unwrap()).await;
        grow(&source, 2, 2).await;
        source.keys().destroy("ann").await.unwrap();
    }
}

#[tokio::test]
async fn a_store_that_has_anything_of_its_own_is_never_written() {
    let source = furnish(memory().await, 5, 1).await;
    for case in 0..7 {
        let target = memory().await;
        if case >= 4 {
            Transfer::copy(&source).run(&target).await.unwrap();
        }
        match case {
            0 | 4 => grow(&target, 1, 1).await,
            1 | 5 => set_cells(&target, [("app/token".into(), Some("own"))]).await,
            2 => give_key(&target, "bob").await,
            3 => drop(Transfer::copy(&furnish(memory().await, 2, 1).await).run(&target).await),
            _ => {}
        }
        let before = (stored(&target).await, keys(&target).await, cells(&target).await);
        grow(&source, 2, 1).await;
        let transfer = match case {
            6 => Transfer::transform(&source, "other work", |event| Ok(vec![event.given])),
            _ => Transfer::copy(&source),
        };
        assert_refused(transfer.run(&target).await, "never overwritten");
        assert_eq!((stored(&target).await, keys(&target).await, cells(&target).await), before);
    }
}

#[tokio::test]
async fn a_copy_follows_until_the_switch_and_then_lacks_nothing() {
    let (source, target) = (furnish(memory().await, 5, 1).await, memory().await);
    let ((switch, switched), copy) = (oneshot::channel(), Transfer::copy(&source));
    let into = target.clone();
    let following =
        tokio::spawn(async move { copy.follow(&into, async { switched.await.unwrap() }).await });
    for head in [8, 11] {
        grow(&source, 3, 3).await;
        eventually(async || target.head().await.unwrap().position == head).await;
    }
    grow(&source, 1, 1).await;
    give_key(&source, "bob").await;
    set_cells(&source, [("app/token".into(), Some("last"))]).await;
    switch.send(()).unwrap();
    assert_eq!(following.await.unwrap().unwrap().added, 12);
    assert_same(&source, &target).await;
}
