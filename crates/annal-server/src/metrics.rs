//! What Prometheus scrapes.

use annal::{ConsumerStatus, Error, Result};
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};

use crate::service::Service;

type ConsumerGauge = (&'static str, &'static str, fn(&ConsumerStatus) -> u64);

const CONSUMER_GAUGES: [ConsumerGauge; 3] = [
    ("annal_consumer_lag", "Positions between a consumer and the head.", |it| it.lag),
    ("annal_consumer_parked", "A consumer's parked events.", |it| it.parked),
    ("annal_consumer_failing", "1 while a consumer is stuck on a failure.", |it| {
        it.failure.is_some().into()
    }),
];

pub(crate) struct Metrics {
    pub append_seconds: Histogram,
    pub appended_events: IntCounter,
    pub requests: IntCounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let latency = HistogramOpts::new(
            "annal_append_duration_seconds",
            "Time from an append's arrival at the store to its answer.",
        );
        let requests = Opts::new("annal_requests_total", "Requests answered.");
        Ok(Self {
            append_seconds: Histogram::with_opts(
                latency.buckets(exponential_buckets(0.000_125, 2.0, 16)?),
            )?,
            appended_events: IntCounter::new(
                "annal_appended_events_total",
                "Events appended through this server.",
            )?,
            requests: IntCounterVec::new(requests, &["route", "status"])?,
        })
    }
}

impl Service {
    /// The counters, with gauges that are read now.
    pub(crate) async fn scrape(&self) -> Result<String> {
        let head = self.store.head().await?.position;
        let consumers = self.store.consumers().list().await?;
        let render = || {
            let registry = Registry::new();
            registry.register(Box::new(self.metrics.append_seconds.clone()))?;
            registry.register(Box::new(self.metrics.appended_events.clone()))?;
            registry.register(Box::new(self.metrics.requests.clone()))?;
            let gauges = [
                ("annal_head_position", "The position of the log's last event.", head),
                ("annal_connections", "Open connections.", self.connections.in_use() as u64),
                ("annal_subscriptions", "Open subscriptions.", self.subscriptions.in_use() as u64),
            ];
            for (name, help, value) in gauges {
                let gauge = IntGauge::new(name, help)?;
                gauge.set(value.cast_signed());
                registry.register(Box::new(gauge))?;
            }
            for (name, help, value) in CONSUMER_GAUGES {
                let gauge = IntGaugeVec::new(Opts::new(name, help), &["consumer", "kind"])?;
                for consumer in &consumers {
                    let labels = [consumer.name.as_str(), consumer.kind.as_str()];
                    gauge.get_metric_with_label_values(&labels)?.set(value(consumer).cast_signed());
                }
                registry.register(Box::new(gauge))?;
            }
            TextEncoder::new().encode_to_string(&registry.gather())
        };
        render().map_err(Error::unavailable)
    }
}
