//! What every AWS call goes through: credentials, limits, retries, paging and counting.

mod breaker;
mod caller;
#[cfg(test)]
mod caller_tests;
mod classify;
mod clock;
mod credentials;
mod keep_alive;
mod limit;
mod meter;
mod network;
mod operation;
mod page_budget;
mod paging;
mod session;
mod throttling;

pub(crate) use caller::{Attempt, Caller};
pub use meter::Meter;
pub(crate) use network::Network;
pub use operation::Operation;
pub(crate) use page_budget::{PageReservation, reserved_while_read};
pub(crate) use paging::{pages, pages_from};
pub(crate) use session::Session;

use athena_agent_model::Time;

/// Converts one of the SDK's times.
pub(crate) fn time(at: aws_smithy_types::DateTime) -> Option<Time> {
    // The wire carries seconds as a float, so digits past the millisecond are noise.
    let millis = (i64::from(at.subsec_nanos()) + 500_000) / 1_000_000;
    Time::from_timestamp_millis(at.secs().checked_mul(1000)?.checked_add(millis)?)
}
