use std::fs;

use annal_core::{Append, Backend, NewEvent, Query, Read, conformance::read_all};
use annal_embedded::{Embedded, Options};
use fastrand::Rng;

/// Optional fields, lists, free text and bytes, and a shape that changes half-way.
fn event(random: &mut Rng, is_late: bool) -> NewEvent {
    let (id, cents) = (random.u64(..), random.u32(..1_000_000));
    let state = random.choice(["placed", "paid", "shipped"]).unwrap();
    let note: String = (0..random.usize(..200)).map(|_| random.alphabetic()).collect();
    let stream = format!("order-{}", random.u32(..500));
    let shared = r#""currency":"EUR","warehouse":"central","terms":"thirty days net","gift":false"#;
    let data = match random.u8(..10) {
        0 => format!(r#"{{"order":"{id:016x}","note":"{note}",{shared}}}"#),
        1 => format!(r#"{{"lines":{:?},{shared}}}"#, vec![cents; random.usize(..40)]),
        2 => return NewEvent::new(stream, "Scanned", id.to_le_bytes().to_vec()),
        _ if is_late => format!(r#"{{"cents":{cents},{shared},"status":"{state}","id":{id}}}"#),
        _ => format!(r#"{{"order":"{id:016x}","cents":{cents},"state":"{state}",{shared}}}"#),
    };
    NewEvent::new(stream, ["Changed", "Noted"][usize::from(random.u8(..8) == 0)], data)
}

#[tokio::test]
async fn events_of_mixed_and_changing_shapes_shrink_and_come_back_exactly() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let events: Vec<_> = (0..30_000).map(|number| event(&mut random, number > 10_000)).collect();
    let store = Embedded::open(folder.path(), Options::default()).await.unwrap();
    for append in events.chunks(100) {
        store.append(Append::new(append.to_vec())).await.unwrap();
    }
    drop(store);

    let store = Embedded::open(folder.path(), Options::default()).await.unwrap();
    let stored = read_all(&store, &Read::new(Query::all())).await.unwrap();
    assert!(stored.iter().map(|event| &event.given).eq(&events));

    let segments = fs::read_dir(folder.path().join("log")).unwrap();
    let log_bytes: u64 = segments.map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
    let data_bytes: usize = events.iter().map(|event| event.data.as_bytes().len()).sum();
    assert!(log_bytes * 4 < data_bytes as u64 * 3, "{log_bytes} bytes for {data_bytes} of data");
}
