use std::{fs, os::unix::fs::PermissionsExt};

use crate::sandbox::Sandbox;

/// A store of two events, with its seal in `first.seal`, and the public key.
pub fn sealed() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.run(r#"append account-7 Opened {"owner":"Ann"}"#).done();
    sandbox.run(r#"append account-7 Deposited {"cents":250} --key k"#).done();
    let first = sandbox.run("seal");
    assert!(first.status == 0 && first.messages.contains("made a signing key"), "{first:?}");
    fs::write(sandbox.0.path().join("first.seal"), first.output).unwrap();
    let key = sandbox.run("seal-key").done().trim().to_owned();
    (sandbox, key)
}

#[test]
fn a_seal_holds_as_the_log_grows_and_not_for_another_log_or_key() {
    let (sandbox, key) = sealed();
    sandbox.run("append account-7 Closed").done();
    let report = &sandbox.run(&format!("verify --seal first.seal --public-key {key}")).lines()[0];
    assert!(report["events"] == 3 && report["seal"]["size"] == 2 && report["notices"][0].is_null());
    let unchecked = sandbox.run("verify --seal first.seal").done();
    assert!(unchecked.contains("anyone can make a seal"));

    let stranger = sandbox.run("seal-key --new --signing-key other.key").output;
    let line = format!("verify --seal first.seal --public-key {stranger}");
    sandbox.run(&line).assert_fails(1, "carries the key");
    sandbox.run("--store other append a T").done();
    sandbox.run("--store other verify --seal first.seal").assert_fails(1, "covers 2 events");
    sandbox.run("--store other append a T").done();
    sandbox
        .run("--store other verify --seal first.seal")
        .assert_fails(1, "not those that were sealed");
}

#[test]
fn the_signing_key_is_private_outside_the_store_and_never_replaced_or_made_by_a_typo() {
    let (sandbox, key) = sealed();
    let path = sandbox.0.path().join("annal/seal.key");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.run("seal-key --new").assert_fails(1, "cannot create");
    sandbox.run("seal --signing-key typo.key").assert_fails(1, "cannot read typo.key");
    sandbox.run("seal --signing-key first.seal").assert_fails(1, "is not an unencrypted Ed25519");
    let pem = fs::read_to_string(path).unwrap().replace('\n', "\r\n");
    let piped = sandbox.run_with(&["seal", "--signing-key", "-"], pem.as_bytes());
    assert_eq!(piped.lines()[0]["public_key"], key);
}

#[test]
fn a_proof_is_checked_where_there_is_no_store_against_something_known_beforehand() {
    let (sandbox, key) = sealed();
    let proof = sandbox.run("prove 2 --seal first.seal").done();
    assert!(!sandbox.run("prove 2 --seal first.seal --without-data").done().contains("cents"));
    sandbox.run("prove 3 --seal first.seal").assert_fails(1, "not among the 2 events");
    fs::write(sandbox.0.path().join("later.seal"), sandbox.run("seal").done()).unwrap();
    fs::remove_dir_all(sandbox.store()).unwrap();

    let check = |flags: &[&str], proof: &str| {
        sandbox.run_with(&[&["verify-proof", "-"], flags].concat(), proof.as_bytes())
    };
    let event = &check(&["--public-key", &key], &format!("\u{feff}{proof}")).lines()[0];
    assert_eq!(event["data"]["text"], r#"{"cents":250}"#);
    check(&["--seal", "first.seal", "--public-key", &key], &proof).done();
    check(&["--seal", "later.seal"], &proof).assert_fails(1, "another seal");
    check(&["--public-key", &key], &proof.replace(":250}", ":950}"))
        .assert_fails(1, "does not show");
    check(&[], &proof).assert_fails(2, "--public-key");
}
