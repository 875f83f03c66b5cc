use std::io::{BufRead, BufReader};

use annal::{Append, NewEvent, Store};

use crate::sandbox::Sandbox;

async fn holding(events: impl IntoIterator<Item = NewEvent>) -> Sandbox {
    let sandbox = Sandbox::new();
    let store = Store::open(sandbox.store()).await.unwrap();
    store.backend().append(Append::new(events)).await.unwrap();
    store.close().await.unwrap();
    sandbox
}

#[tokio::test]
async fn filters_combine() {
    let at = |stream, name, time: &str| {
        NewEvent::new(stream, name, "{}").occurred_at(time.parse().unwrap())
    };
    let sandbox = holding([
        at("a-1", "Opened", "2001-03-31T12:00Z").tag("red"),
        at("a-2", "Opened", "2001-03-31T23:59:59.999999Z").tag("red").tag("blue"),
        at("b-1", "Closed", "2001-04-01T00:00Z").tag("blue"),
        at("$own", "Noted", "2001-01-01T00:00Z"),
        at("a-1", "Moved", "2001-03-01T00:00Z"),
    ])
    .await;
    let cases: [(&str, &[u64]); 15] = [
        ("", &[1, 2, 3, 5]),
        ("--system", &[1, 2, 3, 4, 5]),
        ("a-1", &[1, 5]),
        ("unused", &[]),
        ("--type Closed --type Moved", &[3, 5]),
        ("--tag red --tag blue", &[2]),
        ("--category a --tag blue", &[2]),
        ("--after 1 --before 5", &[2, 3]),
        ("--backwards --limit 2", &[5, 3]),
        ("--limit 0", &[]),
        ("--occurred-by 2001-03-31", &[1, 2, 5]),
        ("--occurred-by 2001-03-31 --timezone +02:00", &[1, 5]),
        ("--occurred-by 2001-03-31T12:00", &[1, 5]),
        ("--occurred-by 2001-03-31 --recorded-by 2001-03-31", &[]),
        ("--occurred-by 2001-03-01 --recorded-by 9000-01-01", &[5]),
    ];
    for (filters, positions) in cases {
        assert_eq!(sandbox.run(&format!("read {filters}")).positions(), positions, "{filters}");
    }
    sandbox.run("read --follow --backwards").assert_fails(2, "--backwards");
    sandbox.run("read --recorded-by yesterday").assert_fails(2, "--recorded-by");
}

#[tokio::test]
async fn a_table_lines_up_and_events_cannot_drive_the_terminal() {
    let time = "2027-03-01T09:00:00.5Z".parse().unwrap();
    let sandbox = holding([
        NewEvent::new("口座-7", "Named\u{202e}", "{\n  \"a\":\t\"\u{9b}2J\"\n}")
            .occurred_at(time)
            .tag("x"),
        NewEvent::new("a", "Sent", "\u{1b}[2J").content_type("text/plain").occurred_at(time),
    ])
    .await;
    let expected = r#"
POSITION  STREAM  VERSION  TYPE         OCCURRED              TAGS  DATA
1         口座-7  1        Named\u202e  2027-03-01T09:00:00Z  x     {"a": "\u009b2J"}
2         a       1        Sent         2027-03-01T09:00:00Z        (4 bytes of text/plain)
"#;
    assert_eq!(sandbox.run("read --format table").done(), expected.trim_start());
}

#[tokio::test]
async fn a_closed_pipe_is_not_an_error() {
    let sandbox = holding(vec![NewEvent::new("a", "Noted", "{}"); 5000]).await;
    for arguments in [&["read"][..], &["read", "--follow"], &["read", "--format", "table"]] {
        let mut child = sandbox.command(arguments).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ended = child.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
    }
}

#[tokio::test]
async fn reading_and_following_work_beside_a_writing_process() {
    let sandbox = Sandbox::new();
    let store = Store::open(sandbox.store()).await.unwrap();
    let mut follower = sandbox.command(&["read", "a", "--follow", "--limit", "4"]).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut assert_follows = |position| {
        let line = lines.next().unwrap().unwrap();
        assert!(line.starts_with(&format!("{{\"position\":{position},")), "{line}");
    };
    for position in [2, 4, 6] {
        let events = ["b", "a"].map(|stream| NewEvent::new(stream, "Noted", "{}"));
        store.append(Append::new(events)).await.unwrap();
        assert_follows(position);
        assert_eq!(sandbox.run("read --backwards --limit 1").positions(), [position]);
    }
    assert_eq!(sandbox.run("verify").lines()[0]["events"], 6);

    store.close().await.unwrap();
    sandbox.run("append a Noted").done();
    assert_follows(7);
    assert!(follower.wait().unwrap().success());
}
