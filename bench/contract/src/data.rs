//! Payment events of about 250 bytes, each a function of the seed, its stream and its version.

use fastrand::Rng;

const TYPES: [&str; 4] =
    ["PaymentAuthorised", "PaymentCaptured", "PaymentRefunded", "PaymentDeclined"];
const MERCHANTS: u32 = 1000;

/// An event, ready for a contender to build its own request from.
#[derive(Clone, Debug)]
pub struct Event {
    /// Its stream.
    pub stream: String,
    /// Its place in the stream, from 1.
    pub version: u64,
    /// The version that the stream must have. Only an append's first event in a stream has one.
    pub expected: Option<u64>,
    /// One of a few types.
    pub event_type: &'static str,
    /// The merchant.
    pub tag: String,
    /// A JSON object.
    pub data: String,
    /// The payment's id, which serves as an idempotency key.
    pub id: u128,
}

impl Event {
    /// Makes the append depend on this being the stream's next event.
    #[must_use]
    pub fn conditional(self) -> Self {
        Self { expected: Some(self.version - 1), ..self }
    }
}

/// The name of a numbered stream. Neighbouring numbers are far apart in any index.
pub fn stream_name(stream: u32) -> String {
    format!("account-{:08x}", stream.wrapping_mul(0x9e37_79b1))
}

/// Makes events.
#[derive(Clone, Copy, Debug)]
pub struct Generator {
    /// The same seed gives the same events.
    pub seed: u64,
}

impl Generator {
    /// The event at `version` of a numbered stream, with no condition.
    pub fn event(self, stream: u32, version: u64) -> Event {
        let place = (u64::from(stream) << 32 | version).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut random = Rng::with_seed(place ^ Rng::with_seed(self.seed).u64(..));
        let mut pick = |values: &[&'static str]| random.choice(values).copied().unwrap_or_default();
        let event_type = pick(&TYPES);
        let currency = pick(&["EUR", "USD", "GBP", "CHF"]);
        let method = pick(&["card", "transfer", "wallet", "direct_debit"]);
        let status = pick(&["settled", "pending", "review"]);
        let channel = pick(&["web", "mobile", "terminal"]);
        let country = pick(&["DE", "FR", "GB", "US", "NL", "ES"]);

        let stream = stream_name(stream);
        let id = random.u128(..1 << 96);
        let merchant = random.u32(..MERCHANTS);
        let amount_cents = random.u32(100..250_000);
        let fee_cents = amount_cents / 70;
        let attempt = random.u8(1..4);
        let (day, hour) = (random.u8(1..29), random.u8(..24));
        let (minute, second) = (random.u8(..60), random.u8(..60));
        let data = format!(
            "{{\"id\":\"{id:024x}\",\"account\":\"{stream}\",\"merchant\":{merchant},\
             \"amount_cents\":{amount_cents},\"fee_cents\":{fee_cents},\
             \"currency\":\"{currency}\",\"method\":\"{method}\",\"status\":\"{status}\",\
             \"channel\":\"{channel}\",\"country\":\"{country}\",\"attempt\":{attempt},\
             \"created_at\":\"2027-01-{day:02}T{hour:02}:{minute:02}:{second:02}Z\"}}"
        );
        let tag = format!("merchant:{merchant}");
        Event { stream, version, expected: None, event_type, tag, data, id }
    }
}
