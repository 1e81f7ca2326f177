//! Metrics passes: many Iceberg tables, one huge table of each kind, and a throttled account.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use athena_agent_sandbox::{AwsFault, Lake};
use chrono::{DateTime, TimeDelta, Utc};
use parking_lot::Mutex;
use serde_json::json;

use crate::Row;
use crate::lakes::{self, Partitioned};
use crate::process::Usage;
use crate::rig::{ROUND_TRIP, Rig, concurrency};

pub async fn iceberg() -> Result<Vec<Row>> {
    const TABLES: usize = 5000;
    let mut lake = Lake::empty();
    lakes::commit_to_iceberg(&mut lake, TABLES);
    let rig = Rig::new(lake).await?;
    let seconds = rig.once("metrics").await?.seconds;
    let counted = counted(&rig);
    ensure!(counted == TABLES, "{counted} tables have their row count");
    let calls: u64 = rig.aws.calls().values().sum();
    let floor = calls as f64 * ROUND_TRIP.as_secs_f64() / concurrency() as f64;
    let ratio = seconds / floor;
    let first =
        format!("{ratio:.2}× the floor: {seconds:.1} s against {floor:.1} s for {calls} calls");

    rig.once("metrics").await?;
    let again = rig.calls_to("s3");
    Ok(vec![
        Row::new("5,000 Iceberg tables, first pass", first).target("at most 1.5×", ratio <= 1.5),
        Row::new("the same, second pass", format!("{again} S3 calls"))
            .target("no S3 call", again == 0),
    ])
}

pub async fn large_metadata() -> Result<Vec<Row>> {
    let mut lake = Lake::empty();
    let bytes = lakes::iceberg_with_history(&mut lake, 240_000)?;
    let rig = Rig::new(lake).await?;
    let Usage {
        seconds, peak_mib, ..
    } = rig.once("metrics").await?;
    ensure!(counted(&rig) == 1, "the table has no row count");
    let figure = format!(
        "{} MiB read in {seconds:.1} s, in {peak_mib:.0} MiB",
        bytes >> 20
    );
    Ok(vec![Row::new(
        "a metadata file of 240,000 snapshots",
        figure,
    )])
}

/// How many tables arrived with the rows of one commit.
fn counted(rig: &Rig) -> usize {
    let received = rig.backend.received();
    let all = received.metrics.iter().flat_map(|batch| &batch.metrics);
    all.filter(|table| table.row_count == Some(lakes::ROWS_PER_COMMIT.cast_signed()))
        .count()
}

pub async fn partitions() -> Result<Vec<Row>> {
    let (mut lake, now) = (Lake::empty(), Utc::now());
    let table = Partitioned::create(&mut lake, "logs", "events", &["dt", "shard"]);
    let add = |lake: &mut Lake, at: DateTime<Utc>, shard: u32| {
        table.add(lake, &[at.date_naive().to_string(), shard.to_string()], at);
    };
    for (days, shard) in itertools::iproduct!(1..=2000, 0..100) {
        add(&mut lake, now - TimeDelta::days(days), shard);
    }
    let rig = Rig::new(lake).await?;
    let pass = async |newest: DateTime<Utc>| {
        rig.once("metrics").await?;
        let received = rig.backend.received();
        let sent = received.metrics.iter().flat_map(|batch| &batch.metrics);
        let times = sent.filter_map(|table| Some(table.updated_at?.seconds));
        anyhow::Ok((rig.calls_to("s3"), times.eq([newest.timestamp()])))
    };
    let (first, was_right) = pass(now - TimeDelta::days(1)).await?;
    add(&mut rig.aws.lake(), now, 0);
    let (second, is_right) = pass(now).await?;

    let is_fresh = was_right && is_right;
    let freshness = if is_fresh { "right" } else { "wrong" };
    let figure = format!("{second} S3 calls after {first}; freshness {freshness}");
    let row = Row::new("200,000 partitions, then one more", figure);
    let is_met = second * 10 <= first && is_fresh;
    Ok(vec![row.target("at most 1/10; right", is_met)])
}

pub async fn many_large_tables() -> Result<Vec<Row>> {
    const TABLES: usize = 16;
    let mut lake = Lake::empty();
    let table = Partitioned::create(&mut lake, "logs", "events", &["dt", "shard"]);
    for (days, shard) in itertools::iproduct!(1..=2000, 0..100) {
        let at = Utc::now() - TimeDelta::days(days);
        table.add(
            &mut lake,
            &[at.date_naive().to_string(), shard.to_string()],
            at,
        );
    }
    // The agent measures each link by itself, and the sandbox holds the partitions only once.
    for number in 1..TABLES {
        let target = json!({"DatabaseName": "logs", "Name": "events"});
        lake.put_table(
            "logs",
            json!({"Name": format!("link_{number}"), "TargetTable": target}),
        );
    }
    let rig = Rig::counting(lake).await?;
    let usage = rig.once("metrics").await?;
    rig.ensure_records("IngestObjectMetrics", TABLES)?;
    let figure = format!("{:.0} MiB, in {:.0} s", usage.peak_mib, usage.seconds);
    let row = Row::new("16 tables of 200,000 partitions", figure);
    Ok(vec![row.target("at most 256 MiB", usage.peak_mib <= 256.0)])
}

pub async fn throttling() -> Result<Vec<Row>> {
    const TABLES: usize = 10_000;
    /// In seconds from the first S3 call.
    const SQUEEZE: Range<f64> = 3.0..7.0;
    const ALLOWED_PER_SECOND: f64 = 100.0;

    let rig = Rig::counting(lakes::plain(TABLES)).await?;
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let (seen, mut first, mut admitted) = (arrivals.clone(), None, 0.0);
    rig.aws.on_call(move |call| {
        if call.service != "s3" {
            return None;
        }
        if lakes::is_shared_listing(call) {
            return Some(AwsFault::Denied);
        }
        let at = first
            .get_or_insert_with(Instant::now)
            .elapsed()
            .as_secs_f64();
        seen.lock().push(at);
        if SQUEEZE.contains(&at) {
            if admitted > (at - SQUEEZE.start) * ALLOWED_PER_SECOND {
                return Some(AwsFault::Throttle);
            }
            admitted += 1.0;
        }
        None
    });
    rig.once("metrics").await?;
    rig.ensure_records("IngestObjectMetrics", TABLES)?;

    let rate_from = |start: f64| {
        let (arrivals, span) = (arrivals.lock(), start..start + 2.0);
        arrivals.iter().filter(|at| span.contains(at)).count() as f64 / 2.0
    };
    let [before, during, after] =
        [SQUEEZE.start - 2.0, SQUEEZE.end - 2.0, SQUEEZE.end + 2.0].map(rate_from);
    let figure = format!("{before:.0} calls a second before, {during:.0} during, {after:.0} after");
    let row = Row::new("S3 allows 100 calls a second for 4 s", figure);
    let is_met = during <= 2.0 * ALLOWED_PER_SECOND && after >= 0.8 * before;
    Ok(vec![row.target("at most 200 during; back to 80%", is_met)])
}
