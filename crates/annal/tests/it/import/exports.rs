//! Annal's own exports, brought back in.

use annal::{
    Append, NewEvent, Query, Store,
    export::{Export, Format},
    import::{Import, Options},
};
use annal_core::conformance::{Model, Workload};

use super::{assert_refused, empty, import, log};

pub async fn text(mut export: Export) -> String {
    let mut file = Vec::new();
    while let Some(bytes) = export.next().await.unwrap() {
        file.extend_from_slice(bytes);
    }
    String::from_utf8(file).unwrap()
}

pub async fn full(store: &Store) -> String {
    text(Export::full(store).await.unwrap()).await
}

fn paid() -> Append {
    let event = |data| NewEvent::new("account-7", "Paid", data).tag("vip");
    Append::new([event(r#"{"sum":700.00}"#), event("2").metadata(r#"{"by":"ann"}"#)]).key("once")
}

/// Three events in two appends.
async fn small_store() -> Store {
    let store = empty().await;
    store.append(paid()).await.unwrap();
    let scan = NewEvent::new("scan-1", "Scanned", vec![0xff]).content_type("image/png");
    store.append(scan.metadata(vec![0xfe])).await.unwrap();
    store
}

#[tokio::test]
async fn the_summarys_times_cover_events_that_were_given_none() {
    let occurred = async |file: String| {
        let import = Import::reader(std::io::Cursor::new(file), Options::default());
        import.check().await.unwrap().summary().occurred
    };
    let (store, long_ago) = (empty().await, "1993-01-01".parse().unwrap());
    let event = NewEvent::new("account-7", "Paid", "1");
    let first = store.append(event.clone()).await.unwrap().recorded_at;
    assert_eq!(occurred(full(&store).await).await, Some((first, first)));
    store.append(event.occurred_at(long_ago)).await.unwrap();
    assert_eq!(occurred(full(&store).await).await, Some((long_ago, first)));

    let untimed = r#"{"stream":"a","type":"T","data":1}"#;
    let timed = r#"{"stream":"a","type":"T","data":1,"occurred_at":"1993-01-01"}"#;
    assert_eq!(occurred(untimed.into()).await, None);
    let (from, to) = occurred(format!("{timed}\n{untimed}")).await.unwrap();
    assert!(from == long_ago && to >= first, "{from} to {to}");
}

#[tokio::test]
async fn a_full_export_gives_back_every_stored_byte() {
    let (source, mut workload, model) = (empty().await, Workload::new(1), Model::default());
    for _ in 0..400 {
        let mut chain = workload.chain(&model);
        // A field has one subject in all that Annal itself appends.
        let events = chain.iter_mut().flat_map(|append| &mut append.events);
        events.for_each(|event| event.personal.dedup_by_key(|field| field.pointer.clone()));
        source.backend().append_chain(chain).await;
    }
    let payloads = ["", "{}", " {}", "null", "\n{\r\n \"a\":\n\n1.0}\t\n", "{", "\"\u{2028}\""];
    for (data, metadata) in payloads.iter().flat_map(|data| payloads.map(|it| (*data, it))) {
        for content_type in ["application/json", "text/plain"] {
            let event = NewEvent::new("odd", "Noted", data).content_type(content_type);
            source.backend().append(event.metadata(metadata).into()).await.unwrap();
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let copy = Store::open(folder.path()).await.unwrap();
    let mut options = Options::default();
    options.without_keys = true;
    let file = full(&source).await;
    assert!(import(&copy, &file, options).await.unwrap().added > 500);
    let stored = async |store: &Store| {
        store.read(Query::all().with_system()).encrypted().collect().await.unwrap()
    };
    for (copied, original) in stored(&copy).await.into_iter().zip(stored(&source).await) {
        assert_eq!(copied, original);
    }
    assert!(full(&copy).await == file);
}

#[tokio::test]
async fn a_later_export_continues_an_earlier_one_and_retries_are_still_recognised() {
    let (source, copy) = (small_store().await, empty().await);
    let earlier = full(&source).await;
    source.append(NewEvent::new("account-7", "Closed", "{}")).await.unwrap();
    let later = full(&source).await;
    for (file, added) in [(&earlier, 3), (&later, 1), (&later, 0), (&earlier, 0)] {
        assert_eq!(import(&copy, file, Options::default()).await.unwrap().added, added);
    }
    assert!(copy.append(paid()).await.unwrap().duplicate);
    assert_eq!(log(&copy).await, log(&source).await);
}

#[tokio::test]
async fn another_log_takes_a_full_export_only_as_new_events() {
    let file = full(&small_store().await).await;
    for length in [1, 2, 3, 4] {
        let other = empty().await;
        other.append(Append::new(vec![NewEvent::new("a", "Noted", "{}"); length])).await.unwrap();
        let mut options = Options::default();
        let error = import(&other, &file, options.clone()).await.unwrap_err();
        assert!(error.to_string().contains("--as-new"), "{error}");
        options.as_new = true;
        import(&other, &file, options).await.unwrap();
        assert_eq!(log(&other).await.len(), length + 3);
    }
}

#[tokio::test]
async fn an_edited_export_imports_as_edited_unless_it_is_no_longer_a_log() {
    let file = full(&small_store().await).await;
    let store = empty().await;
    import(&store, file.replace("700.00", "7"), Options::default()).await.unwrap();
    assert_eq!(log(&store).await[0].given.data.as_bytes(), br#"{"sum":7}"#);

    let lines: Vec<_> = file.split_inclusive('\n').collect();
    for (edited, cause) in [
        (lines[..2].concat(), "cut off after 2 of its 3"),
        (lines[2].to_owned(), "position 3"),
        (file.replace("scan-1", "account-7"), "version should be 3"),
        (file.replace("\"format\":1", "\"format\":2"), "format 2"),
    ] {
        assert_refused(edited, Options::default(), &[cause]).await;
    }
}

#[tokio::test]
async fn a_partial_export_keeps_all_that_the_writer_gave() {
    let source = small_store().await;
    let as_given = |event: annal::StoredEvent| {
        let time = event.given.occurred_at.unwrap_or(event.recorded_at);
        let metadata = match event.given.metadata.as_bytes() {
            b"" => b"{}".to_vec(),
            bytes => bytes.to_vec(),
        };
        event.given.clone().id(event.id()).occurred_at(time).metadata(metadata)
    };
    let expected: Vec<_> = log(&source).await.into_iter().map(as_given).collect();
    for format in [Format::JsonLines, Format::CloudEvents] {
        let file = text(Export::new(source.read(Query::all()), format).unwrap()).await;
        let copy = empty().await;
        import(&copy, file, Options::default()).await.unwrap();
        assert_eq!(log(&copy).await.into_iter().map(as_given).collect::<Vec<_>>(), expected);
    }
}
