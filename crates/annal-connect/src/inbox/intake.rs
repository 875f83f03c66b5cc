//! From a batch of messages to the log: each once, or else set aside.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
};

use annal::{Append, HandlerError, NewEvent, Payload, Result, Store};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Inbox, Incoming, idempotent_append, incoming::key_of};

/// Of a cause, a key and each header, so much is kept with a message that is set aside.
const TEXT_BYTES: usize = 1024;
const HEADERS: usize = 64;
/// So much of its body fits in an event, in base64 and then encrypted.
const BODY_BYTES: usize = 8 << 20;
/// The same for a body as text, however it is escaped.
const TEXT_BODY_BYTES: usize = 1 << 20;
/// A chain is one request to a store's server, which would refuse too large a one at each attempt.
const CHAIN_APPENDS: usize = 1024;
const CHAIN_BYTES: usize = 8 << 20;

/// Up to `length` of the first appends, and at least one.
fn chain_of(appends: &VecDeque<Append>, length: usize) -> Vec<Append> {
    let mut bytes = 0;
    let has_room = |append: &&Append| {
        let before = bytes;
        bytes += append.events.iter().map(NewEvent::size_bytes).sum::<usize>();
        before < CHAIN_BYTES
    };
    appends.iter().take(length.min(CHAIN_APPENDS)).take_while(has_room).cloned().collect()
}

impl Inbox {
    /// Once this succeeds, every message is on disk.
    pub(super) async fn take(&self, store: &Store, messages: Vec<Incoming>) -> Result<()> {
        let mut appends = VecDeque::with_capacity(messages.len());
        for message in messages {
            match self.appends_for(&message) {
                Ok(found) => appends.extend(found),
                Err(cause) => self.set_aside(store, message, &cause.to_string()).await?,
            }
        }
        // A duplicate ends a chain, and duplicates come in runs, so chains begin short after one.
        let mut length = appends.len();
        while !appends.is_empty() {
            let chain = chain_of(&appends, length);
            length = length.saturating_mul(4);
            for answer in store.append_chain(chain).await {
                if answer?.duplicate {
                    length = 1;
                }
                appends.pop_front();
            }
        }
        Ok(())
    }

    fn appends_for(&self, message: &Incoming) -> Result<Vec<Append>, HandlerError> {
        let found = match &self.translate {
            Some(translate) => catch_unwind(AssertUnwindSafe(|| translate(message)))
                .map_err(|_| "its translation panicked")??,
            None => {
                let mut found = message.cloud_events()?;
                for received in &mut found {
                    received.event.stream = format!("{}-{}", self.name, received.event.stream);
                }
                found
            }
        };
        Ok(found.into_iter().map(idempotent_append).collect::<Result<_>>()?)
    }

    /// Nobody can tell which parts of it are personal, so all of it is, under one subject.
    async fn set_aside(&self, store: &Store, message: Incoming, cause: &str) -> Result<()> {
        let Incoming { origin, key, headers, mut body, .. } = message;
        let metadata = Payload::json(&json!({ "origin": origin, "bytes": body.len() }))?;
        body.truncate(BODY_BYTES);
        let (form, body) = match str::from_utf8(&body) {
            Ok(text) if text.len() <= TEXT_BODY_BYTES => ("body", text.to_owned()),
            _ => ("body_base64", BASE64_STANDARD.encode(&body)),
        };
        let clip = |text: &str| text.get(..text.floor_char_boundary(TEXT_BYTES)).map(str::to_owned);
        let headers = headers.iter().take(HEADERS).map(|(name, value)| [clip(name), clip(value)]);
        let data = Payload::json(&json!({
            "cause": clip(cause),
            "key": key.and_then(|key| clip(&String::from_utf8_lossy(&key))),
            "headers": Vec::from_iter(headers),
            form: body,
        }))?;
        let stream = format!("$inbox-{}", self.name);
        let key = key_of("set-aside", &[stream.as_bytes(), metadata.as_bytes(), data.as_bytes()]);
        let event = NewEvent::new(&stream, "MessageSetAside", data).metadata(metadata);
        let append = Append { key: Some(key), ..event.personal("", &stream).into() };
        let receipt = store.append_own(append).await?;
        // The cause may quote the message, so it stays out of the log file.
        let (inbox, position) = (&self.name, receipt.position);
        tracing::warn!(inbox, origin, stream, position, "set a malformed message aside");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_stays_small_however_many_and_large_the_messages_are() {
        let length = |count, bytes| {
            let append = Append::from(NewEvent::new("scan-1", "Scanned", vec![0_u8; bytes]));
            chain_of(&VecDeque::from(vec![append; count]), usize::MAX).len()
        };
        assert_eq!([length(5000, 1), length(20, 1 << 20), length(2, 16 << 20)], [1024, 8, 1]);
    }
}
