//! An HTTP/2 connection's streams, run in the connection's own task.
//!
//! They all take the connection's one lock, so tasks of their own gain little from more cores, and
//! lose a quarter of their rate to waking one another.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{
    FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered, task::AtomicWaker,
};
use parking_lot::Mutex;
use tokio::task::{coop::has_budget_remaining, yield_now};

/// So many streams get on with their requests in a round. Their appends are committed and answered
/// before the next ones' are begun, so a busy client reads some answers while others are made.
const ROUND_STREAMS: usize = 32;
/// A client that cancels its calls could have any number waiting. Past this, all go at once.
const MOST_POSTPONED: usize = 1024;
/// How often the connection and its streams may wake each other before other tasks get a turn.
const ROUND_TURNS: usize = 16;

#[derive(Default)]
pub(crate) struct Streams(Arc<Mutex<Round>>);

#[derive(Default)]
struct Round {
    arrived: Vec<BoxFuture<'static, ()>>,
    /// How many more streams may be polled.
    room: usize,
    postponed: VecDeque<Waker>,
}

impl Round {
    fn admits(&mut self, stream: &Waker) -> bool {
        match self.room.checked_sub(1) {
            Some(room) => self.room = room,
            None => {
                self.postponed.push_back(stream.clone());
                return false;
            }
        }
        true
    }

    fn begin(&mut self) {
        let waiting = self.postponed.len();
        self.room = if waiting > MOST_POSTPONED { usize::MAX } else { ROUND_STREAMS };
        self.postponed.drain(..waiting.min(self.room)).for_each(Waker::wake);
    }
}

/// What the connection gives its streams to. Each stream holds one too, hence the weak link.
#[derive(Clone)]
pub(crate) struct Executor(Weak<Mutex<Round>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, stream: F) {
        let (mut stream, link) =
            (AssertUnwindSafe(Box::pin(stream)).catch_unwind(), self.0.clone());
        let in_turn = poll_fn(move |context| match link.upgrade() {
            Some(round) if !round.lock().admits(context.waker()) => Poll::Pending,
            _ => stream.poll_unpin(context).map(drop),
        });
        if let Some(round) = self.0.upgrade() {
            round.lock().arrived.push(in_turn.boxed());
        }
    }
}

impl Streams {
    pub fn executor(&self) -> Executor {
        Executor(Arc::downgrade(&self.0))
    }

    /// Runs the `connection` that has this one's executor. Its streams end with it.
    pub async fn run<T>(self, connection: impl Future<Output = T>) -> T {
        let (mut connection, mut running) = (pin!(connection), FuturesUnordered::new());
        let (alarm, mut is_starved) = (Arc::new(Alarm::default()), false);
        let waker = Waker::from(alarm.clone());
        // Gives `None` if it has more to do, once other tasks have had their turn.
        let mut play_round = |task: &mut Context<'_>| {
            let context = &mut Context::from_waker(&waker);
            alarm.task.register(task.waker());
            // What was woken since the last round is under way, and is not held up.
            self.0.lock().room = usize::MAX;
            for turn in 0..ROUND_TURNS {
                alarm.state.store(Alarm::AWAKE, SeqCst);
                let was_starved = mem::take(&mut is_starved);
                if !was_starved {
                    while let Poll::Ready(Some(())) = running.poll_next_unpin(context) {}
                }
                if !has_budget_remaining() {
                    // The socket needs some of Tokio's budget too, so it goes first next time.
                    is_starved = true;
                    break;
                }
                if turn == 0 {
                    self.0.lock().begin();
                }
                if let Poll::Ready(ended) = connection.as_mut().poll(context) {
                    return Poll::Ready(Some(ended));
                }
                let mut round = self.0.lock();
                let is_quiet = round.arrived.is_empty() && !was_starved;
                running.extend(round.arrived.drain(..));
                if is_quiet && alarm.falls_asleep() {
                    return if round.postponed.is_empty() {
                        Poll::Pending
                    } else {
                        Poll::Ready(None)
                    };
                }
            }
            Poll::Ready(None)
        };
        loop {
            match poll_fn(&mut play_round).await {
                Some(ended) => return ended,
                None => yield_now().await,
            }
        }
    }
}

/// Wakes the task only while it sleeps. For one that wakes itself, Tokio rouses another thread.
#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Alarm {
    const ASLEEP: u8 = 0;
    const AWAKE: u8 = 1;
    const RUNG: u8 = 2;

    fn falls_asleep(&self) -> bool {
        self.state.compare_exchange(Self::AWAKE, Self::ASLEEP, SeqCst, SeqCst).is_ok()
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(Self::RUNG, SeqCst) == Self::ASLEEP {
            self.task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use hyper::rt::Executor as _;
    use tokio::{sync::mpsc, time::timeout};

    use super::*;

    #[tokio::test]
    async fn a_stream_that_panics_or_never_rests_holds_up_neither_the_others_nor_the_connection() {
        let (streams, (done, mut all_done)) = (Streams::default(), mpsc::unbounded_channel());
        let executor = streams.executor();
        let connection = async {
            executor.execute(async { std::panic::resume_unwind(Box::new(())) });
            executor.execute(async {
                loop {
                    tokio::task::coop::consume_budget().await;
                }
            });
            for number in 0..3000 {
                let done = done.clone();
                executor.execute(async move { done.send(number).unwrap() });
            }
            let mut sum = 0;
            for _ in 0..3000 {
                sum += all_done.recv().await.unwrap();
            }
            sum
        };
        let sum = timeout(Duration::from_secs(60), streams.run(connection)).await;
        assert_eq!(sum.unwrap(), (0..3000).sum::<u32>());
    }

    #[tokio::test]
    async fn streams_are_freed_with_their_connection() {
        let (streams, held) = (Streams::default(), Arc::new(()));
        let executor = streams.executor();
        let connection = async {
            for _ in 0..2 {
                yield_now().await;
                for _ in 0..100 {
                    let held = (held.clone(), executor.clone());
                    executor.execute(pending::<()>().map(|()| drop(held)));
                }
            }
        };
        streams.run(connection).await;
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
