//! Deciding a group of chains, in order, on what is known and on hopeful guesses at the rest.
//! Every guess goes into the request, which the server applies only if all of them are right.

use annal_core::{
    Append, Checkpoint, Condition, Conflict, Error, Expected, Flags, Header, Mark, Query, Receipt,
    Timestamp, Uuid,
};
use foldhash::{HashMap, HashSet};

use super::{
    knowledge::Knowledge,
    request::{Entry, Reply, Request},
};
use crate::term::Term;

/// The indexes of a chain, of an append in it, and of a condition of that.
pub(super) type Place = (usize, usize, usize);

/// What the server has said against earlier plans for the same group.
#[derive(Default)]
pub(super) struct Corrections<'a> {
    pub versions: HashMap<&'a str, u64>,
    /// Keys and ids that the log has.
    pub used: HashSet<Term<'a>>,
    pub conflicts: HashMap<Place, Conflict>,
    /// How far a condition's query is known to have no match.
    pub clear_through: HashMap<Place, u64>,
}

/// An append's answer. That to a repeated one is in the log, where its caller looks it up.
pub(crate) enum Answer {
    Given(Result<Receipt, Error>),
    UsedKey,
    /// The id, with the index of its event.
    UsedId(Uuid, usize),
}

/// An answer whose positions count from the head, which only the reply gives.
enum Draft {
    Applied(Receipt),
    Matched { after: u64, position: u64 },
    Final(Answer),
}

pub(super) struct Plan<'a> {
    pub request: Request<'a>,
    /// The condition behind each of the request's `watched`, if it is not a key or an id.
    pub watchers: Vec<Option<(Place, &'a Query, u64)>>,
    /// The condition behind each of the request's `seen`.
    pub seers: Vec<Place>,
    drafts: Vec<Vec<Draft>>,
}

struct Planner<'a, 'b> {
    plan: Plan<'a>,
    knowledge: &'b Knowledge,
    corrections: &'b Corrections<'a>,
    /// Each stream's version after the entries so far.
    versions: HashMap<&'a str, u64>,
}

impl<'a> Plan<'a> {
    pub fn new(
        chains: &'a [Vec<Append>],
        knowledge: &Knowledge,
        corrections: &Corrections<'a>,
    ) -> Self {
        let mut request = Request::new(knowledge.head);
        request.is_one_append = matches!(chains, [chain] if chain.len() == 1);
        let plan = Self { request, watchers: Vec::new(), seers: Vec::new(), drafts: Vec::new() };
        let mut planner = Planner { plan, knowledge, corrections, versions: HashMap::default() };
        planner.versions.reserve(chains.len());
        planner.plan.request.terms.reserve(3 * chains.len());
        for (chain, appends) in chains.iter().enumerate() {
            let mut drafts = Vec::with_capacity(appends.len());
            for (index, append) in appends.iter().enumerate() {
                drafts.push(match planner.check(append, chain, index) {
                    Ok(()) => Draft::Applied(planner.apply(append)),
                    Err(refusal) => refusal,
                });
                if !matches!(drafts.last(), Some(Draft::Applied(_))) {
                    break;
                }
            }
            planner.plan.drafts.push(drafts);
        }
        planner.plan
    }

    /// Each chain's answers, now that the request was applied at `now`.
    pub fn answers(self, reply: &Reply, now: Timestamp) -> Vec<Vec<Answer>> {
        let Checkpoint { position: head, mark } = reply.head;
        let answer = |draft| match draft {
            Draft::Applied(receipt) if receipt.position == 0 => {
                let recorded_at = reply.head_time.unwrap_or_default();
                Answer::Given(Ok(Receipt { position: head, mark, recorded_at, ..receipt }))
            }
            Draft::Applied(receipt) => {
                let position = head + receipt.position;
                Answer::Given(Ok(Receipt { position, recorded_at: now, ..receipt }))
            }
            Draft::Matched { after, position } => {
                Answer::Given(Err(Conflict::Query { after, position: head + position }.into()))
            }
            Draft::Final(answer) => answer,
        };
        self.drafts.into_iter().map(|drafts| drafts.into_iter().map(answer).collect()).collect()
    }
}

fn refusal(error: impl Into<Error>) -> Draft {
    Draft::Final(Answer::Given(Err(error.into())))
}

