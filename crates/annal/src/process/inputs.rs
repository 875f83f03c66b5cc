//! Turning inputs and passed deadlines into an instance's decisions, once each and in log order.

use std::{borrow::Cow, collections::BTreeSet};

use annal_core::{Event, Result};

use super::{
    Host, Process,
    bookmark::Bookmark,
    deadlines::{Deadline, DeadlinePassed},
    instance::{Instance, due_category, due_stream, id_in},
};
use crate::{
    HandlerError, Stamp,
    command::Unstored,
    consumer::{Registration, cells},
    decode,
    reactor::ledger::{Hold, Ledger},
    schema::{Renames, TypedQuery},
};

pub(super) async fn deliver<P: Process>(host: &Host, event: Event<'_>) -> Result<(), HandlerError> {
    if let Some(id) = id_in(&due_category::<P>(), event.stream()) {
        let instance = Instance::<P>::new(host, id);
        take_in_order(&instance, event).await?;
        return Ok(keep_if_later(&instance, event).await?);
    }
    let tagged = event.tags().filter_map(|tag| tag.strip_prefix(P::ABOUT)?.strip_prefix(':'));
    let ids: BTreeSet<_> = tagged.chain(id_in(P::ABOUT, event.stream())).collect();
    if ids.is_empty() && !inputs_in::<P>(event)?.is_empty() {
        let about = P::ABOUT;
        return Err(HandlerError::permanent(format!(
            "it belongs to no instance: its stream is not {about}-ID, and it has no tag {about}:ID"
        )));
    }
    for id in ids {
        take_in_order(&Instance::<P>::new(host, id), event).await?;
    }
    Ok(())
}

/// An upcaster may make any number of them, none included.
fn inputs_in<P: Process>(event: Event<'_>) -> Result<Vec<P::Input>> {
    Ok(TypedQuery::<P::Input>::new(P::query()).decode(event)?.collect())
}

/// The reactor keeps order only within a stream, so the instance's earlier inputs from other
/// streams are taken here first. Their own deliveries then find the cursor past them.
async fn take_in_order<P: Process>(
    instance: &Instance<'_, P>,
    event: Event<'_>,
) -> Result<(), HandlerError> {
    let taken = instance.cursor().await?.input.at.position;
    if taken >= event.position() {
        return Ok(());
    }
    let Host { store, name, .. } = instance.host;
    // An input that a newer build has renamed must not be overtaken either.
    let query = Renames::follow(store, name, &Instance::<P>::query(instance.id)).await?;
    let mut reader = store.read(query).after(taken).before(event.position());
    while let Some(batch) = reader.next().await? {
        let outstanding = Outstanding::load(instance.host).await?;
        for earlier in batch.iter() {
            if id_in(P::CATEGORY, earlier.stream()).is_none() && outstanding.has(earlier).await? {
                // Its own delivery reports the cause, which may quote its data or stop the process.
                take(instance, earlier).await.map_err(|_| {
                    format!(
                        "it waits for the input at position {}, which failed",
                        earlier.position()
                    )
                })?;
            }
        }
    }
    Ok(take(instance, event).await?)
}

async fn take<P: Process>(instance: &Instance<'_, P>, event: Event<'_>) -> Result<()> {
    let (taken, time, noticed_at) = (Bookmark::of(event), event.occurred_at(), event.recorded_at());
    let is_deadline = event.stream() == due_stream::<P>(instance.id);
    let inputs: Vec<_> = if is_deadline { Vec::new() } else { inputs_in::<P>(event)? };
    let stream = format!("{}-{}", P::CATEGORY, instance.id);
    let command = instance.decide(event, move |state, cursor| {
        if cursor.input.at.position >= taken.at.position {
            return None;
        }
        cursor.input = taken;
        if let Some(deadline) = state.deadline()
            && is_deadline
            && deadline <= noticed_at
            && cursor.woken.replace(deadline) != Some(deadline)
        {
            return Some(state.on_deadline(deadline));
        }
        // One stored event may stand for several, and each must see what those before it led to.
        let stamp = Unstored {
            stream: &stream,
            occurred_at: None,
            recorded_at: None,
            guessed: false.into(),
        };
        let (mut state, mut events, mut folded) = (Cow::Borrowed(state), Vec::new(), 0);
        for input in &inputs {
            for event in events.iter().skip(folded) {
                state.to_mut().apply_stamped(event, &Stamp::unstored(&stamp));
            }
            folded = events.len();
            events.extend(state.on_input(input, time));
        }
        Some(events)
    });
    command?.await.map(drop)
}

/// A new build may work a later deadline out of the same events, and no step would index that.
async fn keep_if_later<P: Process>(instance: &Instance<'_, P>, event: Event<'_>) -> Result<()> {
    let Host { store, deadlines, .. } = instance.host;
    let woken = instance.cursor().await?.woken;
    if decode(event)?.all(|DeadlinePassed { at }| woken == Some(at)) {
        return Ok(());
    }
    let loaded = store.aggregate::<P>().load(instance.id).await?;
    let later = loaded.and_then(|it| it.state.deadline()).filter(|at| *at > event.recorded_at());
    let change = Deadline { stream: event.stream(), from: None, to: later, cause: event };
    deadlines.change(change).await
}

/// What the reactor has yet to deliver, which leaves out the events from before its start and
/// those that an operator has skipped or discarded.
struct Outstanding<'a> {
    host: &'a Host,
    orders: Registration,
    ledger: Ledger,
}

impl<'a> Outstanding<'a> {
    async fn load(host: &'a Host) -> Result<Self> {
        let orders = Registration::load(&host.store, &host.name).await?.value;
        Ok(Self { host, orders, ledger: Ledger::load(&host.store, &host.name).await?.value })
    }

    /// Holds are read after the ledger, so an event that is parked meanwhile is seen in one of them.
    async fn has(&self, event: Event<'_>) -> Result<bool> {
        let position = event.position();
        if self.orders.skips(event) {
            return Ok(false);
        }
        if position > self.ledger.through.position || self.ledger.pending.contains(&position) {
            return Ok(true);
        }
        let key = cells::key::<Hold>(&self.host.name, event.stream());
        let hold = cells::get::<Hold>(&self.host.store, &key).await?.map(|kept| kept.value);
        Ok(hold.is_some_and(|hold| match hold.resume_after {
            Some(handled) => position > handled,
            None => position >= hold.parked.event.position,
        }))
    }
}
