//! `show costs`.

use std::collections::HashMap;

use anyhow::Result;
use athena_agent_model::Query;
use itertools::Itertools;

use super::Viewer;
use super::queries::one_line;
use crate::cli::{CostKey, Since};
use crate::output::{Cell, Format, Sheet};

const BAR_WIDTH: f64 = 24.0;

#[derive(Default)]
struct Total {
    label: String,
    queries: u64,
    bytes: f64,
    /// `None` where no query had a price, as on reserved capacity.
    usd: Option<f64>,
}

impl Viewer<'_> {
    pub(super) async fn costs(&self, by: CostKey, since: Since) -> Result<()> {
        let format = self.rows_format()?;
        let mut totals: HashMap<String, Total> = HashMap::new();
        self.each_query(since, |query| {
            add(&mut totals, &query, by);
            Ok(())
        })
        .await?;
        let mut totals: Vec<_> = totals
            .into_values()
            .sorted_by(|a, b| a.label.cmp(&b.label))
            .collect();
        if by != CostKey::Day {
            totals.sort_by(|a, b| {
                b.usd
                    .unwrap_or_default()
                    .total_cmp(&a.usd.unwrap_or_default())
            });
        }
        let most = totals
            .iter()
            .filter_map(|total| total.usd)
            .fold(f64::MIN_POSITIVE, f64::max);
        let key = clap::ValueEnum::to_possible_value(&by)
            .map(|key| key.get_name().to_owned())
            .unwrap_or_default();
        let has_bars = format == Format::Table;
        let mut sheet = Sheet::new(
            format,
            [&key, "queries", "scanned_bytes", "cost_usd"]
                .into_iter()
                .chain(has_bars.then_some("")),
        )?;
        for Total {
            label,
            queries,
            bytes,
            usd,
        } in totals
        {
            let label = if has_bars { one_line(&label) } else { label };
            let row = [
                Cell::Text(label),
                Cell::Count(queries),
                Cell::Bytes(bytes as u64),
                Cell::maybe(usd, Cell::Dollars),
            ];
            let width = usd.unwrap_or_default() / most * BAR_WIDTH;
            let bar = Cell::Text("█".repeat(width.round() as usize));
            sheet.push(row.into_iter().chain(has_bars.then_some(bar)).collect())?;
        }
        Ok(sheet.finish()?)
    }
}

fn add(totals: &mut HashMap<String, Total>, log: &Query, by: CostKey) {
    // OPTIMIZE and DELETE scan the table that they write.
    let scanned = if log.statement.inputs.is_empty() {
        &log.statement.outputs
    } else {
        &log.statement.inputs
    };
    let keys = match by {
        CostKey::Workgroup => vec![log.workgroup.clone()],
        CostKey::Day => vec![log.finished_at.date_naive().to_string()],
        CostKey::Pattern => vec![log.statement.normalized_hash.clone().unwrap_or_default()],
        CostKey::Table if scanned.is_empty() => vec!["(no table)".to_owned()],
        CostKey::Table => scanned.iter().map(ToString::to_string).collect(),
    };
    // Athena does not say how much of each table was read, and the parts must add up to the bill.
    let share = 1.0 / keys.len() as f64;
    for key in keys {
        let label = |key: &String| {
            if by == CostKey::Pattern {
                log.sql.trim().to_owned()
            } else {
                key.clone()
            }
        };
        let total = totals.entry(key).or_insert_with_key(|key| Total {
            label: label(key),
            ..Total::default()
        });
        total.queries += 1;
        total.bytes += log.scanned_bytes as f64 * share;
        if let Some(usd) = log.cost_usd {
            *total.usd.get_or_insert_default() += usd * share;
        }
    }
}
