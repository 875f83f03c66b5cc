//! The task that runs a group while it has consumers on this server.

use std::time::Duration;

use annal::{Event, Group, Offer, Store, Uuid};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use super::{
    definition::Definition,
    members::{Member, Members},
    outstanding::{Attempt, Outstanding, Verdict, give_back},
};
use crate::{
    groups::stop_unanswered,
    kurrent::{render, wire},
    service::Service,
};

/// How soon a change that another server made is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a group outlasts its last consumer, so that one that comes back finds its retries
/// counted. Consumers on other servers wait this long to take over.
const LINGER_TIME: Duration = Duration::from_secs(15);

pub(super) enum Message {
    /// The answer is whether the group had room.
    Join(Member, oneshot::Sender<bool>),
    Settle {
        member: u64,
        ids: Vec<Uuid>,
        verdict: Verdict,
    },
    Describe(oneshot::Sender<Vec<wire::ConsumerInfo>>),
}

enum Ending {
    Attempt(Attempt),
    Membership(u64),
}

/// Who gets an event.
enum Taker {
    /// The member with this index.
    Member(usize),
    /// It was acknowledged while it waited in line.
    Nobody,
}

pub(super) struct Host {
    store: Store,
    stopping: CancellationToken,
    definition: Definition,
    revision: u64,
    members: Members,
    outstanding: Outstanding,
    /// When it last had a consumer.
    attended_at: Instant,
}

impl Host {
    pub fn new(service: &Service, definition: Definition, revision: u64) -> Self {
        Self {
            store: service.store.clone(),
            stopping: service.stopping.clone(),
            members: Members { strategy: definition.strategy, all: Vec::new(), next: 0 },
            definition,
            revision,
            outstanding: Outstanding::default(),
            attended_at: Instant::now(),
        }
    }

    pub async fn run(
        mut self,
        group: Group,
        mut inbox: mpsc::Receiver<Message>,
        stop: CancellationToken,
    ) {
        let mut endings = FuturesUnordered::new();
        let mut checks = interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let can_take = self.members.have_room() || self.outstanding.has_late_acks();
            // In this order, a consumer's last answers count before its leaving does.
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                _ = checks.tick() => if !self.is_wanted().await { break },
                Some(message) = inbox.recv() => endings.extend(self.receive(message)),
                Some(ending) = endings.next() => self.end(ending),
                offer = group.offer(|event| self.choose(event)), if can_take => {
                    let Some((taker, offer)) = offer else { break };
                    endings.extend(self.hand_out(taker, offer).await);
                }
            }
        }
        // The answers that have arrived spare their events a second delivery.
        inbox.close();
        while let Ok(message) = inbox.try_recv() {
            if let Message::Settle { .. } = message {
                self.receive(message);
            }
        }
        drop(endings);
        self.members.all.clear();
        stop_unanswered(&group, || self.outstanding = Outstanding::default()).await;
    }

    async fn is_wanted(&mut self) -> bool {
        if !self.members.all.is_empty() {
            self.attended_at = Instant::now();
        }
        let stored = Definition::load(&self.store, &self.definition.name).await;
        let has_changed = stored.is_ok_and(|it| it.is_none_or(|(_, at)| at != self.revision));
        !has_changed && self.attended_at.elapsed() < LINGER_TIME
    }

    fn receive(&mut self, message: Message) -> Option<BoxFuture<'static, Ending>> {
        match message {
            Message::Join(member, answer) => {
                let staying = self.members.all.iter().filter(|it| !it.outbox.is_closed()).count();
                let limit = usize::try_from(self.definition.max_consumers).unwrap_or(0);
                let has_room = limit == 0 || staying < limit;
                answer.send(has_room).ok().filter(|()| has_room)?;
                let (id, outbox) = (member.id, member.outbox.clone());
                self.members.all.push(member);
                return Some(
                    async move { outbox.closed().map(|()| Ending::Membership(id)).await }.boxed(),
                );
            }
            Message::Settle { member, ids, verdict } => {
                ids.into_iter().for_each(|id| self.outstanding.settle(member, id, &verdict));
            }
            Message::Describe(answer) => {
                _ = answer.send(self.members.all.iter().map(|it| it.info.clone()).collect());
            }
        }
        None
    }

    fn choose(&self, event: Event<'_>) -> Option<Taker> {
        match self.outstanding.was_handled(event) {
            true => Some(Taker::Nobody),
            false => self.members.choose(event).map(Taker::Member),
        }
    }

    async fn hand_out(&mut self, taker: Taker, offer: Offer) -> Option<BoxFuture<'static, Ending>> {
        let job = offer.take().await?;
        let Taker::Member(index) = taker else {
            self.outstanding.close(job);
            return None;
        };
        let member = self.members.all.get_mut(index)?;
        if member.outbox.try_send((*job).clone()).is_err() {
            give_back(job);
            return None;
        }
        member.info.free_slots -= 1;
        member.info.in_flight += 1;
        member.info.delivered += 1;
        self.members.next = index + 1;
        let (id, ended) = (render::id_in(&self.definition.name.source(), job.event()), job.ended());
        let attempt = self.outstanding.lend(member.id, id, job);
        Some(ended.map(move |()| Ending::Attempt(attempt)).boxed())
    }

    fn end(&mut self, ending: Ending) {
        match ending {
            Ending::Attempt(attempt) => {
                self.outstanding.end(attempt);
                let mut members = self.members.all.iter_mut();
                if let Some(member) = members.find(|it| it.id == attempt.member) {
                    member.info.free_slots += 1;
                    member.info.in_flight -= 1;
                }
            }
            Ending::Membership(id) => {
                self.members.all.retain(|member| member.id != id);
                // Those that the server sent away keep theirs, so that a stop shows as no failure.
                if !self.stopping.is_cancelled() {
                    self.outstanding.recall(id);
                }
            }
        }
    }
}
