//! One file for several connections: an overview, from which each one's own page opens.

use std::collections::BTreeSet;
use std::io;

use askama::Template;
use athena_agent_insights::{Period, Spend};
use athena_agent_model::Time;

use crate::page::{Head, SCRIPT};
use crate::{Report, text};

const OVERVIEW_SCRIPT: &str = include_str!("../templates/overview.js");

/// Writes each connection's page as it comes, so that only one [`Report`] need be in memory.
pub struct OverviewWriter<W> {
    out: W,
    overview: Overview,
}

#[derive(Template)]
#[template(path = "overview.html", whitespace = "minimize")]
struct Overview {
    made_at: Time,
    rows: Vec<Row>,
    /// What is left out, each with the cause.
    failures: Vec<(String, String)>,
}

/// What the overview tells of one connection.
struct Row {
    /// The number of its page in the file.
    page: usize,
    connection: String,
    name: Option<String>,
    instance: Option<String>,
    period: Period,
    is_complete: bool,
    spend: Spend,
    findings: u64,
    urgent_finding: Option<String>,
    changes: String,
    tables: u64,
}

impl<W: io::Write> OverviewWriter<W> {
    /// Writes the start of the file.
    pub fn new(mut out: W, made_at: Time) -> io::Result<Self> {
        let head = Head {
            connection: None,
            made_at,
            scripts: &[SCRIPT, OVERVIEW_SCRIPT],
        };
        head.write_into(&mut out)?;
        let overview = Overview {
            made_at,
            rows: Vec::new(),
            failures: Vec::new(),
        };
        Ok(Self { out, overview })
    }

    /// Adds a connection's page. `name` is what people call the connection, if not its id.
    pub fn add(&mut self, report: &Report, name: Option<&str>) -> io::Result<()> {
        let page = self.overview.rows.len();
        write!(self.out, r#"<template id="page-{page}">"#)?;
        report.write_body(&mut self.out)?;
        write!(self.out, "</template>")?;
        let urgent = report.findings.most_urgent();
        self.overview.rows.push(Row {
            page,
            connection: report.connection.clone(),
            name: name.map(str::to_owned),
            instance: report.instance.clone(),
            period: report.period.clone(),
            is_complete: report.is_complete && report.coverage.missing_history().is_empty(),
            spend: report.spending.total,
            findings: report.findings.count,
            urgent_finding: urgent.map(|(finding, _)| text::title(finding.kind.label())),
            changes: report.change_count(),
            tables: report.tables.listed,
        });
        Ok(())
    }

    /// Names a connection or an organization that could not be read.
    pub fn add_failure(&mut self, name: &str, cause: &str) {
        let failure = (name.to_owned(), cause.to_owned());
        self.overview.failures.push(failure);
    }

    /// Writes the overview, and tells in one line what the file holds.
    pub fn finish(mut self) -> io::Result<String> {
        let usd = |row: &Row| row.spend.usd.unwrap_or_default();
        let overview = &mut self.overview;
        overview.rows.sort_by(|a, b| usd(b).total_cmp(&usd(a)));
        overview.write_into(&mut self.out)?;
        Ok(format!(
            "{}, {} and {}",
            overview.headline(),
            text::counted(overview.sum(|row| row.findings), "finding", "findings"),
            text::counted(
                overview.sum(|row| row.tables),
                "table or view",
                "tables and views"
            ),
        ))
    }
}

impl Overview {
    fn sum(&self, count: fn(&Row) -> u64) -> u64 {
        self.rows.iter().map(count).sum()
    }

    fn headline(&self) -> String {
        let priced = self.rows.iter().filter_map(|row| row.spend.usd);
        format!(
            "{} for {} in {}",
            text::usd(priced.sum::<f64>()),
            text::counted(self.sum(|row| row.spend.queries), "query", "queries"),
            text::counted(self.rows.len() as u64, "connection", "connections"),
        )
    }

    fn has_shared_instance(&self) -> bool {
        let mut seen = BTreeSet::new();
        let mut instances = self.rows.iter().filter_map(|row| row.instance.as_ref());
        instances.any(|instance| !seen.insert(instance))
    }
}
