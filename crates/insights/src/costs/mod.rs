//! Adds up what queries cost, by one or more keys, in one pass over history.

mod labels;

use std::sync::Arc;

use athena_agent_store::{Error, QueryFilter, Transaction};
use foldhash::HashMap;
use itertools::Itertools;

use crate::Period;
use crate::reads::Scan;
use labels::{Label, Labels, NO_LABEL, Run};

const KEY_COUNT: usize = CostKey::ALL.len();
/// Adding a run up mostly waits for memory. In a short loop over many runs, those waits overlap.
const RUNS_PER_BATCH: usize = 4096;

/// What costs can be added up by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CostKey {
    /// The workgroup that ran the query.
    Workgroup,
    /// Each table that it read, through any views. Its cost is split by their sizes.
    Table,
    /// Its text, whatever its literals.
    Pattern,
    /// The day on which it ended, in UTC, as `2026-03-04`.
    Day,
    /// The IAM role that ran it.
    Role,
    /// The person who ran it.
    User,
    /// The program that sent it, such as `looker`.
    Client,
    /// The dashboard or saved query that it belongs to, such as `redash:12`.
    Dashboard,
    /// The dbt node that it built, such as `model.shop.orders`.
    DbtModel,
}

impl CostKey {
    /// Every key.
    pub const ALL: [Self; 9] = [
        Self::Workgroup,
        Self::Table,
        Self::Pattern,
        Self::Day,
        Self::Role,
        Self::User,
        Self::Client,
        Self::Dashboard,
        Self::DbtModel,
    ];

    /// Its name on the command line.
    pub fn label(self) -> &'static str {
        match self {
            Self::Workgroup => "workgroup",
            Self::Table => "table",
            Self::Pattern => "pattern",
            Self::Day => "day",
            Self::Role => "role",
            Self::User => "user",
            Self::Client => "client",
            Self::Dashboard => "dashboard",
            Self::DbtModel => "dbt-model",
        }
    }
}

/// One way to add costs up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Breakdown {
    keys: Vec<CostKey>,
    is_compared: bool,
    limit: usize,
}

impl Breakdown {
    /// A row for each combination of these keys. A repeated key counts once.
    ///
    /// The dearest row comes first. Where the first key is the day, rows are in order of days first.
    pub fn by(keys: impl IntoIterator<Item = CostKey>) -> Self {
        Self {
            keys: keys.into_iter().unique().collect(),
            is_compared: false,
            limit: usize::MAX,
        }
    }

    /// Also adds up the [`period_before`], and ranks the rows by their rise.
    ///
    /// A day is compared with the one that is as far into the period before.
    #[must_use]
    pub fn compared(self) -> Self {
        Self {
            is_compared: true,
            ..self
        }
    }

    /// Keeps only the first rows. The totals still count all.
    #[must_use]
    pub fn top(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Its keys, in the order of [`CostRow::labels`].
    pub fn keys(&self) -> &[CostKey] {
        &self.keys
    }
}

/// What some queries cost.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spend {
    /// How many there were. A query counts once for each table that it read.
    pub queries: u64,
    /// The bytes that they scanned. It has a fraction where a scan was split among tables.
    pub scanned_bytes: f64,
    /// Their price. `None` where none had one, as on reserved capacity.
    pub usd: Option<f64>,
}

impl Spend {
    fn add(&mut self, run: &Run, share: f64) {
        self.queries += 1;
        self.scanned_bytes += run.scanned_bytes as f64 * share;
        if let Some(usd) = run.cost_usd {
            *self.usd.get_or_insert_default() += usd * share;
        }
    }
}

/// The queries that share a value of each key.
#[derive(Debug, Clone, PartialEq)]
pub struct CostRow {
    /// The value of each key. `None` for queries that have none, such as those without a table.
    pub labels: Vec<Option<Arc<str>>>,
    /// What they cost in the period.
    pub spend: Spend,
    /// What they cost in the period before. It is zero unless the breakdown is compared.
    pub before: Spend,
}

impl CostRow {
    /// How many dollars more than in the period before.
    pub fn rise_usd(&self) -> f64 {
        self.spend.usd.unwrap_or_default() - self.before.usd.unwrap_or_default()
    }
}

/// The answer to one [`Breakdown`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Costs {
    /// The parts. Their dollars and bytes add up to the total.
    pub rows: Vec<CostRow>,
    /// How many rows [`Breakdown::top`] left out.
    pub omitted_rows: usize,
    /// All queries of the period.
    pub total: Spend,
    /// All queries of the period before. It is zero unless the breakdown is compared.
    pub total_before: Spend,
}

/// The period of the same length that ends where `period` starts.
pub fn period_before(period: &Period) -> Period {
    let start = period.start.checked_sub_signed(period.end - period.start);
    start.unwrap_or(period.start)..period.start
}

/// Adds up the queries that ended in `period`.
pub fn costs(
    store: &Transaction<'_>,
    period: &Period,
    breakdown: &Breakdown,
) -> Result<Costs, Error> {
    let mut answers = costs_by_each(store, period, std::slice::from_ref(breakdown))?;
    Ok(answers.pop().unwrap_or_default())
}

