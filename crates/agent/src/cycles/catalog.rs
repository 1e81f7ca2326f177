//! The catalog cycle: schemas, definitions and constraints, then the object list, whole or not at all.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use athena_agent_destinations::synq::{Receipt, Upload};
use athena_agent_model::{LineageSource, TableName, Time};
use athena_agent_scraper::Facts;
use athena_agent_state::{Cycle, Pages};
use futures::{TryStreamExt, stream};

use super::{Request, Run, lineage};
use crate::history::Lookup;

/// While one page is on its way, the next is read and encoded.
const PAGES_IN_FLIGHT: usize = 2;

pub(super) async fn run(run: &Arc<Run>, request: Request) -> Result<()> {
    let (connection, cache) = (&run.connection, &run.cache);
    let mut last_listing = connection.listing.lock().await;
    let listed = last_listing.refresh(run, Cycle::Catalog, request).await?;
    let upload = &connection.uplink.upload(&run.origin, listed.began);
    send(run, cache.columns(), |page| async move {
        upload.schemas(&page).await
    })
    .await?;
    send(run, cache.definitions(), |page| async move {
        upload.definitions(&page).await
    })
    .await?;
    send(run, cache.constraints(), |page| async move {
        upload.constraints(&page).await
    })
    .await?;
    if let Some((missing, kind)) = listed.missing {
        let message = format!(
            "no object list was sent: {missing} cannot be read, and a list without its tables would drop them"
        );
        // As a failure it is tried again soon, which helps only if the fault passes.
        ensure!(!kind.is_transient(), message);
        tracing::warn!("{message}");
        return Ok(());
    }

    // Before the list, so that a crash cannot leave the backend knowing tables that the checkpoint does not.
    let databases = cache.databases_with_tables()?;
    connection
        .checkpoints
        .update(|checkpoint| checkpoint.databases_with_tables.extend(databases.clone()))
        .await?;
    // Half a list would drop the other half, so not even a shutdown cuts it short at once.
    let list = connection
        .scraper
        .shared()
        .run_with_grace_period(send_list(run.clone(), upload.clone()));
    list.await.context("an internal error")??;
    connection
        .checkpoints
        .update(|checkpoint| checkpoint.databases_with_tables.clone_from(&databases))
        .await?;
    trace_views(run, listed.began).await?;
    drop(last_listing);
    lineage::send(run, LineageSource::Views).await
}

async fn send_list(run: Arc<Run>, upload: Upload) -> Result<()> {
    let upload = &upload;
    let send_page = |page: Vec<_>| async move { upload.objects(&page).await };
    if send(&run, run.cache.objects(), send_page).await? == 0 {
        run.count(upload.objects(&[]).await?);
    }
    tracing::debug!(upload_id = upload.id(), "the object list is complete");
    Ok(())
}

/// Sends one part of every table in scope. Gives the number of tables.
async fn send<T, F>(
    run: &Run,
    pages: Pages<'_, T>,
    upload: impl Fn(Vec<(TableName, T)>) -> F,
) -> Result<usize>
where
    F: Future<Output = Result<Receipt, athena_agent_destinations::synq::Error>>,
{
    let (mut pages, mut tables) = (pages.fuse(), 0);
    let mut in_flight = stream::FuturesUnordered::new();
    loop {
        while in_flight.len() < PAGES_IN_FLIGHT
            && let Some(mut page) = pages.next().transpose()?
        {
            // The last known tables of an unreadable database may predate a narrower scope.
            page.retain(|(name, _)| run.connection.scope().contains(name));
            tables += page.len();
            in_flight.extend((!page.is_empty()).then(|| upload(page)));
        }
        match in_flight.try_next().await? {
            Some(receipt) => run.count(receipt),
            None => return Ok(tables),
        }
    }
}

/// Works out what feeds each view, against the schemas just listed.
async fn trace_views(run: &Arc<Run>, at: Time) -> Result<()> {
    let lookup = Lookup::new(&run.connection.scraper, Some(run.cache.clone()));
    for page in run.cache.views::<Facts>() {
        let page = page?;
        let traced = lookup.analyze(move |analyzer, schemas| {
            let trace = |(name, (facts, columns)): &(TableName, (Facts, Vec<_>))| {
                let body = facts.view()?;
                Some(crate::history::trace_view(
                    analyzer, schemas, name, columns, body,
                ))
            };
            page.iter().filter_map(trace).collect::<Vec<_>>()
        });
        let (traced, untraced): (Vec<_>, Vec<_>) = traced.await?.into_iter().unzip();
        run.count_untraced(untraced);
        run.cache.see_lineage(
            LineageSource::Views,
            traced.iter().map(|lineage| (lineage, at)),
        )?;
    }
    Ok(run.cache.forget_dropped_views()?)
}
