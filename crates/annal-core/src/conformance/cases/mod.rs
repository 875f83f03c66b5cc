//! The cases, which only [`conformance_suite!`](crate::conformance_suite) needs to name.

#![allow(missing_docs, reason = "each case's name is its description")]

pub mod appends;
pub mod cells;
pub mod data;
pub mod following;
pub mod keys;
pub mod limits;
pub mod reads;
pub mod replication;
pub mod retries;

use std::fmt::Debug;

use crate::{Append, Conflict, Error, NewEvent, PersonalField, Problem, Result};

const NONE: [u64; 0] = [];

fn event(stream: &str) -> NewEvent {
    NewEvent::new(stream, "Noted", "{}")
}

/// An event in each of these streams.
fn across(streams: &[&str]) -> Append {
    Append::new(streams.iter().map(|stream| event(stream)))
}

fn repeated(event: NewEvent, count: usize) -> Append {
    Append::new(vec![event; count])
}

fn sized(stream: &str, size_bytes: usize) -> NewEvent {
    NewEvent::new(stream, "Uploaded", vec![0xff; size_bytes]).content_type("image/png")
}

fn about(subject: &str, mut event: NewEvent) -> NewEvent {
    event.personal.push(PersonalField { pointer: "/name".into(), subject: subject.into() });
    event
}

#[track_caller]
fn conflict(answer: Result<impl Debug>) -> Conflict {
    match answer {
        Err(Error::Conflict(conflict)) => conflict,
        other => panic!("expected a conflict, and got {other:?}"),
    }
}

/// Asserts that the request was invalid in this way, and that the error says `words`.
#[track_caller]
fn assert_invalid(answer: Result<impl Debug>, wanted: Problem, words: &str) {
    let error = answer.expect_err(words);
    std::assert_matches!(error, Error::Invalid { problem, .. } if problem == wanted);
    assert!(error.to_string().contains(words), "{error} does not say {words}");
}
