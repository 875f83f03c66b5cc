//! A lone writer's next event, as one plain statement. That takes the server a third less time than
//! its `append` does, which gets the request whenever this writes nothing.
//!
//! The statement sees the log as it was before it had its turn. What keeps it right is that only
//! one event can ever have the position after the head that it saw.

use annal_core::Timestamp;
use tokio_postgres::types::Type;

use super::request::{Entry, Reply, Request, Verdict};
use crate::{
    columns::signed,
    connect::{Connection, Parameter},
    fault::Outcome,
    schema::Schema,
    term::Term,
};

const STATEMENT: &str = include_str!("../sql/shortcut.sql");
/// The server keeps the statement's plan. For a shorter log, that might be to read all of it.
const SHORTEST_LOG: u64 = 256;

impl<'a> Request<'a> {
    /// Its one event, if all that it assumes is where the log ends.
    pub(super) fn lone_entry(&self) -> Option<&Entry<'a>> {
        let Self { versions, watched, seen, keys, .. } = self;
        let [entry] = self.entries.as_slice() else { return None };
        let assumes_no_more =
            versions.is_empty() && watched.is_empty() && seen.is_empty() && keys.is_empty();
        let is_lone = self.is_one_append && self.is_pinned && self.known.position >= SHORTEST_LOG;
        (is_lone && assumes_no_more).then_some(entry)
    }

    /// `None` if nothing was written.
    pub(super) async fn try_shortcut(
        &self,
        connection: &mut Connection,
        schema: &Schema,
    ) -> Outcome<Option<Reply>> {
        let Some(entry) = self.lone_entry().filter(|_| connection.owns_its_session()) else {
            return Ok(None);
        };
        let (Entry { given, header, .. }, (envelope, checksum)) = (entry, entry.pack());
        let version = signed(header.version);
        let (terms, versions): (Vec<_>, Vec<_>) = (self.terms.keys())
            .map(|term| (term.bytes(), matches!(term, Term::Stream(_)).then_some(version)))
            .unzip();
        let parameters: [Parameter<'_>; 12] = [
            (&signed(self.known.position), Type::INT8),
            (&self.known.mark.0.cast_signed(), Type::INT8),
            (&version, Type::INT8),
            (&header.mark.0.cast_signed(), Type::INT8),
            (&checksum, Type::INT8),
            (&i16::from(header.flags.0), Type::INT2),
            (&given.stream, Type::TEXT),
            (&&*given.event_type, Type::TEXT),
            (&given.data.as_bytes(), Type::BYTEA),
            (&envelope, Type::BYTEA),
            (&versions, Type::INT8_ARRAY),
            (&terms, Type::BYTEA_ARRAY),
        ];
        let sql = STATEMENT.replace("{schema}", &schema.to_string());
        let now: Option<i64> = connection.call(&sql, &parameters).await?.try_get(0)?;
        let verdict = now.map(|now| Verdict::Applied(Timestamp::from_micros(now)));
        Ok(verdict.map(|verdict| Reply { head: self.known, head_time: None, verdict }))
    }
}
