//! Shows the libraries' warnings and progress, and with `TOOLCELL_DEBUG` set, their steps.
//!
//! `tracing-subscriber` would do, but its registry is set up on every start, and a warm `run`
//! logs nothing.

use std::fmt::{self, Write};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::{output, progress};

struct Stderr(LevelFilter);

pub(crate) fn start() {
    let is_debug = std::env::var_os("TOOLCELL_DEBUG").is_some_and(|value| !value.is_empty());
    let level = if is_debug { LevelFilter::DEBUG } else { LevelFilter::WARN };
    // It fails only if a subscriber is set already.
    let _ = tracing::subscriber::set_global_default(Stderr(level));
}

impl Subscriber for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        if metadata.target() == progress::TARGET {
            // Asked once for each place that reports, and only when it first does.
            return progress::is_wanted();
        }
        metadata.is_event()
            && *metadata.level() <= self.0
            && metadata.target().starts_with("toolcell")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0.max(LevelFilter::INFO))
    }

    fn event(&self, event: &Event<'_>) {
        if event.metadata().target() == progress::TARGET {
            return progress::report(event);
        }
        let mut line = String::from(if *event.metadata().level() <= Level::WARN {
            "warning:"
        } else {
            "debug:"
        });
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        output::say([line]);
    }

    // Spans are never enabled, so there is nothing to track.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
