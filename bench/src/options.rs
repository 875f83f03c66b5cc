//! The command line.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::workloads::{ALL, Workload};

pub struct Options {
    /// About how long one timed sample takes.
    pub sample: Duration,
    pub quick: bool,
    pub json: bool,
    pub only_annal: bool,
    pub seed: u64,
    /// In the order of [`ALL`].
    pub workloads: Vec<&'static Workload>,
}

impl Options {
    /// `None` if help was asked for.
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let mut options = Self {
            sample: Duration::from_millis(600),
            quick: false,
            json: false,
            only_annal: false,
            seed: 1,
            workloads: ALL.iter().collect(),
        };
        let mut names = Vec::new();
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--help" | "-h" => return Ok(None),
                "--quick" => (options.quick, options.sample) = (true, Duration::from_millis(300)),
                "--json" => options.json = true,
                "--only-annal" => options.only_annal = true,
                "--seed" => {
                    let seed = arguments.next().and_then(|seed| seed.parse().ok());
                    options.seed = seed.context("--seed takes a whole number")?;
                }
                name if ALL.iter().any(|workload| workload.name == name) => names.push(argument),
                _ => bail!("{argument:?} is not an option or a workload\n\n{}", usage()),
            }
        }
        if !names.is_empty() {
            options.workloads.retain(|workload| names.iter().any(|name| name == workload.name));
        }
        Ok(Some(options))
    }
}

pub fn usage() -> String {
    let names: Vec<_> = ALL.iter().map(|workload| workload.name).collect();
    format!(
        "Usage: bench/run [--quick] [--json] [--only-annal] [--seed N] [WORKLOAD...]\n\n\
         Workloads (all, if none is named):\n  {}",
        names.join("\n  ")
    )
}
