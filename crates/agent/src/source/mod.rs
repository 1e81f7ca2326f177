//! Lets the engine read AWS through the scraper.

mod catalogs;
mod encoding;
mod reader;
mod tables;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use athena_agent_engine::source::{
    Discovery, Executions, IdPage, Measured, QueryStart, QueryStarts, TablePage, VersionPage,
};
use athena_agent_engine::{Source, SourceError, SourceErrorKind};
use athena_agent_model::{DatabaseName, PreparedStatement, TableName, Time, Workgroup};
use athena_agent_scraper::{self as scraper, ErrorKind, History, Scraper, Settings};
use athena_agent_store::{
    ConnectionFolder, Measurement, SqliteReaderState, Store, UnmeasuredTable,
};
use futures::TryFutureExt;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use crate::process::Process;
use catalogs::Catalogs;
pub use reader::Reader;

pub struct AwsSource {
    scraper: Scraper,
    catalogs: Catalogs,
    history: OnceCell<History>,
    reader_state: Arc<SqliteReaderState>,
    /// Set once STS has answered.
    principal: OnceLock<String>,
    /// Whether it fills an agent's store, rather than a command's.
    pub is_agents: bool,
}

impl AwsSource {
    /// What the scraper learns of tables' files is kept in `folder`.
    pub async fn new(settings: Settings, process: &Process, folder: &ConnectionFolder) -> Self {
        let open_files = &process.limits.open_files;
        let reader_state = Arc::new(SqliteReaderState::new(
            folder,
            encoding::LAYOUT.into(),
            open_files,
        ));
        let scraper =
            Scraper::with_state(settings, process.shared.clone(), reader_state.clone()).await;
        Self {
            catalogs: Catalogs::new(scraper.clone()),
            scraper,
            history: OnceCell::new(),
            reader_state,
            principal: OnceLock::new(),
            is_agents: false,
        }
    }

    pub fn scraper(&self) -> &Scraper {
        &self.scraper
    }

    async fn history(&self) -> Result<&History, SourceError> {
        let history = self.history.get_or_try_init(|| self.scraper.history());
        history.await.map_err(source_error)
    }
}

#[async_trait]
impl Source for AwsSource {
    fn now(&self) -> Time {
        self.scraper.now()
    }

    async fn instance(&self) -> Result<String, SourceError> {
        let principal = self.scraper.principal().await.map_err(source_error)?;
        self.principal.get_or_init(|| principal.to_owned());
        self.scraper.instance().await.map_err(source_error)
    }

    async fn databases(&self) -> Result<Discovery, SourceError> {
        self.catalogs.discover().await
    }

    async fn find_database(&self, name: &DatabaseName) -> Result<(), SourceError> {
        let catalog = self.catalogs.catalog(name.catalog()).await?;
        let found = self.scraper.find_database(&catalog, name.database()).await;
        found.map(drop).map_err(source_error)
    }

