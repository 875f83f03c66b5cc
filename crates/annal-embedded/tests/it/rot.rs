//! Damage to any file of a closed store is healed or named, and never changes an answer.

use std::{
    fs,
    path::{Path, PathBuf},
};

use annal_core::{
    Append, Backend, Error, NewEvent, Query, Read, Result, StoredEvent, Verification,
    conformance::{Model, Workload, read_all},
};
use annal_embedded::Embedded;

use crate::support::{reader, writer};

#[derive(Debug)]
enum Harm {
    Flip { offset: usize, bit: u8 },
    Zero { offset: usize, count: usize },
    Cut { size: usize },
    Remove,
}

/// A closed store with several segments and runs, and the right answers to some reads.
struct Pristine {
    files: Vec<(PathBuf, Vec<u8>)>,
    events: u64,
    answers: Vec<(Read, Vec<StoredEvent>)>,
}

impl Pristine {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (mut model, mut workload) = (Model::default(), Workload::new(5).largest_bytes(300));
        let store = writer(folder.path()).await.unwrap();
        model.check_steps(&store, &mut workload, 70).await;
        let mut reads: Vec<_> = (0..25).map(|_| workload.read(&model)).collect();
        reads.push(Read::new(Query::all().with_system()));
        let mut answers = Vec::new();
        for read in reads {
            if let Ok(events) = read_all(&store, &read).await {
                answers.push((read, events));
            }
        }
        drop(store);
        let mut paths = vec![PathBuf::from("head")];
        for part in ["log", "index"] {
            let entries = fs::read_dir(folder.path().join(part)).unwrap();
            let names: Vec<_> =
                entries.map(|entry| Path::new(part).join(entry.unwrap().file_name())).collect();
            assert!(names.len() >= 2, "{names:?}");
            paths.extend(names);
        }
        paths.extend(["cells.sqlite".into(), "cache.sqlite".into(), "keys.sqlite".into()]);
        paths.sort();
        let files = paths
            .into_iter()
            .map(|path| (path.clone(), fs::read(folder.path().join(path)).unwrap()));
        Self { files: files.collect(), events: model.head().position, answers }
    }

    /// A copy with one file harmed, unless that changes nothing.
    fn harmed(&self, victim: &Path, harm: &Harm) -> Option<tempfile::TempDir> {
        let folder = tempfile::tempdir().unwrap();
        for (path, whole) in &self.files {
            let mut bytes = whole.clone();
            match *harm {
                _ if path != victim => {}
                Harm::Flip { offset, bit } => bytes[offset] ^= 1 << bit,
                Harm::Zero { offset, count } => {
                    bytes.iter_mut().skip(offset).take(count).for_each(|byte| *byte = 0)
                }
                Harm::Cut { size } => bytes.truncate(size),
                Harm::Remove => continue,
            }
            if path == victim && bytes == *whole {
                return None;
            }
            fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            fs::write(folder.path().join(path), bytes).unwrap();
        }
        Some(folder)
    }

    /// Says whether every answer was given. Each that was is right.
    async fn check_answers(&self, store: &Embedded) -> bool {
        let mut all = true;
        for (read, right) in &self.answers {
            match named(read_all(store, read).await) {
                Some(events) => assert_eq!(events, *right, "for {read:?}"),
                None => all = false,
            }
        }
        named(store.head().await).inspect(|head| assert_eq!(head.position, self.events));
        all
    }

    async fn check(&self, victim: &Path, harm: &Harm) {
        println!("{victim:?} {harm:?}");
        let Some(folder) = self.harmed(victim, harm) else { return };
        let is_derived = !victim.starts_with("log");
        let report = match named(reader(folder.path()).await) {
            Some(store) => {
                let report = store.verify().await.unwrap();
                assert_eq!(
                    self.check_answers(&store).await,
                    report.damage.is_empty(),
                    "{report:?}"
                );
                report
            }
            None => {
                Verification { damage: vec!["it does not open".into()], ..Verification::default() }
            }
        };
        assert!(!is_derived || report.damage.is_empty(), "{report:?}");
        // Without its newest run, a store is just as if that run had not been written yet.
        let newest_run =
            self.files.iter().map(|(path, _)| path).rfind(|path| path.starts_with("index"));
        let may_pass =
            matches!(harm, Harm::Remove) && newest_run.is_some_and(|path| path == victim);
        assert!(may_pass || report.damage.len() + report.notices.len() > 0, "verify found nothing");

        let folder = self.harmed(victim, harm).unwrap();
        let Some(store) = named(writer(folder.path()).await) else {
            return assert!(!report.damage.is_empty());
        };
        assert_eq!(self.check_answers(&store).await, report.damage.is_empty());
        let receipt = named(store.append(NewEvent::new("a-1", "Open", "{}").into()).await);
        assert!(receipt.is_none_or(|receipt| receipt.position == self.events + 1));
        if is_derived {
            store.verify().await.unwrap();
            drop(store);
            let mended = reader(folder.path()).await.unwrap().verify().await.unwrap();
            assert_eq!(mended, Verification { events: self.events + 1, ..Verification::default() });
        }
    }
}

