//! KurrentDB's gRPC protocol, over the same log. Its oddities stay in here.

mod acl;
mod append;
mod batch;
mod beginnings;
mod copy;
mod discovery;
mod filter;
mod grpc;
mod persistent;
mod rationed;
mod read;
mod records;
mod render;
mod source;
mod state;
mod status;
mod subscribe;
mod values;
mod write;

#[allow(clippy::all, reason = "it is generated")]
mod wire {
    include!(concat!(env!("OUT_DIR"), "/wire.rs"));
}

pub(crate) use self::{
    acl::check_token, beginnings::KnownBeginnings, persistent::Hosts, state::owner_of,
    status::Status, write::LastChanges,
};
pub use self::{
    copy::{Migrated, Migration},
    filter::try_filter,
};
use crate::Route;

/// The result of a call.
type Answer<T> = Result<T, Status>;

pub(crate) fn routes() -> Vec<Route> {
    methods().into_iter().chain(discovery::routes()).map(Route::grpc).collect()
}

/// Those that clients are told of.
fn methods() -> Vec<Route> {
    let areas = [append::routes, batch::routes, records::routes, read::routes, persistent::routes];
    areas.into_iter().flat_map(|routes| routes()).collect()
}
