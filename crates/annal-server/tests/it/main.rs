//! A real server on loopback, used as its clients use it.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "these are tests"
)]

mod access;
mod api;
mod application;
mod cloud_events;
mod console;
mod consumers;
mod kurrent;
mod limits;
mod live;
mod nginx;
mod personal;
mod postgres;
mod protocols;
mod questions;
mod remote;
mod rights;
mod stalls;
mod subscriptions;
mod support;
mod watched;
