//! A relay, as flags or as the keys of the same names in a file.

use std::{env, time::Duration};

use annal::{Error, Event, Query, QueryItem, Result, Start};
use annal_connect::{Destination, Relay};
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{commands::start, time::Zone};

const SECRET_VARIABLE: &str = "ANNAL_WEBHOOK_SECRET";

#[derive(clap::Args, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RelaySettings {
    /// The name that its progress is kept under
    pub(super) name: String,
    /// Where to send: an http(s)://, amqp(s):// or kafka:// URL
    #[arg(long, value_name = "URL", env = "ANNAL_RELAY_TO", hide_env_values = true)]
    to: String,
    /// Where to begin, on the first run only: start, now, or the position to begin after
    #[arg(long, value_name = "start|now|POS", value_parser = start)]
    #[serde(deserialize_with = "start_in_file")]
    from: Start,
    /// Only this stream
    stream: Option<String>,
    /// Only streams in this category, which is the text before a name's first '-'
    #[arg(long)]
    category: Option<String>,
    /// Only events of this type; repeat it for any of several
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(default, rename = "type")]
    types: Vec<String>,
    /// Only events with this tag; repeat it for all of several
    #[arg(long = "tag", value_name = "TAG")]
    #[serde(default, rename = "tag")]
    tags: Vec<String>,
    /// Only events with a personal field of this subject
    #[arg(long)]
    subject: Option<String>,
    /// Only positions above this
    #[arg(long, value_name = "POS")]
    after: Option<u64>,
    /// Only positions below this
    #[arg(long, value_name = "POS")]
    before: Option<u64>,
    /// Only what the store knew at this time; a bare date means the end of that day
    #[arg(long, value_name = "TIME")]
    recorded_by: Option<String>,
    /// Only what had happened at this time; a bare date means the end of that day
    #[arg(long, value_name = "TIME")]
    occurred_by: Option<String>,
    #[command(flatten)]
    #[serde(default, rename = "timezone")]
    zone: Zone,
    /// Every event, in place of filters
    #[arg(long)]
    #[serde(default)]
    all: bool,
    /// Include Annal's own streams, whose names begin with '$'
    #[arg(long)]
    #[serde(default)]
    system: bool,
    /// Send no data: only each event's type, id, stream, version and times
    #[arg(long)]
    #[serde(default)]
    notification: bool,
    /// Let this personal field leave, such as /name; repeat it for several
    #[arg(long, value_name = "POINTER")]
    #[serde(default)]
    personal: Vec<String>,
    /// Let tags and metadata leave
    #[arg(long)]
    #[serde(default)]
    metadata: bool,
    /// The environment variable with a webhook's secret [default: ANNAL_WEBHOOK_SECRET]
    #[arg(long, value_name = "VARIABLE")]
    secret_env: Option<String>,
    /// How many times a refused event is tried before it is parked [default: 10]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// How many requests or batches are under way at once [default: 16, or 8 for a broker]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// How long the other side may take to answer [default: 15]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<std::num::NonZeroU16>,
}

fn start_in_file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Start, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => start(&text),
        other => start(&other.to_string()),
    }
    .map_err(D::Error::custom)
}

impl RelaySettings {
    /// Checks them, without a store.
    pub fn prepare(self) -> Result<(Relay, Destination)> {
        let bounds = self.bounds()?;
        let Self { stream, category, types, tags, subject, system, .. } = self;
        let item = QueryItem { stream, category, types, tags, subject };
        if self.all != (item == QueryItem::default() && bounds.is_none()) {
            let message = "give either some, such as --category or --type, or --all";
            return Err(Error::invalid("filters", message));
        }
        let query = Query { items: vec![item], system };
        query.check()?;
        let relay =
            bounds.into_iter().fold(Relay::new(&self.name, query, self.from), Relay::filter);
        let mut relay = self.personal.into_iter().fold(relay, Relay::personal);
        relay = if self.notification { relay.notification() } else { relay };
        relay = if self.metadata { relay.metadata() } else { relay };
        relay = self.attempts.into_iter().fold(relay, Relay::attempts);
        relay = self.concurrency.into_iter().fold(relay, Relay::concurrency);
        let destination = match self.to.starts_with("http") {
            true => Destination::webhook(&self.to, &secret(self.secret_env.as_deref())?)?,
            false => Destination::broker(&self.to)?,
        };
        let timeout = self.timeout.map(|seconds| Duration::from_secs(seconds.get().into()));
        Ok((relay, timeout.into_iter().fold(destination, Destination::timeout)))
    }

    /// The filters on positions and times, if any is given.
    fn bounds(&self) -> Result<Option<impl Fn(Event<'_>) -> bool + use<>>> {
        let (after, before) = (self.after, self.before);
        let recorded_by = self.zone.bound("recorded-by", self.recorded_by.as_deref())?;
        let occurred_by = self.zone.bound("occurred-by", self.occurred_by.as_deref())?;
        let is_given = after.or(before).is_some() || recorded_by.or(occurred_by).is_some();
        Ok(is_given.then_some(move |event: Event<'_>| {
            after.is_none_or(|after| event.position() > after)
                && before.is_none_or(|before| event.position() < before)
                && recorded_by.is_none_or(|time| event.recorded_at() <= time)
                && occurred_by.is_none_or(|time| event.occurred_at() <= time)
        }))
    }
}

fn secret(variable: Option<&str>) -> Result<String> {
    // The name is not repeated, in case the secret itself was given for it.
    let place = variable.map_or(SECRET_VARIABLE, |_| "the variable that secret-env names");
    env::var(variable.unwrap_or(SECRET_VARIABLE)).map_err(|_| {
        let example = "whsec_$(openssl rand -base64 32)";
        Error::invalid("secret", format!("a webhook needs one in {place}, such as {example}"))
    })
}
