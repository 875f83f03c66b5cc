//! Decoding a store's whole history with this build, before it is deployed.

use std::{any::type_name, collections::BTreeMap};

use annal_core::{Event, Query, Result};

use super::{HistoryReport, TypeReport, TypedQuery, query::covers, upcast_data, upcast_event};
use crate::{Aggregate, DomainEvent, Store, personal};

/// Decodes every event in a store as this build would, and writes nothing.
///
/// ```
/// # #[tokio::main] async fn main() -> annal::Result<()> {
/// # use annal::{Event, Query, Store, schema::HistoryCheck};
/// # #[derive(Event, serde::Serialize, serde::Deserialize)] struct Paid { cents: i64 }
/// # let store = Store::open("memory:").await?;
/// let report = HistoryCheck::new().events::<Paid>(Query::category("invoice")).run(&store).await?;
/// assert!(report.passes(), "{report}");
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "nothing is checked until `run` is awaited"]
pub struct HistoryCheck {
    readers: Vec<Reader>,
    excepted: Vec<Query>,
    /// Stored types, each with a field.
    allowed: Vec<(String, String)>,
}

struct Reader {
    name: &'static str,
    query: Query,
    decode: fn(Event<'_>, &mut Vec<String>) -> Result<(), String>,
}

/// By stored type, and then by schema version and reader.
type Rows = BTreeMap<String, BTreeMap<(u32, Option<&'static str>), TypeReport>>;

impl HistoryCheck {
    /// A check that knows of no events yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Decodes the events in an aggregate's category as its events.
    pub fn aggregate<A: Aggregate>(self) -> Self {
        self.events::<A::Event>(Query::category(A::CATEGORY))
    }

    /// Decodes the events that match `query` as `E`.
    pub fn events<E: DomainEvent>(mut self, query: impl Into<Query>) -> Self {
        self.readers.push(Reader {
            name: type_name::<E>(),
            query: TypedQuery::<E>::new(query).stored().clone(),
            decode: decode::<E>,
        });
        self
    }

    /// Accepts that nothing reads the events that match `query`, such as another program's.
    pub fn except(mut self, query: impl Into<Query>) -> Self {
        self.excepted.push(query.into());
        self
    }

    /// Accepts that a type with `ignore_unknown_fields` ignores this field of this stored type.
    pub fn allow_ignored(mut self, event_type: &str, field: &str) -> Self {
        self.allowed.push((event_type.to_owned(), field.to_owned()));
        self
    }

    /// Reads the log once, up to where it ends now. Only a store that cannot be read is an error.
    pub async fn run(&self, store: &Store) -> Result<HistoryReport> {
        let end = store.head().await?.position + 1;
        let (mut log, mut rows) = (store.read(Query::all()).before(end), Rows::new());
        while let Some(batch) = log.next().await? {
            batch.iter().for_each(|event| self.examine(event, &mut rows));
        }
        Ok(HistoryReport { types: rows.into_values().flat_map(BTreeMap::into_values).collect() })
    }

    fn examine(&self, event: Event<'_>, rows: &mut Rows) {
        let mut decoded_as = Vec::new();
        for reader in self.readers.iter().filter(|reader| matches(&reader.query, event)) {
            if decoded_as.contains(&reader.name) {
                continue;
            }
            decoded_as.push(reader.name);
            let mut ignored = Vec::new();
            let failure = (reader.decode)(event, &mut ignored).err();
            ignored.retain(|field| {
                !self.allowed.iter().any(|it| it.0 == event.event_type() && it.1 == *field)
            });
            count(rows, event, Some(reader.name), failure, ignored);
        }
        if decoded_as.is_empty() && !self.excepted.iter().any(|query| matches(query, event)) {
            let cause = "no event type in the check reads it".to_owned();
            count(rows, event, None, Some(cause), Vec::new());
        }
    }
}

/// An event with personal fields must also be readable without them, or an erasure would end replay.
fn decode<E: DomainEvent>(event: Event<'_>, ignored: &mut Vec<String>) -> Result<(), String> {
    upcast_event::<E>(event, Some(ignored))?;
    if event.personal().next().is_none() {
        return Ok(());
    }
    let version = (event.event_type(), event.schema_version());
    let erased = personal::as_forgotten(event);
    upcast_data::<E>(version, event.content_type().as_bytes(), &erased, None)
        .map(drop)
        .map_err(|cause| format!("once its personal fields are forgotten: {cause}"))
}

fn count(
    rows: &mut Rows,
    event: Event<'_>,
    reader: Option<&'static str>,
    failure: Option<String>,
    ignored: Vec<String>,
) {
    let (name, version) = (event.event_type(), event.schema_version());
    let versions = match rows.get_mut(name) {
        Some(versions) => versions,
        None => rows.entry(name.to_owned()).or_default(),
    };
    let row = versions.entry((version, reader)).or_insert_with(|| TypeReport::new(event, reader));
    row.add(event, failure, ignored);
}

fn matches(query: &Query, event: Event<'_>) -> bool {
    let has_type =
        |types: &[String]| types.is_empty() || types.iter().any(|it| it == event.event_type());
    query.items.iter().any(|item| has_type(&item.types) && covers(item, event))
}
