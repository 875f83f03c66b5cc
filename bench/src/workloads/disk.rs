//! `disk`: the size of the loaded store.

use anyhow::Result;

use crate::{
    Bench,
    report::{Row, Unit},
    stores::EVENTS,
};

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let stores = &*bench.stores()?;
    let figures = stores.sizes_bytes.iter().map(|&size_bytes| size_bytes as f64 / EVENTS as f64);
    Ok(vec![stores.row(name, Unit::Cost("bytes/event"), figures).target(2.0)])
}
