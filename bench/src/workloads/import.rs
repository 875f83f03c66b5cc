//! `import`: a CSV file of a million rows, beside the `sqlite3` shell's `.import`.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::Command,
    time::Duration,
};

use annal::{
    Store,
    import::{Import, Options},
    sql::Value,
};
use anyhow::{Context, Result, ensure};
use bench_contract::Generator;

use crate::{
    Bench,
    measure::{median, timed},
    report::{Row, Unit},
};

const ROWS: u32 = 1_000_000;
const ACCOUNTS: u32 = 10_000;
const SAMPLES: usize = 3;
const COLUMNS: &str = "kind,id,account,merchant,amount_cents,fee_cents,currency,method,status,\
    channel,country,attempt,created_at";

const SQLITE_TABLE: &str = "
    PRAGMA synchronous = FULL; PRAGMA cache_size = -2097152;
    CREATE TABLE payments (kind TEXT, id TEXT, account TEXT, merchant INTEGER, amount_cents INTEGER,
        fee_cents INTEGER, currency TEXT, method TEXT, status TEXT, channel TEXT, country TEXT,
        attempt INTEGER, created_at TEXT);
    CREATE INDEX by_account ON payments (account)";

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let folder = bench.scratch.join(name);
    fs::create_dir(&folder)?;
    let cents = write_file(&folder.join("payments.csv"), bench.generator)?;
    let (mut annal, mut sqlite) = (Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        annal.push(into_annal(bench, &folder, cents)?.as_secs_f64());
        if !bench.options.only_annal {
            sqlite.push(into_sqlite(&folder, cents)?.as_secs_f64());
        }
    }
    fs::remove_dir_all(folder)?;
    let rates = [annal, sqlite].into_iter().filter(|seconds| !seconds.is_empty());
    let rates = rates.map(|seconds| f64::from(ROWS) / median(seconds));
    Ok(vec![Row::new(name, Unit::Rate("rows/s"), &["sqlite3"], rates).target(1.0)])
}

/// Gives the sum of the amounts.
fn write_file(path: &Path, generator: Generator) -> Result<i64> {
    let (mut file, mut cents) = (BufWriter::new(File::create(path)?), 0);
    writeln!(file, "{COLUMNS}")?;
    for number in 0..ROWS {
        let event = generator.event(number % ACCOUNTS, (1 + number / ACCOUNTS).into());
        let data: serde_json::Value = serde_json::from_str(&event.data)?;
        write!(file, "{}", event.event_type)?;
        for column in COLUMNS.split(',').skip(1) {
            let value = data.get(column).context("a payment lacks a column")?;
            write!(file, ",{}", value.to_string().trim_matches('"'))?;
        }
        writeln!(file)?;
        cents += data.get("amount_cents").and_then(|it| it.as_i64()).context("no amount")?;
    }
    file.into_inner()?.sync_all()?;
    Ok(cents)
}

fn into_annal(bench: &Bench, folder: &Path, cents: i64) -> Result<Duration> {
    let mut options = Options::default();
    options.stream = Some("{account}".into());
    options.event_type = Some("{kind}".into());
    options.occurred_at = Some("created_at".into());
    let location = folder.join("annal");
    let import = async {
        let checked = Import::file(folder.join("payments.csv"), options).check().await?;
        let store = Store::open(&location).await?;
        checked.write(&store).await?;
        store.close().await
    };
    let ((), elapsed) = timed(|| Ok(bench.runtime.block_on(import)?))?;
    let totals = bench.runtime.block_on(async {
        let query = "SELECT count(*), sum(data ->> 'amount_cents') FROM events";
        Store::open(&location).await?.sql(query).run().await?.collect().await
    })?;
    ensure!(totals == [[ROWS.into(), cents].map(Value::Integer)], "Annal imported other rows");
    fs::remove_dir_all(location)?;
    Ok(elapsed)
}

fn into_sqlite(folder: &Path, cents: i64) -> Result<Duration> {
    let shell = |commands: &[&str]| {
        let mut shell = Command::new("sqlite3");
        let run = shell.args(["-bail", "payments.db"]).args(commands).current_dir(folder).output();
        let run = run.context("cannot run the sqlite3 shell")?;
        ensure!(run.status.success(), "sqlite3: {}", String::from_utf8_lossy(&run.stderr));
        Ok(String::from_utf8(run.stdout)?)
    };
    let (_, elapsed) =
        timed(|| shell(&[SQLITE_TABLE, ".import --csv --skip 1 payments.csv payments"]))?;
    let totals = shell(&["SELECT count(*), sum(amount_cents) FROM payments"])?;
    ensure!(totals.trim() == format!("{ROWS}|{cents}"), "sqlite3 imported other rows");
    fs::remove_file(folder.join("payments.db"))?;
    Ok(elapsed)
}
