//! Athena's workgroups and the queries that ran in them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Lake, caller::Caller, epoch, merge};

/// How a workgroup is set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WorkGroup {
    /// Results go to `s3://sandbox-results/NAME/`, unless the client says otherwise.
    #[default]
    Plain,
    /// Results go there whatever the client says.
    Enforced,
    /// Athena keeps the results, and refuses a `ResultConfiguration`.
    ManagedResults,
    /// The client must say where results go.
    NoLocation,
    /// It has a history, but starts no query.
    Disabled,
    /// It runs Spark, and no SQL.
    Spark,
    /// It runs DuckDB, and is otherwise plain.
    DuckDb,
    /// It belongs to IAM Identity Center, and is otherwise plain.
    IdentityCenter,
}

impl WorkGroup {
    /// Athena's `EngineVersion`.
    pub(crate) fn engine_version(self) -> Value {
        let engine = match self {
            Self::Spark => "PySpark engine version 3",
            Self::DuckDb => "DuckDB engine version 1",
            _ => "Athena engine version 3",
        };
        json!({"SelectedEngineVersion": engine, "EffectiveEngineVersion": engine})
    }
}

#[derive(Clone, Default)]
pub(crate) struct History {
    pub workgroups: BTreeMap<String, Listing>,
    queries: HashMap<Uuid, Query>,
}

#[derive(Clone, Default)]
pub(crate) struct Listing {
    pub setup: WorkGroup,
    /// By submission in epoch milliseconds, then by arrival.
    pub ids: BTreeMap<(i64, usize), Uuid>,
    /// Each `PreparedStatement`, by name.
    pub prepared: BTreeMap<String, Value>,
}

/// One query execution, built up from [`Query::new`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    sql: Box<str>,
    workgroup: Cow<'static, str>,
    database: Cow<'static, str>,
    pub(crate) state: &'static str,
    pub(crate) submitted: DateTime<Utc>,
    finished: DateTime<Utc>,
    pub(crate) scanned: u64,
    pub(crate) error: Option<Box<str>>,
    pub(crate) patches: Vec<Value>,
    pub(crate) caller: Caller,
    event_delay: Option<Duration>,
}

impl Query {
    /// A query in `primary` and `default` that succeeded ten minutes ago and scanned nothing.
    pub fn new(sql: impl Into<String>) -> Self {
        let query = Self {
            sql: sql.into().into(),
            workgroup: "primary".into(),
            database: "default".into(),
            state: "SUCCEEDED",
            submitted: DateTime::UNIX_EPOCH,
            finished: DateTime::UNIX_EPOCH,
            scanned: 0,
            error: None,
            patches: Vec::new(),
            caller: Caller::default(),
            event_delay: Some(Duration::ZERO),
        };
        query.age(Duration::from_secs(600))
    }

    /// Sets its workgroup, which is made if need be.
    pub fn workgroup(mut self, name: &str) -> Self {
        self.workgroup = name.to_owned().into();
        self
    }

    /// Sets the database of its unqualified names.
    pub fn database(mut self, name: &str) -> Self {
        self.database = name.to_owned().into();
        self
    }

    /// Sets `QUEUED`, `RUNNING`, `SUCCEEDED`, `FAILED` or `CANCELLED`.
    pub fn state(mut self, state: &'static str) -> Self {
        self.state = state;
        self
    }

    /// Sets how long ago it was submitted. It ran for two seconds, or until now.
    pub fn age(mut self, age: Duration) -> Self {
        self.submitted = Utc::now() - age;
        self.took(age.min(Duration::from_secs(2)))
    }

    /// Sets how long it ran. Call it after [`Self::age`].
    pub fn took(mut self, time: Duration) -> Self {
        self.finished = self.submitted + time;
        self
    }

    /// Sets the bytes that it scanned.
    pub fn scanned(mut self, bytes: u64) -> Self {
        self.scanned = bytes;
        self
    }

