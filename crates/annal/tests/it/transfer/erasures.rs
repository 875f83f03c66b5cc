//! Personal data in seals, backups and copies.

use annal::Query;

use super::*;

const FORGOTTEN: &str = r#"{"name":{"$forgotten":true}}"#;

async fn with_two_people() -> Store {
    let store = memory().await;
    for name in ["ann", "bob"] {
        let event = NewEvent::new("people", "Named", format!(r#"{{"name":"{name}"}}"#));
        store.append(event.personal("/name", name)).await.unwrap();
    }
    store
}

async fn texts(store: &Store) -> Vec<String> {
    let events = store.read(Query::all()).collect().await.unwrap();
    events.iter().map(|event| String::from_utf8_lossy(event.given.data.as_bytes()).into()).collect()
}

#[tokio::test]
async fn a_seal_and_its_proofs_are_as_before_after_an_erasure() {
    let store = with_two_people().await;
    let seal = store.seal(&SigningKey::generate().unwrap()).await.unwrap();
    let proof = store.prove(1, &seal).await.unwrap();
    assert!(format!("{:?}", proof.event.data).contains("$encrypted"));
    store.forget("ann").await.unwrap();
    assert_eq!(texts(&store).await[0], FORGOTTEN);
    store.verify_seal(&seal).await.unwrap();
    assert_eq!(store.prove(1, &seal).await.unwrap(), proof);
}

#[tokio::test]
async fn after_an_erasure_and_the_next_backup_no_restore_brings_the_subject_back() {
    let (store, folder) = (with_two_people().await, tempfile::tempdir().unwrap());
    let backup = Backup::at(folder.path());
    backup.update(&store).await.unwrap();
    let before = texts(&store).await;
    assert_eq!(texts(&restored(&backup, None).await.unwrap()).await, before);
    // As a run leaves it that is killed just before it replaces the keys.
    let draft = folder.path().join(".keys.draft-left");
    std::fs::copy(folder.path().join("keys"), &draft).unwrap();

    store.forget("ann").await.unwrap();
    backup.update(&store).await.unwrap();
    assert!(!draft.exists());
    for until in [None, Some(2)] {
        assert_eq!(texts(&restored(&backup, until).await.unwrap()).await, [FORGOTTEN, &before[1]]);
    }
}

#[tokio::test]
async fn a_copy_carries_an_unrecorded_erasure_and_leaves_recording_it_to_the_next_writer() {
    let (source, folder) = (with_two_people().await, tempfile::tempdir().unwrap());
    let (copy, target) = (Transfer::copy(&source), fillable(folder.path()).await);
    copy.run(&target).await.unwrap();
    source.keys().destroy("ann").await.unwrap();
    // Long enough for a store that served requests to forget to have looked for them.
    let switch = tokio::time::sleep(std::time::Duration::from_millis(700));
    assert_eq!(copy.follow(&target, switch).await.unwrap().events, 2);
    target.close().await.unwrap();

    let target = Store::open(folder.path()).await.unwrap();
    crate::read_side::eventually(async || target.head().await.unwrap().position == 3).await;
    assert_eq!(texts(&target).await[0], FORGOTTEN);
}

#[tokio::test]
async fn a_transform_can_move_a_personal_field_which_stays_readable_and_erasable() {
    let (source, target) = (with_two_people().await, memory().await);
    let rename = Transfer::transform(&source, "name to owner", |stored| {
        let mut event = stored.given;
        event.data = str::from_utf8(event.data.as_bytes())?.replacen("name", "owner", 1).into();
        event.personal[0].pointer = "/owner".into();
        Ok(vec![event])
    });
    rename.run(&target).await.unwrap();
    target.forget("ann").await.unwrap();
    assert_eq!(texts(&target).await, [r#"{"owner":{"$forgotten":true}}"#, r#"{"owner":"bob"}"#]);
}

#[tokio::test]
async fn a_transform_that_keeps_an_encrypted_value_without_its_mark_is_refused() {
    let source = memory().await;
    let event = NewEvent::new("people", "Named", r#"{"name":"Ann"}"#).personal("/name", "ann");
    source.append(event).await.unwrap();
    let transform = Transfer::transform(&source, "retype", |stored| {
        Ok(vec![NewEvent::new("people", "Called", stored.given.data)])
    });
    assert_refused(transform.run(&memory().await).await, "nobody could then read");
}
