//! Questions that are answered from a large store, beside the agent that filled it.

use std::time::Duration;

use anyhow::{Result, ensure};
use athena_agent_insights::CostKey;

use crate::process::Usage;
use crate::rig::{Rig, built};
use crate::statements::Workload;
use crate::{Row, lakes};

const QUERIES: usize = 1_000_000;
/// The plain tables of [`lakes::mixed`].
const TABLES_QUERIED: usize = 6000;
const RECURRING_STATEMENTS: u64 = 20_000;
const WORKGROUPS: usize = 8;
const RUNS: usize = 3;
const REPORT: &str = "report.html";

pub async fn from_the_store() -> Result<Vec<Row>> {
    let mut lake = lakes::mixed();
    let month = Duration::from_hours(30 * 24);
    let mut workload = Workload::new(TABLES_QUERIED, WORKGROUPS).recurring(RECURRING_STATEMENTS);
    workload.submit(&mut lake, QUERIES, Duration::ZERO..month);
    let mut rig = Rig::counting(lake).await?;
    rig.aws.set_latency(Duration::ZERO);
    rig.connection["query_logs"] =
        serde_json::json!({"lookback": "31d", "pages_per_second": 10_000});
    rig.once("catalog,metrics").await?;
    let bytes_before = rig.store_bytes()?;
    rig.once("query-logs").await?;
    rig.ensure_records("IngestQueryLogs", QUERIES)?;
    let bytes_per_query = (rig.store_bytes()? - bytes_before) / QUERIES as u64;

    // Its first pass over history finds nothing new, and after that it is idle.
    let mut agent = rig.agent(&["--only", "query-logs"])?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    agent.ensure_running()?;

    let mut costs = Vec::new();
    for key in CostKey::ALL.map(CostKey::label) {
        costs.push((
            key,
            show(&rig, &["costs", "--since", "30d", "--by", key])
                .await?
                .seconds,
        ));
    }
    let slowest = costs.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let (key, costs_seconds) = slowest.unwrap_or_default();
    let lineage = show(&rig, &["lineage", &lakes::plain_table(0)]).await?;
    let findings = show(&rig, &["findings"]).await?;
    let findings_figure = format!("{:.1} s, in {:.0} MiB", findings.seconds, findings.peak_mib);
    let report = report(&rig).await?;
    let report_figure = format!("{:.1} s, in {:.0} MiB", report.seconds, report.peak_mib);
    let report_mb = std::fs::metadata(rig.path(REPORT))?.len() as f64 / 1e6;
    Ok(vec![
        Row::new(
            "1,000,000 stored queries and 10,000 tables: `show costs`",
            format!("{costs_seconds:.2} s by the slowest key, `{key}`"),
        )
        .target("at most 1 s", costs_seconds <= 1.0),
        Row::new(
            "the same: `show lineage TABLE`",
            format!("{:.2} s", lineage.seconds),
        )
        .target("at most 1 s", lineage.seconds <= 1.0),
        Row::new("the same: `show findings`", findings_figure).target(
            "at most 5 s, in 256 MiB",
            findings.seconds <= 5.0 && findings.peak_mib <= 256.0,
        ),
        Row::new("the same: `report`", report_figure).target(
            "at most 5 s, in 256 MiB",
            report.seconds <= 5.0 && report.peak_mib <= 256.0,
        ),
        Row::new("the same: the report's file", format!("{report_mb:.1} MB"))
            .target("under 10 MB", report_mb < 10.0),
        Row::new(
            "the same: the store",
            format!("{bytes_per_query} bytes a query"),
        )
        .target("at most 600", bytes_per_query <= 600),
    ])
}

async fn show(rig: &Rig, arguments: &[&str]) -> Result<Usage> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let mut command = rig.command(&built("athena-agent")?);
        let mut process = rig.start(command.arg("show").args(arguments))?;
        runs.push(process.finish().await?);
        ensure!(
            process.log().contains("Covers"),
            "`show {}` gave no answer",
            arguments.join(" ")
        );
        ensure!(
            rig.calls_to("glue") == 0,
            "`show` did not use the agent's store as it was"
        );
    }
    Ok(Usage::median(&runs))
}

async fn report(rig: &Rig) -> Result<Usage> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let mut command = rig.command(&built("athena-agent")?);
        command.args(["report", "--output"]).arg(rig.path(REPORT));
        runs.push(rig.start(&mut command)?.finish().await?);
        ensure!(
            rig.calls_to("glue") == 0,
            "`report` did not use the agent's store as it was"
        );
    }
    Ok(Usage::median(&runs))
}
