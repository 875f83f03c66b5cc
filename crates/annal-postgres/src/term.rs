//! What the index is keyed by.

use annal_core::{NewEvent, QueryItem, TermKind, Uuid, category_of};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Term<'a> {
    Stream(&'a str),
    Category(&'a str),
    Type(&'a str),
    Tag(&'a str),
    Subject(&'a str),
    Key(&'a str),
    Id(&'a Uuid, &'a str),
}

impl<'a> Term<'a> {
    pub fn listed(kind: TermKind, name: &'a str) -> Self {
        match kind {
            TermKind::Stream => Self::Stream(name),
            TermKind::Category => Self::Category(name),
            TermKind::Type => Self::Type(name),
        }
    }

    /// As it is stored: a letter for its kind, then its name.
    pub fn bytes(self) -> Vec<u8> {
        let (kind, name) = match self {
            Self::Stream(name) => (b"s", name),
            Self::Category(name) => (b"c", name),
            Self::Type(name) => (b"y", name),
            Self::Tag(name) => (b"t", name),
            Self::Subject(name) => (b"p", name),
            Self::Key(name) => (b"k", name),
            Self::Id(id, stream) => return [b"i", &id.as_bytes()[..], stream.as_bytes()].concat(),
        };
        [kind, name.as_bytes()].concat()
    }

    /// The terms of an event that holds `key`. One may come twice.
    pub fn of(event: &'a NewEvent, key: Option<&'a str>) -> impl Iterator<Item = Self> {
        let stream = &event.stream;
        [Self::Stream(stream), Self::Category(category_of(stream)), Self::Type(&event.event_type)]
            .into_iter()
            .chain(event.tags.iter().map(|tag| Self::Tag(tag)))
            .chain(event.personal.iter().map(|field| Self::Subject(&field.subject)))
            .chain(key.map(Self::Key))
            .chain(event.id.as_ref().map(|id| Self::Id(id, stream)))
    }

    /// Sets of terms, the likely rarest first. An event that matches `item` has a term from each.
    pub fn sets(item: &'a QueryItem) -> Vec<Vec<Self>> {
        let single = (item.stream.as_deref().map(Self::Stream).into_iter())
            .chain(item.subject.as_deref().map(Self::Subject))
            .chain(item.tags.iter().map(|tag| Self::Tag(tag)))
            .chain(item.category.as_deref().map(Self::Category));
        let types: Vec<_> = item.types.iter().map(|name| Self::Type(name)).collect();
        single.map(|term| vec![term]).chain((!types.is_empty()).then_some(types)).collect()
    }
}
