//! Data and names come back as they were given.

use annal::limits;

use crate::sandbox::Sandbox;

#[test]
fn digits_text_and_key_order_survive_and_the_retry_is_recognised() {
    let values = [
        "[12345678901234567890123,0.1234567890123456789,1.0,700.00]",
        "{\"\\u0000\u{2010}'😀\":\"\\u0000\u{2010}'😀\u{9b}\"}",
        r#"{"$type":"x","a":1}"#,
    ];
    for json in values {
        let sandbox = Sandbox::new();
        for duplicate in [false, true] {
            let arguments = ["append", "a", "Noted", json, "--metadata", json, "--key", "once"];
            assert_eq!(sandbox.run_with(&arguments, b"").lines()[0]["duplicate"], duplicate);
        }
        let line = sandbox.run("read").done();
        assert!(line.ends_with(&format!("\"metadata\":{json},\"data\":{json}}}\n")), "{line}");
    }
}

#[test]
fn streams_with_similar_or_odd_names_stay_distinct() {
    let sandbox = Sandbox::new();
    let names =
        ["basket/1", "#football", "a b", "Acct-1", "acct-1", "..", "\u{e9}", "e\u{301}", "-a"];
    for name in names {
        sandbox.run_with(&["append", "--expect", "0", "--", name, "Noted"], b"").done();
    }
    for name in names {
        let events = sandbox.run_with(&["read", "--", name], b"").lines();
        assert_eq!(events.iter().map(|event| &event["stream"]).collect::<Vec<_>>(), [name]);
    }
}

#[test]
fn a_category_is_not_a_prefix() {
    let sandbox = Sandbox::new();
    for stream in ["user-1", "user-v1-54", "users-1", "user_x-1", "user"] {
        sandbox.run(&format!("append {stream} Noted")).done();
    }
    assert_eq!(sandbox.run("read --category user").positions(), [1, 2, 5]);
    sandbox.run("read --category user-v1").assert_fails(1, "category");
}

#[test]
fn json_as_editors_save_it_is_the_same_request_as_an_argument() {
    let sandbox = Sandbox::new();
    let json = r#"{"name":"Zoë"}"#;
    sandbox.run(&format!("append a Named {json} --key once")).done();
    let append =
        |input: &[u8]| sandbox.run_with(&["append", "a", "Named", "-", "--key", "once"], input);
    let saved = format!("\u{feff}{json}\r\n");
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let plain = format!("\n{json}\n\n").into_bytes();
    for input in [plain, saved.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(append(&input).lines()[0]["duplicate"], true);
    }
    append(b"{\"name\":\"Zo\xeb\"}").assert_fails(1, "save it as UTF-8");
    append(b"{\0}\0").assert_fails(1, "save it as UTF-8");
    append(b"\n{}\n{}\n").assert_fails(1, "line 3");
}

#[test]
fn other_bytes_are_stored_untouched() {
    let sandbox = Sandbox::new();
    let arguments = ["append", "a", "Uploaded", "-", "--content-type", "text/plain"];
    sandbox.run_with(&arguments, b"\xef\xbb\xbf\xff\n").done();
    assert_eq!(sandbox.run("read").lines()[0]["data_base64"], "77u//wo=");
}

#[test]
fn an_event_at_the_size_limit_is_read_back_and_a_larger_one_refused() {
    let sandbox = Sandbox::new();
    let json = |size_bytes: usize| format!("\"{}\"\n", "x".repeat(size_bytes - 2));
    let append =
        |size_bytes| sandbox.run_with(&["append", "a", "Big", "-"], json(size_bytes).as_bytes());
    for size_bytes in [limits::EVENT_BYTES + 1, 3 * limits::EVENT_BYTES] {
        append(size_bytes).assert_fails(1, "limit of 16777216");
    }
    append(limits::EVENT_BYTES).done();
    assert!(sandbox.run("read").done().ends_with(&json(limits::EVENT_BYTES).replace('\n', "}\n")));
}
