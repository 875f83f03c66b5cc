//! Writers in processes of their own, which are killed or run out of room.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use annal_core::{Append, Backend, Error, NewEvent, Problem, Query, Read, conformance::read_all};
use annal_embedded::Embedded;

use crate::support::{reader, writer};

const FOLDER_VARIABLE: &str = "ANNAL_CHILD_STORE";
const EVENTS_PER_APPEND: u64 = 5;

/// Runs `test` again in a process that only writes, after the shell commands in `limits`.
fn start_writer(
    test: &str,
    folder: &Path,
    limits: &str,
) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut child = Command::new("sh")
        .args(["-c", &format!("{limits} exec \"$0\" --exact --nocapture processes::{test}")])
        .arg(std::env::current_exe().unwrap())
        .env(FOLDER_VARIABLE, folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    (child, lines.filter_map(|line| Some(line.split_once("child: ")?.1.to_owned())))
}

/// In such a process: appends and prints each position, until that fails twice.
async fn write_if_child() {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return };
    let store = writer(folder.as_ref()).await.unwrap();
    let (mut random, mut failures) = (fastrand::Rng::with_seed(1), 0);
    while failures < 2 {
        let event = |stream| NewEvent::new(format!("s-{stream}"), "T", random.u128(..).to_string());
        match store.append(Append::new((0..EVENTS_PER_APPEND).map(event))).await {
            Ok(receipt) => println!("child: {}", receipt.position),
            Err(error) => {
                println!("child: {error}");
                failures += 1;
            }
        }
    }
    std::process::exit(0);
}

async fn check_holds_whole_appends(store: &Embedded, acknowledged: u64) {
    let report = store.verify().await.unwrap();
    assert!(report.damage.is_empty() && report.events >= acknowledged, "{report:?}");
    assert_eq!(report.events % EVENTS_PER_APPEND, 0);
    let last_stream = read_all(store, &Read::new(Query::stream("s-4"))).await.unwrap();
    assert!(last_stream.len() as u64 >= report.events / EVENTS_PER_APPEND);
    assert!(last_stream.iter().all(|event| event.position == event.version * EVENTS_PER_APPEND));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_writer_leaves_every_acknowledged_append_and_no_part_of_another() {
    write_if_child().await;
    let folder = tempfile::tempdir().unwrap();
    for appends in [1, 7, 23, 40, 3, 61, 18, 90] {
        let test = "a_killed_writer_leaves_every_acknowledged_append_and_no_part_of_another";
        let (mut child, mut lines) = start_writer(test, folder.path(), "");
        let before_kill: u64 = lines.nth(appends).unwrap().parse().unwrap();
        let beside = reader(folder.path()).await.unwrap();
        assert!(beside.head().await.unwrap().position >= before_kill);
        child.kill().unwrap();
        child.wait().unwrap();
        let acknowledged = lines.last().map_or(before_kill, |line| line.parse().unwrap());
        check_holds_whole_appends(&beside, acknowledged).await;
        check_holds_whole_appends(&reader(folder.path()).await.unwrap(), acknowledged).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_fails_the_append_and_the_store_reopens_with_no_repair() {
    write_if_child().await;
    let folder = tempfile::tempdir().unwrap();
    drop(writer(folder.path()).await.unwrap());
    // A limit on file size makes the system cut a write short and then refuse it, as a full disk does.
    let test = "a_full_disk_fails_the_append_and_the_store_reopens_with_no_repair";
    let (mut child, lines) = start_writer(test, folder.path(), "trap '' XFSZ; ulimit -f 12;");
    let lines: Vec<_> = lines.collect();
    assert!(child.wait().unwrap().success());
    let [.., acknowledged, failure, refusal] = lines.as_slice() else { panic!("{lines:?}") };
    assert!(failure.contains("cannot write"), "{failure}");
    assert!(refusal.contains("until it is reopened"), "{refusal}");

    let store = writer(folder.path()).await.unwrap();
    check_holds_whole_appends(&store, acknowledged.parse().unwrap()).await;
    store.append(NewEvent::new("other", "T", "{}").into()).await.unwrap();
}

#[tokio::test]
async fn a_second_writer_is_told_who_holds_the_store_and_a_reader_cannot_write_or_create() {
    let folder = tempfile::tempdir().unwrap();
    let missing = reader(&folder.path().join("missing")).await.err().unwrap();
    std::assert_matches!(missing, Error::Invalid { problem: Problem::NotFound, .. });
    assert!(!folder.path().join("missing").exists());

    let first = writer(folder.path()).await.unwrap();
    let message = writer(folder.path()).await.err().unwrap().to_string();
    assert!(message.contains(&format!("process {}", std::process::id())), "{message}");
    let refused =
        reader(folder.path()).await.unwrap().append(NewEvent::new("a", "T", "1").into()).await;
    std::assert_matches!(refused, Err(Error::Invalid { .. }));
    first.close().await.unwrap();
    writer(folder.path()).await.unwrap();
}

#[tokio::test]
async fn deleting_the_lock_file_lets_no_second_writer_in() {
    let folder = tempfile::tempdir().unwrap();
    let _first = writer(folder.path()).await.unwrap();
    std::fs::remove_file(folder.path().join("lock")).unwrap();
    let message = writer(folder.path()).await.err().unwrap().to_string();
    assert!(message.contains("is open for writing in another process"), "{message}");
}

#[tokio::test]
async fn a_store_is_not_made_among_other_files() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    let message = writer(folder.path()).await.err().unwrap().to_string();
    assert!(message.contains("\"notes.txt\" and no store"), "{message}");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

/// A store with two events, whose published head is at the first.
async fn after_a_power_cut() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(folder.path(), Default::default()).await.unwrap();
    store.append(NewEvent::new("a", "T", "1").into()).await.unwrap();
    let stale_head = std::fs::read(folder.path().join("head")).unwrap();
    store.append(NewEvent::new("a", "T", "2").into()).await.unwrap();
    drop(store);
    std::fs::write(folder.path().join("head"), stale_head).unwrap();
    folder
}

#[tokio::test]
async fn a_reader_finds_the_events_that_a_power_cut_left_above_the_published_head() {
    let folder = after_a_power_cut().await;
    assert_eq!(reader(folder.path()).await.unwrap().head().await.unwrap().position, 2);
}

#[tokio::test]
async fn a_reader_waits_out_a_slow_recovery_and_finishes_one_that_dies() {
    let folder = after_a_power_cut().await;
    let recovery = ["", "log"].map(|name| std::fs::File::open(folder.path().join(name)).unwrap());
    recovery.iter().for_each(|folder| folder.lock().unwrap());
    let mut opening = Box::pin(reader(folder.path()));
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut opening).await.is_err());
    recovery.iter().for_each(|folder| folder.unlock().unwrap());
    assert_eq!(opening.await.unwrap().head().await.unwrap().position, 2);
}
