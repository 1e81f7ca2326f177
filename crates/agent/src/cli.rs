//! The command line.

use std::path::PathBuf;

use athena_agent_insights::CostKey;
use athena_agent_model::{QueryStatus, Time};
use athena_agent_store::Cycle;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use crate::config::{Encryption, Size, Span};
use crate::output::Format;

const EXIT_CODES: &str = "Exit codes: 0 done; 1 failed; 2 bad usage or config; 3 done, but something in scope could not be read, or the backend refused a record.";

/// Streams Athena and Glue metadata to SYNQ.
#[derive(Parser)]
#[command(name = "athena-agent", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The config file [default: ./agent.yaml, else /etc/athena-agent/agent.yaml]
    #[arg(long, global = true, value_name = "FILE", env = "ATHENA_AGENT_CONFIG")]
    pub config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon
    Run(Run),
    /// Run the whole flow against a built-in, simulated account and backend
    #[cfg(feature = "demo")]
    Demo {
        /// Keep the sandbox up, and print how to point other commands at it
        #[arg(long)]
        serve: bool,
    },
    /// Look at the lake from the terminal, with no backend
    #[command(subcommand_value_name = "WHAT")]
    Show(Show),
    /// Write one HTML page of spend, findings, changes and tables
    Report(Report),
    /// Run read-only SQL on Athena
    Query(Box<Query>),
    /// Test the config, each permission and the backend
    Check(Check),
    /// Print the least IAM policy for this config
    IamPolicy(IamPolicy),
    /// Print the statements that let Athena read a `files` destination
    FilesDdl(FilesDdl),
    /// Ask a running agent whether it is alive, for a container's health check
    Health,
    /// Print the config's JSON Schema
    ConfigSchema {
        /// Print the reference page instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

#[derive(Args)]
pub struct Run {
    /// Run each cycle once, then exit
    #[arg(long)]
    pub once: bool,
    /// Run only these cycles
    #[arg(long, value_delimiter = ',', value_name = "CYCLES", ignore_case = true, value_parser = cycles())]
    pub only: Vec<Cycle>,
    /// Run once and print each request as a JSON line: needs no backend, and moves no checkpoint
    #[arg(long)]
    pub dry_run: bool,
    /// Fill the store and send nothing: needs no destination
    #[arg(long, conflicts_with = "dry_run")]
    pub collect_only: bool,
}

fn cycles() -> impl TypedValueParser<Value = Cycle> {
    let find = |name: String| {
        Cycle::ALL
            .into_iter()
            .find(|cycle| cycle.name().eq_ignore_ascii_case(&name))
            .ok_or("no such cycle")
    };
    PossibleValuesParser::new(Cycle::ALL.map(Cycle::name)).try_map(find)
}

/// Which account and region a command is about.
#[derive(Args, Clone, Default)]
pub struct Target {
    /// Where the config has several: a connection, an organization, a pattern such as 'acme-*-eu-west-1', or all
    #[arg(long, global = true, value_name = "ID")]
    pub connection: Option<String>,
    /// The AWS region [default: the config's, else the usual AWS variables']
    #[arg(long, global = true)]
    pub region: Option<String>,
}

#[derive(Args)]
pub struct Show {
    #[command(subcommand)]
    pub what: Shown,
    #[command(flatten)]
    pub target: Target,
    /// How to print it; mermaid and dot are for lineage
    #[arg(long, global = true, default_value = "table", ignore_case = true)]
    pub format: ShowFormat,
    /// With no agent running, read the tables again even if the store is fresh
    #[arg(long, global = true)]
    pub refresh: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ShowFormat {
    #[value(alias = "tree")]
    Table,
    Json,
    Csv,
    Mermaid,
    Dot,
}

#[derive(Subcommand)]
pub enum Shown {
    /// The databases in scope
    Databases(Filter),
    /// Tables and views
    Tables(Filter),
    /// Columns and their types
    Columns(Filter),
    /// Row counts, sizes and freshness
    Metrics(Filter),
    /// The DDL of tables and the SQL of views
    Definitions(Filter),
    /// Partitioning, bucketing and sort order
    Constraints(Filter),
    /// What changed in the catalog, and what that affects
    Changes {
        #[command(flatten)]
        filter: Filter,
        /// How far back to look [default: all that is kept]
        #[arg(long, value_name = "DURATION")]
        since: Option<Span>,
    },
    /// What feeds what, from views and from query history
    Lineage {
        /// Only what feeds this, and what it feeds
        #[arg(value_name = "DATABASE.TABLE[.COLUMN]")]
        name: Option<String>,
        #[command(flatten)]
        since: Since,
    },
    /// Finished queries, newest first, as they would be sent
    Queries(QueryFilters),
    /// What queries cost
    Costs(CostFlags),
    /// What needs care, with the evidence and the fix
    Findings(Since),
}

#[derive(Args)]
pub struct Filter {
    /// DATABASE or DATABASE.TABLE, where * stands for anything
    pub pattern: Option<String>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Since {
    /// How far back to read history [default: query_logs.lookback]
    #[arg(long, value_name = "DURATION")]
    pub since: Option<Span>,
}

#[derive(Args, Default)]
pub struct QueryFilters {
    #[command(flatten)]
    pub since: Since,
    /// Only those that ended before this: a time in UTC such as 2026-03-04, or so long ago, such as 2d
    #[arg(long, value_name = "TIME")]
    pub until: Option<Until>,
    /// Only those that wrote or read DATABASE.TABLE, even through a view
    #[arg(long)]
    pub table: Option<String>,
    /// Only those that ended so
    #[arg(long, ignore_case = true, value_parser = status_parser())]
    pub status: Option<QueryStatus>,
    /// Only those of this workgroup
    #[arg(long)]
    pub workgroup: Option<String>,
    /// The most queries to show
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

/// Athena and the backend spell these differently, and both are taken.
fn status_parser() -> impl TypedValueParser<Value = QueryStatus> {
    let names = [
        PossibleValue::new("success").alias("succeeded"),
        PossibleValue::new("failed"),
        PossibleValue::new("canceled").alias("cancelled"),
    ];
    PossibleValuesParser::new(names).map(|name| match name.to_lowercase().as_str() {
        "success" | "succeeded" => QueryStatus::Success,
        "failed" => QueryStatus::Failed,
        _ => QueryStatus::Canceled,
    })
}

#[derive(Clone, Copy)]
pub enum Until {
    At(Time),
    Ago(Span),
}

impl std::str::FromStr for Until {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let midnight = || format!("{text}T00:00:00Z").parse().ok();
        let at = text.parse().ok().or_else(midnight).map(Self::At);
        at.or_else(|| text.parse().ok().map(Self::Ago))
            .ok_or("write a day such as 2026-03-04, a time such as 2026-03-04T05:00:00Z, or a duration such as 2d")
    }
}

#[derive(Args)]
pub struct CostFlags {
    /// What to add up by; a query's cost is split by the sizes of the tables that it reads
    #[arg(
        long,
        value_name = "KEY[,KEY]",
        default_value = "workgroup",
        value_delimiter = ','
    )]
    #[arg(ignore_case = true, value_parser = cost_key_parser())]
    pub by: Vec<CostKey>,
    #[command(flatten)]
    pub since: Since,
    /// Add the period before, and rank by the rise
    #[arg(long)]
    pub compare: bool,
    /// Add up the rows of several connections, instead of showing those of each
    #[arg(long)]
    pub sum: bool,
    /// The most rows to show [default: 50 in a table, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

fn cost_key_parser() -> impl TypedValueParser<Value = CostKey> {
    PossibleValuesParser::new(CostKey::ALL.map(CostKey::label)).try_map(|name| {
        let mut keys = CostKey::ALL.into_iter();
        keys.find(|key| name.eq_ignore_ascii_case(key.label()))
            .ok_or("no such key")
    })
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").args(["sql", "table", "id"]).required(true))]
pub struct Query {
    /// One reading statement, or - for standard input
    pub sql: Option<String>,
    /// Read one table instead: TABLE, DATABASE.TABLE or CATALOG.DATABASE.TABLE
    #[arg(long)]
    pub table: Option<String>,
    /// The table's columns to read
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["sql", "id"])]
    pub columns: Vec<String>,
    /// A SQL condition on the table's rows
    #[arg(long = "where", value_name = "CONDITION", conflicts_with_all = ["sql", "id"])]
    pub condition: Option<String>,
    /// The columns to sort the table by, each maybe followed by " desc"
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS", conflicts_with_all = ["sql", "id"])]
    pub order_by: Vec<String>,
    /// The most rows to read of the table
    #[arg(long, conflicts_with_all = ["sql", "id"])]
    pub limit: Option<u64>,
    /// A SQL expression for the next ?, such as 7 or "'paid'"
    #[arg(
        long = "parameter",
        visible_alias = "param",
        value_name = "VALUE",
        allow_negative_numbers = true,
        conflicts_with = "id"
    )]
    pub parameters: Vec<String>,
    /// Print only the columns, and scan nothing
    #[arg(long, conflicts_with_all = ["id", "no_wait"])]
    pub shape: bool,
    /// Print the query's id and leave it running
    #[arg(long, conflicts_with = "id")]
    pub no_wait: bool,
    /// Read the result of a query that was started earlier
    #[arg(long)]
    pub id: Option<String>,
    /// Stop that query instead
    #[arg(long, conflicts_with_all = ["sql", "table"])]
    pub abort: bool,
    /// How to print the rows
    #[arg(long, default_value = "table", ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub settings: QueryFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Settings, which override the config's")]
