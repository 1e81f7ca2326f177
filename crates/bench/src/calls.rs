//! Counts of AWS calls, and their price.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use athena_agent_scraper::{Operation, Prices};
use itertools::Itertools;

use crate::rig::Rig;
use crate::statements::Workload;
use crate::{Row, daemon, lakes};

pub async fn of_a_pass() -> Result<Vec<Row>> {
    const HIVE: usize = 6000;
    const ICEBERG: usize = 200;
    const CHANGED: usize = 10;
    let mut lake = lakes::plain(HIVE);
    lakes::commit_to_iceberg(&mut lake, ICEBERG);
    let mut rig = Rig::counting(lake).await?;
    let pages = lakes::pages(HIVE + ICEBERG);
    let catalog_pass = async |work, changed: usize| {
        rig.once("catalog").await?;
        let calls: u64 = counted(&rig).map(|(_, calls)| calls).sum();
        let figure = format!("{calls} calls for {pages} pages and {changed} Iceberg tables");
        let is_met = calls == pages + changed as u64;
        anyhow::Ok(Row::new(work, figure).target("one for each", is_met))
    };
    let first = catalog_pass("first catalog pass", ICEBERG).await?;
    lakes::commit_to_iceberg(&mut rig.aws.lake(), CHANGED);
    let second = catalog_pass("second pass, after 10 commits", CHANGED).await?;

    rig.once("catalog,metrics").await?;
    let once = rig.calls_to("glue");
    rig.forget_state()?;
    rig.connection["schedule"]["query_logs"] = "off".into();
    daemon::until_finished(&mut rig.agent(&[])?, 2).await?;
    // Once, at its start, a daemon lists the databases to tell whether it is ready.
    let in_daemon = rig.calls_to("glue").saturating_sub(1);
    let figure =
        format!("{once} Glue calls with `--once`, {in_daemon} in the daemon after its probe");
    let together = Row::new("catalog and metrics together", figure);
    let is_shared = [once, in_daemon] == [pages; 2];
    Ok(vec![
        first,
        second,
        together.target("one listing", is_shared),
    ])
}

/// Counts one of each default cycle in its steady state, and multiplies by its runs in a day.
pub async fn of_a_day() -> Result<Vec<Row>> {
    const QUERIES_IN_FIVE_MINUTES: usize = 35;
    let minutes = Duration::from_mins;
    let (mut lake, mut workload) = (lakes::mixed(), Workload::new(2000, 4));
    workload.submit(
        &mut lake,
        12 * QUERIES_IN_FIVE_MINUTES,
        minutes(5)..minutes(65),
    );
    let rig = Rig::counting(lake).await?;
    rig.once("catalog,metrics,query-logs").await?;
    {
        let lake = &mut rig.aws.lake();
        lakes::commit_to_iceberg(lake, 200);
        lakes::commit_to_delta(lake, 50);
    }
    let mut day = BTreeMap::<Operation, u64>::new();
    let mut add = async |cycles, runs| {
        rig.once(cycles).await?;
        for (operation, calls) in counted(&rig) {
            *day.entry(operation).or_default() += calls * runs;
        }
        anyhow::Ok(())
    };
    add("catalog,metrics", 24).await?;
    // After the listing, so that the tables of each write are looked up again.
    workload.submit(
        &mut rig.aws.lake(),
        QUERIES_IN_FIVE_MINUTES,
        minutes(0)..minutes(0),
    );
    add("query-logs", 24 * 12).await?;
    rig.ensure_records("IngestQueryLogs", QUERIES_IN_FIVE_MINUTES)?;

    let price = |(operation, calls): (&Operation, &u64)| {
        operation.price(&Prices::default()) * *calls as f64
    };
    let (calls, usd): (u64, f64) = (day.values().sum(), day.iter().map(price).sum());
    let mut parts = day
        .iter()
        .map(|(operation, calls)| format!("{calls} `{}`", operation.name()));
    Ok(vec![
        Row::new(
            "a day of default cycles, 10,000 tables",
            format!("{calls} requests, ${usd:.2}"),
        )
        .target("at most $0.20", usd <= 0.2),
        Row::new("the same, by operation", parts.join(", ")),
    ])
}

/// The last run's calls, less the one by which a process learns its account when it starts.
fn counted(rig: &Rig) -> impl Iterator<Item = (Operation, u64)> {
    let count = |operation: &Operation| (*operation, rig.aws.count(operation.name()));
    (Operation::ALL.iter().map(count))
        .filter(|(operation, calls)| *calls > 0 && *operation != Operation::GetCallerIdentity)
}