impl<'a> Planner<'a, '_> {
    fn check(&mut self, append: &'a Append, chain: usize, index: usize) -> Result<(), Draft> {
        if append.key.as_ref().is_some_and(|key| self.is_used(Term::Key(&key.key))) {
            return Err(Draft::Final(Answer::UsedKey));
        }
        for (index, event) in append.events.iter().enumerate() {
            if let Some(id) = event.id.as_ref().filter(|_| !append.allow_repeated_ids)
                && self.is_used(Term::Id(id, &event.stream))
            {
                return Err(Draft::Final(Answer::UsedId(*id, index)));
            }
        }
        // A command asks for the history of the stream that it has just named.
        let mut named = None;
        for (nth, condition) in append.conditions.iter().enumerate() {
            let place = (chain, index, nth);
            if let Some(conflict) = self.corrections.conflicts.get(&place) {
                return Err(refusal(conflict.clone()));
            }
            match condition {
                Condition::Stream { stream, expected } => {
                    named = Some(stream);
                    expected
                        .check(stream, *self.version(stream, Some(*expected)))
                        .map_err(refusal)?;
                }
                Condition::NoMatch { query, after } => self.check_no_match(query, *after, place)?,
                Condition::KeyKept { subject, key } => self.plan.request.keys.push((subject, *key)),
                Condition::History(seen) => {
                    let known = named.and_then(|name| self.knowledge.stream(name));
                    if seen.position > 0 && known.is_none_or(|known| known.last != *seen) {
                        self.plan.request.seen.push(*seen);
                        self.plan.seers.push(place);
                    }
                }
            }
        }
        Ok(())
    }

    fn is_used(&mut self, term: Term<'a>) -> bool {
        let is_used =
            self.corrections.used.contains(&term) || self.plan.request.terms.contains_key(&term);
        if is_used {
            self.plan.request.has_repeat = true;
        } else {
            self.plan.request.watched.push((Some(term), 0));
            self.plan.watchers.push(None);
        }
        is_used
    }

    fn version(&mut self, stream: &'a str, expected: Option<Expected>) -> &mut u64 {
        self.versions.entry(stream).or_insert_with(|| {
            let (known, request) = (self.knowledge.stream(stream), &mut self.plan.request);
            if let Some(known) = known.filter(|known| self.knowledge.trusts(*known)) {
                request.is_pinned = true;
                return known.version;
            }
            let last_known = known.map_or(0, |known| known.version);
            let guess = match (self.corrections.versions.get(stream), expected) {
                (Some(&version), _) => version,
                // No stream is this long, so a guess beyond it is still found wrong.
                (None, Some(Expected::Version(version))) => version.min(1 << 62),
                (None, Some(Expected::Exists)) => last_known.max(1),
                (None, None) => last_known,
            };
            request.versions.push((stream, guess));
            guess
        })
    }

    /// The server only looks for one set of each item's terms. If it finds any, a read decides.
    fn check_no_match(&mut self, query: &'a Query, after: u64, place: Place) -> Result<(), Draft> {
        let Plan { request, watchers, .. } = &mut self.plan;
        let bound = self.corrections.clear_through.get(&place).copied().unwrap_or(after);
        let mut candidates = Vec::new();
        for item in &query.items {
            match Term::sets(item).into_iter().next() {
                Some(terms) => {
                    candidates
                        .extend(terms.iter().filter_map(|term| request.terms.get(term)).flatten());
                    request.watched.extend(terms.into_iter().map(|term| (Some(term), bound)));
                }
                None => {
                    candidates.extend(0..request.entries.len());
                    request.watched.push((None, bound));
                }
            }
        }
        watchers.resize(request.watched.len(), Some((place, query, after)));

        // Which of the entries lie above `after` may depend on just where the log ends.
        let below = after.saturating_sub(request.known.position);
        request.is_pinned |= below > 0 && !candidates.is_empty();
        let matches = |index: &usize| {
            *index as u64 >= below
                && request.entries.get(*index).is_some_and(|it| query.matches(it.given))
        };
        candidates.sort_unstable();
        match candidates.into_iter().find(matches) {
            Some(index) => Err(Draft::Matched { after, position: index as u64 + 1 }),
            None => Ok(()),
        }
    }

    fn apply(&mut self, append: &'a Append) -> Receipt {
        let (mark, mut versions) = (Mark::random(), Vec::new());
        for (given, nth) in append.events.iter().zip(1..) {
            let ends_append = nth == append.events.len();
            let version = self.version(&given.stream, None);
            *version += 1;
            let flags = Flags::of(given, ends_append);
            let header = Header { version: *version, mark, flags, ..Header::default() };
            let key = append.key.as_ref().filter(|_| ends_append);
            self.plan.request.push(Entry { given, key, header });
        }
        let entries = &self.plan.request.entries;
        for Entry { given, header, .. } in entries.iter().skip(entries.len() - append.events.len())
        {
            if self.versions.get(given.stream.as_str()) == Some(&header.version) {
                versions.push((given.stream.clone(), header.version));
            }
        }
        Receipt {
            position: entries.len() as u64,
            count: append.events.len() as u64,
            mark: entries.last().map(|last| last.header.mark).unwrap_or_default(),
            versions,
            ..Receipt::default()
        }
    }
}
