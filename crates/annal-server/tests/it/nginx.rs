//! Behind nginx, with no more set-up than `proxy_pass`.

use std::{
    net::TcpListener,
    process::{Child, Command},
};

use annal::{NewEvent, Query, Store};
use annal_server::Options;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::support::{Client, Served, any_port, event, soon, until};

struct Nginx {
    process: Child,
    address: std::net::SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    async fn before(served: &Served) -> Self {
        // Other tests take their ports on 127.0.0.1, so this one stays free.
        let address = TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
        let (folder, upstream) = (tempfile::tempdir().unwrap(), served.url());
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let paths = paths.map(|name| format!("{name}_temp_path {name};")).concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {paths}
                server {{ listen {address}; location / {{ proxy_pass {upstream}; }} }}
            }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("/usr/sbin/nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder.path())
            .spawn()
            .expect("scripts/test installs nginx");
        let nginx = Self { process, address, _folder: folder };
        until(async || TcpStream::connect(address).await.is_ok()).await;
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[tokio::test]
async fn each_event_comes_through_unbuffered_and_resumes_after_a_restart() {
    let served = Served::new().await;
    let (nginx, listen) = (Nginx::before(&served).await, served.address.to_string());
    let client = Client::new(nginx.address);
    let mut subscription = client.subscribe("").await;
    for position in 1..=3 {
        client.append(json!({ "events": [event("a")] })).await.ok();
        assert_eq!(subscription.position().await, Some(position));
    }
    let store = served.stop().await;
    assert_eq!(subscription.position().await, None);

    let served = Served::start(store, Options { listen, ..any_port() }).await;
    served.fill(&["a"]).await;
    assert_eq!(client.with("last-event-id", "3").subscribe("").await.position().await, Some(4));
}

#[tokio::test]
async fn a_remote_store_appends_and_follows() {
    let served = Served::new().await;
    let nginx = Nginx::before(&served).await;
    let remote = Store::open(format!("http://{}", nginx.address)).await.unwrap();
    let mut reader = remote.read(Query::all()).follow();
    let (batch, receipt) =
        tokio::join!(soon(reader.next()), remote.append(NewEvent::new("a", "T", "1")));
    assert_eq!(batch.unwrap().unwrap().last().unwrap().position(), receipt.unwrap().position);
}
