//! `annal import`, and what `export` and `sql` then give back.

use std::{fs, path::Path, process::Stdio, time::Duration};

use annal::{Access, Append, NewEvent, Store, limits};
use serde_json::json;

use crate::sandbox::{Run, Sandbox};

const BY_ACCOUNT: [&str; 4] = ["--stream", "account-{account}", "--type", "{kind}"];

impl Sandbox {
    fn import(&self, flags: &[&str], input: impl AsRef<[u8]>) -> Run {
        self.run_with(&[&["import", "-"], flags].concat(), input.as_ref())
    }

    fn csv(&self, query: &str) -> String {
        self.sql(query, &["--format", "csv"]).done()
    }
}

impl Run {
    /// How many events an import added, whose summary must have `words`.
    #[track_caller]
    fn added(self, words: &str) -> u64 {
        assert!(self.status == 0 && self.messages.contains(words), "wanted {words:?}: {self:?}");
        serde_json::from_str::<serde_json::Value>(&self.output).unwrap()["added"].as_u64().unwrap()
    }
}

#[test]
fn neither_a_dry_run_nor_a_bad_file_creates_a_store() {
    let sandbox = Sandbox::new();
    let file = "account,kind,day\n7,Paid,2027-03-01 09:00\n";
    let flags = [&BY_ACCOUNT[..], &["--occurred-at", "day"]].concat();
    let run = sandbox.import(&[&flags[..], &["--dry-run", "--timezone", "-05:00"]].concat(), file);
    let shown =
        r#"{"stream":"account-7","type":"Paid","occurred_at":"2027-03-01T14:00:00.000000Z""#;
    assert!(run.output.starts_with(shown) && run.messages.contains("in -05:00"), "{run:?}");
    sandbox.import(&flags, format!("{file}8,Pa")).assert_fails(1, "line 3");
    sandbox.run("import missing.csv").assert_fails(1, "missing.csv");
    assert!(!sandbox.store().exists());
    assert_eq!(sandbox.import(&flags, file).added("read as UTC"), 1);
    assert_eq!(sandbox.import(&flags, file).added("nothing added"), 0);
}

