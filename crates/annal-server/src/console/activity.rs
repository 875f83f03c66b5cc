//! Events over time, at a cost that does not grow with the log.
//!
//! The log is cut into slices of positions. A slice with few matches is counted, and one with many
//! is estimated from its first ones.

use std::collections::BTreeSet;

use annal::{Event, Query, QueryItem, Reader, Timestamp};
use axum::response::Response;
use serde::{Deserialize, Serialize};

use crate::{Caller, Outcome, api::reply_json, input::Parameters};

const BARS: i64 = 90;
const SLICES: u64 = 1250;
const SLICE_EVENTS: u64 = 80;
const SLICE_BYTES: usize = 128 << 10;
const SECOND_MICROS: i64 = 1_000_000;
const DAY_SECONDS: i64 = 86_400;
/// The widths of bars up to a day. Wider ones are whole days.
const ROUND_SECONDS: [i64; 12] = [1, 2, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600];

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Axis {
    Recorded,
    Occurred,
}

impl Axis {
    fn time_of(self, event: Event<'_>) -> Timestamp {
        if self == Self::Recorded { event.recorded_at() } else { event.occurred_at() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    axis: Axis,
    stream: Option<String>,
    /// Only this many seconds back from now.
    seconds: Option<u32>,
}

/// Bars of equal width that hold the times from `first` to `last`.
#[derive(Serialize)]
struct Chart {
    first: Timestamp,
    last: Timestamp,
    start: Timestamp,
    bar_seconds: i64,
    counts: Vec<f64>,
    estimated: bool,
}

impl Chart {
    fn new(first: Timestamp, last: Timestamp) -> Self {
        let least = (last.micros() - first.micros()) / SECOND_MICROS / BARS + 1;
        let round = ROUND_SECONDS.into_iter().find(|seconds| *seconds >= least);
        let bar_seconds = round.unwrap_or(((least - 1) / DAY_SECONDS + 1) * DAY_SECONDS);
        let width = bar_seconds * SECOND_MICROS;
        let start = Timestamp::from_micros(first.micros() - first.micros().rem_euclid(width));
        let counts = (0..=(last.micros() - start.micros()) / width).map(|_| 0.0).collect();
        Self { first, last, start, bar_seconds, counts, estimated: false }
    }

    /// The last instant of each bar.
    fn ends(&self) -> Vec<Timestamp> {
        let (start, width) = (self.start.micros(), self.bar_seconds * SECOND_MICROS);
        let end = |bar| Timestamp::from_micros(start + bar * width - 1);
        (1..=self.counts.len() as i64).map(end).collect()
    }

    fn add(&mut self, time: Timestamp, weight: f64) {
        let bar =
            (time.micros() - self.start.micros()).div_euclid(self.bar_seconds * SECOND_MICROS);
        if let Some(count) = usize::try_from(bar).ok().and_then(|bar| self.counts.get_mut(bar)) {
            *count += weight;
        }
    }
}

/// Times, each with the number of events that it stands for.
type Samples = Vec<(Timestamp, f64)>;

struct Survey<'a> {
    caller: &'a Caller,
    query: Query,
    /// Whether every position matches, so that none need be looked for.
    is_whole_log: bool,
    axis: Axis,
}

pub(super) async fn activity(
    caller: Caller,
    Parameters(Wanted { axis, stream, seconds }): Parameters<Wanted>,
) -> Outcome<Response> {
    let query = Query::from(QueryItem { stream, ..QueryItem::default() }).with_system();
    let is_whole_log = caller.narrow(query.clone())? == Query::all().with_system();
    let survey = Survey { caller: &caller, query, is_whole_log, axis };
    let _place = caller.service.queries.take(1)?;
    reply_json(&caller.service.in_time(survey.chart(seconds)).await?)
}

impl Survey<'_> {
    /// `None` if there are no events.
    async fn chart(&self, seconds: Option<u32>) -> Outcome<Option<Chart>> {
        let (store, head) = (&self.caller.service.store, self.caller.head().await?.position);
        let oldest = Self::first_of(self.read(0, head)?).await?;
        let newest = Self::first_of(self.read(0, head)?.backwards()).await?;
        let Some(((first, began), (last, ended))) = oldest.zip(newest) else { return Ok(None) };
        let now = store.backend().cells().now().await?.max(ended);
        let recent = seconds.map(|seconds| {
            let since = now.micros() - i64::from(seconds) * SECOND_MICROS;
            Chart::new(Timestamp::from_micros(since), now)
        });

        if self.axis == Axis::Occurred {
            let samples = self.sample(even_cuts(first - 1, last)).await?;
            let times = || samples.iter().map(|(time, _)| *time);
            let whole =
                || Chart::new(times().min().unwrap_or(began), times().max().unwrap_or(ended));
            return Ok(Some(fill(recent.unwrap_or_else(whole), &samples)));
        }

        // Recorded times never decrease, so each bar is a range of positions.
        let mut chart = recent.unwrap_or_else(|| Chart::new(began, ended));
        let from = store.position_at(Timestamp::from_micros(chart.start.micros() - 1)).await?;
        let from = from.max(first - 1).min(last);
        let mut ends = Vec::new();
        for end in chart.ends() {
            ends.push(store.position_at(end).await?.max(from).min(last));
        }
        if self.is_whole_log {
            let starts = std::iter::once(&from).chain(&ends);
            let counts = starts.zip(&ends).map(|(start, end)| end.saturating_sub(*start) as f64);
            chart.counts = counts.collect();
            return Ok(Some(chart));
        }
        let mut cuts = even_cuts(from, last);
        cuts.extend(ends);
        Ok(Some(fill(chart, &self.sample(cuts).await?)))
    }

