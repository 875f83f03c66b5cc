//! Event sourcing: the history of events is the only truth, state is a fold over it, and new
//! events are accepted only if that history allows them.

mod store;

pub use annal_core::{
    Append, Batch, Checkpoint, Clock, Condition, Conflict, Error, Event, Expected, ManualClock,
    Mark, NewEvent, Page, Payload, Problem, Query, QueryItem, Receipt, Refusal, Result,
    StoredEvent, TermCount, TermKind, TermList, Timestamp, Uuid, Verification, limits,
};
pub use store::{Access, Reader, Store};
