//! The consumer groups that this server runs for workers elsewhere.

use std::{collections::HashMap, sync::Arc, time::Duration};

use annal::{ConsumerKind, Error, Group, Job, Mark, Problem, Query, Reactor, Result, Start, Store};
use annal_core::CellGuard;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::Instant};

use crate::versioned;

/// Each holds a window of events in memory.
const GROUPS: usize = 1000;

/// How a group hands its events out. What it reads is kept with every other consumer's.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub attempts: u32,
    pub timeout: Duration,
    pub is_ordered: bool,
}

/// A running group, with the events that are in workers' hands.
pub(crate) struct Hosted {
    pub group: Group,
    pub query: Query,
    settings: Settings,
    lent: parking_lot::Mutex<HashMap<Mark, (Job, Instant)>>,
}

impl Hosted {
    /// Keeps a job until its worker answers, under a name that no other worker can guess.
    pub fn lend(&self, job: Job) -> Result<Mark> {
        let id = Mark(getrandom::u64().map_err(Error::unavailable)?);
        self.lent.lock().insert(id, (job, Instant::now() + self.settings.timeout));
        Ok(id)
    }

    /// The job, unless its time is up.
    pub fn take_back(&self, id: Mark) -> Option<Job> {
        self.lent.lock().remove(&id).filter(|(_, due)| *due > Instant::now()).map(|(job, _)| job)
    }

    fn forget_overdue(&self) {
        let now = Instant::now();
        self.lent.lock().retain(|_, (_, due)| *due > now);
    }

    async fn stop(&self) {
        stop_unanswered(&self.group, || self.lent.lock().clear()).await;
    }
}

/// Stops a group whose workers can answer no more, and so does not wait for them.
pub(crate) async fn stop_unanswered(group: &Group, mut drop_jobs: impl FnMut()) {
    let release = async {
        loop {
            // Once the group knows that it is stopping, a dropped job does not use up an attempt.
            tokio::time::sleep(Duration::from_millis(50)).await;
            drop_jobs();
        }
    };
    tokio::select! {
        biased;
        () = group.shutdown() => {}
        () = release => {}
    }
}

pub(crate) struct Groups {
    store: Store,
    running: Mutex<HashMap<String, Arc<Hosted>>>,
}

impl Groups {
    pub fn new(store: Store) -> Self {
        Self { store, running: Mutex::default() }
    }

    /// Makes a group, or changes one. `start` counts only for a new one.
    pub async fn put(
        &self,
        name: &str,
        query: Query,
        start: Start,
        settings: Settings,
    ) -> Result<()> {
        let mut running = self.running.lock().await;
        match self.store.consumers().status(name).await {
            Err(Error::Invalid { problem: Problem::NotFound, .. }) => {}
            Ok(known)
                if known.kind == ConsumerKind::Group && self.settings(name).await?.is_some() => {}
            other => {
                let message =
                    format!("{:?} names a consumer that an application runs", other?.name);
                return Err(Error::problem(Problem::Reused, "name", message));
            }
        }
        // First, so that a failure in between leaves no group that passes for an application's.
        versioned::set(&self.store, &key(name), &settings, CellGuard::Any).await?;
        self.run(&mut running, name, query, start, settings).await.map(drop)
    }

    /// The group as it is now set up, which another server may have changed. It is started if need be.
    pub async fn get(&self, name: &str) -> Result<Arc<Hosted>> {
        let mut running = self.running.lock().await;
        let missing =
            || Error::problem(Problem::NotFound, "group", format!("none is named {name:?}"));
        let settings = self.settings(name).await?.ok_or_else(missing)?;
        let status = self.store.consumers().status(name).await?;
        // Settings can outlive their group, and an application may have taken the name since.
        if status.kind != ConsumerKind::Group {
            return Err(missing());
        }
        let hosted = self.run(&mut running, name, status.query, Start::Now, settings).await?;
        hosted.forget_overdue();
        Ok(hosted)
    }

    /// The group, if it is running here.
    pub async fn running(&self, name: &str) -> Option<Arc<Hosted>> {
        self.running.lock().await.get(name).cloned()
    }

    /// Forgets any consumer, after stopping it if it is a group that runs here.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let mut running = self.running.lock().await;
        if let Some(hosted) = running.remove(name) {
            hosted.stop().await;
        }
        self.store.consumers().remove(name).await?;
        versioned::delete(&self.store, &key(name), CellGuard::Any).await
    }

    pub async fn stop(&self) {
        let running = std::mem::take(&mut *self.running.lock().await);
        futures_util::future::join_all(running.values().map(|hosted| hosted.stop())).await;
    }

    async fn settings(&self, name: &str) -> Result<Option<Settings>> {
        annal::limits::check_name("group", name)?;
        Ok(versioned::get(&self.store, &key(name)).await?.map(|(settings, _)| settings))
    }

    async fn run(
        &self,
        running: &mut HashMap<String, Arc<Hosted>>,
        name: &str,
        query: Query,
        start: Start,
        settings: Settings,
    ) -> Result<Arc<Hosted>> {
        let is_current =
            |hosted: &&Arc<Hosted>| hosted.settings == settings && hosted.query == query;
        if let Some(hosted) = running.get(name).filter(is_current) {
            return Ok(hosted.clone());
        }
        if let Some(outdated) = running.remove(name) {
            outdated.stop().await;
        }
        annal::limits::check("groups", running.len() + 1, GROUPS, "groups")?;
        let reactor = Reactor::new(name, query.clone(), start)
            .attempts(settings.attempts)
            .timeout(settings.timeout);
        let reactor = if settings.is_ordered { reactor } else { reactor.unordered() };
        let group = reactor.start_group(&self.store).await?;
        let hosted = Arc::new(Hosted { group, query, settings, lent: Default::default() });
        running.insert(name.to_owned(), hosted.clone());
        Ok(hosted)
    }
}

fn key(name: &str) -> String {
    format!("server/groups/{name}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_in_format_1_are_read_whole() {
        let stored = r#"{"attempts":3,"timeout":{"secs":60,"nanos":0},"is_ordered":true}"#;
        let expected = Settings { attempts: 3, timeout: Duration::from_secs(60), is_ordered: true };
        assert!(serde_json::from_str::<Settings>(stored).unwrap() == expected);
    }
}
