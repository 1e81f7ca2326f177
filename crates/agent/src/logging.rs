//! Logs, as text or JSON lines on standard error, and the warnings that go to the backend.

use std::fmt;
use std::io::IsTerminal;
use std::sync::Arc;

use athena_agent_destinations::synq::LogLine;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

use crate::config::{Agent, LogLevel};
use crate::output::printable;

const MAX_WAITING_WARNINGS: usize = 256;

pub struct Logging {
    filter: reload::Handle<Targets, Registry>,
    forwarder: Forwarder,
}

impl Logging {
    /// Sets logging up, once. `is_daemon` adds the time, which a command's warnings do without.
    pub fn start(config: &Agent, is_daemon: bool) -> Self {
        let (filter, handle) = reload::Layer::new(targets(config.log_level));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .with_target(false)
            .with_file(config.log_report_caller)
            .with_line_number(config.log_report_caller);
        let fields = debug_fn(write_field).delimited(" ");
        let lines = match (config.log_json, is_daemon) {
            (true, _) => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
            (false, true) => lines.fmt_fields(fields).boxed(),
            (false, false) => lines.fmt_fields(fields).without_time().boxed(),
        };
        let forwarder = Forwarder::default();
        _ = tracing_subscriber::registry()
            .with(filter)
            .with(lines)
            .with(forwarder.clone())
            .try_init();
        Self {
            filter: handle,
            forwarder,
        }
    }

    pub fn set_level(&self, level: LogLevel) {
        _ = self.filter.reload(targets(level));
    }

    /// Warnings and errors from now on. While nobody reads them, the newest are dropped.
    pub fn warnings(&self) -> mpsc::Receiver<LogLine> {
        let (sender, receiver) = mpsc::channel(MAX_WAITING_WARNINGS);
        *self.forwarder.0.lock() = Some(sender);
        receiver
    }
}

/// A panic's message may quote what was being parsed, so only its place is shown.
pub fn hide_panic_messages() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic
            .location()
            .map(ToString::to_string)
            .unwrap_or_default();
        eprintln!("internal error at {place}");
    }));
}

/// Only our own crates log, at any level: the SDKs, hyper and the SQL parser print what they carry.
fn targets(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Trace => Level::TRACE,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    // What the backend had run must be on record at any level.
    Targets::new()
        .with_target("athena_agent", level)
        .with_target("athena_agent::audit", Level::INFO)
}

/// Escapes control characters, so that a table's name cannot forge a line or steer a terminal.
fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    line.write_str(&printable(&format!("{value:?}")))
}

#[derive(Clone, Default)]
struct Forwarder(Arc<Mutex<Option<mpsc::Sender<LogLine>>>>);

/// A span's fields, such as the connection and cycle, to go before the messages within it.
struct Prefix(String);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Forwarder {
    fn on_new_span(&self, fields: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut prefix = String::new();
        fields.record(&mut append_to(&mut prefix));
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(Prefix(prefix));
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (level, target) = (*event.metadata().level(), event.metadata().target());
        // Forwarding SYNQ's own faults to SYNQ could cause more of them.
        if level > Level::WARN || target.starts_with("athena_agent_destinations::synq") {
            return;
        }
        let span = context.event_span(event);
        let prefix = span.and_then(|span| Some(span.extensions().get::<Prefix>()?.0.clone()));
        let mut message = prefix.unwrap_or_default();
        event.record(&mut append_to(&mut message));
        if let Some(sender) = &*self.0.lock() {
            _ = sender.try_send(LogLine {
                time: chrono::Utc::now(),
                is_error: level == Level::ERROR,
                message,
            });
        }
    }
}

fn append_to(line: &mut String) -> impl FnMut(&Field, &dyn fmt::Debug) {
    |field, value| {
        line.push_str(if line.is_empty() { "" } else { " " });
        _ = write_field(&mut Writer::new(line), field, value);
    }
}
