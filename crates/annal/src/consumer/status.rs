//! What operators see of a consumer.

use annal_core::{Query, Result};
use serde::{Serialize, Serializer};

use super::{ConsumerKind, Failure, Lease, Registration, Skip, cells::Kept, session::Report};
use crate::{
    Store,
    reactor::ledger::{Hold, Ledger},
};

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerState {
    /// It follows the log.
    Running,
    /// It builds a new generation of its rows.
    Rebuilding,
    /// It has failed, and will try again.
    Retrying,
    /// An operator has paused it.
    Paused,
    /// It has given up, until an operator acts or the application starts again.
    Failed,
    /// No process runs it.
    Stopped,
}

impl ConsumerState {
    /// Its name in lists and messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Rebuilding => "rebuilding",
            Self::Retrying => "retrying",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
        }
    }
}

impl Serialize for ConsumerState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A consumer as it last reported itself, which it does up to four times a second.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its name.
    pub name: String,
    /// What sort of thing it is.
    pub kind: ConsumerKind,
    /// The position up to which it has handled, or parked, every event.
    pub position: u64,
    /// How many positions that is behind the log's end.
    pub lag: u64,
    /// What it is doing.
    pub state: ConsumerState,
    /// What it is stuck on or, failing that, why its latest parked event was parked.
    pub error: Option<String>,
    /// The position that an unfinished rebuild has reached.
    pub rebuilt_to: Option<u64>,
    /// How many of its events are parked.
    pub parked: u64,
    /// The events that it was told to pass over.
    pub skips: Vec<Skip>,
    /// What it reads.
    #[serde(skip)]
    pub query: Query,
    /// What it is stuck on.
    #[serde(skip)]
    pub failure: Option<Failure>,
}

impl ConsumerStatus {
    pub(super) async fn of(store: &Store, orders: &Kept<Registration>) -> Result<Self> {
        let Registration { name, kind, paused, skips, .. } = &orders.value;
        let (is_held, Report { mut position, rebuilt_to, mut failure, gave_up, orders: obeyed }) =
            latest_report(store, name).await?;
        failure.take_if(|failure| {
            skips.iter().any(|skip| Some(&skip.event) == failure.event.as_ref())
        });
        let mut parked = Vec::new();
        if kind.has_side_effects() {
            let holds = Hold::all(store, name).await?.into_iter().map(|hold| hold.value);
            parked.extend(holds.filter(|hold| hold.resume_after.is_none()).map(|hold| hold.parked));
            match Ledger::load(store, name).await {
                Ok(ledger) if !is_held => position = ledger.value.position,
                Ok(_) => {}
                Err(error) => failure = Some(error.into()),
            }
        }
        let state = match () {
            () if *paused => ConsumerState::Paused,
            () if gave_up && obeyed == orders.revision => ConsumerState::Failed,
            () if !is_held => ConsumerState::Stopped,
            () if failure.is_some() => ConsumerState::Retrying,
            () if rebuilt_to.is_some() => ConsumerState::Rebuilding,
            () => ConsumerState::Running,
        };
        let last_parked = parked.iter().max_by_key(|parked| parked.event.position).map(|parked| {
            Failure { event: Some(parked.event.clone()), ..Failure::stop(&parked.cause) }
        });
        Ok(Self {
            name: name.clone(),
            kind: *kind,
            position,
            lag: store.head().await?.position.saturating_sub(position),
            state,
            error: failure.as_ref().or(last_parked.as_ref()).map(Failure::to_string),
            rebuilt_to,
            parked: parked.len() as u64,
            skips: skips.clone(),
            query: orders.value.query(),
            failure,
        })
    }
}

/// Whether any process runs the consumer, and the report of the one that most needs attention.
/// There are several during a rolling deploy, or when processes have a sink each.
async fn latest_report(store: &Store, name: &str) -> Result<(bool, Report)> {
    let leases = Lease::all(store, name).await?.into_iter();
    let chosen = leases.map(|lease| (lease.is_held, lease.grant.value.beat)).max_by_key(
        |(is_held, beat)| {
            let Report { failure, rebuilt_to, position, .. } = &beat.report;
            let concern = (failure.is_some(), rebuilt_to.is_some(), u64::MAX - position);
            (is_held.then_some(concern), beat.at)
        },
    );
    Ok(chosen.map(|(is_held, beat)| (is_held, beat.report)).unwrap_or_default())
}