pub struct QueryFlags {
    /// Where unqualified names are looked up
    #[arg(long)]
    pub database: Option<String>,
    /// The workgroup to run in
    #[arg(long)]
    pub workgroup: Option<String>,
    /// s3://bucket/prefix for results
    #[arg(long, value_name = "URL")]
    pub output_location: Option<String>,
    /// How result files are encrypted
    #[arg(long, ignore_case = true)]
    pub encryption: Option<Encryption>,
    /// The key for SSE_KMS and CSE_KMS
    #[arg(long, value_name = "KEY")]
    pub kms_key: Option<String>,
    /// Accept an earlier result
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub reuse_results: Option<bool>,
    /// Accept an earlier result up to this old
    #[arg(long, value_name = "DURATION")]
    pub reuse_max_age: Option<Span>,
    /// Stop the query after this long
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// Rows in each page of results
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub fetch_size: Option<u16>,
    /// Stop the query once it has scanned more
    #[arg(long, value_name = "SIZE")]
    pub max_scanned_bytes: Option<Size>,
    /// Leave the result file in S3
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub keep_results: Option<bool>,
}

#[derive(Args)]
pub struct Report {
    /// The file to write, which only you can read
    #[arg(long, value_name = "FILE")]
    pub output: PathBuf,
    /// How far back to look, fetching history if need be [default: what is stored of the last 30 days]
    #[arg(long, value_name = "DURATION")]
    pub since: Option<Span>,
    /// With no agent running, read the tables again even if the store is fresh
    #[arg(long)]
    pub refresh: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Check {
    /// Also run `SELECT 1` on Athena, which is free
    #[arg(long)]
    pub sql: bool,
    /// Call nothing: validate the config and print it as resolved, without its secrets
    #[arg(long, conflicts_with = "sql")]
    pub offline: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct IamPolicy {
    /// The account's id [default: that of role_arn, else any]
    #[arg(long, value_name = "ID")]
    pub account: Option<String>,
    /// A bucket that holds table data [default: any]
    #[arg(long = "bucket", value_name = "NAME")]
    pub buckets: Vec<String>,
    /// The policy of the agent's own identity, for all connections and organizations, instead of a role's
    #[arg(long)]
    pub own: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct FilesDdl {
    /// The destination, where the config has several archives
    #[arg(long, value_name = "NAME")]
    pub destination: Option<String>,
    /// The Glue database that the tables go in
    #[arg(long, default_value = "athena_archive")]
    pub database: String,
}
