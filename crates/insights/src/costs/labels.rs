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

/// One run's value of each key that is wanted.
pub(super) struct RunLabels<'a> {
    pub by_key: [Label; KEY_COUNT],
    /// The tables that it read, unless no key depends on its statement.
    pub scan: Option<&'a Scan>,
}

pub(super) struct Labels<'a> {
    wanted: Vec<CostKey>,
    /// Empty unless a key depends on the statement.
    statements: HashMap<StatementId, StatementLabels>,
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
        let mut statements = HashMap::default();
        if wanted
            .iter()
            .any(|key| !matches!(key, Workgroup | Day | Role | User))
        {
            store.each_statement(since, |id, summary| {
                statements.insert(id, values.of_statement(id, summary, &wanted)?);
                Ok(())
            })?;
        }
        Ok(Self {
            wanted,
            statements,
            values,
        })
    }

    pub fn of(&mut self, run: &QueryCost<'_>) -> RunLabels<'_> {
        let statement = self.statements.get(&run.statement);
        let mut labels = RunLabels {
            by_key: statement.map_or([NO_LABEL; KEY_COUNT], |statement| statement.by_key),
            scan: statement.map(|statement| &statement.scan),
        };
        for &key in &self.wanted {
            labels.by_key[key as usize] = match key {
                CostKey::Workgroup => self.values.of_name(Some(run.workgroup)),
                CostKey::Role => self.values.of_name(run.role),
                CostKey::User => self.values.of_name(run.user),
                CostKey::Day => Label::try_from(run.finished_at.timestamp() / SECONDS_PER_DAY)
                    .unwrap_or(NO_LABEL),
                _ => continue,
            };
        }
        labels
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
