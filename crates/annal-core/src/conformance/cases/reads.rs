//! Queries, pages and lists of names.

use super::{NONE, about, across, conflict, event, repeated, sized};
use crate::{
    Append, Checkpoint, Conflict, Mark, NewEvent, Query, QueryItem, Read, TermKind, TermList,
    conformance::{Model, Subject},
    limits,
};

pub async fn an_item_needs_any_of_its_types_and_all_of_its_tags(store: Subject) {
    let typed = |stream, name| NewEvent::new(stream, name, "{}");
    let events = [
        typed("a-1", "Opened").tag("red"),
        typed("a-2", "Opened").tag("red").tag("blue").tag("red"),
        typed("b-1", "Closed").tag("blue"),
        typed("a-1", "Moved"),
    ];
    store.add(Append::new(events)).await;
    let in_both =
        |category: &str| QueryItem { category: Some(category.into()), ..Query::stream("a-1") };
    let cases: [(Query, &[u64]); 10] = [
        (Query::types(["Closed", "Moved", "Closed", "Unused"]).into(), &[3, 4]),
        (Query::tag("red").into(), &[1, 2]),
        (Query::tag("red").tag("blue").into(), &[2]),
        (Query::tag("red").tag("unused").into(), &[]),
        (Query::category("a").types(["Opened", "Closed"]).tag("blue").into(), &[2]),
        (in_both("a").into(), &[1, 4]),
        (in_both("b").into(), &[]),
        (Query::tag("blue").or(Query::tag("red")), &[1, 2, 3]),
        (Query::tag("red").or(QueryItem::default()), &[1, 2, 3, 4]),
        (Query::stream("red").or(Query::tag("Opened")).or(Query::types(["a"])), &[]),
    ];
    for (query, positions) in cases {
        assert_eq!(store.matching(query.clone()).await, positions, "{query:?}");
    }
}

pub async fn a_subject_finds_each_of_its_events_once(store: Subject) {
    let twice = about("ann", about("bob", about("ann", event("b"))));
    store.add(Append::new([about("ann", event("a")), event("ann").tag("ann"), twice])).await;
    assert_eq!(store.matching(Query::subject("ann")).await, [1, 3]);
    assert_eq!(store.matching(Query::subject("bob")).await, [3]);
    let in_stream = QueryItem { stream: Some("a".into()), ..Query::subject("ann") };
    assert_eq!(store.matching(in_stream).await, [1]);
}

pub async fn annals_own_streams_match_only_when_asked_for(store: Subject) {
    let own = event("$own-1").tag("red").tag("$flag");
    store.add(Append::new([event("a").tag("red"), own, event("$own-2").tag("red")])).await;
    for item in [QueryItem::default(), Query::tag("red"), Query::types(["Noted"])] {
        assert_eq!(store.matching(item.clone()).await, [1]);
        assert_eq!(store.matching(Query::from(item).with_system()).await, [1, 2, 3]);
    }
    assert_eq!(store.matching(Query::stream("$own-1")).await, [2]);
    assert_eq!(store.matching(Query::category("$own")).await, [2, 3]);
    assert_eq!(store.matching(Query::tag("$flag").or(Query::tag("red"))).await, [1, 2]);
    store.add(Append::default().unless(Query::all(), 1)).await;
    conflict(store.append(Append::default().unless(Query::all().with_system(), 1)).await);
}

pub async fn a_range_leaves_out_both_its_ends_in_either_direction(store: Subject) {
    store.add(across(&["a", "b", "a", "a", "b", "a"])).await;
    let ranges: [(u64, u64, &[u64]); 6] = [
        (0, u64::MAX, &[1, 3, 4, 6]),
        (1, 6, &[3, 4]),
        (3, 4, &[]),
        (4, 2, &[]),
        (0, 0, &[]),
        (u64::MAX, u64::MAX, &[]),
    ];
    for (after, before, positions) in ranges {
        let read = Read { after, before, ..Read::new(Query::stream("a")) };
        assert_eq!(store.positions(read.clone()).await, positions);
        let mut reversed = store.positions(Read { backwards: true, ..read }).await;
        reversed.reverse();
        assert_eq!(reversed, positions);
    }
}

