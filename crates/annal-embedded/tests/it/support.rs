use std::path::Path;

use annal_core::Result;
use annal_embedded::{Embedded, Options, Tuning};

pub fn tiny() -> Options {
    let mut options = Options::default();
    options.tuning = Tuning::TINY;
    options
}

pub async fn writer(folder: &Path) -> Result<Embedded> {
    Embedded::open(folder, tiny()).await
}

pub async fn reader(folder: &Path) -> Result<Embedded> {
    let mut options = tiny();
    options.read_only = true;
    Embedded::open(folder, options).await
}
