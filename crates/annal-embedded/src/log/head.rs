//! The file that says how far the log is known to be durable. Other processes read up to there,
//! and recovery never cuts below it.

use std::io;

use annal_core::{Checkpoint, Mark, bytes::Input};

use crate::{
    FORMAT_VERSION,
    disk::{Disk, File},
    fault::{Fault, Outcome},
    frame,
};

pub(crate) const PATH: &str = "head";
const SLOT_BYTES: usize = 22;

/// What the file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Published {
    /// Written after every commit, so a power cut may tear it.
    pub latest: Option<Checkpoint>,
    /// Written only just before the file is synced.
    pub synced: Option<Checkpoint>,
    pub file_exists: bool,
    pub is_whole: bool,
}

impl Published {
    pub fn read(disk: &dyn Disk) -> Outcome<Self> {
        let mut published = Self::read_once(disk)?;
        // A read can overlap the writer's write, but hardly every time.
        for _ in 0..16 {
            if published.is_whole || !published.file_exists {
                break;
            }
            std::thread::yield_now();
            published = Self::read_once(disk)?;
        }
        Ok(published)
    }

    fn read_once(disk: &dyn Disk) -> Outcome<Self> {
        let bytes = match disk.read(PATH) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes?,
        };
        let slot = |offset| -> Outcome<Option<Checkpoint>> {
            let Some(([version, fields @ ..], _)) = frame::get(&bytes, offset, 0) else {
                return Ok(None);
            };
            Fault::check_format(PATH, *version)?;
            let mut input = Input(fields);
            Ok(input
                .u64()
                .zip(input.u64())
                .map(|(position, mark)| Checkpoint { position, mark: Mark(mark) }))
        };
        let (latest, synced) = (slot(0)?, slot(SLOT_BYTES)?);
        let is_whole = latest.is_some() && synced.is_some() && bytes.len() == 2 * SLOT_BYTES;
        Ok(Self { latest, synced, file_exists: true, is_whole })
    }

    pub fn head(self) -> Checkpoint {
        let slots = self.latest.into_iter().chain(self.synced);
        slots.max_by_key(|slot| slot.position).unwrap_or(Checkpoint::START)
    }
}

/// The writer's side.
pub(crate) struct HeadFile {
    file: Box<dyn File>,
    synced: Option<Checkpoint>,
    slot: Vec<u8>,
}

impl HeadFile {
    pub fn open(
        disk: &(dyn Disk + 'static),
        found: Published,
        head: Checkpoint,
    ) -> io::Result<Self> {
        let mut slot = Vec::new();
        encode(&mut slot, head);
        if !found.is_whole {
            return Ok(Self {
                file: disk.create_whole(PATH, &slot.repeat(2))?,
                synced: Some(head),
                slot,
            });
        }
        let mut opened = Self { file: disk.open(PATH, true)?, synced: found.synced, slot };
        if found.latest != Some(head) {
            opened.publish(head)?;
        }
        opened.sync(head)?;
        Ok(opened)
    }

    pub fn publish(&mut self, head: Checkpoint) -> io::Result<()> {
        encode(&mut self.slot, head);
        self.file.write_at(0, &self.slot)
    }

    /// Says whether there was anything to sync.
    pub fn sync(&mut self, head: Checkpoint) -> io::Result<bool> {
        let is_behind = self.synced != Some(head);
        if is_behind {
            encode(&mut self.slot, head);
            self.file.write_at(SLOT_BYTES, &self.slot)?;
            self.file.sync()?;
            self.synced = Some(head);
        }
        Ok(is_behind)
    }
}

fn encode(slot: &mut Vec<u8>, head: Checkpoint) {
    slot.clear();
    frame::put(
        slot,
        0,
        &[&[FORMAT_VERSION], &head.position.to_le_bytes(), &head.mark.0.to_le_bytes()],
    );
}
