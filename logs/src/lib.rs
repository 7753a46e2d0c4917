//! Carries the log lines of the engine and the agent to the front end, which has the terminal.
//!
//! Both send every line, whatever the user asked to see. So asking for logs cannot change a run,
//! and neither may log anything that happens often.

#![forbid(unsafe_code)]

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// It was logged by `debug!`. Otherwise it counts as `info!`.
    pub is_detail: bool,
    pub text: String,
}

/// Gives `send` each line that this process logs from now on. It must not log itself.
pub fn forward_to(send: impl Fn(Line) + Send + Sync + 'static) {
    // A program that has a subscriber keeps it.
    let _ = tracing::subscriber::set_global_default(Forwarder(send));
}

struct Forwarder<F>(F);

impl<F: Fn(Line) + 'static> Subscriber for Forwarder<F> {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && metadata.level() <= &Level::DEBUG
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let is_detail = *event.metadata().level() == Level::DEBUG;
        self.0(Line { is_detail, text });
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_and_details_are_sent_with_their_fields_and_traces_are_not() {
        let (sender, lines) = std::sync::mpsc::channel();
        forward_to(move |line| sender.send((line.is_detail, line.text)).unwrap());
        tracing::info!(pid = 7, "started {}", "it");
        tracing::debug!("a detail");
        tracing::trace!("too frequent");
        let expected = [
            (false, "started it pid=7".into()),
            (true, "a detail".into()),
        ];
        assert_eq!(lines.try_iter().collect::<Vec<_>>(), expected);
    }
}