/// The answer, or `None` if damage was reported instead.
#[track_caller]
fn named<T>(answer: Result<T>) -> Option<T> {
    match answer {
        Ok(value) => Some(value),
        Err(Error::Corrupt { .. }) => None,
        Err(other) => panic!("not reported as damage: {other}"),
    }
}

/// `ANNAL_HARMS` sets how many of each kind are done to each file.
#[tokio::test(flavor = "multi_thread")]
async fn damage_to_any_file_is_healed_or_named_and_verify_finds_it() {
    let harms = std::env::var("ANNAL_HARMS").map_or(4, |count| count.parse().unwrap());
    let (pristine, mut random) = (Pristine::new().await, fastrand::Rng::with_seed(1));
    // The cells have tests of their own.
    for (path, bytes) in
        pristine.files.iter().filter(|(path, _)| path.extension() != Some("sqlite".as_ref()))
    {
        let last = bytes.len() - 1;
        let mut all = vec![Harm::Remove, Harm::Cut { size: 0 }, Harm::Cut { size: last }];
        all.extend([0, 20, last].map(|offset| Harm::Flip { offset, bit: 0 }));
        all.push(Harm::Zero { offset: 0, count: usize::MAX });
        for _ in 0..harms {
            all.push(Harm::Flip { offset: random.usize(..=last), bit: random.u8(..8) });
            all.push(Harm::Zero { offset: random.usize(..=last), count: random.usize(1..600) });
            all.push(Harm::Cut { size: random.usize(..=last) });
        }
        for harm in all {
            pristine.check(path, &harm).await;
        }
    }
}

#[tokio::test]
async fn a_store_whose_log_folder_is_gone_does_not_start_again_as_empty() {
    let folder = Pristine::new().await.harmed(Path::new("none"), &Harm::Remove).unwrap();
    fs::remove_dir_all(folder.path().join("log")).unwrap();
    for opened in [writer(folder.path()).await, reader(folder.path()).await] {
        let message = opened.err().unwrap().to_string();
        assert!(message.starts_with("damaged store: the log is missing"), "{message}");
    }
}

#[tokio::test]
async fn damage_is_named_by_position_and_the_events_around_it_can_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(folder.path(), Default::default()).await.unwrap();
    for word in ["first", "SECOND", "third"] {
        store.append(Append::from(NewEvent::new("a", "T", format!("\"{word}\"")))).await.unwrap();
    }
    let path = folder.path().join("log/000001-000000000000001.log");
    let offset = fs::read(&path).unwrap().windows(6).position(|bytes| bytes == b"SECOND").unwrap();
    let file = fs::File::options().write(true).open(&path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"s", offset as u64).unwrap();

    let everything = Read::new(Query::all());
    let message = store.read(&everything).await.unwrap_err().to_string();
    assert!(message.contains("the event at position 2 is damaged"), "{message}");
    assert_eq!(store.read(&Read { after: 2, ..everything.clone() }).await.unwrap().events.len(), 1);
    let report = store.verify().await.unwrap();
    assert_eq!((report.events, report.damage.len()), (2, 1));

    drop(store);
    let salvage = reader(folder.path()).await.unwrap();
    let page = salvage.read(&everything).await.unwrap();
    assert_eq!((page.events.len(), page.more), (1, true));
    std::assert_matches!(read_all(&salvage, &everything).await, Err(Error::Corrupt { .. }));
}
