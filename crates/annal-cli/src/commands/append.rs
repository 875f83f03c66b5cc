use std::{
    ffi::OsStr,
    io::{self, Read},
};

use annal::{Error, Expected, NewEvent, Payload, Problem, Receipt, Store, Uuid, limits};
use annal_core::PersonalField;

use crate::{
    failure::{Failure, Outcome},
    output::{self, Output, Table},
    time::Zone,
};

/// Add an event to a stream, and print the receipt once it is on disk
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal append account-7 Opened '{\"owner\":\"Ann\"}' --expect 0
  annal append account-7 Deposited - --key request-91 --tag customer:41 < deposit.json")]
pub struct Append {
    /// The stream, such as account-7
    stream: String,
    /// What happened, such as Deposited
    #[arg(value_name = "TYPE")]
    event_type: String,
    /// The event's data as JSON, or - to read it from standard input
    #[arg(default_value = "{}", allow_negative_numbers = true)]
    data: String,
    /// Append only if the stream has exactly N events (0 for a new one), or has any
    #[arg(long, value_name = "N|exists", value_parser = parse_expected)]
    expect: Option<Expected>,
    /// An idempotency key: the same event under it is stored once, however often it is sent
    #[arg(long)]
    key: Option<String>,
    /// The event's id, which acts as a key within its stream
    #[arg(long, value_name = "UUID")]
    id: Option<Uuid>,
    /// A label for reads and conditions across streams; may be repeated
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Encrypt the value at a JSON pointer under a subject's key, as in /name=customer-41; may be
    /// repeated
    #[arg(long, value_name = "POINTER=SUBJECT", value_parser = parse_personal)]
    personal: Vec<PersonalField>,
    /// When it happened, if not now; a bare date means the start of that day
    #[arg(long, value_name = "TIME")]
    occurred_at: Option<String>,
    #[command(flatten)]
    zone: Zone,
    /// The circumstances, such as the user or a correlation id
    #[arg(long, value_name = "JSON")]
    metadata: Option<String>,
    /// The data's media type; data that is not JSON is stored byte for byte
    #[arg(long, value_name = "TYPE", default_value = "application/json")]
    content_type: String,
    /// Which shape the data has
    #[arg(long, value_name = "N", default_value_t = 1)]
    schema_version: u32,
    #[command(flatten)]
    output: Output,
}

fn parse_expected(text: &str) -> Result<Expected, &'static str> {
    match text {
        "exists" => Ok(Expected::Exists),
        _ => text.parse().map(Expected::Version).or(Err("give a number of events, or 'exists'")),
    }
}

fn parse_personal(text: &str) -> Result<PersonalField, &'static str> {
    let (pointer, subject) =
        text.split_once('=').ok_or("give a JSON pointer and a subject, as in /name=customer-41")?;
    Ok(PersonalField { pointer: pointer.to_owned(), subject: subject.to_owned() })
}

impl Append {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let append = self.request()?;
        // Before opening, so that bad input creates no store.
        Store::check(&append).map_err(of_the_only_event)?;
        let store = Store::open(location).await?;
        let receipt = store.append(append).await?;

        // The event is stored whatever happens now, and a failure would invite a second copy.
        let stored = format!("the event is stored at position {}", receipt.position);
        if let Err(Failure::Failed(cause)) = self.print(&receipt) {
            output::say(format_args!("warning: {stored}, but: {cause}"));
        }
        if let Err(cause) = store.close().await {
            output::say(format_args!("warning: {stored}, but: {cause}"));
        }
        Ok(())
    }

    fn request(&self) -> Outcome<annal::Append> {
        let occurred_at = self.zone.instant("--occurred-at", self.occurred_at.as_deref());
        let mut event = NewEvent {
            id: self.id,
            tags: self.tags.clone(),
            personal: self.personal.clone(),
            schema_version: self.schema_version,
            content_type: self.content_type.clone().into(),
            occurred_at: occurred_at.map_err(Failure::of_usage)?,
            ..NewEvent::new(&self.stream, self.event_type.clone(), "")
        };
        let data = if self.data == "-" { read_standard_input()? } else { self.data.clone().into() };
        event.data = if event.claims_json() { json_text("data", &data)? } else { data.into() };
        if let Some(metadata) = &self.metadata {
            event.metadata = json_text("metadata", metadata.as_bytes())?;
        }

        let mut append = annal::Append::from(event);
        if let Some(expected) = self.expect {
            append = append.expect(&self.stream, expected);
        }
        Ok(match &self.key {
            Some(key) => append.key(key),
            None => append,
        })
    }

    fn print(&self, receipt: &Receipt) -> Outcome {
        if !self.output.is_table() {
            return output::print_json(receipt);
        }
        Table::new(["POSITION", "STREAM", "VERSION", "DUPLICATE"]).print([[
            receipt.position.to_string(),
            self.stream.clone(),
            receipt.version(&self.stream).unwrap_or_default().to_string(),
            if receipt.duplicate { "yes" } else { "no" }.to_owned(),
        ]])
    }
}

fn read_standard_input() -> Outcome<Vec<u8>> {
    // The largest event takes twice its size as UTF-16, and a little for its mark and line end.
    const MOST_BYTES: usize = 2 * limits::EVENT_BYTES + 16;
    let mut bytes = Vec::new();
    (io::stdin().take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Failure::Failed(format!("cannot read standard input: {cause}")))?;
    if bytes.len() > MOST_BYTES {
        let message = format!("standard input is over the limit of {} bytes", limits::EVENT_BYTES);
        return Err(Error::problem(Problem::TooLarge, "data", message).into());
    }
    Ok(bytes)
}

/// JSON without what saving it added (a byte order mark, UTF-16, a last line end), so that the
/// same value is the same request from a file as from an argument.
fn json_text(field: &str, bytes: &[u8]) -> annal::Result<Payload> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        let message = format!("is not {} text; save it as UTF-8", encoding.name());
        return Err(Error::invalid(field, message));
    }
    if text.trim_ascii().is_empty() {
        return Err(Error::invalid(field, "is empty; for nothing, give {}"));
    }
    let payload = Payload::new(text.trim_ascii());
    if !payload.is_json() {
        annal_core::json::check(field, text.as_bytes())?;
    }
    Ok(payload)
}

/// There is no list of events here for `events[0].stream` to refer to.
fn of_the_only_event(mut error: Error) -> Error {
    if let Error::Invalid { field, .. } = &mut error {
        *field = field.trim_start_matches("events[0].").to_owned();
    }
    error
}
