//! Brings the cache's tables up to date with Glue. The catalog and metrics cycles both start here.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use athena_agent_model::{DatabaseName, Pattern, Scope, Time};
use athena_agent_scraper::{Database, Error, ErrorKind};
use athena_agent_state::{Cache, Cycle, Listing};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Request, Run};
use crate::walk::Walk;

/// Cycles that are asked for this close together fall together, and share a listing.
const TOGETHER: Duration = Duration::from_secs(1);

/// A listing that one cycle made, for as long as the other may still use it.
#[derive(Default)]
pub struct LastListing(Option<Offer>);

struct Offer {
    made_by: Cycle,
    started: Instant,
    cache: Weak<Cache>,
    listed: Listed,
}

#[derive(Clone)]
pub(super) struct Listed {
    /// Taken before anything was read.
    pub began: Time,
    /// What could not be read, and whose last known tables are not at hand either.
    pub missing: Option<(String, ErrorKind)>,
    /// The databases whose tables are only last known.
    pub closed: BTreeSet<DatabaseName>,
    problems: u64,
}

impl LastListing {
    pub(super) async fn refresh(
        &mut self,
        run: &Arc<Run>,
        cycle: Cycle,
        request: Request,
    ) -> Result<Listed> {
        let is_usable = |offer: &Offer| {
            offer.made_by != cycle
                && offer.started + TOGETHER >= request.at
                && offer.cache.ptr_eq(&Arc::downgrade(&run.cache))
        };
        if let Some(Offer { listed, .. }) = self.0.take().filter(is_usable) {
            run.tally.problems.add(listed.problems);
            return Ok(listed);
        }
        let (started, began) = (Instant::now(), run.connection.scraper.now());
        let listed = list(run, began).await?;
        self.0 = Some(Offer {
            made_by: cycle,
            started,
            cache: Arc::downgrade(&run.cache),
            listed: listed.clone(),
        });
        Ok(listed)
    }
}

async fn list(run: &Arc<Run>, began: Time) -> Result<Listed> {
    let (scraper, cache) = (&run.connection.scraper, &run.cache);
    let walk = Walk {
        scraper,
        within: &Scope::default(),
        problems: &run.tally.problems,
    };
    let (databases, closed_catalogs) = walk.databases_and_closed_catalogs().await?;
    let present: BTreeSet<_> = databases
        .iter()
        .map(|database| database.name.clone())
        .collect();
    let mut closed = list_databases(run, databases, began).await?;
    let at_backend = run
        .connection
        .checkpoints
        .read()
        .await?
        .databases_with_tables;
    let whole = cache.whole_databases()?;
    let known = &(&whole | &cache.databases_with_tables()?) | &at_backend;
    for name in known.difference(&present) {
        let behind = closed_catalogs
            .iter()
            .find(|(pattern, _)| pattern.matches(name.catalog()));
        match behind.filter(|_| run.connection.scope().reaches_database(name)) {
            Some((_, error)) => closed.push((name.clone(), error.kind())),
            None => cache.drop_database(name)?,
        }
    }
    // A denial is lasting, and need not hold up the rest unless the backend knows tables there.
    let lacks = |(name, kind): &&(DatabaseName, ErrorKind)| {
        !whole.contains(name) && (kind.is_transient() || at_backend.contains(name))
    };
    let is_unseen = |pattern: &Pattern| !whole.iter().any(|name| pattern.matches(name.catalog()));
    let catalogs = (closed_catalogs.iter())
        .filter(|(pattern, error)| error.kind().is_transient() && is_unseen(pattern))
        .map(|(pattern, error)| (format!("catalog {}", pattern.as_str()), error.kind()));
    let databases = closed
        .iter()
        .filter(lacks)
        .map(|(name, kind)| (format!("database {name}"), *kind));
    let missing = databases
        .chain(catalogs)
        .min_by_key(|(_, kind)| kind.is_transient());
    let is_outage = !closed.is_empty()
        && closed.iter().all(|(_, kind)| kind.is_transient())
        && present
            .iter()
            .all(|name| closed.iter().any(|(failed, _)| failed == name));
    ensure!(
        !is_outage,
        "Glue answered for no database: see the warnings"
    );
    Ok(Listed {
        began,
        missing,
        closed: closed.into_iter().map(|(name, _)| name).collect(),
        problems: run.tally.problems.count(),
    })
}

/// Gives the databases that could not be read.
async fn list_databases(
    run: &Arc<Run>,
    databases: Vec<Database>,
    began: Time,
) -> Result<Vec<(DatabaseName, ErrorKind)>> {
    let listing = run.cache.begin_listing(began)?;
    let list_one = |database: Database| {
        let run = run.clone();
        let task = async move {
            let Some(error) = list_tables(&run, listing, &database).await? else {
                run.cache.finish_database(listing, &database.name)?;
                return anyhow::Ok(None);
            };
            if error.kind() == ErrorKind::NotFound {
                tracing::warn!("{error}");
                run.cache.drop_database(&database.name)?;
                return Ok(None);
            }
            run.tally.problems.of_group(&error);
            Ok(Some((database.name, error.kind())))
        };
        // Parsing Glue's pages is most of a cycle's work, so each database gets a task.
        AbortOnDropHandle::new(tokio::spawn(task.in_current_span()))
    };
    let tasks = stream::iter(databases)
        .map(list_one)
        .buffer_unordered(run.connection.scraper.settings().concurrency);
    tasks
        .map(|joined| joined?)
        .try_filter_map(async |closed| Ok(closed))
        .try_collect()
        .await
}

/// Gives the error that cut the listing short, if one did.
async fn list_tables(run: &Run, listing: Listing, database: &Database) -> Result<Option<Error>> {
    let scraper = &run.connection.scraper;
    let mut pages = scraper.tables(database);
    while let Some(page) = pages.next().await {
        let entries = match page {
            Ok(entries) => entries,
            Err(error) => return Ok(Some(error)),
        };
        let describe = |entry: athena_agent_scraper::Entry| async {
            let previous = run.cache.facts_of(entry.name())?;
            anyhow::Ok(scraper.describe(entry, previous).await)
        };
        let described: Vec<_> = stream::iter(entries)
            .map(describe)
            .buffer_unordered(scraper.settings().concurrency)
            .try_collect()
            .await?;
        described
            .iter()
            .flat_map(|one| &one.problems)
            .for_each(|error| run.tally.problems.of_table(error));
        let rows = described.iter().map(|one| {
            (
                &one.table,
                &one.facts,
                one.problems.iter().any(|error| error.kind().is_transient()),
            )
        });
        run.cache.put_tables(listing, rows)?;
    }
    Ok(None)
}
