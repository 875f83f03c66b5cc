use annal::Conflict;

use super::*;

#[tokio::test]
async fn an_old_event_is_read_through_the_chain_and_stays_as_it_was_stored() -> Result<()> {
    let store = holding([raw("PaymentCharged", 1, FIRST_CHARGE)]).await;
    let (processor, processor_txn_id) = ("legacy".into(), "unknown".into());
    let second = ChargedV2 { amount: 7, currency: "EUR".into(), processor, processor_txn_id };
    store.append(annal::encode("payment-2", &second)?).await?;

    assert_eq!(read::<ChargedV2>(&store, Query::stream("payment-1")).await?, [second]);
    for id in [1, 2] {
        assert_eq!(
            store.aggregate::<Payments>().load(id).await?.unwrap().state.0,
            [legacy_charge(700)]
        );
    }
    let stored = store.read(Query::stream("payment-1")).collect().await?;
    assert_eq!(stored[0].given, raw("PaymentCharged", 1, FIRST_CHARGE));
    Ok(())
}

#[tokio::test]
async fn versions_stay_the_stored_ones_when_events_are_split_or_the_last_is_dropped() -> Result<()>
{
    let corrected = || raw("Corrected", 1, r#"{"wrong":5,"right":6}"#);
    let store = holding([corrected(), corrected(), raw("Viewed", 1, "{}")]).await;
    let payments = store.aggregate::<Payments>();
    let loaded = payments.load(1).await?.unwrap();
    assert_eq!((loaded.version, loaded.state.0.len()), (3, 4));

    let refunding = || payments.decide(1, |_| Ok(vec![refund(1)]));
    for counted_otherwise in [2, 4] {
        let refused = refunding().expect(counted_otherwise).await.err();
        std::assert_matches!(refused, Some(Error::Conflict(Conflict::Version { actual: 3, .. })));
    }
    assert_eq!(refunding().expect(3).await?.version, 4);
    Ok(())
}

fn mixed_history() -> [NewEvent; 5] {
    [
        raw("Billed", 1, FIRST_CHARGE),
        raw("Corrected", 1, r#"{"wrong":5,"right":6}"#),
        raw("Reversed", 1, r#"{"cents":8}"#),
        raw("Viewed", 1, "{}"),
        annal::encode("payment-1", &legacy_charge(9)).unwrap(),
    ]
}

#[tokio::test]
async fn a_read_by_type_finds_former_names_and_only_the_parts_that_it_asked_for() -> Result<()> {
    let store = holding(mixed_history()).await;
    let of_type = async |name| read::<Payment>(&store, Query::types([name])).await;
    assert_eq!(of_type("PaymentCharged").await?, [700, 6, 9].map(legacy_charge));
    assert_eq!(of_type("Refunded").await?, [5, 8].map(refund));
    assert_eq!(of_type("Corrected").await?, [refund(5), legacy_charge(6)]);

    let elsewhere = Query::types(["Refunded"]).or(Query::stream("other").types(["PaymentCharged"]));
    assert_eq!(read::<Payment>(&store, elsewhere).await?, [5, 8].map(refund));
    let everything = read::<Payment>(&store, Query::types(Payment::type_names())).await?;
    assert_eq!((everything.len(), &everything), (5, &read(&store, Query::all()).await?));
    Ok(())
}

#[tokio::test]
async fn a_decision_on_a_query_by_type_sees_and_is_guarded_against_former_names() -> Result<()> {
    let store = holding(mixed_history()).await;
    let payments = store.aggregate::<Payments>();
    let copy_refunds = |id| {
        let boundary = (payments.target(id), payments.matching(Query::types(["Refunded"])));
        store.decide(boundary, |(_, refunds)| Ok((refunds.0.clone(), ())))
    };
    assert_eq!(copy_refunds(2).await?.events.0, [5, 8].map(refund));
    store.append(raw("Reversed", 1, r#"{"cents":1}"#)).await?;
    assert_eq!(copy_refunds(3).await?.events.0, [5, 8, 5, 8, 1].map(refund));
    Ok(())
}

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
#[event(upcasters = awkward)]
enum Awkward {
    #[event(version = 4, alias = "Former")]
    Holed,
    Other,
}

fn awkward() -> Upcasters {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Holed", version = 3)]
    struct HoledV3 {
        strays: bool,
    }
    Upcasters::new()
        .json(("Holed", 1), |_| Ok(()))
        .typed(|old: HoledV3| Ok(if old.strays { Awkward::Other } else { Awkward::Holed }))
        .rename(("Ping", 1), ("Pong", 1))
        .rename(("Pong", 1), ("Ping", 1))
        .rename(("Misspelt", 1), ("Otter", 1))
        .json(("Failing", 1), |_| Err("no rate for that day".into()))
        .json(("Panicking", 1), |_| panic!("oh dear"))
        .split_json(("Unlisted", 1), [("Holed", 4)], |data| Ok(vec![("Other", data)]))
}

#[tokio::test]
async fn whatever_keeps_an_event_from_becoming_current_is_an_error_that_names_it() {
    let hole = "Holed has schema version 2, older than the 4 that this build reads, and no \
                upcaster takes version 2";
    for (name, version, data, expected) in [
        ("Holed", 2, "{}", hole),
        ("Holed", 1, "{}", &format!("upcasting Holed from schema version 1: {hole}")),
        ("Holed", 5, "{}", "Holed has schema version 5, newer than the 4"),
        ("Ping", 2, "{}", "Ping has schema version 2, newer than the 1"),
        ("Holed", 3, r#"{"strays":true}"#, "it gave Other, but only `split` may"),
        ("Holed", 3, r#"{"strays":false,"fee":1}"#, r#"version 3: Holed: unknown field "fee""#),
        ("Ping", 1, "{}", "go round in a circle"),
        ("Misspelt", 1, "{}", r#"Misspelt from schema version 1: unknown type "Otter""#),
        ("Failing", 1, "{}", "upcasting Failing from schema version 1: no rate for that day"),
        ("Panicking", 1, "{}", "panicked: oh dear"),
        ("Unlisted", 1, "{}", "it gave Other, which is not in its list"),
    ] {
        let cause = why_unreadable::<Awkward>(raw(name, version, data)).await;
        assert!(cause.contains(expected), "{cause}");
    }
    let under_an_alias = read_one::<Awkward>(raw("Former", 3, r#"{"strays":false}"#)).await;
    assert_eq!(under_an_alias.unwrap(), [Awkward::Holed]);
}

#[tokio::test]
async fn an_upcaster_that_would_never_be_called_stops_reading_and_writing() {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "PaymentCharged", upcasters = first_charges)]
    struct NotRaised;
    #[derive(Event, Serialize, Deserialize)]
    #[event(upcasters = twice)]
    struct Ambiguous;
    fn twice() -> Upcasters {
        Upcasters::new().discard(("Old", 1)).rename(("Old", 1), ("Ambiguous", 1))
    }

    let expected = "version 1 of PaymentCharged has an upcaster, but the type declares version 1";
    assert!(why_unreadable::<NotRaised>(raw("PaymentCharged", 1, "{}")).await.contains(expected));
    assert!(annal::encode("a", &NotRaised).unwrap_err().to_string().contains(expected));
    let cause = why_unreadable::<Ambiguous>(raw("Ambiguous", 1, "{}")).await;
    assert!(cause.contains("version 1 of Old has two upcasters"), "{cause}");
}
