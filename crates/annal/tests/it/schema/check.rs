use annal::schema::HistoryCheck;

use super::*;

#[tokio::test]
async fn history_that_upcasts_passes_and_is_counted_by_type_and_version() -> Result<()> {
    let old = || raw("PaymentCharged", 1, FIRST_CHARGE);
    let new = annal::encode("payment-2", &legacy_charge(1))?;
    let store = holding([old(), new, old(), raw("Viewed", 1, "{}")]).await;
    let twice = HistoryCheck::new().aggregate::<Payments>().events::<Payment>(Query::all());
    let report = twice.run(&store).await?;
    assert!(report.passes(), "{report}");
    let rows: Vec<_> =
        report.types.iter().map(|row| (&*row.event_type, row.schema_version, row.events)).collect();
    assert_eq!(rows, [("PaymentCharged", 1, 2), ("PaymentCharged", 3, 1), ("Viewed", 1, 1)]);
    Ok(())
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Paid")]
struct Renamed {
    total: i64,
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Paid")]
struct Defaulted {
    #[serde(default)]
    total: i64,
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Paid", ignore_unknown_fields)]
struct Lenient {
    #[serde(default)]
    total: i64,
}

#[tokio::test]
async fn a_field_renamed_with_no_upcaster_fails_even_behind_a_default() -> Result<()> {
    let paid = |data| raw("Paid", 1, data);
    let store = holding([r#"{"total":1}"#, r#"{"amount":2}"#, r#"{"amount":300}"#].map(paid)).await;
    let check = HistoryCheck::new;
    for (check, expected) in [
        (check().events::<Renamed>(Query::all()), "2 of 3 fail\n  Paid: missing field `total`"),
        (
            check().events::<Defaulted>(Query::all()),
            "2 of 3 fail\n  Paid: unknown field \"amount\"",
        ),
        (check().events::<Lenient>(Query::all()), "0 of 3 fail\n  ignores field \"amount\""),
    ] {
        let report = check.run(&store).await?;
        let (text, first) =
            (report.to_string(), r#"version 2 of stream "payment-1", at position 2"#);
        assert!(!report.passes() && text.starts_with("Paid v1 as "), "{text}");
        assert!(text.contains(&format!("{expected}\n    in 2, first in {first}")), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn ignored_fields_and_unread_events_fail_until_each_is_accepted() -> Result<()> {
    let foreign = NewEvent::new("mail-1", "Sent", "{}");
    let store = holding([raw("Paid", 1, r#"{"a":1,"b":{"c":2}}"#), foreign]).await;
    let paid = || HistoryCheck::new().events::<Lenient>(Query::types(["Paid"]));
    let report = paid().run(&store).await?;
    let ignored: Vec<_> = report.types[0].ignored.iter().map(|it| &*it.what).collect();
    assert_eq!(ignored, ["a", "b"]);
    assert_eq!((report.types[1].read_as, report.types[1].failed), (None, 1));

    let allowed = || paid().allow_ignored("Paid", "a");
    assert!(!allowed().except(Query::category("mail")).run(&store).await?.passes());
    let allowed = allowed().allow_ignored("Paid", "b");
    assert!(!allowed.run(&store).await?.passes());
    assert!(allowed.except(Query::category("mail")).run(&store).await?.passes());
    Ok(())
}

#[tokio::test]
async fn causes_that_differ_for_every_event_are_all_counted_but_not_all_kept() -> Result<()> {
    let store = holding((0..100).map(|n| raw("Paid", 1, &format!(r#"{{"total":"{n}"}}"#)))).await;
    let report = HistoryCheck::new().events::<Renamed>(Query::all()).run(&store).await?;
    assert_eq!((report.types[0].failed, report.types[0].failures.len()), (100, 32));
    Ok(())
}
