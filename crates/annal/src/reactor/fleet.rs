//! The tasks that carry a relay's batches.
//!
//! Where each batch is one event, a task and a report for each cost a third as much as sending it.
//! So such events wait in a line, a task takes one after another, and successes are collected in bulk.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::{JoinError, JoinSet},
    time::sleep,
};
use tracing::Instrument;

use super::{
    courier::{Courier, Outcome, Tries},
    relay::{Convoy, Pace},
    window::Window,
};

const LINE_EVENTS: usize = 256;
/// The longest that a success waits to be collected.
const COLLECT_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Fleet {
    tasks: JoinSet<()>,
    depot: Arc<Depot>,
}

#[derive(Default)]
struct Depot {
    line: Mutex<VecDeque<Convoy>>,
    outcomes: Mutex<Vec<(String, Outcome)>>,
    wants_attention: Notify,
}

impl Fleet {
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    /// What cannot go at once is left in the window, so that batches grow with the load.
    pub fn send(&mut self, courier: &Arc<Courier>, window: &mut Window, pace: Pace) {
        while self.tasks.len() < courier.reactor.concurrency {
            let lined_up = self.depot.line.lock().pop_front();
            let Some(first) = lined_up.or_else(|| window.take_convoy(pace)) else { return };
            self.tasks.spawn(self.depot.clone().carry(courier.clone(), first).in_current_span());
        }
        if pace.batch_events == 1 {
            let room = LINE_EVENTS.saturating_sub(self.depot.line.lock().len());
            let more: Vec<_> = (0..room).map_while(|_| window.take_convoy(pace)).collect();
            self.depot.line.lock().extend(more);
        }
    }

    /// Waits until it is time to [collect](Self::collect).
    pub async fn until_due(&mut self) -> Result<(), JoinError> {
        tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next() => ended?,
            () = self.depot.wants_attention.notified() => {}
            () = sleep(COLLECT_INTERVAL) => {}
        }
        while self.tasks.try_join_next().transpose()?.is_some() {}
        Ok(())
    }

    /// How each lane has fared since the last call.
    pub fn collect(&self) -> Vec<(String, Outcome)> {
        mem::take(&mut self.depot.outcomes.lock())
    }
}

impl Depot {
    async fn carry(self: Arc<Self>, courier: Arc<Courier>, mut convoy: Convoy) {
        let Some(first) = convoy.events.first() else { return };
        let mut place = courier.recipient.line_up(first);
        loop {
            let outcomes = courier.carry(&mut *place, convoy, Tries::FIRST).await;
            let has_failure = outcomes.iter().any(|(_, it)| !matches!(it, Outcome::Handled(_)));
            self.outcomes.lock().extend(outcomes);
            let mut line = self.line.lock();
            let Some(next) = line.pop_front() else { return };
            if has_failure || line.len() < LINE_EVENTS / 2 {
                self.wants_attention.notify_one();
            }
            convoy = next;
        }
    }
}
