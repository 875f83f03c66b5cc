//! What becomes of reactors' progress in a store whose log is shorter than the one it was made
//! in, or is numbered anew. Both functions give notices for the operator, and the cells to write.

use annal_core::{CellGuard, CellWrite, Checkpoint, Result};

use super::ledger::{Hold, Ledger, RESET_ADVICE};
use crate::{
    ConsumerKind, Store,
    consumer::{Grant, Registration, cells},
};

type Changes = (Vec<String>, Vec<CellWrite>);

/// Whether a cell says which process runs a consumer, which means nothing in another store.
pub(crate) fn is_lease(key: &str) -> bool {
    key.starts_with(&cells::table::<Grant>())
}

/// What the keys of all holds begin with.
pub(crate) fn holds() -> String {
    cells::table::<Hold>()
}

/// Forgets what consumers did after `end`, in a log that went on to `head`.
pub(crate) async fn rewind(store: &Store, end: Checkpoint, head: Checkpoint) -> Result<Changes> {
    let (mut notices, mut writes) = Changes::default();
    if end == head {
        return Ok((notices, writes));
    }
    for mut orders in registered(store).await? {
        let skips = orders.value.skips.len();
        orders.value.skips.retain(|skip| skip.event.position <= end.position);
        if orders.value.skips.len() < skips {
            writes.push(cells::set(&orders.key, &orders.value, CellGuard::Any)?);
        }
        let name = &orders.value.name;
        let Some(mut ledger) = Ledger::find(store, name).await?.map(|kept| kept.value) else {
            continue;
        };
        // One that is past the head was already lost in another history, and stays stopped.
        if !(end.position + 1..=head.position).contains(&ledger.through.position) {
            continue;
        }
        if orders.value.kind == ConsumerKind::Process {
            // Its decisions were cut off with the log, so going on would leave instances hanging.
            notices.push(format!(
                "{name:?} had reached position {}, and has lost what it decided after {}, so it will not run; {RESET_ADVICE}",
                ledger.through.position, end.position
            ));
            continue;
        }
        notices.push(format!(
            "{name:?} had reached position {}; it goes on from {}, and what it did is not undone",
            ledger.through.position, end.position
        ));
        ledger.through = end;
        ledger.position = ledger.position.min(end.position);
        ledger.pending.retain(|&position| position <= end.position);
        writes.push(ledger.write(name, CellGuard::Any)?);
        for mut hold in Hold::all(store, name).await? {
            if hold.value.parked.event.position > end.position {
                writes.push(hold.deletion());
            } else if hold.value.resume_after > Some(end.position) {
                hold.value.resume_after = Some(end.position);
                writes.push(cells::set(&hold.key, &hold.value, CellGuard::Any)?);
            }
        }
    }
    Ok((notices, writes))
}

/// Moves each reactor that was at rest to the `place` in the new log of where it had come to.
/// Any other keeps its checkpoint, which this log does not hold, and so it stops and says why.
pub(crate) async fn translate<F: Future<Output = Result<Option<Checkpoint>>>>(
    store: &Store,
    place: impl Fn(Checkpoint) -> F,
) -> Result<Changes> {
    let (mut notices, mut writes) = Changes::default();
    for orders in registered(store).await? {
        let name = &orders.value.name;
        let Some(ledger) = Ledger::find(store, name).await? else { continue };
        let is_at_rest =
            ledger.value.pending.is_empty() && Hold::all(store, name).await?.is_empty();
        match place(ledger.value.through).await? {
            Some(through) if is_at_rest => {
                writes.push(Ledger::at(through).write(name, CellGuard::Any)?);
            }
            _ => notices.push(format!(
                "{name:?} has events parked or under way, or is stopped, so it will not run; {RESET_ADVICE}"
            )),
        }
    }
    Ok((notices, writes))
}

async fn registered(store: &Store) -> Result<Vec<cells::Kept<Registration>>> {
    cells::list(store, &cells::table::<Registration>()).await
}
