//! What queries cost: by day, by each key, and against the period before.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_insights::{
    Breakdown, CostKey, CostRow, Costs, Coverage, Period, Spend, costs_by_each,
};
use athena_agent_store::{Error, Transaction};
use chrono::{NaiveDate, TimeDelta};
use foldhash::HashMap;

use crate::text;

/// How many tables have a colour of their own in the chart.
pub const CHARTED_TABLES: usize = 4;
const RANKED_ROWS: usize = 6;
const MAX_LABEL_CHARS: usize = 600;
/// A smaller share of a rise does not explain it.
const MIN_SHARE_OF_RISE: f64 = 0.1;
/// Spend that moves by a smaller share counts as steady.
const MIN_CHANGE: f64 = 0.05;

/// The keys that get a ranking, with its heading and the name of one row.
const KEYS: [(CostKey, &str, &str); 8] = [
    (CostKey::Table, "Tables", "table"),
    (CostKey::Dashboard, "Dashboards", "dashboard"),
    (CostKey::DbtModel, "dbt models", "dbt model"),
    (CostKey::Role, "Roles", "role"),
    (CostKey::User, "People", "person"),
    (CostKey::Workgroup, "Workgroups", "workgroup"),
    (CostKey::Client, "Clients", "client"),
    (CostKey::Pattern, "Query patterns", "pattern"),
];

pub struct Spending {
    pub total: Spend,
    /// Every day of the period, in order.
    pub days: Vec<Day>,
    /// The dearest tables, in the order of [`Day::charted_usd`].
    pub charted: Vec<Arc<str>>,
    /// Those that have any row.
    pub rankings: Vec<Ranking>,
    pub usd_by_table: HashMap<Arc<str>, f64>,
}

#[derive(Default)]
pub struct Day {
    pub date: NaiveDate,
    pub spend: Spend,
    pub charted_usd: [f64; CHARTED_TABLES],
    pub dearest_table: Option<(Arc<str>, f64)>,
}

/// The dearest values of one key.
pub struct Ranking {
    pub key: CostKey,
    pub heading: &'static str,
    pub rows: Vec<Ranked>,
}

pub struct Ranked {
    pub label: String,
    pub spend: Spend,
    /// Its part of all spend, from 0 to 100.
    pub percent: f64,
}

/// The end of the period, against as long a time before that.
pub struct Comparison {
    pub period: Period,
    pub usd: f64,
    pub usd_before: f64,
    /// For each key, the value that rose most. It is empty unless spend rose.
    pub drivers: Vec<Driver>,
}

pub struct Driver {
    pub key: CostKey,
    pub noun: &'static str,
    pub label: String,
    pub usd: f64,
    pub usd_before: f64,
}

impl Spending {
    pub fn read(store: &Transaction<'_>, period: &Period) -> Result<Self, Error> {
        let mut breakdowns = vec![
            Breakdown::by([CostKey::Day]),
            Breakdown::by([CostKey::Day, CostKey::Table]),
        ];
        breakdowns.extend(KEYS.map(|(key, ..)| match key {
            CostKey::Table => Breakdown::by([key]),
            // One of the rows may be that of the queries without a value.
            _ => Breakdown::by([key]).top(RANKED_ROWS + 1),
        }));
        let answers = costs_by_each(store, period, &breakdowns)?;
        let [by_day, by_day_and_table, by_key @ ..] = &answers[..] else {
            return Err(Error::Internal);
        };
        let priced_tables = || {
            let rows = by_key.iter().take(1).flat_map(labelled);
            rows.filter_map(|(table, row)| Some((table.clone(), row.spend.usd?)))
        };
        let charted = priced_tables()
            .filter(|(_, usd)| *usd > 0.0)
            .take(CHARTED_TABLES);
        let charted: Vec<_> = charted.map(|(table, _)| table).collect();
        let rankings = KEYS.iter().zip(by_key);
        let rankings = rankings.map(|((key, heading, _), costs)| Ranking::of(*key, heading, costs));
        Ok(Self {
            total: by_day.total,
            days: days(period, by_day, by_day_and_table, &charted),
            charted,
            rankings: rankings
                .filter(|ranking| !ranking.rows.is_empty())
                .collect(),
            usd_by_table: priced_tables().collect(),
        })
    }

    pub fn has_ranking(&self, key: CostKey) -> bool {
        self.rankings.iter().any(|ranking| ranking.key == key)
    }
}

