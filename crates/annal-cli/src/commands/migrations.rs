use std::ffi::OsStr;

use annal::postgres::{Part, migrations};

use crate::{failure::Outcome, output};

/// Print the SQL that sets a PostgreSQL store up, for an administrator to run
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  annal --store 'postgres://?schema=ledger' migrations --grant app | psql"
)]
pub struct Migrations {
    /// What to set up
    #[arg(long, value_parser = ["store", "sink", "outbox"], default_values = ["store", "sink"])]
    part: Vec<String>,

    /// Begin after this version, which the table PART_migrations gives
    #[arg(long, value_name = "VERSION", default_value_t = 0)]
    from: usize,

    /// Give this role all that an application needs, but no way to change or delete events
    #[arg(long, value_name = "ROLE")]
    grant: Option<String>,
}

impl Migrations {
    pub fn run(self, location: &OsStr) -> Outcome {
        let is_wanted = |part: &Part| self.part.iter().any(|name| name == part.name());
        let parts: Vec<_> =
            [Part::STORE, Part::SINK, Part::OUTBOX].into_iter().filter(is_wanted).collect();
        let sql =
            migrations(&location.to_string_lossy(), &parts, self.from, self.grant.as_deref())?;
        output::print(sql.as_bytes())
    }
}
