//! `show costs`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{
    Breakdown, CostKey, CostRow, Costs, Spend, costs, coverage, period_before,
};
use athena_agent_model::{Identity, Time};
use athena_agent_store::Settings;

use super::period::{covers_queries, describe};
use super::{Viewer, Viewers};
use crate::cli::CostFlags;
use crate::config::{Invalid, Span};
use crate::output::{Cell, Format, Sheet};

const BAR_WIDTH: f64 = 16.0;
/// A rise of less than this is an error of rounding.
const MIN_FULL_BAR_USD: f64 = 1e-6;
const ROWS_IN_A_TERMINAL: usize = 50;

impl Viewers<'_> {
    pub(super) async fn costs(&self, flags: &CostFlags) -> Result<()> {
        let format = self.rows_format()?;
        let is_by_day = flags.by.first() == Some(&CostKey::Day);
        let default_limit = (format == Format::Table && !is_by_day).then_some(ROWS_IN_A_TERMINAL);
        let limit = flags.limit.or(default_limit).unwrap_or(usize::MAX);
        // A row that is small in each connection may be large in their sum.
        let limit_of_each = if flags.sum { usize::MAX } else { limit };
        let breakdown = Breakdown::by(flags.by.iter().copied()).top(limit_of_each);
        let has_connection_column = self.selection.is_group && !flags.sum;

        let mut all = Costs::default();
        let mut instances = BTreeSet::new();
        self.each(
            async |viewer| viewer.costs(flags, breakdown.clone()).await,
            async |viewer, (mut costs, instance)| {
                if instance.is_some_and(|instance| !instances.insert(instance)) {
                    tracing::warn!(
                        connection = viewer.id,
                        "another connection reads the same account and region, so a query may count twice"
                    );
                }
                for row in costs.rows.iter_mut().filter(|_| has_connection_column) {
                    row.labels.push(Some(viewer.id.into()));
                }
                add_costs(&mut all, costs);
                Ok(())
            },
        )
        .await?;
        if self.selection.is_group || flags.sum {
            rank(&mut all, is_by_day && !flags.compare, limit);
        }
        print(
            format,
            breakdown.keys(),
            &all,
            flags.compare,
            has_connection_column,
        )?;
        self.print_notes((format == Format::Table).then(|| total(&all, flags.compare)))
    }
}

fn add_costs(all: &mut Costs, more: Costs) {
    all.rows.extend(more.rows);
    all.omitted_rows += more.omitted_rows;
    add_spend(&mut all.total, more.total);
    add_spend(&mut all.total_before, more.total_before);
}

fn add_spend(sum: &mut Spend, more: Spend) {
    sum.queries += more.queries;
    sum.scanned_bytes += more.scanned_bytes;
    if let Some(usd) = more.usd {
        *sum.usd.get_or_insert_default() += usd;
    }
}

/// Adds up the rows that have the same labels, and keeps the first in the order that one connection's have.
fn rank(costs: &mut Costs, is_in_order_of_days: bool, limit: usize) {
    let mut sums = BTreeMap::<_, [Spend; 2]>::new();
    for row in costs.rows.drain(..) {
        let [spend, before] = sums.entry(row.labels).or_default();
        add_spend(spend, row.spend);
        add_spend(before, row.before);
    }
    costs
        .rows
        .extend(sums.into_iter().map(|(labels, [spend, before])| CostRow {
            labels,
            spend,
            before,
        }));
    let day = |row: &CostRow| is_in_order_of_days.then(|| row.labels.first().cloned());
    costs.rows.sort_by(|a, b| {
        (day(a).cmp(&day(b)))
            .then_with(|| b.rise_usd().total_cmp(&a.rise_usd()))
            .then_with(|| b.spend.scanned_bytes.total_cmp(&a.spend.scanned_bytes))
    });
    costs.omitted_rows += costs.rows.len().saturating_sub(limit);
    costs.rows.truncate(limit);
}

