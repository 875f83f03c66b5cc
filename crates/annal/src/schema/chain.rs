//! Taking one event through its upcasters. Data stays in the form that the last one left it in, so
//! that a chain of typed steps, or of JSON ones, parses once.

use std::{
    any::{Any, type_name},
    borrow::Cow,
    panic::{AssertUnwindSafe, catch_unwind},
};

use annal_core::{Event, Flags, JSON, Payload, Result};

use super::{Cause, Json, Upcasters, upcasters::Step};
use crate::{
    DomainEvent, EventType, HandlerError,
    typed::{find_type, read_data},
};

/// The first event and the others, so that a lone one needs no allocation.
type Events<E> = (Option<E>, Vec<E>);

/// An event on its way to being current.
pub(super) struct Part<'a> {
    name: &'a str,
    version: u32,
    content_type: &'a [u8],
    body: Body<'a>,
}

enum Body<'a> {
    Bytes(&'a [u8]),
    Json(Json<'a>),
    Typed(&'a mut (dyn Held + 'static)),
}

/// An `Option` of a typed event, from which whoever knows the type takes it.
pub(super) trait Held: Any {
    fn to_data(&self) -> Result<Payload>;
}

impl<E: DomainEvent> Held for Option<E> {
    fn to_data(&self) -> Result<Payload> {
        self.as_ref().map_or(Ok(Payload::default()), E::to_data)
    }
}

