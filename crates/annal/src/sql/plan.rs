//! Turning a query's conditions into a read of the index.
//!
//! SQLite tests every condition again on each row, so a read may find too much, but never too
//! little. Whatever is in doubt is therefore left out of it.

use std::borrow::Cow;

use annal_core::{Query, QueryItem, Result, Timestamp, category_of, limits};
use rusqlite::{
    types::ValueRef,
    vtab::{IndexConstraintOp as Operator, IndexInfo},
};
use serde::{Deserialize, Serialize};

use super::{Scope, table::Field};
use crate::{Reader, columns::Column};

/// Compares times as instants, however they are spelt.
pub(super) const TIME_COLLATION: &str = "instant";

/// A time as the table spells it, in which text order is time order. Other text stays as it is.
pub(super) fn time_key(text: &str) -> Cow<'_, str> {
    if text.len() == 27 && text.ends_with('Z') && text.get(10..11) == Some("T") {
        return text.into();
    }
    text.parse::<Timestamp>().map_or(text.into(), |time| time.to_string().into())
}

/// A condition that the index can help with. `EXPLAIN QUERY PLAN` shows these.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Filter {
    Stream,
    Category,
    Type,
    Tag,
    Position(Bound),
    Version(Bound),
    RecordedAt(Bound),
}

/// Both ends are included.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bound {
    From,
    To,
    At,
}

impl Filter {
    fn of(field: Field, operator: &Operator, collation: &str) -> Option<Self> {
        let bound = match operator {
            Operator::SQLITE_INDEX_CONSTRAINT_MATCH => {
                return (field == Field::Column(Column::Tags)).then_some(Self::Tag);
            }
            Operator::SQLITE_INDEX_CONSTRAINT_EQ => Bound::At,
            Operator::SQLITE_INDEX_CONSTRAINT_GT | Operator::SQLITE_INDEX_CONSTRAINT_GE => {
                Bound::From
            }
            Operator::SQLITE_INDEX_CONSTRAINT_LT | Operator::SQLITE_INDEX_CONSTRAINT_LE => {
                Bound::To
            }
            _ => return None,
        };
        let is_exact = bound == Bound::At && collation.eq_ignore_ascii_case("binary");
        Some(match field {
            Field::Category if is_exact => Self::Category,
            Field::Column(Column::Stream) if is_exact => Self::Stream,
            Field::Column(Column::Type) if is_exact => Self::Type,
            Field::Column(Column::Position) => Self::Position(bound),
            Field::Column(Column::Version) => Self::Version(bound),
            Field::Column(Column::RecordedAt) if collation == TIME_COLLATION => {
                Self::RecordedAt(bound)
            }
            _ => return None,
        })
    }

    /// A guess at the part of the log that passes, by which SQLite orders its joins.
    fn share(self) -> f64 {
        match self {
            Self::Position(Bound::At) => 1e-7,
            Self::Stream | Self::RecordedAt(Bound::At) => 1e-4,
            Self::Tag => 1e-3,
            Self::Type => 0.1,
            Self::Version(_) => 0.9,
            Self::Category | Self::Position(_) | Self::RecordedAt(_) => 0.3,
        }
    }
}

/// Chooses the filters whose values a scan is given, and its direction.
pub(super) fn choose(info: &mut IndexInfo) -> rusqlite::Result<()> {
    let mut chosen = Vec::new();
    for (index, condition) in info.constraints().enumerate() {
        if let Some(field) = Field::at(condition.column()).filter(|_| condition.is_usable()) {
            let collation = info.collation(index).unwrap_or_default();
            chosen
                .extend(Filter::of(field, &condition.operator(), collation).map(|it| (index, it)));
        }
    }
    for (argument, &(index, _)) in (1..).zip(&chosen) {
        info.constraint_usage(index).set_argv_index(argument);
    }
    let filters: Vec<_> = chosen.into_iter().map(|(_, filter)| filter).collect();
    let rows = filters.iter().fold(1e7, |rows, filter| rows * filter.share());
    info.set_estimated_rows(rows as i64 + 1);
    info.set_estimated_cost(rows + 10.0);
    info.set_idx_str(&serde_json::to_string(&filters).unwrap_or_default())?;

    let by_position = (info.order_bys().next())
        .filter(|order| Field::at(order.column()) == Some(Field::Column(Column::Position)))
        .map(|order| order.is_order_by_desc());
    info.set_order_by_consumed(by_position.is_some());
    info.set_idx_num(by_position.unwrap_or(false).into());
    Ok(())
}