pub async fn a_read_can_start_at_its_nth_match(store: Subject) {
    let red = |stream| event(stream).tag("red");
    store.add(Append::new([red("a"), red("$own"), event("b"), red("a"), red("a")])).await;
    let from = |nth, item| Read { from_match: Some(nth), ..Read::new(item) };
    let back = |read| Read { backwards: true, ..read };
    let stream = || Query::stream("a");
    assert_eq!(store.positions(from(2, stream())).await, [4, 5]);
    assert_eq!(store.positions(back(from(2, stream()))).await, [4, 1]);
    assert_eq!(store.positions(Read { after: 4, ..from(2, stream()) }).await, [5]);
    assert_eq!(store.positions(from(3, Query::tag("red"))).await, [4, 5]);
    assert_eq!(store.positions(back(from(2, Query::tag("red")))).await, [1]);
    for past_the_last in [4, u64::MAX] {
        assert_eq!(store.positions(from(past_the_last, stream())).await, NONE);
        assert_eq!(store.positions(back(from(past_the_last, stream()))).await, [5, 4, 1]);
    }
}

pub async fn a_page_says_how_far_it_looked_and_whether_more_match(store: Subject) {
    let head = store.add(across(&["a", "b", "a", "b", "b"])).await.checkpoint();
    let all = || Read::new(Query::stream("a"));
    let cases = [
        (all(), 2, false, 5),
        (Read { limit: 0, ..all() }, 0, true, 0),
        (Read { limit: 1, ..all() }, 1, true, 1),
        (Read { limit: 2, ..all() }, 2, false, 5),
        (Read { before: 3, ..all() }, 1, false, 2),
        (Read { after: 9, ..all() }, 0, false, 5),
        (Read { backwards: true, after: 2, ..all() }, 1, false, 0),
        (Read { backwards: true, limit: 1, ..all() }, 1, true, 3),
        (Read::new(Query::stream("unused")), 0, false, 5),
    ];
    for (read, count, more, position) in cases {
        let page = store.read(&read).await.unwrap();
        let through =
            if position == 0 { Checkpoint::START } else { Checkpoint { position, ..head } };
        let found = (page.events.len(), page.more, page.through, page.head);
        assert_eq!(found, (count, more, through, head), "{read:?}");
    }
}

pub async fn pages_are_bounded_and_end_between_appends(store: Subject) {
    let append = repeated(sized("a", limits::PAGE_BYTES / 10), 7);
    store.append_chain(vec![append; 12]).await;
    let model = Model::of(store.events(Query::all()).await);
    assert_eq!(model.head().position, 84);
    for item in [QueryItem::default(), Query::stream("a")] {
        for backwards in [false, true] {
            let read = Read { backwards, ..Read::new(item.clone()) };
            assert!(store.read(&read).await.unwrap().events.len() <= 14);
            model.check_read(&*store, read).await;
        }
    }
}

pub async fn a_read_from_another_history_is_refused(store: Subject) {
    let seen = store.add(event("a")).await.checkpoint();
    store.add(event("a")).await;
    let within = |history| Read { history, ..Read::new(Query::stream("unused")) };
    store.read(&within(seen)).await.unwrap();
    for (position, mark) in [(1, Mark(seen.mark.0 ^ 1)), (2, seen.mark), (3, seen.mark)] {
        let foreign = Checkpoint { position, mark };
        assert_eq!(conflict(store.read(&within(foreign)).await), Conflict::History(foreign));
    }
}

pub async fn names_are_listed_in_byte_order_with_their_counts(mut store: Subject) {
    store.add(across(&["b-1", "a-2", "a-10", "é", "$own-1", "a_-1"])).await;
    store.restart().await;
    store.add(Append::new([event("a-2"), NewEvent::new("B", "Added", "{}")])).await;
    let cases = [
        (TermKind::Stream, "", None, 9, "$own-1:1 B:1 a-10:1 a-2:2 a_-1:1 b-1:1 é:1"),
        (TermKind::Stream, "a-", None, 9, "a-10:1 a-2:2"),
        (TermKind::Stream, "a_", Some("B"), 9, "a_-1:1"),
        (TermKind::Stream, "", Some("a-10"), 2, "a-2:2 a_-1:1"),
        (TermKind::Stream, "a", Some("b"), 9, ""),
        (TermKind::Stream, "", None, 0, ""),
        (TermKind::Category, "", None, usize::MAX, "$own:1 B:1 a:3 a_:1 b:1 é:1"),
        (TermKind::Type, "", None, 9, "Added:1 Noted:7"),
    ];
    for (kind, prefix, after, limit, expected) in cases {
        let list = TermList { kind, prefix: prefix.into(), after: after.map(Into::into), limit };
        let terms = store.terms(&list).await.unwrap();
        let terms: Vec<_> =
            terms.iter().map(|term| format!("{}:{}", term.name, term.count)).collect();
        assert_eq!(terms.join(" "), expected, "{list:?}");
    }
}
