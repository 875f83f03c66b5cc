//! The application's hold on a running consumer.

use std::{fmt, sync::Arc, time::Duration};

use annal_core::{Error, Problem, Result};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use super::{Failure, Registration, Remedy, Session, Work, runner::Runner, session::Progress};
use crate::{Store, personal::Reach};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_NUDGE: Duration = Duration::from_millis(2);
const SLOWEST_NUDGE: Duration = Duration::from_millis(50);

/// A running projection, reactor or consumer group. Clones share it, and it stops when the last
/// is dropped.
#[derive(Clone)]
#[must_use = "a consumer stops when its last handle is dropped"]
pub struct Consumer {
    shared: Arc<Shared>,
    timeout: Duration,
}

impl fmt::Debug for Consumer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Consumer").field("name", &self.name()).finish_non_exhaustive()
    }
}

struct Shared {
    store: Store,
    reach: Option<Arc<Reach>>,
    name: String,
    progress: watch::Receiver<Progress>,
    shutdown: Arc<watch::Sender<bool>>,
    nudge: Arc<Notify>,
}

impl Consumer {
    /// Runs a consumer that is registered.
    pub(crate) async fn spawn(store: &Store, name: &str, work: Arc<dyn Work>) -> Result<Self> {
        let session = Session { scope: work.scope(), ..Session::detached(store, name).await? };
        // No handle may exist while rows from another history could still answer. Any other
        // failure is met again by the runner, which reports it.
        if let Err(failure) = work.observe(&session).await
            && failure.remedy != Remedy::Stop
        {
            return Err(Error::unavailable(failure));
        }
        let (shutdown, wanted) = watch::channel(false);
        let (progress, nudge) = (session.progress.subscribe(), Arc::new(Notify::new()));
        let shutdown = Arc::new(shutdown);
        store.roster().add(name, session.orders.value.kind, &shutdown, progress.clone());
        let reach = work.reach();
        let runner = Runner {
            work,
            session,
            shutdown: wanted,
            nudge: nudge.clone(),
            lease: None,
            attempts: 0,
        };
        tokio::spawn(runner.run().instrument(tracing::info_span!(parent: None, "consumer", name)));
        let shared = Shared {
            store: store.clone(),
            reach,
            name: name.to_owned(),
            progress,
            shutdown,
            nudge,
        };
        Ok(Self { shared: Arc::new(shared), timeout: DEFAULT_TIMEOUT })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The position up to which it has handled, or parked, every event.
    pub fn position(&self) -> u64 {
        self.shared.progress.borrow().report.position
    }

    /// A handle whose waits end after `timeout`, in place of ten seconds.
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Waits until it has passed `position`, whichever process runs it.
    ///
    /// The error is [`Error::Behind`] after the time-out, and at once if it is paused or stopped.
    pub async fn wait_for(&self, position: u64) -> Result<()> {
        let has_passed = |progress: &Progress| {
            progress.report.position >= position && (position == 0 || !progress.has_former_query)
        };
        let Err(cause) = self.wait_in_time(has_passed).await else { return Ok(()) };
        match self.store().head().await {
            Ok(head) if head.position < position => {
                let message = format!("{position} is past the log's end at {}", head.position);
                Err(Error::problem(Problem::NotFound, "position", message))
            }
            _ => Err(self.behind(position, cause)),
        }
    }

    /// What a read model's query begins with: [`Self::wait_for`] `position`, and also for every
    /// erasure that reaches its rows.
    pub(crate) async fn wait_to_answer(&self, position: u64) -> Result<()> {
        let Some(reach) = &self.shared.reach else { return self.wait_for(position).await };
        self.wait_for(position).await?;
        let erasure = reach.look(self.store(), None).await?;
        // Another query's rows may hold the data of any subject.
        let needed = |progress: &Progress| match progress.has_own_query {
            true => erasure,
            false => reach.newest(),
        };
        let waited = self.wait_in_time(|progress| progress.report.position >= needed(progress));
        waited.await.map_err(|cause| {
            let erasure = needed(&self.shared.progress.borrow());
            let name = self.name();
            Error::unavailable(format!(
                "{name:?} has yet to erase what was forgotten at position {erasure}: {cause}"
            ))
        })
    }

    /// A hand-written query of a read model. It waits for `position` and for every erasure that
    /// reaches the rows, and then calls `read`, which gives the position of the checkpoint that its
    /// answer reflects, or `None` if there are no rows. While the sink holds less than was stored
    /// in it, this reads again until the time-out.
    pub async fn answer<T, F: Future<Output = Result<Option<(u64, T)>>>>(
        &self,
        position: u64,
        read: impl Fn() -> F,
    ) -> Result<T> {
        let known = || {
            let progress = self.shared.progress.borrow();
            (progress.stored, progress.setbacks)
        };
        let mut missed_at = None;
        loop {
            let (_, setbacks_before) = known();
            self.wait_to_answer(position).await?;
            let (stored, setbacks) = known();
            match read().await? {
                Some((reached, answer)) if reached >= stored && setbacks == setbacks_before => {
                    return Ok(answer);
                }
                _ => self.wait_until_built().await?,
            }
            let missed_for = missed_at.get_or_insert_with(Instant::now).elapsed();
            if missed_for >= self.timeout {
                let name = self.name();
                let message = format!("{name:?} is not built: its sink lacks what was stored");
                return Err(Error::unavailable(message));
            }
            sleep(missed_for.min(SLOWEST_NUDGE)).await;
        }
    }

    /// Waits, for as long as it takes, until it has handled all that the log holds now, and has
    /// finished any rebuild. It is an error if the consumer is paused or stops.
    pub async fn catch_up(&self) -> Result<()> {
        let orders = Registration::load(self.store(), self.name()).await?.revision;
        let head = self.store().head().await?.position;
        let verdict = |progress: &Progress| {
            let Progress { report, settled, .. } = progress;
            if settled.is_some_and(|(obeyed, position)| obeyed >= orders && position >= head) {
                return Some(Ok(()));
            }
            let rebuild_failure = report.failure.as_ref().filter(|_| report.gave_up);
            let rebuild_failure = rebuild_failure.filter(|_| report.rebuilt_to.is_some());
            let cause =
                rebuild_failure.map(|failure| format!("its rebuild has stopped: {failure}"));
            progress.halt_under(orders).or(cause.filter(|_| report.orders >= orders)).map(Err)
        };
        self.wait(verdict).await.map_err(|cause| self.behind(head, cause))
    }

    /// Waits until all of `consumers` have caught up and none has added to the log in doing so.
    /// While something else keeps appending, it does not end.
    pub async fn until_idle(consumers: &[&Self]) -> Result<()> {
        let Some(store) = consumers.first().map(|first| first.store()) else { return Ok(()) };
        loop {
            let head = store.head().await?;
            for consumer in consumers {
                consumer.catch_up().await?;
            }
            if store.head().await? == head {
                return Ok(());
            }
        }
    }

    /// Waits until it has given up in this process, and says why. `None` once it is shut down.
    pub async fn failed(&self) -> Option<Failure> {
        let mut changes = self.changes();
        let progress = changes.wait_for(|progress| progress.report.gave_up).await.ok()?;
        progress.report.failure.clone()
    }

    /// Stops it in this process: the work under way gets ten seconds to finish, progress is saved,
    /// and the lease is given up. A projection still answers queries.
    pub async fn shutdown(&self) {
        self.shared.shutdown.send_replace(true);
        self.changes().wait_for(|_| false).await.ok();
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Progress> {
        self.shared.progress.clone()
    }

    /// The revision of its latest orders if it is halted, and otherwise 0, which costs no read.
    pub(crate) async fn orders_if_halted(&self) -> u64 {
        if self.shared.progress.borrow().halted.is_none() {
            return 0;
        }
        Registration::load(self.store(), self.name()).await.map_or(0, |orders| orders.revision)
    }

    /// Waits until a projection answers from this build's own rows.
    pub(crate) async fn wait_until_built(&self) -> Result<()> {
        self.wait_in_time(|progress| progress.is_current).await.map_err(|cause| {
            Error::unavailable(format!("{:?} is not built yet: {cause}", self.name()))
        })
    }

    async fn wait_in_time(&self, is_done: impl Fn(&Progress) -> bool) -> Result<(), String> {
        if is_done(&self.shared.progress.borrow()) {
            return Ok(());
        }
        let waiting = async {
            let orders = self.orders_if_halted().await;
            let verdict = |progress: &Progress| match is_done(progress) {
                true => Some(Ok(())),
                false => progress.halt_under(orders).map(Err),
            };
            self.wait(verdict).await
        };
        timeout(self.timeout, waiting).await.unwrap_or_else(|_| {
            let report = self.shared.progress.borrow().report.clone();
            let mut cause = format!("after {:?} it is at {}", self.timeout, report.position);
            cause.extend(report.rebuilt_to.map(|position| format!(", and rebuilt to {position}")));
            cause.extend(report.failure.map(|failure| format!(", and failing: {failure}")));
            Err(cause)
        })
    }

    async fn wait(
        &self,
        verdict: impl Fn(&Progress) -> Option<Result<(), String>>,
    ) -> Result<(), String> {
        let mut changes = self.changes();
        let mut interval = FIRST_NUDGE;
        loop {
            let mut answer = None;
            let decided = changes.wait_for(|progress| {
                answer = verdict(progress);
                answer.is_some()
            });
            if timeout(interval, decided).await.is_ok() {
                return answer.unwrap_or_else(|| Err("it was shut down".to_owned()));
            }
            self.shared.nudge.notify_one();
            interval = SLOWEST_NUDGE.min(interval * 2);
        }
    }

    fn behind(&self, position: u64, cause: String) -> Error {
        Error::Behind { consumer: self.name().to_owned(), position, cause }
    }
}