    /// Sets `StatementType` and `SubstatementType`, which otherwise follow from the SQL.
    pub fn kind(self, statement: &str, substatement: &str) -> Self {
        self.with(json!({"StatementType": statement, "SubstatementType": substatement}))
    }

    /// Makes it fail with this message.
    pub fn error(mut self, message: &str) -> Self {
        self.error = Some(message.into());
        self.state("FAILED")
    }

    /// Applies a JSON merge patch to its `QueryExecution`. Null removes a field.
    pub fn with(mut self, patch: Value) -> Self {
        self.patches.push(patch);
        self
    }

    /// Has a session of this role start it, in place of the IAM user `sandbox`.
    pub fn role(mut self, role: &str, session: &str) -> Self {
        self.caller = Caller::Role(Arc::new((role.into(), session.into())));
        self
    }

    /// Sets the whole `userIdentity` of its CloudTrail event.
    pub fn user_identity(mut self, identity: Value) -> Self {
        self.caller = Caller::Other(Arc::new(identity));
        self
    }

    /// Sets how long after its submission CloudTrail has its event, or with `None` never.
    pub fn event_delay(mut self, delay: Option<Duration>) -> Self {
        self.event_delay = delay;
        self
    }

    pub(crate) fn event_arrives(&self) -> Option<DateTime<Utc>> {
        Some(self.submitted + self.event_delay?)
    }

    pub(crate) fn is_finished(&self) -> bool {
        !matches!(self.state, "QUEUED" | "RUNNING")
    }

    pub(crate) fn finish(&mut self, state: &'static str) {
        self.state = state;
        self.finished = Utc::now();
    }

    pub(crate) fn execution(&self, id: &str, setup: WorkGroup) -> Value {
        let (statement, substatement) = statement_kind(&self.sql);
        let mut execution = json!({
            "QueryExecutionId": id,
            "Query": self.sql,
            "StatementType": statement,
            "SubstatementType": substatement,
            "WorkGroup": self.workgroup,
            "QueryExecutionContext": {"Catalog": "awsdatacatalog", "Database": self.database},
            "EngineVersion": setup.engine_version(),
            "Status": {"State": self.state, "SubmissionDateTime": epoch(self.submitted)},
            "Statistics": {"DataScannedInBytes": self.scanned},
        });
        if self.is_finished() {
            let total = (self.finished - self.submitted).num_milliseconds().max(0);
            execution["Status"]["CompletionDateTime"] = epoch(self.finished);
            execution["Statistics"] = json!({
                "DataScannedInBytes": self.scanned,
                "TotalExecutionTimeInMillis": total,
                "QueryQueueTimeInMillis": total / 20,
                "EngineExecutionTimeInMillis": total - total / 20,
                "QueryPlanningTimeInMillis": total / 10,
                "ResultReuseInformation": {"ReusedPreviousResult": false},
            });
        }
        if let Some(message) = &self.error {
            execution["Status"]["StateChangeReason"] = json!(message);
            execution["Status"]["AthenaError"] = json!({
                "ErrorCategory": 2, "ErrorType": 1000, "Retryable": false, "ErrorMessage": message,
            });
        }
        for patch in &self.patches {
            merge(&mut execution, patch.clone());
        }
        execution
    }
}

impl History {
    pub fn query(&self, id: &str) -> Option<&Query> {
        self.queries.get(&id.parse().ok()?)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Uuid, &Query)> {
        self.queries.iter()
    }

    pub fn query_mut(&mut self, id: &str) -> Option<&mut Query> {
        self.queries.get_mut(&id.parse().ok()?)
    }

    pub(super) fn unfinished(&mut self) -> impl Iterator<Item = &mut Query> {
        self.queries
            .values_mut()
            .filter(|query| !query.is_finished())
    }
}

impl Lake {
    /// Adds a workgroup or changes its setup.
    pub fn put_workgroup(&mut self, name: &str, setup: WorkGroup) {
        self.history
            .workgroups
            .entry(name.into())
            .or_default()
            .setup = setup;
    }

