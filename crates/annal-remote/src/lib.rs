//! The backend for a store that `annal serve` holds.
//!
//! Applications do not name this crate: `Store::open("https://TOKEN@host:2113")` uses it.

mod backend;
mod client;
// These two are shared with Annal's server and connectors, and may change in any release.
#[doc(hidden)]
pub mod http;
mod tables;
#[doc(hidden)]
pub mod wire;

pub use backend::Remote;
