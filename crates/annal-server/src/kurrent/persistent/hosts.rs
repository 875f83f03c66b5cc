//! Starting and stopping the groups that run on this server.

use std::collections::HashMap;

use annal::{Result, Start};
use futures_util::future::join_all;
use tokio::{
    sync::{Mutex, MutexGuard, mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Found,
    host::{Host, Message},
    name::Name,
};
use crate::{kurrent::wire, service::Service};

const INBOX_MESSAGES: usize = 64;

/// The groups that run here. Whoever makes, changes or joins one holds the lock.
#[derive(Default)]
pub(crate) struct Hosts(Mutex<Running>);

#[derive(Default)]
pub(crate) struct Running(HashMap<String, Handle>);

struct Handle {
    inbox: mpsc::Sender<Message>,
    revision: u64,
    task: JoinHandle<()>,
    stop: DropGuard,
}

impl Handle {
    async fn stop(self) {
        drop(self.stop);
        _ = self.task.await;
    }
}

impl Hosts {
    pub async fn lock(&self) -> MutexGuard<'_, Running> {
        self.0.lock().await
    }

    pub(super) async fn consumers(&self, name: &Name) -> Vec<wire::ConsumerInfo> {
        let inbox = self.lock().await.0.get(&name.consumer()).map(|handle| handle.inbox.clone());
        let (answer, answered) = oneshot::channel();
        let Some(inbox) = inbox else { return Vec::new() };
        _ = inbox.send(Message::Describe(answer)).await;
        answered.await.unwrap_or_default()
    }
}

impl Running {
    /// Where to reach the group's task, which is started if need be.
    pub(super) async fn inbox(
        &mut self,
        service: &Service,
        found: &Found,
    ) -> Result<mpsc::Sender<Message>> {
        let Found { definition, revision, status } = found;
        let is_current = |it: &&Handle| it.revision == *revision && !it.inbox.is_closed();
        if let Some(handle) = self.0.get(&status.name).filter(is_current) {
            return Ok(handle.inbox.clone());
        }
        self.stop(&definition.name).await;
        self.0.retain(|_, handle| !handle.task.is_finished());
        let group = definition.start(&service.store, status.query.clone(), Start::Now).await?;
        let ((inbox, messages), stop) = (mpsc::channel(INBOX_MESSAGES), CancellationToken::new());
        let host = Host::new(service, definition.clone(), *revision);
        let task = tokio::spawn(host.run(group, messages, stop.clone()));
        let handle =
            Handle { inbox: inbox.clone(), revision: *revision, task, stop: stop.drop_guard() };
        self.0.insert(status.name.clone(), handle);
        Ok(inbox)
    }

    pub(super) async fn stop(&mut self, name: &Name) {
        if let Some(handle) = self.0.remove(&name.consumer()) {
            handle.stop().await;
        }
    }

    pub async fn stop_all(&mut self) {
        join_all(self.0.drain().map(|(_, handle)| handle.stop())).await;
    }
}
