use std::ffi::OsStr;

use annal::{Access, Store};

use super::signal::stop_signal;
use crate::{
    connectors::RelaySettings,
    failure::{Failure, Outcome},
};

/// Publish events to a webhook, RabbitMQ or Kafka until SIGTERM or Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ANNAL_WEBHOOK_SECRET=whsec_… annal relay shop --to https://example.org/hook --from now --category order
  annal relay feed --to 'amqp://localhost?exchange=events' --from start --type OrderPlaced --notification
  annal relay history --to kafka://localhost:9092 --from start --all")]
pub struct Relay {
    #[command(flatten)]
    settings: RelaySettings,
}

impl Relay {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let (relay, destination) = self.settings.prepare().map_err(Failure::of_usage)?;
        let stop = stop_signal()?;
        let store = Store::open_for(location, Access::Read).await?;
        let relay = relay.start(&store, destination).await?;
        let failure = tokio::select! {
            () = stop => None,
            failure = relay.failed() => failure,
        };
        relay.shutdown().await;
        failure.map_or(Ok(()), |failure| Err(Failure::Failed(failure.to_string())))
    }
}
