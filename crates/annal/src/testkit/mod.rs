//! Tools for testing an application: given/when/then with no store, samples of stored events, and a
//! backend that misbehaves.

mod faulty;
mod given;
mod samples;

pub use self::{
    faulty::{Fault, Faulty},
    given::{Given, Outcome, given},
    samples::Samples,
};
