//! Code that runs around every command.

use std::sync::Arc;

use annal_core::{Error, NewEvent, Receipt, Refusal, Result, Timestamp};
use parking_lot::RwLock;

use crate::{Metadata, Store};

/// Logging, validation or authorisation for all of a store's commands.
pub trait CommandWrapper: Send + Sync + 'static {
    /// Runs first, in the caller's task, and may add metadata. A refusal ends the command, even a
    /// repeated one, so that a key cannot be used to read what its sender may not.
    fn before(&self, _command: &mut CommandInfo) -> Result<(), Refusal> {
        Ok(())
    }

    /// Sees the events of each decision before they are stored. Like a decision, it may run more
    /// than once and on any thread.
    fn check(&self, _command: &CommandInfo, _events: &[NewEvent]) -> Result<(), Refusal> {
        Ok(())
    }

    /// Runs last, in the caller's task, unless the command was dropped or panicked.
    fn after(&self, _command: &CommandInfo, _outcome: Result<&Receipt, &Error>) {}
}

/// A command, as a [`CommandWrapper`] sees it.
#[derive(Clone, Debug)]
pub struct CommandInfo {
    /// The metadata that its events will have.
    pub metadata: Metadata,
    pub(super) name: Option<&'static str>,
    pub(super) streams: Vec<String>,
    pub(super) key: Option<String>,
    pub(super) occurred_at: Option<Timestamp>,
}

impl CommandInfo {
    /// What [`Command::named`](crate::Command::named) called it.
    pub fn name(&self) -> Option<&'static str> {
        self.name
    }

    /// The streams that it may write.
    pub fn streams(&self) -> &[String] {
        &self.streams
    }

    /// Its idempotency key.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// When it says that it happened.
    pub fn occurred_at(&self) -> Option<Timestamp> {
        self.occurred_at
    }
}

pub(super) type WrapperList = Arc<[Arc<dyn CommandWrapper>]>;
pub(super) type Wrappers = RwLock<Option<WrapperList>>;

/// A command that its wrappers have let in.
pub(super) struct Wrapped {
    wrappers: WrapperList,
    pub command: CommandInfo,
}

impl Wrapped {
    pub fn before(wrappers: WrapperList, mut command: CommandInfo) -> Result<Self> {
        let allowed = wrappers.iter().try_for_each(|wrapper| wrapper.before(&mut command));
        let wrapped = Self { wrappers, command };
        allowed.map_err(Error::Refused).inspect_err(|refusal| wrapped.after(Err(refusal)))?;
        Ok(wrapped)
    }

    pub fn check(&self, events: &[NewEvent]) -> Result<()> {
        let mut wrappers = self.wrappers.iter();
        wrappers
            .try_for_each(|wrapper| wrapper.check(&self.command, events))
            .map_err(Error::Refused)
    }

    pub fn after(&self, outcome: Result<&Receipt, &Error>) {
        self.wrappers.iter().rev().for_each(|wrapper| wrapper.after(&self.command, outcome));
    }
}

impl Store {
    /// Puts `wrapper` around every later command on this store, through whichever handle. The first
    /// wrapper added is the outermost.
    pub fn wrap_commands(&self, wrapper: impl CommandWrapper) {
        let mut wrappers = self.commands().wrappers.write();
        let earlier = wrappers.iter().flat_map(|list| list.iter().cloned());
        *wrappers = Some(earlier.chain([Arc::new(wrapper) as _]).collect());
    }
}
