//! Personal data: encrypted under its subject's key on the way into the log, and erased by
//! destroying that key.
//!
//! Each erasure is an event in one stream. Whatever holds keys or plain text notes the last one
//! it knew of, and looks at the log again before it is used, which is how other processes learn of it.

mod cipher;
mod exposure;
mod fields;
mod fingerprint;
mod forget;
mod keyring;
mod master;
mod reach;
pub(crate) mod value;

use std::borrow::Cow;

use annal_core::{Append, Batch, Condition, Error, Event, OwnedEvent, Page, Read, Result};

pub(crate) use self::{
    exposure::Exposure,
    fields::{as_forgotten, check, unmarked_count},
    fingerprint::recognise_retry,
    forget::subjects,
    keyring::Vault,
    master::Masters,
    reach::{Reach, told_if_expecting},
};
pub use self::{
    forget::{Erasure, SubjectForgotten},
    master::MasterKey,
    value::Personal,
};
use crate::Store;

#[cfg(feature = "import")]
pub(crate) use self::{fields::keys_needed, forget::erased_key};

/// The stream in which erasures are recorded.
const ERASURES: &str = "$erasures";
/// What an erased value reads as.
pub(crate) const FORGOTTEN: &str = r#"{"$forgotten":true}"#;

impl Store {
    /// One page of a read, with personal fields decrypted.
    pub(crate) async fn read_page(&self, read: &Read) -> Result<Page> {
        let mut page = self.backend().read(read).await?;
        if page.events.iter().any(|event| event.personal().next().is_some()) {
            page.events = Box::pin(fields::decrypt(self, &page.events, Some(page.head))).await?;
        }
        Ok(page)
    }

    /// Events that were held in their stored form, as they read now.
    pub(crate) async fn decrypt<'a>(
        &self,
        events: &'a [OwnedEvent],
    ) -> Result<Cow<'a, [OwnedEvent]>> {
        if events.iter().all(|event| event.get().personal().next().is_none()) {
            return Ok(events.into());
        }
        let stored = events.iter().map(OwnedEvent::get).collect();
        Ok(Box::pin(fields::decrypt(self, &stored, None)).await?.iter().map(Into::into).collect())
    }

    /// Puts personal fields in their stored form. Their keys are on disk when this returns.
    pub(crate) async fn encrypt(&self, chain: &mut [Append]) -> Result<()> {
        self.encrypt_with(chain, |_, _| Ok(())).await
    }

    /// The conditions under which `events`, which were encrypted earlier, are safe to store. It is
    /// an error if their keys are not this store's.
    pub(crate) async fn require_keys(&self, events: &Batch) -> Result<Vec<Condition>> {
        let mut needed = fields::keys_needed(events)?;
        if needed.is_empty() {
            return Ok(Vec::new());
        }
        needed.dedup();
        let subjects: Vec<_> = needed.iter().map(|&(subject, _)| subject).collect();
        for ((subject, id), record) in needed.iter().zip(self.keys().get(&subjects).await?) {
            if record.keys.iter().all(|key| key.id != *id) {
                return Err(Error::corrupt(format!("the store lacks key {id} of {subject:?}")));
            }
        }
        Ok(fields::keys_kept(needed.into_iter()))
    }

    /// The same as [`Self::encrypt`] for commands, whose requests may hold personal values too.
    pub(crate) async fn encrypt_commands(&self, chain: &mut [Append]) -> Result<()> {
        self.encrypt_with(chain, fingerprint::hide).await
    }

    async fn encrypt_with(
        &self,
        chain: &mut [Append],
        also: fn(&mut Append, &keyring::Rings) -> Result<()>,
    ) -> Result<()> {
        if chain.iter().flat_map(|append| &append.events).any(|event| !event.personal.is_empty()) {
            let rings = Box::pin(fields::encrypt(self, chain)).await?;
            chain.iter_mut().try_for_each(|append| also(append, &rings))?;
        }
        Ok(())
    }
}

/// What may be logged and kept of why `event` failed, where no erasure reaches. A handler's message
/// or an upcaster's could hold a personal value in any form, and a decoder's quotes the value that
/// does not fit.
pub(crate) fn discreet(mut cause: String, event: Event<'_>, is_from_decoding: bool) -> String {
    if event.personal().next().is_none() {
        return cause;
    }
    if !is_from_decoding {
        return "its handler failed; the message is withheld, as the event holds personal data"
            .into();
    }
    if let Some((step, _)) = cause.split_once(": ").filter(|_| cause.starts_with("upcasting ")) {
        return format!(
            "{step}: the cause is withheld, as the event holds personal data; `HistoryCheck` shows it"
        );
    }
    let quoting = ["invalid type", "invalid value", "unknown variant"];
    let end = quoting.iter().filter_map(|words| Some(cause.find(words)? + words.len())).min();
    cause.truncate(end.unwrap_or(cause.len()));
    cause
}

/// An event's personal fields as a JSON object, such as `{"/name":"customer-41"}`.
pub(crate) fn marks_json(event: Event<'_>) -> String {
    let quoted = |text: &str| serde_json::Value::from(text);
    let field = |(pointer, subject)| format!("{}:{}", quoted(pointer), quoted(subject));
    format!("{{{}}}", event.personal().map(field).collect::<Vec<_>>().join(","))
}