fn days(
    period: &Period,
    by_day: &Costs,
    by_day_and_table: &Costs,
    charted: &[Arc<str>],
) -> Vec<Day> {
    let dates = period.start.date_naive().iter_days();
    let dates = dates.take_while(|date| *date <= period.end.date_naive());
    let empty_day = |date: NaiveDate| {
        (
            date.to_string(),
            Day {
                date,
                ..Day::default()
            },
        )
    };
    let mut days: BTreeMap<_, _> = dates.map(empty_day).collect();
    for (date, row) in labelled(by_day) {
        if let Some(day) = days.get_mut(&**date) {
            day.spend = row.spend;
        }
    }
    // Within a day, the dearest table comes first.
    for row in &by_day_and_table.rows {
        if let [Some(date), Some(table)] = &row.labels[..]
            && let Some(day) = days.get_mut(&**date)
            && let Some(usd) = row.spend.usd
        {
            day.dearest_table
                .get_or_insert_with(|| (table.clone(), usd));
            if let Some(place) = charted.iter().position(|charted| charted == table) {
                day.charted_usd[place] = usd;
            }
        }
    }
    days.into_values().collect()
}

/// The rows that have a value of their first key, with that value.
fn labelled(costs: &Costs) -> impl Iterator<Item = (&Arc<str>, &CostRow)> {
    costs
        .rows
        .iter()
        .filter_map(|row| Some((row.labels.first()?.as_ref()?, row)))
}

impl Ranking {
    fn of(key: CostKey, heading: &'static str, costs: &Costs) -> Self {
        let rank = |(label, row): (&Arc<str>, &CostRow)| Ranked {
            label: text::clipped(label, MAX_LABEL_CHARS),
            spend: row.spend,
            percent: match row.spend.usd.zip(costs.total.usd) {
                Some((usd, total)) if total > 0.0 => 100.0 * usd / total,
                _ => 0.0,
            },
        };
        Self {
            key,
            heading,
            rows: labelled(costs).take(RANKED_ROWS).map(rank).collect(),
        }
    }
}

impl Comparison {
    /// `None` with under two days of complete history, or with nothing spent in the time before.
    pub fn read(
        store: &Transaction<'_>,
        coverage: &Coverage,
        period: &Period,
    ) -> Result<Option<Self>, Error> {
        let Some(period) = coverage
            .comparable_part(period)
            .and_then(whole_weeks_or_days)
        else {
            return Ok(None);
        };
        let breakdowns = KEYS.map(|(key, ..)| Breakdown::by([key]).compared().top(2));
        let answers = costs_by_each(store, &period, &breakdowns)?;
        let totals = answers.first().ok_or(Error::Internal)?;
        let mut comparison = Self {
            period,
            usd: totals.total.usd.unwrap_or_default(),
            usd_before: totals.total_before.usd.unwrap_or_default(),
            drivers: Vec::new(),
        };
        if comparison.usd_before < 0.01 {
            return Ok(None);
        }
        let least_rise = MIN_SHARE_OF_RISE * (comparison.usd - comparison.usd_before);
        for ((key, _, noun), costs) in KEYS.into_iter().zip(&answers) {
            if let Some((label, row)) = labelled(costs).next()
                && comparison.has_risen()
                && row.rise_usd() >= least_rise
            {
                comparison.drivers.push(Driver {
                    key,
                    noun,
                    label: text::clipped(label, MAX_LABEL_CHARS),
                    usd: row.spend.usd.unwrap_or_default(),
                    usd_before: row.before.usd.unwrap_or_default(),
                });
            }
        }
        Ok(Some(comparison))
    }

    fn change(&self) -> f64 {
        self.usd / self.usd_before - 1.0
    }

    pub fn has_risen(&self) -> bool {
        self.change() >= MIN_CHANGE
    }

    pub fn has_fallen(&self) -> bool {
        self.change() <= -MIN_CHANGE
    }

    /// The size of the change, without its sign.
    pub fn percent(&self) -> String {
        format!(
            "{}%",
            text::number((100.0 * self.change()).abs().round() as u64)
        )
    }

    /// The driver that says best whom to ask: a dashboard, model, role or person, else a table.
    pub fn main_driver(&self) -> Option<&Driver> {
        use CostKey::{Dashboard, DbtModel, Role, Table, User};
        let half_of_rise = (self.usd - self.usd_before) / 2.0;
        [Dashboard, DbtModel, Role, User, Table]
            .iter()
            .find_map(|key| {
                (self.drivers.iter())
                    .find(|driver| driver.key == *key && driver.rise_usd() > half_of_rise)
            })
    }
}

impl Driver {
    pub fn rise_usd(&self) -> f64 {
        self.usd - self.usd_before
    }
}

/// The end of `period`, cut so that the time before it has as many weekends, or at least as many nights.
fn whole_weeks_or_days(period: Period) -> Option<Period> {
    let days = match (period.end - period.start).num_days() {
        ..1 => return None,
        days @ 1..7 => days,
        days => days - days % 7,
    };
    Some(period.end - TimeDelta::days(days)..period.end)
}
