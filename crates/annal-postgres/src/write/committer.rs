//! Getting a group or a replica into the log: correcting guesses, and outliving connections.

use std::sync::Arc;

use annal_core::{Append, Checkpoint, Conflict, Error, Read, Replica, Result, Timestamp};
use foldhash::{HashMap, HashSet};

use super::{
    knowledge::Knowledge,
    plan::{Answer, Corrections, Plan},
    request::{Entry, Reply, Request, Verdict},
};
use crate::{
    connect::Connection,
    database::{Database, Patience},
    fault::{Fault, Outcome},
    read,
    term::Term,
};

/// After this many wrong plans the writer keeps its turn between round trips, and so must succeed.
const HOPEFUL_TRIES: usize = 2;

pub(super) struct Committer {
    database: Arc<Database>,
    connection: Option<Connection>,
    knowledge: Knowledge,
}

impl Committer {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database, connection: None, knowledge: Knowledge::default() }
    }

    pub fn head(&self) -> Checkpoint {
        self.knowledge.head
    }

    pub async fn append(&mut self, chains: &[Vec<Append>]) -> Result<Vec<Vec<Answer>>> {
        let mut patience = self.database.patience();
        let (mut corrections, mut tries) = (Corrections::default(), 0);
        loop {
            let plan = Plan::new(chains, &self.knowledge, &corrections);
            tries += 1;
            let keeps_turn = tries > HOPEFUL_TRIES;
            let Some(reply) = self.send(&plan.request, keeps_turn, &mut patience).await? else {
                continue;
            };
            match reply.verdict {
                Verdict::Applied(now) => return Ok(plan.answers(&reply, now)),
                Verdict::Moved => {}
                Verdict::OtherHistory => corrections = Corrections::default(),
                Verdict::Mistaken { versions, passed, unseen } => {
                    let Request { versions: asked, seen, .. } = &plan.request;
                    corrections.versions.extend(asked.iter().map(|&(name, _)| name).zip(versions));
                    let unseen = unseen.into_iter().filter_map(|index| {
                        Some((*plan.seers.get(index)?, Conflict::History(*seen.get(index)?)))
                    });
                    corrections.conflicts.extend(unseen);
                    if let Err(fault) = self.look_into(&plan, &passed, &mut corrections).await {
                        self.recover(fault, &mut patience).await?;
                    }
                }
            }
        }
    }

    /// Finds out what it means that these of the watched terms have been written.
    async fn look_into<'a>(
        &mut self,
        plan: &Plan<'a>,
        passed: &[usize],
        corrections: &mut Corrections<'a>,
    ) -> Outcome<()> {
        let (database, head) = (self.database.clone(), self.head());
        let mut done = HashSet::default();
        for &index in passed {
            let Some(&(term, bound)) = plan.request.watched.get(index) else { continue };
            let Some(&Some((place, query, after))) = plan.watchers.get(index) else {
                corrections.used.extend(term);
                continue;
            };
            if done.insert(place) {
                let read =
                    Read { after: bound, before: head.position + 1, ..Read::new(query.clone()) };
                let connection = self.connection().await?;
                let first = read::first(connection, &database.schema, read);
                match database.connector.watchdog(connection).guard(first).await? {
                    Some(first) => {
                        let conflict = Conflict::Query { after, position: first.position };
                        corrections.conflicts.insert(place, conflict);
                    }
                    None => _ = corrections.clear_through.insert(place, head.position),
                }
            }
        }
        Ok(())
    }

    pub async fn replicate(&mut self, replica: &Replica) -> Result<Checkpoint> {
        let mut patience = self.database.patience();
        let pinned = || {
            let mut request = Request::new(replica.after);
            (request.is_pinned, request.keeps_times) = (true, true);
            request
        };
        let elsewhere = || Err(Conflict::History(replica.after).into());
        // The replica may be from another history, which must not pass for one that is known.
        self.knowledge = Knowledge::default();

        let (mut question, mut versions) = (pinned(), HashMap::default());
        for event in &replica.events {
            let stream = event.given.stream.as_str();
            if versions.insert(stream, 0).is_none() {
                question.versions.push((stream, 0));
            }
            question.watched.extend(event.key.iter().map(|key| (Some(Term::Key(&key.key)), 0)));
        }
        let reply = self.send_until_answered(&mut question, &mut patience).await?;
        let mut used = HashSet::default();
        match reply.verdict {
            Verdict::Applied(_) => {}
            Verdict::Moved | Verdict::OtherHistory => return elsewhere(),
            Verdict::Mistaken { versions: actual, passed, .. } => {
                versions.extend(question.versions.iter().map(|&(name, _)| name).zip(actual));
                used.extend(passed.into_iter().filter_map(|index| question.watched.get(index)?.0));
            }
        }
        replica.check(reply.head_time.unwrap_or(Timestamp::MIN))?;

        let mut request = pinned();
        for event in &replica.events {
            let (given, key) = (&event.given, event.key.as_ref());
            let current = versions.insert(&given.stream, event.version).unwrap_or(0);
            event
                .check_follows(current, key.is_some_and(|key| !used.insert(Term::Key(&key.key))))?;
            request.push(Entry { given, key, header: event.header() });
        }
        match self.send_until_answered(&mut request, &mut patience).await?.verdict {
            Verdict::Applied(_) => Ok(self.head()),
            _ => elsewhere(),
        }
    }

    async fn send_until_answered(
        &mut self,
        request: &mut Request<'_>,
        patience: &mut Patience,
    ) -> Result<Reply> {
        loop {
            match self.send(request, false, patience).await? {
                Some(reply) => return Ok(reply),
                None => request.renew(),
            }
        }
    }

    /// `None` if the request was lost on its way, and is sure never to be applied.
    async fn send(
        &mut self,
        request: &Request<'_>,
        keeps_turn: bool,
        patience: &mut Patience,
    ) -> Result<Option<Reply>> {
        let database = self.database.clone();
        let connection = match self.connection().await {
            Ok(connection) => connection,
            Err(fault) => return Ok(self.recover(fault, patience).await.map(|()| None)?),
        };
        let watchdog = database.connector.watchdog(connection);
        let exchange = async {
            if keeps_turn {
                connection.begin().await?;
            }
            let reply = request.send(connection, &database.schema).await?;
            if let Verdict::Applied(_) = reply.verdict {
                connection.commit().await?;
            }
            Ok(reply)
        };
        let reply = match watchdog.guard(exchange).await {
            Ok(reply) => reply,
            Err(fault @ Fault::Passing(_)) if !request.entries.is_empty() => {
                match self.settle(request, fault, patience).await? {
                    Some(reply) => reply,
                    None => return Ok(None),
                }
            }
            Err(fault) => return Ok(self.recover(fault, patience).await.map(|()| None)?),
        };

        if let Verdict::OtherHistory = reply.verdict {
            self.knowledge = Knowledge::default();
        }
        self.knowledge.observe(reply.head);
        if let Verdict::Applied(_) = reply.verdict {
            let events = request.entries.iter().zip(reply.head.position + 1..);
            self.knowledge.record(events.map(|(Entry { given, header, .. }, position)| {
                (given.stream.as_str(), header.version, Checkpoint { position, mark: header.mark })
            }));
        }
        Ok(Some(reply))
    }

    async fn settle(
        &mut self,
        request: &Request<'_>,
        mut fault: Fault,
        patience: &mut Patience,
    ) -> Result<Option<Reply>> {
        let database = self.database.clone();
        // Giving up is left to the tries below, each of which is a way to learn the outcome.
        let is_last_try = self.recover(fault, patience).await.map_err(Error::from).err();
        loop {
            let attempt = async {
                let connection = self.connection().await?;
                let watchdog = database.connector.watchdog(connection);
                watchdog.guard(request.settle(connection, &database.schema)).await
            };
            match attempt.await {
                Ok(None) => return is_last_try.map_or(Ok(None), Err),
                Ok(reply) => return Ok(reply),
                Err(next) => fault = next,
            }
            let unknown = |fault| Error::outcome_unknown(Error::from(fault));
            self.recover(fault, patience).await.map_err(unknown)?;
        }
    }

    async fn connection(&mut self) -> Outcome<&mut Connection> {
        let connection = match self.connection.take().filter(|kept| !kept.is_closed()) {
            Some(kept) => kept,
            None => self.database.connector.connect().await?,
        };
        Ok(self.connection.insert(connection))
    }

    /// Lets the connection go, and with it any turn that it holds.
    async fn recover(&mut self, fault: Fault, patience: &mut Patience) -> Outcome<()> {
        self.connection = None;
        self.database.distrust(&fault);
        patience.bear(fault).await
    }
}
