//! Annal's vocabulary (events, queries, conditions, errors) and the contract that a backend fulfils.
//!
//! Applications depend on `annal`, which re-exports what they need from here. Depend on this crate
//! to write a backend: implement [`Backend`], and hold it against [`Memory`], the reference, with
//! the suite that the `conformance` feature adds.

mod append;
mod backend;
#[doc(hidden)]
pub mod bytes;
mod cells;
#[cfg(any(test, feature = "conformance"))]
pub mod conformance;
mod error;
mod event;
mod history;
mod idempotency;
#[doc(hidden)]
pub mod json;
mod keys;
pub mod limits;
mod memory;
mod query;
mod read;
mod replica;
pub mod sink;
mod time;

pub use append::{Append, Condition, Cut, Expected, Receipt};
pub use backend::{Backend, TermCount, TermKind, TermList, Verification};
pub use cells::{Cell, CellGuard, CellWrite, Cells, Durability};
pub use error::{Conflict, Error, Problem, Refusal, Result};
pub use event::{
    Batch, Envelope, Event, Flags, Header, JSON, NewEvent, OwnedEvent, Payload, PersonalField,
    StoredEvent, category_of, is_system,
};
pub use history::{Checkpoint, Mark};
pub use idempotency::{Fingerprint, IdempotencyKey};
pub use keys::{Key, KeyId, KeyStore, Keys, Secret, SubjectKeys, Unrecorded};
pub use memory::Memory;
pub use query::{Query, QueryItem};
pub use read::{Page, Read};
pub use replica::Replica;
pub use time::{Clock, ManualClock, SystemClock, Timestamp};
pub use uuid::Uuid;
