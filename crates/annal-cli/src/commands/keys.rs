use std::ffi::OsStr;

use annal::{Access, Store};

use crate::{failure::Outcome, output};

/// Look after the keys of personal fields
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  ANNAL_MASTER_KEY=\"$NEW,$OLD\" annal keys rotate")]
pub struct Keys {
    #[command(subcommand)]
    order: Order,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Wrap every key with the first master key in ANNAL_MASTER_KEY; the old one follows a comma
    Rotate,
}

impl Keys {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let Order::Rotate = self.order;
        let count = Store::open_for(location, Access::Read).await?.rotate_master_key().await?;
        output::say(format_args!("every key is wrapped by the first master key ({count} changed)"));
        Ok(())
    }
}
