//! A store that tests fill by hand, with a checkpoint and a clock that outlive it.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use athena_agent_engine::delivery::{Delivery, Destination, Origin, Remainder};
use athena_agent_engine::{Checkpoints, Counters, Error, MemoryCheckpoint};
use athena_agent_model::{
    Column, ColumnFlow, DataType, Lineage, LineageSource, Metrics, Object, ObjectKind, Principal,
    Query, QueryDetails, QueryStatus, StatementSummary, Table, TableName, Tag, Time, Upstream,
};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{
    CatalogStatus, Checkpoint, Cycle, EncodedTable, HistoryStatus, LineageRecord, Measurement,
    OpenFiles, Store, Transaction, WriteEffect, WriteTrace,
};
use chrono::TimeDelta;
use parking_lot::Mutex;
use serde_json::Value;

pub struct Rig {
    pub store: Arc<Store>,
    pub counters: Arc<Counters>,
    pub now: Time,
    /// False for a daemon, which lets rows gather.
    pub flush: bool,
    pub checkpoint: MemoryCheckpoint,
}

pub fn start_time() -> Time {
    "2026-12-01T12:00:00Z".parse().unwrap()
}

impl Rig {
    pub fn new() -> Self {
        Self {
            store: Store::temporary(&OpenFiles::default()).unwrap(),
            counters: Arc::default(),
            now: start_time(),
            flush: true,
            checkpoint: MemoryCheckpoint::default(),
        }
    }

    pub fn lose_store(&mut self) {
        self.store = Store::temporary(&OpenFiles::default()).unwrap();
    }

    pub fn write<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, athena_agent_store::Error>,
    ) -> T {
        self.store.blocking_write(work).unwrap()
    }

    pub fn put_table(&self, table: &Table) {
        let encoded = EncodedTable::new(table, None, None).unwrap();
        self.write(|store| {
            store.put_table(table, &encoded, self.now, self.now, &Default::default())
        });
    }

    pub fn put_lineage(&self, source: LineageSource, downstream: &str, upstreams: Vec<Upstream>) {
        let record = LineageRecord {
            source,
            lineage: Lineage {
                downstream: name(downstream),
                upstreams,
            },
            views: [].into(),
            changed_at: self.now,
        };
        self.write(|store| store.put_lineage(&record, None));
    }

    pub fn put_row_count(&self, table: &str, rows: u64) {
        let measurement = Measurement {
            metrics: Metrics {
                row_count: Some(rows),
                size_bytes: Some(700),
                updated_at: Some(start_time() - TimeDelta::hours(3)),
                file_count: Some(2),
            },
            detail: Some("country=private/part-0".to_owned()),
            ..Measurement::default()
        };
        self.write(|store| store.put_measurement(&name(table), &measurement, self.now));
    }

    /// Two tables and a view of the second.
    pub fn put_shop(&self) {
        let mut orders = table("raw.orders", &["id", "total"]);
        orders.object.comment = Some("One row for each order".to_owned());
        orders.object.tags = vec![
            Tag::new("format", "parquet"),
            Tag::new("lf:tier", "gold"),
            Tag::new("location", "s3://lake/raw/orders/"),
            Tag::new("owner", "sales"),
        ];
        let address = DataType::Row(vec![athena_agent_model::Field {
            name: "city".to_owned(),
            data_type: DataType::scalar("varchar"),
            comment: None,
        }]);
        orders.columns.push(Column::new(
            "address",
            address,
            Some("Where it went".to_owned()),
        ));
        self.put_table(&orders);
        self.put_row_count("raw.orders", 12);
        self.put_table(&table("mart.revenue", &["amount"]));
        self.put_table(&view("SELECT amount a FROM revenue"));
        self.put_lineage(
            LineageSource::Views,
            "mart.top",
            vec![upstream("mart.revenue", &[("amount", "a")])],
        );
    }

    pub fn add_query(&self, query: &Query) {
        self.write(|store| store.add_query(query));
    }

    /// Stores a successful write, resolved to `upstreams`.
    pub fn add_write(&self, query: &Query, effect: WriteEffect, upstreams: Vec<Upstream>) {
        let target = query.statement.outputs[0].clone();
        let trace = WriteTrace {
            target: target.clone(),
            effect,
            upstreams: Vec::new(),
            created_columns: None,
            untraced: None,
        };
        self.write(|store| {
            store.add_query(query)?;
            store.add_write(&query.id, query.finished_at, &trace)?;
            let mut write = store.write_of(&query.id)?.unwrap();
            write.is_lasting = !target.is_short_lived();
            write.origins = Some(Lineage {
                downstream: target,
                upstreams,
            });
            store.resolve_write(&write, Default::default())
        });
    }

    /// Marks all that is stored as ready, and delivers each cycle as a newly started agent would.
    pub async fn deliver(
        &mut self,
        destination: &Arc<impl Destination + 'static>,
    ) -> Result<Remainder, Error> {
        self.now += TimeDelta::seconds(1);
        let now = self.now;
        self.write(|store| {
            let revision = store.revision()?;
            store.update_singleton(|status: &mut CatalogStatus| {
                status.listed_at = Some(now);
                status.listed_through = revision;
            })?;
            store.update_singleton(|status: &mut HistoryStatus| {
                status.traced_through = revision;
                status.has_been_complete = true;
            })
        });
        let delivery = Delivery {
            destination: destination.clone(),
            origin: Origin {
                connection_id: "lake".to_owned(),
                instance: "123456789012.eu-west-1".to_owned(),
                catalogs: Vec::new(),
            },
            store: self.store.clone(),
            checkpoints: Arc::new(Checkpoints::new(self.checkpoint.clone())),
            counters: self.counters.clone(),
            clock: Arc::new(move || now),
            is_first_since_start: true,
            collected_at: now,
            flush: self.flush,
            is_interim: false,
        };
        let mut remainder = Remainder::default();
        for cycle in Cycle::ALL {
            remainder = delivery.run(cycle).await?;
        }
        Ok(remainder)
    }

    /// Replaces what every destination has saved for a topic.
    pub async fn set_state(&self, topic: Topic, state: &Value) {
        let replace = |checkpoint: &mut Checkpoint| {
            for positions in checkpoint.destinations.values_mut() {
                positions.entry(topic).or_default().state = state.clone();
            }
        };
        let checkpoints = Checkpoints::new(self.checkpoint.clone());
        checkpoints.update(replace).await.unwrap();
    }

    pub async fn checkpoint_json(&self) -> String {
        let checkpoints = Checkpoints::new(self.checkpoint.clone());
        checkpoints
            .read(|checkpoint| checkpoint.to_json())
            .await
            .unwrap()
    }
}

