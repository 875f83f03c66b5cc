//! Connects an Annal store to other systems, with a cargo feature for each.

#![cfg_attr(
    not(all(feature = "kafka", feature = "rabbitmq", feature = "webhook")),
    allow(dead_code, unused_imports, reason = "each system uses a part of what they share")
)]

mod address;
mod inbox;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
#[cfg(feature = "redis")]
pub mod redis;
mod relay;
#[cfg(feature = "opensearch")]
pub mod search;
#[cfg(any(feature = "opensearch", feature = "redis"))]
mod sinks;
#[cfg(feature = "webhook")]
mod webhook;

pub use inbox::{Inbox, Incoming, RunningInbox, idempotent_append};
pub use relay::{Destination, Message, Relay};
