//! A small AWS account in memory, which tests change between runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::{SourceError, SourceErrorKind};
use athena_agent_model::{Column, DataType, DatabaseName, Execution, QueryStatus, TableName, Time};
use chrono::TimeDelta;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{database, table};

/// Pages are small, so that a few tables or queries make several.
pub const PAGE_SIZE: usize = 10;
/// Each change to the world takes this long.
const STEP: TimeDelta = TimeDelta::seconds(10);

/// The calls that the engine makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    Databases,
    FindDatabase,
    Tables,
    FindTable,
    Measure,
    Versions,
    Workgroups,
    QueryIds,
    Executions,
    QueryStarts,
}

#[derive(Debug, Clone, Default)]
pub struct GlueTable {
    pub columns: Vec<Column>,
    pub view_sql: Option<String>,
    pub location: String,
    pub partitioned_by: Option<String>,
    pub rows: u64,
    pub created_at: Time,
    pub updated_at: Time,
    pub is_in_lake_formation: bool,
    /// The ids of the versions that Glue keeps.
    pub versions: Range<u32>,
}

/// CloudTrail's record of one query.
pub struct TrailEvent {
    pub query_id: String,
    pub at: Time,
    pub arrives_at: Time,
    pub role: String,
    pub user: String,
}

#[derive(Default)]
pub struct State {
    pub instance: String,
    /// Each has its target if it is a resource link.
    pub databases: BTreeMap<DatabaseName, Option<DatabaseName>>,
    pub tables: BTreeMap<TableName, GlueTable>,
    pub table_links: BTreeMap<TableName, TableName>,
    /// The databases and tables that Lake Formation leaves out of listings, and denies by name.
    pub hidden: BTreeSet<String>,
    /// In the order of their submission.
    pub queries: Vec<Execution>,
    /// The ids that Athena reports as unprocessed.
    pub unanswered: BTreeSet<String>,
    /// The ids that Athena's answer does not mention at all.
    pub omitted: BTreeSet<String>,
    /// Page tokens from another generation have expired.
    pub token_generation: u32,
    pub trail: Vec<TrailEvent>,
    /// How long each call takes.
    pub latency: Duration,
    /// Calls fail at random, one in this many.
    pub flakiness: Option<(u32, fastrand::Rng)>,
    /// By the call and its object, which is `*` for all.
    faults: HashMap<(Call, String), SourceErrorKind>,
    calls: Vec<(Call, String)>,
    skipped_time: TimeDelta,
}

/// Clones share the account.
#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    started: Instant,
}

