//! Finding the event whose handler ends the whole process, so that it cannot do so for ever.
//!
//! A session leaves a note while it runs. If the next one finds it, the process died. After two
//! deaths with no progress, events are handled one at a time, each named in the note first. An
//! event that is named there at three deaths is not handled again.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use annal_core::{CellGuard, CellWrite, Durability, Event, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{
    Failure, Session,
    cells::{self, Record},
};

const DEATHS_BEFORE_CARE: u32 = 2;
const CAREFUL_EVENTS: u32 = 10_000;
/// A handler may be waiting for another consumer, so that one cannot wait for it for ever.
const TURN_PATIENCE: Duration = Duration::from_secs(2);

/// Suspects of all consumers take turns, so that a death is not blamed on a bystander.
static TURN: Mutex<()> = Mutex::const_new(());

#[derive(Clone, Default, Serialize, Deserialize)]
struct Note {
    /// A new build, or new orders, get a clean slate.
    regime: String,
    began_after: u64,
    deaths: u32,
    handling: Option<u64>,
    suspect: Option<u64>,
    strikes: u32,
}

impl Record for Note {
    const TABLE: &str = "running";
    const DURABILITY: Durability = Durability::Disposable;
}

/// The default is one that watches nothing.
#[derive(Default)]
pub(crate) struct CrashWatch {
    key: String,
    note: Note,
    careful_through: u64,
    careful_events_left: AtomicU32,
    own_turn: Mutex<()>,
}

impl CrashWatch {
    pub const STRIKES: u32 = 3;

    /// Notes that `lane` of the session is about to handle what follows `position`.
    pub async fn begin(session: &Session, lane: &str, position: u64) -> Result<Self> {
        let key = cells::key::<Note>(session.name(), &format!("{}/{lane}", session.scope));
        let regime = format!("{}/{}", crate::build::id(), session.orders.revision);
        let head = session.store.head().await?.position;
        let found = cells::get::<Note>(&session.store, &key).await?.map(|kept| kept.value);
        let mut note = Note { regime, began_after: position, ..Note::default() };
        if let Some(last) = found.filter(|last| last.regime == note.regime) {
            (note.suspect, note.strikes) = (last.suspect, last.strikes);
            if last.handling.is_some() {
                note.strikes = if last.handling == last.suspect { last.strikes + 1 } else { 1 };
                (note.suspect, note.deaths) = (last.handling, DEATHS_BEFORE_CARE);
            } else if last.began_after == position && position < head {
                note.deaths = last.deaths.saturating_add(1);
            }
        }
        cells::put(&session.store, &key, &note, CellGuard::Any).await?;
        let careful_through = if note.deaths >= DEATHS_BEFORE_CARE { head } else { 0 };
        let careful_events_left = AtomicU32::new(CAREFUL_EVENTS);
        Ok(Self { key, note, careful_through, careful_events_left, own_turn: Mutex::new(()) })
    }

    /// Removes the notes of a session that ended with the process alive, but not a conviction.
    pub async fn acquit(session: &Session) {
        let prefix = cells::key::<Note>(session.name(), &format!("{}/", session.scope));
        let notes = cells::list::<Note>(&session.store, &prefix).await.unwrap_or_default();
        let cleared = notes.into_iter().filter(|note| note.value.strikes < Self::STRIKES);
        let writes: Vec<_> =
            cleared.map(|note| CellWrite::delete(note.key, CellGuard::Any)).collect();
        // A note that stays behind costs some speed at worst.
        if !writes.is_empty() {
            cells::write::<Note>(&session.store, writes).await.ok();
        }
    }

    /// Whether to save progress often, so that the next death is near the event that causes it.
    pub fn is_wary(&self) -> bool {
        self.note.deaths > 0
    }

    /// Whether the event at `position` must be handled by itself, through [`Self::handle`].
    pub fn is_careful(&self, position: u64) -> bool {
        let may_be_the_cause = position <= self.careful_through
            && self.careful_events_left.load(Ordering::Relaxed) > 0;
        may_be_the_cause || self.note.suspect.is_some_and(|suspect| position <= suspect)
    }

    /// The failure of an event that has ended the process too often.
    pub fn conviction(&self, event: Event<'_>) -> Option<Failure> {
        (self.note.strikes >= Self::STRIKES && self.note.suspect == Some(event.position())).then(
            || {
                let cause = format!(
                    "the process ended {} times while it handled this event",
                    Self::STRIKES
                );
                Failure { event: Some(event.into()), ..Failure::stop(cause) }
            },
        )
    }

    /// Runs the handler of the event at `position`, so that a death meanwhile is blamed on it.
    pub async fn handle<T>(
        &self,
        session: &Session,
        position: u64,
        handler: impl Future<Output = T>,
    ) -> Result<T> {
        if !self.is_careful(position) || self.note.strikes >= Self::STRIKES {
            return Ok(handler.await);
        }
        let _own_turn = self.own_turn.lock().await;
        let _turn = tokio::time::timeout(TURN_PATIENCE, TURN.lock()).await;
        let events_left = self.careful_events_left.load(Ordering::Relaxed);
        self.careful_events_left.store(events_left.saturating_sub(1), Ordering::Relaxed);
        let handling = Note { handling: Some(position), ..self.note.clone() };
        cells::put(&session.store, &self.key, &handling, CellGuard::Any).await?;
        let outcome = handler.await;
        cells::put(&session.store, &self.key, &self.note, CellGuard::Any).await?;
        Ok(outcome)
    }
}
