//! Runs the agent twice, and then asks it questions. Each figure is one that the agent sent or printed.

use std::collections::BTreeMap;

use anyhow::Result;
use athena_agent_model::Time;
use athena_agent_sandbox::dotted;
use athena_agent_store::{Checkpoint, ConnectionFolder};
use itertools::Itertools;

use super::sandbox::{CONNECTION, Sandbox};
use super::say;
use crate::commands::Exit;
use crate::output::{Cell, Format, Sheet};

const COUNTED_FROM_FOOTERS: &str = "billing.refunds";

/// One table for each way in which the usual numbers go wrong.
const FEATURED: [(&str, &str); 6] = [
    ("shop.orders", "Iceberg"),
    ("shop.subscriptions", "Iceberg, less its deleted rows"),
    ("shop.order_items", "Iceberg; compaction is not new data"),
    (
        "marketing-ops.newsletter_subscribers",
        "Delta, from its log",
    ),
    ("shop_raw.clickstream", "Hive, hourly partitions"),
    (
        COUNTED_FROM_FOOTERS,
        "Hive; no count is known, so none is sent",
    ),
];

pub async fn tour(sandbox: &Sandbox) -> Result<Exit> {
    say(
        "A simulated AWS account with a shop's lake, a SYNQ backend and an OpenLineage consumer are up on loopback.",
    )?;
    run_once(sandbox, "First run").await?;
    show_metrics(sandbox, |name| {
        let featured = FEATURED.iter().find(|(featured, _)| *featured == name);
        featured.map(|(_, why)| *why)
    })?;
    show_a_query(sandbox)?;

    say("\n── The lake changes")?;
    let mut changes = sandbox.aws.lake().change_shop();
    changes.push(sandbox.aws.lake().drop_payments_country());
    sandbox.write_config(&[COUNTED_FROM_FOOTERS])?;
    changes.push(format!(
        "The config gained metrics.read_footers: [{COUNTED_FROM_FOOTERS}]"
    ));
    changes
        .iter()
        .try_for_each(|change| say(format_args!("• {change}")))?;

    run_once(sandbox, "Second run").await?;
    show_metrics(sandbox, |name| match name {
        COUNTED_FROM_FOOTERS => Some("exact, from its Parquet footers"),
        _ => Some("changed"),
    })?;
    show_checkpoint(sandbox)?;

    for question in [
        "show changes",
        "show lineage mart.finance_dashboard",
        "show costs --since 14d --compare --by dashboard",
    ] {
        say(format_args!("\n── athena-agent {question}"))?;
        sandbox.run(&question.split(' ').collect_vec()).await?;
    }
    write_report(sandbox).await?;
    Ok(Exit::Done)
}

async fn run_once(sandbox: &Sandbox, title: &str) -> Result<()> {
    say(format_args!("\n── {title}: athena-agent run --once"))?;
    sandbox.backend.received().clear();
    sandbox.aws.reset_calls();
    let earlier_events = sandbox.consumer.events().len();
    sandbox.run_quietly(&["run", "--once"]).await?;

    let calls: u64 = sandbox.aws.calls().values().sum();
    let queries = sandbox.aws.count("StartQueryExecution");
    say(format_args!(
        "It made {calls} AWS calls and ran {queries} Athena queries."
    ))?;
    say(format_args!(
        "The backend accepted {}.",
        synq_arrivals(sandbox)
    ))?;
    let events = sandbox.consumer.events().len() - earlier_events;
    let flows = sandbox.consumer.column_flows().len();
    say(format_args!(
        "The OpenLineage consumer accepted {events} events, and now knows {flows} flows between columns.\n"
    ))
}

fn synq_arrivals(sandbox: &Sandbox) -> String {
    let received = sandbox.backend.received();
    let kinds = [
        ("IngestObjectInformation", "objects"),
        ("IngestSchemas", "schemas"),
        ("IngestSqlDefinitions", "definitions"),
        ("IngestObjectMetrics", "metrics"),
        ("IngestQueryLogs", "query logs"),
        ("IngestLineage", "lineage edges"),
    ];
    let count = |(method, kind): (&str, &str)| {
        format!("{} {kind}", received.records.get(method).unwrap_or(&0))
    };
    kinds.map(count).join(", ")
}

/// Shows the numbers that arrived for each table that has a `note`.
fn show_metrics(sandbox: &Sandbox, note: impl Fn(&str) -> Option<&'static str>) -> Result<()> {
    let received = sandbox.backend.received();
    let arrived = received.metrics.iter().flat_map(|request| &request.metrics);
    let by_name: BTreeMap<_, _> = arrived
        .map(|metrics| (dotted(&metrics.fqn).replace("AwsDataCatalog.", ""), metrics))
        .collect();
    let mut sheet = Sheet::new(Format::Table, ["table", "rows", "size", "data changed", ""]);
    for (name, metrics) in by_name {
        let Some(note) = note(&name) else { continue };
        let changed = metrics
            .updated_at
            .and_then(|at| Time::from_timestamp(at.seconds, 0));
        sheet.push(vec![
            Cell::text(name),
            Cell::maybe(metrics.row_count.map(i64::unsigned_abs), Cell::Count),
            Cell::maybe(metrics.size_bytes.map(i64::unsigned_abs), Cell::Bytes),
            Cell::maybe(changed, Cell::Moment),
            Cell::text(note),
        ])?;
    }
    Ok(sheet.finish()?)
}

fn show_a_query(sandbox: &Sandbox) -> Result<()> {
    let received = sandbox.backend.received();
    let mut logs = received
        .query_logs
        .iter()
        .flat_map(|request| &request.query_logs);
    let Some(log) = logs.find(|log| log.sql.contains("WHERE email")) else {
        return Ok(());
    };
    let original = sandbox.aws.lake().query(&log.query_id).unwrap_or_default();
    let original = original["Query"].as_str().unwrap_or_default();
    say(format_args!(
        "\nAthena ran:  {original}\nWhat left:   {}",
        log.sql
    ))
}

fn show_checkpoint(sandbox: &Sandbox) -> Result<()> {
    let json = ConnectionFolder::new(&sandbox.state_dir(), CONNECTION).read_checkpoint()?;
    let checkpoint = Checkpoint::parse(&json.unwrap_or_default(), "the demo's checkpoint")?;
    let fetched = checkpoint.last_fetch_time.map(|at| at.format("%F %T UTC"));
    say(format_args!(
        "\nThe checkpoint's lastFetchTime: {}",
        fetched.iter().format("")
    ))
}

/// The report is the one file that outlasts the demo.
async fn write_report(sandbox: &Sandbox) -> Result<()> {
    let mut builder = tempfile::Builder::new();
    let file = builder.prefix("shop-").suffix(".html").tempfile()?;
    let path = file.path().display().to_string();
    say(format_args!("\n── athena-agent report --output {path}"))?;
    sandbox.run(&["report", "--output", &path]).await?;
    file.keep()?;
    say(
        "Open it in a browser. docs/guide.md walks through the stale dashboard and the doubled bill.",
    )
}
