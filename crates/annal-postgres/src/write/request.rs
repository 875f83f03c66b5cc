//! One call of the server's `append`: events, and what was assumed in deciding on them.

use annal_core::{
    Checkpoint, Envelope, Header, IdempotencyKey, KeyId, Keys, Mark, NewEvent, Query, Read,
    Timestamp,
};
use foldhash::HashMap;
use tokio_postgres::types::Type;

use crate::{
    columns::{array, checkpoint, checksum, signed},
    connect::{Connection, Parameter},
    fault::Outcome,
    read,
    schema::Schema,
    term::Term,
};

/// The most positions in a row of the index. The server's `read` relies on it.
const ROW_POSITIONS: usize = 256;

pub(super) struct Entry<'a> {
    pub given: &'a NewEvent,
    pub key: Option<&'a IdempotencyKey>,
    /// Without its position, and without its time unless the request keeps times.
    pub header: Header,
}

impl Entry<'_> {
    /// Its envelope, and its checksum.
    pub fn pack(&self) -> (Vec<u8>, i64) {
        let mut envelope = Vec::with_capacity(128);
        Envelope::pack(self.given, self.key, &mut envelope);
        let checksum = checksum(&self.header, self.given.data.as_bytes(), &envelope);
        (envelope, checksum)
    }
}

