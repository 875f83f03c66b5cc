//! Feeding the segment, run and head parsers bytes that are wrong but pass their checksums. Answers
//! may then be wrong too; the engine must only not panic, hang or run out of memory.

use std::{cell::Cell, sync::Arc};

use annal_core::{Append, ManualClock, NewEvent, Query, Read, TermKind, TermList, Timestamp, Uuid};

use super::disk::SimulatedDisk;
use crate::{
    Tuning,
    disk::Disk,
    engine::Engine,
    open::{Follower, recover},
    write::{Work, Writer},
};

thread_local! {
    /// While set, every checksum is zero, so that edits get past them.
    pub static CHECKSUMS_ARE_OFF: Cell<bool> = const { Cell::new(false) };
    static PRISTINE: SimulatedDisk = build();
}

fn open(disk: &SimulatedDisk) -> Option<Writer> {
    let clock = Arc::new(ManualClock::new(Timestamp::from_micros(1 << 50)));
    recover(Arc::new(disk.clone()), Tuning::TINY, clock, 1).ok()
}

fn commit(writer: &mut Writer, number: u64) {
    let event = |stream: u64| {
        let data = format!(r#"{{"cents":{number},"note":"one of many like it"}}"#);
        NewEvent::new(format!("a-{stream}"), ["In", "Out"][stream as usize % 2], data).tag("red")
    };
    let events = [event(number % 5).id(Uuid::from_u64_pair(0, number)), event(number % 3)];
    let append = Append::new(events).key(format!("key-{number}")).unless(Query::tag("blue"), 0);
    writer.stage(&mut Work::Chain(vec![append]));
    _ = writer.settle();
}

fn build() -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    let mut writer = open(&disk).unwrap();
    for number in 0..40 {
        commit(&mut writer, number);
        writer.engine.tend_index(&mut |_| Ok(())).unwrap();
    }
    writer.close().unwrap();
    disk
}

fn ask_everything(engine: &Engine) {
    let stream = Read { from_match: Some(3), ..Read::new(Query::stream("a-1")) };
    let mixed = Query::tag("red").types(["In"]).or(Query::category("a").types(["Out"]));
    for read in [Read::new(Query::all()), stream, Read::new(mixed)] {
        for backwards in [false, true] {
            let page =
                engine.healing(|snapshot| snapshot.read(&Read { backwards, ..read.clone() }));
            page.iter()
                .flat_map(|page| page.events.iter())
                .for_each(|event| _ = (event.to_stored(), event.id()));
        }
    }
    let list = TermList { kind: TermKind::Stream, prefix: "a".into(), after: None, limit: 9 };
    _ = engine.healing(|snapshot| snapshot.index.terms(&list, snapshot.head.position));
}

/// Edits a small store and then uses it in every way. Each four bytes of `edits` choose a file, an
/// offset in it and the byte to put there.
pub fn edit_and_use(edits: &[u8]) {
    CHECKSUMS_ARE_OFF.set(true);
    let disk = PRISTINE.with(SimulatedDisk::fork);
    let paths = disk.paths();
    for &[file, high, low, byte] in edits.as_chunks().0 {
        let file = disk.open(&paths[usize::from(file) % paths.len()], true).unwrap();
        let offset = usize::from(u16::from_be_bytes([high, low])) % file.size_bytes().unwrap();
        file.write_at(offset, &[byte]).unwrap();
    }
    if let Ok(Some(follower)) = Follower::open(Arc::new(disk.clone()), Tuning::TINY) {
        ask_everything(&follower.engine);
        _ = follower.engine.verify();
    }
    if let Some(mut writer) = open(&disk) {
        (38..56).for_each(|number| commit(&mut writer, number));
        _ = writer.engine.tend_index(&mut |_| Ok(()));
        ask_everything(&writer.engine);
    }
    CHECKSUMS_ARE_OFF.set(false);
}

#[test]
fn wrong_bytes_behind_right_checksums_cause_no_panic() {
    for seed in super::seeds(0..600) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut edits = vec![0; 4 * random.usize(1..4)];
        random.fill(&mut edits);
        // A row of high bytes makes a huge number.
        if let [file, high, low, _] = edits[..] {
            edits.extend((1..10).flat_map(|step| [file, high, low.wrapping_add(step), 0xff]));
        }
        let used = std::panic::catch_unwind(|| edit_and_use(&edits));
        assert!(used.is_ok(), "replay with ANNAL_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_listing_ends_although_a_runs_terms_are_out_of_order() {
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        edit_and_use(b"sa\0i");
        done.send(())
    });
    finished.recv_timeout(std::time::Duration::from_secs(60)).expect("the listing never ended");
}
