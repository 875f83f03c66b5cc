//! Listening, and stopping gracefully.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use annal::{Error, Result, Store};
use tokio::{
    net::{TcpListener, TcpSocket, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Options, Route, Tls, access::Gatekeeper, api, connection::Connections, route::router,
    service::Service,
};

/// How long the requests under way get to finish.
const GRACE: Duration = Duration::from_secs(10);
/// Accepting fails while the process has no files left.
const ACCEPT_DELAY: Duration = Duration::from_millis(50);
const BACKLOG: u32 = 4096;

/// A store on a port.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    is_secure: bool,
    service: Arc<Service>,
    connections: Arc<Connections>,
}

impl Server {
    /// Every route that a server has.
    #[doc(hidden)]
    pub fn routes() -> Vec<Route> {
        api::routes()
            .into_iter()
            .chain(crate::console::routes())
            .chain(crate::kurrent::routes())
            .collect()
    }

    /// Starts listening. Until `store` has a token, only a loopback address is allowed.
    pub async fn bind(store: Store, options: Options) -> Result<Self> {
        let listen = options.listen.clone();
        let tls = options.tls.as_ref().map(Tls::acceptor).transpose()?;
        let gatekeeper = Gatekeeper::new(&store).await?;
        let wanted = lookup_host(&listen).await.ok().and_then(|mut found| found.next());
        let wanted = wanted.ok_or_else(|| {
            Error::invalid("listen", format!("{listen:?} is not an address like 127.0.0.1:2113"))
        })?;
        if !wanted.ip().is_loopback() {
            if gatekeeper.is_open() {
                let message = format!(
                    "{listen} is not a loopback address, and the store has no tokens, so anyone \
                     could use it; first make one with `annal token create NAME --rights read,append`"
                );
                return Err(Error::invalid("listen", message));
            }
            if tls.is_none() {
                tracing::warn!("without TLS, here or in a proxy, tokens can be read on the way");
            }
        }
        let (listener, address) = listen_on(wanted)
            .map_err(|cause| Error::unavailable(format!("cannot listen on {listen}: {cause}")))?;
        let (service, is_secure) =
            (Arc::new(Service::new(store, options, gatekeeper)?), tls.is_some());
        let connections = Connections::new(service.clone(), router(Self::routes(), &service), tls);
        Ok(Self { listener, address, is_secure, service, connections: Arc::new(connections) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The same, as a URL.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.is_secure { "https" } else { "http" }, self.address)
    }

    /// Serves until `stop` is ready. It then ends subscriptions, and gives the requests under way
    /// ten seconds to finish. The store stays open.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        tracing::info!(url = self.url(), tokens = !self.service.gatekeeper.is_open(), "listening");
        let _also_if_dropped = self.service.stopping.clone().drop_guard();
        let (mut stop, mut open) = (pin!(stop), JoinSet::new());
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(_) = open.join_next() => {}
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => _ = open.spawn(self.connections.clone().serve(stream)),
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        sleep(ACCEPT_DELAY).await;
                    }
                },
            }
        }
        tracing::info!(connections = open.len(), "stopping");
        drop(self.listener);
        self.service.stopping.cancel();
        _ = timeout(GRACE, async { while open.join_next().await.is_some() {} }).await;
        open.shutdown().await;
        self.service.groups.stop().await;
        self.service.hosts.lock().await.stop_all().await;
    }
}

fn listen_on(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Elsewhere this would let another process take the port over.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}