    /// Adds a query to the history, in order of submission, and returns its id.
    pub fn add_query(&mut self, query: Query) -> String {
        let id = Uuid::new_v4();
        let history = &mut self.history;
        let place = (query.submitted.timestamp_millis(), history.queries.len());
        let listing = history.workgroups.entry(query.workgroup.to_string());
        listing.or_default().ids.insert(place, id);
        history.queries.insert(id, query);
        id.to_string()
    }

    /// Lets CloudTrail have a query's event from now on.
    pub fn deliver_event(&mut self, id: &str) {
        if let Some(query) = self.history.query_mut(id) {
            query.event_delay = Some(Duration::ZERO);
        }
    }

    /// Adds or replaces a workgroup's prepared statement. A `PREPARE` in the history does not.
    pub fn put_prepared_statement(
        &mut self,
        workgroup: &str,
        name: &str,
        sql: &str,
        at: DateTime<Utc>,
    ) {
        let statement = json!({
            "WorkGroupName": workgroup,
            "StatementName": name,
            "QueryStatement": sql,
            "LastModifiedTime": epoch(at),
        });
        let listing = self.history.workgroups.entry(workgroup.into());
        listing.or_default().prepared.insert(name.into(), statement);
    }

    /// Ends a query now, as `SUCCEEDED`, `FAILED` or `CANCELLED`.
    pub fn finish_query(&mut self, id: &str, state: &'static str) {
        if let Some(query) = self.history.query_mut(id) {
            query.finish(state);
        }
    }

    /// A query, as `GetQueryExecution` gives it.
    pub fn query(&self, id: &str) -> Option<Value> {
        let query = self.history.query(id)?;
        let workgroup = self.history.workgroups.get(&*query.workgroup)?;
        Some(query.execution(id, workgroup.setup))
    }

    /// The ids of all queries, by workgroup and then oldest first.
    pub fn query_ids(&self) -> Vec<String> {
        let listings = self.history.workgroups.values();
        let ids = listings.flat_map(|listing| listing.ids.values());
        ids.map(Uuid::to_string).collect()
    }
}

/// Athena's `StatementType` and `SubstatementType`, judged by the first words.
fn statement_kind(mut sql: &str) -> (&'static str, String) {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        let end = match sql.get(..2) {
            Some("--") => "\n",
            Some("/*") => "*/",
            _ => break,
        };
        sql = sql.split_once(end).map_or("", |(_, rest)| rest);
    }
    let mut words = sql
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    let head: Vec<String> = words.by_ref().take(3).map(str::to_uppercase).collect();
    let head: Vec<&str> = head.iter().map(String::as_str).collect();
    let (statement, substatement) = match head[..] {
        [
            verb @ ("INSERT" | "UPDATE" | "DELETE" | "MERGE" | "EXPLAIN" | "UNLOAD"),
            ..,
        ] => ("DML", verb),
        ["VACUUM", ..] => ("DML", "VACUUM_TABLE"),
        ["OPTIMIZE", ..] => ("DDL", "CREATE_TABLE_AS_SELECT"),
        ["CREATE", "TABLE", ..] if words.any(|word| word.eq_ignore_ascii_case("select")) => {
            ("DDL", "CREATE_TABLE_AS_SELECT")
        }
        ["CREATE", "OR", ..] => ("DDL", "CREATE_VIEW"),
        ["CREATE", "EXTERNAL", ..] => ("DDL", "CREATE_TABLE"),
        ["CREATE" | "DROP" | "ALTER" | "MSCK", _, ..] => return ("DDL", head[..2].join("_")),
        ["SHOW", "CREATE", _] => return ("UTILITY", head.join("_")),
        ["SHOW", _, ..] => return ("UTILITY", head[..2].join("_")),
        ["DESCRIBE" | "DESC", ..] => ("UTILITY", "DESCRIBE_TABLE"),
        _ => ("DML", "SELECT"),
    };
    (statement, substatement.into())
}
