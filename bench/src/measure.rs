//! Timing: samples of a set length, taken from the contenders in turn.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

const SAMPLES: usize = 3;

/// Each contender's median rate, in steps a second.
///
/// `run(contender, steps)` prepares that many steps, does them inside [`timed`], and checks the
/// outcome. The number is settled beforehand so that a sample has no untimed gaps, in which a
/// contender's background work would go unpaid.
pub fn rates(
    contenders: usize,
    sample: Duration,
    mut run: impl FnMut(usize, usize) -> Result<Duration>,
) -> Result<Vec<f64>> {
    let mut rate_of = |contender, steps: usize| -> Result<f64> {
        Ok(steps as f64 / run(contender, steps)?.as_secs_f64())
    };
    let mut plans = Vec::new();
    for contender in 0..contenders {
        wait_until_idle()?;
        let mut steps = 1;
        let mut rate = rate_of(contender, steps)?;
        while steps as f64 / rate < sample.as_secs_f64() / 10.0 {
            steps *= 4;
            rate = rate_of(contender, steps)?;
        }
        plans.push((rate, Vec::new()));
    }
    for _ in 0..SAMPLES {
        for (contender, (latest, rates)) in plans.iter_mut().enumerate() {
            wait_until_idle()?;
            *latest = rate_of(contender, (*latest * sample.as_secs_f64()).ceil() as usize)?;
            rates.push(*latest);
        }
    }
    Ok(plans.into_iter().map(|(_, rates)| median(rates)).collect())
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    let outcome = work()?;
    Ok((outcome, start.elapsed()))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Keeps one contender's background work out of the next one's sample, for up to three seconds.
fn wait_until_idle() -> Result<()> {
    for _ in 0..100 {
        let before = processor_ticks()?;
        thread::sleep(Duration::from_millis(30));
        if processor_ticks()? == before {
            break;
        }
    }
    Ok(())
}

/// This process's `utime` and `stime`, as proc(5) describes them.
fn processor_ticks() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = status.rsplit_once(") ").context("/proc/self/stat has no name")?;
    after_name.split(' ').skip(11).take(2).map(|ticks| Ok(ticks.parse::<u64>()?)).sum()
}
