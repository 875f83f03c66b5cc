//! Declaring how earlier versions of events become later ones.

use std::{any::type_name, sync::Arc};

use super::{
    Cause, Json,
    chain::{Next, Part},
};
use crate::{DomainEvent, EventType, typed::find_type};

/// A stored type and schema version.
type Version = (&'static str, u32);

type Function = dyn Fn(Part<'_>, &mut dyn Next) -> Result<(), Cause> + Send + Sync;

pub(super) struct Step {
    pub from: Version,
    /// All that it may give, which tells a read by type to look for `from` too.
    pub to: Vec<Version>,
    pub function: Arc<Function>,
}

/// Pure functions that turn old events into today's as they are read. Each takes one type and
/// schema version, and what it gives goes on to the next until it is current.
///
/// ```
/// use annal::{Event, schema::Upcasters};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(version = 2, upcasters = earlier)]
/// struct Charged { total: i64 }
///
/// fn earlier() -> Upcasters {
///     Upcasters::new()
///         .rename(("Billed", 1), ("Charged", 1))
///         .json(("Charged", 1), |data| Ok(data.rename("/amount", "/total")?))
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct Upcasters {
    pub(super) steps: Vec<Step>,
    fault: Option<String>,
}

impl Upcasters {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns an `Old`, which derives `Event` with the name and version that it was stored under,
    /// into a later version of that type. If `New` has no type of that name, this renames it.
    pub fn typed<Old: DomainEvent, New: DomainEvent>(
        self,
        upcast: impl Fn(Old) -> Result<New, Cause> + Send + Sync + 'static,
    ) -> Self {
        let successors = |old: &EventType| match find_type::<New>(old.name.as_bytes()) {
            Some((_, new)) => vec![(new.name, new.schema_version)],
            None => versions::<New>(),
        };
        self.each_type_of::<Old>(successors, move |part, next| {
            let new = upcast(part.read(next.ignored())?)?;
            next.take(Part::typed(new.event_type(), &mut Some(new)))
        })
    }

    /// Turns an `Old` into any number of events, of any of `New`'s types.
    pub fn split<Old: DomainEvent, New: DomainEvent>(
        self,
        upcast: impl Fn(Old) -> Result<Vec<New>, Cause> + Send + Sync + 'static,
    ) -> Self {
        self.each_type_of::<Old>(
            |_| versions::<New>(),
            move |part, next| {
                let mut parts = upcast(part.read(next.ignored())?)?.into_iter();
                parts.try_for_each(|new| next.take(Part::typed(new.event_type(), &mut Some(new))))
            },
        )
    }

    /// Edits the JSON of one type and version into that of the next version.
    pub fn json(
        self,
        from: (&'static str, u32),
        edit: impl Fn(&mut Json<'_>) -> Result<(), Cause> + Send + Sync + 'static,
    ) -> Self {
        let to = (from.0, from.1.saturating_add(1));
        self.step(from, vec![to], move |part, next| {
            part.with_json(|mut data| {
                edit(&mut data)?;
                next.take(Part::json(to, data))
            })
        })
    }

    /// Turns the JSON of one type and version into any number of events, each named after one of
    /// the types in `to`.
    pub fn split_json<F>(
        self,
        from: (&'static str, u32),
        to: impl IntoIterator<Item = (&'static str, u32)>,
        split: F,
    ) -> Self
    where
        F: for<'a> Fn(Json<'a>) -> Result<Vec<(&'static str, Json<'a>)>, Cause>,
        F: Send + Sync + 'static,
    {
        let to: Vec<_> = to.into_iter().collect();
        self.step(from, to.clone(), move |part, next| {
            part.with_json(|data| {
                split(data)?.into_iter().try_for_each(|(name, data)| {
                    let version = to.iter().find(|(listed, _)| *listed == name);
                    let unlisted = || format!("it gave {name}, which is not in its list of types");
                    next.take(Part::json(*version.ok_or_else(unlisted)?, data))
                })
            })
        })
    }

    /// Reads one type and version as another that has the same data.
    pub fn rename(self, from: (&'static str, u32), to: (&'static str, u32)) -> Self {
        self.step(from, vec![to], move |part, next| next.take(part.named(to)))
    }

    /// Passes over one type and version. Such events still count towards their stream's version.
    pub fn discard(self, from: (&'static str, u32)) -> Self {
        self.step(from, Vec::new(), |_, _| Ok(()))
    }

    fn step(
        mut self,
        from: Version,
        to: Vec<Version>,
        function: impl Fn(Part<'_>, &mut dyn Next) -> Result<(), Cause> + Send + Sync + 'static,
    ) -> Self {
        self.steps.push(Step { from, to, function: Arc::new(function) });
        self
    }

    fn each_type_of<Old: DomainEvent>(
        mut self,
        to: impl Fn(&EventType) -> Vec<Version>,
        function: impl Fn(Part<'_>, &mut dyn Next) -> Result<(), Cause> + Send + Sync + 'static,
    ) -> Self {
        let function: Arc<Function> = Arc::new(function);
        for kind in Old::TYPES {
            self.steps.extend(kind.names().map(|name| Step {
                from: (name, kind.schema_version),
                to: to(kind),
                function: function.clone(),
            }));
        }
        self
    }

    /// For the derive: looks for an upcaster that reading an `E` would never call.
    #[doc(hidden)]
    pub fn serving<E: DomainEvent>(self) -> Self {
        let fault = self.sources().enumerate().find_map(|(place, (name, version))| {
            let current = find_type::<E>(name.as_bytes()).map(|(_, kind)| kind.schema_version);
            let problem = match current {
                _ if self.sources().take(place).any(|other| other == (name, version)) => {
                    "two upcasters".to_owned()
                }
                Some(current) if current <= version => {
                    format!("an upcaster, but the type declares version {current}: raise that")
                }
                _ => return None,
            };
            Some(format!("in {}, version {version} of {name} has {problem}", type_name::<E>()))
        });
        Self { fault, ..self }
    }

    /// Why no event can be trusted to be read as its author meant.
    #[inline]
    pub(crate) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// The types and versions that have an upcaster.
    pub(crate) fn sources(&self) -> impl Iterator<Item = Version> {
        self.steps.iter().map(|step| step.from)
    }
}

fn versions<E: DomainEvent>() -> Vec<Version> {
    E::TYPES.iter().map(|kind| (kind.name, kind.schema_version)).collect()
}
