//! Whose data a folded state holds, and so which erasures put it out of date.

use std::{collections::BTreeSet, sync::Arc};

use annal_core::{Backend, Checkpoint, Condition, Conflict, Error, Keys, Read, Result};

use super::{
    SubjectForgotten,
    cipher::{Cipher, random},
    forget,
    keyring::Ring,
    master::Masters,
};
use crate::Store;

/// Past this many subjects, state is refolded after any erasure, and gets no snapshot.
const SUBJECTS: usize = 1024;
/// Past this many erasures to look through, refolding is taken to be quicker.
const ERASURES_AT_ONCE: u64 = 1000;

#[derive(Clone, Default)]
pub struct Exposure {
    subjects: Option<Arc<BTreeSet<Arc<str>>>>,
    /// The state already shows every erasure up to this one.
    heeded: Checkpoint,
}

impl Exposure {
    #[inline]
    pub(crate) fn note(&mut self, subject: &str) {
        let subjects = self.subjects.get_or_insert_default();
        if subjects.len() <= SUBJECTS && !subjects.contains(subject) {
            Arc::make_mut(subjects).insert(subject.into());
        }
    }

    pub(crate) fn subjects(&self) -> Vec<String> {
        self.subjects.iter().flat_map(|subjects| subjects.iter().map(|it| it.to_string())).collect()
    }

    fn is_wide(&self) -> bool {
        self.subjects.as_ref().is_some_and(|subjects| subjects.len() > SUBJECTS)
    }

    /// Call it before folding more. No earlier erasure can concern state without personal data.
    pub(crate) fn prepare(&mut self, store: &Store) {
        if self.subjects.is_none() {
            self.heeded = store.vault().last_erasure_seen();
        }
    }

    /// Adds the conditions under which no erasure has been missed.
    pub(crate) fn guard(&self, conditions: &mut Vec<Condition>) {
        if self.subjects.is_some() {
            let query = SubjectForgotten::query().into();
            conditions.push(Condition::NoMatch { query, after: self.heeded.position });
            conditions
                .extend((self.heeded.position > 0).then_some(Condition::History(self.heeded)));
        }
    }

    /// Whether none of its subjects has been forgotten since it was last asked.
    pub(crate) async fn still_holds(&mut self, backend: &dyn Backend) -> Result<bool> {
        let Some(subjects) = &self.subjects else { return Ok(true) };
        let (after, history, limit) = (self.heeded.position, self.heeded, ERASURES_AT_ONCE);
        let read = Read { after, history, limit, ..Read::new(SubjectForgotten::query()) };
        let page = match backend.read(&read).await {
            Err(Error::Conflict(Conflict::History(_))) => return Ok(false),
            page => page?,
        };
        let Some(last) = page.events.last() else { return Ok(true) };
        let erased = forget::subjects(&page.events)?;
        if page.more || self.is_wide() || erased.iter().any(|(_, it)| subjects.contains(&**it)) {
            return Ok(false);
        }
        self.heeded = last.checkpoint();
        Ok(true)
    }

    /// Encrypts a snapshot so that forgetting any of its subjects shreds it, wherever it is by
    /// then. `None` if it must not be stored.
    pub(crate) async fn seal(
        mut self,
        backend: &dyn Backend,
        masters: &Result<Masters>,
        state: Vec<u8>,
    ) -> Result<Option<Vec<u8>>> {
        if self.subjects.is_none() || self.is_wide() {
            return Ok(self.subjects.is_none().then_some(state));
        }
        let keys = Keys::new(backend.keys());
        let cipher =
            joint_key(&keys, masters.as_ref().map_err(Error::clone)?, &self.subjects()).await?;
        // In this order: a key that was gone by then is either still unrecorded, or in the log.
        if !keys.unrecorded(1).await?.is_empty() || !self.still_holds(backend).await? {
            return Ok(None);
        }
        let mut sealed = Vec::new();
        cipher.seal(random()?, &[], &state, &mut sealed)?;
        Ok(Some(sealed))
    }

    /// A snapshot's state, unless one of its `subjects` has been forgotten since.
    pub(crate) async fn open(
        store: &Store,
        subjects: &[String],
        stored: &[u8],
    ) -> Option<(Self, Vec<u8>)> {
        let (mut exposure, mut stored) = (Self::default(), stored.to_vec());
        if subjects.is_empty() {
            exposure.prepare(store);
            return Some((exposure, stored));
        }
        exposure.heeded = store.vault().era(store, None).await.ok()?.began;
        subjects.iter().for_each(|subject| exposure.note(subject));
        let cipher = joint_key(&store.keys(), &store.vault().masters.get().ok()?, subjects).await;
        Some((exposure, cipher.ok()?.open(&[], &mut stored)?.to_vec()))
    }
}

async fn joint_key(keys: &Keys, masters: &Masters, subjects: &[String]) -> Result<Cipher> {
    let records = keys.get(&subjects.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let rings =
        records.iter().map(|record| Ring::of(record, masters)).collect::<Result<Vec<_>>>()?;
    let parts = rings.iter().filter_map(Ring::current).map(|(_, cipher)| cipher);
    Ok(Cipher::joint("Annal snapshot key, format 1", parts))
}