pub fn name(dotted: &str) -> TableName {
    let (database, table) = dotted.split_once('.').unwrap();
    TableName::new("AwsDataCatalog", database, table)
}

pub fn table(dotted: &str, columns: &[&str]) -> Table {
    let column = |name: &&str| Column::new(name, DataType::scalar("bigint"), None);
    Table {
        name: name(dotted),
        object: Object::default(),
        columns: columns.iter().map(column).collect(),
        sql: None,
        constraints: Vec::new(),
    }
}

pub fn view(select: &str) -> Table {
    let mut view = table("mart.top", &["a"]);
    view.object.kind = ObjectKind::View;
    view.sql = Some(format!("CREATE VIEW mart.top AS {select}"));
    view
}

pub fn upstream(dotted: &str, flows: &[(&str, &str)]) -> Upstream {
    let flow = |(upstream, downstream): &(&str, &str)| ColumnFlow {
        upstream: (*upstream).to_owned(),
        downstream: (*downstream).to_owned(),
    };
    Upstream {
        table: name(dotted),
        columns: flows.iter().map(flow).collect(),
    }
}

/// An `INSERT` from `raw.orders` that ended so many minutes before the start.
pub fn insert(id: &str, target: &str, minutes_ago: i64) -> Query {
    let finished_at = start_time() - TimeDelta::minutes(minutes_ago);
    Query {
        id: id.to_owned(),
        workgroup: "primary".to_owned(),
        started_at: finished_at - TimeDelta::seconds(4),
        finished_at,
        status: QueryStatus::Success,
        scanned_bytes: 1 << 40,
        cost_usd: Some(5.0),
        principal: Principal::default(),
        sql: format!("INSERT INTO {target} SELECT total FROM raw.orders WHERE id = ?"),
        statement: StatementSummary {
            kind: "INSERT".to_owned(),
            is_redacted: true,
            inputs: vec![name("raw.orders")],
            outputs: vec![name(target)],
            has_complete_lineage: true,
            ..StatementSummary::default()
        },
        details: QueryDetails {
            exact_hash: Some(4_242_424_242),
            ..QueryDetails::default()
        },
    }
}

/// Compares with a file of `fixtures/`. `UPDATE_FIXTURES=1` rewrites it instead.
pub fn assert_fixture(file: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/delivery/fixtures")
        .join(file);
    if std::env::var_os("UPDATE_FIXTURES").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    assert_eq!(actual, std::fs::read_to_string(path).unwrap(), "{file}");
}

/// What a dry run printed.
#[derive(Clone, Default)]
pub struct Printed(Arc<Mutex<Vec<u8>>>);

impl Printed {
    pub fn lines(&self) -> Vec<Value> {
        let text = String::from_utf8(self.0.lock().clone()).unwrap();
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

impl Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
