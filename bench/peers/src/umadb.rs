//! UmaDB: a stream is a tag, and a condition is that the tag has nothing after a position.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::Result;
use bench_contract::{Digest, Event};
use umadb_core::{
    db::{self, process_append_request},
    mvcc::{Mvcc, StorageOptions},
    pager::ReadMethod,
};
use umadb_dcb::{DcbAppendCondition, DcbEvent, DcbEventStoreSync, DcbQuery, DcbQueryItem};

use crate::Peer;

/// A read returns all its events at once, and this many stay in the processor's cache.
const SCAN_PAGE_EVENTS: u32 = 256;

pub(crate) struct UmaDb {
    database: db::UmaDb,
    /// What a writer remembers in place of a version: where its last append to a stream ended.
    positions: HashMap<String, u64>,
}

fn item_of(stream: &str) -> DcbQueryItem {
    DcbQueryItem { types: Vec::new(), tags: vec![stream.to_owned()] }
}

/// Metadata is not indexed, so UmaDB indexes no more than the other peers do.
fn request_of(event: &Event) -> DcbEvent {
    DcbEvent {
        event_type: event.event_type.to_owned(),
        tags: vec![event.stream.clone()],
        data: event.data.clone().into_bytes(),
        uuid: None,
        metadata: vec![("v".into(), event.version.to_string()), ("t".into(), event.tag.clone())],
    }
}

impl Peer for UmaDb {
    const NAME: &str = "umadb";

    fn create(folder: &Path) -> Result<Self> {
        // UmaDB's own page cache slows its appends, where it is among the best, and would not
        // bring its reads near the other peers'.
        let options = StorageOptions::default().db_path(folder).read_method(ReadMethod::Mmap);
        let database = db::UmaDb::from_arc(Arc::new(Mvcc::new(false, options)?));
        Ok(Self { database, positions: HashMap::new() })
    }

    fn commit(&mut self, group: &[&[Event]]) -> Result<()> {
        let mvcc = self.database.mvcc.as_ref();
        let mut writer = mvcc.writer()?;
        for append in group {
            let guarded = append.iter().filter(|event| event.expected.is_some());
            let items: Vec<_> = guarded.clone().map(|event| item_of(&event.stream)).collect();
            let existing = guarded.clone().filter(|event| event.expected != Some(0));
            let after =
                existing.filter_map(|event| self.positions.get(&event.stream)).max().copied();
            let condition = (!items.is_empty())
                .then_some(DcbAppendCondition { fail_if_events_match: DcbQuery { items }, after });
            let events = append.iter().map(request_of).collect();
            let last = process_append_request(events, condition, None, mvcc, &mut writer, None)?;
            self.positions.extend(guarded.map(|event| (event.stream.clone(), last)));
        }
        Ok(mvcc.commit(&mut writer)?)
    }

    /// The file is allocated far ahead, so only the pages in use count.
    fn finish_load(&mut self, _folder: &Path) -> Result<u64> {
        let mvcc = &self.database.mvcc;
        Ok(mvcc.get_latest_header_page()?.as_header_node()?.next_page_id.0 * mvcc.page_size as u64)
    }

    fn read(&self, stream: &str, digest: &mut Digest) -> Result<()> {
        let query = DcbQuery { items: vec![item_of(stream)] };
        for stored in self.database.read(Some(query), None, false, None)? {
            digest.add(&stored?.event.data);
        }
        Ok(())
    }

    fn scan(&self, digest: &mut Digest) -> Result<()> {
        let head = self.database.head()?.unwrap_or(0);
        for start in (1..=head).step_by(SCAN_PAGE_EVENTS as usize) {
            for stored in self.database.read(None, Some(start), false, Some(SCAN_PAGE_EVENTS))? {
                digest.add(&stored?.event.data);
            }
        }
        Ok(())
    }
}
