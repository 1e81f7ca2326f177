//! Where records go. Each destination is one folder, which implements the engine's
//! [`Destination`](athena_agent_engine::delivery::Destination) and reads the store from its own position.

pub mod files;
pub mod http;
mod json_lines;
pub mod openlineage;
pub mod synq;

use athena_agent_model::Time;
use chrono::SecondsFormat;

/// A time as events and archived rows spell it.
fn timestamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
