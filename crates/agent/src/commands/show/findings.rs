//! `show findings`.

use std::io::{self, BufWriter, Write, stdout};

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{Coverage, Finding, Unchecked, coverage, findings};

use super::period::{describe, moment};
use super::{Viewer, Viewers};
use crate::cli::Since;
use crate::output::{Cell, Format, Sheet, paragraph, printable};

const HEADERS: [&str; 6] = [
    "kind",
    "table",
    "evidence",
    "monthly_usd",
    "fix",
    "statement",
];

impl Viewers<'_> {
    pub(super) async fn findings(&self, since: Since) -> Result<()> {
        let format = self.rows_format()?;
        let mut sheet = self.sheet(HEADERS)?;
        let mut is_first = true;
        self.each(
            async |viewer| viewer.findings(since).await,
            async |viewer, found| match format {
                Format::Table => Ok(print_paragraphs(viewer, &found, &mut is_first)?),
                _ => Ok(push_rows(viewer, found, &mut sheet)?),
            },
        )
        .await?;
        if format != Format::Table {
            sheet.finish()?;
        } else if is_first {
            writeln!(stdout(), "Nothing was found that needs care.")?;
        }
        self.print_notes(None)
    }
}

impl Viewer<'_> {
    async fn findings(&self, since: Since) -> Result<Vec<Finding>> {
        let cycles = [Cycle::Catalog, Cycle::Metrics, Cycle::QueryLogs];
        let open = self.store_opener().open(&cycles, since.since).await?;
        let answer = open
            .store
            .read(|store| Ok((findings(store)?, coverage(store)?)));
        let (findings, known) = answer.await?;
        let note = covers(&known, &findings.unchecked) + open.refresh_hint();
        self.note(&note, &known);
        Ok(findings.found)
    }
}

/// Evidence is too long for a column, and a statement must stay on one line to be copied.
fn print_paragraphs(viewer: &Viewer<'_>, found: &[Finding], is_first: &mut bool) -> io::Result<()> {
    let mut out = BufWriter::new(stdout());
    for finding in found {
        if !std::mem::take(is_first) {
            writeln!(out)?;
        }
        let mut title = format!("{}  {}", finding.kind.label(), finding.table);
        if let Some(usd) = finding.monthly_usd.filter(|usd| *usd >= 0.01) {
            title += &format!("  {} a month", Cell::Dollars(usd).readable());
        }
        writeln!(out, "{}", paragraph(&viewer.titled(&title), ""))?;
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

fn push_rows(viewer: &Viewer<'_>, found: Vec<Finding>, sheet: &mut Sheet) -> io::Result<()> {
    for finding in found {
        sheet.push(viewer.row([
            Cell::text(finding.kind.label()),
            Cell::text(finding.table),
            Cell::Text(finding.evidence),
            Cell::maybe(finding.monthly_usd, Cell::Dollars),
            Cell::text(&finding.fix),
            Cell::maybe(finding.fix.statement, Cell::Text),
        ]))?;
    }
    Ok(())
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
