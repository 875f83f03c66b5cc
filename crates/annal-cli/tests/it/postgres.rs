//! Stores in PostgreSQL.

use annal_test_postgres::Server;

use crate::sandbox::Sandbox;

#[test]
fn an_administrator_runs_the_printed_migrations_and_the_role_then_appends() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    server.sql("CREATE ROLE clerk LOGIN");
    let store = format!("--store {}?schema=ledger", server.url_as("clerk:s3cret"));
    sandbox.run(&format!("{store} read")).assert_fails(1, "there is no store in schema \"ledger\"");
    let script = sandbox.run(&format!("{store} migrations --grant clerk")).done();
    assert!(!script.contains("s3cret"));
    server.sql(&script);

    let append = format!("{store} append a Noted 700.00 --expect 0");
    assert_eq!(sandbox.run(&append).positions(), [1]);
    sandbox.run(&append).assert_fails(3, "is at version 1");
    assert!(sandbox.run(&format!("{store} read a")).done().contains("\"data\":700.00"));
    assert_eq!(sandbox.run(&format!("{store} migrations --from 1")).done(), "BEGIN;\nCOMMIT;\n");
}
