//! Imports that are repeated, interrupted, or would set something off.

use std::{fs, sync::Arc};

use annal::{
    Query, Reactor, Start, Store,
    import::Import,
    testkit::{Fault, Faulty},
};

use super::{by_account, empty, import, log};

fn numbered_rows(count: u64) -> String {
    (0..count).fold("account,kind\n".into(), |file, number| file + &format!("{number},Paid\n"))
}

#[tokio::test]
async fn a_repeat_adds_nothing_however_the_file_is_saved_unless_it_has_a_key() {
    let (store, file) = (empty().await, numbered_rows(3));
    let outcome = async |file: &str, key: Option<&str>| {
        let mut options = by_account();
        options.key = key.map(Into::into);
        let imported = import(&store, file, options).await.unwrap();
        (imported.added, imported.already_there)
    };
    assert_eq!(outcome(&file, None).await, (3, 0));
    assert_eq!(outcome(&file.replace(',', ";").replace('\n', "\r\n"), None).await, (0, 3));
    assert_eq!(outcome(&file, Some("april")).await, (3, 0));
    assert_eq!(outcome(&file, Some("april")).await, (0, 3));
    assert_eq!(outcome("account,kind\n", None).await, (0, 0));
}

#[tokio::test]
async fn an_import_whose_reply_was_lost_resumes_after_what_was_stored() {
    let faulty = Arc::new(Faulty::default());
    let (store, file) = (Store::on(faulty.clone()), numbered_rows(10_000));
    // The first append only asks whether the import is done.
    faulty.inject([Fault::Race(annal::Append::default()), Fault::LostReply]);
    import(&store, &file, by_account()).await.unwrap_err();
    let stored = store.head().await.unwrap().position;
    assert!((1..10_000).contains(&stored));
    assert_eq!(import(&store, &file, by_account()).await.unwrap().already_there, stored);
    let streams = log(&store).await.into_iter().map(|event| event.given.stream);
    assert!(streams.eq((0..10_000).map(|number| format!("account-{number}"))));
}

#[tokio::test]
async fn a_file_that_changes_after_its_check_is_not_imported() {
    let (store, file) = (empty().await, tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, numbered_rows(3)).unwrap();

    let checked = Import::file(file.path(), by_account()).check().await;
    fs::write(&file, numbered_rows(3).replace("Paid", "Lost")).unwrap();
    let error = checked.unwrap().write(&store).await.unwrap_err();
    assert!(error.to_string().contains("changed"), "{error}");
    assert_eq!(log(&store).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn history_that_a_reactor_would_act_on_needs_a_flag() {
    let store = empty().await;
    let mailer = Reactor::new("mailer", Query::stream("account-9000"), Start::Now);
    mailer.start_untyped(&store, 1, |_| async { Ok(()) }).await.unwrap().shutdown().await;
    import(&store, numbered_rows(5), by_account()).await.unwrap();

    let mut options = by_account();
    let error = import(&store, numbered_rows(9001), options.clone()).await.unwrap_err().to_string();
    assert!(error.contains("\"mailer\"") && error.contains("--trigger-reactors"), "{error}");
    assert_eq!(log(&store).await.len(), 5);
    options.trigger_reactors = true;
    assert_eq!(import(&store, numbered_rows(9001), options).await.unwrap().added, 9001);
}
