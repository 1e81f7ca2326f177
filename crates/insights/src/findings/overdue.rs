//! `overdue`: a table that changed at a steady rhythm has missed several beats.

use athena_agent_model::Time;
use athena_agent_store::{Error, Transaction};
use chrono::TimeDelta;
use itertools::Itertools;

use super::catalog::TableFacts;
use super::{Finding, FindingKind, Fix};
use crate::text::{count, span};

const MIN_SILENCE: TimeDelta = TimeDelta::hours(2);
/// A shorter past may not have shown that the table rests at weekends.
const MIN_PAST: TimeDelta = TimeDelta::days(7);
const MIN_GAPS: usize = 6;
/// The rhythm is steady if this share of the gaps between changes lies within a quarter of their median.
const MIN_STEADY_SHARE: f64 = 0.7;
const MISSED_BEATS: i32 = 3;
/// Writes that follow each other this closely are steps of one job.
const JOB_PAUSE: TimeDelta = TimeDelta::minutes(30);

/// The silence is counted up to `measured_at`, so an agent that was stopped finds nothing overdue.
pub(super) fn check(
    store: &Transaction<'_>,
    table: &TableFacts,
    measured_at: Option<Time>,
) -> Result<Option<Finding>, Error> {
    let Some((measured_at, updated_at)) = measured_at.zip(table.measurement.metrics.updated_at)
    else {
        return Ok(None);
    };
    let silence = measured_at - updated_at;
    if silence < MIN_SILENCE {
        return Ok(None);
    }
    let past = store.past_metrics(&table.name)?;
    let times = past.iter().filter_map(|(_, metrics)| metrics.updated_at);
    let times: Vec<_> = times.sorted().dedup().collect();
    // An earlier time than before means that its newest files were deleted, which is a change too.
    if times.last() != Some(&updated_at) {
        return Ok(None);
    }
    let job_ends = times
        .chunk_by(|a, b| *b - *a <= JOB_PAUSE)
        .filter_map(<[Time]>::last);
    let job_ends: Vec<_> = job_ends.copied().collect();
    let Some(rhythm) = Rhythm::of(&job_ends).or_else(|| Rhythm::of(&times)) else {
        return Ok(None);
    };
    let is_overdue =
        silence > rhythm.usual_gap * MISSED_BEATS && silence > rhythm.longest_gap * 3 / 2;
    Ok(is_overdue.then(|| {
        let evidence = format!(
            "it changed about every {} ({} seen), and then not for {}, since {}",
            span(rhythm.usual_gap),
            count(rhythm.beats as u64, "change"),
            span(silence),
            updated_at.format("%F %R UTC"),
        );
        let fix = Fix::step("Look at the job that writes it. `show queries --table` lists its writes, if Athena ran them");
        Finding::new(FindingKind::Overdue, &table.name, evidence, fix)
    }))
}

struct Rhythm {
    beats: usize,
    usual_gap: TimeDelta,
    longest_gap: TimeDelta,
}

impl Rhythm {
    /// `None` unless these times, which are in order, are steady and go back far enough.
    fn of(times: &[Time]) -> Option<Self> {
        // The first may be from long before the table was watched, with unseen changes after it.
        let times = times.get(1..)?;
        let gaps = times.iter().tuple_windows().map(|(a, b)| *b - *a);
        let gaps: Vec<_> = gaps.sorted().collect();
        let usual_gap = *gaps.get(gaps.len() / 2)?;
        let steady = gaps
            .iter()
            .filter(|gap| (**gap - usual_gap).abs() <= usual_gap / 4);
        let is_steady = gaps.len() >= MIN_GAPS
            && *times.last()? - *times.first()? >= MIN_PAST
            && steady.count() as f64 >= MIN_STEADY_SHARE * gaps.len() as f64;
        is_steady.then_some(Self {
            beats: times.len(),
            usual_gap,
            longest_gap: *gaps.last()?,
        })
    }
}
