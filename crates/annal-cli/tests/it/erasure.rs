use annal::{Query, Store};
use serde_json::json;

use crate::sandbox::Sandbox;

const APPEND: &str =
    r#"append a Named {"name":"Annabel","sum":700.00} --personal /name=customer-41"#;

#[test]
fn a_personal_field_is_listed_by_subject_and_then_forgotten() {
    let sandbox = Sandbox::new();
    sandbox.run("forget customer-41").assert_fails(1, "there is none");
    sandbox.run("append a Named --personal /name=x").assert_fails(1, "is not in the data");
    sandbox.run("append a Named --personal /name").assert_fails(2, "/name=customer-41");
    assert!(!sandbox.store().exists());

    sandbox.run("append a Other").done();
    sandbox.run(APPEND).done();
    let listed = sandbox.run("read --subject customer-41").done();
    let end = r#""data":{"name":"Annabel","sum":700.00},"personal":{"/name":"customer-41"}}"#;
    assert!(listed.lines().count() == 1 && listed.trim_end().ends_with(end), "{listed}");
    assert!(sandbox.run("read --encrypted").done().contains(r#"{"name":{"$encrypted":""#));

    sandbox.run("forget customer-4").assert_fails(1, "has no personal data");
    let expected = json!({"subject": "customer-41", "position": 3, "behind": []});
    assert_eq!(sandbox.run("forget customer-41").lines(), [expected]);
    assert!(sandbox.run("read").done().contains(r#"{"name":{"$forgotten":true},"sum":700.00}"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn forget_works_beside_a_running_application() {
    let sandbox = Sandbox::new();
    sandbox.run(APPEND).done();
    let application = Store::open(sandbox.store()).await.unwrap();
    let data =
        async || application.read(Query::all()).collect().await.unwrap().remove(0).given.data;
    assert_eq!(data().await, r#"{"name":"Annabel","sum":700.00}"#.into());
    assert_eq!(sandbox.run("forget customer-41").positions(), [2]);
    assert_eq!(data().await, r#"{"name":{"$forgotten":true},"sum":700.00}"#.into());
}

#[test]
fn the_master_key_comes_from_the_environment_and_is_rotated() {
    let sandbox = Sandbox::new();
    let [old, new] = ['A', 'B'].map(|letter| format!("{letter}{}=", "A".repeat(42)));
    let works = |line: &str, keys: &str| {
        let mut command = sandbox.command(&line.split(' ').collect::<Vec<_>>());
        command.env("ANNAL_MASTER_KEY", keys).output().unwrap().status.success()
    };
    assert!(!works(APPEND, "") && !works(APPEND, "short"));
    assert!(works(APPEND, &old) && works("read", &old));
    sandbox.run("read").assert_fails(1, "put it in ANNAL_MASTER_KEY");
    assert!(works("keys rotate", &format!("{new},{old}")));
    assert!(works("read", &new) && !works("read", &old));
    sandbox.run("forget customer-41").done();
}
