//! The library's warnings, as lines on standard error.

use std::fmt::Debug;

use tracing::{
    Event, Level, Metadata, Subscriber,
    field::Field,
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
};

/// Shows the library's warnings and errors from now on.
pub fn show_warnings() {
    // This fails only if there is a subscriber already, which then gets them.
    _ = tracing::subscriber::set_global_default(Warnings);
}

/// Takes no spans, so they cost nothing.
struct Warnings;

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= Level::WARN
            && metadata.target().starts_with("annal")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut details) = (String::new(), Vec::new());
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            name => details.push(format!("{name}: {value:?}")),
        });
        if !details.is_empty() {
            message += &format!(" ({})", details.join("; "));
        }
        let level = if *event.metadata().level() == Level::ERROR { "error" } else { "warning" };
        super::say(format_args!("{level}: {message}"));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
