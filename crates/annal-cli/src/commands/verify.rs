use std::ffi::OsStr;

use annal::{Access, Error, Store, Verification};

use crate::{
    failure::{Failure, Outcome},
    output::{self, Output, Table},
};

/// Read everything that is stored, and fail if any of it is damaged
#[derive(clap::Args)]
#[command(after_help = "Example:\n  annal --store /var/lib/ledger verify")]
pub struct Verify {
    #[command(flatten)]
    output: Output,
}

impl Verify {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let verified = async { Store::open_for(location, Access::Read).await?.verify().await };
        let report = match verified.await {
            Err(Error::Corrupt { message }) => {
                Verification { damage: vec![message], ..Verification::default() }
            }
            report => report?,
        };
        let printed = self.print(&report);
        // Damage decides the status even if nobody reads the report.
        match report.damage.first() {
            Some(first) => Err(Failure::Failed(format!("the store is damaged: {first}"))),
            None => printed,
        }
    }

    fn print(&self, report: &Verification) -> Outcome {
        if !self.output.is_table() {
            return output::print_json(report);
        }
        let whole = ["whole".to_owned(), format!("{} events", report.events)];
        let damage = report.damage.iter().map(|text| ["damage".to_owned(), text.clone()]);
        let notices = report.notices.iter().map(|text| ["notice".to_owned(), text.clone()]);
        Table::new(["FINDING", "WHAT"]).print([whole].into_iter().chain(damage).chain(notices))
    }
}
