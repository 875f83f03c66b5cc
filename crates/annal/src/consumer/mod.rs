//! The one runner behind every projection, reactor and consumer group: registration, leases,
//! retries and status, on the backend contract alone.

pub(crate) mod cells;
mod crash;
mod failure;
mod handle;
mod lease;
mod registration;
mod runner;
mod session;

pub(crate) use self::{
    crash::CrashWatch,
    failure::Remedy,
    lease::Lease,
    registration::Registration,
    runner::{TICK, Work},
    session::Session,
};
pub use self::{
    failure::{FailedEvent, Failure, HandlerError},
    handle::Consumer,
    registration::{ConsumerKind, Skip},
};
