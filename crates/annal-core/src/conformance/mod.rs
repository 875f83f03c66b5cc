//! The tests that every backend must pass, and a model to hold one against under random requests.
//!
//! ```
//! use std::sync::Arc;
//!
//! use annal_core::{Backend, Clock, Memory, conformance::Harness};
//!
//! struct InMemory;
//!
//! #[async_trait::async_trait]
//! impl Harness for InMemory {
//!     async fn open(&self, clock: Arc<dyn Clock>) -> Arc<dyn Backend> {
//!         Arc::new(Memory::with_clock(clock))
//!     }
//!
//!     fn can_reopen(&self) -> bool {
//!         false
//!     }
//! }
//!
//! annal_core::conformance_suite!(InMemory);
//! # fn main() {}
//! ```

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "these are tests, which fail by panicking"
)]

#[doc(hidden)]
pub mod cases;
mod harness;
mod model;
mod sink;
mod suite;
mod workload;

use std::time::Duration;

pub use harness::Harness;
#[doc(hidden)]
pub use harness::Subject;
pub use model::{Model, read_all};
pub use sink::check_row_sink;
pub use workload::Workload;

/// Runs one case, and turns a wait that never ends into a failure.
#[doc(hidden)]
pub async fn run(harness: impl Harness, case: impl AsyncFnOnce(Subject)) {
    let work = async { case(Subject::open(harness).await).await };
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("the case never finished");
}