#[derive(Default)]
pub(super) struct Request<'a> {
    id: Mark,
    /// Whether it is for just one append, so that no answer needs the time of the head.
    pub is_one_append: bool,
    /// A checkpoint that the log must hold, and if `is_pinned` must end at.
    pub known: Checkpoint,
    pub is_pinned: bool,
    pub keeps_times: bool,
    /// Whether an earlier append's receipt is to be given again.
    pub has_repeat: bool,
    /// These streams are at these versions.
    pub versions: Vec<(&'a str, u64)>,
    /// These terms, or for `None` any event, have no position above these.
    pub watched: Vec<(Option<Term<'a>>, u64)>,
    /// The log holds these.
    pub seen: Vec<Checkpoint>,
    /// The key store has these keys of these subjects.
    pub keys: Vec<(&'a str, KeyId)>,
    pub entries: Vec<Entry<'a>>,
    /// The indexes of the entries that have each term.
    pub terms: HashMap<Term<'a>, Vec<usize>>,
}

/// The log's last event before the request's own, and the server's verdict.
pub(super) struct Reply {
    pub head: Checkpoint,
    pub head_time: Option<Timestamp>,
    pub verdict: Verdict,
}

pub(super) enum Verdict {
    /// The events were recorded at this time.
    Applied(Timestamp),
    /// The streams' real versions, and the indexes of what failed in `watched` and `seen`.
    Mistaken { versions: Vec<u64>, passed: Vec<usize>, unseen: Vec<usize> },
    /// The request was pinned, and others have written since.
    Moved,
    /// The log does not hold `known`.
    OtherHistory,
}

impl<'a> Request<'a> {
    pub fn new(known: Checkpoint) -> Self {
        Self { id: Mark::random(), known, ..Self::default() }
    }

    /// Makes it another request than the one that was abandoned.
    pub fn renew(&mut self) {
        self.id = Mark::random();
    }

    pub fn push(&mut self, entry: Entry<'a>) {
        let index = self.entries.len();
        for term in Term::of(entry.given, entry.key.map(|key| key.key.as_str())) {
            let indexes = self.terms.entry(term).or_default();
            if indexes.last() != Some(&index) {
                indexes.push(index);
            }
        }
        self.entries.push(entry);
    }

    fn column<T>(&self, of: impl Fn(&Entry<'a>) -> T) -> Vec<T> {
        self.entries.iter().map(of).collect()
    }

    pub async fn send(&self, connection: &mut Connection, schema: &Schema) -> Outcome<Reply> {
        if let Some(reply) = self.try_shortcut(connection, schema).await? {
            return Ok(reply);
        }
        self.call_append(connection, schema).await
    }

    async fn call_append(&self, connection: &mut Connection, schema: &Schema) -> Outcome<Reply> {
        let number = |mark: Mark| mark.0.cast_signed();
        let (asked, assumed): (Vec<_>, Vec<_>) = self
            .versions
            .iter()
            .map(|&(name, at)| (Term::Stream(name).bytes(), signed(at)))
            .unzip();
        let (watched, bounds): (Vec<_>, Vec<_>) = (self.watched.iter())
            .map(|&(term, bound)| (term.map(Term::bytes).unwrap_or_default(), signed(bound)))
            .unzip();
        let (seen, seen_marks): (Vec<_>, Vec<_>) =
            self.seen.iter().map(|seen| (signed(seen.position), number(seen.mark))).unzip();

        let (envelopes, checksums): (Vec<_>, Vec<_>) = self.entries.iter().map(Entry::pack).unzip();
        let times =
            self.keeps_times.then(|| self.column(|entry| entry.header.recorded_at.micros()));
        let IndexRows { terms, lasts, versions, backs } = self.index_rows();

        let parameters: [Parameter<'_>; 24] = [
            (&number(self.id), Type::INT8),
            (&signed(self.known.position), Type::INT8),
            (&number(self.known.mark), Type::INT8),
            (&self.is_pinned, Type::BOOL),
            (&self.has_repeat, Type::BOOL),
            (&unless_empty(asked), Type::BYTEA_ARRAY),
            (&unless_empty(assumed), Type::INT8_ARRAY),
            (&unless_empty(watched), Type::BYTEA_ARRAY),
            (&unless_empty(bounds), Type::INT8_ARRAY),
            (&unless_empty(seen), Type::INT8_ARRAY),
            (&unless_empty(seen_marks), Type::INT8_ARRAY),
            (&self.column(|entry| signed(entry.header.version)), Type::INT8_ARRAY),
            (&times, Type::INT8_ARRAY),
            (&self.column(|entry| number(entry.header.mark)), Type::INT8_ARRAY),
            (&checksums, Type::INT8_ARRAY),
            (&self.column(|entry| i16::from(entry.header.flags.0)), Type::INT2_ARRAY),
            (&self.column(|entry| entry.given.stream.as_str()), Type::TEXT_ARRAY),
            (&self.column(|entry| &*entry.given.event_type), Type::TEXT_ARRAY),
            (&self.column(|entry| entry.given.data.as_bytes()), Type::BYTEA_ARRAY),
            (&envelopes, Type::BYTEA_ARRAY),
            (&terms, Type::BYTEA_ARRAY),
            (&lasts, Type::INT4_ARRAY),
            (&versions, Type::INT8_ARRAY),
            (&backs.iter().any(Option::is_some).then_some(&backs), Type::TEXT_ARRAY),
        ];
        let (cells, key_ids): (Vec<_>, Vec<_>) = (self.keys.iter())
            .map(|(subject, id)| {
                ([Keys::PREFIX, subject].concat().into_bytes(), format!("\"{id}\""))
            })
            .unzip();
        let (mut parameters, mut id) = (parameters.to_vec(), "$1".to_owned());
        // In the same statement, so that no failover comes between the check and the events.
        if !cells.is_empty() {
            parameters
                .extend([(&cells as _, Type::BYTEA_ARRAY), (&key_ids as _, Type::TEXT_ARRAY)]);
            id = format!("{schema}.given_keys($1,${},${})", parameters.len() - 1, parameters.len());
        }
        let sql = format!(
            "SELECT * FROM {schema}.append({id},$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,\
             $13,$14,$15,$16,$17,$18,$19,$20,$21,$22,$23,$24)"
        );
        let row = connection.call(&sql, &parameters).await?;

        let time =
            |column| row.try_get(column).map(|it: Option<i64>| it.map(Timestamp::from_micros));
        let indexes = |column| -> Outcome<_> {
            Ok(array::<i64>(&row, column)?.into_iter().map(|nth| nth as usize - 1).collect())
        };
        let verdict = match row.try_get("verdict")? {
            "applied" => Verdict::Applied(time("now")?.unwrap_or_default()),
            "moved" => Verdict::Moved,
            "other history" => Verdict::OtherHistory,
            _ => Verdict::Mistaken {
                versions: array(&row, "actual")?.into_iter().map(i64::cast_unsigned).collect(),
                passed: indexes("passed")?,
                unseen: indexes("unseen")?,
            },
        };
        Ok(Reply {
            head: checkpoint(&row, "head", "head_mark")?,
            head_time: time("head_time")?,
            verdict,
        })
    }

    fn index_rows(&self) -> IndexRows {
        let mut rows = IndexRows::default();
        // In the index's order, neighbouring rows share its pages.
        let mut terms: Vec<_> =
            self.terms.iter().map(|(term, at)| (term.bytes(), term, at)).collect();
        terms.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        for (bytes, term, indexes) in terms {
            let chunks = indexes.chunks(ROW_POSITIONS);
            rows.terms.extend(std::iter::repeat_n(bytes, chunks.len()));
            for indexes in chunks {
                let last = indexes.last().copied().unwrap_or_default();
                let entry = self.entries.get(last).filter(|_| matches!(term, Term::Stream(_)));
                rows.lasts.push(last as i32 + 1);
                rows.versions.push(entry.map(|entry| signed(entry.header.version)));
                rows.backs.push((indexes.len() > 1).then(|| {
                    let distances: Vec<_> = indexes.iter().map(|index| last - index).collect();
                    format!("{distances:?}").replace('[', "{").replace(']', "}")
                }));
            }
        }
        rows
    }

    /// Finds out what became of this request after its connection was lost: its reply if it was
    /// applied, and `None` if it was not and now never will be.
    pub async fn settle(
        &self,
        connection: &mut Connection,
        schema: &Schema,
    ) -> Outcome<Option<Reply>> {
        let Some(Entry { given, header, .. }) = self.entries.first() else { return Ok(None) };
        let mut id = self.id;
        if self.lone_entry().is_some() {
            // The shortcut heeds no abandoning, but it is for one position. After this, that
            // position is taken, or follows another history.
            let reply = self.call_append(connection, schema).await?;
            if let Verdict::Applied(_) = reply.verdict {
                return Ok(Some(reply));
            }
            // Its own id stays good for the next try at this.
            id = Mark::random();
        }
        let [id, fence] = [id, Mark::random()].map(|mark| mark.0.cast_signed());
        let abandon = format!("SELECT {schema}.abandon($1, $2)");
        connection.call(&abandon, &[(&id, Type::INT8), (&fence, Type::INT8)]).await?;

        let own =
            Read { from_match: Some(header.version), ..Read::new(Query::stream(&given.stream)) };
        let found = read::first(connection, schema, own).await?;
        let Some(found) = found.filter(|found| found.mark == header.mark) else { return Ok(None) };
        let all = Read::new(Query::all().with_system());
        let previous = Read { before: found.position, backwards: true, ..all };
        let previous = read::first(connection, schema, previous).await?;
        let Header { position, mark, .. } = previous.unwrap_or_default();
        Ok(Some(Reply {
            head: Checkpoint { position, mark },
            head_time: previous.map(|previous| previous.recorded_at),
            verdict: Verdict::Applied(found.recorded_at),
        }))
    }
}

#[derive(Default)]
struct IndexRows {
    terms: Vec<Vec<u8>>,
    lasts: Vec<i32>,
    versions: Vec<Option<i64>>,
    /// As text, since arrays within an array must all have one length.
    backs: Vec<Option<String>>,
}

/// The server sets memory up for each array, but not for a NULL.
fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
