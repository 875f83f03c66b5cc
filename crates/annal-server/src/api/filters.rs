//! The parameters that choose events.

use annal::{Error, Query, QueryItem, Result, Timestamp, limits};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes;
use crate::{Span, input::parse_json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Filters {
    /// Only this stream.
    #[schemars(with = "shapes::Name", default)]
    stream: Option<String>,
    /// Only streams in this category.
    #[schemars(with = "shapes::Category", default)]
    category: Option<String>,
    /// Only events of any of these types.
    #[serde(default)]
    #[schemars(with = "Vec<shapes::Name>", length(max = limits::QUERY_ITEMS))]
    r#type: Vec<String>,
    /// Only events with all of these tags.
    #[serde(default)]
    #[schemars(with = "Vec<shapes::Name>", length(max = limits::EVENT_TAGS))]
    tag: Vec<String>,
    /// Only events with a personal field of this subject.
    #[schemars(with = "shapes::Name", default)]
    subject: Option<String>,
    /// A whole `Query` as JSON, in place of `stream`, `category`, `type`, `tag` and `subject`.
    #[schemars(example = &r#"[{"stream":"account-7"},{"tags":["customer:41"]}]"#)]
    query: Option<String>,
    /// Only positions above this.
    #[serde(default)]
    after: u64,
    /// Only positions below this.
    before: Option<u64>,
    /// At most this many events. A page has 1,000 by default.
    pub limit: Option<u64>,
    /// Newest first. Not for subscriptions.
    #[serde(default)]
    backwards: bool,
    /// Only what the store knew at this time. A bare date means the end of that day in UTC.
    #[schemars(example = &"2027-03-01T09:00:00Z")]
    recorded_by: Option<String>,
    /// Only what had happened at this time. A bare date means the end of that day in UTC.
    #[schemars(example = &"2027-03-01")]
    occurred_by: Option<String>,
    /// Include Annal's own streams, whose names begin with `$`.
    #[serde(default)]
    system: bool,
}

impl Filters {
    pub fn into_span(self) -> Result<Span> {
        let Self { stream, category, r#type: types, tag: tags, subject, system, .. } = self;
        let item = QueryItem { stream, category, types, tags, subject };
        let items = match self.query {
            None => vec![item],
            Some(_) if item != QueryItem::default() => {
                let message = "cannot go with stream, category, type, tag or subject";
                return Err(Error::invalid("query", message));
            }
            Some(json) => shapes::query_of(parse_json("query", json.as_bytes())?).items,
        };
        Ok(Span {
            query: Query { items, system },
            after: self.after,
            before: self.before.unwrap_or(u64::MAX),
            limit: self.limit.unwrap_or(u64::MAX),
            backwards: self.backwards,
            recorded_by: self.recorded_by.map(|text| bound("recorded_by", &text)).transpose()?,
            occurred_by: self.occurred_by.map(|text| bound("occurred_by", &text)).transpose()?,
        })
    }
}

fn bound(field: &str, text: &str) -> Result<Timestamp> {
    Timestamp::parse_bound(text, &TimeZone::UTC).map_err(|error| match error {
        Error::Invalid { message, .. } => Error::invalid(field, message),
        other => other,
    })
}
