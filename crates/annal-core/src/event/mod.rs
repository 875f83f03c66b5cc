//! The event, in its three forms: to be appended, borrowed from a batch, and owned.

mod batch;
mod envelope;
mod json;
mod new;
mod owned;
mod payload;
mod stored;
mod view;

pub use batch::{Batch, Flags, Header};
pub use envelope::Envelope;
pub use new::{NewEvent, PersonalField};
pub use owned::OwnedEvent;
pub use payload::Payload;
pub use stored::StoredEvent;
pub use view::Event;

/// The default content type.
pub const JSON: &str = "application/json";

/// The text before a stream name's first `-`, or all of it.
#[inline]
pub fn category_of(stream: &str) -> &str {
    let end = stream.bytes().position(|byte| byte == b'-');
    end.and_then(|end| stream.get(..end)).unwrap_or(stream)
}

/// Whether a stream, category or tag is Annal's own.
#[inline]
pub fn is_system(name: &str) -> bool {
    name.starts_with('$')
}

/// Whether a content type says that its data is JSON, as `application/cloudevents+json` does too.
fn claims_json(content_type: &str) -> bool {
    content_type == JSON || {
        let essence =
            content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        essence == JSON || essence.ends_with("+json")
    }
}
