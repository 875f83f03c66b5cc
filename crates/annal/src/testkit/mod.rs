//! Tools for testing an application: given/when/then with no store, and a backend that misbehaves.

mod faulty;
mod given;

pub use self::{
    faulty::{Fault, Faulty},
    given::{Given, Outcome, given},
};
