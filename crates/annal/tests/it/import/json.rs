//! JSON rows, events and CloudEvents.

use annal::import::Options;

use super::{assert_refused, by_account, empty, events_of, gzip, import, log, utf16};

#[tokio::test]
async fn lines_and_arrays_give_the_same_events_with_their_digits_and_key_order() {
    let row = r#"{"$type":"x","kind":"Paid","to":{"id":7},"sum":[1.0,700.00,0.1234567890123456789],"a":" \u0000"}"#;
    let spaced = row.replace(',', " ,\r\n  ");
    let mut options = by_account();
    options.stream = Some("account-{to.id}".into());
    for file in [
        format!("{row}\n{row}").into_bytes(),
        format!("\u{feff}\r\n{row}\r\n\r\n{row}\r\n").into_bytes(),
        format!("[\n{spaced},\n{spaced}\n]\n").into_bytes(),
        gzip(&utf16(&format!("\u{feff}[{row},{row}]"))),
    ] {
        assert_eq!(
            events_of(file, options.clone()).await,
            vec![format!("account-7 Paid {row}"); 2]
        );
    }
}

#[tokio::test]
async fn spaces_around_a_value_do_not_make_another_stream_or_type() {
    let row = r#"{"account":"7 ","kind":" Paid"}"#;
    assert_eq!(events_of(row, by_account()).await, [format!("account-7 Paid {row}")]);
}

#[tokio::test]
async fn a_bad_or_cut_off_object_names_its_line() {
    let row = r#"{"account":7,"kind":"Paid"}"#;
    for (file, cause) in [
        (format!("{row}\n{{\"account\":7,\"ki"), "cut off"),
        (format!("{row}\n{{\"account\":7,\n"), "cut off"),
        (format!("{row}\n{{\"account\":7}}"), "no field \"kind\""),
        (format!("{row}\n{{\"account\":NaN}}"), "not JSON"),
        (format!("{row}\n{{\"account\":7,}}\n"), "not JSON"),
        (format!("\n// March\n{row}"), "above the JSON"),
        (format!("{row}\n7"), "JSON object"),
        (format!("[{row}\n{row}]"), "comma"),
    ] {
        assert_refused(file, by_account(), &["line 2", cause]).await;
    }
    assert_refused(format!("[{row}"), by_account(), &["ends before its array"]).await;
}

#[tokio::test]
async fn events_keep_their_own_fields_and_a_known_id_is_refused() {
    let line = r#"{"stream":"a-1","type":"Paid","tags":["vip"],"id":"01a40051-6a80-7000-9d0b-6c1f3e2a7b44","data":1.0}"#;
    let store = empty().await;
    import(&store, line, Options::default()).await.unwrap();
    let expected = annal::NewEvent::from_json(line.as_bytes()).unwrap();
    assert_eq!(log(&store).await[0].given, expected);

    let more = format!("{}\n{line}", r#"{"stream":"a-1","type":"Opened","data":{}}"#);
    for file in [more.replace("1.0", "2.0"), more] {
        let error = import(&store, file, Options::default()).await.unwrap_err();
        assert!(error.to_string().contains("01a40051"), "{error}");
    }
    assert_eq!(log(&store).await.len(), 1);
    assert_refused(line.replace("a-1", "$own"), Options::default(), &["line 1", "$own"]).await;
    assert_refused(line.replace("tags", "tag"), Options::default(), &["line 1", "tag"]).await;
}

#[tokio::test]
async fn a_cloud_event_keeps_its_other_attributes_as_metadata() {
    let batch = r#"[
        {"specversion":"1.0","id":"A1","source":"/shop","subject":"order-1","type":"Placed",
         "time":"2027-03-01T10:00:00+01:00","region":"eu","data":{ "sum": 7.00 }},
        {"specversion":"1.0","id":"A2","source":"/shop","type":"Noted",
         "datacontenttype":"text/plain","data":"a \"b\""}]"#;
    let expected = [r#"order-1 Placed 2027-03-01T09:00 {"sum":7.00}"#, r#"/shop Noted a "b""#];
    assert_eq!(events_of(batch, Options::default()).await, expected);
    let store = empty().await;
    import(&store, batch, Options::default()).await.unwrap();
    let metadata = br#"{"id":"A1","source":"/shop","region":"eu"}"#;
    assert_eq!(log(&store).await[0].given.metadata.as_bytes(), metadata);
}
