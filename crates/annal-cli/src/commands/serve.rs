use std::{ffi::OsStr, io::IsTerminal, path::PathBuf, sync::Arc, time::Duration};

use annal::Store;
use annal_server::{Limits, Options, Server, Tls};
use tracing_subscriber::filter::LevelFilter;

use super::signal::stop_signal;
use crate::{
    connectors::Connectors,
    failure::{Failure, Outcome},
    sealing::KeyFile,
};

/// Open files that connections must leave for the store.
const RESERVED_FILES: u64 = 512;
/// Consumer groups would otherwise wait over a minute for a database that is down.
const STOP_TIME: Duration = Duration::from_secs(20);

/// Serve the store over HTTP and KurrentDB's protocol until SIGTERM or Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Examples:
  annal serve
  annal serve --listen 0.0.0.0:2113 --tls-cert cert.pem --tls-key key.pem")]
pub struct Serve {
    /// The host and port; any but a loopback address needs `annal token create` first
    #[arg(long, value_name = "ADDRESS", env = "ANNAL_LISTEN")]
    #[arg(default_value_t = Options::default().listen)]
    listen: String,
    /// Serve HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    key: KeyFile,
    /// A TOML file of relays and inboxes to run
    #[arg(long, value_name = "FILE", env = "ANNAL_CONFIG")]
    config: Option<PathBuf>,
    /// The most open connections
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections)]
    max_connections: usize,
    /// The most open subscriptions
    #[arg(long, value_name = "N", default_value_t = Limits::default().subscriptions)]
    max_subscriptions: usize,
    /// The longest that a read or SQL query may take
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().query_time.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    query_timeout: u64,
    /// What to log: error, warn, info, or debug for every request
    #[arg(long, value_name = "LEVEL", env = "ANNAL_LOG", default_value = "info")]
    log: LevelFilter,
}

impl Serve {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(self.log);
        match std::io::stderr().is_terminal() {
            true => log.with_target(false).init(),
            false => log.json().flatten_event(true).init(),
        }
        let failed = |cause: std::io::Error| Failure::Failed(cause.to_string());
        let (stop, stopping) = (stop_signal()?, stop_signal()?);
        let wanted_files = (self.max_connections as u64).saturating_add(RESERVED_FILES);
        let files = rlimit::increase_nofile_limit(wanted_files).map_err(failed)?;
        let room = usize::try_from(files - RESERVED_FILES.min(files / 2)).unwrap_or(usize::MAX);
        let limits = Limits {
            connections: self.max_connections.min(room),
            subscriptions: self.max_subscriptions,
            query_time: Duration::from_secs(self.query_timeout),
            ..Limits::default()
        };
        let tls =
            self.tls_cert.zip(self.tls_key).map(|(certificate, key)| Tls { certificate, key });

        let signing_key = self.key.load_if_any()?.map(Arc::new);
        let options = Options { listen: self.listen, tls, signing_key, limits };

        let connectors = self.config.as_deref().map(Connectors::load).transpose()?;

        let store = Store::open(location).await?;
        let server = Server::bind(store.clone(), options).await?;
        let (_relays, inboxes) = connectors.unwrap_or_default().start(&store).await?;
        let serve = async {
            server.run(stop).await;
            for inbox in inboxes {
                inbox.shutdown().await;
            }
            store.close().await
        };
        let overdue = async {
            stopping.await;
            tokio::time::sleep(STOP_TIME).await;
        };
        tokio::select! {
            closed = serve => Ok(closed?),
            () = overdue => Err(Failure::Failed(format!(
                "the store did not close within {STOP_TIME:?}; no acknowledged event is lost"
            ))),
        }
    }
}