    fn tables<'a>(
        &'a self,
        name: &'a DatabaseName,
    ) -> BoxStream<'a, Result<TablePage, SourceError>> {
        let pages = async_stream::try_stream! {
            let database = self.catalogs.database(name).await?;
            for await page in self.scraper.table_pages(&database) {
                yield tables::page(&self.scraper, page.map_err(source_error)?);
            }
        };
        pages.boxed()
    }

    async fn find_table(&self, name: &TableName) -> Result<TablePage, SourceError> {
        let database = self.catalogs.database(name.parent()).await?;
        let found = self.scraper.find_table(&database, name.table()).await;
        Ok(tables::page(&self.scraper, found.map_err(source_error)?))
    }

    async fn table_versions(
        &self,
        name: &TableName,
        token: Option<String>,
    ) -> Result<VersionPage, SourceError> {
        let page = self.scraper.table_versions(name, token).await;
        let page = page.map_err(source_error)?;
        Ok(VersionPage {
            versions: page.versions,
            next: page.next,
        })
    }

    fn measure(
        &self,
        tables: Vec<UnmeasuredTable>,
    ) -> BoxStream<'_, (TableName, Result<Measured, SourceError>)> {
        let job = |table: UnmeasuredTable| {
            let metadata =
                encoding::decode(&table.metadata).filter(scraper::TableMetadata::is_measurable)?;
            Some((
                table.name,
                metadata,
                table.cache.as_deref().and_then(encoding::decode),
            ))
        };
        self.scraper
            .measure_all(tables.into_iter().filter_map(job).collect())
            .map(|(name, result)| (name, result.map(measured).map_err(source_error)))
            .boxed()
    }

    async fn workgroups(&self) -> Result<Vec<Workgroup>, SourceError> {
        self.history()
            .await?
            .workgroups()
            .map_err(source_error)
            .await
    }

    async fn query_ids(
        &self,
        workgroup: &str,
        token: Option<String>,
    ) -> Result<IdPage, SourceError> {
        let mut pages = self.history().await?.ids(workgroup, token);
        let page = pages.try_next().await.map_err(source_error)?;
        Ok(page.map_or_else(IdPage::default, |page| IdPage {
            ids: page.ids,
            next: page.next,
        }))
    }

    async fn executions(&self, workgroup: &str, ids: &[String]) -> Result<Executions, SourceError> {
        let batch = self.history().await?.executions(workgroup, ids).await;
        let mut batch = batch.map_err(source_error)?;
        let with_code = |id: String| {
            let code = batch.error_codes.remove(&id).unwrap_or_default();
            (id, code)
        };
        Ok(Executions {
            unanswered: batch.unanswered.into_iter().map(with_code).collect(),
            found: batch.found,
        })
    }

    async fn query_starts(
        &self,
        period: Range<Time>,
        token: Option<String>,
    ) -> Result<QueryStarts, SourceError> {
        let page = self.scraper.query_starts(period, token).await;
        let page = page.map_err(source_error)?;
        Ok(QueryStarts {
            starts: page.starts.into_iter().map(query_start).collect(),
            oldest: page.oldest,
            next: page.next,
        })
    }

    async fn prepared_statement(
        &self,
        workgroup: &str,
        name: &str,
    ) -> Result<Option<PreparedStatement>, SourceError> {
        let found = self.history().await?.prepared_statement(workgroup, name);
        found.await.map_err(source_error)
    }

    fn tidy(&self, store: &Store) -> Result<(), athena_agent_store::Error> {
        let is_stored =
            |name: &TableName| store.blocking_read(|store| Ok(store.is_view(name)?.is_some()));
        self.reader_state.retain(is_stored)?;
        self.reader_state.close();
        if let Some(principal) = self.principal.get().filter(|_| self.is_agents) {
            store.blocking_write(|store| {
                store.update_singleton(|reader| *reader = Reader::of(principal))
            })?;
        }
        Ok(())
    }
}

fn query_start(start: scraper::QueryStart) -> Arc<QueryStart> {
    Arc::new(QueryStart {
        query_id: start.query_id,
        role: start.role,
        user: start.user,
    })
}

fn measured(found: scraper::Measurement) -> Measured {
    Measured {
        measurement: Measurement {
            metrics: found.metrics,
            absences: found.absences,
            detail: found.detail,
            health: found.health,
        },
        cache: found.cache.as_ref().and_then(encoding::encode),
        problem: found.problem.map(source_error),
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
fn source_error(error: scraper::Error) -> SourceError {
    let kind = match error.kind() {
        ErrorKind::Denied => SourceErrorKind::Denied,
        ErrorKind::NotFound => SourceErrorKind::NotFound,
        kind if kind.is_transient() => SourceErrorKind::Transient,
        _ => SourceErrorKind::Invalid,
    };
    SourceError {
        kind,
        object: error.object().to_owned(),
        message: error.to_string(),
    }
}
