//! Tests the store and the checkpoint on real files.

mod checkpoint;
mod coverage;
mod opening;
mod reader_state;
mod records;

use athena_agent_model::Time;
use proptest::test_runner::{Config, RngSeed};

/// This many minutes after a fixed moment.
fn minute(minutes: i64) -> Time {
    "2026-12-30T10:00:00Z".parse::<Time>().unwrap() + chrono::TimeDelta::minutes(minutes)
}

/// The same cases in every run.
fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
