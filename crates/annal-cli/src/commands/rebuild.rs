use std::ffi::OsStr;

use annal::{Access, Store};

use crate::{failure::Outcome, output};

/// Ask for a projection to be built anew, which the application does when it runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  annal rebuild balances")]
pub struct Rebuild {
    /// The projection, as `annal consumers` names it
    name: String,
}

impl Rebuild {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let name = self.name;
        Store::open_for(location, Access::Read).await?.consumers().rebuild(&name).await?;
        output::say(format_args!(
            "{name} will be rebuilt by the application; `annal consumers` shows how far it is"
        ));
        Ok(())
    }
}
