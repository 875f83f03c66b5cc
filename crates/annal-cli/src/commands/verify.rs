use std::{ffi::OsStr, path::PathBuf};

use annal::{
    Access, Error, Store, Verification,
    proof::{PublicKey, Seal},
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome},
    output::{self, Output, Table},
    sealing::read_seal,
};

/// Read everything that is stored, and fail if any of it is damaged or is not what was sealed
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal --store /var/lib/ledger verify
  annal verify --seal march.seal --public-key \"$(cat ledger.pub)\"")]
pub struct Verify {
    /// Also show that the log begins with exactly the history that this seal covers
    #[arg(long, value_name = "FILE")]
    seal: Option<PathBuf>,
    /// The key that must have signed the seal
    #[arg(long, value_name = "KEY", requires = "seal")]
    public_key: Option<PublicKey>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Report {
    #[serde(flatten)]
    store: Verification,
    /// The seal, if it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    seal: Option<Seal>,
}

impl Verify {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let seal = self.seal.as_deref().map(read_seal).transpose()?;
        if let Some(seal) = &seal {
            seal.verify(&self.public_key.unwrap_or(seal.public_key))?;
        }
        let mut report = Report::default();
        match self.examine(location, seal, &mut report).await {
            Err(Error::Corrupt { message }) => report.store.damage.push(message),
            outcome => outcome?,
        }
        let printed = self.print(&report);
        // Damage decides the status even if nobody reads the report.
        match report.store.damage.first() {
            Some(first) => Err(Failure::Failed(format!("the store is damaged: {first}"))),
            None => printed,
        }
    }

    async fn examine(
        &self,
        location: &OsStr,
        seal: Option<Seal>,
        report: &mut Report,
    ) -> annal::Result<()> {
        let store = Store::open_for(location, Access::Read).await?;
        report.store = store.verify().await?;
        let Some(seal) = seal.filter(|_| report.store.damage.is_empty()) else { return Ok(()) };
        store.verify_seal(&seal).await?;
        if self.public_key.is_none() {
            let notice = "anyone can make a seal; give --public-key to check who made this one";
            report.store.notices.push(notice.to_owned());
        }
        report.seal = Some(seal);
        Ok(())
    }

    fn print(&self, report: &Report) -> Outcome {
        if !self.output.is_table() {
            return output::print_json(report);
        }
        let Report { store, seal } = report;
        let whole = ["whole".to_owned(), format!("{} events", store.events)];
        let sealed = seal.iter().map(|Seal { size, sealed_at, public_key, .. }| {
            ["sealed".to_owned(), format!("the first {size}, at {sealed_at}, by {public_key}")]
        });
        let damage = store.damage.iter().map(|text| ["damage".to_owned(), text.clone()]);
        let notices = store.notices.iter().map(|text| ["notice".to_owned(), text.clone()]);
        let rows = [whole].into_iter().chain(sealed).chain(damage).chain(notices);
        Table::new(["FINDING", "WHAT"]).print(rows)
    }
}
