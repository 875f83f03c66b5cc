//! The one kind of query, which reads, subscriptions and conditions all take.

use serde::{Deserialize, Serialize};

use crate::{Error, NewEvent, Result, category_of, is_system, limits};

/// One alternative of a [`Query`]. An event matches when it meets every part that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueryItem {
    /// It is in this stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// Its stream is in this category.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// It has any of these types.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<String>,
    /// It carries all of these tags.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// It has a personal field of this subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

impl QueryItem {
    /// Narrows the item to any of `types`, beside those it has.
    #[must_use]
    pub fn types(mut self, types: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.types.extend(types.into_iter().map(Into::into));
        self
    }

    /// Narrows the item to events that also carry `tag`.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// A query for what matches this item or `other`.
    pub fn or(self, other: Self) -> Query {
        Query::from(self).or(other)
    }

    /// Whether it names one of Annal's own streams, categories or tags, and so asks for them.
    pub fn names_system(&self) -> bool {
        self.stream.iter().chain(&self.category).chain(&self.tags).any(|name| is_system(name))
    }

    /// The number of names in it.
    #[doc(hidden)]
    pub fn term_count(&self) -> usize {
        let single = [&self.stream, &self.category, &self.subject].into_iter().flatten().count();
        single + self.types.len() + self.tags.len()
    }

    fn matches(&self, event: &NewEvent) -> bool {
        let has_subject = |name: &String| event.personal.iter().any(|field| field.subject == *name);
        self.stream.as_ref().is_none_or(|stream| *stream == event.stream)
            && self.category.as_ref().is_none_or(|name| name == category_of(&event.stream))
            && (self.types.is_empty() || self.types.iter().any(|name| *name == event.event_type))
            && self.tags.iter().all(|tag| event.tags.contains(tag))
            && self.subject.as_ref().is_none_or(has_subject)
    }

    fn check(&self) -> Result<()> {
        limits::check("types", self.types.len(), limits::QUERY_ITEMS, "types")?;
        limits::check("tags", self.tags.len(), limits::EVENT_TAGS, "tags")?;
        let lists = [
            ("stream", self.stream.as_slice()),
            ("category", self.category.as_slice()),
            ("types", &self.types),
            ("tags", &self.tags),
            ("subject", self.subject.as_slice()),
        ];
        for (field, names) in lists {
            names.iter().try_for_each(|name| limits::check_name(field, name))?;
        }
        match &self.category {
            Some(name) if name.contains('-') => Err(Error::invalid(
                "category",
                format!("{name:?} holds a '-', but a category is the text before the first one"),
            )),
            _ => Ok(()),
        }
    }
}

/// Which events: those that match any of the items.
///
/// ```
/// # use annal_core::Query;
/// let query = Query::stream("account-7").or(Query::tag("customer:41").types(["Deposited"]));
/// assert_eq!(query.items.len(), 2);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// The alternatives. There must be at least one.
    pub items: Vec<QueryItem>,
    /// Whether Annal's own streams can match an item that does not name them.
    pub system: bool,
}

impl Query {
    /// Every event, less those in Annal's own streams.
    pub fn all() -> Self {
        QueryItem::default().into()
    }

    /// The events of one stream.
    pub fn stream(stream: impl Into<String>) -> QueryItem {
        QueryItem { stream: Some(stream.into()), ..QueryItem::default() }
    }

    /// The events of every stream in a category.
    pub fn category(category: impl Into<String>) -> QueryItem {
        QueryItem { category: Some(category.into()), ..QueryItem::default() }
    }

    /// The events of any of these types.
    pub fn types(types: impl IntoIterator<Item = impl Into<String>>) -> QueryItem {
        QueryItem::default().types(types)
    }

    /// The events that carry a tag.
    pub fn tag(tag: impl Into<String>) -> QueryItem {
        QueryItem::default().tag(tag)
    }

    /// The events that hold a subject's personal data.
    pub fn subject(subject: impl Into<String>) -> QueryItem {
        QueryItem { subject: Some(subject.into()), ..QueryItem::default() }
    }

    /// Adds an alternative.
    #[must_use]
    pub fn or(mut self, item: QueryItem) -> Self {
        self.items.push(item);
        self
    }

    /// Lets Annal's own streams match.
    #[must_use]
    pub fn with_system(mut self) -> Self {
        self.system = true;
        self
    }

    /// Whether `event` matches. This is the definition that every index must agree with.
    pub fn matches(&self, event: &NewEvent) -> bool {
        let visible = self.system || !is_system(&event.stream);
        self.items.iter().any(|item| (visible || item.names_system()) && item.matches(event))
    }

    /// The items that match what this does in one stream. There may be none.
    #[doc(hidden)]
    pub fn items_within(&self, stream: &str) -> impl Iterator<Item = QueryItem> {
        let is_visible = self.system || !is_system(stream);
        let reaching = self.items.iter().filter(move |item| {
            (is_visible || item.names_system())
                && item.stream.as_ref().is_none_or(|it| it == stream)
        });
        reaching.map(move |item| QueryItem { stream: Some(stream.into()), ..item.clone() })
    }

    /// Refuses a query that is malformed or past a limit.
    pub fn check(&self) -> Result<()> {
        limits::check("query", self.items.len(), limits::QUERY_ITEMS, "items")?;
        if self.items.is_empty() {
            return Err(Error::invalid("query", "has no items; an empty item matches every event"));
        }
        self.items.iter().enumerate().try_for_each(|(index, item)| {
            item.check().map_err(|error| error.within(format_args!("query[{index}]")))
        })
    }
}

impl From<QueryItem> for Query {
    fn from(item: QueryItem) -> Self {
        Self { items: vec![item], system: false }
    }
}
