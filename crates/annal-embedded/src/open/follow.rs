//! Opening for reading, beside a writer in another process, and keeping up with it.

use std::sync::Arc;

use annal_core::{Batch, Error};
use parking_lot::RwLock;

use super::{Found, Loader};
use crate::{
    Tuning,
    disk::{Disk, File},
    engine::{Engine, Snapshot},
    fault::{Fault, Outcome},
    index::{Builder, Tail},
    log::{Walk, head::Published},
};

pub(crate) struct Follower {
    pub engine: Arc<Engine>,
    place: Place,
}

/// Where the follower has got to.
struct Place {
    published: Published,
    tail: Arc<RwLock<Tail>>,
    active: Box<dyn File>,
    /// Where the next record will start in the active segment.
    next_offset: Option<usize>,
}

impl Follower {
    /// `None` if there is no store.
    pub fn open(disk: Arc<dyn Disk>, tuning: Tuning) -> Outcome<Option<Self>> {
        let builder = Builder::new(None, tuning, 0);
        let Some((snapshot, place, notices)) = load(&disk, &builder)? else { return Ok(None) };
        let engine = Arc::new(Engine::new(disk, builder, snapshot));
        notices.into_iter().for_each(|notice| engine.notice(notice));
        Ok(Some(Self { engine, place }))
    }

    /// Whether the log may go on past the published head. A writer at work is about to publish
    /// that; but after a power cut it can hold acknowledged events that only recovery brings back.
    pub fn may_lack_events(&self) -> Outcome<bool> {
        let Some(offset) = self.place.next_offset else { return Ok(false) };
        // Not through the mapping: the writer may cut this part off at any time.
        let mut next = [0; 16];
        self.place.active.read_at(offset, &mut next)?;
        Ok(next != [0; 16] || !self.place.published.is_whole)
    }

    /// Catches up with the published head, and says whether it had moved.
    pub fn refresh(&mut self) -> Outcome<bool> {
        let published = Published::read(&*self.engine.disk)?;
        if published.head() == self.place.published.head() {
            return Ok(false);
        }
        if self.extend(published).is_none() {
            let vanished = || Fault::corrupt("the store was removed while it was being read");
            let (loaded, place, _) =
                load(&self.engine.disk, &self.engine.builder)?.ok_or_else(vanished)?;
            self.engine
                .publish(|snapshot| *snapshot = Snapshot { closed: snapshot.closed, ..loaded });
            self.place = place;
        }
        Ok(true)
    }

    /// Makes reads that reach the head fail with `obstacle`.
    pub fn obstruct(&self, obstacle: Error) {
        self.engine.publish(|snapshot| _ = snapshot.obstacle.get_or_insert(obstacle));
    }

    /// Reads on in the same segment. Gives up, for a fresh load, when the writer has moved to
    /// another, has runs for much of this tail by now, or has another history.
    fn extend(&mut self, published: Published) -> Option<()> {
        let (snapshot, head) = (self.engine.snapshot(), published.head());
        let offset = self.place.next_offset.take().filter(|_| snapshot.obstacle.is_none())?;
        let mut tail = self.place.tail.write();
        let tuning = self.engine.builder.tuning;
        let events = head.position.checked_sub(tail.first())?;
        if events >= 2 * tuning.tail_events as u64 || tail.memory_bytes() >= 2 * tuning.tail_bytes {
            return None;
        }
        let mut log = snapshot.log.clone();
        log.active.bytes = self.place.active.view(self.place.active.size_bytes().ok()?).ok()?;
        // The writer cuts a sealed segment's zeroed end, so the walk must not stray into it.
        let newest = crate::log::Log::newest(&*self.engine.disk).ok()?;
        if newest != Some(log.active.name) {
            return None;
        }
        let mut walk = Walk::at(&log, snapshot.head.position + 1, offset).ok()?;
        let (mut reached, mut batch) = (snapshot.head, Batch::default());
        while reached.position < head.position {
            reached = tail.add_next(&mut walk, &mut batch).ok()?;
        }
        drop(tail);
        (reached == head).then_some(())?;
        let end = walk.end;
        log.active.bytes.truncate(end);
        (self.place.published, self.place.next_offset) = (published, Some(end));
        self.engine.publish(|snapshot| (snapshot.head, snapshot.log) = (head, log));
        Some(())
    }
}

/// A damaged log still opens, so that what lies before the damage can be read.
fn load(
    disk: &Arc<dyn Disk>,
    builder: &Builder,
) -> Outcome<Option<(Snapshot, Place, Vec<String>)>> {
    let Some(found) = Found::read(disk)? else { return Ok(None) };
    let mut loader = Loader::new(&found, builder);
    let (next_offset, obstacle) = match loader.load_durable().and_then(|walk| walk.next_offset()) {
        Ok(offset) => (Some(offset), None),
        Err(fault) if fault.is_damage() => (None, Some(fault.into())),
        Err(fault) => return Err(fault),
    };
    let notices = std::mem::take(&mut loader.notices);
    let (mut snapshot, tail) = loader.finish()?;
    if obstacle.is_some() {
        snapshot.leave_out_partial_append();
    }
    // Reads look a little past a record, and the writer may cut off what follows the last.
    snapshot.log.active.bytes.truncate(next_offset.unwrap_or(usize::MAX));
    let active = disk.open(&found.log.active.name.path(), false)?;
    let place = Place { published: found.published, tail, active, next_offset };
    Ok(Some((Snapshot { obstacle, ..snapshot }, place, notices)))
}
