//! The index's upkeep, off the commit path: full tails become runs, and runs are merged so that a
//! look-up visits only a few.

use std::sync::Arc;

use annal_core::Error;

use crate::{
    engine::Engine,
    fault::Outcome,
    index::{Part, Run},
};

const MERGED_RUNS: std::ops::RangeInclusive<usize> = 4..=16;

type Proceed<'a> = dyn FnMut(u64) -> Outcome<()> + 'a;

impl Engine {
    /// Does all that is due. `proceed` is asked now and then during a merge of so many events, and
    /// an error from it abandons the merge.
    pub fn tend_index(&self, proceed: &mut Proceed<'_>) -> Outcome<()> {
        self.tend_from(1, u64::MAX, proceed)
    }

    fn tend_from(&self, from: u64, most_events: u64, proceed: &mut Proceed<'_>) -> Outcome<()> {
        while self.flush_oldest_tail()? || self.merge_runs(from, most_events, proceed)? {}
        Ok(())
    }

    /// Says whether there was a full tail.
    pub fn flush_oldest_tail(&self) -> Outcome<bool> {
        self.healing(|snapshot| {
            let full =
                snapshot.index.parts.array_windows().find(|[part, _]| part.as_run().is_none());
            let Some([part @ Part::Tail(_, tail), next]) = full else { return Ok(false) };
            let last = snapshot.checkpoint_at(next.first() - 1)?;
            let run = self.builder.flush(&tail.read(), last)?;
            self.replace(std::slice::from_ref(part), &[Arc::new(run)]);
            Ok(true)
        })
    }

    fn merge_runs(&self, from: u64, most_events: u64, proceed: &mut Proceed<'_>) -> Outcome<bool> {
        self.healing(|snapshot| {
            let parts = snapshot.index.parts.iter().skip_while(|part| part.first() < from);
            let runs: Vec<_> = parts.map_while(Part::as_run).cloned().collect();
            let Some(chosen) = choose(&runs, self.builder.tuning.run_terms, most_events) else {
                return Ok(false);
            };
            let events: u64 = chosen.iter().map(|run| run.events()).sum();
            let newer = runs.last().map_or(u64::MAX, |run| run.last().position + 1);
            // A long merge pauses for the work that has come up since it began. That is at most
            // half its size, which bounds the depth and the memory.
            let mut pause = || -> Outcome<()> {
                proceed(events)?;
                // Damage that could not be healed there is not this merge's to heal.
                self.tend_from(newer, events / 2, proceed)
                    .map_err(|fault| Error::from(fault).into())
            };
            let merged = self.builder.merge(chosen, &mut pause)?;
            let old: Vec<_> = chosen.iter().cloned().map(Part::Run).collect();
            self.replace(&old, &[Arc::new(merged)]);
            Ok(true)
        })
    }
}

/// The first row of runs whose oldest is at most a third of the whole. A merge then about triples
/// the run that an event is in, so an event is rewritten a logarithmic number of times.
fn choose(runs: &[Arc<Run>], most_terms: u64, most_events: u64) -> Option<&[Arc<Run>]> {
    (0..runs.len()).find_map(|start| {
        let (mut terms, mut events) = (0, 0);
        let fitting = runs.iter().skip(start).take(*MERGED_RUNS.end()).take_while(|run| {
            (terms, events) = (terms + run.terms(), events + run.events());
            terms <= most_terms && events <= most_events
        });
        let row = runs.get(start..start + fitting.count())?;
        let events: u64 = row.iter().map(|run| run.events()).sum();
        let is_due = MERGED_RUNS.contains(&row.len()) && row.first()?.events() * 3 <= events;
        is_due.then_some(row)
    })
}
