//! Nothing is acknowledged that a synchronous standby does not have.

use super::*;

const IS_WAITING: &str = "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

fn restart_with_an_absent_standby(server: &mut Server) {
    server.write("postgresql.auto.conf", b"synchronous_standby_names = absent\n");
    server.stop();
    server.resume();
}

fn do_without_it(server: &Server) {
    server.sql("ALTER SYSTEM RESET synchronous_standby_names");
    server.sql("SELECT pg_reload_conf()");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_whose_wait_for_the_standby_is_cancelled_waits_again() {
    for isolation in ["read committed", "serializable"] {
        let isolation = format!("default_transaction_isolation = '{isolation}'");
        let mut server = Server::start_with(&["client_min_messages = error", &isolation]);
        let store = open(&server.url()).await;
        restart_with_an_absent_standby(&mut server);
        let append = tokio::spawn(async move { add(&store, "a").await });
        until(&server, IS_WAITING).await;
        let waiter = server.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        server.sql(&format!("SELECT pg_cancel_backend({waiter})"));
        until(&server, &format!("{IS_WAITING} AND pid <> {waiter}")).await;
        assert!(!append.is_finished());

        do_without_it(&server);
        assert_eq!(append.await.unwrap().position, 1);
        assert_eq!(server.sql("SELECT count(*) FROM annal.log"), "1");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_gets_the_first_receipt_only_once_the_standby_has_caught_up() {
    let mut server = Server::start();
    let store = open(&server.url()).await;
    store.append(noted("a").key("once")).await.unwrap();
    restart_with_an_absent_standby(&mut server);
    let retry = tokio::spawn(async move { store.append(noted("a").key("once")).await });
    until(&server, IS_WAITING).await;
    assert!(!retry.is_finished());

    do_without_it(&server);
    assert!(retry.await.unwrap().unwrap().duplicate);
}
