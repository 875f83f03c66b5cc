//! A store: one log on any backend, with untyped appends and reads.

mod open;
mod overview;
mod positions;
mod reader;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use annal_core::{
    Append, Backend, Checkpoint, Error, Keys, NewEvent, Query, Receipt, Result, TermCount,
    TermList, Verification, is_system,
};

pub use self::{
    open::Access,
    overview::{Names, Stats},
    reader::Reader,
};
use crate::{command::Commands, consumer::Roster, personal::Vault};

/// A handle to an event store. Clones share it, and it closes when the last is dropped.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
}

struct Shared {
    backend: Arc<dyn Backend>,
    directory: Option<PathBuf>,
    commands: Commands,
    roster: Roster,
    vault: Vault,
}

impl Store {
    /// A store on a backend of the caller's own.
    pub fn on(backend: Arc<dyn Backend>) -> Self {
        Self::new(backend, None)
    }

    fn new(backend: Arc<dyn Backend>, directory: Option<PathBuf>) -> Self {
        Self {
            shared: Arc::new(Shared {
                backend,
                directory,
                commands: Commands::default(),
                roster: Roster::default(),
                vault: Vault::default(),
            }),
        }
    }

    /// The backend, which takes any bytes, encrypts nothing, and lets Annal's own streams be written.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.shared.backend
    }

    pub(crate) fn commands(&self) -> &Commands {
        &self.shared.commands
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.shared.roster
    }

    pub(crate) fn vault(&self) -> &Vault {
        &self.shared.vault
    }

    /// The keys of personal fields as they are stored, for exports, backups and copies.
    #[doc(hidden)]
    pub fn keys(&self) -> Keys {
        Keys::new(self.backend().keys())
    }

    /// The folder of an embedded store.
    pub fn directory(&self) -> Option<&Path> {
        self.shared.directory.as_deref()
    }

    /// Stores events, all or none, and answers once they are on disk.
    pub async fn append(&self, append: impl Into<Append>) -> Result<Receipt> {
        let mut append = append.into();
        check_users_events(&append)?;
        self.give_notices(std::slice::from_ref(&append)).await?;
        self.encrypt(std::slice::from_mut(&mut append)).await?;
        self.commands().gates.give_way(&append.events).await;
        self.backend().append(append).await
    }

    /// An append to Annal's own streams, for its other crates; it is not for applications.
    #[doc(hidden)]
    pub async fn append_own(&self, mut append: Append) -> Result<Receipt> {
        append.events.iter().try_for_each(crate::personal::check)?;
        self.encrypt(std::slice::from_mut(&mut append)).await?;
        self.backend().append(append).await
    }

    /// Stores appends in order, with one sync. The chain ends at the first that fails or proves a
    /// duplicate, which has the last answer.
    pub async fn append_chain(&self, mut chain: Vec<Append>) -> Vec<Result<Receipt>> {
        let fault = |(place, append)| Some((place, check_users_events(append).err()?));
        let (length, fault) = chain.iter().enumerate().find_map(fault).unzip();
        chain.truncate(length.unwrap_or(usize::MAX));
        let prepared = async {
            self.give_notices(&chain).await?;
            self.encrypt(&mut chain).await
        };
        if let Err(error) = prepared.await {
            return vec![Err(error)];
        }
        for append in &chain {
            self.commands().gates.give_way(&append.events).await;
        }
        let mut answers =
            if chain.is_empty() { Vec::new() } else { self.backend().append_chain(chain).await };
        if answers.last().is_none_or(|last| last.as_ref().is_ok_and(|last| !last.duplicate)) {
            answers.extend(fault.map(Err));
        }
        answers
    }

    /// Refuses an append that no store would take, before one is opened or created for it.
    #[doc(hidden)]
    pub fn check(append: &Append) -> Result<()> {
        append.check()?;
        check_users_events(append)
    }

    /// Starts a read of the events that match `query`.
    pub fn read(&self, query: impl Into<Query>) -> Reader {
        Reader::new(self.clone(), query.into())
    }

    /// The log's last event.
    pub async fn head(&self) -> Result<Checkpoint> {
        self.backend().head().await
    }

    /// Lists stream names, categories or types, with how many events each has.
    #[doc(hidden)]
    pub async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        self.backend().terms(list).await
    }

    /// Reads everything that is stored and reports what is damaged.
    pub async fn verify(&self) -> Result<Verification> {
        self.backend().verify().await
    }

    /// [Shuts down](crate::Consumer::shutdown) the consumers that this process runs on it, finishes
    /// the appends under way and lets another writer have the store.
    pub async fn close(&self) -> Result<()> {
        self.roster().shut_down().await;
        self.commands().snapshots.finish().await;
        self.backend().close().await
    }
}

fn check_users_events(append: &Append) -> Result<()> {
    append.events.iter().enumerate().try_for_each(|(index, event)| {
        check_users_event(event).map_err(|error| error.within(format_args!("events[{index}]")))
    })
}

/// What Annal asks of an application's event beyond what a backend does.
pub(crate) fn check_users_event(event: &NewEvent) -> Result<()> {
    let reserved = |field, name: &str| {
        Err(Error::invalid(field, format!("{name:?} begins with '$', which is kept for Annal")))
    };
    if is_system(&event.stream) {
        return reserved("stream", &event.stream);
    }
    if let Some(tag) = event.tags.iter().find(|tag| is_system(tag)) {
        return reserved("tags", tag);
    }
    event.check_json()?;
    crate::personal::check(event)
}
