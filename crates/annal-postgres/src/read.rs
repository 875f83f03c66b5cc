//! Reads. The server finds the events that have certain terms, and the query is applied here.

use annal_core::{
    Batch, Checkpoint, Conflict, Error, Event, Flags, Header, Mark, Page, Query, Read, Timestamp,
    limits::PAGE_BYTES,
};
use tokio_postgres::{
    Client, Row,
    types::{FromSql, Type},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    database::Database,
    fault::{Fault, Outcome},
    schema::Schema,
    term::Term,
};

const FETCH_EVENTS: u64 = 1024;
/// A little over a page, so that one fetch usually shows whether more follows.
const FETCH_BYTES: i32 = (PAGE_BYTES + PAGE_BYTES / 8) as i32;

/// Covers all that the writer knows. The server adds position and time, by exclusive or.
pub(crate) fn checksum(header: &Header, data: &[u8], envelope: &[u8]) -> i64 {
    let seed = header.mark.0 ^ header.version.rotate_left(8) ^ u64::from(header.flags.0);
    xxh3_64_with_seed(envelope, xxh3_64_with_seed(data, seed)).cast_signed()
}

/// Positions beyond a `bigint` are beyond any log too.
pub(crate) fn signed(number: u64) -> i64 {
    number.min(i64::MAX as u64 - 1).cast_signed()
}

/// The checkpoint in two columns, which are NULL for an empty log.
pub(crate) fn checkpoint(row: &Row, position: &str, mark: &str) -> Outcome<Checkpoint> {
    let number =
        |column| row.try_get(column).map(|it: Option<i64>| it.unwrap_or(0).cast_unsigned());
    Ok(Checkpoint { position: number(position)?, mark: Mark(number(mark)?) })
}

/// The array in a column, which is NULL if it was never filled.
pub(crate) fn array<'a, T: FromSql<'a>>(row: &'a Row, column: &str) -> Outcome<Vec<T>> {
    Ok(row.try_get::<_, Option<Vec<T>>>(column)?.unwrap_or_default())
}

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

    let (mut page, mut far_end) = (Page::default(), Checkpoint::START);
    let mut rest = Read { limit: read.limit.saturating_add(1), ..read.clone() };
    for round in 0_usize.. {
        // Each item goes by each of its sets in turn, and so gets on as fast as its rarest allows.
        let names = sets.iter().map(|sets| sets.get(round.checked_rem(sets.len())?));
        let names = names.collect::<Option<Vec<_>>>();
        let names = names.map(|sets| sets.into_iter().flatten().map(|term| term.bytes()).collect());
        let fetched = match fetch(client, schema, names, &rest).await? {
            Some(fetched) => fetched,
            None if round == 0 => return Err(Error::from(Conflict::History(read.history)).into()),
            None => return Err(Fault::Passing("history changed during a read".into())),
        };
        if round == 0 {
            (page.head, far_end) = (fetched.head, fetched.far_end);
            rest.before = rest.before.min(page.head.position + 1);
            (rest.history, rest.from_match) = (page.head, None);
        }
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

/// `None` if the log does not hold the read's history.
async fn fetch(
    client: &Client,
    schema: &Schema,
    names: Option<Vec<Vec<u8>>>,
    read: &Read,
) -> Outcome<Option<Fetched>> {
    let most = read.limit.min(FETCH_EVENTS) as i32;
    let sql = format!("SELECT * FROM {schema}.read($1, $2, $3, $4, $5, $6, $7, $8)");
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
