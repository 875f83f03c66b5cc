//! A clock that is the application's own.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use annal_core::{Backend, Clock, Error, NewEvent, Timestamp};
use annal_embedded::{Embedded, Options};

struct Fragile(AtomicBool);

impl Clock for Fragile {
    fn now(&self) -> Timestamp {
        assert!(!self.0.load(Ordering::SeqCst), "the clock is broken");
        Timestamp::from_micros(1)
    }
}

#[tokio::test]
async fn a_clock_that_panics_fails_its_append_and_the_writer_goes_on() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::new(Fragile(false.into())));
    let mut options = Options::default();
    options.clock = clock.clone();
    let store = Embedded::open(folder.path(), options).await.unwrap();
    let append = || store.append(NewEvent::new("a", "Noted", "{}").into());
    for position in 1..=3 {
        clock.0.store(true, Ordering::SeqCst);
        std::assert_matches!(
            append().await,
            Err(Error::Unavailable { outcome_unknown: false, .. })
        );
        clock.0.store(false, Ordering::SeqCst);
        assert_eq!(append().await.unwrap().position, position);
    }
    store.close().await.unwrap();
}
