//! The schemas that SQL is resolved against: from the cache, or from Glue where that lacks them or is older.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use athena_agent_model::{Column, DatabaseName, TableName, Time};
use athena_agent_scraper::{Catalog, Error, Scraper};
use athena_agent_sql::{Analyzer, Schemas};
use athena_agent_state::Cache;
use chrono::TimeDelta;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Past this, a fault of Glue's costs columns in some edges, rather than holding history up.
const PATIENCE: TimeDelta = TimeDelta::minutes(30);
/// Faults further apart than this are not one outage.
const LULL: TimeDelta = TimeDelta::hours(2);
const REMEMBERED_TABLES: NonZeroUsize = NonZeroUsize::new(2000).unwrap();

/// Lives for one pass, so that what it remembers is never older than that.
pub struct Lookup {
    inner: Arc<Inner>,
    analyzer: Arc<Mutex<Analyzer>>,
    _abandon_on_drop: DropGuard,
}

struct Inner {
    scraper: Scraper,
    cache: Option<Arc<Cache>>,
    runtime: Handle,
    abandoned: CancellationToken,
    tables: Mutex<Remembered>,
    catalogs: Mutex<HashMap<String, Catalog>>,
    closed: Mutex<HashSet<DatabaseName>>,
    /// A passing fault. It must not pass for an unknown table, or edges would be lost for good.
    fault: Mutex<Option<String>>,
}

type Remembered = LruCache<(TableName, Source), Option<Arc<[Column]>>>;

/// Who is asked first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Cache,
    Glue,
}

/// The schemas, for as long as one piece of work runs.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    inner: &'a Inner,
    ran_at: Option<Time>,
}

impl Lookup {
    pub fn new(scraper: &Scraper, cache: Option<Arc<Cache>>) -> Self {
        let abandoned = CancellationToken::new();
        let inner = Inner {
            scraper: scraper.clone(),
            cache,
            runtime: Handle::current(),
            abandoned: abandoned.clone(),
            tables: Mutex::new(LruCache::new(REMEMBERED_TABLES)),
            catalogs: Mutex::default(),
            closed: Mutex::default(),
            fault: Mutex::default(),
        };
        Self {
            inner: Arc::new(inner),
            analyzer: Arc::default(),
            _abandon_on_drop: abandoned.drop_guard(),
        }
    }

    pub(super) fn scraper(&self) -> &Scraper {
        &self.inner.scraper
    }

    /// Runs `work` on a thread that may wait for Glue.
    pub async fn analyze<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Analyzer, &Known<'_>) -> T + Send + 'static,
    ) -> Result<T> {
        let (inner, analyzer) = (self.inner.clone(), self.analyzer.clone());
        let work = move || {
            work(
                &mut analyzer.lock(),
                &Known {
                    inner: &inner,
                    ran_at: None,
                },
            )
        };
        let done = tokio::task::spawn_blocking(work).await;
        let done = done.map_err(|_| anyhow!("a statement could not be analysed"))?;
        self.inner
            .fault
            .lock()
            .clone()
            .map_or(Ok(done), |fault| Err(anyhow!(fault)))
    }
}

impl Inner {
    fn listed_at(&self, database: &DatabaseName) -> Option<Time> {
        self.cache.as_ref()?.listed_at(database).ok()?
    }

    fn find(&self, table: &TableName, first: Source) -> Result<Option<Vec<Column>>> {
        if !self.scraper.settings().scope.contains(table) {
            return Ok(None);
        }
        let cached = self.cache.as_ref().map(|cache| cache.columns_of(table));
        Ok(match (cached.transpose()?.flatten(), first) {
            (Some(columns), Source::Cache) => Some(columns),
            (cached, _) => self.find_in_glue(table)?.or(cached),
        })
    }

    fn find_in_glue(&self, table: &TableName) -> Result<Option<Vec<Column>>> {
        let is_ours = self
            .scraper
            .settings()
            .catalogs
            .iter()
            .any(|pattern| pattern.matches(table.catalog()));
        if !is_ours || self.closed.lock().contains(table.parent()) || self.fault.lock().is_some() {
            return Ok(None);
        }
        match self
            .runtime
            .block_on(self.abandoned.run_until_cancelled(self.ask_glue(table)))
        {
            // The name may come from a failed query, where it could be a mistyped literal.
            Some(Err(error)) if error.kind().is_transient() && self.is_worth_waiting()? => {
                Err(anyhow!(
                    "glue:GetTable keeps failing for a table that some SQL names; its lineage is waited for, for up to 30 minutes"
                ))
            }
            Some(Err(error)) if error.kind().is_transient() || error.is_permission_error() => {
                self.closed.lock().insert(table.parent().clone());
                Ok(None)
            }
            found => Ok(found.and_then(Result::ok).flatten()),
        }
    }

    /// Notes a fault, and tells whether the outage that it belongs to is still young.
    fn is_worth_waiting(&self) -> Result<bool> {
        const NOTE: &str = "lookups failed";
        let (Some(cache), now) = (&self.cache, self.scraper.now()) else {
            return Ok(true);
        };
        let outage = cache
            .note::<(Time, Time)>(NOTE)?
            .filter(|(_, last)| now - *last < LULL);
        let first = outage.map_or(now, |(first, _)| first);
        cache.set_note(NOTE, &(first, now))?;
        Ok(now - first < PATIENCE)
    }

    async fn ask_glue(&self, table: &TableName) -> Result<Option<Vec<Column>>, Error> {
        let known = self.catalogs.lock().get(table.catalog()).cloned();
        let catalog = match known {
            Some(catalog) => catalog,
            None => self.scraper.catalog(table.catalog()).await?,
        };
        self.catalogs
            .lock()
            .insert(table.catalog().to_owned(), catalog.clone());
        match self.scraper.table(&catalog, table).await? {
            Some(entry) => {
                let previous = self
                    .cache
                    .as_ref()
                    .and_then(|cache| cache.facts_of(table).ok()?);
                self.scraper.columns(entry, previous).await.map(Some)
            }
            None => Ok(None),
        }
    }
}

impl Known<'_> {
    /// For a statement that ran then, by when its tables may have changed since they were listed.
    pub fn as_of(self, ran_at: Option<Time>) -> Self {
        Self { ran_at, ..self }
    }
}

impl Schemas for Known<'_> {
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>> {
        let Self { inner, ran_at } = *self;
        let is_newer = ran_at.is_some() && ran_at > inner.listed_at(table.parent());
        let first = if is_newer {
            Source::Glue
        } else {
            Source::Cache
        };
        let key = (table.clone(), first);
        if let Some(known) = inner.tables.lock().get(&key) {
            return known.clone();
        }
        let found = inner.find(table, first).unwrap_or_else(|fault| {
            *inner.fault.lock() = Some(fault.to_string());
            None
        });
        let found: Option<Arc<[Column]>> =
            found.filter(|columns| !columns.is_empty()).map(Arc::from);
        inner.tables.lock().put(key, found.clone());
        found
    }

    fn has_database(&self, database: &DatabaseName) -> bool {
        self.inner.listed_at(database).is_some()
    }
}
