//! Times as they are typed.

use annal::{Error, Result, Timestamp};
use jiff::{fmt::temporal::DateTimeParser, tz::TimeZone};
use serde::Deserialize;

#[derive(clap::Args, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone {
    /// The zone of times that have no offset, such as Europe/Prague or -05:00 [default: UTC]
    #[arg(long, value_name = "TZ", default_value = "+00:00", hide_default_value = true)]
    #[arg(allow_hyphen_values = true, value_parser = parse_zone)]
    timezone: TimeZone,
}

fn parse_zone(text: &str) -> Result<TimeZone, jiff::Error> {
    DateTimeParser::new().parse_time_zone(text)
}

impl Default for Zone {
    fn default() -> Self {
        Self { timezone: TimeZone::UTC }
    }
}

impl TryFrom<String> for Zone {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, jiff::Error> {
        parse_zone(&text).map(|timezone| Self { timezone })
    }
}

impl Zone {
    pub fn unless_utc(&self) -> Option<TimeZone> {
        (self.timezone != TimeZone::UTC).then(|| self.timezone.clone())
    }

    /// The instant given to `flag`, if any. A bare date is the start of that day.
    pub fn instant(&self, flag: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
        given_to(flag, text.map(|text| Timestamp::parse_in(text, &self.timezone)))
    }

    /// The inclusive bound given to `flag`, if any. A bare date is the end of that day.
    pub fn bound(&self, flag: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
        given_to(flag, text.map(|text| Timestamp::parse_bound(text, &self.timezone)))
    }
}

fn given_to(flag: &str, time: Option<Result<Timestamp>>) -> Result<Option<Timestamp>> {
    time.transpose().map_err(|error| match error {
        Error::Invalid { message, .. } => Error::invalid(flag, message),
        other => other,
    })
}
