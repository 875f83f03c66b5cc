use std::ffi::OsStr;

use annal::{Access, Error, Store};

use crate::{
    failure::Outcome,
    output::{self, Output, Table},
};

/// Erase a subject's personal data for good, and list the consumers that have yet to catch up
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal read --subject customer-41
  annal forget customer-41")]
pub struct Forget {
    /// Whose key to destroy, such as customer-41
    subject: String,
    #[command(flatten)]
    output: Output,
}

impl Forget {
    pub async fn run(self, location: &OsStr) -> Outcome {
        // For reading first, so that a mistyped location creates no store.
        let reader = Store::open_for(location, Access::Read).await?;
        let store = match Store::open(location).await {
            // The application that holds the store records the erasure.
            Err(Error::Unavailable { .. }) => reader,
            writer => writer?,
        };
        let erasure = store.forget(&self.subject).await?;
        store.close().await?;
        if !self.output.is_table() {
            return output::print_json(&erasure);
        }
        let behind =
            if erasure.behind.is_empty() { "none".into() } else { erasure.behind.join(", ") };
        let row = [erasure.subject, erasure.position.to_string(), behind];
        Table::new(["FORGOTTEN", "POSITION", "CONSUMERS BEHIND"]).print([row])
    }
}
