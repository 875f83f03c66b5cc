//! How a row's values become its event's stream, type and time.

use annal_core::{Error, NewEvent, Result};

use super::{Options, time::Times};

enum Part {
    Text(String),
    /// An index into [`Mapping::columns`].
    Column(usize),
}

/// Text with `{column}` in it. A doubled brace is a brace.
struct Template {
    flag: &'static str,
    parts: Vec<Part>,
}

impl Template {
    fn parse(flag: &'static str, mut rest: &str, columns: &mut Vec<String>) -> Result<Self> {
        let mut parts = Vec::new();
        while let Some(start) = rest.find(['{', '}']) {
            let (text, braced) = rest.split_at(start);
            parts.push(Part::Text(text.into()));
            if braced.starts_with("{{") || braced.starts_with("}}") {
                parts.push(Part::Text(braced.split_at(1).0.into()));
                rest = braced.split_at(2).1;
                continue;
            }
            let Some((name, after)) = braced.strip_prefix('{').and_then(|it| it.split_once('}'))
            else {
                return Err(Error::invalid(flag, "has a brace with no partner; write {column}"));
            };
            parts.push(Part::Column(columns.len()));
            columns.push(name.trim().into());
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self { flag, parts })
    }

    fn fill<'a>(&self, columns: &[String], value: &impl Fn(usize) -> &'a str) -> Result<String> {
        let mut filled = String::with_capacity(32);
        for part in &self.parts {
            filled += match part {
                Part::Text(text) => text,
                Part::Column(index) => match value(*index).trim() {
                    "" => {
                        let name = columns.get(*index).map_or("", String::as_str);
                        let message = format!("{name:?} has no value, and {} needs one", self.flag);
                        return Err(Error::invalid("", message));
                    }
                    value => value,
                },
            };
        }
        Ok(filled)
    }
}

pub(super) struct Mapping {
    /// The names that the templates use.
    pub columns: Vec<String>,
    stream: Option<Template>,
    event_type: Option<Template>,
    time: Option<Template>,
    pub times: Times,
}

impl Mapping {
    /// Events have a stream and a type of their own. Plain rows have them in columns so named,
    /// unless a template says otherwise.
    pub fn new(options: &Options, times: Times, for_rows: bool) -> Result<Self> {
        let mut columns = Vec::new();
        let mut parse = |flag, text: Option<&str>| {
            text.map(|text| Template::parse(flag, text, &mut columns)).transpose()
        };
        let stream =
            parse("--stream", options.stream.as_deref().or(for_rows.then_some("{stream}")))?;
        let event_type =
            parse("--type", options.event_type.as_deref().or(for_rows.then_some("{type}")))?;
        let braced =
            |name: &String| if name.contains('{') { name.clone() } else { format!("{{{name}}}") };
        let time = parse("--occurred-at", options.occurred_at.as_ref().map(braced).as_deref())?;
        Ok(Self { columns, stream, event_type, time, times })
    }

    /// `value` gives the text of each of [`Self::columns`], which is empty if there is none.
    pub fn apply<'a>(
        &mut self,
        event: &mut NewEvent,
        value: impl Fn(usize) -> &'a str,
    ) -> Result<()> {
        if let Some(template) = &self.stream {
            event.stream = template.fill(&self.columns, &value)?;
        }
        if let Some(template) = &self.event_type {
            event.event_type = template.fill(&self.columns, &value)?.into();
        }
        if let Some(template) = &self.time {
            event.occurred_at =
                Some(self.times.read(template.fill(&self.columns, &value)?.trim())?);
        }
        Ok(())
    }
}

/// Which of `names` is `wanted`: the one spelt so, or else the only one that differs from it in
/// nothing but letter case, spaces and underscores.
pub(super) fn find_name<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> Option<usize> {
    fn bare(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&it| !it.is_whitespace() && it != '_').flat_map(char::to_lowercase)
    }
    names.clone().position(|name| name == wanted).or_else(|| {
        let mut alike = names.enumerate().filter(|(_, name)| bare(name).eq(bare(wanted)));
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}
