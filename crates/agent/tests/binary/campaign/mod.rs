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
mod plan;
mod regressions;
mod run;
mod scenario;
mod truth;
mod upgrade;
mod world;

use std::ops::Range;
use std::time::Instant;

use athena_agent_sandbox::Lake;
use fastrand::Rng;
use itertools::Itertools;
use parking_lot::Mutex;

use faults::{AWS_FAULTS, BACKEND_FAULTS, CONSUMER_STATUSES, FaultCounts};
use plan::{INCIDENTS, plan};
use run::Run;
use scenario::{Destination, Scenario};
use world::World;

const DEFAULT_SEEDS: Range<u64> = 0..4;
/// A seed spends most of its time waiting for retries.
const DEFAULT_SEEDS_AT_ONCE: usize = 4;
const MAX_ERRORS_SHOWN: usize = 10;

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
                let errors = outcome.errors.iter().take(MAX_ERRORS_SHOWN).join("\n  ");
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

/// Whether a planned fault strikes depends on timing, so that is not asserted.
#[test]
fn the_default_seeds_plan_each_fault() {
    let scenarios = DEFAULT_SEEDS.map(Scenario::of).collect_vec();
    let steps = DEFAULT_SEEDS.flat_map(|seed| plan(seed, Scenario::of(seed).steps));
    let steps = steps.collect_vec();
    let rules = || steps.iter().map(|step| step.rules);
    for fault in AWS_FAULTS {
        let mut planned = rules().filter_map(|rules| rules.aws);
        assert!(planned.any(|rule| rule.fault == fault), "{fault:?}");
    }
    for fault in BACKEND_FAULTS {
        let mut planned = rules().filter_map(|rules| rules.backend);
        assert!(planned.any(|rule| rule.fault == fault), "{fault:?}");
    }
    for status in CONSUMER_STATUSES {
        let mut planned = rules().filter_map(|rules| rules.consumer);
        assert!(planned.any(|rule| rule.fault == status), "{status}");
    }
    assert!(rules().any(|rules| rules.refused_word.is_some()));
    for (incident, _) in INCIDENTS {
        let is_planned = steps.iter().any(|step| step.incident == incident);
        assert!(is_planned, "{incident:?}");
    }

    let some = |has: &dyn Fn(&Scenario) -> bool| scenarios.iter().any(has);
    for destination in Destination::ALL.map(Some) {
        assert!(some(&|it| it.outage == destination), "{destination:?}");
        assert!(
            some(&|it| it.late_endpoint == destination),
            "{destination:?}"
        );
    }
    for level in ["off", "role", "user"] {
        assert!(some(&|it| it.identity == level), "{level}");
    }
    for value in [false, true] {
        assert!(some(&|it| it.is_daemon == value));
        assert!(some(&|it| it.has_checkpoint_in_s3 == value));
        assert!(some(&|it| it.is_upgrade == value));
        assert!(some(&|it| it.assumes_role == value));
        assert!(some(&|it| it.broken_table.is_some() == value));
    }
}

#[test]
fn the_default_seeds_have_each_kind_of_query_and_change() {
    let mut has_late_events = false;
    let mut queries = Vec::new();
    for seed in DEFAULT_SEEDS {
        let scenario = Scenario::of(seed);
        let lake = &mut Lake::empty();
        let mut world = World::new(lake, Rng::with_seed(seed), &scenario);
        for _ in plan(seed, scenario.steps)
            .iter()
            .flat_map(|step| 0..step.world_changes)
        {
            world.change(lake);
            has_late_events |= world.has_late_events();
        }
        world.settle(lake);
        let due = world.make_last_changes(lake);
        let kinds = due.changes.keys().map(|change| &change.kind).unique();
        assert_eq!(kinds.count(), 9, "{:?}", due.changes);
        queries.extend(world.truth.queries.into_values());
    }
    assert!(has_late_events);
    assert!(queries.iter().any(|query| query.staging_write.is_some()));
    let writes = queries.iter().filter(|query| query.write.is_some());
    assert_eq!(writes.unique_by(|query| &query.facts.status).count(), 3);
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
