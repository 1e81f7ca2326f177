//! A store, a checkpoint and a backend, with records to put in the store.

use std::sync::Arc;

use athena_agent_engine::delivery::{Delivery, Origin};
use athena_agent_engine::{Checkpoints, Counters, Counts, Error, MemoryCheckpoint};
use athena_agent_model::{
    Column, ColumnFlow, DataType, Lineage, LineageSource, Metrics, Object, Query, QueryStatus,
    StatementSummary, Table, Time, Upstream,
};
use athena_agent_store::{
    CatalogStatus, EncodedTable, HistoryStatus, LineageRecord, Measurement, OpenFiles, Store,
    Transaction,
};
use parking_lot::Mutex;

use super::*;

pub struct Rig {
    pub backend: Backend,
    pub synq: Synq,
    pub store: Arc<Store>,
    pub checkpoints: Arc<Checkpoints>,
    /// How far the agent's clock is ahead.
    pub clock_offset: TimeDelta,
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(Timing::default()).await
    }

    pub async fn with(timing: Timing) -> Self {
        let backend = Backend::start().await.unwrap();
        Self {
            synq: Synq::with(settings(&backend), &no_proxy(), timing).unwrap(),
            backend,
            store: new_store(),
            checkpoints: Checkpoints::new(MemoryCheckpoint::default()).into(),
            clock_offset: TimeDelta::zero(),
        }
    }

    /// The first delivery after a start, so that records that were set aside are due.
    pub fn delivery(&self) -> Delivery {
        let offset = self.clock_offset;
        Delivery {
            destination: Arc::new(self.synq.clone()),
            origin: origin(),
            store: self.store.clone(),
            checkpoints: self.checkpoints.clone(),
            counters: Counters::default().into(),
            clock: Arc::new(move || Utc::now() + offset),
            is_first_since_start: true,
            collected_at: Utc::now() + offset,
            flush: true,
            is_interim: false,
        }
    }

    pub async fn deliver(&self, topic: Topic) -> Result<Counts, Error> {
        let delivery = self.delivery();
        delivery.run_topic(topic).await?;
        Ok(delivery.counters.counts())
    }

    /// Delivers, and gives the numbers of accepted and of refused records.
    pub async fn counts_of(&self, topic: Topic) -> (u64, u64) {
        let counts = self.deliver(topic).await.unwrap();
        (counts.records, counts.rejected)
    }

    pub fn write(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<(), athena_agent_store::Error>,
    ) {
        self.store.blocking_write(work).unwrap();
    }

    /// Stores tables, and ends a listing.
    pub fn list(&self, tables: &[Table]) {
        self.write(|store| {
            for table in tables {
                let encoded = EncodedTable::new(table, None, None).unwrap();
                store.put_table(table, &encoded, Utc::now(), Utc::now(), &Default::default())?;
            }
            Ok(())
        });
        self.end_listing(|_| {});
    }

    pub fn end_listing(&self, change: impl FnOnce(&mut CatalogStatus)) {
        self.write(|store| {
            let snapshot = store.next_revision()?;
            store.update_singleton(|status: &mut CatalogStatus| {
                status.snapshot = snapshot;
                status.listed_at = Some(Utc::now());
                change(status);
            })
        });
    }

    pub fn measure(&self, tables: &[Table], metrics: Metrics) {
        let measurement = Measurement {
            metrics,
            ..Measurement::default()
        };
        self.write(|store| {
            tables
                .iter()
                .try_for_each(|table| store.put_measurement(&table.name, &measurement, Utc::now()))
        });
    }

    pub fn add_queries(&self, queries: &[Query]) {
        self.write(|store| {
            queries
                .iter()
                .try_for_each(|query| store.add_query(query).map(drop))
        });
    }

    /// Stores `count` new queries, and delivers them.
    pub async fn send_queries(&self, count: usize) -> Result<Counts, Error> {
        self.add_queries(&queries(count));
        self.deliver(Topic::Queries).await
    }

    /// Stores edges, and marks both sources as complete.
    pub fn put_lineage(&self, records: &[LineageRecord]) {
        self.write(|store| {
            records
                .iter()
                .try_for_each(|record| store.put_lineage(record, None))?;
            store.update_singleton(|status: &mut HistoryStatus| status.has_been_complete = true)
        });
        self.end_listing(|_| {});
    }

    /// Refuses every request that holds `marker`. Gives the method of each call, refused or not.
    pub fn refuse(&self, code: Code, marker: &'static str) -> Arc<Mutex<Vec<&'static str>>> {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let seen = calls.clone();
        self.backend.on_call(move |call| {
            seen.lock().push(call.method);
            let is_marked = String::from_utf8_lossy(&call.encoded).contains(marker);
            is_marked.then_some(BackendFault::Refuse(code))
        });
        calls
    }

    /// Fails the next calls, one with each fault.
    pub fn fail_next(&self, faults: impl Into<Vec<BackendFault>>) {
        let mut faults = faults.into().into_iter();
        self.backend.on_call(move |_| faults.next());
    }

    pub fn stop_faults(&self) {
        self.backend.on_call(|_| None);
    }

    /// What has arrived since the last call.
    pub fn take_received(&self) -> Received {
        let mut received = self.backend.received();
        let taken = received.clone();
        received.clear();
        taken
    }

    pub async fn wait_for<T>(&self, find: impl Fn(&Received) -> Option<T>) -> T {
        for _ in 0..3000 {
            if let Some(found) = find(&self.backend.received()) {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("it never arrived");
    }
}

pub fn new_store() -> Arc<Store> {
    Store::temporary(&OpenFiles::default()).unwrap()
}

pub fn settings(backend: &Backend) -> Settings {
    Settings {
        client_id: Backend::CLIENT_ID.into(),
        client_secret: ClientSecret::Value(Backend::CLIENT_SECRET.into()),
        endpoint: backend.url().parse().unwrap(),
        ingest_endpoint: None,
        oauth_url: Some(backend.oauth_url().parse().unwrap()),
        ca_pem: None,
        allow_plain_http: false,
    }
}

pub fn no_proxy() -> Matcher {
    Matcher::builder().build_lossy()
}

/// A destination that ignores the environment's proxies.
pub fn direct(settings: Settings) -> Synq {
    Synq::with(settings, &no_proxy(), Timing::default()).unwrap()
}

pub fn origin() -> Origin {
    Origin {
        connection_id: "lake".into(),
        instance: "111122223333.eu-west-1".into(),
        catalogs: vec!["Partner".into()],
    }
}

pub fn table(name: &str) -> TableName {
    TableName::new("awsdatacatalog", "shop", name)
}

/// The tables `t0`, `t1` and so on, each with a column and a definition.
pub fn tables(count: usize) -> Vec<Table> {
    let numbered = |index| Table {
        name: table(&format!("t{index}")),
        object: Object::default(),
        columns: vec![Column::new("c", DataType::from_hive("int"), None)],
        sql: Some("CREATE TABLE".into()),
        constraints: Vec::new(),
    };
    (0..count).map(numbered).collect()
}

pub fn at(seconds: i64) -> Time {
    Time::from_timestamp(seconds, 0).unwrap()
}

/// Queries of the last minute, each with a new id.
pub fn queries(count: usize) -> Vec<Query> {
    let started_at = at(Utc::now().timestamp() - 60);
    let query = |_| Query {
        id: uuid::Uuid::new_v4().to_string(),
        workgroup: "primary".into(),
        started_at,
        finished_at: started_at + TimeDelta::seconds(9),
        status: QueryStatus::Success,
        scanned_bytes: 0,
        cost_usd: None,
        principal: Default::default(),
        sql: "SELECT ?".into(),
        statement: StatementSummary {
            kind: "SELECT".into(),
            is_redacted: true,
            ..StatementSummary::default()
        },
        details: Default::default(),
    };
    (0..count).map(query).collect()
}

/// `DATABASE.TABLE` takes the column `c` from each of `upstreams` tables. With none, it is a withdrawal.
pub fn fed(source: LineageSource, name: &str, upstreams: usize) -> LineageRecord {
    let (database, name) = name.split_once('.').unwrap();
    let downstream = TableName::new("awsdatacatalog", database, name);
    let flow = ColumnFlow {
        upstream: "c".into(),
        downstream: "c".into(),
    };
    let upstream = |table: Table| Upstream {
        table: table.name,
        columns: [flow.clone()].into(),
    };
    let is_view = source == LineageSource::Views;
    LineageRecord {
        source,
        views: is_view.then(|| downstream.clone()).into_iter().collect(),
        lineage: Lineage {
            downstream,
            upstreams: tables(upstreams).into_iter().map(upstream).collect(),
        },
        changed_at: Utc::now(),
    }
}
