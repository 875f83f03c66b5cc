//! The server's configuration file, and the relays and inboxes that it shares with the command line.

mod inbox;
mod relay;

use std::{fs, path::Path};

use annal::{Consumer, Result, Store};
use annal_connect::{Destination, Inbox, Relay, RunningInbox};
use serde::Deserialize;

pub use self::{inbox::InboxSettings, relay::RelaySettings};
use crate::failure::{Failure, Outcome};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    relay: Vec<RelaySettings>,
    #[serde(default)]
    inbox: Vec<InboxSettings>,
}

/// What a configuration file has a server run.
#[derive(Default)]
pub struct Connectors {
    relays: Vec<(Relay, Destination)>,
    inboxes: Vec<Inbox>,
}

impl Connectors {
    pub fn load(path: &Path) -> Outcome<Self> {
        let failed = |cause: String| Failure::Failed(format!("{}: {cause}", path.display()));
        let bytes = fs::read(path).map_err(|cause| failed(cause.to_string()))?;
        // A byte order mark overrides the encoding.
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        if is_damaged {
            return Err(failed("is not UTF-8".into()));
        }
        // The parser's own report would quote the line, which may hold a password.
        let File { relay, inbox } = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let message = without_values(error.message());
            failed(format!("line {}: {message}", before.split('\n').count()))
        })?;
        let mut connectors = Self::default();
        let mut names = std::collections::HashSet::new();
        let mut label = |kind, name: &str| match format!("{kind} {name:?}") {
            label if names.insert(label.clone()) => Ok(label),
            label => Err(failed(format!("{label} is there twice"))),
        };
        for settings in relay {
            let label = label("relay", &settings.name)?;
            let relay = settings.prepare().map_err(|error| failed(format!("{label}: {error}")))?;
            connectors.relays.push(relay);
        }
        for settings in inbox {
            let label = label("inbox", &settings.name)?;
            let inbox = settings.prepare().map_err(|error| failed(format!("{label}: {error}")))?;
            connectors.inboxes.push(inbox);
        }
        Ok(connectors)
    }

    /// The relays run until the store is closed, or they are dropped.
    pub async fn start(self, store: &Store) -> Result<(Vec<Consumer>, Vec<RunningInbox>)> {
        let mut relays = Vec::new();
        for (relay, destination) in self.relays {
            relays.push(relay.start(store, destination).await?);
        }
        Ok((relays, self.inboxes.into_iter().map(|inbox| inbox.start(store)).collect()))
    }
}

/// Takes the text out of `invalid type: string "…", expected …`.
fn without_values(message: &str) -> String {
    match message.split_once(" \"").zip(message.rsplit_once('"')) {
        Some(((before, _), (_, after))) => format!("{before}{after}"),
        None => message.to_owned(),
    }
}
