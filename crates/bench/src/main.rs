//! Measures the release binary against its targets. `docs/performance.md` gives each case's method.

mod calls;
mod catalog;
mod counts;
mod daemon;
mod datahub;
mod destinations;
mod history;
mod lakes;
mod metrics;
mod organization;
mod process;
mod questions;
mod rig;
mod statements;

use std::fs::read_to_string;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

/// Measures the agent against its targets, and exits with 1 if it misses one.
#[derive(Parser)]
struct Cli {
    /// What to measure [default: all but million]
    cases: Vec<Case>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    /// 2,000 tables, beside DataHub's Glue source
    Datahub,
    /// 10,000 tables, beside a bare SDK loop
    Bare,
    /// From 10,000 to 100,000 tables
    Scale,
    /// 1,000,000 tables
    Million,
    /// 200 connections of 500 tables
    Organization,
    /// The AWS calls of a catalog pass
    Calls,
    /// Metrics for 5,000 Iceberg tables
    Iceberg,
    /// One Iceberg metadata file of over a hundred megabytes
    Metadata,
    /// Metrics for a table with 200,000 partitions
    Partitions,
    /// Memory for 16 such tables at once
    Large,
    /// Metrics for 6,000 small Hive tables, beside one listing each
    Neighbours,
    /// The footers of 100,000 files
    Footers,
    /// The AWS calls with three destinations
    Destinations,
    /// A backlog of 500,000 queries, with one destination down
    Outage,
    /// A backlog of 500,000 queries
    History,
    /// Questions to a store of 1,000,000 queries and 10,000 tables
    Questions,
    /// The daemon's memory at rest, and over 1,000 cycles
    Idle,
    /// Backing off under throttling, and recovering
    Throttling,
    /// The AWS requests and price of a day
    Day,
}

impl Case {
    async fn run(self) -> Result<Vec<Row>> {
        match self {
            Self::Datahub => datahub::compare().await,
            Self::Bare => catalog::beside_bare_listing().await,
            Self::Scale => catalog::scale().await,
            Self::Million => catalog::million().await,
            Self::Organization => organization::many_connections().await,
            Self::Calls => calls::of_a_pass().await,
            Self::Iceberg => metrics::iceberg().await,
            Self::Metadata => metrics::large_metadata().await,
            Self::Partitions => metrics::partitions().await,
            Self::Large => metrics::many_large_tables().await,
            Self::Neighbours => counts::neighbours().await,
            Self::Footers => counts::footers().await,
            Self::Destinations => destinations::calls().await,
            Self::Outage => destinations::outage().await,
            Self::History => history::backlog().await,
            Self::Questions => questions::from_the_store().await,
            Self::Idle => daemon::idle().await,
            Self::Throttling => metrics::throttling().await,
            Self::Day => calls::of_a_day().await,
        }
    }
}

/// One line of the report.
struct Row {
    work: &'static str,
    figure: String,
    /// With whether it is met.
    target: Option<(&'static str, bool)>,
}

impl Row {
    fn new(work: &'static str, figure: String) -> Self {
        let target = None;
        Self {
            work,
            figure,
            target,
        }
    }

    fn target(mut self, target: &'static str, is_met: bool) -> Self {
        self.target = Some((target, is_met));
        self
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut cases = Cli::parse().cases;
    if cases.is_empty() {
        let all = Case::value_variants().iter();
        cases.extend(all.filter(|case| **case != Case::Million));
    }
    println!("{}\n", machine()?);
    println!("| case | work | figure | target | verdict |\n| --- | --- | --- | --- | --- |");
    let mut exit = ExitCode::SUCCESS;
    for case in cases {
        let name = format!("{case:?}").to_lowercase();
        let rows = case.run().await.unwrap_or_else(|error| {
            eprintln!("{name}: {error:#}");
            vec![Row::new("", "failed".to_owned()).target("finishes", false)]
        });
        for row in rows {
            let (target, verdict) = match row.target {
                None => ("none", ""),
                Some((target, true)) => (target, "met"),
                Some((target, false)) => {
                    exit = ExitCode::FAILURE;
                    (target, "**missed**")
                }
            };
            let Row { work, figure, .. } = row;
            println!("| `{name}` | {work} | {figure} | {target} | {verdict} |");
        }
    }
    Ok(exit)
}

fn machine() -> Result<String> {
    let processors = read_to_string("/proc/cpuinfo").context("the benchmark needs Linux")?;
    let model = process::field(&processors, "model name").unwrap_or(std::env::consts::ARCH);
    let memory = process::mebibytes(&read_to_string("/proc/meminfo")?, "MemTotal");
    let load = read_to_string("/proc/loadavg")?;
    Ok(format!(
        "{} cores of {model}, {:.0} GiB, Linux. Load average at the start: {}.",
        std::thread::available_parallelism()?,
        memory.unwrap_or_default() / 1024.0,
        load.split(' ').next().unwrap_or_default(),
    ))
}