impl<'a> Part<'a> {
    pub fn typed(kind: &'static EventType, event: &'a mut (dyn Held + 'static)) -> Self {
        let (content_type, body) = (kind.content_type.as_bytes(), Body::Typed(event));
        Self { name: kind.name, version: kind.schema_version, content_type, body }
    }

    pub fn json((name, version): (&'a str, u32), data: Json<'a>) -> Self {
        Self { name, version, content_type: JSON.as_bytes(), body: Body::Json(data) }
    }

    pub fn named(self, (name, version): (&'a str, u32)) -> Self {
        Self { name, version, ..self }
    }

    /// The part as an `E`, which has a type of its name and version.
    pub fn read<E: DomainEvent>(mut self, ignored: Option<&mut Vec<String>>) -> Result<E, Cause> {
        let name = self.name;
        let (index, kind) = find_type::<E>(name.as_bytes()).ok_or_else(|| unknown::<E>(name))?;
        if let Body::Typed(held) = &mut self.body
            && let Some(held) = (&mut **held as &mut dyn Any).downcast_mut::<Option<E>>()
            // It may since have been renamed to another of `E`'s types.
            && let Some(event) = held.take_if(|event| event.event_type().name == kind.name)
        {
            return Ok(event);
        }
        Ok(read_data(index, kind, self.content_type, &self.bytes()?, ignored)?)
    }

    pub fn with_json(self, then: impl FnOnce(Json<'_>) -> Result<(), Cause>) -> Result<(), Cause> {
        match self.body {
            Body::Json(data) => then(data),
            _ => then(Json::parse(&self.bytes()?)?),
        }
    }

    fn bytes(&self) -> Result<Cow<'a, [u8]>, Cause> {
        Ok(match &self.body {
            Body::Bytes(bytes) => Cow::Borrowed(*bytes),
            Body::Json(data) => Cow::Owned(data.to_bytes()?),
            Body::Typed(held) => Cow::Owned(held.to_data()?.as_bytes().to_vec()),
        })
    }
}

/// The rest of the chain, as an upcaster sees it.
pub(super) trait Next {
    fn take(&mut self, part: Part<'_>) -> Result<(), Cause>;

    /// Where to note the fields that a type ignores, if anyone is asking.
    fn ignored(&mut self) -> Option<&mut Vec<String>>;
}

struct Chain<'a, E> {
    steps: &'static [Step],
    /// The step that is running, or that failed.
    step: Option<&'static Step>,
    depth: usize,
    ignored: Option<&'a mut Vec<String>>,
    events: Events<E>,
}

impl<E: DomainEvent> Next for Chain<'_, E> {
    fn take(&mut self, part: Part<'_>) -> Result<(), Cause> {
        let (name, version) = (part.name, part.version);
        if self.step.is_some_and(|step| !step.to.contains(&(name, version))) {
            return Err(format!("it gave {name}, but only `split` may choose another type").into());
        }
        let kind = find_type::<E>(name.as_bytes()).map(|(_, kind)| kind);
        if kind.is_some_and(|kind| kind.schema_version == version) {
            let event = part.read(self.ignored())?;
            match &mut self.events {
                (first @ None, _) => *first = Some(event),
                (_, rest) => rest.push(event),
            }
            return Ok(());
        }
        let steps = self.steps;
        let step_from = |name: &str| steps.iter().find(|step| step.from == (name, version));
        let step = step_from(name).or_else(|| kind?.names().find_map(step_from));
        let step = step.ok_or_else(|| self.dead_end(name, version, kind))?;
        if self.depth == steps.len() {
            return Err("the upcasters go round in a circle".into());
        }
        let outer = self.step.replace(step);
        self.depth += 1;
        (step.function)(part.named(step.from), self)?;
        self.depth -= 1;
        self.step = outer;
        Ok(())
    }

    fn ignored(&mut self) -> Option<&mut Vec<String>> {
        self.ignored.as_deref_mut()
    }
}

impl<E: DomainEvent> Chain<'_, E> {
    #[cold]
    fn dead_end(&self, name: &str, version: u32, kind: Option<&EventType>) -> String {
        let former = self.steps.iter().filter(|step| step.from.0 == name).map(|step| step.from.1);
        let Some(latest) = kind.map(|kind| kind.schema_version).or(former.max()) else {
            return unknown::<E>(name);
        };
        let (age, hole) = match version > latest {
            true => ("newer", String::new()),
            false => ("older", format!(", and no upcaster takes version {version}")),
        };
        format!(
            "{name} has schema version {version}, {age} than the {latest} that this build reads{hole}"
        )
    }
}

fn unknown<E>(name: &str) -> String {
    format!("unknown type {name:?}, which {} lacks", type_name::<E>())
}

/// The current events that a stored one stands for. The fields that a type is allowed to ignore,
/// and does, are added to `ignored`.
pub(crate) fn upcast_event<E: DomainEvent>(
    event: Event<'_>,
    ignored: Option<&mut Vec<String>>,
) -> Result<Events<E>, String> {
    if event.header().flags.has(Flags::REDACTED) {
        return Err("its data was removed".to_owned());
    }
    let envelope = event.envelope();
    let version = (event.event_type(), envelope.schema_version);
    upcast_data(version, envelope.content_type, event.data(), ignored)
}

/// Like [`upcast_event`], for an event that is in no store.
#[inline]
pub(crate) fn upcast_data<E: DomainEvent>(
    (name, version): (&str, u32),
    content_type: &[u8],
    data: &[u8],
    ignored: Option<&mut Vec<String>>,
) -> Result<Events<E>, String> {
    let upcasters = E::upcasters();
    if let Some(fault) = upcasters.and_then(Upcasters::fault) {
        return Err(fault.to_owned());
    }
    let steps = upcasters.map_or(&[][..], |upcasters| &upcasters.steps);
    let mut chain = Chain { steps, step: None, depth: 0, ignored, events: (None, Vec::new()) };
    let part = Part { name, version, content_type, body: Body::Bytes(data) };
    // A pure function that panics will do so again, so a retry or a parked event is no remedy.
    let outcome = catch_unwind(AssertUnwindSafe(|| chain.take(part)))
        .unwrap_or_else(|payload| Err(HandlerError::of_panic(payload).to_string().into()));
    match (outcome, chain.step.map(|step| step.from)) {
        (Ok(()), _) => Ok(chain.events),
        (Err(cause), None) => Err(cause.to_string()),
        (Err(cause), Some((name, version))) => {
            Err(format!("upcasting {name} from schema version {version}: {cause}"))
        }
    }
}
