//! What a persistent subscription is known by, in requests and in errors.

use annal::{Result, limits};
use serde::{Deserialize, Serialize};

use crate::kurrent::{
    Status,
    source::{ALL, Source},
    status::Code,
    values, wire,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Name {
    pub stream: String,
    pub group: String,
}

impl Name {
    pub fn new(source: &Source, group: String) -> Result<Self> {
        limits::check_name("group", &group).map(|()| Self { stream: source.name(), group })
    }

    /// From a request, in which no stream means `$all`.
    pub fn of(stream: Option<wire::StreamName>, group: String) -> Result<Self> {
        Self::new(&source_of(stream)?, group)
    }

    pub fn source(&self) -> Source {
        if self.stream == ALL { Source::All } else { Source::named(&self.stream) }
    }

    /// Its name among Annal's consumers.
    pub fn consumer(&self) -> String {
        format!("{}::{}", self.stream, self.group)
    }

    pub fn fails(&self, code: Code, exception: &str, message: &str) -> Status {
        let Self { stream, group } = self;
        Status::new(code, format!("{message}: group {group} on stream {stream}"))
            .exception(exception)
            .with("stream-name", stream)
            .with("group-name", group)
    }

    pub fn missing(&self) -> Status {
        let exception = "persistent-subscription-does-not-exist";
        self.fails(Code::NotFound, exception, "The subscription does not exist")
    }

    pub fn unusable(&self, reason: &str) -> Status {
        self.fails(Code::Internal, "persistent-subscription-failed", reason).with("reason", reason)
    }
}

pub(super) fn source_of(stream: Option<wire::StreamName>) -> Result<Source> {
    let name = stream.map(|stream| values::name_of(Some(stream))).transpose()?;
    Ok(name.filter(|name| name != ALL).map_or(Source::All, |name| Source::named(&name)))
}