/// As [`costs`], for several breakdowns in the same pass. The answers are in their order.
pub fn costs_by_each(
    store: &Transaction<'_>,
    period: &Period,
    breakdowns: &[Breakdown],
) -> Result<Vec<Costs>, Error> {
    let is_any_compared = breakdowns.iter().any(|breakdown| breakdown.is_compared);
    let filter = QueryFilter {
        since: match is_any_compared {
            true => period_before(period).start,
            false => period.start,
        },
        until: period.end,
    };
    let keys = breakdowns.iter().flat_map(Breakdown::keys).copied();
    let mut labels = Labels::load(store, keys.unique().collect(), filter.since)?;
    let mut sums: Vec<_> = breakdowns.iter().map(Sums::new).collect();
    let mut batch = Vec::with_capacity(RUNS_PER_BATCH);
    let mut add_up = |labels: &Labels<'_>, batch: &mut Vec<Run>| {
        labels.add_statement_labels(batch);
        for sums in &mut sums {
            let is_compared = sums.breakdown.is_compared;
            for run in batch.iter().filter(|run| is_compared || !run.is_before) {
                sums.add(run, labels);
            }
        }
        batch.clear();
    };
    store.each_query_cost(&filter, labels.wants_runner(), |mut run| {
        let is_before = run.finished_at < period.start;
        if is_before {
            run.finished_at += period.end - period.start;
        }
        batch.push(labels.of(&run, is_before));
        if batch.len() == RUNS_PER_BATCH {
            add_up(&labels, &mut batch);
        }
    })?;
    add_up(&labels, &mut batch);
    sums.into_iter().map(|sums| sums.finish(&labels)).collect()
}

/// The running sums of one breakdown. Each pair is the period and then the period before.
struct Sums<'a> {
    breakdown: &'a Breakdown,
    /// The only key, if its labels are small numbers. They then index `by_label`, which is far
    /// quicker than hashing each run.
    indexed_key: Option<CostKey>,
    by_label: Vec<[Spend; 2]>,
    groups: HashMap<[Label; KEY_COUNT], [Spend; 2]>,
    total: [Spend; 2],
}

impl<'a> Sums<'a> {
    fn new(breakdown: &'a Breakdown) -> Self {
        Self {
            breakdown,
            indexed_key: breakdown
                .keys
                .iter()
                .copied()
                .exactly_one()
                .ok()
                .filter(|key| *key != CostKey::Day),
            by_label: Vec::new(),
            groups: HashMap::default(),
            total: Default::default(),
        }
    }

    fn add(&mut self, run: &Run, labels: &Labels<'_>) {
        let side = usize::from(run.is_before);
        self.total[side].add(run, 1.0);
        let mut group = [NO_LABEL; KEY_COUNT];
        for key in &self.breakdown.keys {
            group[*key as usize] = run.by_key[*key as usize];
        }
        let is_split = self.breakdown.keys.contains(&CostKey::Table);
        match labels
            .scan_of(run)
            .filter(|scan| is_split && !scan.tables.is_empty())
        {
            None => self.sums_of(group)[side].add(run, 1.0),
            Some(Scan { tables, .. }) if tables.len() == 1 => {
                group[CostKey::Table as usize] = tables[0].0;
                self.sums_of(group)[side].add(run, 1.0);
            }
            Some(scan) => {
                for (table, share) in scan.shares(run.scanned_bytes) {
                    group[CostKey::Table as usize] = table;
                    self.sums_of(group)[side].add(run, share);
                }
            }
        }
    }

    fn sums_of(&mut self, group: [Label; KEY_COUNT]) -> &mut [Spend; 2] {
        match self.indexed_key.map(|key| group[key as usize]) {
            Some(label) if label != NO_LABEL => {
                let index = label as usize;
                if index >= self.by_label.len() {
                    self.by_label.resize(index + 1, Default::default());
                }
                &mut self.by_label[index]
            }
            _ => self.groups.entry(group).or_default(),
        }
    }

    fn finish(self, labels: &Labels<'_>) -> Result<Costs, Error> {
        let keys = self.breakdown.keys();
        let is_in_order_of_days =
            keys.first() == Some(&CostKey::Day) && !self.breakdown.is_compared;
        let day =
            |group: &[Label; KEY_COUNT]| is_in_order_of_days.then(|| group[CostKey::Day as usize]);
        let rise = |[spend, before]: &[Spend; 2]| {
            spend.usd.unwrap_or_default() - before.usd.unwrap_or_default()
        };
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        for (label, sums) in (0..).zip(self.by_label) {
            if let Some(key) = self
                .indexed_key
                .filter(|_| sums[0].queries + sums[1].queries > 0)
            {
                let mut group = [NO_LABEL; KEY_COUNT];
                group[key as usize] = label;
                groups.push((group, sums));
            }
        }
        groups.sort_unstable_by(|(a, a_spend), (b, b_spend)| {
            (day(a).cmp(&day(b)))
                .then_with(|| rise(b_spend).total_cmp(&rise(a_spend)))
                .then_with(|| {
                    b_spend[0]
                        .scanned_bytes
                        .total_cmp(&a_spend[0].scanned_bytes)
                })
                .then_with(|| a.cmp(b))
        });
        let omitted_rows = groups.len().saturating_sub(self.breakdown.limit);
        groups.truncate(self.breakdown.limit);

        // Rows share each text, as a pattern's can be long.
        let mut texts = HashMap::default();
        let mut rows = Vec::with_capacity(groups.len());
        for (group, [spend, before]) in groups {
            let mut row_labels = Vec::with_capacity(keys.len());
            for &key in keys {
                let label = group[key as usize];
                let text = match texts.get(&(key, label)) {
                    Some(text) => Option::clone(text),
                    None => labels.text(key, label)?,
                };
                texts.insert((key, label), text.clone());
                row_labels.push(text);
            }
            rows.push(CostRow {
                labels: row_labels,
                spend,
                before,
            });
        }
        Ok(Costs {
            rows,
            omitted_rows,
            total: self.total[0],
            total_before: self.total[1],
        })
    }
}
