use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use tempfile::TempDir;

use super::*;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A store of 30 events in appends of five, backed up after each ten.
async fn backed_up() -> (Store, TempDir, Backup) {
    let (store, folder) = (furnish(memory().await, 0, 1).await, TempDir::new().unwrap());
    let backup = Backup::at(folder.path());
    for _ in 0..3 {
        grow(&store, 10, 5).await;
        assert_eq!(backup.update(&store).await.unwrap().added, 10);
    }
    (store, folder, backup)
}

#[tokio::test]
async fn a_run_adds_only_what_is_new_and_a_restore_gives_back_everything() {
    let (store, folder, backup) = backed_up().await;
    let inodes = || -> Vec<_> {
        let files = files_in(&folder.path().join("log"));
        files.iter().map(|path| path.metadata().unwrap().ino()).collect()
    };
    let before = inodes();
    give_key(&store, "bob").await;
    set_cells(&store, [("app/token".into(), None), ("app/new".into(), Some(""))]).await;
    let report = backup.update(&store).await.unwrap();
    assert_eq!((report.events, report.added, report.subjects), (30, 0, 2));
    assert_eq!(inodes(), before);
    assert_eq!(backup.verify().await.unwrap(), report);

    let seal = store.seal(&SigningKey::generate().unwrap()).await.unwrap();
    let place = TempDir::new().unwrap();
    let restore = Transfer::restore(&backup, None).await.unwrap();
    restore.run(&fillable(place.path()).await).await.unwrap();
    let target = Store::open(place.path()).await.unwrap();
    assert_same(&store, &target).await;
    target.verify_seal(&seal).await.unwrap();
    assert_refused(restore.run(&target).await, "already has events, up to position 30");

    // The restored store is the same history, so it can carry the backup on.
    grow(&target, 1, 1).await;
    assert_eq!(backup.update(&target).await.unwrap().added, 1);
}

#[tokio::test]
async fn an_empty_store_is_backed_up_and_restored() {
    let (store, folder) = (memory().await, TempDir::new().unwrap());
    let backup = Backup::at(folder.path().join("new/folder"));
    assert_refused(restored(&backup, None).await, "there is none");
    backup.update(&store).await.unwrap();
    assert_eq!(backup.verify().await.unwrap().events, 0);
    assert_same(&store, &restored(&backup, None).await.unwrap()).await;
}

#[tokio::test]
async fn a_restore_ends_at_any_append_and_never_inside_one() {
    let (store, _folder, backup) = backed_up().await;
    for until in 0..=30 {
        let outcome = restored(&backup, Some(until)).await;
        match until % 5 {
            0 => {
                assert_eq!(stored(&outcome.unwrap()).await, stored(&store).await[..until as usize])
            }
            past => {
                assert_refused(outcome, &format!("give {} or {}", until - past, until - past + 5))
            }
        }
    }
    assert_refused(restored(&backup, Some(31)).await, "past the backup's end at 30");
}

#[tokio::test]
async fn a_changed_byte_a_cut_or_a_lost_file_is_noticed_and_the_next_run_mends_it() {
    let (store, folder, backup) = backed_up().await;
    let is_data = |path: &PathBuf| !path.ends_with("backup.lock") && !path.ends_with("backup.json");
    let data_files = || files_in(folder.path()).into_iter().filter(is_data).collect::<Vec<_>>();
    assert_eq!(data_files().len(), 5);
    for path in data_files() {
        let whole = fs::read(&path).unwrap();
        for at in (0..whole.len()).step_by(3) {
            let mut changed = whole.clone();
            changed[at] ^= 1 << (at % 8);
            for damaged in [&changed, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert!(backup.verify().await.is_err(), "{path:?} at {at}");
            }
        }
        fs::write(&path, whole).unwrap();
    }
    for number in 0..10 {
        let path = &data_files()[number / 2];
        let whole = fs::read(path).unwrap();
        match number % 2 {
            0 => fs::write(path, &whole[..whole.len() / 2]).unwrap(),
            _ => fs::remove_file(path).unwrap(),
        }
        assert!(backup.verify().await.is_err() && restored(&backup, None).await.is_err());
        let report = backup.update(&store).await.unwrap();
        assert_eq!(report.notices.len(), usize::from(number >= 4), "{path:?}");
        assert_same(&store, &restored(&backup, None).await.unwrap()).await;
    }
}

#[tokio::test]
async fn a_wrong_end_in_the_manifest_does_not_shorten_a_restore() {
    let (_store, folder, backup) = backed_up().await;
    let path = folder.path().join("backup.json");
    let whole = fs::read_to_string(&path).unwrap();
    for position in [0, 20, 25] {
        let damaged = whole.replace("\"position\": 30", &format!("\"position\": {position}"));
        fs::write(&path, damaged).unwrap();
        assert_refused(restored(&backup, None).await, "backup.json");
    }
}

#[tokio::test]
async fn a_backups_folder_is_not_taken_for_an_empty_store() {
    let (_store, folder, _backup) = backed_up().await;
    let files = files_in(folder.path());
    for access in [Access::Write, Access::Fill] {
        assert_refused(Store::open_for(folder.path(), access).await, "needs an empty folder");
    }
    assert_eq!(files_in(folder.path()), files);
}

