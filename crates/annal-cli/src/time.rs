//! Times as they are typed.

use annal::{Error, Timestamp};
use jiff::{fmt::temporal::DateTimeParser, tz::TimeZone};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Zone {
    /// The zone of times that have no offset, such as Europe/Prague or -05:00 [default: UTC]
    #[arg(long, value_name = "TZ", default_value = "+00:00", hide_default_value = true)]
    #[arg(allow_hyphen_values = true, value_parser = parse_zone)]
    timezone: TimeZone,
}

fn parse_zone(text: &str) -> Result<TimeZone, jiff::Error> {
    DateTimeParser::new().parse_time_zone(text)
}

impl Zone {
    pub fn unless_utc(&self) -> Option<TimeZone> {
        (self.timezone != TimeZone::UTC).then(|| self.timezone.clone())
    }

    /// The instant given to `flag`. A bare date is the start of that day.
    pub fn instant(&self, flag: &str, text: &str) -> Outcome<Timestamp> {
        Timestamp::parse_in(text, &self.timezone).map_err(|error| misused(flag, error))
    }

    /// The inclusive bound given to `flag`. A bare date is the end of that day.
    pub fn bound(&self, flag: &str, text: &str) -> Outcome<Timestamp> {
        Timestamp::parse_bound(text, &self.timezone).map_err(|error| misused(flag, error))
    }
}

fn misused(flag: &str, error: Error) -> Failure {
    match error {
        Error::Invalid { message, .. } => Failure::Usage(format!("{flag}: {message}")),
        other => other.into(),
    }
}
