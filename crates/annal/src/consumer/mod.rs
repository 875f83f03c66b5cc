//! The one runner behind every projection, reactor and consumer group: registration, leases,
//! retries and status, on the backend contract alone.

pub(crate) mod cells;
mod crash;
mod failure;
mod handle;
mod lease;
mod operate;
mod registration;
mod roster;
mod runner;
mod session;
mod status;

pub(crate) use self::{
    crash::CrashWatch,
    failure::{Advice, Remedy},
    lease::{Grant, Lease, Standing},
    registration::Registration,
    roster::Roster,
    runner::{TICK, Work, back_off},
    session::Session,
};
pub use self::{
    failure::{FailedEvent, Failure, HandlerError},
    handle::Consumer,
    operate::Consumers,
    registration::{ConsumerKind, Skip},
    status::{ConsumerState, ConsumerStatus},
};
