//! As much of every table as the rules need, held in memory.

use std::collections::BTreeMap;

use athena_agent_model::{Change, ChangeKind, ConstraintKind, ObjectKind, TableName, Time};
use athena_agent_store::{Error, Measurement, TableRecord, Transaction};

pub(super) struct Catalog {
    pub tables: BTreeMap<TableName, TableFacts>,
    /// The recorded changes of the kinds that rules ask about, without what they affect, newest first.
    changes: BTreeMap<TableName, Vec<Change>>,
}

pub(super) struct TableFacts {
    pub name: TableName,
    pub kind: ObjectKind,
    /// Such as `iceberg` or `parquet`.
    pub format: String,
    /// It ends in a slash.
    pub location: Option<String>,
    pub partition_columns: Vec<String>,
    pub is_bucketed: bool,
    /// The tables that it names, if it is a view.
    pub view_inputs: Option<Vec<TableName>>,
    /// When its definition last changed.
    pub changed_at: Time,
    pub version: Option<u32>,
    pub measurement: Measurement,
    /// False where the last listing lacked it or could not read its database.
    is_current: bool,
}

impl Catalog {
    pub fn load(store: &Transaction<'_>) -> Result<Self, Error> {
        let mut tables = BTreeMap::new();
        for record in store.all_tables() {
            let table = TableFacts::new(record?);
            tables.insert(table.name.clone(), table);
        }
        for record in store.all_measurements() {
            let record = record?;
            if let Some(table) = tables.get_mut(&record.table) {
                table.measurement = Measurement {
                    metrics: store.metrics_for_estimates(&record)?,
                    ..record.measurement
                };
            }
        }
        let databases = store.databases()?;
        let missing = store.all_missing_tables()?;
        for table in tables.values_mut() {
            let database = databases.get(table.name.parent());
            table.is_current = !missing.contains(&table.name)
                && database.is_none_or(|state| state.unreadable_since.is_none());
        }
        Ok(Self {
            tables,
            changes: changes_of_interest(store)?,
        })
    }

    /// The tables and views that findings may be about.
    pub fn current_tables(&self) -> impl Iterator<Item = &TableFacts> {
        self.tables
            .values()
            .filter(|table| table.may_have_findings())
    }

    /// One table's changes of one kind, newest first.
    pub fn changes(&self, table: &TableName, kind: ChangeKind) -> impl Iterator<Item = &Change> {
        let changes = self.changes.get(table).into_iter().flatten();
        changes.filter(move |change| change.kind == kind)
    }
}

fn changes_of_interest(store: &Transaction<'_>) -> Result<BTreeMap<TableName, Vec<Change>>, Error> {
    use ChangeKind::{ColumnDropped, PartitioningChanged, TableCreated, TableDropped};
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    store.each_change(Time::UNIX_EPOCH, |mut change| {
        if matches!(
            change.kind,
            ColumnDropped | PartitioningChanged | TableCreated | TableDropped
        ) {
            change.affects = Vec::new();
            changes
                .entry(change.table.clone())
                .or_default()
                .push(change);
        }
        true
    })?;
    Ok(changes)
}

impl TableFacts {
    fn new(record: TableRecord) -> Self {
        let table = record.table;
        let tag = |name: &str| {
            let tag = table.object.tags.iter().find(|tag| tag.name == name);
            tag.map(|tag| tag.value.as_str())
        };
        let constraint = |kind| {
            table
                .constraints
                .iter()
                .find(|constraint| constraint.kind == kind)
        };
        Self {
            kind: table.object.kind,
            format: tag("format").unwrap_or_default().to_lowercase(),
            location: tag("location").map(|url| format!("{}/", url.trim_end_matches('/'))),
            partition_columns: constraint(ConstraintKind::PartitionBy)
                .map(|partitioning| partitioning.columns.clone())
                .unwrap_or_default(),
            is_bucketed: constraint(ConstraintKind::ClusterBy).is_some(),
            view_inputs: record.view.map(|view| view.inputs),
            changed_at: record.changed_at,
            version: record.version,
            measurement: Measurement::default(),
            is_current: true,
            name: table.name,
        }
    }

    /// A short-lived table is in the middle of a job, so it may be in any state.
    pub fn may_have_findings(&self) -> bool {
        self.is_current && !self.name.is_short_lived()
    }

    pub fn size_bytes(&self) -> Option<u64> {
        self.measurement.metrics.size_bytes
    }
}
