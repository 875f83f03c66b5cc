//! One connection: TLS or not, HTTP/1 or HTTP/2.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    http::{Request, Version, header::CONNECTION},
};
use hyper::{
    body::Incoming,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    backlog::Backlog,
    service::{Quota, Service},
    socket::Socket,
    streams::{Executor, Streams},
};

/// A request's line and headers, and also what waits to be sent to a client that is not reading.
const BUFFER_BYTES: usize = 128 << 10;
const HTTP2_STREAMS: u32 = 1024;
/// How many connections past the limit are told so at a time. Any more are just closed.
const APOLOGIES: usize = 64;
const APOLOGY_TIME: Duration = Duration::from_secs(2);
/// How long a connection may stand still once the server is stopping.
const LAST_IDLE_TIME: Duration = Duration::from_millis(500);
/// How long a connection's other streams get to finish once one has stalled.
const WIND_UP_TIME: Duration = Duration::from_secs(10);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Connections {
    service: Arc<Service>,
    router: Router,
    tls: Option<TlsAcceptor>,
    apologies: Quota,
}

impl Connections {
    pub fn new(service: Arc<Service>, router: Router, tls: Option<TlsAcceptor>) -> Self {
        Self { service, router, tls, apologies: Quota::new(APOLOGIES, "apologies") }
    }

    fn http(&self, executor: Executor) -> Builder<Executor> {
        let (mut http, idle_time) = (Builder::new(executor), self.service.limits.idle_time);
        (http.http1().timer(TokioTimer::new()))
            .header_read_timeout(idle_time)
            .max_buf_size(BUFFER_BYTES);
        (http.http2().timer(TokioTimer::new()))
            .max_concurrent_streams(HTTP2_STREAMS)
            .max_header_list_size(BUFFER_BYTES as u32)
            .max_send_buf_size(BUFFER_BYTES)
            .keep_alive_interval(idle_time / 2)
            .keep_alive_timeout(idle_time);
        http
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream) {
        match self.service.connections.take(1) {
            Ok(_place) => self.converse(stream, self.router.clone()).await,
            Err(busy) => {
                let Ok(_place) = self.apologies.take(1) else { return };
                let apologise = ([(CONNECTION, "close")], busy);
                let router = Router::new().fallback(apologise);
                _ = timeout(APOLOGY_TIME, self.converse(stream, router)).await;
            }
        }
    }

    async fn converse(&self, stream: TcpStream, router: Router) {
        // Each request under way holds a clone of `working`.
        let (has_moved, working) = (Arc::new(AtomicBool::new(false)), Arc::new(()));
        let stopping = self.service.stopping.child_token();
        let stands_still = async {
            loop {
                if timeout(self.service.limits.idle_time, stopping.cancelled()).await.is_ok() {
                    sleep(LAST_IDLE_TIME).await;
                }
                if !has_moved.swap(false, Relaxed) && Arc::strong_count(&working) == 1 {
                    return;
                }
            }
        };
        let backlog = Backlog::default();
        let has_stalled = async {
            backlog.stalled(self.service.limits.idle_time).await;
            stopping.cancel();
            sleep(WIND_UP_TIME.min(self.service.limits.idle_time)).await;
        };
        let exchange = async {
            stream.set_nodelay(true)?;
            let socket = Socket::new(stream, has_moved.clone());
            match &self.tls {
                Some(tls) => {
                    let secured = timeout(self.service.limits.idle_time, tls.accept(socket));
                    self.exchange(secured.await??, router, &working, &backlog, &stopping).await
                }
                None => self.exchange(socket, router, &working, &backlog, &stopping).await,
            }
        };
        tokio::select! {
            biased;
            ended = exchange => if let Err(cause) = ended {
                tracing::debug!(%cause, "a connection failed");
            },
            () = stands_still => tracing::debug!("closed a connection that stood still"),
            () = has_stalled => tracing::debug!("closed a connection with a stalled stream"),
        }
    }

    async fn exchange(
        &self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        router: Router,
        working: &Arc<()>,
        backlog: &Backlog,
        stopping: &CancellationToken,
    ) -> Result<(), Failure> {
        let (router, working) = (TowerToHyperService::new(router), Arc::downgrade(working));
        let backlog = backlog.clone();
        let answer = service_fn(move |request: Request<Incoming>| {
            let backlog = (request.version() == Version::HTTP_2).then(|| backlog.clone());
            let (working, response) = (working.upgrade(), router.call(request));
            async move {
                let _working = working;
                response.await.map(|response| match backlog {
                    Some(backlog) => backlog.watch(response),
                    None => response,
                })
            }
        });
        let streams = Streams::default();
        let http = self.http(streams.executor());
        let mut connection = pin!(http.serve_connection(TokioIo::new(socket), answer));
        let until_ended = async {
            tokio::select! {
                biased;
                ended = &mut connection => return ended,
                () = stopping.cancelled() => {}
            }
            connection.as_mut().graceful_shutdown();
            connection.await
        };
        streams.run(until_ended).await
    }
}
