//! Instants, and the clock that gives them.

use std::{
    fmt,
    str::FromStr,
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use jiff::{civil, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result};

/// An instant, in microseconds since 1970 UTC, within the years 0 to 9999.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The start of year 0, the first that RFC 3339 can write.
    pub const MIN: Self = Self(-62_167_219_200_000_000);
    /// 22:00 on 30 December 9999, which is still in that year in every time zone.
    pub const MAX: Self = Self(253_402_207_200_000_000);

    /// The instant `micros` after 1970, held within [`Self::MIN`] and [`Self::MAX`].
    #[inline]
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// Microseconds since 1970.
    #[inline]
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The instant that is `duration` later.
    #[must_use]
    pub fn after(self, duration: Duration) -> Self {
        let micros = i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        Self::from_micros(self.0.saturating_add(micros))
    }

    /// Reads a time. One with no offset is in `zone`, and a bare date is the start of that day.
    pub fn parse_in(text: &str, zone: &TimeZone) -> Result<Self> {
        let invalid = |cause: jiff::Error| {
            let forms = "2027-03-01, 2027-03-01T09:00 or 2027-03-01T09:00:00+01:00";
            Error::invalid("time", format!("cannot read {text:?} ({cause}); write it as {forms}"))
        };
        let pieces = jiff::fmt::temporal::Pieces::parse(text).map_err(invalid)?;
        let instant = if pieces.offset().is_some() {
            text.parse()
        } else {
            let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            let named = pieces.to_time_zone().map_err(invalid)?;
            let candidates = named.as_ref().unwrap_or(zone).to_ambiguous_timestamp(local);
            // A day has one start even where clocks change at midnight; an hour may have two.
            match pieces.time() {
                Some(_) => candidates.unambiguous(),
                None => candidates.compatible(),
            }
        };
        instant.map_err(invalid)?.try_into()
    }

    /// Reads an inclusive upper bound: as [`Self::parse_in`], but a bare date is that day's end.
    pub fn parse_bound(text: &str, zone: &TimeZone) -> Result<Self> {
        if let Ok(pieces) = jiff::fmt::temporal::Pieces::parse(text)
            && pieces.time().is_none()
            && pieces.date().year() >= 0
            && let Ok(named) = pieces.to_time_zone()
        {
            return Ok(Self::end_of_day(pieces.date(), named.as_ref().unwrap_or(zone)));
        }
        Self::parse_in(text, zone)
    }

    /// The last microsecond of `date` in `zone`.
    fn end_of_day(date: civil::Date, zone: &TimeZone) -> Self {
        let next = date.tomorrow().and_then(|day| day.to_zoned_datetime(zone.clone()));
        next.map_or(Self::MAX, |next| Self::from_micros(next.timestamp().as_microsecond() - 1))
    }
}

impl TryFrom<jiff::Timestamp> for Timestamp {
    type Error = Error;

    fn try_from(instant: jiff::Timestamp) -> Result<Self> {
        let micros = instant.as_nanosecond().div_euclid(1000) as i64;
        let held = Self::from_micros(micros);
        if held.0 != micros {
            return Err(Error::invalid(
                "time",
                format!("{instant} is outside the years 0 to 9999"),
            ));
        }
        Ok(held)
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(instant: Timestamp) -> Self {
        // Our range lies inside jiff's.
        Self::from_microsecond(instant.0).unwrap_or(Self::MAX)
    }
}

/// Reads RFC 3339, or a time or date with no offset as UTC.
impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse_in(text, &TimeZone::UTC)
    }
}

/// Writes RFC 3339 in UTC with six decimals, so that text order is time order.
impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.6}", jiff::Timestamp::from(*self))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Where the time comes from. It may jump either way.
pub trait Clock: Send + Sync + 'static {
    /// The present.
    fn now(&self) -> Timestamp;
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_micros(jiff::Timestamp::now().as_microsecond())
    }
}

/// A clock for tests, which moves only when told.
#[derive(Debug)]
pub struct ManualClock(AtomicI64);

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self(AtomicI64::new(now.0))
    }

    /// Moves the clock, in either direction.
    pub fn set(&self, now: Timestamp) {
        self.0.store(now.0, Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::SeqCst))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prague() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    #[test]
    fn a_bare_date_is_a_days_start_as_a_time_and_its_end_as_a_bound() {
        let start = Timestamp::parse_in("2027-03-28", &prague()).unwrap();
        let end = Timestamp::parse_bound("2027-03-28", &prague()).unwrap();
        assert_eq!(start.to_string(), "2027-03-27T23:00:00.000000Z");
        assert_eq!(end.to_string(), "2027-03-28T21:59:59.999999Z");
    }

    #[test]
    fn the_usual_date_for_never_is_a_bound_that_leaves_nothing_out() {
        assert_eq!(Timestamp::parse_bound("9999-12-31", &TimeZone::UTC).unwrap(), Timestamp::MAX);
    }

    #[test]
    fn an_offset_wins_over_the_zone() {
        let bound = Timestamp::parse_bound("2027-03-01 09:00:00.5-05:00", &prague()).unwrap();
        assert_eq!(bound.to_string(), "2027-03-01T14:00:00.500000Z");
    }

    #[test]
    fn an_hour_that_happens_twice_is_not_guessed() {
        let error = Timestamp::parse_in("2027-10-31T02:30", &prague()).unwrap_err();
        assert!(error.to_string().contains("ambiguous"), "{error}");
    }

    #[test]
    fn both_ends_of_the_range_round_trip() {
        for instant in [Timestamp::MIN, Timestamp::MAX, Timestamp::from_micros(-1)] {
            assert_eq!(instant.to_string().parse::<Timestamp>().unwrap(), instant);
        }
    }
}