impl World {
    pub fn new() -> Self {
        let state = State {
            instance: "123456789012.eu-west-1".to_owned(),
            ..State::default()
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            started: Instant::now(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn now(&self) -> Time {
        let origin: Time = "2026-03-02T08:00:00Z".parse().unwrap();
        origin + self.started.elapsed() + self.state().skipped_time
    }

    /// Moves AWS's clock on without firing a timer, as happens between two runs.
    pub fn pass(&self, time: TimeDelta) {
        self.state().skipped_time += time;
    }

    /// Makes or replaces a table. A column is `NAME` or `NAME TYPE`.
    pub fn create(&self, name: &str, columns: &[&str]) {
        let column = |text: &&str| {
            let (name, data_type) = text.split_once(' ').unwrap_or((text, "varchar"));
            Column::new(name, DataType::scalar(data_type.to_owned()), None)
        };
        self.alter(name, |table| {
            table.columns = columns.iter().map(column).collect();
        });
    }

    pub fn create_view(&self, name: &str, columns: &[&str], sql: &str) {
        self.create(name, columns);
        self.alter(name, |table| table.view_sql = Some(sql.to_owned()));
    }

    /// Changes a table's entry in Glue, and makes one if there is none.
    pub fn alter(&self, name: &str, change: impl FnOnce(&mut GlueTable)) {
        let now = self.step();
        let mut state = self.state();
        let name = table(name);
        state.databases.entry(name.parent().clone()).or_default();
        let location = format!("s3://lake/{name}");
        let table = state.tables.entry(name).or_insert_with(|| GlueTable {
            location,
            rows: 100,
            created_at: now,
            ..GlueTable::default()
        });
        table.updated_at = now;
        change(table);
    }

    pub fn set_rows(&self, name: &str, rows: u64) {
        self.state().tables.get_mut(&table(name)).unwrap().rows = rows;
    }

    pub fn drop_table(&self, name: &str) {
        self.step();
        self.state().tables.remove(&table(name)).unwrap();
    }

    pub fn drop_database(&self, name: &str) {
        let mut state = self.state();
        state.databases.remove(&database(name)).unwrap();
        state.tables.retain(|table, _| table.database() != name);
    }

    pub fn link_database(&self, name: &str, target: &str) {
        let target = Some(database(target));
        self.state().databases.insert(database(name), target);
    }

    pub fn link_table(&self, name: &str, target: &str) {
        let name = table(name);
        let mut state = self.state();
        state.databases.entry(name.parent().clone()).or_default();
        state.table_links.insert(name, table(target));
    }

    pub fn hide(&self, name: &str) {
        self.state().hidden.insert(name.to_owned());
    }

    /// The names of all tables and views, hidden or not.
    pub fn table_names(&self) -> Vec<String> {
        super::sorted(self.state().tables.keys())
    }

    /// Submits a query, which runs until [`Self::finish`]. Gives its id.
    pub fn submit(&self, workgroup: &str, sql: &str) -> String {
        let submitted_at = self.step();
        let mut state = self.state();
        let id = format!("q{:05}", state.queries.len());
        state.queries.push(Execution {
            id: id.clone(),
            sql: sql.to_owned(),
            workgroup: workgroup.to_owned(),
            submitted_at,
            ..Execution::default()
        });
        id
    }

    pub fn finish(&self, id: &str, status: QueryStatus) {
        let now = self.step();
        let mut state = self.state();
        let query = state.queries.iter_mut().rfind(|query| query.id == id);
        let query = query.unwrap();
        query.status = Some(status);
        query.finished_at = Some(now);
    }

    /// Runs a query in the workgroup `primary`. It changes nothing in Glue.
    pub fn query(&self, sql: &str) -> String {
        let id = self.submit("primary", sql);
        self.finish(&id, QueryStatus::Success);
        id
    }

    /// Runs this many queries that name no table.
    pub fn queries(&self, workgroup: &str, count: usize) -> Vec<String> {
        let run = |_| {
            let id = self.submit(workgroup, "SELECT 1");
            self.finish(&id, QueryStatus::Success);
            id
        };
        (0..count).map(run).collect()
    }

    /// Runs a statement that makes a table with these columns.
    pub fn query_creating(&self, sql: &str, name: &str, columns: &[&str]) {
        let id = self.submit("primary", sql);
        self.create(name, columns);
        self.finish(&id, QueryStatus::Success);
    }

    /// The ids of the queries that have ended, in order.
    pub fn finished_ids(&self) -> Vec<String> {
        let state = self.state();
        let finished = state.queries.iter().filter(|query| query.status.is_some());
        finished.map(|query| query.id.clone()).collect()
    }

    /// Gives a query its record in CloudTrail, which shows `delay` after its submission.
    pub fn attribute(&self, id: &str, role: &str, user: &str, delay: TimeDelta) {
        let mut state = self.state();
        let query = state.queries.iter().rfind(|query| query.id == id);
        let at = query.unwrap().submitted_at;
        state.trail.push(TrailEvent {
            query_id: id.to_owned(),
            at,
            arrives_at: at + delay,
            role: role.to_owned(),
            user: user.to_owned(),
        });
    }

    /// Makes a call fail for one object, or for all if that is `*`.
    pub fn fail(&self, call: Call, object: &str, kind: SourceErrorKind) {
        self.state().faults.insert((call, object.to_owned()), kind);
    }

    /// Ends every fault, and shows all that was hidden.
    pub fn heal(&self) {
        let mut state = self.state();
        state.faults.clear();
        state.hidden.clear();
        state.unanswered.clear();
        state.omitted.clear();
        state.flakiness = None;
    }

    /// The objects of the calls of one kind, since they were last taken.
    pub fn take_calls(&self, call: Call) -> Vec<String> {
        let mut state = self.state();
        let taken = state.calls.extract_if(.., |(kind, _)| *kind == call);
        taken.map(|(_, object)| object).collect()
    }

    /// Counts a call, takes its time, and fails it if a fault says so.
    pub(super) async fn call(&self, call: Call, object: &str) -> Result<(), SourceError> {
        let latency = self.state().latency;
        self.state().calls.push((call, object.to_owned()));
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let mut state = self.state();
        if let Some((one_in, random)) = &mut state.flakiness
            && random.u32(..*one_in) == 0
        {
            return Err(error(SourceErrorKind::Transient, object));
        }
        let fault_of = |object: &str| state.faults.get(&(call, object.to_owned()));
        match fault_of(object).or(fault_of("*")) {
            Some(kind) => Err(error(*kind, object)),
            None => Ok(()),
        }
    }

    fn step(&self) -> Time {
        self.pass(STEP);
        self.now()
    }
}

pub(super) fn error(kind: SourceErrorKind, object: &str) -> SourceError {
    SourceError {
        kind,
        object: object.to_owned(),
        message: format!("{object}: {kind:?}"),
    }
}
