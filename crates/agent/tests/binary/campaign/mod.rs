//! The fault campaign: the real binary reads a changing lake while everything around it fails.
//!
//! A seed fixes the changes and the order of faults. Where each fault lands also depends on timing,
//! so a failing seed may need several runs. To choose seeds:
//!
//! ```sh
//! CAMPAIGN_SEEDS=0..200 cargo test --workspace --test binary nothing_is_lost -- --nocapture
//! ```
//!
//! To see the campaign fail, `git apply` the file `checkpoint-first.patch` in this folder.

mod agent;
mod invariants;
mod regressions;
mod weather;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use athena_agent_sandbox::Lake;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::rig::Rig;
use agent::Agent;
use invariants::Audit;
use weather::Weather;
use world::World;

/// A daemon and `--once`, each with its checkpoint on disk and in S3.
const DEFAULT_SEEDS: Range<u64> = 0..4;
const SEEDS_AT_ONCE: usize = 8;
const STEPS: usize = 30;
/// A step lasts some number of calls, so that a busy machine sees as many faults as an idle one.
const CALLS_IN_A_STEP: Range<u64> = 1..24;
/// A step ends early when the agent is stuck for this long.
const SILENCE: Duration = Duration::from_millis(700);
const TIME_TO_RECOVER: Duration = Duration::from_secs(120);
const CHECKPOINTS: &str = "s3://agent-state/checkpoints";

/// How often each fault struck.
type Tally = BTreeMap<String, u64>;

#[test]
fn nothing_is_lost_dropped_or_leaked_under_faults() {
    let seeds = std::env::var("CAMPAIGN_SEEDS").map_or(DEFAULT_SEEDS, |text| {
        let (start, end) = text.split_once("..").expect("a range, such as 0..200");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let (count, waiting) = (seeds.end - seeds.start, Mutex::new(seeds));
    let (failed, tally) = (Mutex::new(Vec::new()), Mutex::new(Tally::new()));
    let work = || {
        for seed in std::iter::from_fn(|| waiting.lock().next()) {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let (breaches, struck) = runtime.enable_all().build().unwrap().block_on(run(seed));
            for (fault, times) in struck {
                *tally.lock().entry(fault).or_default() += times;
            }
            if breaches.is_empty() {
                println!("seed {seed} holds");
            } else {
                println!("seed {seed} FAILS:\n  {}", breaches.join("\n  "));
                failed.lock().push(seed);
            }
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..SEEDS_AT_ONCE {
            threads.spawn(work);
        }
    });
    println!("faults in {count} seeds: {:#?}", tally.lock());
    assert_eq!(*failed.lock(), [0; 0], "these seeds fail");
}

/// Gives the breaches of the invariants, and the faults that struck.
async fn run(seed: u64) -> (Vec<String>, Tally) {
    let mut rng = Rng::with_seed(seed);
    let (is_daemon, is_in_s3, is_large) = (seed & 1 == 0, seed & 2 != 0, seed % 25 == 24);
    let mut rig = Rig::new(Lake::empty()).await;
    let mut world = World::new(&mut rig.aws.lake(), rng.fork(), is_large);
    configure(&mut rig, &mut rng, is_in_s3, is_large);
    let mut audit = Audit::default();
    let weather = Weather::install(&rig, rng.fork());
    let mut agent = Agent::new(&rig, is_daemon);

    for _ in 0..STEPS {
        for _ in 0..rng.usize(0..5) {
            world.change(&mut rig.aws.lake());
        }
        weather.change(&rig, &mut rng);
        // The last cycle of a `--once` would otherwise seldom start before a kill.
        agent.only = rng
            .choice([None, None, Some("metrics"), Some("query-logs")])
            .flatten();
        let mut calls = weather.calls();
        let end = *calls.borrow_and_update() + rng.u64(CALLS_IN_A_STEP);
        while *calls.borrow_and_update() < end {
            agent.keep_running(&rig).await;
            if timeout(SILENCE, calls.changed()).await.is_err() {
                break;
            }
        }
        // The last call has only just arrived, so this strikes in the middle of it.
        weather.strike(&rig, &mut agent, &mut audit, &mut rng).await;
    }

    world.finish_queries(&mut rig.aws.lake());
    agent.only = None;
    weather.clear(&mut agent).await;
    if !recovers(&rig, &mut agent).await {
        audit.breach("the agent did not recover");
    }
    agent.kill().await;
    for status in &agent.crashes {
        audit.breach(format!("the agent ended with {status}"));
    }
    let log = agent.log();
    audit.leaks(&rig, &log, &weather.requests());
    audit.queries(&rig, &world);
    audit.object_lists(&rig, &world);
    audit.against_a_clean_run(&mut rig).await;
    if !audit.breaches.is_empty() {
        std::fs::write(rig.path("log"), log).unwrap();
        let kept = rig.folder.keep();
        audit.breach(format!("the log and state are in {}", kept.display()));
    }
    (audit.breaches, weather.tally())
}

fn configure(rig: &mut Rig, rng: &mut Rng, is_in_s3: bool, is_large: bool) {
    rig.aws.set_page_size(if is_large { 100 } else { 6 });
    rig.config["agent"]["log_level"] = json!("trace");
    if is_in_s3 {
        rig.config["state"]["checkpoint_url"] = json!(CHECKPOINTS);
    }
    agent::use_container_credentials(rig);
    let connection = rig.connection();
    connection["schedule"] = json!({
        "catalog": if is_large { "2s" } else { "600ms" },
        "metrics": if is_large { "2s" } else { "600ms" },
        "query_logs": "400ms",
        "deadline": if is_large { "30s" } else { "6s" },
    });
    connection["catalog"] = json!({"tag_parameters": ["*"]});
    connection["athena"]["request_timeout"] = json!(if is_large { "5s" } else { "1s" });
    connection["athena"]["scope"] = json!({"exclude": [{"schema": world::EXCLUDED}]});
    if rng.bool() {
        connection["athena"]["role_arn"] = json!("arn:aws:iam::123456789012:role/reader");
    }
}

/// Waits until each cycle has begun and ended well. A daemon must get there without a restart.
async fn recovers(rig: &Rig, agent: &mut Agent) -> bool {
    let (calm_from, deadline) = (agent.log().len(), Instant::now() + TIME_TO_RECOVER);
    // The first run to end may have begun among the faults.
    let needed = if agent.is_running() { 2 } else { 1 };
    while Instant::now() < deadline {
        let log = agent.log();
        let has_run = |cycle: &str| {
            let ends = log[calm_from..].lines().filter(|line| {
                line.contains(&format!("cycle=\"{cycle}\""))
                    && (line.contains("cycle finished") || line.contains("cycle failed"))
            });
            ends.skip(needed - 1).any(|line| {
                line.contains("cycle finished") && line.contains("rejected=0 unreadable=0")
            })
        };
        if ["catalog", "metrics", "query-logs"]
            .into_iter()
            .all(has_run)
        {
            return true;
        }
        agent.keep_running(rig).await;
        sleep(Duration::from_millis(100)).await;
    }
    false
}
