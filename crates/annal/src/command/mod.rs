//! The command side: load state, decide, append, and retry on a conflict.
//!
//! `state` folds, caches and snapshots. `run` queues commands and commits them. Nothing that either
//! remembers is trusted: an append's conditions confirm it before any answer goes out.

mod aggregate;
mod aggregates;
mod boundary;
mod load;
mod repeat;
mod request;
mod run;
mod state;
mod target;
mod wrapper;

pub use self::{
    aggregate::{Aggregate, Stamp},
    aggregates::Aggregates,
    boundary::Boundary,
    load::{Load, Loaded},
    request::{Command, Done},
    target::{Matching, Target},
    wrapper::{CommandInfo, CommandWrapper},
};
pub(crate) use self::{
    aggregate::{Unstored, check_category},
    request::DoneFor,
};

/// What the commands of one store share.
#[derive(Default)]
pub(crate) struct Commands {
    cache: state::Cache,
    pub snapshots: state::Snapshots,
    pub gates: run::Gates,
    pub notices: crate::schema::notices::Notices,
    wrappers: wrapper::Wrappers,
}
