//! Reads. The server finds the events that have certain terms, and the query is applied here.

use annal_core::{
    Batch, Checkpoint, Conflict, Error, Event, Flags, Header, Mark, Page, Query, Read, Timestamp,
    limits::PAGE_BYTES,
};
use tokio_postgres::{Client, Row, types::Type};

use crate::{
    columns::{array, checkpoint, checksum, signed},
    database::Database,
    fault::{Fault, Outcome},
    schema::Schema,
    sieve,
    term::Term,
};

const FETCH_EVENTS: u64 = 1024;
/// So many events of a term show whether the index should be sifted instead.
const TRIAL_EVENTS: u64 = 128;
/// While one in so many events of a term matches, fetching them beats sifting the index.
const WORTH_FETCHING: usize = 8;
/// A little over a page, so that one fetch usually shows whether more follows.
const FETCH_BYTES: i32 = (PAGE_BYTES + PAGE_BYTES / 8) as i32;

impl Database {
    pub async fn read(&self, read: &Read) -> annal_core::Result<Page> {
        self.retrying(|lease| async move { page(&lease, &self.schema, read).await }).await
    }
}

/// The first page of `read`.
async fn page(client: &Client, schema: &Schema, read: &Read) -> Outcome<Page> {
    let sets: Vec<_> = read.query.items.iter().map(Term::sets).collect();
    // Whether having one of the terms is all that the query asks.
    let own_streams = |item: &annal_core::QueryItem| read.query.system || item.names_system();
    let shows_own = read.query.items.iter().all(own_streams);
    let is_exact = (shows_own || !read.query.items.iter().any(own_streams))
        && sets.iter().all(|sets| sets.len() <= 1)
        && (sets.len() == 1 || sets.iter().all(|sets| !sets.is_empty()));
    let matches = |event: Event<'_>| match is_exact {
        true => shows_own || !event.header().flags.has(Flags::SYSTEM),
        false => read.query.matches(&event.to_stored().given),
    };

    let can_sift = sets.iter().any(|sets| sets.len() > 1) && !sets.iter().any(Vec::is_empty);

    let (mut page, mut far_end, mut sifts) = (Page::default(), Checkpoint::START, false);
    let first_events = if can_sift { TRIAL_EVENTS } else { u64::MAX };
    let mut rest = Read { limit: read.limit.saturating_add(1).min(first_events), ..read.clone() };
    for round in 0_usize.. {
        let wanted = if sifts {
            Wanted::At(sieve::positions(client, schema, &sets, &rest, most_of(&rest)).await?)
        } else {
            // Each item's first set is its likely rarest.
            let firsts = sets.iter().map(|sets| sets.first()).collect::<Option<Vec<_>>>();
            firsts.map_or(Wanted::All, |firsts| {
                Wanted::With(firsts.into_iter().flatten().map(|term| term.bytes()).collect())
            })
        };
        let fetched = match fetch(client, schema, wanted, &rest).await? {
            Some(fetched) => fetched,
            None if round == 0 => return Err(Error::from(Conflict::History(read.history)).into()),
            None => return Err(Fault::Passing("history changed during a read".into())),
        };
        if round == 0 {
            (page.head, far_end) = (fetched.head, fetched.far_end);
            rest.before = rest.before.min(page.head.position + 1);
            (rest.history, rest.from_match) = (page.head, None);
        }
        let found_before = page.events.len();
        for event in fetched.events.iter().filter(|event| matches(*event)) {
            let is_full = page.events.size_bytes() >= PAGE_BYTES;
            if page.events.len() as u64 == read.limit
                || (is_full && event.header().mark != page.through.mark)
            {
                page.more = true;
                return Ok(page);
            }
            page.events.push(event);
            page.through = event.checkpoint();
        }
        match fetched.events.last().filter(|_| fetched.more) {
            Some(last) if read.backwards => rest.before = last.position(),
            Some(last) => rest.after = last.position(),
            None => break,
        }
        rest.limit = rest.limit.saturating_mul(8);
        sifts |=
            can_sift && (page.events.len() - found_before) * WORTH_FETCHING < fetched.events.len();
    }
    page.through = if read.backwards { Checkpoint::START } else { far_end };
    Ok(page)
}

/// The first event of a read.
pub(crate) async fn first(client: &Client, schema: &Schema, read: Read) -> Outcome<Option<Header>> {
    let page = page(client, schema, &Read { limit: 1, ..read }).await?;
    Ok(page.events.last().map(|event| *event.header()))
}

