//! Rights, and what a limit to categories means.

use std::{collections::BTreeSet, fmt, str::FromStr};

use annal::{Append, Condition, Error, Query, QueryItem, Result, limits};
use annal_core::{category_of, is_system};
use serde::{Deserialize, Serialize};

use crate::{Outcome, Rejection, kurrent::owner_of};

const CATEGORIES: usize = 100;

/// Something that a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    /// Read, subscribe and query.
    Read,
    /// Append.
    Append,
    /// Read, and take events from consumer groups, which no other worker then gets.
    Consume,
    /// See personal fields in what it reads.
    Personal,
    /// Read, append and consume, and also operate consumers, erase and seal.
    Admin,
    /// All that a process with the store's files can do, short of touching tokens.
    Application,
}

impl Right {
    /// Every right.
    pub const ALL: [Self; 6] =
        [Self::Read, Self::Append, Self::Consume, Self::Personal, Self::Admin, Self::Application];

    /// Its name in commands and messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Append => "append",
            Self::Consume => "consume",
            Self::Personal => "personal",
            Self::Admin => "admin",
            Self::Application => "application",
        }
    }

    fn includes(self, other: Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Application, _)
                    | (Self::Admin, Self::Read | Self::Append | Self::Consume)
                    | (Self::Consume, Self::Read)
            )
    }
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for Right {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|right| right.as_str() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::as_str).join(", ");
            Error::invalid("rights", format!("{name:?} is not one of {known}"))
        })
    }
}

/// What a route asks of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Nothing. Its handler gets no caller.
    Nothing,
    /// Any valid token.
    Token,
    /// This right, in some categories at least.
    Right(Right),
    /// This right, with no limit to categories.
    Unlimited(Right),
}

/// What a token may do, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Its rights.
    pub rights: BTreeSet<Right>,
    /// The only categories that it reaches. With none, it reaches all.
    pub categories: BTreeSet<String>,
}

impl Grant {
    /// These rights, over the whole store.
    pub fn of(rights: impl IntoIterator<Item = Right>) -> Self {
        Self { rights: rights.into_iter().collect(), categories: BTreeSet::new() }
    }

    /// Limits it to these categories, beside any that it is limited to.
    #[must_use]
    pub fn within(mut self, categories: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.categories.extend(categories.into_iter().map(Into::into));
        self
    }

    /// Whether it has `right`, or one that includes it.
    pub fn has(&self, right: Right) -> bool {
        self.rights.iter().any(|held| held.includes(right))
    }

    /// Whether it is limited to some categories.
    pub fn is_limited(&self) -> bool {
        !self.categories.is_empty()
    }

    /// Whether it reaches `stream`. A stream's metadata and tombstone count as part of it.
    pub(crate) fn reaches(&self, stream: &str) -> bool {
        !self.is_limited()
            || self.categories.contains(category_of(owner_of(stream).unwrap_or(stream)))
    }

    pub(crate) fn check_reaches(&self, stream: &str) -> Outcome<()> {
        self.reaches(stream).ok_or_else(|| self.outside(format_args!("{stream:?}")))
    }

    /// Whether it reaches every event that `query` can match.
    pub(crate) fn covers(&self, query: &Query) -> bool {
        let is_inside = |item| place_of(item).is_some_and(|place| self.reaches(place));
        !self.is_limited() || query.items.iter().all(is_inside)
    }

    pub(crate) fn check_covers(&self, query: &Query) -> Outcome<()> {
        self.covers(query).ok_or_else(|| self.outside("all the events that this concerns"))
    }

    pub(crate) fn require(&self, need: Need) -> Outcome<()> {
        match need {
            Need::Right(right) | Need::Unlimited(right) if !self.has(right) => {
                Err(Rejection::Forbidden(format!("this needs a token with the {right} right")))
            }
            Need::Unlimited(_) if self.is_limited() => Err(self.outside("the whole store")),
            _ => Ok(()),
        }
    }

    /// The part of `query` that it reaches. Naming what it does not reach is refused, because an
    /// empty answer would say that the stream does not exist.
    pub(crate) fn narrow(&self, query: Query) -> Outcome<Query> {
        if !self.is_limited() {
            return Ok(query);
        }
        query.check()?;
        let mut items = Vec::new();
        for item in query.items {
            match place_of(&item) {
                Some(place) if !self.reaches(place) => {
                    return Err(self.outside(format_args!("{place:?}")));
                }
                Some(_) => items.push(item),
                None => items.extend(self.categories.iter().map(|category| QueryItem {
                    category: Some(category.clone()),
                    ..item.clone()
                })),
            }
            let unit = "items, counted once for each of the token's categories,";
            limits::check("query", items.len(), limits::QUERY_ITEMS, unit)?;
        }
        Ok(Query { items, system: false })
    }

    /// A condition is refused and not narrowed: it would guard less than its writer meant.
    pub(crate) fn check_append(&self, append: &Append) -> Outcome<()> {
        append.events.iter().try_for_each(|event| self.check_reaches(&event.stream))?;
        append.conditions.iter().try_for_each(|condition| match condition {
            Condition::Stream { stream, .. } => self.check_reaches(stream),
            Condition::NoMatch { query, .. } if !self.covers(query) => Err(self.outside(
                "all that a condition's query matches; give each of its items a stream or category",
            )),
            Condition::NoMatch { .. } | Condition::History(_) | Condition::KeyKept { .. } => Ok(()),
        })
    }

    pub(crate) fn outside(&self, what: impl fmt::Display) -> Rejection {
        let categories = &self.categories;
        Rejection::Forbidden(format!(
            "the token is limited to the categories {categories:?}, and does not reach {what}"
        ))
    }

    /// Refuses a grant that no token can have.
    pub fn check(&self) -> Result<()> {
        limits::check("categories", self.categories.len(), CATEGORIES, "categories")?;
        for category in &self.categories {
            Query::from(Query::category(category)).check()?;
            if is_system(category) {
                return Err(Error::invalid("category", format!("{category:?} is Annal's own")));
            }
        }
        let fault = match () {
            () if self.rights.is_empty() => "a token needs at least one",
            () if self.has(Right::Personal) && !self.has(Right::Read) => "personal needs read too",
            () if self.has(Right::Application) && self.is_limited() => {
                "application reaches cells and keys, and so cannot be limited to categories"
            }
            () => return Ok(()),
        };
        Err(Error::invalid("rights", fault))
    }
}

/// The stream or category that all of an item's matches are in.
fn place_of(item: &QueryItem) -> Option<&str> {
    item.stream.as_deref().or(item.category.as_deref())
}
