//! Times as files spell them.

use annal_core::{Error, Result, Timestamp};
use jiff::{
    ZonedDateTime, civil,
    fmt::{strtime::BrokenDownTime, temporal::Pieces},
    tz::TimeZone,
};

use super::{Options, text::excerpt};

/// Dates that can be read in only one way. ISO 8601 is tried before them.
const PLAIN_DATES: &[&str] = &[
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%B %d %Y",
    "%b %d %Y",
    "%a, %d %b %Y",
    "%A, %B %d, %Y",
];
const DAY_FIRST: &[&str] = &["%d/%m/%Y", "%d. %m. %Y", "%d-%m-%Y"];
const MONTH_FIRST: &[&str] = &["%m/%d/%Y", "%m. %d. %Y", "%m-%d-%Y"];
/// Each comes before those that would match its beginning.
const CLOCKS: &[&str] = &["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const OFFSETS: &[&str] = &["%:::z", "%z"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
}

/// Reads one column of times, and keeps what it learns about them.
pub(super) struct Times {
    format: Option<String>,
    century: Option<i16>,
    zone: TimeZone,
    /// What some date, such as 31/01/2027, has shown.
    pub order: Option<Order>,
    /// A date that was met before that, and could be read either way.
    pub doubtful: Option<String>,
    pub used_zone: bool,
}

/// A time as it was written.
struct Written {
    date: civil::Date,
    clock: Option<civil::Time>,
    zone: Option<TimeZone>,
}

impl Times {
    pub fn new(options: &Options, order: Option<Order>) -> Self {
        Self {
            format: options.time_format.clone(),
            century: options.century.map(i16::from),
            zone: options.timezone.clone().unwrap_or(TimeZone::UTC),
            order,
            doubtful: None,
            used_zone: false,
        }
    }

    pub fn read(&mut self, text: &str) -> Result<Timestamp> {
        let fault =
            |message: String| Error::invalid("", format!("the time {} {message}", excerpt(text)));
        let written = match &self.format {
            Some(format) => self.read_as(format, text).map_err(fault)?,
            None => self.recognise(text).map_err(fault)?,
        };
        if written.date.year() < 100 {
            let hint = "give --time-format with %y for it, such as '%d/%m/%y'";
            return Err(fault(format!("has a two-digit year; {hint}")));
        }
        self.used_zone |= written.zone.is_none();
        let local = written.date.to_datetime(written.clock.unwrap_or_default());
        let candidates = written.zone.as_ref().unwrap_or(&self.zone).to_ambiguous_timestamp(local);
        // A day has one start even where clocks change at midnight; an hour may have two.
        let instant = match written.clock {
            Some(_) => candidates.unambiguous(),
            None => candidates.compatible(),
        };
        let hint = "give it an offset, or give --timezone a fixed one such as +01:00";
        instant.map_err(|cause| fault(format!("is not one instant ({cause}); {hint}")))?.try_into()
    }

    fn read_as(&self, format: &str, text: &str) -> Result<Written, String> {
        let misfit = |cause: jiff::Error| format!("does not fit --time-format {format:?}: {cause}");
        let mut parts = BrokenDownTime::parse(format, text).map_err(misfit)?;
        if let Some(instant) = parts.timestamp() {
            let (local, zone) = (TimeZone::UTC.to_datetime(instant), Some(TimeZone::UTC));
            return Ok(Written { date: local.date(), clock: Some(local.time()), zone });
        }
        if let Some(year) = parts.year().filter(|_| format.contains("%y") || format.contains("%D"))
        {
            match self.century {
                Some(century) => {
                    parts.set_year(Some(century * 100 + year % 100)).map_err(misfit)?
                }
                // By strftime's rule, 50 is 2050. Nothing has happened then yet.
                None if year > 2025 && year > ZonedDateTime::now().year() + 1 => {
                    return Err(format!("would be in {year}; give --century 19 or --century 20"));
                }
                None => {}
            }
        }
        let named = parts.iana_time_zone().map(TimeZone::get).transpose().map_err(misfit)?;
        Ok(Written {
            date: parts.to_date().map_err(misfit)?,
            clock: parts.hour().map(|_| parts.to_time()).transpose().map_err(misfit)?,
            zone: parts.offset().map(TimeZone::fixed).or(named),
        })
    }

