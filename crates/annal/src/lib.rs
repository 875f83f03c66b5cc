//! Event sourcing: the history of events is the only truth, state is a fold over it, and new
//! events are accepted only if that history allows them.
//!
//! | To | Start at |
//! |---|---|
//! | Open a log, and append or read | [`Store`] |
//! | Declare events | [`derive@Event`], with [`Personal`] for what may have to be erased |
//! | Decide on new events | [`Aggregate`] and [`Aggregates::decide`] |
//! | Query | [`KeyedView`], or [`Projection`] for tables of your own |
//! | Cause side effects | [`Reactor`], or [`Process`] for several steps with deadlines |
//! | Change an event's shape | [`schema`] |
//! | Test | [`testkit`] |
//!
//! No cargo feature is on by default. `postgres` and `remote` add stores at `postgres://` and
//! `http(s)://` URLs; `import`, `export`, `parquet`, `sql` and `json-schema` add what they name.

// Lets the derive, which names `::annal`, be used in this crate.
extern crate self as annal;

mod build;
pub mod cloud_event;
#[cfg(any(feature = "export", feature = "sql"))]
mod columns;
mod command;
mod consumer;
#[cfg(feature = "export")]
pub mod export;
mod files;
mod formats;
#[cfg(feature = "import")]
pub mod import;
mod outbox;
mod personal;
mod process;
mod projection;
pub mod proof;
mod reactor;
pub mod schema;
mod spans;
#[cfg(feature = "sql")]
pub mod sql;
mod store;
pub mod testkit;
pub mod transfer;
mod typed;

pub use annal_core::{
    Append, Batch, Checkpoint, Condition, Conflict, Error, Event, Expected, Mark, NewEvent,
    Payload, PersonalField, Problem, Query, QueryItem, Receipt, Refusal, Result, StoredEvent,
    TermCount, TermKind, Timestamp, Uuid, Verification,
    sink::{Compare, Selection},
};
// For Annal's other crates.
#[doc(hidden)]
pub use annal_core::{Page, SubjectKeys, TermList};
pub use annal_derive::Event;
pub use command::{
    Aggregate, Aggregates, Boundary, Command, CommandInfo, CommandWrapper, Done, Load, Loaded,
    Matching, Stamp, Target,
};
pub use consumer::{
    Consumer, ConsumerKind, ConsumerState, ConsumerStatus, Consumers, FailedEvent, Failure,
    HandlerError, Skip,
};
pub use outbox::{Outbox, OutboxEntry, SqliteOutbox};
pub use personal::{Erasure, MasterKey, Personal, SubjectForgotten};
pub use process::{Process, ProcessManager, Step};
pub use projection::{
    CheckReport, Difference, KeyedView, Projection, SqliteSink, SqliteView, View, Watch,
};
pub use reactor::{Delivery, Group, Job, Offer, Parked, Reactor, Start};
pub use rusqlite;
pub use store::{Access, Names, Reader, Stats, Store};
pub use typed::{Codec, DomainEvent, EventType, Metadata, decode, encode};

/// The limits, which are the same on every backend.
pub mod limits {
    pub use annal_core::limits::{
        APPEND_BYTES, APPEND_EVENTS, EVENT_BYTES, EVENT_TAGS, JSON_DEPTH, NAME_BYTES,
        PERSONAL_FIELDS, QUERY_ITEMS,
    };
    #[doc(hidden)]
    pub use annal_core::limits::{PAGE_BYTES, check, check_name};
}

/// Read models and the outbox in PostgreSQL. A store there needs only [`Store::open`].
#[cfg(feature = "postgres")]
pub mod postgres {
    #[doc(hidden)]
    pub use annal_postgres::{Part, migrations};
    pub use annal_postgres::{PostgresOutbox, PostgresSink, tokio_postgres};

    pub use crate::projection::postgres::PostgresView;
}

/// For publishing to another system with [`Reactor::start_relay`]. `annal-connect` has relays to
/// webhooks, RabbitMQ and Kafka.
pub mod relay {
    pub use crate::reactor::{Pace, Refusals};
}

/// For keeping read models in another database: keyed views need a [`RowSink`](sink::RowSink), and
/// hand-written projections a [`Sink`](sink::Sink) and a [`Projector`](sink::Projector).
///
/// A sink keeps each projection as *generations*: sets of rows, each with the checkpoint that they
/// reflect. At most one is *live* and answers queries, while others are built beside it.
pub mod sink {
    pub use annal_core::sink::{Claim, Filter, Generation, RowSink, Rows, Sink, check_field};

    pub use crate::projection::{Fold, Projector};
}

/// What the code of [`derive@Event`] calls.
#[doc(hidden)]
pub mod __derive {
    pub use crate::{
        personal::value::PersonalValue,
        typed::{codec, json},
    };
}
