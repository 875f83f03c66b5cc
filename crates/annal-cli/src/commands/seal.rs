use std::ffi::OsStr;

use annal::{Access, Store};

use crate::{failure::Outcome, output, sealing::KeyFile};

/// Print a signed seal of the log as it stands, to be kept away from the store
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal seal > march.seal
  annal seal --signing-key /run/secrets/ledger.key > march.seal")]
pub struct Seal {
    #[command(flatten)]
    key: KeyFile,
}

impl Seal {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let store = Store::open_for(location, Access::Read).await?;
        let key = self.key.load()?;
        output::print_json(&store.seal(&key).await?)
    }
}
