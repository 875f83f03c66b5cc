//! What a consumer reads, and what operators have asked of it.

use annal_core::{
    CellWrite, Conflict, Durability, Error, Event, Problem, Query, QueryItem, Result, Timestamp,
    limits,
};
use serde::{Deserialize, Serialize};

use super::{
    FailedEvent, Lease,
    cells::{self, Kept, Record},
};
use crate::Store;

/// Room for a stream's name and a group's, with a stream's name beside them in a cell's key.
const NAME_BYTES: usize = 1280;
const REMEMBERED_BUILDS: usize = 32;
pub(super) const WRITE_ATTEMPTS: u32 = 100;

/// What sort of thing a consumer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConsumerKind {
    /// A keyed view.
    View,
    /// A projection with hand-written changes.
    Projection,
    /// A handler with side effects.
    Reactor,
    /// A subscription that competing workers share.
    Group,
    /// A process manager.
    Process,
    /// A publisher to another system.
    Relay,
}

impl ConsumerKind {
    /// Whether it acts on the world, and so is never replayed unless an operator asks.
    pub fn has_side_effects(self) -> bool {
        !matches!(self, Self::View | Self::Projection)
    }

    /// Its name in lists and messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Projection => "projection",
            Self::Reactor => "reactor",
            Self::Group => "group",
            Self::Process => "process",
            Self::Relay => "relay",
        }
    }
}

/// An operator's decision that a consumer passes over one event, in rebuilds too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skip {
    /// The event.
    pub event: FailedEvent,
    /// Why.
    pub reason: String,
    /// When it was decided.
    pub at: Timestamp,
}

/// Runners begin afresh whenever this is written, which is how orders reach them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub name: String,
    pub kind: ConsumerKind,
    items: Vec<QueryItem>,
    system: bool,
    /// Whether it has ever had another query, from which its rows may still be.
    #[serde(default)]
    pub had_other_query: bool,
    pub paused: bool,
    /// Stands for the latest request to rebuild.
    pub rebuild: u64,
    pub skips: Vec<Skip>,
    /// The crate that its handler is in, if it has side effects and a handler.
    #[serde(default)]
    program: String,
    /// A hash of each build and query that it has lately been started with, oldest first.
    #[serde(default)]
    pub builds: Vec<String>,
}

impl Record for Registration {
    const TABLE: &str = "registered";
    const DURABILITY: Durability = Durability::Durable;
}

impl Registration {
    pub fn query(&self) -> Query {
        Query { items: self.items.clone(), system: self.system }
    }

    pub fn skips(&self, event: Event<'_>) -> bool {
        self.skips.iter().any(|skip| skip.event.checkpoint() == event.checkpoint())
    }

    pub async fn load(store: &Store, name: &str) -> Result<Kept<Self>> {
        limits::check("consumer", name.len(), NAME_BYTES, "bytes")?;
        cells::get(store, &cells::key::<Self>(name, "")).await?.ok_or_else(|| {
            let message = format!("none is named {name:?} in this store");
            Error::problem(Problem::NotFound, "consumer", message)
        })
    }

    /// Records a consumer. If it is new, `first_writes` are made in the same step.
    pub async fn register(
        store: &Store,
        name: &str,
        kind: ConsumerKind,
        query: &Query,
        program: &str,
        first_writes: Vec<CellWrite>,
    ) -> Result<()> {
        limits::check("name", name.len(), NAME_BYTES, "bytes")?;
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Error::invalid("name", "must not be empty or hold a control character"));
        }
        query.check()?;
        let key = cells::key::<Self>(name, "");
        let (items, system) = (query.items.clone(), query.system);
        // A group's query is its operator's, and a projection's rows are its build's own.
        let build = matches!(kind, ConsumerKind::Reactor | ConsumerKind::Process).then(|| {
            let build = serde_json::json!([crate::build::id(), items, system]).to_string();
            blake3::hash(build.as_bytes()).to_hex().chars().take(16).collect()
        });
        let (name, skips, builds) = (name.to_owned(), Vec::new(), Vec::from_iter(build));
        let program = program.to_owned();
        let new = Self {
            name,
            kind,
            items,
            system,
            had_other_query: false,
            paused: false,
            rebuild: 0,
            skips,
            program,
            builds,
        };
        let mut attempts_left = WRITE_ATTEMPTS;
        loop {
            let kept = cells::get::<Self>(store, &key).await?;
            let guard = cells::unchanged(kept.as_ref());
            let writes = match kept.map(|kept| kept.value) {
                None => [first_writes.clone(), vec![cells::set(&key, &new, guard)?]].concat(),
                Some(old) => {
                    old.refuse_if_other_than(store, &new).await?;
                    match old.followed_by(&new) {
                        same if same == old => return Ok(()),
                        changed => vec![cells::set(&key, &changed, guard)?],
                    }
                }
            };
            match cells::write::<Self>(store, writes).await {
                Err(Error::Conflict(Conflict::Cell { .. })) if attempts_left > 0 => {
                    attempts_left -= 1;
                }
                answer => return answer.map(drop),
            }
        }
    }

    /// A new build may change anything else, and may move its handler once the old one has stopped.
    async fn refuse_if_other_than(&self, store: &Store, new: &Self) -> Result<()> {
        let Self { name, kind, program, .. } = self;
        let whose = if *kind != new.kind && (kind.has_side_effects() || new.kind.has_side_effects())
        {
            String::new()
        } else if *program != new.program
            && Lease::all(store, name).await?.iter().any(|lease| lease.is_held)
        {
            format!(" of the crate {program}, which is running; give this one another name")
        } else {
            return Ok(());
        };
        let message = format!("{name:?} already names a {}{whose}", kind.as_str());
        Err(Error::problem(Problem::Reused, "name", message))
    }

    /// An old build that starts again leaves the newer one's query, so that it still stops at the
    /// events that only that one reads.
    fn followed_by(&self, new: &Self) -> Self {
        let mut next = Self { kind: new.kind, program: new.program.clone(), ..self.clone() };
        if !new.builds.iter().any(|build| self.builds.contains(build)) {
            next.had_other_query |= self.query() != new.query();
            (next.items, next.system) = (new.items.clone(), new.system);
            next.builds.extend_from_slice(&new.builds);
            next.builds.drain(..next.builds.len().saturating_sub(REMEMBERED_BUILDS));
        }
        next
    }
}
