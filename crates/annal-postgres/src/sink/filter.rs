//! Filters on the fields of rows, in SQL.

use std::borrow::Cow;

use annal_core::sink::{Compare, Filter};
use serde_json::Value;

/// `jsonb` cannot hold U+0000. This gives JSON in which it is U+0001 U+0001, and U+0001 is
/// U+0001 U+0002, which keeps texts distinct and in the same order.
pub(super) fn without_nul(json: &str) -> Cow<'_, str> {
    if !json.contains("\\u000") {
        return json.into();
    }
    let recode =
        |part: &str| part.replace("\\u0001", "\\u0001\\u0002").replace("\\u0000", "\\u0001\\u0001");
    json.split("\\\\").map(recode).collect::<Vec<_>>().join("\\\\").into()
}

/// `check_field` allows no quotes.
fn value_of(field: &str) -> String {
    format!("(coalesce(safe, json)::jsonb -> '{}')", field.replace('.', "' -> '"))
}

fn number(value: &str) -> String {
    format!("(CASE WHEN jsonb_typeof({value}) = 'number' THEN {value}::numeric END)")
}

fn text(value: &str) -> String {
    format!("({value} #>> '{{}}') COLLATE \"C\"")
}

/// A B-tree cannot hold a long text.
fn start(value: &str) -> String {
    format!("(left({}, 256))", text(value))
}

/// The expressions whose indexes serve filters on a field.
pub(super) fn indexed(field: &str) -> [String; 2] {
    [number(&value_of(field)), start(&value_of(field))]
}

/// SQL that tests a field against the parameter `nth`, which is JSON text.
pub(super) fn condition(Filter { field, compare, value }: &Filter, nth: usize) -> String {
    let (ours, theirs) = (value_of(field), format!("(${nth}::jsonb)"));
    let (operator, loosely) = match compare {
        Compare::Equal | Compare::NotEqual => ("=", "="),
        Compare::Less => ("<", "<="),
        Compare::AtMost => ("<=", "<="),
        Compare::Greater => (">", ">="),
        Compare::AtLeast => (">=", ">="),
    };
    let test = match value {
        Value::Number(_) => format!("{} {operator} {theirs}::numeric", number(&ours)),
        Value::Null if operator == "=" => format!("coalesce({ours}, 'null') = {theirs}"),
        Value::Null => "false".to_owned(),
        _ => format!(
            "{} {loosely} {} AND {} {operator} {} AND jsonb_typeof({ours}) = jsonb_typeof({theirs})",
            start(&ours),
            start(&theirs),
            text(&ours),
            text(&theirs),
        ),
    };
    if *compare == Compare::NotEqual { format!("({test}) IS NOT TRUE") } else { test }
}
