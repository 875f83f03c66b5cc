//! Events in their form on the wire, with links followed.

use std::collections::HashMap;

use annal::{Event, Query, Uuid};
use annal_core::JSON;

use super::{
    source::Source,
    state::{Rules, TOMBSTONE, View},
    values, wire,
};
use crate::{Caller, Outcome};

pub(super) const BINARY: &str = "application/octet-stream";
const LINK: &str = "$>";

/// The stream that clients see `event` in.
pub(super) fn stream_of(event: Event<'_>) -> &str {
    let stream = event.stream();
    stream.strip_prefix(TOMBSTONE).unwrap_or(stream)
}

/// The version and stream that `event` names, if it is a link: `revision@stream`.
pub(super) fn target_of(event: Event<'_>) -> Option<(u64, &str)> {
    let link = (event.event_type() == LINK).then(|| event.data())?;
    let (revision, stream) = str::from_utf8(link).ok()?.split_once('@')?;
    annal::limits::check_name("link", stream).ok()?;
    Some((revision.parse::<u64>().ok()?.checked_add(1)?, stream))
}

/// The id of what `source` holds for `event`: the event, or a link to it.
pub(super) fn id_in(source: &Source, event: Event<'_>) -> Uuid {
    if !source.is_links() {
        return event.id();
    }
    values::id_for(&format!("{}\n{}\n{}", source.name(), event.stream(), event.version()))
}

pub(super) struct Renderer {
    pub caller: Caller,
    pub source: Source,
    resolves_links: bool,
    ids_as_text: bool,
    views: HashMap<String, View>,
}

impl Renderer {
    pub fn new(caller: Caller, source: Source, resolves_links: bool, ids: wire::IdForm) -> Self {
        Self {
            caller,
            source,
            resolves_links,
            ids_as_text: ids.text.is_some(),
            views: HashMap::new(),
        }
    }

    /// Finds out which of the events that are rendered next are hidden in their own streams.
    pub async fn prepare(&mut self, events: &[Event<'_>]) -> Outcome<()> {
        if self.source.is_links() && self.resolves_links {
            let streams =
                events.iter().filter(|it| self.source.lists(**it)).map(|it| it.stream()).collect();
            self.views = View::of_all(&self.caller.service.store, streams).await?;
        }
        Ok(())
    }

    /// `revision` is the event's in a stream of links, and otherwise unused.
    pub async fn render(&self, event: Event<'_>, revision: u64) -> Outcome<wire::Resolved> {
        let is_link = event.event_type() == LINK;
        let entry = match self.source.is_links() {
            true => self.link_to(event, revision),
            false => self.recorded(event),
        };
        let (target, link) = if !self.resolves_links || !(is_link || self.source.is_links()) {
            (Some(entry), None)
        } else if is_link {
            (Box::pin(self.follow(event)).await?, Some(entry))
        } else {
            let view = self.views.get(event.stream()).copied().unwrap_or_default();
            (view.shows(event).then(|| self.recorded(event)), Some(entry))
        };
        Ok(wire::Resolved { event: target, link, commit: Some(event.position()), retries: None })
    }

    /// The target of a link, unless it is hidden or beyond the caller's reach.
    async fn follow(&self, link: Event<'_>) -> Outcome<Option<wire::Recorded>> {
        let target = target_of(link).filter(|(_, stream)| self.caller.grant().reaches(stream));
        let Some((version, stream)) = target else { return Ok(None) };
        let store = &self.caller.service.store;
        let view = Rules::load(store, stream).await?.view(store, stream).await?;
        let found =
            self.caller.read(Query::stream(stream))?.from_match(version).limit(1).next().await?;
        let target = found.as_ref().and_then(|batch| batch.get(0));
        Ok(target.filter(|target| view.shows(*target)).map(|target| self.recorded(target)))
    }

    fn recorded(&self, event: Event<'_>) -> wire::Recorded {
        let (stream, envelope) = (stream_of(event), event.envelope());
        let is_tombstone = stream.len() < envelope.stream.len();
        let is_json = envelope.content_type == JSON.as_bytes();
        wire::Recorded {
            id: Some(values::id(event.id(), self.ids_as_text)),
            stream: values::name(stream),
            revision: if is_tombstone { values::END } else { event.version() - 1 },
            prepare: event.position(),
            commit: event.position(),
            properties: properties(event, event.event_type(), if is_json { JSON } else { BINARY }),
            metadata: envelope.metadata.into(),
            data: event.data().into(),
        }
    }

    fn link_to(&self, event: Event<'_>, revision: u64) -> wire::Recorded {
        wire::Recorded {
            id: Some(values::id(id_in(&self.source, event), self.ids_as_text)),
            stream: values::name(&self.source.name()),
            revision,
            prepare: event.position(),
            commit: event.position(),
            properties: properties(event, LINK, BINARY),
            metadata: Vec::new(),
            data: match event.event_type() {
                LINK => event.data().into(),
                _ => format!("{}@{}", event.version() - 1, stream_of(event)).into(),
            },
        }
    }
}

/// `created` is when it occurred, so that a migrated event keeps its time.
fn properties(event: Event<'_>, event_type: &str, content_type: &str) -> Vec<wire::Pair> {
    let pair = |key: &str, value| wire::Pair { key: key.to_owned(), value };
    vec![
        pair("type", event_type.to_owned()),
        pair("content-type", content_type.to_owned()),
        pair("created", values::ticks(event.occurred_at()).to_string()),
    ]
}
