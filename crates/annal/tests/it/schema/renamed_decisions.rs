//! Decisions by type in an old build, beside a new one that has renamed the type.

use annal::{Aggregate, Error, Event, Query, Result, Store};
use serde::{Deserialize, Serialize};

#[derive(Event, Serialize, Deserialize)]
struct Booked {
    #[event(tag)]
    room: u32,
}

#[derive(Event, Serialize, Deserialize)]
#[event(alias = "Booked")]
struct Reserved {
    #[event(tag)]
    room: u32,
}

/// A count of bookings, and a decision that books a room only once.
macro_rules! build {
    ($state:ident, $event:ident, $category:literal) => {
        #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
        struct $state(u32);

        impl Aggregate for $state {
            type Event = $event;
            const CATEGORY: &str = $category;

            fn apply(&mut self, _: &$event) {
                self.0 += 1;
            }
        }

        impl $state {
            async fn book(store: &Store, room: u32, may_book: bool) -> Result<()> {
                let (all, tag) = (store.aggregate::<Self>(), format!("room:{room}"));
                let query = Query::category($category).types([stringify!($event)]).tag(tag);
                let command = store.decide(
                    (all.target(room + 100), all.matching(query)),
                    move |(_, taken)| match taken.0 {
                        0 => Ok((Vec::from_iter(may_book.then_some($event { room })), ())),
                        _ => Err("it is taken".into()),
                    },
                );
                command.await.map(drop)
            }
        }
    };
}

build!(Old, Booked, "booking");
build!(New, Reserved, "booking");
build!(Unrelated, Booked, "meeting");

#[tokio::test]
async fn an_old_build_stops_at_the_events_of_a_renamed_type_that_it_would_miss() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let old = Store::open(folder.path()).await?;
    let new = || Store::on(old.backend().clone());
    let reserve = async |room: u32| {
        new().aggregate::<New>().decide(room, move |_| Ok(vec![Reserved { room }])).await.map(drop)
    };
    let stops = async |store: &Store, room: u32| {
        let error = Old::book(store, room, true).await.unwrap_err();
        std::assert_matches!(&error, Error::Unreadable { version: 1, .. });
        assert!(error.to_string().contains("Reserved is a newer build's name"), "{error}");
    };
    Old::book(&old, 1, true).await?;

    // Cached from before the rename, then from after it, and then not cached.
    for room in [2, 3] {
        Old::book(&old, room, false).await?;
        reserve(room).await?;
        stops(&old, room).await;
    }
    stops(&new(), 2).await;

    Old::book(&old, 4, true).await?;
    Unrelated::book(&old, 2, true).await?;
    for room in [1, 2, 4] {
        std::assert_matches!(New::book(&new(), room, true).await, Err(Error::Refused(_)));
    }
    New::book(&new(), 5, true).await?;
    assert_eq!(old.read(Query::stream("$renames")).collect().await?.len(), 1);
    Ok(())
}

impl annal::KeyedView for Old {
    type Event = Booked;
    const NAME: &str = "bookings";

    fn query() -> impl Into<Query> {
        Query::types(["Booked"])
    }

    fn apply(&mut self, _: &Booked, _: Event<'_>) {
        self.0 += 1;
    }
}

#[tokio::test]
async fn a_rename_by_append_or_outbox_stops_an_old_builds_decisions_views_and_folds() -> Result<()>
{
    for by_outbox in [false, true] {
        let store = Store::open("memory:").await?;
        let view = store.view::<Old>().await?;
        view.catch_up().await?;
        let booked = || annal::encode("booking-1", &Booked { room: 1 });
        store.append(booked()?).await?;
        let both =
            annal::Append::new([booked()?, annal::encode("booking-2", &Reserved { room: 2 })?]);
        if by_outbox {
            let file = tempfile::NamedTempFile::new().unwrap();
            let outbox = annal::Outbox::sqlite(file.path()).await?;
            outbox.add(&annal::rusqlite::Connection::open(file.path()).unwrap(), both)?;
            assert_eq!(outbox.flush(&store).await?, 1);
        } else {
            store.append(both).await?;
        }
        assert_eq!(store.head().await?.position, 4);

        let count = |before| {
            store
                .read(Query::types(["Booked"]))
                .before(before)
                .fold(0, |sum, _: Booked, _| *sum += 1)
        };
        for error in [
            Old::book(&store, 2, true).await.err(),
            view.catch_up().await.err(),
            count(9).await.err(),
        ] {
            let error = error.unwrap().to_string();
            assert!(error.contains("Reserved is a newer build's name"), "{error}");
        }
        assert_eq!((count(2).await?, view.get("booking-1").await?.unwrap().0), (1, 1));
    }
    Ok(())
}
