//! The console: pages that use the HTTP API, and the few answers that only they need.

mod activity;
mod assets;
mod lineage;
mod rows;

use axum::response::Response;
use serde_json::json;

use crate::{Caller, Need, Outcome, Right, Route, api::reply_json};

/// The pages hold no data and need no token, so that they can ask for one.
pub(crate) fn routes() -> Vec<Route> {
    let reader = Need::Right(Right::Read);
    vec![
        Route::get("/", Need::Nothing, assets::page),
        Route::get("/console/assets/{name}", Need::Nothing, assets::file),
        Route::get("/console/caller", Need::Token, caller),
        Route::get("/console/activity", reader, activity::activity),
        Route::get("/console/lineage", reader, lineage::lineage),
        // A view's rows hold whatever its fold took from personal fields, in plain text.
        Route::get("/console/rows", Need::Right(Right::Personal), rows::rows),
    ]
}

/// Lets the pages leave out what would only be refused.
async fn caller(caller: Caller) -> Outcome<Response> {
    let grant = caller.grant();
    let rights: Vec<_> = Right::ALL.into_iter().filter(|right| grant.has(*right)).collect();
    reply_json(&json!({ "token": caller.name(), "rights": rights, "categories": grant.categories }))
}
