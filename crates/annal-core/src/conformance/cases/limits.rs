//! All up to a limit is stored and read back, and all beyond it is refused.

use super::{about, across, assert_invalid, event, repeated, sized};
use crate::{Append, NewEvent, Problem, Query, QueryItem, Read, conformance::Subject, limits};

pub async fn long_appends_are_stored_whole_and_in_order(mut store: Subject) {
    let counts = [1000, 1001, limits::APPEND_EVENTS];
    for count in counts {
        let stream = format!("long-{count}");
        let receipt = store.add(repeated(event(&stream), count).expect(&stream, 0)).await;
        assert_eq!((receipt.count, receipt.version(&stream)), (count as u64, Some(count as u64)));
    }
    store.restart().await;
    let mut start = 0;
    for count in counts {
        let page = store.read(&Read::new(Query::stream(format!("long-{count}")))).await.unwrap();
        assert_eq!((page.events.len(), page.more), (count, false));
        for (event, version) in page.events.iter().zip(1..) {
            assert_eq!((event.position(), event.version()), (start + version, version));
        }
        start += count as u64;
    }
    let too_long = repeated(event("a"), limits::APPEND_EVENTS + 1);
    assert_invalid(store.append(too_long).await, Problem::TooLarge, "100000");
}

pub async fn events_at_the_size_limit_are_read_back_and_larger_refused(mut store: Subject) {
    let largest = sized("a", limits::EVENT_BYTES);
    let full = repeated(largest.clone(), limits::APPEND_BYTES / limits::EVENT_BYTES);
    let mut overfull = full.clone();
    overfull.events.push(sized("a", 1));
    assert_invalid(store.append(overfull).await, Problem::TooLarge, "67108864");
    for over in [sized("a", limits::EVENT_BYTES + 1), largest.clone().metadata("1")] {
        assert_invalid(store.append(over.into()).await, Problem::TooLarge, "16777216");
    }
    store.add(full).await;
    store.add(event("a")).await;
    store.restart().await;
    let events = store.events(Query::stream("a")).await;
    assert_eq!(events.len(), 5);
    assert!(events[..4].iter().all(|event| event.given == largest));
}

pub async fn the_longest_names_and_queries_work(mut store: Subject) {
    // Random, because a backend's index may hold a long name only if it compresses.
    let mut random = fastrand::Rng::with_seed(1);
    let mut name = || (0..limits::NAME_BYTES).map(|_| random.alphanumeric()).collect::<String>();
    let mut given = about(&name(), sized(&name(), 20_000).content_type(name()));
    given.event_type = name().into();
    given.tags = (0..limits::EVENT_TAGS).map(|_| name()).collect();
    let append = Append::from(given.clone()).key(name());
    store.add(append.clone()).await;
    store.restart().await;
    assert!(store.add(append).await.duplicate);

    let mut items: Vec<_> = (1..limits::QUERY_ITEMS).map(|n| Query::tag(n.to_string())).collect();
    items.push(QueryItem {
        stream: Some(given.stream.clone()),
        category: Some(given.stream.clone()),
        types: vec![given.event_type.to_string()],
        tags: given.tags.clone(),
        subject: Some(given.personal[0].subject.clone()),
    });
    let query = Query { items, system: false };
    assert_eq!(store.events(query.clone()).await[0].given, given);
    super::conflict(store.append(across(&["a"]).unless(query, 0)).await);
}

pub async fn a_bad_name_is_refused_by_its_field(store: Subject) {
    let long = "n".repeat(limits::NAME_BYTES + 1);
    let malformed = ["", "a\0", "a\nb", "\u{7f}", "\u{85}"].map(|name| (name, Problem::Malformed));
    for (name, problem) in malformed.into_iter().chain([(&*long, Problem::TooLarge)]) {
        let appends = [
            (across(&["a", name]), "events[1].stream"),
            (NewEvent::new("a", name.to_owned(), "{}").into(), "events[0].type"),
            (event("a").tag(name).into(), "events[0].tags"),
            (event("a").content_type(name.to_owned()).into(), "events[0].content_type"),
            (about(name, event("a")).into(), "events[0].personal"),
            (across(&["a"]).key(name), "key"),
            (across(&["a"]).expect(name, 0), "conditions[0].stream"),
            (across(&["a"]).unless(Query::tag(name), 0), "conditions[0].query[0].tags"),
        ];
        for (append, field) in appends {
            assert_invalid(store.append(append).await, problem, field);
        }
        let read = Read::new(Query::stream(name));
        assert_invalid(store.read(&read).await, problem, "query[0].stream");
    }
    assert_eq!(store.length().await, 0);
}

pub async fn malformed_events_and_reads_are_refused(store: Subject) {
    let tags = vec!["red".to_owned(); limits::EVENT_TAGS + 1];
    let answer = store.append(NewEvent { tags, ..event("a") }.into()).await;
    assert_invalid(answer, Problem::TooLarge, "limit of 64");
    let answer = store.append(NewEvent { schema_version: 0, ..event("a") }.into()).await;
    assert_invalid(answer, Problem::Malformed, "schema_version");

    let of_items = |count| Read::new(Query { items: vec![Query::tag("a"); count], system: false });
    let from = |nth, item: QueryItem| Read { from_match: Some(nth), ..Read::new(item) };
    let reads = [
        (of_items(limits::QUERY_ITEMS + 1), Problem::TooLarge, "limit of 1000"),
        (of_items(0), Problem::Malformed, "query"),
        (Read::new(Query::category("a-1")), Problem::Malformed, "category"),
        (from(0, Query::stream("a")), Problem::Malformed, "from_match"),
        (from(1, Query::stream("a").tag("red")), Problem::Malformed, "from_match"),
        (from(1, QueryItem::default()), Problem::Malformed, "from_match"),
    ];
    for (read, problem, words) in reads {
        assert_invalid(store.read(&read).await, problem, words);
    }
}
