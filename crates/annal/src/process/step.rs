//! Doing what one of an instance's own events calls for.

use std::sync::{Arc, OnceLock};

use annal_core::{Error, Refusal, Result, Uuid};

use super::{
    Process,
    bookmark::Bookmark,
    deadlines::Deadline,
    instance::{Instance, due_stream},
};
use crate::{Boundary, Command, Delivery, HandlerError, Metadata, Store, command::DoneFor, decode};

/// The chance to act on one event of a process. It sends one command at most, so that a repeat
/// after a crash cannot take another path than the first attempt did.
pub struct Step<P> {
    /// The metadata of the command that it sends. It begins with the correlation and causation
    /// ids, and with the process's name under `process`.
    pub metadata: Metadata,
    store: Store,
    id: String,
    state: Arc<P>,
    key: Uuid,
    /// Set once the command is answered.
    was_refused: Arc<OnceLock<bool>>,
}

impl<P> Step<P> {
    /// The store that the process runs on.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The instance's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The instance's state just after the event, whatever has happened since.
    pub fn state(&self) -> &Arc<P> {
        &self.state
    }

    /// The same for each attempt at this step. Give it to an outside service as an idempotency key.
    pub fn key(&self) -> Uuid {
        self.key
    }

    /// Sends a command that takes effect once, however often the step is attempted. The step's key
    /// and metadata replace the command's own. A refusal is an error like any other.
    pub async fn send<B: Boundary>(self, command: Command<B>) -> Result<DoneFor<B>> {
        self.try_send(command).await?.map_err(Error::Refused)
    }

    /// Like [`Self::send`], for a command whose refusal is an outcome that the process deals with.
    /// Once the step has ended with a refusal, the command can never take effect.
    pub async fn try_send<B: Boundary>(
        self,
        command: Command<B>,
    ) -> Result<Result<DoneFor<B>, Refusal>> {
        let answer = match command.key(command_key(self.key), &()).metadata(self.metadata).await {
            Err(Error::Refused(refusal)) => Err(refusal),
            answer => Ok(answer?),
        };
        self.was_refused.get_or_init(|| answer.is_err());
        Ok(answer)
    }
}

fn command_key(step: Uuid) -> String {
    format!("$step/{step}")
}

pub(super) async fn run<P: Process, F>(
    instance: &Instance<'_, P>,
    delivery: &Delivery,
    act: &(impl Fn(P::Event, Step<P>) -> F + Sync),
) -> Result<(), HandlerError>
where
    F: Future<Output = Result<Option<P::Outcome>, HandlerError>>,
{
    let (stored, store) = (delivery.event(), &instance.host.store);
    let recorded = instance.cursor().await?.step_place();
    let instances = store.aggregate::<P>();
    let before = instances.load(instance.id).at_version(stored.version() - 1).await?;
    let after = instances.load(instance.id).at_version(stored.version()).await?;
    let state = after.map(|loaded| loaded.state).unwrap_or_default();

    // Also for a step that is recorded, so that a replay restores the index.
    let (from, to) = (before.and_then(|loaded| loaded.state.deadline()), state.deadline());
    let change = Deadline { stream: &due_stream::<P>(instance.id), from, to, cause: stored };
    instance.host.deadlines.change(change).await?;

    for (part, event) in decode::<P::Event>(stored)?.enumerate() {
        let (place, bookmark) = ((stored.position(), part), Bookmark::of(stored));
        if place <= recorded {
            continue;
        }
        // The reactor's keys are hashes, so their neighbours are as good.
        let key = Uuid::from_u128(delivery.key().as_u128() ^ part as u128);
        let was_refused = Arc::<OnceLock<bool>>::default();
        let step = Step {
            metadata: instance.metadata(stored)?,
            store: store.clone(),
            id: instance.id.to_owned(),
            state: state.clone(),
            key,
            was_refused: was_refused.clone(),
        };
        let outcome = act(event, step).await?;
        if outcome.is_none() && was_refused.get().is_none() {
            continue;
        }
        let mut record = instance.decide(stored, move |state, cursor| {
            (cursor.step_place() < place).then(|| {
                cursor.step = (bookmark, part);
                outcome.iter().flat_map(|outcome| state.on_outcome(outcome)).collect()
            })
        })?;
        if was_refused.get() == Some(&true) {
            // Another attempt may be under way. Only one of them can be stored under this key.
            record = record.key(command_key(key), "refused");
        }
        record.await?;
    }
    Ok(())
}
