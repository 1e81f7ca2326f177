//! `repeated_query`: the same statement is paid for again while its tables did not change.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use athena_agent_model::{TableName, Time};
use athena_agent_store::{Error, StatementId, Transaction};
use chrono::TimeDelta;
use itertools::Itertools;

use super::catalog::Catalog;
use super::history::{History, Run};
use super::text::Words;
use super::{Finding, FindingKind, Fix};
use crate::reads::TableReads;
use crate::text::count;

const MIN_REPEATS: u64 = 5;
const MIN_USD: f64 = 1.0;
/// Athena reuses no result that is older.
const MAX_RESULT_AGE: TimeDelta = TimeDelta::days(7);
const EXCERPT_CHARS: usize = 80;
/// With one of these, the same text over the same data can give another result.
const VOLATILE_WORDS: [&str; 11] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "now",
    "rand",
    "random",
    "shuffle",
    "tablesample",
    "uuid",
];

/// A run, and when the very same text last ran before it.
struct Repeat {
    previous_at: Time,
    run: Run,
}

pub(super) fn check(
    store: &Transaction<'_>,
    catalog: &Catalog,
    history: &mut History,
    measured_at: Option<Time>,
) -> Result<Vec<Finding>, Error> {
    let Some(measured_at) = measured_at else {
        return Ok(Vec::new());
    };
    history
        .runs
        .sort_unstable_by_key(|run| (run.statement, run.exact_hash, run.at));
    let mut reads = TableReads::new(store);
    let mut found = Vec::new();
    for runs in history.runs.chunk_by(|a, b| a.statement == b.statement) {
        let mut repeats = repeats_among(runs);
        if !is_worth_telling(&repeats) {
            continue;
        }
        let id = runs[0].statement;
        let statement = store.statement_summary(id)?;
        let scan = reads.scan_of(&statement)?;
        let Some((largest, _)) = scan.tables.iter().max_by_key(|(_, size)| *size) else {
            continue;
        };
        let views: Vec<_> = scan.views.iter().map(|view| reads.name(*view)).collect();
        if !statement.has_complete_lineage
            || statement.is_truncated
            || is_volatile(store, id, &views)?
        {
            continue;
        }
        for view in views.iter().filter_map(|name| catalog.tables.get(*name)) {
            repeats.retain(|repeat| repeat.previous_at >= view.changed_at);
        }
        for (table, _) in &scan.tables {
            if is_worth_telling(&repeats) {
                let unchanged = UnchangedPeriods::of(store, reads.name(*table), measured_at)?;
                repeats.retain(|repeat| unchanged.cover(repeat.previous_at..=repeat.run.at));
            }
        }
        if is_worth_telling(&repeats)
            && repeats
                .iter()
                .any(|repeat| history.is_ongoing(repeat.run.at))
        {
            found.push(finding(
                reads.name(*largest),
                &store.statement_sql(id)?,
                &repeats,
                history,
            ));
        }
    }
    Ok(found)
}

/// `runs` are in order of their text, and then of time.
fn repeats_among(runs: &[Run]) -> Vec<Repeat> {
    let pairs = runs.iter().tuple_windows().filter(|(previous, run)| {
        run.exact_hash.is_some()
            && run.exact_hash == previous.exact_hash
            && run.usd > 0.0
            && run.at - previous.at <= MAX_RESULT_AGE
    });
    let repeat = |(previous, run): (&Run, &Run)| Repeat {
        previous_at: previous.at,
        run: *run,
    };
    pairs.map(repeat).collect()
}

fn usd_of(repeats: &[Repeat]) -> f64 {
    repeats.iter().map(|repeat| repeat.run.usd).sum()
}

fn is_worth_telling(repeats: &[Repeat]) -> bool {
    repeats.len() as u64 >= MIN_REPEATS && usd_of(repeats) >= MIN_USD
}

fn is_volatile(
    store: &Transaction<'_>,
    statement: StatementId,
    views: &[&TableName],
) -> Result<bool, Error> {
    let mut words = Words::of(&store.statement_sql(statement)?);
    for view in views {
        match store.table(view)?.and_then(|view| view.table.sql) {
            Some(sql) => words.add(&sql),
            None => return Ok(true),
        }
    }
    Ok(VOLATILE_WORDS.iter().any(|word| words.may_name(word)))
}

fn finding(table: &TableName, sql: &str, repeats: &[Repeat], history: &History) -> Finding {
    let one_line = sql.split_whitespace().join(" ");
    let mut excerpt: String = one_line.chars().take(EXCERPT_CHARS).collect();
    excerpt.extend((excerpt.len() < one_line.len()).then_some('…'));
    let usd = usd_of(repeats);
    let evidence = format!(
        "{} in {} repeated an earlier one over unchanged tables, for ${usd:.2}: {excerpt}",
        count(repeats.len() as u64, "run"),
        history.recent_span(),
    );
    let fix = Fix::step(
        "Turn on query result reuse in the client that sends it, or run it only after its tables change",
    );
    Finding::new(FindingKind::RepeatedQuery, table, evidence, fix).costing(history.monthly(usd))
}

/// The periods in which a table's data is known to have stayed the same, as their ends by their starts.
struct UnchangedPeriods(BTreeMap<Time, Time>);

impl UnchangedPeriods {
    fn of(store: &Transaction<'_>, table: &TableName, measured_at: Time) -> Result<Self, Error> {
        let mut periods = BTreeMap::new();
        let mut previous_end = None;
        for seen in store.metrics_periods(table, measured_at)? {
            if let Some(updated_at) = seen.metrics.updated_at {
                // Deleting files, or registering old ones, changes a table and leaves its time in the past.
                let is_dated = Some(updated_at) > previous_end;
                periods.insert(
                    if is_dated {
                        updated_at
                    } else {
                        seen.first_seen
                    },
                    seen.last_seen,
                );
                previous_end = Some(seen.last_seen);
            }
        }
        Ok(Self(periods))
    }

    fn cover(&self, period: RangeInclusive<Time>) -> bool {
        let latest = self.0.range(..=period.start()).next_back();
        latest.is_some_and(|(_, end)| end >= period.end())
    }
}
