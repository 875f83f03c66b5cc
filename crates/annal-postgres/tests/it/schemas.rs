//! Migrations, tenants, rights, the view for people, and damage.

use annal_core::{
    CellGuard, CellWrite, Durability, Error, PersonalField, Problem, Uuid,
    conformance::{Model, Workload, read_all},
};
use annal_postgres::{Part, migrations};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn eight_that_open_an_empty_database_together_all_start_and_migrate_once() {
    let server = Server::start_with(&["default_transaction_isolation = serializable"]);
    let bouncer = Bouncer::start(&server);
    let mut starters = tokio::task::JoinSet::new();
    for url in [server.url(), bouncer.url()].into_iter().cycle().take(8) {
        starters.spawn(async move {
            let store = open(&url).await;
            store.sink().await.unwrap();
            add(&store, "a").await.position
        });
    }
    assert_eq!(starters.join_all().await.iter().sum::<u64>(), 36);
    assert_eq!(server.sql("SELECT version FROM annal.store_migrations"), "1");
}

#[tokio::test]
async fn each_schema_is_a_log_of_its_own_and_only_a_writer_makes_one() {
    let server = Server::start();
    let url = |schema| format!("{}?schema={schema}", server.url());
    let error = Postgres::open_to_read(&url("north")).await.err().unwrap();
    std::assert_matches!(error, Error::Invalid { problem: Problem::NotFound, .. });
    for schema in ["north", "North-2"] {
        assert_eq!(add(&open(&url(schema)).await, "a").await.position, 1);
    }
    let reader = Postgres::open_to_read(&url("north")).await.unwrap();
    assert_eq!(reader.head().await.unwrap().position, 1);
    assert!(reader.append(noted("a")).await.unwrap_err().to_string().contains("only for reading"));
    assert!(Postgres::open(&url("a%22b")).await.err().unwrap().to_string().starts_with("schema: "));

    server.sql("INSERT INTO north.store_migrations VALUES (2)");
    let error = Postgres::open(&url("north")).await.err().unwrap().to_string();
    assert!(error.contains("has format 2, and this program knows format 1"), "{error}");
}

#[tokio::test]
async fn a_role_that_cannot_change_events_does_all_that_an_application_does() {
    let server = Server::start();
    server.sql("CREATE ROLE clerk LOGIN");
    let url = server.url_as("clerk");
    assert!(Postgres::open(&url).await.err().unwrap().to_string().contains("permission denied"));
    let script =
        migrations(&url, &[Part::STORE, Part::SINK, Part::OUTBOX], 0, Some("clerk")).unwrap();
    session(&server.url()).await.batch_execute(&script).await.unwrap();

    let store = open(&url).await;
    Model::default().check_steps(&store, &mut Workload::new(3), 20).await;
    let cell =
        || vec![CellWrite::set("a", "1", CellGuard::Any), CellWrite::delete("b", CellGuard::Any)];
    store.keys().write(cell()).await.unwrap();
    for table in [Durability::Durable, Durability::Disposable] {
        store.cells().write(table, cell()).await.unwrap();
    }
    annal_core::conformance::check_row_sink(&store.sink().await.unwrap()).await;
    let clerk = session(&url).await;
    clerk
        .batch_execute("SELECT annal.abandon(1, 2); INSERT INTO annal.outbox (append) VALUES ('')")
        .await
        .unwrap();
    for table in ["annal.log", "annal.terms"] {
        for change in
            ["UPDATE % SET version = 1", "DELETE FROM %", "TRUNCATE %", "DROP TABLE % CASCADE"]
        {
            let error = clerk.batch_execute(&change.replace('%', table)).await.unwrap_err();
            assert_eq!(error.code().unwrap().code(), "42501");
        }
    }
}

#[tokio::test]
async fn the_view_shows_people_what_annal_reads() {
    let server = Server::start();
    let store = open(&server.url()).await;
    let data = r#"{"z": 700.00, "a": "\u0000é", "name": 1}"#;
    let mut full =
        NewEvent::new("a-1", "Noted", data).tag("red").tag("é".repeat(99)).id(Uuid::max());
    (full.schema_version, full.occurred_at) =
        (300, Some("1960-02-03T04:05:06.000007Z".parse().unwrap()));
    full.personal.push(PersonalField { pointer: "/name".into(), subject: "ann".into() });
    store.append(Append::from(full.metadata(r#"{"by":"ann"}"#)).key("once")).await.unwrap();
    store
        .append(NewEvent::new("b", "Drawn", [0xff, 0]).content_type("image/png").into())
        .await
        .unwrap();

    let columns =
        "version, id, schema_version, tags[1], length(tags[2]), occurred_at, metadata, data";
    let expected = format!(
        "1|{}|300|red|99|1960-02-03 04:05:06.000007+00|{{\"by\":\"ann\"}}|{data}",
        Uuid::max()
    );
    assert_eq!(server.sql(&format!("SELECT {columns} FROM annal.stream('a-1')")), expected);
    let drawn = read_all(&store, &Read::new(Query::stream("b"))).await.unwrap().remove(0);
    let columns = "id, (extract(epoch FROM recorded_at) * 1e6)::bigint, tags, content_type, data";
    let expected = format!("{}|{}|{{}}|image/png|", drawn.id(), drawn.recorded_at.micros());
    assert_eq!(
        server.sql(&format!("SELECT {columns} FROM annal.events WHERE position = 2")),
        expected
    );
}

#[tokio::test]
async fn damage_is_reported_and_never_served() {
    let server = Server::start();
    let cases = [
        ("UPDATE %.log SET data = '[]' WHERE position = 2", "position 2 fails its checksum"),
        ("UPDATE %.log SET recorded_at = 1 WHERE position = 2", "position 2 fails its checksum"),
        ("DELETE FROM %.log WHERE position = 2", "position 2 is missing"),
        ("DELETE FROM %.log WHERE position = 3", "position 3 is missing"),
        ("DELETE FROM %.terms WHERE term = 'ca' AND last = 2", "does not agree with the log"),
        ("UPDATE %.keys SET value = ''", "in keys fails its checksum"),
    ];
    for (index, (damage, words)) in cases.into_iter().enumerate() {
        let store = open(&format!("{}?schema=s{index}", server.url())).await;
        for _ in 0..3 {
            add(&store, "a").await;
        }
        store.keys().write(vec![CellWrite::set("a", "1", CellGuard::Any)]).await.unwrap();
        server.sql(&damage.replace('%', &format!("s{index}")));
        let found = store.verify().await.unwrap().damage.join("; ");
        assert!(found.contains(words), "{damage}: {found}");
        for query in [Query::all(), Query::stream("a").into()].into_iter().filter(|_| index < 3) {
            std::assert_matches!(store.read(&Read::new(query)).await, Err(Error::Corrupt { .. }));
        }
    }
}
