//! A small bank on Annal. Start reading at `account.rs`.

mod account;
mod balances;
mod load;
mod money;
mod statement;
mod tour;
mod transfer;

use std::{
    fs,
    io::{self, BufWriter, Write, stderr, stdout},
    path::PathBuf,
    process::ExitCode,
};

use annal::{Access, Store, Timestamp};
use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use jiff::tz::TimeZone;

/// A small bank on Annal. With no command, it gives a tour on a temporary store.
#[derive(Parser)]
struct Arguments {
    /// Where the store is
    #[arg(long, global = true, env = "ANNAL_STORE", hide_env_values = true)]
    #[arg(default_value = "./annal-data")]
    store: PathBuf,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Post each row of a file of transactions, once however often it is loaded
    Load {
        /// CSV with the columns trans_id, account_id, date, type and amount
        file: PathBuf,
    },
    /// Print each account's balance as CSV
    Balances {
        /// Count only what had occurred by the end of this day, such as 1993-12-31
        #[arg(long, value_name = "DATE")]
        #[arg(value_parser = |text: &str| Timestamp::parse_bound(text, &TimeZone::UTC))]
        on: Option<Timestamp>,
    },
    /// Move money between two accounts, and print their balances
    Transfer {
        /// The account to pay from
        from: u64,
        /// The account to pay into
        to: u64,
        /// Such as 25.50
        #[arg(value_parser = money::parse_cents, value_name = "AMOUNT")]
        cents: u64,
        /// Makes the transfer safe to send again
        #[arg(long)]
        key: Option<String>,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()).await else { return ExitCode::SUCCESS };
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    _ = writeln!(stderr(), "bank: {error:#}");
    ExitCode::from(if let Some(annal::Error::Conflict(_)) = error.downcast_ref() { 3 } else { 1 })
}

async fn run(Arguments { store, command }: Arguments) -> Result<()> {
    match command {
        None => tour::run(&mut stdout()).await?,
        Some(Command::Load { file }) => {
            let read = fs::read(&file).map_err(Into::into).and_then(|it| statement::read(&it));
            let rows = read.with_context(|| format!("nothing was posted from {file:?}"))?;
            let store = Store::open(store).await?;
            let outcome = load::post_all(&store, &rows).await;
            let closed = store.close().await;
            let (repeated, ()) = (outcome?, closed?);
            writeln!(stderr(), "{} rows posted, {repeated} already there", rows.len() - repeated)?;
        }
        Some(Command::Balances { on }) => {
            let store = Store::open_for(store, Access::Read).await?;
            let balances = match on {
                Some(time) => balances::at(&store, time).await?,
                None => balances::current(&store).await?,
            };
            balances::write_csv(&balances, BufWriter::new(stdout()))?;
        }
        Some(Command::Transfer { from, to, cents, key }) => {
            let store = Store::open(store).await?;
            let mut command = transfer::transfer(&store, from, to, cents);
            if let Some(key) = key {
                command = command.key(key, &cents);
            }
            let (payer, payee) = command.await?.state;
            store.close().await?;
            balances::write_csv(&[(from, payer.cents), (to, payee.cents)].into(), stdout())?;
        }
    }
    Ok(())
}
