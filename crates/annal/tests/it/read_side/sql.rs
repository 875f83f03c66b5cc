//! Hand-written SQL projections.

use annal::{HandlerError, Projection, SqliteSink, SqliteView, rusqlite::Connection};

use super::*;

const SCHEMA: &str = "
    CREATE TABLE shelves (item TEXT PRIMARY KEY, units INTEGER, twice AS (units * 2)) WITHOUT ROWID;
    CREATE TABLE moves (id INTEGER PRIMARY KEY AUTOINCREMENT, item REFERENCES shelves);
    CREATE INDEX moves_by_item ON moves (item);
    CREATE VIRTUAL TABLE names USING fts5(name);
    CREATE TRIGGER named AFTER INSERT ON shelves BEGIN INSERT INTO names VALUES (new.item); END;
    CREATE VIEW overview AS SELECT sum(twice) / 2 AS units FROM shelves;
";

fn handle(sql: &Connection, event: StockEvent, stored: Event<'_>) -> Result<(), HandlerError> {
    let StockEvent::Received { units } = event else { return Ok(()) };
    let add = "INSERT INTO shelves VALUES (?1, ?2) ON CONFLICT DO UPDATE SET units = units + ?2";
    sql.execute(add, (stored.stream(), units))?;
    sql.execute("INSERT INTO moves (item) VALUES (?1)", [stored.stream()])?;
    match units {
        13 => Err("unlucky".into()),
        14 => Ok(sql.execute_batch("COMMIT")?),
        _ => Ok(()),
    }
}

async fn shelves(store: &Store, database: &SqliteSink) -> SqliteView {
    let projection = Projection::new("shelves", Query::category("item")).version(1);
    projection.start_sqlite(store, database, SCHEMA, handle).await.unwrap()
}

async fn number(view: &SqliteView, query: &'static str) -> i64 {
    view.read(move |sql| sql.query_row(query, [], |row| row.get(0))).await.unwrap()
}

#[tokio::test]
async fn a_rebuild_replaces_its_own_tables_and_leaves_the_applications_alone() {
    let (store, folder) = (memory().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("shop.sqlite");
    receive(&store, "item-bolt", 2).await;
    let view = shelves(&store, &SqliteSink::open(&path).await.unwrap()).await;
    assert_eq!(number(&view, "SELECT units FROM overview").await, 2);
    view.wait_for(receive(&store, "item-nut", 3).await).await.unwrap();

    let own = Connection::open(&path).unwrap();
    own.execute_batch(
        "CREATE TABLE notes (item REFERENCES shelves ON DELETE CASCADE);
         INSERT INTO notes VALUES ('item-nut');
         UPDATE shelves SET units = 9 WHERE item = 'item-nut';",
    )
    .unwrap();
    let differences = view.check().await.unwrap().differences;
    let sides: Vec<_> =
        differences.iter().map(|it| (it.live.as_deref(), it.replayed.as_deref())).collect();
    assert_eq!(sides, [(None, Some("'item-nut', 3")), (Some("'item-nut', 9"), None)]);

    store.consumers().rebuild("shelves").await.unwrap();
    view.catch_up().await.unwrap();
    let view = view.at_least(receive(&store, "item-washer", 4).await);
    assert_eq!(number(&view, "SELECT units FROM overview").await, 9);
    assert_eq!(number(&view, "SELECT count(*) FROM names('nut OR washer')").await, 2);
    assert_eq!(number(&view, "SELECT count(*) FROM notes").await, 1);
    assert_eq!(view.check().await.unwrap().differences, []);
    let files = std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(files.filter(|name| name.to_string_lossy().contains("building")).count(), 0);
}

#[tokio::test]
async fn a_handler_that_fails_or_commits_leaves_none_of_its_statements() {
    for poison in [13, 14] {
        let store = memory().await;
        let view = shelves(&store, &SqliteSink::memory().await.unwrap()).await;
        view.catch_up().await.unwrap();
        receive(&store, "item-1", 1).await;
        let error = view.wait_for(receive(&store, "item-1", poison).await).await.unwrap_err();
        assert!(error.to_string().contains("version 2 of stream"), "{error}");
        assert_eq!(number(&view, "SELECT units FROM overview").await, 1);
        assert!(view.read(|sql| sql.execute("DELETE FROM moves", [])).await.is_err());
    }
}

#[tokio::test]
async fn a_table_that_is_not_the_projections_own_is_never_replaced() {
    let (store, folder) = (memory().await, tempfile::tempdir().unwrap());
    let own = Connection::open(folder.path().join("shop.sqlite")).unwrap();
    own.execute_batch("CREATE TABLE moves AS SELECT 7 AS kept").unwrap();
    let view = shelves(&store, &SqliteSink::open(own.path().unwrap()).await.unwrap()).await;
    let error = view.catch_up().await.unwrap_err().to_string();
    assert!(error.contains("\"moves\""), "{error}");
    assert_eq!(number(&view, "SELECT kept FROM moves").await, 7);
}
