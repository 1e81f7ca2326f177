//! The fault campaign: the real binary reads a changing account while everything around it fails.
//!
//! The [`world`] changes the account and notes the [`truth`]. The [`oracle`] compares what SYNQ, an
//! OpenLineage consumer and an archive have received with that truth.
//!
//! A seed fixes the changes and the order of faults. Where each fault lands also depends on timing,
//! so a failing seed may need several runs. To choose seeds:
//!
//! ```sh
//! CAMPAIGN_SEEDS=0..500 cargo test --workspace --test binary under_faults -- --nocapture
//! ```

mod agent;
mod faults;
mod incidents;
mod oracle;
mod regressions;
mod run;
mod scenario;
mod truth;
mod upgrade;
mod world;

use std::ops::Range;
use std::time::Instant;

use parking_lot::Mutex;

use faults::FaultCounts;
use run::Run;
use scenario::Scenario;

/// Between them, these have both ways to run, each place for the checkpoint, each level of identity,
/// an outage of each destination, a broken table and an upgrade.
const DEFAULT_SEEDS: Range<u64> = 0..4;
/// A seed spends most of its time waiting for retries.
const DEFAULT_SEEDS_AT_ONCE: usize = 4;

#[test]
fn each_destination_gets_the_truth_under_faults() {
    let seeds = std::env::var("CAMPAIGN_SEEDS").map_or(DEFAULT_SEEDS, |text| {
        let (start, end) = text.split_once("..").expect("a range, such as 0..500");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let at_once = std::env::var("CAMPAIGN_JOBS").map_or(DEFAULT_SEEDS_AT_ONCE, |text| {
        text.parse().expect("a number")
    });
    let waiting = Mutex::new(seeds);
    let failed = Mutex::new(Vec::new());
    let counts = Mutex::new(FaultCounts::new());
    let work = || {
        for seed in std::iter::from_fn(|| waiting.lock().next()) {
            let started = Instant::now();
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let run = async { Run::new(seed, Scenario::of(seed)).await.finish().await };
            let outcome = runtime.enable_all().build().unwrap().block_on(run);
            for (fault, times) in outcome.fault_counts {
                *counts.lock().entry(fault).or_default() += times;
            }
            let seconds = started.elapsed().as_secs();
            if outcome.errors.is_empty() {
                println!("seed {seed} passes in {seconds} s");
            } else {
                let errors = outcome.errors.join("\n  ");
                let folder = outcome.folder.keep();
                let folder = folder.display();
                println!("seed {seed} FAILS, with its log and state in {folder}:\n  {errors}");
                failed.lock().push(seed);
            }
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..at_once {
            threads.spawn(work);
        }
    });
    println!("faults: {:#?}", counts.lock());
    assert_eq!(*failed.lock(), [0; 0], "these seeds fail");
}

/// The agent is always one row off, with no fault at all. Another run of it would agree.
#[tokio::test]
async fn a_planted_wrong_count_is_caught_at_each_destination() {
    let scenario = Scenario {
        identity: "off",
        extra_delta_rows: 1,
        ..Scenario::default()
    };
    let errors = Run::new(0, scenario).await.finish().await.errors;
    for destination in ["SYNQ", "OpenLineage", "the archive"] {
        let error = format!(
            "{destination} got numbers that core.ledger never had: Numbers {{ rows: Some(11),"
        );
        let is_caught = errors.iter().any(|found| found.starts_with(&error));
        assert!(is_caught, "{destination}: {errors:#?}");
    }
    let is_about_the_plant = |error: &String| error.contains("core.ledger");
    assert!(errors.iter().all(is_about_the_plant), "{errors:#?}");
}