    fn recognise(&mut self, text: &str) -> Result<Written, String> {
        if let Ok(pieces) = Pieces::parse(text) {
            let named =
                pieces.to_time_zone().map_err(|cause| format!("cannot be read: {cause}"))?;
            let zone = pieces.to_numeric_offset().map(TimeZone::fixed).or(named);
            return Ok(Written { date: pieces.date(), clock: pieces.time(), zone });
        }
        let spelt = |dates: &[&str]| dates.iter().find_map(|date| read_spelt(date, text));
        let has_century = |written: &Written| written.date.year() >= 100;
        let settled = match self.order {
            Some(Order::DayFirst) => DAY_FIRST,
            Some(Order::MonthFirst) => MONTH_FIRST,
            None => &[],
        };
        let plain = match spelt(settled).filter(has_century).or_else(|| spelt(PLAIN_DATES)) {
            Some(written) if has_century(&written) => return Ok(written),
            plain => plain,
        };
        let (written, shown) = match (spelt(DAY_FIRST), spelt(MONTH_FIRST)) {
            (Some(day), Some(month)) => {
                if self.order.is_none() && day.date != month.date {
                    self.doubtful.get_or_insert_with(|| text.to_owned());
                }
                return Ok(if self.order == Some(Order::MonthFirst) { month } else { day });
            }
            (Some(day), None) => (day, Order::DayFirst),
            (None, Some(month)) => (month, Order::MonthFirst),
            (None, None) if text.len() == 6 && text.bytes().all(|byte| byte.is_ascii_digit()) => {
                return Err(
                    "may have a two-digit year; give --time-format, such as '%y%m%d'".into()
                );
            }
            (None, None) if text.parse().is_ok_and(|days: f64| (1e4..1e5).contains(&days)) => {
                let hint = "format the column as dates and save it again, or give --time-format";
                return Err(format!("looks like a spreadsheet's count of days; {hint}"));
            }
            (None, None) => {
                let hint = "give --time-format, such as '%d.%m.%Y %H:%M' or '%s'";
                return plain.ok_or_else(|| format!("is not a date in a known spelling; {hint}"));
            }
        };
        if *self.order.get_or_insert(shown) != shown {
            return Err("has its day and month the other way round from earlier rows".into());
        }
        Ok(written)
    }
}

/// Reads a date in the spelling `date`, and any usual time and offset after it.
fn read_spelt(date: &str, text: &str) -> Option<Written> {
    fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
        let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        Some((parts, text.get(length..)?))
    }
    let (parts, rest) = prefix(date, text)?;
    let date = parts.to_date().ok()?;
    if rest.is_empty() {
        return Some(Written { date, clock: None, zone: None });
    }
    // Newer systems put a narrow no-break space before AM and PM.
    let rest = rest.strip_prefix([' ', 'T', ',', ':'])?.replace(char::is_whitespace, " ");
    let (parts, rest) = CLOCKS.iter().find_map(|clock| prefix(clock, rest.trim()))?;
    let zone = match rest.trim() {
        "" => None,
        "Z" | "UTC" | "GMT" => Some(TimeZone::UTC),
        offset => {
            let parts =
                OFFSETS.iter().find_map(|format| BrokenDownTime::parse(format, offset).ok());
            Some(TimeZone::fixed(parts?.offset()?))
        }
    };
    Some(Written { date, clock: Some(parts.to_time().ok()?), zone })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_the_same_instant() {
        for text in [
            "2027-03-21 14:05",
            "2027-03-21T15:05:00+0100",
            "2027-3-21 14:05:00 UTC",
            "2027/03/21 14:05:00.000",
            "21/03/2027 14:05",
            "21.03.2027, 14:05",
            "21. 3. 2027 16:05 +02:00",
            "3/21/2027 2:05\u{202f}PM",
            "21 Mar 2027 14:05:00",
            "21-MAR-2027 02:05:00 pm",
            "March 21, 2027 2:05 PM",
            "Sun, 21 Mar 2027 09:05:00 -0500",
        ] {
            let time = Times::new(&Options::default(), None).read(text);
            assert_eq!(time.unwrap().to_string(), "2027-03-21T14:05:00.000000Z", "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_names_the_flag_that_settles_it() {
        for text in
            ["01/02/03", "31.01.27", "930101", "45000.5", "1800000000", "2027-03-21 14:05 CST"]
        {
            let error = Times::new(&Options::default(), None).read(text).unwrap_err();
            assert!(error.to_string().contains("--time-format"), "{error}");
        }
        let mut options = Options { time_format: Some("%y%m%d".into()), ..Options::default() };
        let error = Times::new(&options, None).read("680101").unwrap_err();
        assert!(error.to_string().contains("--century"), "{error}");
        options.century = Some(19);
        assert_eq!(
            Times::new(&options, None).read("680101").unwrap(),
            "1968-01-01".parse().unwrap()
        );
    }
}
