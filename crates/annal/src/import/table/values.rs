//! Which columns hold numbers.

use std::borrow::Cow;

use crate::import::text::{Text, excerpt};

/// Whether `text` is a number as JSON writes one, and so can be stored with its digits.
#[inline]
pub(super) fn is_number(text: &str) -> bool {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        bytes.get(count..).filter(|_| count > 0)
    }
    let rest = match text.as_bytes() {
        [b'-', b'0', rest @ ..] | [b'0', rest @ ..] => Some(rest),
        [b'-', rest @ ..] | rest => after_digits(rest),
    };
    let rest = match rest {
        Some([b'.', rest @ ..]) => after_digits(rest),
        rest => rest,
    };
    let rest = match rest {
        Some([b'e' | b'E', b'+' | b'-', rest @ ..] | [b'e' | b'E', rest @ ..]) => {
            after_digits(rest)
        }
        rest => rest,
    };
    rest.is_some_and(<[u8]>::is_empty)
}

/// `text` with a point for its `decimal` mark and its thousands ungrouped. It is empty if its
/// marks are not where a number has them.
#[inline]
pub(super) fn respelt(text: &str, decimal: Option<char>) -> Cow<'_, str> {
    let Some(decimal) = decimal else { return text.into() };
    let (whole, fraction) = text.split_at(text.find(decimal).unwrap_or(text.len()));
    let groups = whole.split(['.', ',', '\'', '’', ' ', '\u{a0}', '\u{202f}']);
    let mut lengths = groups.clone().map(|group| group.trim_start_matches('-').len());
    let first = lengths.next().unwrap_or(0);
    if !lengths.all(|length| length == 3 && (1..=3).contains(&first)) {
        return "".into();
    }
    (groups.collect::<String>() + &fraction.replace(decimal, ".")).into()
}

/// What one column's values have been like.
#[derive(Clone, Default)]
pub(in crate::import) struct Values {
    numbers: u64,
    others: u64,
    /// The first that is no number, with its line.
    other: Option<(u64, String)>,
}

impl Values {
    #[inline]
    pub(super) fn add(&mut self, cell: &str, decimal: Option<char>, text: &Text) {
        if is_number(&respelt(cell, decimal)) {
            self.numbers += 1;
        } else if !cell.is_empty() {
            self.others += 1;
            self.other.get_or_insert_with(|| (text.line(), cell.chars().take(64).collect()));
        }
    }

    #[inline]
    pub(super) fn are_numbers(&self) -> bool {
        self.others == 0
    }

    /// Why the column is text, if its reader may have expected numbers: SQL sums "12,50" as 12.
    pub(super) fn note(&self, name: &str) -> Option<String> {
        let (line, value) = self.other.as_ref()?;
        let amount = value.trim_matches(|it: char| !it.is_ascii_digit());
        let is_grouping =
            |it: char| it.is_ascii_digit() || it.is_whitespace() || ",.'".contains(it);
        let is_amount = amount.contains([',', '.'])
            && amount.chars().all(is_grouping)
            && (amount.contains(',') || amount.matches('.').count() == 1)
            && value.len() <= amount.len() + 5;
        let hint = if is_amount { "; --decimal reads 1.234,50 or 1,234.50" } else { "" };
        (is_amount || self.numbers >= self.others).then(|| {
            format!(
                "{name:?} is text, because {} on line {line} is not a plain number{hint}",
                excerpt(value)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_what_json_takes_for_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let length = random.usize(..7);
            let text: String =
                (0..length).filter_map(|_| random.choice(*b"0017-+.eE").map(char::from)).collect();
            assert_eq!(
                is_number(&text),
                annal_core::json::check("", text.as_bytes()).is_ok(),
                "{text}"
            );
        }
    }
}
