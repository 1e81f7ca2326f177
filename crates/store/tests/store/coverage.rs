//! A [`Coverage`] against a plain set of queries.

use std::collections::BTreeSet;
use std::ops::Range;

use athena_agent_store::HistoryProgress;
use athena_agent_store::checkpoint::Coverage;
use proptest::prelude::*;

use crate::{minute, seeded};

/// One query is submitted in each of these minutes, and is named after it.
const MINUTES: Range<i64> = 0..24;

#[derive(Debug, Clone)]
enum Step {
    Deliver(i64),
    /// Reads a period in which some queries are running or unanswered, and delivers the others.
    Read(Range<i64>, BTreeSet<i64>),
    ForgetBefore(i64),
}

fn step() -> impl Strategy<Value = Step> {
    let running = prop::collection::btree_set(MINUTES, 0..8);
    prop_oneof![
        3 => MINUTES.prop_map(Step::Deliver),
        4 => (MINUTES, 0..8i64, running).prop_map(|(start, length, running)| Step::Read(start..start + length, running)),
        1 => (0..8i64).prop_map(Step::ForgetBefore),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn it_has_exactly_the_queries_that_were_delivered(steps in prop::collection::vec(step(), 1..16)) {
        let mut coverage = Coverage::default();
        let mut delivered = BTreeSet::new();
        let mut cutoff = 0;
        for step in steps {
            let mut deliver = |at: i64| {
                coverage.add(&at.to_string(), minute(at));
                delivered.insert(at);
            };
            match step {
                Step::Deliver(at) => deliver(at),
                Step::Read(period, running) => {
                    period.clone().filter(|at| !running.contains(at)).for_each(deliver);
                    let open = period.clone().filter(|at| running.contains(at));
                    let progress = HistoryProgress {
                        complete: Some(minute(period.start)..minute(period.end)),
                        opened: open.map(|at| at.to_string()).collect(),
                        ..HistoryProgress::default()
                    };
                    coverage.apply(&progress, minute(0), minute(MINUTES.end));
                }
                Step::ForgetBefore(at) => {
                    coverage.forget_before(minute(at));
                    cutoff = at.max(cutoff);
                }
            }
            coverage = serde_json::from_value(serde_json::to_value(&coverage)?)?;
            for at in cutoff..MINUTES.end {
                prop_assert_eq!(coverage.contains(&at.to_string(), minute(at)), delivered.contains(&at), "{}", at);
            }
        }
    }
}

#[test]
fn periods_that_touch_merge_and_take_in_single_queries() {
    let mut pieces = Coverage::default();
    for start in [4, 0, 2, 3, 1] {
        pieces.add(&start.to_string(), minute(start));
        pieces.add_period(minute(start)..minute(start + 1));
    }
    let mut whole = Coverage::default();
    whole.add_period(minute(0)..minute(5));
    assert_eq!(pieces, whole);
    assert!(!whole.forget_before(minute(6)));
}

#[test]
fn it_claims_nothing_from_before_the_destinations_start() {
    let progress = HistoryProgress {
        complete: Some(minute(0)..minute(10)),
        ..HistoryProgress::default()
    };
    let mut coverage = Coverage::default();
    coverage.apply(&progress, minute(5), minute(10));
    assert!(!coverage.contains("older", minute(4)));
    assert!(coverage.contains("newer", minute(5)));
}
