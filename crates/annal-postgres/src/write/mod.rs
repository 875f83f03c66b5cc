//! The queue of a process's appends, and the task that commits them in groups.
//!
//! Appends are decided here, in Rust, and the server is sent the events with all that the decisions
//! assumed. It takes its turn, checks the assumptions, and numbers the events from the head, in one
//! statement. If an assumption was wrong it writes nothing, and the group is decided again.

mod committer;
mod knowledge;
mod pace;
mod plan;
mod request;
mod shortcut;

use std::{sync::Arc, time::Instant};

use annal_core::{Append, Checkpoint, Cut, Error, NewEvent, Receipt, Replica, Result};
use tokio::sync::{mpsc, oneshot};

use self::{committer::Committer, pace::Pace, plan::Answer};
use crate::{
    database::Database,
    follow::{Head, closed},
    read,
    term::Term,
};

const WAITING_CHAINS: usize = 4096;
/// Other processes wait while a group is written, so it stops growing at either of these.
const GROUP_EVENTS: usize = 4096;
const GROUP_BYTES: usize = 4 << 20;

/// The answers, and the chain to make sense of them with.
type ChainReply = oneshot::Sender<(Vec<Answer>, Vec<Append>)>;

enum Job {
    Chain(Vec<Append>, ChainReply),
    Replica(Replica, oneshot::Sender<Result<Checkpoint>>),
    Close,
}

pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    database: Arc<Database>,
}

impl Writer {
    /// `head` is closed when the last append has been answered.
    pub fn start(database: Arc<Database>, head: Arc<Head>) -> Self {
        let (jobs, queue) = mpsc::channel(WAITING_CHAINS);
        let (committer, pace) = (Committer::new(database.clone()), Pace::default());
        tokio::spawn(Task { queue, committer, head, pace, most_chains: usize::MAX }.run());
        Self { jobs, database }
    }

    pub async fn append_chain(&self, mut chain: Vec<Append>) -> Vec<Result<Receipt>> {
        let cut = Cut::at_first_invalid(&mut chain);
        let mut receipts = Vec::with_capacity(chain.len());
        if !chain.is_empty() {
            let (answers, chain) = match self.ask(|reply| Job::Chain(chain, reply)).await {
                Ok(answered) => answered,
                Err(error) => return vec![Err(error)],
            };
            for (answer, append) in answers.into_iter().zip(&chain) {
                receipts.push(match answer {
                    Answer::Given(receipt) => receipt,
                    repeated => Box::pin(self.look_up(repeated, append)).await,
                });
            }
        }
        cut.complete(receipts)
    }

    async fn look_up(&self, answer: Answer, append: &Append) -> Result<Receipt> {
        let schema = &self.database.schema;
        let earlier = |term| {
            self.database
                .retrying(move |lease| async move { read::append_with(&lease, schema, term).await })
        };
        match (&answer, &append.key) {
            (Answer::UsedKey, Some(key)) => key.answer(&earlier(Term::Key(&key.key)).await?),
            (Answer::UsedId(id, index), _) if let Some(event) = append.events.get(*index) => {
                append.answer_known_id(*id, &earlier(Term::Id(id, &event.stream)).await?)
            }
            _ => Err(Error::unavailable("a repeated append has neither key nor id")),
        }
    }

    pub async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        self.ask(|reply| Job::Replica(replica, reply)).await?
    }

    async fn ask<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| Error::outcome_unknown("the store's runtime was shut down"))
    }

    pub async fn close(&self) {
        // It fails only if the queue is closed already.
        _ = self.jobs.send(Job::Close).await;
    }
}

struct Task {
    queue: mpsc::Receiver<Job>,
    committer: Committer,
    head: Arc<Head>,
    pace: Pace,
    /// For the next group.
    most_chains: usize,
}

impl Task {
    async fn run(mut self) {
        let mut next = None;
        while let Some(job) = match next.take() {
            Some(job) => Some(job),
            None => self.queue.recv().await,
        } {
            match job {
                Job::Chain(chain, reply) => next = self.commit_group(chain, reply).await,
                Job::Replica(replica, reply) => {
                    let answer = self.committer.replicate(&replica).await;
                    self.head.written(self.committer.head());
                    _ = reply.send(answer);
                }
                Job::Close => self.queue.close(),
            }
        }
    }

    /// Commits a chain with those that wait behind it. Gives the job that ended the group, if any.
    async fn commit_group(&mut self, chain: Vec<Append>, reply: ChainReply) -> Option<Job> {
        let (mut chains, mut replies) = (Vec::new(), Vec::new());
        let (mut events, mut bytes, started) = (0, 0, Instant::now());
        let most_chains = std::mem::replace(&mut self.most_chains, usize::MAX);
        let mut next = Some(Job::Chain(chain, reply));
        while events < GROUP_EVENTS
            && bytes < GROUP_BYTES
            && chains.len() < most_chains
            && let Some(Job::Chain(chain, reply)) =
                next.take_if(|job| matches!(job, Job::Chain(..)))
        {
            events += chain.iter().map(|append| append.events.len().max(1)).sum::<usize>();
            bytes +=
                chain.iter().flat_map(|it| &it.events).map(NewEvent::size_bytes).sum::<usize>();
            chains.push(chain);
            replies.push(reply);
            next = self.queue.try_recv().ok();
        }

        let answers = self.committer.append(&chains).await.unwrap_or_else(|error| {
            chains.iter().map(|_| vec![Answer::Given(Err(error.clone()))]).collect()
        });
        self.head.written(self.committer.head());
        let count = chains.len();
        let is_crowd = count > 1 || next.is_some() || !self.queue.is_empty();
        for (reply, answered) in replies.into_iter().zip(answers.into_iter().zip(chains)) {
            // The caller may have gone.
            _ = reply.send(answered);
        }
        let is_other_half_ready = self.pace.is_split && (next.is_some() || !self.queue.is_empty());
        if is_crowd && !is_other_half_ready {
            // Lets those just answered send their next appends in time for the next group.
            tokio::task::yield_now().await;
        }
        if is_crowd {
            self.pace.note(count, started.elapsed());
        }
        if is_crowd && self.pace.is_split && !self.queue.is_empty() {
            let callers = self.queue.len() + if is_other_half_ready { count } else { 0 };
            self.most_chains = callers / 2 + 1;
        }
        next
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.head.close();
    }
}
