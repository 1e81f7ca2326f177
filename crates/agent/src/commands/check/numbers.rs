//! Measures the sampled tables, to tell how many get each number and what would raise that.

use std::cmp::Reverse;

use athena_agent_model::{Absences, Reason};
use athena_agent_scraper::{Description, Settings};
use futures::StreamExt;
use itertools::Itertools;

use super::Checker;
use super::verdicts::PROBE_TIMEOUT;

const CALLS_PER_TABLE: u32 = 80;
const FOOTERS_PER_TABLE: u32 = 20;

/// Keeps a check quick and free on any lake. A table that needs more is on its way, and counts as having its number.
pub fn keep_cheap(settings: &mut Settings) {
    settings.calls_per_table = settings.calls_per_table.min(CALLS_PER_TABLE);
    settings.footers_per_table = settings.footers_per_table.min(FOOTERS_PER_TABLE);
    settings.iceberg_metrics_scan = false;
}

impl Checker<'_> {
    /// `None` if no sampled table has data. Tables that are not measured in time are left out.
    pub(super) async fn share_with_numbers(&self, sample: Vec<Description>) -> Option<Vec<String>> {
        let tables = sample
            .into_iter()
            .filter(|found| found.facts.is_measurable())
            .map(|found| (found.table.name, found.facts, None));
        let measured: Vec<Absences> = self
            .scraper()
            .measure_all(tables.collect())
            .take_until(tokio::time::sleep(PROBE_TIMEOUT))
            .filter_map(async |(_, measured)| Some(measured.ok()?.absences))
            .collect()
            .await;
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
        let lacking: Vec<_> = measured.iter().map(lacking).collect();
        let total = Some(lacking.len()).filter(|total| *total > 0)?;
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
        Some([summary].into_iter().chain(advice).collect())
    }
}
