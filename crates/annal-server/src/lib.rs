//! Serves a store on one port, to every language: a thin adapter over `annal`.
//!
//! ```
//! # #[tokio::main] async fn main() -> annal::Result<()> {
//! use annal_server::{Options, Server};
//!
//! let store = annal::Store::open("memory:").await?;
//! let options = Options { listen: "127.0.0.1:0".into(), ..Options::default() };
//! let server = Server::bind(store, options).await?;
//! println!("{}", server.url());
//! # let stop = async {};
//! server.run(stop).await;
//! # Ok(()) }
//! ```
//!
//! [`Tokens`] decide who may do what. [`live`] is for an application's own router, and [`kurrent`]
//! brings a KurrentDB server's streams over.

#![recursion_limit = "256"]

mod access;
mod api;
mod backlog;
mod connection;
mod console;
mod feed;
mod groups;
mod input;
pub mod kurrent;
pub mod live;
mod metrics;
mod openapi;
mod options;
mod rejection;
mod route;
mod server;
mod service;
mod socket;
mod streams;
mod versioned;

pub use access::{Grant, Right, Token, Tokens};
pub use options::{Limits, Options, Tls};
pub use rejection::Rejection;
pub use server::Server;

// So that tests can hold every route to what it says it needs.
use self::{
    access::Caller,
    feed::{Feed, Span},
};
#[doc(hidden)]
pub use self::{access::Need, route::Route};

/// The result of anything that is done for a caller.
type Outcome<T> = Result<T, Rejection>;
