//! Server-sent events.

use std::time::Duration;

use annal::{Append, NewEvent, Store};
use annal_server::Limits;
use tokio::{net::TcpSocket, sync::watch, task::JoinSet};

use crate::support::{Served, Subscription, any_port, soon};

#[tokio::test]
async fn a_subscription_catches_up_goes_live_and_resumes() {
    let served = Served::new().await;
    served.fill(&["a-1", "b-1", "a-2"]).await;
    let mut subscription = served.client.subscribe("category=a").await;
    served.fill(&["b-1", "a-1"]).await;
    for position in [1, 3, 5] {
        assert_eq!(subscription.position().await, Some(position));
    }
    let mut resumed =
        served.client.with("last-event-id", "3").subscribe("category=a&after=1").await;
    assert_eq!(resumed.position().await, Some(5));
    let from_another_log = served.client.with("last-event-id", "6");
    from_another_log.get("/v1/subscribe").await.fails(409, "history changed");
}

#[tokio::test]
async fn a_bounded_subscription_ends() {
    let served = Served::new().await;
    served.fill(&["a", "a", "a"]).await;
    for filters in ["after=1&limit=1", "after=1&before=3"] {
        let mut subscription = served.client.subscribe(filters).await;
        assert_eq!([subscription.position().await, subscription.position().await], [Some(2), None]);
    }
}

#[tokio::test]
async fn a_quiet_subscription_gets_heartbeats_and_stays_open() {
    let (heartbeat, idle_time) = (Duration::from_millis(20), Duration::from_secs(2));
    let served = Served::with(Limits { heartbeat, idle_time, ..Limits::default() }).await;
    let mut subscription = served.client.subscribe("").await;
    for _ in 0..220 {
        assert_eq!(subscription.line().await.unwrap(), ": heartbeat");
    }
    served.fill(&["a"]).await;
    assert_eq!(subscription.position().await, Some(1));
}

#[tokio::test]
async fn stopping_ends_open_and_stalled_subscriptions() {
    let served = Served::new().await;
    let data = serde_json::json!("x".repeat(1 << 20)).to_string();
    served.store.append(Append::new(vec![NewEvent::new("large", "T", data); 30])).await.unwrap();
    let mut open = served.client.subscribe("stream=a").await;
    let _stalled = served.client.subscribe("").await;
    soon(served.stop()).await;
    assert_eq!(open.position().await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_subscribers_some_stalled_each_get_every_event_in_order() {
    const WRITERS: u64 = 4;
    const EVENTS: u64 = 200;
    rlimit::increase_nofile_limit(4096).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(Store::open(folder.path()).await.unwrap(), any_port()).await;
    let (unstall, _) = watch::channel(false);
    let (mut prompt, mut stalled) = (JoinSet::new(), JoinSet::new());
    for index in 0..1000 {
        let (stalls, socket) = (index % 50 == 0, TcpSocket::new_v4().unwrap());
        socket.set_recv_buffer_size(64 << 10).unwrap();
        let socket = socket.connect(served.address).await.unwrap();
        // The stalled also get the ballast, which is more than a connection's buffers hold.
        let path = if stalls { "/v1/subscribe" } else { "/v1/subscribe?category=order" };
        let mut subscription =
            Subscription::new(served.client.send_on(socket, "GET", path, "").await);
        let mut unstalled = unstall.subscribe();
        if stalls { &mut stalled } else { &mut prompt }.spawn(async move {
            unstalled.wait_for(|unstalled| *unstalled || !stalls).await.unwrap();
            for position in if stalls { 1 } else { 9 }..=8 + EVENTS {
                assert_eq!(subscription.position().await, Some(position));
            }
        });
    }
    let ballast = NewEvent::new("ballast", "T", serde_json::json!("x".repeat(1 << 20)).to_string());
    served.store.append(Append::new(vec![ballast; 8])).await.unwrap();
    for writer in 0..WRITERS {
        let (client, event) =
            (served.client.clone(), crate::support::event(&format!("order-{writer}")));
        prompt.spawn(async move {
            for _ in 0..EVENTS / WRITERS {
                client.append(serde_json::json!({ "events": [event] })).await.ok();
            }
        });
    }
    prompt.join_all().await;
    unstall.send_replace(true);
    stalled.join_all().await;
}