#[tokio::test]
async fn a_killed_import_resumes() {
    const ROWS: u64 = 150_000;
    let sandbox = Sandbox::new();
    let rows: String = (1..=ROWS).map(|number| format!("{},Paid,{number}\n", number % 9)).collect();
    fs::write(sandbox.0.path().join("rows"), format!("account,kind,number\n{rows}")).unwrap();
    let arguments = [&["import", "rows"], &BY_ACCOUNT[..]].concat();
    let stored = async || Store::open_for(sandbox.store(), Access::Read).await?.head().await;
    let mut import = sandbox.command(&arguments).stderr(Stdio::inherit()).spawn().unwrap();
    while stored().await.map_or(0, |head| head.position) == 0 {
        assert!(import.try_wait().unwrap().is_none_or(|status| status.success()));
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    import.kill().unwrap();
    import.wait().unwrap();
    let before = stored().await.unwrap().position;
    assert!(sandbox.run_with(&arguments, b"").added("") <= ROWS - before);
    let in_order = "SELECT count(*) AS n, sum(position = data ->> 'number') AS m FROM events";
    assert_eq!(sandbox.sql(in_order, &[]).lines(), [json!({"n": ROWS, "m": ROWS})]);
}

#[test]
fn digits_text_key_order_and_odd_names_survive_import_export_and_sql() {
    let values = [
        "[12345678901234567890123,0.1234567890123456789,1.0,700.00]",
        "{\"\\u0000\u{2010}'😀\":\"\\u0000\u{2010}'😀\"}",
        r#"{"$type":"x","a":1}"#,
    ];
    let names = ["basket/1", "#football", "a b", "Acct-1", "acct-1", "..", "\u{e9}", "e\u{301}"];
    let events: Vec<_> = names.into_iter().zip(values.into_iter().cycle()).collect();
    let line = |(name, json): &(&str, &str)| {
        format!(r#"{{"stream":"{name}","type":"Noted","metadata":{json},"data":{json}}}"#)
    };
    let first = Sandbox::new();
    first.import(&[], events.iter().map(line).collect::<String>()).added("imported 8 events");
    for export in ["export", "export --after 0", "export --format cloudevents"] {
        let second = Sandbox::new();
        second.import(&[], first.run(export).done()).added("imported 8 events");
        let query = "SELECT data, metadata FROM events WHERE stream = ?";
        for (name, json) in &events {
            let rows = second.sql(query, &["--bind", name]).lines();
            assert_eq!(rows, [json!({"data": json, "metadata": json})], "{export}");
        }
    }
    let mut csv =
        csv::Reader::from_reader(std::io::Cursor::new(first.run("export --format csv").done()));
    let rows: Vec<_> = csv.records().map(Result::unwrap).collect();
    assert_eq!(rows.iter().map(|row| (&row[1], &row[11])).collect::<Vec<_>>(), events);
}

#[test]
fn a_retry_is_recognised_by_the_store_that_an_export_filled() {
    let (first, second) = (Sandbox::new(), Sandbox::new());
    let append = r#"append a Noted {"$type":"x","a":1} --key once"#;
    first.run(append).done();
    second.import(&[], first.run("export").done()).added("");
    assert_eq!(second.run(append).lines()[0]["duplicate"], true);
}

/// A store with a name each for the subjects `ann` and `bob`.
fn people() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["Ann", "Bob"] {
        let personal = format!("--personal /name={}", name.to_lowercase());
        sandbox.run(&format!(r#"append a Named {{"name":"{name}_Q."}} {personal}"#)).done();
    }
    sandbox
}

const NAMES: &str = "SELECT data ->> 'name' AS name FROM events";

#[test]
fn encrypted_fields_are_imported_with_their_keys_or_on_purpose_without() {
    let (first, second) = (people(), Sandbox::new());
    first.run("export --output keys --keys ./keys").assert_fails(2, "different files");
    first.run("export a --keys keys").assert_fails(2, "no filter");
    let (log, keys) = (first.run("export --keys keys").done(), first.0.path().join("keys"));
    assert!(!log.contains("_Q."), "{log}");
    let keys = ["--keys", keys.to_str().unwrap()];
    second.import(&[], &log).assert_fails(1, "no key for \"ann\"");
    second.import(&keys, people().run("export").done()).assert_fails(1, "no key for \"ann\"");
    second.import(&["--as-new"], &log).assert_fails(1, "encrypted");
    assert_eq!(second.import(&["--without-keys"], &log).added("no --keys"), 2);
    assert_eq!(second.import(&keys, &log).added(""), 0);
    assert_eq!(second.csv(NAMES), "name\nAnn_Q.\nBob_Q.\n");
}

#[test]
fn one_subjects_export_is_readable_and_is_encrypted_again_by_an_import() {
    let (file, other) = (people().run("export --subject bob").done(), Sandbox::new());
    assert!(file.contains("Bob_Q."), "{file}");
    assert_eq!(other.import(&[], file).added(""), 1);
    assert_eq!(other.csv(NAMES), "name\nBob_Q.\n");
    assert!(!other.run("export").done().contains("Bob_Q."));
}

#[tokio::test]
async fn an_erasure_reaches_an_earlier_import_and_an_older_file_of_keys_does_not_undo_it() {
    let (first, earlier, later) = (people(), Sandbox::new(), Sandbox::new());
    let keys = first.0.path().join("keys");
    let keys = ["--keys", keys.to_str().unwrap()];
    earlier.import(&keys, first.run("export --keys keys").done()).added("");
    let store = Store::open(first.store()).await.unwrap();
    store.forget("ann").await.unwrap();
    let log = first.run("export").done();

    assert_eq!(earlier.import(&[], &log).added(""), 1);
    assert_eq!(later.import(&keys, &log).added(""), 3);
    let names = [json!({"name": r#"{"$forgotten":true}"#}), json!({"name": "Bob_Q."})];
    for sandbox in [earlier, later] {
        assert_eq!(sandbox.sql(NAMES, &[]).lines(), names);
    }
}

#[tokio::test]
async fn events_at_the_size_limit_pass_through_and_a_larger_one_is_refused() {
    let (first, second) = (Sandbox::new(), Sandbox::new());
    let json = |size_bytes: usize| format!("\"{}\"", "x".repeat(size_bytes - 2));
    let largest = json(limits::EVENT_BYTES);
    let store = Store::open(first.store()).await.unwrap();
    store.append(Append::new(vec![NewEvent::new("a", "Big", &*largest); 2])).await.unwrap();
    for format in ["csv", "cloudevents"] {
        let file = first.run(&format!("export --format {format}")).done();
        assert_eq!(file.matches(largest.trim_matches('"')).count(), 2);
    }
    assert_eq!(second.import(&[], first.run("export").done()).added(""), 2);
    assert_eq!(second.csv("SELECT sum(length(data)) AS n FROM events"), "n\n33554432\n");

    let over = format!(r#"{{"stream":"a","type":"Big","data":{}}}"#, json(limits::EVENT_BYTES + 1));
    second.import(&[], over).assert_fails(1, "limit of 16777216");
    let row = format!("stream,type,note\na,Big,{largest}\n");
    second.import(&[], row).assert_fails(1, "limit of 16777216");
}

fn data(name: &str) -> String {
    let folder = std::env::var_os("ANNAL_TEST_DATA").expect("ANNAL_TEST_DATA");
    Path::new(&folder).join(name).canonicalize().unwrap().to_str().unwrap().to_owned()
}

/// From the PKDD'99 Discovery Challenge (Petr Berka, Marta Sochorova).
#[test]
#[ignore = "needs ANNAL_TEST_DATA"]
fn a_banks_transactions_give_its_balances() {
    let (sandbox, file) = (Sandbox::new(), data("berka/transactions.asc"));
    let import = ["import", &file, "--stream", "account-{account_id}", "--type", "{type}"];
    let import = [&import[..], &["--occurred-at", "date", "--time-format", "%y%m%d"]].concat();
    sandbox.run_with(&import[..8], b"").assert_fails(1, "two-digit year");
    assert_eq!(sandbox.run_with(&import, b"").added("from 1993-01-01"), 46_997);
    let balances = sandbox.csv(
        "SELECT data ->> 'account_id' AS account_id, count(*) AS rows,
            sum(iif(type = 'PRIJEM', 1, -1) * CAST(round(100 * (data ->> 'amount')) AS INTEGER))
                AS sum_signed_hundredths,
            substr(strftime('%Y%m%d', max(occurred_at)), 3) AS last_date
        FROM events GROUP BY stream ORDER BY 1",
    );
    let expected = fs::read_to_string(data("berka/expected.csv")).unwrap();
    let expected = expected.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let expected: Vec<_> = expected.map(|row| [row[0], row[1], row[2], row[4]].join(",")).collect();
    assert_eq!(expected.len(), 1 + 1229);
    assert_eq!(balances.lines().collect::<Vec<_>>(), expected);
}

/// From 4TU.ResearchData (Mirko Polato, 2017).
#[test]
#[ignore = "needs ANNAL_TEST_DATA"]
fn a_help_desks_tickets_give_its_variants() {
    let (sandbox, file) = (Sandbox::new(), data("helpdesk/helpdesk.csv"));
    let import = ["import", &file, "--stream", "ticket-{Case ID}", "--type", "{Activity}"];
    let import = [&import[..], &["--occurred-at", "Complete Timestamp"]].concat();
    assert_eq!(sandbox.run_with(&import, b"").added("\"Variant_2\""), 21_348);
    let variants = sandbox.csv(
        "SELECT count(*) AS cases, count(DISTINCT path) AS paths, count(DISTINCT known) AS known,
            count(DISTINCT path || known) AS pairs
        FROM (SELECT group_concat(type, '>' ORDER BY version) AS path,
            data ->> 'Variant index' AS known FROM events GROUP BY stream)",
    );
    assert_eq!(variants, "cases,paths,known,pairs\n4580,226,226,226\n");
}
