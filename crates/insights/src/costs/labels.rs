//! Gives each run a number for its value of each key, so that adding it up copies no text.

use std::sync::Arc;

use athena_agent_model::{Client, StatementSummary, Time};
use athena_agent_store::{Error, QueryCost, StatementId, Transaction};
use foldhash::HashMap;

use super::{CostKey, KEY_COUNT};
use crate::reads::{Scan, TableReads};

const SECONDS_PER_DAY: i64 = 86_400;

/// Stands for one value of one key. A day's is its number since 1970, and a table's is its index.
pub(super) type Label = u32;
pub(super) const NO_LABEL: Label = Label::MAX;

/// One run, with its value of each key that is wanted.
pub(super) struct Run {
    pub by_key: [Label; KEY_COUNT],
    statement: StatementId,
    /// Its place in [`Labels::statements`].
    statement_index: Option<usize>,
    pub scanned_bytes: u64,
    pub cost_usd: Option<f64>,
    /// Whether it lies in the period before.
    pub is_before: bool,
}

pub(super) struct Labels<'a> {
    wanted: Vec<CostKey>,
    /// In ascending order. It is empty unless a key depends on the statement.
    statement_ids: Vec<StatementId>,
    /// One for each of those.
    statements: Vec<StatementLabels>,
    values: Values<'a>,
}

struct StatementLabels {
    by_key: [Label; KEY_COUNT],
    scan: Scan,
}

/// What each label stands for.
struct Values<'a> {
    store: &'a Transaction<'a>,
    tables: TableReads<'a>,
    names: Vec<Arc<str>>,
    name_labels: HashMap<Arc<str>, Label>,
    /// The first statement of each pattern, whose text stands for all.
    patterns: Vec<StatementId>,
    pattern_labels: HashMap<String, Label>,
}

impl<'a> Labels<'a> {
    /// For the runs from `since` on.
    pub fn load(
        store: &'a Transaction<'a>,
        wanted: Vec<CostKey>,
        since: Time,
    ) -> Result<Self, Error> {
        use CostKey::{Day, Role, User, Workgroup};
        let mut values = Values {
            store,
            tables: TableReads::new(store),
            names: Vec::new(),
            name_labels: HashMap::default(),
            patterns: Vec::new(),
            pattern_labels: HashMap::default(),
        };
        let mut statement_ids = Vec::new();
        let mut statements = Vec::new();
        if wanted
            .iter()
            .any(|key| !matches!(key, Workgroup | Day | Role | User))
        {
            store.each_statement(since, |id, summary| {
                statement_ids.push(id);
                statements.push(values.of_statement(id, summary, &wanted)?);
                Ok(())
            })?;
        }
        Ok(Self {
            wanted,
            statement_ids,
            statements,
            values,
        })
    }

    pub fn wants_runner(&self) -> bool {
        use CostKey::{Role, User, Workgroup};
        (self.wanted.iter()).any(|key| matches!(key, Workgroup | Role | User))
    }

    /// Labels a run by what it says itself. [`Self::add_statement_labels`] does the rest.
    pub fn of(&mut self, run: &QueryCost<'_>, is_before: bool) -> Run {
        let mut labels = Run {
            by_key: [NO_LABEL; KEY_COUNT],
            statement: run.statement,
            statement_index: None,
            scanned_bytes: run.scanned_bytes,
            cost_usd: run.cost_usd,
            is_before,
        };
        for &key in &self.wanted {
            labels.by_key[key as usize] = match key {
                CostKey::Workgroup => self.values.of_name(run.runner.map(|it| it.workgroup)),
                CostKey::Role => self.values.of_name(run.runner.and_then(|it| it.role)),
                CostKey::User => self.values.of_name(run.runner.and_then(|it| it.user)),
                CostKey::Day => Label::try_from(run.finished_at.timestamp() / SECONDS_PER_DAY)
                    .unwrap_or(NO_LABEL),
                _ => continue,
            };
        }
        labels
    }

    pub fn add_statement_labels(&self, runs: &mut [Run]) {
        for run in &mut *runs {
            run.statement_index = self.statement_ids.binary_search(&run.statement).ok();
        }
        for run in runs {
            let Some(index) = run.statement_index else {
                continue;
            };
            // Each key has a label on one side at most, and `NO_LABEL` is the largest.
            for (own, shared) in run.by_key.iter_mut().zip(self.statements[index].by_key) {
                *own = shared.min(*own);
            }
        }
    }

    /// The tables that a run read, unless no key depends on its statement.
    pub fn scan_of(&self, run: &Run) -> Option<&Scan> {
        Some(&self.statements[run.statement_index?].scan)
    }

    pub fn text(&self, key: CostKey, label: Label) -> Result<Option<Arc<str>>, Error> {
        let values = &self.values;
        Ok(match key {
            _ if label == NO_LABEL => None,
            CostKey::Table => Some(values.tables.name(label).to_string().into()),
            CostKey::Pattern => {
                let sql = values
                    .store
                    .statement_sql(values.patterns[label as usize])?;
                Some(sql.trim().into())
            }
            CostKey::Day => Time::from_timestamp(i64::from(label) * SECONDS_PER_DAY, 0)
                .map(|midnight| midnight.date_naive().to_string().into()),
            _ => Some(values.names[label as usize].clone()),
        })
    }
}

impl Values<'_> {
    fn of_statement(
        &mut self,
        id: StatementId,
        mut summary: StatementSummary,
        wanted: &[CostKey],
    ) -> Result<StatementLabels, Error> {
        let client = summary.client.take();
        let client = client.as_ref();
        let mut labels = StatementLabels {
            by_key: [NO_LABEL; KEY_COUNT],
            scan: Scan::default(),
        };
        for &key in wanted {
            labels.by_key[key as usize] = match key {
                CostKey::Table => {
                    labels.scan = self.tables.scan_of(&summary)?;
                    continue;
                }
                CostKey::Pattern => match summary.normalized_hash.take() {
                    Some(hash) => self.of_pattern(hash, id),
                    None => continue,
                },
                CostKey::Client => self.of_name(client.map(|client| client.name.label())),
                CostKey::Dashboard => self.of_name(client.and_then(dashboard).as_deref()),
                CostKey::DbtModel => self.of_name(client.and_then(dbt_model)),
                CostKey::Workgroup | CostKey::Day | CostKey::Role | CostKey::User => continue,
            };
        }
        Ok(labels)
    }

    fn of_pattern(&mut self, hash: String, statement: StatementId) -> Label {
        *self.pattern_labels.entry(hash).or_insert_with(|| {
            self.patterns.push(statement);
            self.patterns.len() as Label - 1
        })
    }

    fn of_name(&mut self, name: Option<&str>) -> Label {
        let Some(name) = name else {
            return NO_LABEL;
        };
        if let Some(label) = self.name_labels.get(name) {
            return *label;
        }
        let label = self.names.len() as Label;
        let name = Arc::<str>::from(name);
        self.name_labels.insert(name.clone(), label);
        self.names.push(name);
        label
    }
}

/// Two programs may give their dashboards the same id.
fn dashboard(client: &Client) -> Option<String> {
    Some(format!(
        "{}:{}",
        client.name.label(),
        client.dashboard.as_ref()?
    ))
}

fn dbt_model(client: &Client) -> Option<&str> {
    client.dbt.as_ref()?.node_id.as_deref()
}