#[tokio::test]
async fn a_restore_that_meets_damage_keeps_the_store_shut_until_it_is_ended_before_it() {
    let (store, folder, backup) = backed_up().await;
    fs::write(&files_in(&folder.path().join("log"))[2], "").unwrap();
    let place = TempDir::new().unwrap();
    let restore = async |until| {
        Transfer::restore(&backup, until).await?.run(&fillable(place.path()).await).await
    };
    assert_refused(restore(None).await, "is cut short, after position 20");
    for access in [Access::Read, Access::Write] {
        assert_refused(Store::open_for(place.path(), access).await, "unfinished restore");
    }
    let copied = Transfer::copy(&store).run(&fillable(place.path()).await).await;
    assert_refused(copied, "another unfinished restore");
    assert_refused(restore(Some(15)).await, "already passed it, at 20");
    assert_eq!(restore(Some(20)).await.unwrap().added, 0);
    assert_eq!(stored(&Store::open(place.path()).await.unwrap()).await, stored(&store).await[..20]);
}

#[tokio::test]
async fn a_place_that_holds_anything_else_is_left_as_it_is() {
    let (store, folder, backup) = backed_up().await;
    let contents = || files_in(folder.path()).into_iter().map(|path| fs::read(path).unwrap());
    let before: Vec<_> = contents().collect();
    let branch = restored(&backup, Some(20)).await.unwrap();
    grow(&branch, 20, 5).await;
    for other in [branch, memory().await] {
        assert_refused(backup.update(&other).await, "another store or history");
        let elsewhere = TempDir::new().unwrap();
        let sharing = Backup::at(elsewhere.path()).keys_file(folder.path().join("keys"));
        assert_refused(sharing.update(&other).await, "another store or history");
    }
    let keyless = memory().await;
    let events = stored(&store).await;
    let replica = annal_core::Replica { events, ..Default::default() };
    keyless.backend().replicate(replica).await.unwrap();
    assert_refused(backup.update(&keyless).await, "so it is not replaced");
    assert_eq!(contents().collect::<Vec<_>>(), before);

    let own = TempDir::new().unwrap();
    let letter = own.path().join("letter.txt");
    fs::write(&letter, "Dear Ann, how are you?").unwrap();
    assert_refused(Backup::at(own.path()).update(&store).await, "holds \"letter.txt\"");
    assert_refused(backup.clone().keys_file(&letter).update(&store).await, "holds something else");
    assert_eq!(files_in(own.path()), [letter]);

    fs::write(folder.path().join("backup.json"), r#"{"format":2}"#).unwrap();
    assert_refused(backup.update(&store).await, "has format 2");
    assert_refused(restored(&backup, None).await, "has format 2");
}

#[tokio::test]
async fn keys_kept_apart_serve_several_backups_and_older_keys_serve_none() {
    let (store, folder, backup) = backed_up().await;
    let vault = TempDir::new().unwrap();
    let (keys_file, stale) = (vault.path().join("ledger.keys"), vault.path().join("stale.keys"));
    backup.clone().keys_file(&keys_file).update(&store).await.unwrap();
    assert!(!folder.path().join("keys").exists());
    assert_eq!(keys_file.metadata().unwrap().mode() & 0o777, 0o600);
    fs::copy(&keys_file, &stale).unwrap();

    store.keys().destroy("ann").await.unwrap();
    grow(&store, 1, 1).await;
    let second = Backup::at(vault.path().join("second")).keys_file(&keys_file);
    second.update(&store).await.unwrap();
    let older = restored(&backup, None).await.unwrap();
    assert_eq!(keys(&older).await, keys(&store).await);
    assert_eq!(older.keys().unrecorded(9).await.unwrap()[0].subject, "ann");
    assert_refused(restored(&second.keys_file(stale), None).await, "older than the backup");

    fs::remove_file(keys_file).unwrap();
    assert_refused(restored(&backup, None).await, "there are none at");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_beside_a_writer_has_whole_appends_and_the_keys_that_they_need() {
    let folder = TempDir::new().unwrap();
    let writer = Store::open(folder.path().join("store")).await.unwrap();
    let reader = Store::open_for(folder.path().join("store"), Access::Read).await.unwrap();
    let writing = tokio::spawn(async move {
        for number in 0..=u64::MAX {
            give_key(&writer, &format!("customer-{number}")).await;
            grow(&writer, 3, 3).await;
        }
    });
    let backup = Backup::at(folder.path().join("backup"));
    for _ in 0..8 {
        reader.backend().wait(reader.head().await.unwrap().position).await.unwrap();
        let report = backup.update(&reader).await.unwrap();
        let target = restored(&backup, None).await.unwrap();
        assert_eq!(stored(&target).await, stored(&reader).await[..report.events as usize]);
        assert!(report.events % 3 == 0 && keys(&target).await.len() as u64 >= report.events / 3);
    }
    writing.abort();
}
