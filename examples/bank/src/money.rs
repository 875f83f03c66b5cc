//! Amounts as text, with no floating point between.

use std::fmt;

use anyhow::{Context, Result};

/// Shows hundredths with two decimals.
pub struct Money(pub i128);

impl fmt::Display for Money {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, cents) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(formatter, "{sign}{}.{:02}", cents / 100, cents % 100)
    }
}

/// Reads `700`, `700.5` or `700,50` as hundredths. `1,234` could be either of two amounts, so
/// thousands separators are refused.
pub fn parse_cents(text: &str) -> Result<u64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let is_amount = is_digits(whole) && is_digits(fraction) && fraction.len() <= 2;
    let cents = is_amount.then(|| format!("{whole}{fraction:0<2}")).with_context(|| {
        format!(
            "{text:?} is not like 1234.50: no sign, no thousands separator, at most two decimals"
        )
    })?;
    cents.parse().ok().with_context(|| format!("{text:?} is too large"))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
