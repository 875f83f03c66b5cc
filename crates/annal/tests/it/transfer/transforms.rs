use annal::{HandlerError, StoredEvent};

use super::*;
use crate::read_side::{ChildTest, eventually, folder_if_child};

/// Drops scans, splits every event of `order-0` in two, and merges `order-2` into `order-1`.
fn reshape(event: StoredEvent) -> Result<Vec<NewEvent>, HandlerError> {
    let given = event.given;
    Ok(match &*given.stream {
        "scan-1" => vec![],
        "order-0" => vec![given.clone(), NewEvent { stream: "audit-0".into(), ..given }],
        "order-2" => vec![NewEvent { stream: "order-1".into(), ..given }],
        _ => vec![given],
    })
}

/// The log without what is random.
async fn shape(store: &Store) -> Vec<StoredEvent> {
    let events = stored(store).await.into_iter();
    events.map(|event| StoredEvent { mark: annal::Mark(0), ..event }).collect()
}

#[tokio::test]
async fn a_transform_renumbers_and_keeps_times_ids_appends_and_keys() {
    let (source, target) = (furnish(memory().await, 7, 4).await, memory().await);
    let old = stored(&source).await;
    let report = Transfer::transform(&source, "reshape", reshape).run(&target).await.unwrap();
    assert_eq!((report.events, report.subjects), (8, 1));
    assert_eq!(stored(&source).await, old);

    let new = stored(&target).await;
    let places: Vec<_> =
        new.iter().map(|it| format!("{}@{}", it.given.stream, it.version)).collect();
    let expected = "order-0@1 audit-0@1 order-1@1 order-1@2 $own@1 order-0@2 audit-0@2 order-1@3";
    assert_eq!(places.join(" "), expected);
    for (event, original) in new.iter().zip([0, 0, 1, 2, 4, 5, 5, 6].map(|index| &old[index])) {
        assert_eq!(event.recorded_at, original.recorded_at);
        assert_eq!(event.id() == original.id(), event.given.stream != "audit-0");
    }
    let ends: Vec<_> =
        new.iter().filter(|it| it.ends_append).map(|it| (it.position, &it.key)).collect();
    assert_eq!(ends, [(4, &old[3].key), (8, &old[6].key)]);
    assert_eq!(keys(&source).await, keys(&target).await);
}

#[tokio::test]
async fn an_event_that_cannot_be_transformed_is_named_and_not_stored() {
    let source = furnish(memory().await, 3, 1).await;
    type Change = fn(NewEvent) -> Result<NewEvent, HandlerError>;
    let changes: [(Change, &str); 5] = [
        (|_| Err("no rate for that day".into()), "no rate for that day"),
        (|_| panic!("a bug"), "panicked: a bug"),
        (|event| Ok(NewEvent { data: "{".into(), ..event }), "data"),
        (|event| Ok(NewEvent { stream: "$mine".into(), ..event }), "stream: begins with '$'"),
        (|event| Ok(event.personal("/n", "ann")), "personal: \"/n\" is not one of the event's"),
    ];
    for (change, cause) in changes {
        let transform = Transfer::transform(&source, "faulty", move |event| {
            Ok(vec![if event.position == 2 { change(event.given)? } else { event.given }])
        });
        let target = memory().await;
        assert_refused(transform.run(&target).await, &format!("1 of stream \"order-1\": {cause}"));
        assert!(target.head().await.unwrap().position < 2);
    }
}

#[tokio::test]
async fn a_transform_that_is_killed_again_and_again_ends_as_one_that_never_was() {
    if let Some(folder) = folder_if_child() {
        let source = Store::open_for(folder.join("old"), Access::Read).await.unwrap();
        let target = fillable(&folder.join("new")).await;
        let transform = Transfer::transform(&source, "reshape", reshape);
        transform.follow(&target, std::future::pending()).await.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let source = furnish(Store::open(folder.path().join("old")).await.unwrap(), 1, 1).await;
    let path = folder.path().join("new");
    let transform = Transfer::transform(&source, "reshape", reshape);
    transform.run(&fillable(&path).await).await.unwrap();
    for _ in 0..5 {
        let bulk = (0..6)
            .map(|_| NewEvent::new("order-2", "Bulky", format!("\"{}\"", "x".repeat(400_000))));
        for event in bulk {
            source.append(event).await.unwrap();
            grow(&source, 300, 7).await;
        }
        let watcher = Store::open_for(&path, Access::Read).await.unwrap();
        let before = watcher.head().await.unwrap();
        let _child = ChildTest::spawn(folder.path());
        eventually(async || watcher.head().await.unwrap() != before).await;
    }
    let (resumed, whole) = (fillable(&path).await, memory().await);
    transform.run(&resumed).await.unwrap();
    transform.run(&whole).await.unwrap();
    assert!(shape(&resumed).await == shape(&whole).await);
    assert_eq!(transform.run(&resumed).await.unwrap().added, 0);
    grow(&resumed, 1, 1).await;
    assert_refused(transform.run(&resumed).await, "never overwritten");
}
