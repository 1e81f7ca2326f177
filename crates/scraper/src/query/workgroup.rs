//! Checks the workgroup before each query: whether its engine is the one that the guard knows, and where results go.

use std::time::Duration;

use aws_sdk_athena::types::WorkGroupConfiguration;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::execution::Engine;
use crate::{Error, ErrorKind, Scraper};

/// How long a refusal is repeated without a call, so that a catalog's thousands of tables do not each make one.
const REFUSAL_LIFETIME: Duration = Duration::from_mins(1);

/// Where a workgroup puts results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkgroupResults {
    /// Whether Athena keeps them itself.
    pub is_managed: bool,
    /// Whether the workgroup's settings win over a query's own.
    pub overrides_ours: bool,
    /// The workgroup's own location.
    pub location: Option<String>,
}

/// The last reason why the workgroup was refused, and when.
#[derive(Default)]
pub(crate) struct LastRefusal(Mutex<Option<(Instant, Error)>>);

impl WorkgroupResults {
    fn of(config: Option<&WorkGroupConfiguration>) -> Self {
        let managed = config.and_then(|config| config.managed_query_results_configuration());
        let is_managed = managed.is_some_and(|managed| managed.enabled);
        let is_enforced =
            config.and_then(|config| config.enforce_work_group_configuration) == Some(true);
        let location =
            config.and_then(|config| config.result_configuration()?.output_location.clone());
        Self {
            is_managed,
            overrides_ours: is_managed || is_enforced && location.is_some(),
            location,
        }
    }
}

impl Scraper {
    /// Where the configured workgroup puts results. It is an error if that workgroup runs DuckDB.
    pub async fn workgroup_results(&self) -> Result<WorkgroupResults, Error> {
        let name = &self.settings().query.workgroup;
        let config = self.workgroup_configuration(name).await?;
        refuse_duckdb(
            name,
            config
                .as_ref()
                .and_then(|config| Engine::of(config.engine_version())),
        )?;
        Ok(WorkgroupResults::of(config.as_ref()))
    }

    /// Fails unless a query may start in the workgroup. Gives where its results go, if that can be read.
    pub(super) async fn check_workgroup(&self) -> Result<Option<WorkgroupResults>, Error> {
        let last_refusal = &self.0.workgroup_refusal.0;
        if let Some((at, refusal)) = &*last_refusal.lock()
            && at.elapsed() < REFUSAL_LIFETIME
        {
            return Err(refusal.clone());
        }
        let checked = match self.workgroup_results().await {
            Err(denial) if denial.is_permission_error() => {
                self.check_listed_engine().await.map(|()| None)
            }
            results => results.map(Some),
        };
        if let Err(error) = &checked
            && !error.kind().is_transient()
        {
            *last_refusal.lock() = Some((Instant::now(), error.clone()));
        }
        checked
    }

    /// Without `GetWorkGroup`, the list of workgroups still names each engine. If neither can be read, nothing runs.
    async fn check_listed_engine(&self) -> Result<(), Error> {
        let name = &self.settings().query.workgroup;
        let listed = match self.list_workgroups().await {
            Err(denial) if denial.is_permission_error() => Vec::new(),
            listed => listed?,
        };
        match listed.iter().find(|group| group.name() == Some(name)) {
            Some(group) => refuse_duckdb(name, Engine::of(group.engine_version())),
            None => Err(Error::new(
                ErrorKind::Denied,
                format_args!("workgroup {name}"),
                "no query starts until its engine is known: grant `athena:GetWorkGroup`",
            )),
        }
    }
}

/// The guard reads SQL by Trino's rules. DuckDB ends comments and strings elsewhere, and reads files
/// by name, so text that the guard has passed could do something else there.
fn refuse_duckdb(workgroup: &str, engine: Option<Engine>) -> Result<(), Error> {
    if engine != Some(Engine::DuckDb) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Invalid,
        format_args!("workgroup {workgroup}"),
        "it runs DuckDB, whose SQL the agent cannot check: set `athena.workgroup` to one on Athena engine version 3",
    ))
}
