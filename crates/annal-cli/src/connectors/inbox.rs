//! An inbox, as flags or as the keys of the same names in a file.

use annal::Result;
use annal_connect::{Inbox, Incoming};
use serde::Deserialize;

#[derive(clap::Args, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct InboxSettings {
    /// What its streams' names begin with
    pub(super) name: String,
    /// Where to take from: amqp(s)://…?queue=NAME or kafka://…?topic=NAME
    #[arg(long, value_name = "URL", env = "ANNAL_INBOX_FROM", hide_env_values = true)]
    from: String,
    /// Use each subject as the stream's whole name, which lets senders write to any stream
    #[arg(long)]
    #[serde(default)]
    any_stream: bool,
}

impl InboxSettings {
    pub fn prepare(self) -> Result<Inbox> {
        let inbox = Inbox::new(&self.name, &self.from)?;
        let as_sent = |message: &Incoming| Ok(message.cloud_events()?);
        Ok(if self.any_stream { inbox.translate(as_sent) } else { inbox })
    }
}
