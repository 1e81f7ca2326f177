//! Measures the sampled tables, to tell how many get each number and what would raise that.

use std::cmp::Reverse;

use athena_agent_model::{Absences, Metrics, Reason};
use athena_agent_scraper::{Description, Error, Settings};
use futures::StreamExt;
use itertools::Itertools;

use super::Checker;
use super::verdicts::PROBE_TIMEOUT;

const CALLS_PER_TABLE: u32 = 80;
const FOOTERS_PER_TABLE: u32 = 20;

/// What measuring the sample showed.
#[derive(Default)]
pub struct Numbers {
    /// The share of tables with each number, and then the advice. Empty if no sampled table has data.
    pub lines: Vec<String>,
    /// Why the footers that the config asks for cannot be read, if they cannot.
    pub footer_denial: Option<Error>,
}

/// Keeps a check quick and free on any lake. A table that only needs more calls than these counts
/// as having its number, since the daemon would finish it.
pub fn keep_cheap(settings: &mut Settings) {
    settings.calls_per_table = settings.calls_per_table.min(CALLS_PER_TABLE);
    settings.footers_per_table = settings.footers_per_table.min(FOOTERS_PER_TABLE);
    settings.iceberg_metrics_scan = false;
}

impl Checker<'_> {
    pub(super) async fn measure(&self, sample: Vec<Description>) -> Numbers {
        let tables: Vec<_> = sample
            .into_iter()
            .filter(|found| found.facts.is_measurable())
            .map(|found| (found.table.name, found.facts, None))
            .collect();
        let total = tables.len();
        let results = self.scraper().measure_all(tables);
        let results: Vec<_> = results
            .take_until(tokio::time::sleep(PROBE_TIMEOUT))
            .collect()
            .await;
        let mut numbers = Numbers::default();
        let mut absences = Vec::new();
        for (name, measured) in results {
            let Ok(measured) = measured else { continue };
            absences.push(measured.absences);
            if self.scraper().settings().reads_footers_of(&name) {
                let denial = measured.problem.filter(Error::is_permission_error);
                numbers.footer_denial = numbers.footer_denial.or(denial);
            }
        }
        // The rest failed, or were not measured in time.
        absences.resize(
            total,
            Absences::default().or(&Metrics::default(), Reason::Unavailable),
        );
        if total > 0 {
            numbers.lines = self.summarize(&absences);
        }
        numbers
    }

    fn summarize(&self, absences: &[Absences]) -> Vec<String> {
        let scans_iceberg = self.connection.config.athena.use_iceberg_metrics_scan;
        let is_lasting = |reason: &Reason| match reason {
            Reason::FootersPending | Reason::ListingPending => false,
            Reason::DeleteFiles => !scans_iceberg,
            _ => true,
        };
        let lacking = |absences: &Absences| {
            absences
                .by_number()
                .map(|(_, reason)| reason.filter(is_lasting))
        };
        let lacking: Vec<_> = absences.iter().map(lacking).collect();
        let total = lacking.len();
        let [rows, sizes, times] = [0, 1, 2].map(|number| {
            100 * lacking
                .iter()
                .filter(|reasons| reasons[number].is_none())
                .count()
                / total
        });
        let summary = format!(
            "of {total} sampled tables, {rows}% get a row count, {sizes}% a size and {times}% a freshness"
        );
        let by_reason = lacking
            .iter()
            .flat_map(|reasons| reasons.iter().flatten().unique())
            .counts();
        let advice = by_reason
            .into_iter()
            .sorted_by_key(|(reason, tables)| (Reverse(*tables), **reason))
            .map(|(reason, tables)| format!("{tables} of them: {}", reason.advice()));
        [summary].into_iter().chain(advice).collect()
    }
}
