use std::ffi::OsStr;

use annal::Store;

use super::signal::stop_signal;
use crate::{
    connectors::InboxSettings,
    failure::{Failure, Outcome},
};

/// Store CloudEvents from RabbitMQ or Kafka, each once, until SIGTERM or Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Examples:
  annal inbox billing --from 'amqp://localhost?queue=invoices'
  annal inbox crm --from 'kafka://localhost:9092?topic=customers'")]
pub struct Inbox {
    #[command(flatten)]
    settings: InboxSettings,
}

impl Inbox {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let inbox = self.settings.prepare().map_err(Failure::of_usage)?;
        let stop = stop_signal()?;
        let store = Store::open(location).await?;
        let inbox = inbox.start(&store);
        stop.await;
        inbox.shutdown().await;
        Ok(store.close().await?)
    }
}
