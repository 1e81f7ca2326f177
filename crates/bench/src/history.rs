//! A backlog of query history, with redaction and lineage.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::rig::Rig;
use crate::statements::Workload;
use crate::{Row, lakes};

pub const QUERIES: usize = 500_000;
const TABLES: usize = 2000;
const WORKGROUPS: usize = 8;

/// An account with a week of queries, which the agent may read as fast as it can.
pub async fn rig_with_backlog() -> Result<Rig> {
    let mut lake = lakes::plain(TABLES);
    let week = Duration::from_hours(7 * 24);
    Workload::new(TABLES, WORKGROUPS).submit(&mut lake, QUERIES, Duration::ZERO..week);
    let mut rig = Rig::counting(lake).await?;
    rig.connection["query_logs"] =
        serde_json::json!({"lookback": "8d", "pages_per_second": 10_000});
    Ok(rig)
}

pub async fn backlog() -> Result<Vec<Row>> {
    let rig = rig_with_backlog().await?;
    rig.once("catalog").await?;

    let mut early_mib = 0.0;
    let mut agent = rig.agent(&["--once", "--only", "query-logs"])?;
    let usage = agent.watch(|peak_mib| {
        if rig.records("IngestQueryLogs") <= QUERIES / 5 {
            early_mib = peak_mib;
        }
    });
    let usage = usage.await?;
    rig.ensure_records("IngestQueryLogs", QUERIES)?;
    ensure!(rig.records("IngestLineage") > 0, "no lineage arrived");

    let rate = QUERIES as f64 / usage.cpu_seconds;
    let speed = format!("{rate:.0} queries per CPU second");
    let memory = format!(
        "{early_mib:.0} MiB after 100,000, {:.0} MiB at the end",
        usage.peak_mib
    );
    let is_flat = usage.peak_mib <= 1.2 * early_mib;
    Ok(vec![
        Row::new("a backlog of 500,000 queries", speed).target("at least 8,000", rate >= 8000.0),
        Row::new("the same, peak memory", memory).target("within 20%", is_flat),
    ])
}
