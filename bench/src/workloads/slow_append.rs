//! `slow-append-*`: the append workloads, with 1 ms added to every sync by slow_syncs.c.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Result, ensure};

use super::append::{self, Shape};
use crate::{Bench, report::Row};

pub fn run(bench: &mut Bench, name: &str, shape: Shape) -> Result<Vec<Row>> {
    // The load is not to be slowed.
    bench.stores()?;
    set_slow(&bench.scratch, true)?;
    let row = append::compare(bench, name, shape, |steps, elapsed| {
        ensure!(
            elapsed.as_millis() >= steps as u128,
            "a writer made {steps} appends in {elapsed:?}, so some had no sync that was slowed"
        );
        Ok(())
    });
    set_slow(&bench.scratch, false)?;
    Ok(vec![row?.target(1.0)])
}

pub fn set_slow(scratch: &Path, slow: bool) -> Result<()> {
    // The file is mapped, so it must never be truncated.
    let mut setting = File::options().write(true).open(scratch.join("slow-syncs"))?;
    Ok(setting.write_all(if slow { b"1" } else { b"0" })?)
}