/// The numbers from `first` to `last`.
struct Span {
    first: u64,
    last: u64,
}

impl Span {
    fn narrow(&mut self, bound: Bound, number: i64) {
        let number = u64::try_from(number).unwrap_or(0);
        if bound != Bound::To {
            self.first = self.first.max(number);
        }
        if bound != Bound::From {
            self.last = self.last.min(number);
        }
    }
}

/// The read for one scan, or `None` if nothing can match.
pub(super) async fn read(
    scope: &Scope,
    filters: &[(Filter, ValueRef<'_>)],
    backwards: bool,
) -> Result<Option<Reader>> {
    let mut item = QueryItem::default();
    let mut positions = Span { first: 1, last: scope.head.position };
    let mut versions = Span { first: 1, last: u64::MAX };
    let mut times = Vec::new();
    for &(filter, value) in filters {
        match (filter, value, value.as_str()) {
            (_, ValueRef::Null, _) => return Ok(None),
            (Filter::Position(bound), ValueRef::Integer(at), _) => positions.narrow(bound, at),
            (Filter::Version(bound), ValueRef::Integer(at), _) => versions.narrow(bound, at),
            // No name is so long, and copies of it would not count against the memory limit.
            (_, _, Ok(text)) if text.len() > limits::NAME_BYTES => {}
            (Filter::RecordedAt(bound), _, Ok(time)) => times.push((bound, time_key(time))),
            (Filter::Stream, _, Ok(name)) => item.stream = Some(name.to_owned()),
            // The stream "-1" has an empty category, which the index does not know.
            (Filter::Category, _, Ok(name)) if !name.is_empty() => {
                item.category = Some(name.into())
            }
            (Filter::Type, _, Ok(name)) => item.types = vec![name.to_owned()],
            (Filter::Tag, _, Ok(name)) if item.tags.len() < limits::EVENT_TAGS => {
                item.tags.push(name.to_owned());
            }
            _ => {}
        }
    }
    // A stream is read sooner than the log is searched for a time.
    for (bound, time) in times.iter().filter(|_| item.stream.is_none()) {
        if *bound != Bound::To {
            let earlier = count_while(scope, |recorded_at| recorded_at < &**time).await?;
            positions.first = positions.first.max(earlier + 1);
        }
        if *bound != Bound::From {
            let known = count_while(scope, |recorded_at| recorded_at <= &**time).await?;
            positions.last = positions.last.min(known);
        }
    }

    let by_version = item.stream.is_some() && item.term_count() == 1;
    let query = Query { items: permitted(scope, item), system: scope.request.system };
    // No event has a name that a query may not hold.
    if query.check().is_err() || positions.first > positions.last || versions.first > versions.last
    {
        return Ok(None);
    }
    let mut reader = scope.request.store.read(query).resume(scope.head);
    if scope.request.encrypted {
        reader = reader.encrypted();
    }
    reader = reader.after(positions.first - 1).before(positions.last + 1);
    if by_version {
        reader = reader.from_match(if backwards { versions.last } else { versions.first });
        reader = reader.limit(versions.last - versions.first + 1);
    }
    Ok(Some(if backwards { reader.backwards() } else { reader }))
}

/// The parts of `item` that lie in the categories that the query may see.
fn permitted(scope: &Scope, item: QueryItem) -> Vec<QueryItem> {
    let Some(categories) = &scope.request.categories else { return vec![item] };
    match item.stream.as_deref().map(category_of).or(item.category.as_deref()) {
        Some(named) if categories.iter().any(|category| category == named) => vec![item],
        Some(_) => Vec::new(),
        None => {
            let within = |name: &String| QueryItem { category: Some(name.clone()), ..item.clone() };
            categories.iter().map(within).collect()
        }
    }
}

/// How many events the log begins with whose recorded time, as text, passes `test`.
async fn count_while(scope: &Scope, test: impl Fn(&str) -> bool) -> Result<u64> {
    scope.request.store.last_position_where(|time| test(&time.to_string())).await
}