    fn read(&self, after: u64, through: u64) -> Outcome<Reader> {
        Ok(self.caller.read(self.query.clone())?.encrypted().after(after).before(through + 1))
    }

    /// The position and recorded time of the first event that `reader` gives.
    async fn first_of(reader: Reader) -> Outcome<Option<(u64, Timestamp)>> {
        let batch = reader.limit(1).next().await?.unwrap_or_default();
        Ok(batch.last().map(|event| (event.position(), event.recorded_at())))
    }

    async fn sample(&self, cuts: BTreeSet<u64>) -> Outcome<Samples> {
        let (cuts, mut samples, mut next_match) = (Vec::from_iter(cuts), Samples::new(), 0);
        let end = cuts.last().copied().unwrap_or_default();
        for index in 1..cuts.len() {
            let Some(&[after, through]) = cuts.get(index - 1..=index) else { break };
            if self.is_whole_log {
                next_match = after + 1;
            } else if next_match <= after {
                // Most slices hold nothing of one stream, and need no read of their own.
                let found = Self::first_of(self.read(after, end)?).await?;
                next_match = found.map_or(u64::MAX, |(position, _)| position);
            }
            if next_match <= through {
                samples.extend(self.sample_slice(next_match, through).await?);
            }
        }
        Ok(samples)
    }

    /// The slice begins with the match at `first`.
    async fn sample_slice(&self, first: u64, through: u64) -> Outcome<Samples> {
        let mut reader = self.read(first - 1, through)?.limit(SLICE_EVENTS);
        let (mut times, mut seen_to, mut size_bytes) = (Vec::new(), first, 0);
        while size_bytes < SLICE_BYTES {
            let Some(batch) = reader.next().await? else { break };
            times.extend(batch.iter().map(|event| self.axis.time_of(event)));
            seen_to = batch.last().map_or(seen_to, |event| event.position());
            size_bytes += batch.size_bytes();
        }
        let last = if self.is_whole_log || seen_to == through {
            through
        } else {
            let unseen = Self::first_of(self.read(seen_to, through)?.backwards()).await?;
            unseen.map_or(seen_to, |(position, _)| position)
        };
        let weight = (last - first + 1) as f64 / (seen_to - first + 1) as f64;
        Ok(times.into_iter().map(|time| (time, weight)).collect())
    }
}

fn even_cuts(from: u64, to: u64) -> BTreeSet<u64> {
    let length = (to - from).div_ceil(SLICES).max(SLICE_EVENTS);
    (0..=SLICES).map(|slice| to.min(from + slice * length)).collect()
}

fn fill(mut chart: Chart, samples: &Samples) -> Chart {
    for &(time, weight) in samples {
        chart.add(time, weight);
        chart.estimated |= weight > 1.0;
    }
    chart
}
