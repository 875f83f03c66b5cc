//! Given some events, when a decision is made, then expect its outcome.
#![expect(clippy::panic, reason = "a panic is how a test fails")]

use std::fmt::Debug;

use annal_core::{Refusal, Timestamp};

use crate::{Aggregate, DomainEvent, Stamp, command::Unstored, typed};

/// The state that `events` lead to. Each goes through its stored form, as it would in a store.
///
/// # Panics
///
/// If an event cannot be stored and read back.
#[track_caller]
pub fn given<A: Aggregate>(events: impl IntoIterator<Item = A::Event>) -> Given<A> {
    Given(A::default()).at(Timestamp::default(), events)
}

/// State to make a decision on.
#[derive(Clone, Debug)]
#[must_use = "nothing is tested without `when` and `then`"]
pub struct Given<S>(S);

impl<A: Aggregate> Given<A> {
    /// Adds events that occurred and were recorded at `time`. Those of [`given`] are from 1970.
    #[track_caller]
    pub fn at(mut self, time: Timestamp, events: impl IntoIterator<Item = A::Event>) -> Self {
        let stream = &format!("{}-test", A::CATEGORY);
        let (occurred_at, recorded_at) = (Some(time), Some(time));
        let stamp = Unstored { stream, occurred_at, recorded_at, guessed: false.into() };
        for event in events {
            match typed::encode_and_read_back(stream.clone(), &event) {
                Ok((_, event)) => self.0.apply_stamped(&event, &Stamp::unstored(&stamp)),
                Err(error) => {
                    panic!("a given {} cannot be stored: {error}", event.event_type().name)
                }
            }
        }
        self
    }
}

impl<S> Given<S> {
    /// Pairs this with other state, for a decision across streams.
    pub fn and<T>(self, other: Given<T>) -> Given<(S, T)> {
        Given((self.0, other.0))
    }

    /// The state itself.
    pub fn state(&self) -> &S {
        &self.0
    }

    /// Makes the decision.
    pub fn when<E>(&self, decision: impl FnOnce(&S) -> Result<E, Refusal>) -> Outcome<E> {
        Outcome(decision(&self.0))
    }
}

/// What a decision gave. Each method panics, showing both sides, unless it is as expected.
#[derive(Debug)]
#[must_use = "nothing is tested without a `then`"]
pub struct Outcome<E>(Result<E, Refusal>);

impl<E: Debug> Outcome<E> {
    /// Expects these events. Across streams, that is a tuple of lists.
    #[track_caller]
    pub fn then<X: Debug>(self, expected: X)
    where
        E: PartialEq<X>,
    {
        if !self.0.as_ref().is_ok_and(|events| *events == expected) {
            self.fail(&format!("{expected:#?}"));
        }
    }

    /// Expects a refusal whose message holds `reason`, and gives it for a closer look.
    #[track_caller]
    pub fn then_refused(self, reason: &str) -> Refusal {
        match self.0 {
            Err(refusal) if refusal.to_string().contains(reason) => refusal,
            _ => self.fail(&format!("a refusal that says {reason:?}")),
        }
    }

    #[track_caller]
    fn fail(&self, expected: &str) -> ! {
        let actual = match &self.0 {
            Ok(events) => format!("{events:#?}"),
            Err(refusal) => format!("a refusal that says {:?}", refusal.to_string()),
        };
        let differing = expected.lines().zip(actual.lines()).find(|(left, right)| left != right);
        let hint = match differing {
            Some((left, right)) if self.0.is_ok() && expected.contains('\n') => {
                format!("\nfirst difference: expected `{}`, got `{}`", left.trim(), right.trim())
            }
            _ => String::new(),
        };
        panic!(
            "the decision did not go as expected\nexpected: {expected}\n but got: {actual}{hint}"
        )
    }
}

impl<E: DomainEvent + Debug> Outcome<Vec<E>> {
    /// Expects the decision to accept and to give no events.
    #[track_caller]
    pub fn then_nothing(self) {
        if !self.0.as_ref().is_ok_and(Vec::is_empty) {
            self.fail("no events");
        }
    }
}
