//! The uplink against the sandbox's backend, over real sockets.

mod faults;
mod network;
mod records;
mod sign_in;
mod tasks;

use std::collections::BTreeMap;
use std::time::Duration;

use athena_agent_model::{
    Column, ColumnFlow, DataType, Lineage, LineageSource, QueryLog, QueryStatus, TableName, Time,
    Upstream,
};
use athena_agent_sandbox::{Backend, BackendFault, Received};
use chrono::Utc;
use hyper_util::client::proxy::matcher::Matcher;
use tonic::Code;

use crate::synq::transport::Patience;
use crate::synq::{ClientSecret, Error, Origin, Receipt, Replace, Settings, Uplink, Upload};

struct Rig {
    backend: Backend,
    uplink: Uplink,
}

impl Rig {
    async fn start() -> Self {
        Self::with(Patience::default()).await
    }

    async fn with(patience: Patience) -> Self {
        let backend = Backend::start().await.unwrap();
        let no_proxy = Matcher::builder().build_lossy();
        let uplink = Uplink::with(settings(&backend), &no_proxy, patience).unwrap();
        Self { backend, uplink }
    }

    fn upload(&self) -> Upload {
        self.uplink.upload(&origin(), Utc::now())
    }

    async fn send_logs(&self, logs: &[QueryLog]) -> Result<Receipt, Error> {
        self.uplink.query_logs(&origin(), logs).await
    }

    async fn send_lineage(&self, replace: Replace, lineage: &[Lineage]) -> Result<Receipt, Error> {
        let is_view = |name: &TableName| name.table().starts_with('v');
        let (at, source) = (Utc::now(), LineageSource::Views);
        (self
            .uplink
            .lineage(&origin(), at, source, replace, lineage, &is_view))
        .await
    }

    /// Refuses every request that holds `marker`.
    fn refuse(&self, code: Code, marker: &'static str) {
        self.backend.on_call(move |call| {
            let is_marked = String::from_utf8_lossy(&call.encoded).contains(marker);
            is_marked.then_some(BackendFault::Refuse(code))
        });
    }

    /// Fails the next calls, one with each fault.
    fn fail_next(&self, faults: impl Into<Vec<BackendFault>>) {
        let mut faults = faults.into().into_iter();
        self.backend.on_call(move |_| faults.next());
    }

    async fn wait_for<T>(&self, find: impl Fn(&Received) -> Option<T>) -> T {
        for _ in 0..3000 {
            if let Some(found) = find(&self.backend.received()) {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("it never arrived");
    }
}

fn settings(backend: &Backend) -> Settings {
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

/// An uplink that ignores the environment's proxies.
fn direct(settings: Settings) -> Uplink {
    Uplink::with(
        settings,
        &Matcher::builder().build_lossy(),
        Patience::default(),
    )
    .unwrap()
}

fn origin() -> Origin {
    Origin {
        connection_id: "lake".into(),
        instance: "111122223333.eu-west-1".into(),
        catalogs: vec!["Partner".into()],
    }
}

fn table(name: &str) -> TableName {
    TableName::new("awsdatacatalog", "shop", name)
}

/// The tables `t0`, `t1` and so on, each with `record`.
fn tables<T: Clone>(count: usize, record: T) -> Vec<(TableName, T)> {
    let name = |index| table(&format!("t{index}"));
    (0..count)
        .map(|index| (name(index), record.clone()))
        .collect()
}

fn column(hive_type: &str) -> Vec<Column> {
    vec![Column::new("c", DataType::from_hive(hive_type), None)]
}

fn at(seconds: i64) -> Time {
    Time::from_timestamp(seconds, 0).unwrap()
}

fn logs(count: usize) -> Vec<QueryLog> {
    let log = |index| QueryLog {
        id: format!("q{index}"),
        workgroup: "primary".into(),
        started_at: at(1_700_000_000),
        finished_at: at(1_700_000_009),
        status: QueryStatus::Success,
        kind: "SELECT".into(),
        sql: "SELECT ?".into(),
        is_redacted: true,
        is_truncated: false,
        sql_hash: None,
        normalized_hash: None,
        default_database: None,
        inputs: Vec::new(),
        outputs: Vec::new(),
        has_complete_lineage: false,
        details: BTreeMap::new(),
    };
    (0..count).map(log).collect()
}

/// `downstream` takes `column` from each of `upstreams` tables.
fn fed(downstream: &str, upstreams: usize, column: &str) -> Lineage {
    let flow = ColumnFlow {
        upstream: column.into(),
        downstream: column.into(),
    };
    let upstream = |(table, columns)| Upstream { table, columns };
    Lineage {
        downstream: table(downstream),
        upstreams: tables(upstreams, [flow].into())
            .into_iter()
            .map(upstream)
            .collect(),
    }
}

fn rejected(receipt: &Receipt) -> Vec<&str> {
    receipt
        .rejected
        .iter()
        .map(|record| &*record.name)
        .collect()
}