/// The events of the append that first had `term`.
pub(crate) async fn append_with(
    client: &Client,
    schema: &Schema,
    term: Term<'_>,
) -> Outcome<Batch> {
    let sql = format!("SELECT * FROM {schema}.append_with($1)");
    let row = client.query_typed_one(&sql, &[(&term.bytes(), Type::BYTEA)]).await?;
    let (after, Some(before)) = (row.try_get::<_, i64>(0)?, row.try_get::<_, Option<i64>>(1)?)
    else {
        return Err(Error::unavailable("history changed while a retry was being answered").into());
    };
    let (after, before) = (after.cast_unsigned(), before.cast_unsigned());
    let read = Read { after, before, ..Read::new(Query::all().with_system()) };
    Ok(page(client, schema, &read).await?.events)
}

struct Fetched {
    head: Checkpoint,
    far_end: Checkpoint,
    events: Batch,
    /// Whether others in the range may have the terms.
    more: bool,
}

/// Which events in a read's range to fetch.
enum Wanted {
    All,
    /// Those with any of these terms.
    With(Vec<Vec<u8>>),
    At(Vec<i64>),
}

fn most_of(read: &Read) -> usize {
    read.limit.min(FETCH_EVENTS) as usize
}

/// `None` if the log does not hold the read's history.
async fn fetch(
    client: &Client,
    schema: &Schema,
    wanted: Wanted,
    read: &Read,
) -> Outcome<Option<Fetched>> {
    let most = most_of(read) as i32;
    let (names, chosen) = match wanted {
        Wanted::All => (None, None),
        Wanted::With(names) => (Some(names), None),
        Wanted::At(positions) => (None, Some(positions)),
    };
    let sql = format!("SELECT * FROM {schema}.read($1, $2, $3, $4, $5, $6, $7, $8, $9)");
    let [after, before, known] = [read.after, read.before, read.history.position].map(signed);
    let from_match = read.from_match.map(signed);
    let row = client
        .query_typed_one(
            &sql,
            &[
                (&names, Type::BYTEA_ARRAY),
                (&after, Type::INT8),
                (&before, Type::INT8),
                (&read.backwards, Type::BOOL),
                (&most, Type::INT4),
                (&FETCH_BYTES, Type::INT4),
                (&from_match, Type::INT8),
                (&known, Type::INT8),
                (&chosen, Type::INT8_ARRAY),
            ],
        )
        .await?;
    let known_mark = row.try_get::<_, Option<i64>>("known_mark")?;
    if known > 0 && known_mark != Some(read.history.mark.0.cast_signed()) {
        return Ok(None);
    }
    let (head, end) =
        (checkpoint(&row, "head", "head_mark")?, checkpoint(&row, "head", "end_mark")?);
    let far_end = match head.position.min(read.before.saturating_sub(1)) {
        0 => Checkpoint::START,
        position => Checkpoint { position, ..end },
    };
    let wanted = array(&row, "wanted")?;
    let events = decode(&row, &wanted)?;
    let more = events.len() < wanted.len() || wanted.len() == most as usize;
    Ok(Some(Fetched { head, far_end, events, more }))
}

fn decode(row: &Row, wanted: &[i64]) -> Outcome<Batch> {
    let numbers = |column| array::<i64>(row, column);
    let (positions, versions, times) =
        (numbers("positions")?, numbers("versions")?, numbers("times")?);
    let (marks, checksums) = (numbers("marks")?, numbers("checksums")?);
    let flags = array::<i16>(row, "flags")?;
    let (data, envelopes) = (array::<&[u8]>(row, "data")?, array::<&[u8]>(row, "envelopes")?);

    let mut events = Batch::default();
    events.reserve(positions.len(), row.raw_size_bytes());
    for (index, &position) in wanted.iter().enumerate().take(positions.len().max(1)) {
        let damaged = |how| Error::corrupt(format!("the event at position {position} {how}"));
        if positions.get(index) != Some(&position) {
            return Err(damaged("is missing").into());
        }
        let mut push = || {
            let (time, data, envelope) =
                (*times.get(index)?, data.get(index)?, envelopes.get(index)?);
            let header = Header {
                position: position.cast_unsigned(),
                version: versions.get(index)?.cast_unsigned(),
                recorded_at: Timestamp::from_micros(time),
                mark: Mark(marks.get(index)?.cast_unsigned()),
                flags: Flags(u8::try_from(*flags.get(index)?).ok()?),
            };
            let is_whole =
                checksum(&header, data, envelope) ^ position ^ time == *checksums.get(index)?;
            let fill = |mut room: &mut [u8]| {
                [data, envelope]
                    .iter()
                    .all(|part| std::io::Write::write_all(&mut room, part).is_ok())
            };
            (is_whole && events.push_body(header, data.len(), data.len() + envelope.len(), fill))
                .then_some(())
        };
        push().ok_or_else(|| damaged("fails its checksum"))?;
    }
    Ok(events)
}
