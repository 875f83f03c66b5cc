use std::fs;

use annal_core::{
    CellGuard,
    Durability::{Disposable, Durable},
    SystemClock,
};
use tempfile::TempDir;

use super::*;

fn open(folder: &TempDir) -> SqliteCells {
    SqliteCells::new(folder.path(), Arc::new(SystemClock))
}

fn created() -> TempDir {
    let folder = TempDir::new().unwrap();
    SqliteCells::create(folder.path()).unwrap();
    folder
}

fn verify(folder: &TempDir) -> Verification {
    let mut report = Verification::default();
    open(folder).verify(&mut report);
    report
}

fn set(key: &str, value: impl Into<Vec<u8>>) -> Vec<CellWrite> {
    vec![CellWrite::set(key, value, CellGuard::Any)]
}

/// Enough cells for inner pages, overflow pages and free pages, each written twice.
async fn filled(table: Durability) -> (TempDir, Vec<Cell>) {
    let folder = created();
    let cells = open(&folder);
    for size_bytes in [300, 20] {
        let value = |n| vec![n; if n == 7 { size_bytes * 300 } else { size_bytes }];
        let writes = (0..40).flat_map(|n| set(&format!("{n:0120}"), value(n)));
        cells.write(table, writes.collect()).await.unwrap();
    }
    let all = cells.list(table, "", "", usize::MAX).await.unwrap();
    assert_eq!(all.len(), 40);
    (folder, all)
}

/// The file with a bit flipped (all along its header, and elsewhere), a sector zeroed, or cut.
fn damaged(sound: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let in_use: Vec<_> = (0..sound.len()).filter(|&at| sound[at] != 0).collect();
    (0..400).map(move |round| {
        let mut bytes = sound.to_vec();
        let at = in_use[random.usize(..in_use.len())];
        match round {
            0..110 => bytes[round] ^= 2,
            110..150 => bytes[random.usize(..sound.len() / 4096) * 4096 + round % 16] ^= 1,
            150..320 => bytes[at] ^= 1 << random.u8(..8),
            320..360 => bytes[at / 512 * 512..][..512].fill(0),
            360..370 => bytes.truncate((round - 360) * 4096),
            _ => bytes.truncate(at),
        }
        bytes
    })
}

#[tokio::test]
async fn damaged_durable_cells_are_an_error_and_never_absent_or_older() {
    let (folder, all) = filled(Durable).await;
    let path = folder.path().join("cells.sqlite");
    let mut caught = 0;
    for (round, bytes) in damaged(&fs::read(&path).unwrap()).enumerate() {
        fs::write(&path, bytes).unwrap();
        let cells = open(&folder);
        let listed = cells.list(Durable, "", "", usize::MAX).await;
        assert_eq!(verify(&folder).damage.is_empty(), listed.is_ok(), "round {round}");
        match listed {
            Ok(listed) => {
                assert_eq!(listed, all, "round {round}");
                for cell in &all {
                    assert_eq!(cells.get(Durable, &cell.key).await.unwrap().as_ref(), Some(cell));
                }
            }
            Err(Error::Corrupt { message }) => {
                assert!(message.contains("cells.sqlite"), "{message}");
                caught += 1;
            }
            Err(other) => panic!("round {round}: {other}"),
        }
    }
    assert!(caught > 200, "{caught}");
}

#[tokio::test]
async fn a_damaged_cache_reads_as_written_or_absent_and_takes_writes() {
    let (folder, all) = filled(Disposable).await;
    let path = folder.path().join("cache.sqlite");
    for (round, bytes) in damaged(&fs::read(&path).unwrap()).enumerate() {
        fs::write(&path, &bytes).unwrap();
        let report = verify(&folder);
        assert_eq!(report.damage, [""; 0]);
        fs::write(&path, &bytes).unwrap();
        let cells = open(&folder);
        let listed = cells.list(Disposable, "", "", usize::MAX).await.unwrap();
        assert!(listed.iter().all(|cell| all.contains(cell)), "round {round}");
        assert!(listed == all || report.notices.len() == 1, "round {round}");
        cells.write(Disposable, set("new", "value")).await.unwrap();
    }
}

#[tokio::test]
async fn a_row_that_is_gone_or_back_at_an_older_version_is_damage() {
    let older = row::checksum("a", b"1", 1).cast_signed();
    let back = format!("UPDATE cells SET value = x'31', revision = 1, checksum = {older}");
    for sql in ["DELETE FROM cells", &back] {
        let folder = created();
        for value in ["1", "2"] {
            open(&folder).write(Durable, set("a", value)).await.unwrap();
        }
        let database = rusqlite::Connection::open(folder.path().join("cells.sqlite")).unwrap();
        database.execute(sql, []).unwrap();
        let error = open(&folder).get(Durable, "a").await.unwrap_err();
        assert!(error.to_string().contains("last written"), "{error}");
    }
}

