//! Both tables of cells.

use std::time::Duration;

use tokio::task::JoinSet;

use super::{assert_invalid, conflict};
use crate::{
    Cell,
    CellGuard::{Absent, Any, Revision},
    CellWrite, Conflict,
    Durability::{self, Disposable, Durable},
    Problem,
    conformance::Subject,
    limits,
};

const TABLES: [Durability; 2] = [Durable, Disposable];

async fn value(store: &Subject, table: Durability, key: &str) -> Option<Vec<u8>> {
    store.cells().get(table, key).await.unwrap().map(|cell| cell.value)
}

async fn write(store: &Subject, table: Durability, write: CellWrite) -> u64 {
    store.cells().write(table, vec![write]).await.unwrap()
}

pub async fn a_cell_holds_any_bytes_in_its_own_table(store: Subject) {
    for table in TABLES {
        assert_eq!(value(&store, table, "a").await, None);
        write(&store, table, CellWrite::delete("a", Any)).await;
        for value in [Vec::new(), (0..=255).collect()] {
            let revision = write(&store, table, CellWrite::set("a", value.clone(), Any)).await;
            let cell = store.cells().get(table, "a").await.unwrap();
            assert_eq!(cell, Some(Cell { key: "a".into(), value, revision }));
        }
    }
    write(&store, Disposable, CellWrite::delete("a", Any)).await;
    assert_eq!(value(&store, Disposable, "a").await, None);
    assert!(value(&store, Durable, "a").await.is_some());
    assert_eq!(store.length().await, 0);
}

pub async fn a_failed_guard_changes_no_cell(store: Subject) {
    for table in TABLES {
        let revision = write(&store, table, CellWrite::set("a", "1", Absent)).await;
        let refused = [
            CellWrite::set("a", "2", Absent),
            CellWrite::set("a", "2", Revision(revision + 1)),
            CellWrite::delete("a", Revision(u64::MAX)),
            CellWrite::set("missing", "2", Revision(revision)),
        ];
        for write in refused {
            let key = write.key.clone();
            let answer =
                store.cells().write(table, vec![CellWrite::set("b", "2", Any), write]).await;
            assert_eq!(conflict(answer), Conflict::Cell { key });
        }
        assert_eq!(value(&store, table, "a").await.unwrap(), b"1");
        assert_eq!(value(&store, table, "b").await, None);
        write(&store, table, CellWrite::delete("a", Revision(revision))).await;
    }
}

pub async fn guards_see_the_cells_as_they_were_before_the_write(store: Subject) {
    for table in TABLES {
        let writes = [("a", "1"), ("a", "2"), ("b", "2")];
        let writes = writes.map(|(key, value)| CellWrite::set(key, value, Absent));
        let revision = store.cells().write(table, writes.into()).await.unwrap();
        let expected = ["a", "b"].map(|key| Cell { key: key.into(), value: "2".into(), revision });
        assert_eq!(store.cells().list(table, "", "", 9).await.unwrap(), expected);
    }
}

pub async fn durable_cells_last_and_never_repeat_a_revision(mut store: Subject) {
    write(&store, Durable, CellWrite::set("kept", "1", Absent)).await;
    let mut revisions = Vec::new();
    for _ in 0..3 {
        revisions.push(write(&store, Durable, CellWrite::set("lease", "1", Absent)).await);
        revisions.push(write(&store, Durable, CellWrite::delete("lease", Any)).await);
        store.restart().await;
    }
    assert!(revisions.is_sorted_by(|earlier, later| earlier < later), "{revisions:?}");
    assert_eq!(value(&store, Durable, "kept").await.unwrap(), b"1");
}

pub async fn one_of_the_writers_that_race_for_a_cell_gets_it(store: Subject) {
    for table in TABLES {
        let mut guard = Absent;
        for _ in 0..2 {
            let mut writers = JoinSet::new();
            for writer in 0..10 {
                let (backend, write) =
                    (store.backend.clone(), CellWrite::set("a", [writer], guard));
                writers.spawn(async move { backend.cells().write(table, vec![write]).await });
            }
            let (won, lost): (Vec<_>, Vec<_>) =
                writers.join_all().await.into_iter().partition(Result::is_ok);
            let lost: Vec<_> = lost.into_iter().map(conflict).collect();
            assert_eq!(lost, vec![Conflict::Cell { key: "a".into() }; 9]);
            guard = Revision(won[0].clone().unwrap());
        }
    }
}

pub async fn cells_are_listed_by_prefix_in_byte_order(store: Subject) {
    let cases = [
        ("", "", usize::MAX, "B a a%x a/1 a/10 a/2 a/é b"),
        ("a/", "", 9, "a/1 a/10 a/2 a/é"),
        ("a/", "a/1", 2, "a/10 a/2"),
        ("a", "a", 1, "a%x"),
        ("a%", "B", 9, "a%x"),
        ("a/", "b", 9, ""),
        ("", "", 0, ""),
    ];
    for table in TABLES {
        let keys = ["b", "a/é", "a/2", "a/10", "a/1", "a%x", "a", "B"];
        let writes = keys.map(|key| CellWrite::set(key, key, Any));
        store.cells().write(table, writes.into()).await.unwrap();
        for (prefix, after, limit, expected) in cases {
            let cells = store.cells().list(table, prefix, after, limit).await.unwrap();
            let keys: Vec<_> = cells.into_iter().map(|cell| cell.key).collect();
            assert_eq!(keys.join(" "), expected, "{prefix:?} after {after:?}");
        }
    }
}

pub async fn a_cell_at_the_limits_is_kept_and_one_beyond_refused(store: Subject) {
    let key: String = {
        let mut random = fastrand::Rng::with_seed(1);
        (0..limits::CELL_KEY_BYTES).map(|_| random.alphanumeric()).collect()
    };
    let largest = vec![7; limits::CELL_BYTES];
    for table in TABLES {
        let refused = [
            (CellWrite::set("", "1", Any), Problem::Malformed, "cell key"),
            (CellWrite::set(format!("{key}k"), "1", Any), Problem::TooLarge, "cell key"),
            (CellWrite::set("b", vec![0; limits::CELL_BYTES + 1], Any), Problem::TooLarge, "value"),
        ];
        for (write, problem, words) in refused {
            let answer =
                store.cells().write(table, vec![CellWrite::set("a", "1", Any), write]).await;
            assert_invalid(answer, problem, words);
        }
        assert_eq!(value(&store, table, "a").await, None);
        write(&store, table, CellWrite::set(&key, largest.clone(), Any)).await;
        assert!(value(&store, table, &key).await.unwrap() == largest);
    }
}

pub async fn leases_are_timed_by_the_backends_clock(store: Subject) {
    let before = store.cells().now().await.unwrap();
    let later = before.after(Duration::from_secs(10));
    if store.set_clock(later) {
        assert_eq!(store.cells().now().await.unwrap(), later);
    } else {
        tokio::time::sleep(Duration::from_millis(5)).await;
        assert!(store.cells().now().await.unwrap() > before);
    }
}
