//! CSV and its relatives, as people save them.

use super::{assert_refused, by_account, dated, events_of, gzip, utf16};

const CLEAN: &str = "\
account,kind,day,sum,code,note
7,Paid,2027-03-21,700.00,007,Zoë
NA,Paid,2027-03-02,12345678901234567890123,12,
NA,Paid,2027-03-02,12345678901234567890123,12,
";

#[tokio::test]
async fn values_keep_their_text_and_identical_rows_are_separate_events() {
    let second = r#"account-NA Paid 2027-03-02T00:00 {"account":"NA","kind":"Paid","day":"2027-03-02","sum":12345678901234567890123,"code":"12","note":null}"#;
    let first = r#"account-7 Paid 2027-03-21T00:00 {"account":"7","kind":"Paid","day":"2027-03-21","sum":700.00,"code":"007","note":"Zoë"}"#;
    assert_eq!(events_of(CLEAN, dated()).await, [first, second, second]);
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_events_of_a_clean_one() {
    let expected = events_of(CLEAN, dated()).await;
    let texts = [
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,,,,\n"),
        CLEAN.replace("Paid", "\"Paid\""),
        CLEAN.replace("\nNA", "\naccount,kind,day,sum,code,note\nNA"),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        format!("Payments, March\n\n{CLEAN}"),
        format!("Payments,,,,,\nby account,,,,,\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
    ];
    let bytes = [gzip(CLEAN.as_bytes()), utf16(&format!("\u{feff}{}", CLEAN.replace(',', "\t")))];
    for file in texts.map(String::into_bytes).into_iter().chain(bytes) {
        assert_eq!(events_of(&file, dated()).await, expected, "{}", file.escape_ascii());
    }
}

#[tokio::test]
async fn columns_are_found_however_they_are_spelt_and_none_is_lost() {
    let events = events_of(" Account ,KIND,a,a,a_2\n7,Paid,1,2,3\n", by_account()).await;
    assert_eq!(events, [r#"account-7 Paid {"Account":7,"KIND":"Paid","a":1,"a_3":2,"a_2":3}"#]);
    assert_refused("acount,kind\n7,Paid\n", by_account(), &["line 1", "\"account\"", "acount"])
        .await;
}

#[tokio::test]
async fn quoted_cells_keep_all_that_is_in_them() {
    let file = "account,kind,note\n7,Paid,\" a,\"\"b\"\"\r\n\\\0\u{2010}'😀 \"\n";
    let data =
        "{\"account\":7,\"kind\":\"Paid\",\"note\":\" a,\\\"b\\\"\\r\\n\\\\\\u0000\u{2010}'😀 \"}";
    assert_eq!(events_of(file, by_account()).await, [format!("account-7 Paid {data}")]);
}

#[tokio::test]
async fn local_numbers_are_text_until_their_decimal_mark_is_given() {
    let file = "account;kind;a;b;c;d\n7;Paid;-1.700,50;1,700.50;1\u{a0}000;21.03.2027\n";
    for (decimal, values) in [
        (None, "\"-1.700,50\",\"b\":\"1,700.50\",\"c\":\"1\u{a0}000\""),
        (Some(','), r#"-1700.50,"b":"1,700.50","c":1000"#),
        (Some('.'), r#""-1.700,50","b":1700.50,"c":1000"#),
    ] {
        let mut options = by_account();
        options.decimal = decimal;
        let event = events_of(file, options).await.remove(0);
        assert!(event.ends_with(&format!(r#""a":{values},"d":"21.03.2027"}}"#)), "{event}");
    }
}

#[tokio::test]
async fn joined_files_may_each_begin_with_a_byte_order_mark() {
    for file in [
        "account,kind\n7,Paid\n",
        "\"account\",kind\n7,Paid\n",
        "{\"account\":7,\"kind\":\"Paid\"}\n",
    ] {
        let events = events_of(format!("\u{feff}{file}").repeat(2), by_account()).await;
        assert_eq!(events, [r#"account-7 Paid {"account":7,"kind":"Paid"}"#; 2]);
    }
}

#[tokio::test]
async fn a_header_that_is_repeated_in_other_letter_case_is_no_event() {
    let file = "account,kind,čas\n7,Paid,a\nAccount,KIND,Čas\n7,Paid,a\n".to_owned();
    let events = events_of(file, by_account()).await;
    assert_eq!(events, [r#"account-7 Paid {"account":7,"kind":"Paid","čas":"a"}"#; 2]);
}

#[tokio::test]
async fn an_unknown_encoding_is_not_guessed() {
    let file = b"account,kind\n7,Paid\n8,Pay\xe9\n";
    assert_refused(file, by_account(), &["line 3", "--encoding"]).await;
    assert_refused(utf16(CLEAN), by_account(), &["--encoding"]).await;
    let mut options = by_account();
    options.encoding = Some("latin1".into());
    assert!(events_of(file, options).await[1].starts_with("account-8 Payé "));
}

#[tokio::test]
async fn day_and_month_are_told_apart_by_the_file_or_by_a_flag() {
    let file = "account,kind,day\n7,Paid,01/02/2027\n";
    assert_refused(file, dated(), &["line 2", "01/02/2027", "--time-format"]).await;
    for (later, first) in [("13/02/2027", "2027-02-01"), ("02/13/2027", "2027-01-02")] {
        assert!(events_of(format!("{file}7,Paid,{later}"), dated()).await[0].contains(first));
    }
    let mixed = format!("{file}7,Paid,13/02/2027\n7,Paid,02/13/2027");
    assert_refused(mixed, dated(), &["line 4"]).await;
    let mut options = dated();
    options.time_format = Some("%d/%m/%Y".into());
    options.timezone = Some(jiff::tz::TimeZone::fixed(jiff::tz::offset(1)));
    assert!(events_of(file, options).await[0].contains("2027-01-31T23:00"));
}

#[tokio::test]
async fn a_bad_row_names_its_line_however_far_into_the_file_it_is() {
    let good = format!("account,kind,day\r\n{}", "7,Paid,2027-03-01\r\n".repeat(20_000));
    for (row, cause) in [
        ("7,Pa", "only 2 of the 3 columns"),
        ("7,Paid,2027-03-01,x", "column 4"),
        ("7,Paid,\"2027-03-01", "never closed"),
        ("7,\"Pa\"id,2027-03-01", "closing quote"),
        ("7,\"Pa\"id\",2027-03-01", "closing quote"),
        ("7,\"Paid,2027-03-01\r\n7,\"Paid\",2027-03-01", "closing quote"),
        (",Paid,2027-03-01", "no value"),
        ("7,Paid,46467", "spreadsheet"),
        ("7,Paid,2027-02-30", "2027-02-30"),
        ("7,Pa\u{7}id,2027-03-01", "control character"),
    ] {
        assert_refused(format!("{good}{row}"), dated(), &["line 20002", cause]).await;
    }
    let zipped = gzip(good.as_bytes());
    assert_refused(&zipped[..zipped.len() - 4], dated(), &["cannot be read"]).await;
    assert_refused(" \n", dated(), &["empty"]).await;
}

#[tokio::test]
async fn no_damage_to_a_file_makes_the_import_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let json = r#"[{"account":7,"kind":"Zoë","day":"2027-03-21"},{"account":"é","kind":{}}]"#;
    for sample in [CLEAN, json].repeat(150) {
        let mut file = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..file.len());
            file[at] = random.choice(*b"\",;\t\r\n {}[]\\0\xc3").unwrap();
        }
        file.truncate(random.usize(1..2 * file.len()));
        let outcome = super::import(&super::empty().await, &file, dated()).await;
        let is_handled = matches!(outcome, Ok(_) | Err(annal::Error::Invalid { .. }));
        assert!(is_handled, "{outcome:?}: {}", file.escape_ascii());
    }
}
