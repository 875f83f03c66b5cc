//! The file of keys that goes with a full export.

use std::{collections::HashSet, mem, path::Path, sync::Arc};

use annal_core::{Batch, Error, KeyId, NewEvent, Result, StoredEvent, SubjectKeys};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{
    input::{Input, Origin, Pass},
    json::Records,
    text::Text,
};
use crate::{Store, personal::keys_needed};

const PAGE_SUBJECTS: usize = 1000;

/// A file whose every line is a subject's keys.
pub(super) struct KeyFile {
    input: Arc<Input>,
    ids: HashSet<KeyId>,
    /// Keys whose destruction the export records. A file that is older than that still has them.
    erased: HashSet<KeyId>,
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
        Ok(Self { input, ids, erased: HashSet::new() })
    }

    pub fn note_erasure(&mut self, event: &NewEvent) {
        let ids = event.tags.iter().filter_map(|tag| tag.strip_prefix("$key:"));
        self.erased.extend(ids.filter_map(|id| u64::from_str_radix(id, 16).ok()).map(KeyId));
    }

    /// Adds the keys to the store's. One that was destroyed, here or there, stays destroyed.
    pub async fn put(&self, store: &Store) -> Result<()> {
        let (input, keys, runtime) = (Arc::clone(&self.input), store.keys(), Handle::current());
        let erased = self.erased.clone();
        let put = move |mut page: Vec<SubjectKeys>| {
            let all = page.iter_mut().flat_map(|record| &mut record.keys);
            all.filter(|key| erased.contains(&key.id)).for_each(|key| key.secret = None);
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

/// Refuses encrypted fields whose keys neither `file` nor the store knows of.
pub(super) async fn require(
    store: &Store,
    file: Option<&KeyFile>,
    events: &[StoredEvent],
) -> Result<()> {
    let events: Batch = events.iter().collect();
    let mut needed = keys_needed(&events)?;
    needed.retain(|(_, id)| !file.is_some_and(|file| file.ids.contains(id)));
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