#[tokio::test]
async fn missing_files_are_damage_or_a_notice_also_while_they_are_open() {
    let folder = created();
    assert_eq!(verify(&folder), Verification::default());
    let cells = open(&folder);
    for (table, name) in [(Durable, "cells.sqlite"), (Disposable, "cache.sqlite")] {
        cells.write(table, set("a", "1")).await.unwrap();
        fs::remove_file(folder.path().join(name)).unwrap();
    }
    let report = verify(&folder);
    assert_eq!((report.damage.len(), report.notices.len()), (1, 1));
    std::assert_matches!(cells.get(Durable, "a").await, Err(Error::Corrupt { .. }));
    std::assert_matches!(cells.write(Durable, set("a", "2")).await, Err(Error::Corrupt { .. }));
    assert_eq!(cells.get(Disposable, "a").await.unwrap(), None);
}

#[tokio::test]
async fn creating_again_finishes_an_empty_file_and_keeps_a_full_one() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("cells.sqlite"), "").unwrap();
    SqliteCells::create(folder.path()).unwrap();
    open(&folder).write(Durable, set("a", "1")).await.unwrap();
    SqliteCells::create(folder.path()).unwrap();
    assert_eq!(open(&folder).get(Durable, "a").await.unwrap().unwrap().value, b"1");
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let folder = created();
    let mut summary = 2_u64.to_le_bytes().to_vec();
    summary.extend(xxhash_rust::xxh3::xxh3_64(&summary).to_le_bytes());
    let database = rusqlite::Connection::open(folder.path().join("cells.sqlite")).unwrap();
    database.execute("UPDATE summary SET summary = ?", [summary]).unwrap();
    let error = open(&folder).get(Durable, "a").await.unwrap_err();
    assert!(error.to_string().contains("format 2"), "{error}");
}

#[tokio::test]
async fn a_deleted_value_leaves_no_trace_in_the_folder() {
    let folder = created();
    let cells = open(&folder);
    for table in [Durable, Disposable] {
        cells.write(table, set("a", "secret".repeat(2000))).await.unwrap();
        cells.write(table, vec![CellWrite::delete("a", CellGuard::Any)]).await.unwrap();
    }
    for entry in fs::read_dir(folder.path()).unwrap() {
        let bytes = fs::read(entry.unwrap().path()).unwrap();
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
    }
}

#[tokio::test]
async fn separate_connections_lose_no_update() {
    let folder = created();
    open(&folder).write(Durable, set("count", [0])).await.unwrap();
    let mut writers = tokio::task::JoinSet::new();
    for cells in [open(&folder), open(&folder), open(&folder)] {
        writers.spawn(async move {
            let mut done = 0;
            while done < 10 {
                let cell = cells.get(Durable, "count").await.unwrap().unwrap();
                let guard = CellGuard::Revision(cell.revision);
                let write = CellWrite::set("count", [cell.value[0] + 1], guard);
                match cells.write(Durable, vec![write]).await {
                    Ok(_) => done += 1,
                    Err(error) => assert!(matches!(error, Error::Conflict(_)), "{error}"),
                }
            }
        });
    }
    writers.join_all().await;
    assert_eq!(open(&folder).get(Durable, "count").await.unwrap().unwrap().value, [30]);
}

#[tokio::test]
async fn a_missing_or_damaged_key_file_is_an_error_and_verify_finds_it() {
    use annal_core::{KeyStore, Keys};

    let folder = created();
    let (path, keys) = (folder.path().join("keys.sqlite"), SqliteKeys::new(folder.path()));
    keys.write(set("subject/ann", "the secret")).await.unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(10).position(|window| window == b"the secret").unwrap();
    bytes[at] ^= 1;
    for contents in [Some(bytes), Some(Vec::new()), None] {
        fs::remove_file(&path).unwrap();
        contents.into_iter().for_each(|bytes| fs::write(&path, bytes).unwrap());
        let keys = SqliteKeys::new(folder.path());
        std::assert_matches!(
            keys.get(vec!["subject/ann".into()]).await,
            Err(Error::Corrupt { .. })
        );
        std::assert_matches!(keys.list(Keys::PREFIX, "", 1).await, Err(Error::Corrupt { .. }));
        assert!(verify(&folder).damage[0].contains("keys.sqlite"));
    }
}
