//! Tools for testing an application: given/when/then with no store, samples of stored events, a
//! backend that misbehaves, and a world whose clock the test moves.

mod faulty;
mod given;
mod samples;
mod world;

pub use self::{
    faulty::{Fault, Faulty},
    given::{Given, Outcome, given},
    samples::Samples,
    world::World,
};
