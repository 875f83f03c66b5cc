//! `annal relay`, and relays in the server's configuration file. The webhook is another store's server.

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use annal_test_servers::{signal, unused_address};
use serde_json::{Value, json};

use crate::{sandbox::Sandbox, serve::Serving};

const SECRET: &str = "whsec_YW5uYWwgdGVzdHMnIG93biBzZWNyZXQh";

fn with_secret(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(&Vec::from_iter(line.split(' ')));
    command.env("ANNAL_WEBHOOK_SECRET", SECRET);
    command
}

/// The lines that a command prints, once `holds` is true of them.
fn once(sandbox: &Sandbox, line: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let began = Instant::now();
    loop {
        let lines = sandbox.run(line).lines();
        if holds(&lines) {
            return lines;
        }
        assert!(began.elapsed() < Duration::from_secs(100), "{lines:?}");
        sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_relay_sends_what_its_filters_pass_and_goes_on_where_it_left_off() {
    let (here, there) = (Sandbox::new(), Sandbox::new());
    let receiver = Serving::start(&there, &[]);
    let to = format!("{}/v1/cloudevents", receiver.url);
    for (count, from) in [(1, "start"), (2, "now")] {
        here.run(r#"append order-1 Placed {"n":1.0,"name":"Ann"} --personal /name=ann"#).done();
        here.run("append cart-1 Filled {}").done();
        let line = format!("relay out --to {to} --from {from} --category order");
        let mut relay = with_secret(&here, &line).spawn().unwrap();
        once(&there, "read", |events| events.len() == count);
        let row = once(&here, "consumers", |rows| rows[0]["lag"] == 0).remove(0);
        assert_eq!((&row["kind"], &row["state"]), (&json!("relay"), &json!("running")));
        signal("TERM", relay.id());
        assert!(relay.wait().unwrap().success());
    }
    let events = there.run("read").done();
    assert_eq!(events.matches(r#""data":{"n":1.0,"name":{"$withheld":true}}"#).count(), 2);
    assert_eq!(events.lines().count(), 2);
}

#[test]
fn a_relay_passes_the_same_positions_and_times_as_a_read() {
    let (here, there) = (Sandbox::new(), Sandbox::new());
    let receiver = Serving::start(&there, &[]);
    for time in ["01T09:00Z", "01T22:59Z", "01T23:01Z", "01T09:00Z", "01T09:00Z"] {
        here.run(&format!("append order-1 Placed --occurred-at 2026-03-{time}")).done();
    }
    let third = here.run("read").lines().remove(2);
    let cases = [
        ("--after 1 --before 5 --occurred-by 2026-03-01 --timezone +01:00".to_owned(), vec![2, 4]),
        (format!("--recorded-by {}", third["recorded_at"].as_str().unwrap()), vec![1, 2, 3]),
    ];
    let mut expected = Vec::new();
    for (index, (filters, positions)) in cases.into_iter().enumerate() {
        assert_eq!(here.run(&format!("read {filters}")).positions(), positions);
        let to = format!("{}/v1/cloudevents", receiver.url);
        let line = format!("relay out{index} --to {to} --from start {filters}");
        let mut relay = with_secret(&here, &line).spawn().unwrap();
        once(&here, "consumers", |rows| rows.get(index).is_some_and(|row| row["position"] == 5));
        signal("TERM", relay.id());
        assert!(relay.wait().unwrap().success());
        expected.extend(here.run(&format!("read {filters}")).lines());
    }
    let ids = |events: Vec<Value>, pointer| {
        Vec::from_iter(events.iter().map(|event| event.pointer(pointer).unwrap().clone()))
    };
    assert_eq!(ids(there.run("read").lines(), "/metadata/id"), ids(expected, "/id"));
}

#[test]
fn a_relay_needs_a_filter_a_secret_and_a_store() {
    let sandbox = Sandbox::new();
    let relay = format!("relay out --to http://{} --from now", unused_address());
    sandbox.run(&relay).assert_fails(2, "or --all");
    sandbox.run(&format!("{relay} --all --type Placed")).assert_fails(2, "or --all");
    sandbox.run(&format!("{relay} --occurred-by soon")).assert_fails(2, "occurred-by");
    sandbox.run(&format!("{relay} --all")).assert_fails(2, "ANNAL_WEBHOOK_SECRET");
    let ended = with_secret(&sandbox, &format!("{relay} --all")).output().unwrap();
    assert!(ended.status.code() == Some(1) && !sandbox.store().exists());
}

#[test]
fn a_server_runs_the_relays_of_its_file_and_shows_no_password() {
    let (here, there) = (Sandbox::new(), Sandbox::new());
    let (receiver, nowhere) = (Serving::start(&there, &[]), unused_address());
    let file = format!(
        "\u{feff}[[relay]]\r\nname = 'thin'\r\nto = '{}/v1/cloudevents'\r\nfrom = 'start'\r\n\
         type = ['Placed']\r\noccurred-by = '2999-01-01'\r\ntimezone = '+01:00'\r\nnotification = true\r\n\
         [[relay]]\nname = 'down'\nto = 'http://app:hunter2@{nowhere}'\nfrom = 0\nall = true\n",
        receiver.url
    );
    fs::write(here.0.path().join("annal.toml"), file).unwrap();
    here.run(r#"append order-1 Placed {"n":1}"#).done();
    let mut server =
        with_secret(&here, "serve --listen 127.0.0.1:0 --config annal.toml").spawn().unwrap();

    assert_eq!(once(&there, "read", |events| events.len() == 1)[0]["data"], Value::Null);
    let rows = once(&here, "consumers", |rows| rows.len() == 2 && rows[0]["state"] == "retrying");
    signal("TERM", server.id());
    assert!(server.wait().unwrap().success());
    let log = std::io::read_to_string(server.stderr.take().unwrap()).unwrap();
    for text in [log, rows[0].to_string()] {
        assert!(text.contains("refused") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_faulty_file_is_refused_by_line_before_a_store_is_made() {
    let sandbox = Sandbox::new();
    let relay = "[[relay]]\nname = 'out'\nfrom = 'now'\n";
    for (rest, words) in [
        ("to = 'amqp://app:hunter2@host", "line 4"),
        ("to = 'amqp://host'\ncategroy = 'order'", "line 5: unknown field `categroy`"),
        ("to = 'amqp://host'\ntype = 'amqp://app:hunter2@host'", "line 5"),
        ("to = 'amqp://app:hunter2@host'", "relay \"out\": filters"),
    ] {
        fs::write(sandbox.0.path().join("annal.toml"), format!("{relay}{rest}")).unwrap();
        let run = sandbox.run("serve --listen 127.0.0.1:0 --config annal.toml");
        assert!(!run.messages.contains("hunter2") && !sandbox.store().exists(), "{run:?}");
        run.assert_fails(1, words);
    }
}
