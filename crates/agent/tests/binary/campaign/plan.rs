//! The faults and incidents of one seed, step by step. No timing goes into the plan.

use std::ops::Range;

use athena_agent_sandbox::{AwsFault, BackendFault};
use fastrand::Rng;

use super::faults::{AWS_FAULTS, BACKEND_FAULTS, CLOUDTRAIL, CONSUMER_STATUSES, Rule, Rules};
use super::scenario::Destination;
use super::world::Hidden;

/// A step lasts some number of calls, so that a busy machine sees as many faults as an idle one.
const CALLS_IN_A_STEP: Range<u64> = 1..32;
const AWS_TARGETS: [&str; 11] = [
    "", "", "", "", "mart", "core", "Quer", "Object", "GetTable", "archive", CLOUDTRAIL,
];
const BACKEND_TARGETS: [&str; 7] = ["", "", "", "QueryLogs", "QueryLogs", "Lineage", "Object"];
const CONSUMER_TARGETS: [&str; 3] = ["", "QUERY", "VIEW"];
/// For a while, SYNQ and the consumer refuse each record that holds one of these.
const REFUSED_WORDS: [&str; 4] = ["ledger", "events", "made_", "primary"];
/// How many steps of 80 end with each incident, and with none.
pub const INCIDENTS: [(Option<Incident>, usize); 11] = [
    (Some(Incident::Kill), 8),
    (Some(Incident::LostDisk), 4),
    (Some(Incident::DeletedStore), 4),
    (Some(Incident::FullDisk), 6),
    (Some(Incident::ExpiredCredentials), 4),
    (Some(Incident::RevokedTokens), 4),
    (Some(Incident::AgentClock), 6),
    (Some(Incident::SynqClock), 4),
    (Some(Incident::HiddenDatabase), 10),
    (Some(Incident::NewEndpoint), 3),
    (None, 27),
];

/// What happens between two steps: to the process, its disk, its clock, its grants or its config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    Kill,
    LostDisk,
    DeletedStore,
    FullDisk,
    ExpiredCredentials,
    RevokedTokens,
    AgentClock,
    SynqClock,
    /// It is hidden, or revealed again.
    HiddenDatabase,
    NewEndpoint,
}

pub struct Step {
    pub world_changes: usize,
    pub rules: Rules,
    /// The cycles of a `--once` that starts in this step, if not all.
    pub only: Option<&'static str>,
    pub calls: u64,
    pub incident: Option<Incident>,
    /// The details of the incident, of which each kind uses its own.
    pub disk_blocks: u64,
    pub agent_clock: &'static str,
    pub synq_clock_minutes: i64,
    pub hidden: Hidden,
    pub destination: Destination,
}

pub fn plan(seed: u64, steps: usize) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed).fork();
    let weighted = INCIDENTS.map(|(incident, weight)| vec![incident; weight]);
    let mut incidents = in_turn(&weighted.concat(), rng);
    let mut aws_faults = in_turn::<AwsFault>(&AWS_FAULTS, rng);
    let mut backend_faults = in_turn::<BackendFault>(&BACKEND_FAULTS, rng);
    let mut statuses = in_turn(&CONSUMER_STATUSES, rng);
    let mut rules = Rules::default();
    let step = |_| {
        redraw(&mut rules.aws, &mut aws_faults, &AWS_TARGETS, rng);
        redraw(
            &mut rules.backend,
            &mut backend_faults,
            &BACKEND_TARGETS,
            rng,
        );
        redraw(&mut rules.consumer, &mut statuses, &CONSUMER_TARGETS, rng);
        if rng.f64() < 0.3 {
            rules.refused_word = rng.choice(REFUSED_WORDS).filter(|_| rng.bool());
        }
        Step {
            world_changes: rng.usize(0..7),
            rules,
            // The last cycle of a `--once` would otherwise seldom start before a kill.
            only: pick(&[None, None, Some("metrics"), Some("query-logs")], rng),
            calls: rng.u64(CALLS_IN_A_STEP),
            incident: incidents.next().flatten(),
            disk_blocks: pick(&[0, 1, 100, 600], rng),
            agent_clock: pick(&["+0", "+3h", "-3h", "+50d", "-400d"], rng),
            synq_clock_minutes: pick(&[0, -10, 90, -3000], rng),
            hidden: pick(&[Hidden::Database, Hidden::Tables], rng),
            destination: pick(&Destination::ALL, rng),
        }
    };
    (0..steps).map(step).collect()
}

/// Gives each item once before any comes again, so that a few seeds meet them all.
fn in_turn<T: Copy>(items: &[T], rng: &mut Rng) -> impl Iterator<Item = T> + use<T> {
    let mut items = items.to_vec();
    rng.shuffle(&mut items);
    items.into_iter().cycle()
}

fn pick<T: Copy>(items: &[T], rng: &mut Rng) -> T {
    items[rng.usize(..items.len())]
}

/// Keeps a rule, ends it or replaces it.
fn redraw<F>(
    rule: &mut Option<Rule<F>>,
    faults: &mut impl Iterator<Item = F>,
    targets: &[&'static str],
    rng: &mut Rng,
) {
    match rng.u8(..10) {
        0..3 => {}
        3..5 => *rule = None,
        _ => {
            *rule = faults.next().map(|fault| Rule {
                fault,
                target: pick(targets, rng),
                chance: pick(&[0.2, 0.5, 1.0], rng),
            });
        }
    }
}
