//! Finding the events that have several terms at once from the index's rows alone, which is far
//! cheaper than fetching all that have one of them.
//!
//! A key is a position, negated for a read that goes backwards, so that keys always rise.

use annal_core::Read;
use foldhash::HashMap;
use tokio_postgres::{Client, types::Type};

use crate::{
    columns::{array, signed},
    connect::Parameter,
    fault::Outcome,
    schema::Schema,
    term::Term,
};

/// How many rows are fetched of each term at first.
const FIRST_ROWS: usize = 16;
/// The most that are fetched at once, of all terms together, unless that is under two of each.
const MOST_ROWS: usize = 1024;

/// The keys of a term, or of any of a set of terms, as far as they are known.
#[derive(Clone)]
struct Keys {
    keys: Vec<i64>,
    known_through: i64,
}

/// The first `most` positions of `read` with a term from each of some item's sets, or fewer if
/// there are no more. Every item must have a set.
pub(crate) async fn positions(
    client: &Client,
    schema: &Schema,
    items: &[Vec<Vec<Term<'_>>>],
    read: &Read,
    most: usize,
) -> Outcome<Vec<i64>> {
    let mut numbers = HashMap::default();
    let mut names = Vec::new();
    for &term in items.iter().flatten().flatten() {
        numbers.entry(term).or_insert_with(|| {
            names.push(term.bytes());
            names.len() - 1
        });
    }
    let (after, before) = (signed(read.after), signed(read.before));
    let (mut passed, end) = if read.backwards { (-before, -after) } else { (after, before) };
    let (mut found, mut rows) = (Vec::new(), FIRST_ROWS);
    while found.len() < most && passed < end - 1 {
        rows = rows.min(MOST_ROWS / names.len().max(1)).max(2);
        let lists = fetch(client, schema, &names, (passed, end), read.backwards, rows).await?;
        let of_set = |set: &Vec<Term<'_>>| {
            union(set.iter().filter_map(|term| lists.get(*numbers.get(term)?).cloned()))
        };
        let matches = union(items.iter().map(|sets| intersection(sets.iter().map(of_set))));
        found.extend(matches.keys);
        // More rows of a common term are wasted while a rare one leaps far beyond them.
        let all_known = lists.iter().map(|list| list.known_through).min().unwrap_or(passed);
        if matches.known_through.abs_diff(all_known) <= all_known.abs_diff(passed) {
            rows *= 4;
        }
        passed = matches.known_through;
    }
    Ok(found.into_iter().take(most).map(i64::abs).collect())
}

/// Each term's keys between two others, from its first `rows` rows there.
async fn fetch(
    client: &Client,
    schema: &Schema,
    names: &[Vec<u8>],
    (passed, end): (i64, i64),
    backwards: bool,
    rows: usize,
) -> Outcome<Vec<Keys>> {
    let (after, before) = if backwards { (-end, -passed) } else { (passed, end) };
    let sql = format!("SELECT * FROM {schema}.listings($1, $2, $3, $4, $5)");
    let parameters: [Parameter<'_>; 5] = [
        (&names, Type::BYTEA_ARRAY),
        (&after, Type::INT8),
        (&before, Type::INT8),
        (&backwards, Type::BOOL),
        (&(rows as i32), Type::INT4),
    ];
    let mut lists = vec![(0, Vec::new()); names.len()];
    for row in client.query_typed(&sql, &parameters).await? {
        let (nth, last): (i64, i64) = (row.try_get("nth")?, row.try_get("last")?);
        let Some((count, keys)) = lists.get_mut(nth as usize - 1) else { continue };
        let back = Some(array::<i32>(&row, "back")?).filter(|back| !back.is_empty());
        let positions =
            back.unwrap_or(vec![0]).into_iter().map(|by| last.saturating_sub(by.into()));
        keys.extend(positions.map(|at| if backwards { at.saturating_neg() } else { at }));
        *count += 1;
    }
    let finish = |(count, mut keys): (usize, Vec<i64>)| {
        keys.sort();
        let last = keys.last().copied().filter(|_| count == rows);
        keys.retain(|&key| passed < key && key < end);
        // Even with a damaged index, each fetch gets further.
        Keys { keys, known_through: last.unwrap_or(end).clamp(passed + 1, end - 1) }
    };
    Ok(lists.into_iter().map(finish).collect())
}

fn union(lists: impl Iterator<Item = Keys>) -> Keys {
    let (mut keys, mut known_through) = (Vec::new(), i64::MAX);
    for list in lists {
        keys.extend(list.keys);
        known_through = known_through.min(list.known_through);
    }
    keys.retain(|&key| key <= known_through);
    keys.sort();
    keys.dedup();
    Keys { keys, known_through }
}

fn intersection(lists: impl Iterator<Item = Keys>) -> Keys {
    let both = |mut one: Keys, other: Keys| {
        let shared_through = one.known_through.min(other.known_through);
        // Nothing further on can match before the next key of either, so a rare term leads.
        let clear_through = |list: &Keys| {
            let next = list.keys.get(list.keys.partition_point(|&key| key <= shared_through));
            next.map_or(list.known_through, |next| next - 1)
        };
        one.known_through = clear_through(&one).max(clear_through(&other));
        let mut others = other.keys.into_iter().peekable();
        one.keys.retain(|key| {
            while others.next_if(|other| other < key).is_some() {}
            others.peek() == Some(key)
        });
        one
    };
    lists.reduce(both).unwrap_or(Keys { keys: Vec::new(), known_through: i64::MAX })
}
