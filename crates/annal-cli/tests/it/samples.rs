//! What each release stored must open, whole, in every later one. `scripts/make-samples` wrote it.

use std::{
    collections::BTreeMap,
    fs,
    io::read_to_string,
    path::Path,
    process::{Command, Stdio},
};

use annal_test_servers::Server;
use flate2::read::GzDecoder;
use serde_json::{Value, json, value::RawValue};

use crate::sandbox::Sandbox;

/// For each release, a sandbox that holds a copy of its samples.
fn releases() -> Vec<Sandbox> {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    let copy = |release: std::io::Result<fs::DirEntry>| {
        let (from, sandbox) = (release.unwrap().path().join("."), Sandbox::new());
        let copied = Command::new("cp").arg("-R").args([&from, sandbox.0.path()]).status();
        assert!(copied.unwrap().success());
        sandbox
    };
    let releases: Vec<_> = fs::read_dir(samples).unwrap().map(copy).collect();
    assert!(!releases.is_empty());
    releases
}

fn unzipped(sandbox: &Sandbox, name: &str) -> String {
    read_to_string(GzDecoder::new(fs::File::open(sandbox.0.path().join(name)).unwrap())).unwrap()
}

#[track_caller]
fn succeeds(sandbox: &Sandbox, line: &str) -> String {
    let run = sandbox.run(line);
    assert_eq!(run.status, 0, "{line}: {run:?}");
    run.output
}

/// Every event reads as it did, the seal holds, and the store takes retries and new events.
fn assert_whole(sandbox: &Sandbox, store: &str) {
    let annal = |line: &str| succeeds(sandbox, &format!("--store {store} {line}"));
    let (then, now) = (unzipped(sandbox, "events.jsonl.gz"), annal("read --system"));
    assert_eq!(now.lines().count(), then.lines().count());
    for (then, now) in then.lines().zip(now.lines()) {
        let [then, now]: [BTreeMap<&str, &RawValue>; 2] =
            [then, now].map(|line| serde_json::from_str(line).unwrap());
        // A later version may add fields.
        for (field, value) in then {
            assert_eq!(now[field].get(), value.get());
        }
    }
    assert!(now.contains(r#"{"name":"kept"}"#) && !now.contains(r#""erased""#));
    annal("verify --seal seal.json");
    assert_eq!(annal("read --tag red").lines().count(), 1);
    assert!(annal("append account-1 Closed --key once").contains(r#""duplicate":true"#));
    annal("append scan-1 Filed --expect 1");
}

fn assert_has_its_cells(sandbox: &Sandbox, store: &str) {
    assert!(succeeds(sandbox, &format!("--store {store} token list")).contains("clerk"));
}

#[test]
fn a_folder_of_every_release_opens_whole() {
    for sandbox in releases() {
        assert_whole(&sandbox, "embedded");
        assert_has_its_cells(&sandbox, "embedded");
    }
}

fn server_with(sandbox: &Sandbox, dump: &str) -> Server {
    let (server, script) = (Server::start(), sandbox.0.path().join("postgres.sql"));
    fs::write(&script, unzipped(sandbox, dump)).unwrap();
    let mut psql = Command::new(Server::program("psql"));
    psql.args(["-X", "-v", "ON_ERROR_STOP=1", &server.url(), "-f"]).arg(script);
    assert!(psql.stdout(Stdio::null()).status().unwrap().success());
    server
}

#[test]
fn a_postgres_schema_of_every_release_opens_whole() {
    for sandbox in releases() {
        let server = server_with(&sandbox, "postgres.sql.gz");
        assert_whole(&sandbox, &server.url());
        assert_has_its_cells(&sandbox, &server.url());
    }
}

/// `annal-trials` must be built too, as it is for the whole workspace.
#[test]
fn an_application_of_every_release_goes_on_where_it_stopped() {
    for sandbox in releases() {
        let (folder, server) = (sandbox.0.path(), server_with(&sandbox, "application.sql.gz"));
        fs::remove_dir_all(folder.join("embedded")).unwrap();
        let tar =
            Command::new("tar").args(["-xf", "application.tar.gz"]).current_dir(folder).status();
        assert!(tar.unwrap().success());
        for store in ["embedded", &server.url()] {
            let mut application = Command::new(concat!(env!("CARGO_BIN_EXE_annal"), "-trials"));
            let run = application.args(["sample", "resume", store]).current_dir(folder).output();
            let run = run.unwrap();
            assert!(run.status.success(), "{run:?}");
            let expected = json!({
                "published": 1,
                "parked": [["order-2", "no address"]],
                "mailed": [50_000, 600_000, 20, 300],
                "total": {"cents": 654_000},
                "holds": 2,
            });
            assert_eq!(serde_json::from_slice::<Value>(&run.stdout).unwrap(), expected, "{store}");
        }
    }
}

#[test]
fn a_backup_of_every_release_is_restored_whole() {
    for sandbox in releases() {
        succeeds(&sandbox, "--store restored restore backup");
        assert_whole(&sandbox, "restored");
        assert_has_its_cells(&sandbox, "restored");
    }
}

#[test]
fn an_export_of_every_release_is_imported_whole() {
    for sandbox in releases() {
        succeeds(&sandbox, "--store imported import export.jsonl.gz --keys keys.jsonl");
        assert_whole(&sandbox, "imported");
    }
}

#[test]
fn a_proof_of_every_release_holds() {
    for sandbox in releases() {
        assert!(succeeds(&sandbox, "verify-proof proof.json --seal seal.json").contains("700.00"));
    }
}

#[test]
fn a_folder_or_an_export_in_a_newer_format_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.run("append a Noted").done();
    let newer = sandbox.run("export").done().replace(r#""format":1"#, r#""format":200"#);
    let import = sandbox.run_with(&["--store", "other", "import", "-"], newer.as_bytes());
    import.assert_fails(1, "has format 200");

    // The head's first frame is a checksum, a length, and 17 bytes that begin with the format.
    let path = sandbox.store().join("head");
    let mut head = fs::read(&path).unwrap();
    head[5] = 200;
    let checksum = xxhash_rust::xxh3::xxh3_64(&head[4..22]) as u32;
    head[..4].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, &head).unwrap();
    sandbox.run("read").assert_fails(1, "has format version 200");
    sandbox.run("append a Noted").assert_fails(1, "has format version 200");
    assert_eq!(fs::read(path).unwrap(), head);
}
