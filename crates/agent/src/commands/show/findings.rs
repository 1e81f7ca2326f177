//! `show findings`.

use std::io::{self, BufWriter, Write, stdout};

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{Coverage, Finding, Unchecked, coverage, findings};

use super::Viewer;
use super::period::{describe, moment};
use crate::cli::Since;
use crate::output::{Cell, Format, Sheet, paragraph, printable};

impl Viewer<'_> {
    pub(super) async fn findings(&self, since: Since) -> Result<()> {
        let cycles = [Cycle::Catalog, Cycle::Metrics, Cycle::QueryLogs];
        let open = self.store_opener().open(&cycles, since.since).await?;
        let answer = open
            .store
            .read(|store| Ok((findings(store)?, coverage(store)?)));
        let (findings, known) = answer.await?;
        match self.rows_format()? {
            Format::Table => print_paragraphs(&findings.found)?,
            format => print_rows(format, findings.found)?,
        }
        let note = covers(&known, &findings.unchecked) + open.refresh_hint();
        self.note(&note, &known)
    }
}

/// Evidence is too long for a column, and a statement must stay on one line to be copied.
fn print_paragraphs(found: &[Finding]) -> io::Result<()> {
    let mut out = BufWriter::new(stdout());
    if found.is_empty() {
        writeln!(out, "Nothing was found that needs care.")?;
    }
    for (index, finding) in found.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let mut title = format!("{}  {}", finding.kind.label(), finding.table);
        if let Some(usd) = finding.monthly_usd.filter(|usd| *usd >= 0.01) {
            title += &format!("  {} a month", Cell::Dollars(usd).readable());
        }
        writeln!(out, "{}", paragraph(&title, ""))?;
        writeln!(
            out,
            "{}",
            paragraph(&format!("Seen: {}", finding.evidence), "  ")
        )?;
        writeln!(
            out,
            "{}",
            paragraph(&format!("Fix: {}", finding.fix.step), "  ")
        )?;
        if let Some(sql) = &finding.fix.statement {
            writeln!(out, "    {}", printable(sql))?;
        }
    }
    out.flush()
}

fn print_rows(format: Format, found: Vec<Finding>) -> io::Result<()> {
    let mut sheet = Sheet::new(
        format,
        [
            "kind",
            "table",
            "evidence",
            "monthly_usd",
            "fix",
            "statement",
        ],
    )?;
    for finding in found {
        sheet.push(vec![
            Cell::text(finding.kind.label()),
            Cell::text(finding.table),
            Cell::Text(finding.evidence),
            Cell::maybe(finding.monthly_usd, Cell::Dollars),
            Cell::text(&finding.fix),
            Cell::maybe(finding.fix.statement, Cell::Text),
        ])?;
    }
    sheet.finish()
}

fn covers(known: &Coverage, unchecked: &[Unchecked]) -> String {
    let tables = match known.measured_at {
        Some(at) => format!("tables as measured at {}", moment(at)),
        None => "no measured table".to_owned(),
    };
    let queries = match &known.queries {
        Some(period) => format!("queries from {}", describe(period)),
        None => "no complete period of queries".to_owned(),
    };
    let mut text = format!("Covers {tables}, and {queries}.");
    for Unchecked { kind, reason } in unchecked {
        text += &format!(" `{}` was not checked, as {reason}.", kind.label());
    }
    text
}
