//! The file of keys that goes with a full export, and the erasures that the export records.

use std::{
    collections::{HashMap, HashSet},
    mem,
    path::Path,
    sync::Arc,
};

use annal_core::{Batch, Error, Key, KeyId, NewEvent, Result, StoredEvent, SubjectKeys};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{
    input::{Input, Origin, Pass},
    json::Records,
    text::Text,
};
use crate::{
    Store,
    personal::{erased_key, keys_needed},
};

const PAGE_SUBJECTS: usize = 1000;

/// The last key of each subject that the log says was destroyed. A store that an earlier export
/// filled still has it, and so does an older file of keys.
#[derive(Clone, Default)]
pub(super) struct Erasures(HashMap<String, KeyId>);

impl Erasures {
    pub fn note(&mut self, event: &NewEvent) {
        self.0.extend(erased_key(event));
    }

    /// An erasure destroys all of a subject's keys, and names only the newest.
    fn apply(&self, record: &mut SubjectKeys) {
        let Some(&last) = self.0.get(&record.subject) else { return };
        for key in &mut record.keys {
            key.secret = None;
            if key.id == last {
                return;
            }
        }
        record.keys.push(Key { id: last, rotation: 0, secret: None });
    }

    /// Destroys these keys in `store`, whose log must not go beyond the export's.
    pub async fn carry_out(&self, store: &Store) -> Result<()> {
        let subjects: Vec<_> = self.0.keys().map(String::as_str).collect();
        let keys = store.keys();
        for subjects in subjects.chunks(PAGE_SUBJECTS) {
            let mut page = keys.get(subjects).await?;
            page.iter_mut().for_each(|record| self.apply(record));
            keys.put(&page).await?;
        }
        if subjects.is_empty() { Ok(()) } else { keys.purge().await }
    }
}

/// A file whose every line is a subject's keys.
pub(super) struct KeyFile {
    input: Arc<Input>,
    ids: HashSet<KeyId>,
}

impl KeyFile {
    pub fn check(path: &Path) -> Result<Self> {
        let unreadable =
            |cause| Error::invalid("--keys", format!("{} cannot be read: {cause}", path.display()));
        let input = Arc::new(Input::open(Origin::Path(path.into())).map_err(unreadable)?);
        let mut ids = HashSet::new();
        let note = |page: Vec<SubjectKeys>| {
            ids.extend(page.iter().flat_map(|record| &record.keys).map(|key| key.id));
            Ok(())
        };
        read(Arc::clone(&input), note).map_err(|error| match error {
            Error::Invalid { .. } => Error::invalid("--keys", error),
            other => other,
        })?;
        Ok(Self { input, ids })
    }

    /// Adds the keys to the store's. One that was destroyed, here or there, stays destroyed.
    pub async fn put(&self, store: &Store, erasures: &Erasures) -> Result<()> {
        let (input, keys, runtime) = (Arc::clone(&self.input), store.keys(), Handle::current());
        let erasures = erasures.clone();
        let put = move |mut page: Vec<SubjectKeys>| {
            page.iter_mut().for_each(|record| erasures.apply(record));
            runtime.block_on(keys.put(&page))
        };
        spawn_blocking(move || read(input, put)).await.map_err(Error::unavailable)?
    }
}

fn read(input: Arc<Input>, mut take: impl FnMut(Vec<SubjectKeys>) -> Result<()>) -> Result<()> {
    let mut text = Text::open(Pass::new(input, |_, _| {}), encoding_rs::UTF_8)?;
    let (mut records, mut page) = (Records::default(), Vec::new());
    while let Some(length) = records.next(&mut text).map_err(|error| text.locate(error))? {
        let record = serde_json::from_str(text.window().split_at(length).0);
        page.push(record.map_err(|cause| text.locate(Error::invalid("not keys", cause)))?);
        text.advance(length);
        if page.len() == PAGE_SUBJECTS {
            take(mem::take(&mut page))?;
        }
    }
    take(page)
}

/// Refuses encrypted fields whose keys are not erased, and that neither `file` nor the store has.
pub(super) async fn require(
    store: &Store,
    file: Option<&KeyFile>,
    erasures: &Erasures,
    events: &[StoredEvent],
) -> Result<()> {
    let events: Batch = events.iter().collect();
    let mut needed = keys_needed(&events)?;
    needed.retain(|(_, id)| !file.is_some_and(|file| file.ids.contains(id)));
    needed.retain(|(subject, id)| erasures.0.get(*subject) != Some(id));
    let subjects: Vec<_> = needed.iter().map(|&(subject, _)| subject).collect();
    for ((subject, id), record) in needed.iter().zip(store.keys().get(&subjects).await?) {
        if record.keys.iter().all(|key| key.id != *id) {
            let message = format!(
                "has encrypted personal fields, and there is no key for {subject:?}; give --keys \
                 FILE, from the same `annal export`, or --without-keys to leave them unreadable"
            );
            return Err(Error::invalid("input", message));
        }
    }
    Ok(())
}
