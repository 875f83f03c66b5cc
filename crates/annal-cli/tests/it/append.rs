use serde_json::json;

use crate::sandbox::Sandbox;

const ID: &str = "0191f6a0-0000-7000-8000-000000000001";

#[test]
fn an_append_prints_its_receipt_and_stores_every_field() {
    let sandbox = Sandbox::new();
    let receipt = sandbox.run(&format!(
        r#"append account-7 Deposited {{"cents":250}} --id {ID} --tag a --tag b --schema-version 2
           --occurred-at 2027-03-01 --timezone -05:00 --metadata {{"user":"ann"}}"#
    ));
    assert_eq!(
        receipt.done(),
        "{\"position\":1,\"versions\":{\"account-7\":1},\"duplicate\":false}\n"
    );
    let event = sandbox.run("read").lines().remove(0);
    let expected = json!({
        "position": 1, "stream": "account-7", "version": 1, "id": ID, "type": "Deposited",
        "schema_version": 2, "tags": ["a", "b"], "recorded_at": event["recorded_at"],
        "occurred_at": "2027-03-01T05:00:00.000000Z", "content_type": "application/json",
        "metadata": {"user": "ann"}, "data": {"cents": 250},
    });
    assert_eq!(event, expected);
}

#[test]
fn a_wrong_expectation_is_a_conflict() {
    let sandbox = Sandbox::new();
    sandbox.run("append a Noted --expect exists").assert_fails(3, "expected to exist");
    sandbox.run("append a Noted --expect 0").done();
    sandbox.run("append a Noted --expect 0").assert_fails(3, r#""a" is at version 1"#);
    assert_eq!(sandbox.run("append a Noted --expect exists").positions(), [2]);
}

#[test]
fn a_retry_is_a_duplicate_and_a_reused_key_or_id_a_failure() {
    for (flag, name) in [("--key", "request-1"), ("--id", ID)] {
        let sandbox = Sandbox::new();
        let append = |data| sandbox.run(&format!("append a Noted {data} --expect 0 {flag} {name}"));
        assert_eq!(append(-1).lines()[0]["duplicate"], false);
        assert_eq!(
            append(-1).lines(),
            [json!({"position": 1, "versions": {"a": 1}, "duplicate": true})]
        );
        append(2).assert_fails(1, name);
        assert_eq!(sandbox.run("read").positions(), [1]);
    }
}

#[test]
fn bad_input_names_its_cause_and_creates_no_store() {
    let sandbox = Sandbox::new();
    let long_key = format!("append a Noted --key {}", "k".repeat(1025));
    let deep = format!("append a Noted {}{}", "[".repeat(129), "]".repeat(129));
    let cases = [
        ("append a Noted {broken", 1, "error: data: not JSON"),
        ("append a Noted -", 1, "data: is empty"),
        ("append a Noted --metadata user", 1, "metadata: not JSON"),
        ("append $own Noted", 1, "error: stream: "),
        ("append a Noted --tag $own", 1, "error: tags: "),
        ("append a\u{1b}[2J Noted", 1, "control character"),
        ("append a Noted --schema-version 0", 1, "schema_version"),
        (&long_key, 1, "limit of 1024"),
        (&deep, 1, "limit of 128"),
        ("append a", 2, "<TYPE>"),
        ("append a Noted --expect many", 2, "--expect"),
        ("append a Noted --id 7", 2, "--id"),
        ("append a Noted --occurred-at 01/02/2027", 2, "--occurred-at"),
        ("append a Noted --timezone Nowhere/City", 2, "--timezone"),
    ];
    for (line, status, words) in cases {
        sandbox.run(line).assert_fails(status, words);
        assert!(!sandbox.store().exists(), "{line}");
    }
}
