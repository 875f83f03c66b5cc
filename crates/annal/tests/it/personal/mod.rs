//! Personal data: its encryption, its keys and its erasure.

mod consumers;
mod encryption;
mod forgetting;
mod keys;
#[cfg(feature = "postgres")]
mod postgres;
mod processes;
mod refolding;
mod upcasters;
mod withdrawn;

use std::{
    fs,
    path::{Path, PathBuf},
};

use annal::{Aggregate, Event, NewEvent, Personal, Query, Reader, Result, Store};
use serde::{Deserialize, Serialize};

const NAME: &str = "Annabel Quixotic";
const FORGOTTEN: &str = r#"{"name":{"$forgotten":true}}"#;

#[derive(Event, Clone, Debug, PartialEq, Serialize, Deserialize)]
enum AccountEvent {
    Opened {
        customer: u32,
        #[event(personal = "customer-{customer}")]
        name: Personal<String>,
    },
    Deposited {
        cents: i64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Account {
    owner: Personal<String>,
    cents: i64,
}

impl Aggregate for Account {
    type Event = AccountEvent;
    const CATEGORY: &str = "account";
    const SNAPSHOT_EVERY: u64 = 10;

    fn apply(&mut self, event: &AccountEvent) {
        match event {
            AccountEvent::Opened { name, .. } => self.owner = name.clone(),
            AccountEvent::Deposited { cents } => self.cents += cents,
        }
    }
}

fn opened(customer: u32, name: &str) -> AccountEvent {
    AccountEvent::Opened { customer, name: name.into() }
}

fn named(subject: &str, name: &str) -> NewEvent {
    NewEvent::new("people", "Named", plain(name)).personal("/name", subject)
}

fn plain(name: &str) -> String {
    format!(r#"{{"name":"{name}"}}"#)
}

async fn texts(reader: Reader) -> Result<Vec<String>> {
    let events = reader.collect().await?;
    Ok(events
        .iter()
        .map(|event| String::from_utf8_lossy(event.given.data.as_bytes()).into())
        .collect())
}

async fn all_texts(store: &Store) -> Result<Vec<String>> {
    texts(store.read(Query::all())).await
}

/// Searches every byte of every file under `folder`.
fn files_holding(folder: &Path, needle: impl AsRef<[u8]>) -> Vec<PathBuf> {
    let (needle, mut found) = (needle.as_ref(), Vec::new());
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files_holding(&path, needle));
        } else if memchr::memmem::find(&fs::read(&path).unwrap_or_default(), needle).is_some() {
            found.push(path);
        }
    }
    found
}

/// The subject's current key, as the key store writes it.
async fn stored_key(store: &Store, subject: &str) -> Result<String> {
    let record = store.keys().get(&[subject]).await?.remove(0);
    let secret = serde_json::to_value(&record.current().unwrap().secret).unwrap();
    Ok(secret.as_str().unwrap().to_owned())
}