impl Viewer<'_> {
    /// The costs, and the `ACCOUNT.REGION` that they are of.
    async fn costs(
        &self,
        flags: &CostFlags,
        mut breakdown: Breakdown,
    ) -> Result<(Costs, Option<String>)> {
        self.warn_of_missing_identity(&flags.by);
        let length = flags.since.since.unwrap_or(self.config.query_logs.lookback);
        let fetched = Span(length.0 * if flags.compare { 2 } else { 1 });
        let background: &[Cycle] = match flags.by.contains(&CostKey::Table) {
            true => &[Cycle::Catalog, Cycle::Metrics],
            false => &[],
        };
        let opener = self.store_opener();
        let open = opener
            .open_with(&[Cycle::QueryLogs], background, Some(fetched))
            .await?;
        let known = open.store.read(coverage).await?;

        let (period, note) = if flags.compare {
            breakdown = breakdown.compared();
            let end = known
                .queries
                .as_ref()
                .map_or(open.since, |complete| complete.end);
            let period = known.comparable_part(&(end - length.delta()..end)).ok_or_else(|| {
                Invalid("`--compare`: no period of history is complete yet: try again when the agent has read it".to_owned())
            })?;
            let mut note = format!(
                "Covers {}, against {}.",
                describe(&period),
                describe(&period_before(&period))
            );
            if period.end - period.start < length.delta() {
                note += &format!(
                    " The store does not hold twice {length} in full, so both were shortened."
                );
            }
            (period, note)
        } else {
            (
                open.since..Time::MAX_UTC,
                covers_queries(&known, &(open.since..Time::MAX_UTC)),
            )
        };
        let costs = open
            .store
            .read(move |store| costs(store, &period, &breakdown))
            .await?;
        self.note(&note, &known);
        let settings: Settings = open.store.read(|store| store.singleton()).await?;
        Ok((costs, settings.instance))
    }

    fn warn_of_missing_identity(&self, keys: &[CostKey]) {
        let needed = [
            (CostKey::User, Identity::User),
            (CostKey::Role, Identity::Role),
        ];
        let identity = self.config.query_logs.identity;
        if let Some((key, _)) = needed
            .iter()
            .find(|(key, needed)| keys.contains(key) && identity < *needed)
        {
            tracing::warn!(
                "no query has a {0}: set `query_logs.identity: {0}`",
                key.label()
            );
        }
    }
}

/// With `has_connection_column`, each row's last label is its connection.
fn print(
    format: Format,
    keys: &[CostKey],
    costs: &Costs,
    is_compared: bool,
    has_connection_column: bool,
) -> Result<()> {
    let has_bars = format == Format::Table;
    let mut headers = Vec::from_iter(has_connection_column.then(|| "connection".to_owned()));
    headers.extend(keys.iter().map(|key| key.label().replace('-', "_")));
    headers.extend(["queries", "scanned_bytes", "cost_usd"].map(String::from));
    if is_compared {
        headers.extend(["previous_usd", "rise_usd"].map(String::from));
    }
    headers.extend(has_bars.then(String::new));
    let mut sheet = Sheet::new(format, headers)
        .with_one_line_rows()
        .with_optional(&["", "scanned_bytes", "queries"]);

    let most = costs
        .rows
        .iter()
        .map(CostRow::rise_usd)
        .fold(MIN_FULL_BAR_USD, f64::max);
    for row in &costs.rows {
        let labels = keys.iter().zip(&row.labels);
        let connection = row.labels.iter().skip(keys.len()).flatten();
        let mut cells: Vec<_> = connection.map(Cell::text).collect();
        cells.extend(labels.map(|(key, label)| label_cell(*key, label.as_deref())));
        cells.push(Cell::Count(row.spend.queries));
        cells.push(Cell::Bytes(row.spend.scanned_bytes.round() as u64));
        // No query at all cost nothing, whereas queries on reserved capacity have no price.
        let usd = |spend: Spend| spend.usd.or((spend.queries == 0).then_some(0.0));
        cells.push(Cell::maybe(usd(row.spend), Cell::Dollars));
        if is_compared {
            cells.push(Cell::maybe(usd(row.before), Cell::Dollars));
            let is_priced = row.spend.usd.or(row.before.usd).is_some();
            cells.push(Cell::maybe(
                is_priced.then(|| row.rise_usd()),
                Cell::Dollars,
            ));
        }
        let bar_width = (row.rise_usd() / most * BAR_WIDTH).round() as usize;
        cells.extend(has_bars.then(|| Cell::Text("█".repeat(bar_width))));
        sheet.push(cells)?;
    }
    Ok(sheet.finish()?)
}

fn label_cell(key: CostKey, label: Option<&str>) -> Cell {
    match (key, label) {
        (CostKey::Table, None) => Cell::text("(no table)"),
        (CostKey::Pattern, sql) => Cell::Statement(sql.unwrap_or_default().to_owned()),
        (_, label) => Cell::maybe(label, Cell::text),
    }
}

fn total(costs: &Costs, is_compared: bool) -> String {
    let dollars = |usd: Option<f64>| Cell::Dollars(usd.unwrap_or_default()).readable();
    let mut text = format!("In all {}", dollars(costs.total.usd));
    if is_compared {
        text += &format!(", after {}", dollars(costs.total_before.usd));
    }
    if costs.omitted_rows > 0 {
        let omitted = Cell::Count(costs.omitted_rows as u64).readable();
        text += &format!(", with {omitted} more rows that a higher `--limit` shows");
    }
    text + "."
}
