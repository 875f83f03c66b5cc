//! Importing files.

mod exports;
mod json;
mod repeats;
mod tables;

use std::io::Cursor;

use annal::{
    Query, Result, Store, StoredEvent,
    import::{Import, Imported, Options},
};

/// Rows go to the stream of their `account`, with their `kind` as the type.
fn by_account() -> Options {
    let mut options = Options::default();
    options.stream = Some("account-{account}".into());
    options.event_type = Some("{kind}".into());
    options
}

/// As [`by_account`], with the time in `day`.
fn dated() -> Options {
    let mut options = by_account();
    options.occurred_at = Some("day".into());
    options
}

async fn empty() -> Store {
    Store::open("memory:").await.unwrap()
}

async fn import(store: &Store, file: impl AsRef<[u8]>, options: Options) -> Result<Imported> {
    let input = Cursor::new(file.as_ref().to_vec());
    Import::reader(input, options).check().await?.write(store).await
}

async fn log(store: &Store) -> Vec<StoredEvent> {
    store.read(Query::all().with_system()).collect().await.unwrap()
}

/// Each event's stream, type, time if it has one, and data.
async fn events_of(file: impl AsRef<[u8]>, options: Options) -> Vec<String> {
    let store = empty().await;
    let shown = file.as_ref().escape_ascii().to_string();
    import(&store, file, options).await.unwrap_or_else(|error| panic!("{error}: {shown:.300}"));
    let line = |StoredEvent { given, .. }| {
        let time = given.occurred_at.map(|time| format!(" {:.16}", time.to_string()));
        let data = String::from_utf8_lossy(given.data.as_bytes());
        format!("{} {}{} {data}", given.stream, given.event_type, time.unwrap_or_default())
    };
    log(&store).await.into_iter().map(line).collect()
}

/// The import fails with each of `words` in its message, and writes nothing.
async fn assert_refused(file: impl AsRef<[u8]>, options: Options, words: &[&str]) {
    let store = empty().await;
    let message = import(&store, file, options).await.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "wanted {words:?}: {message}");
    assert_eq!(store.head().await.unwrap().position, 0);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
