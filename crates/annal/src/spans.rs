//! Spans on busy paths.

use tracing::{Span, level_filters::LevelFilter};

/// The info span that `make` gives, unless no subscriber takes that level. If any crate switches
/// its `log` feature on, tracing works out a span's fields even then.
pub(crate) fn if_heard(make: impl FnOnce() -> Span) -> Span {
    if LevelFilter::current() >= LevelFilter::INFO { make() } else { Span::none() }
}
