//! Stores the views and dbt's copies that a listing has put aside, and traces the views.

use std::sync::Arc;

use athena_agent_model::{Lineage, LineageSource};
use athena_agent_sql::Precision;
use athena_agent_store::Transaction;

use super::pages::Listing;
use super::tables::{Arrival, PendingTable, Removal, remove_table};
use crate::lineage::put_edges;
use crate::privacy::{ResolvedScope, apply_policy, filter_view};
use crate::schemas::SchemaResolver;
use crate::{Error, lookups};

type Step = fn(
    &Listing,
    &mut Transaction<'_>,
    &ResolvedScope<'_>,
    Arrival,
) -> Result<(), athena_agent_store::Error>;

/// Applies the policy to each, now that every link and every other table is known.
pub(super) async fn store(listing: &Arc<Listing>) -> Result<(), Error> {
    let collection = &listing.collection;
    collection
        .write(|collection, store| {
            apply_policy(
                store,
                collection.policy(),
                &collection.analyzer,
                collection.began,
            )
        })
        .await?;
    for_each(listing, |listing, store, scope, mut arrival| {
        let collection = &listing.collection;
        let name = arrival.table.name.clone();
        if !scope.is_listed(store, &name)? {
            return remove_table(store, &name, Removal::Unconfirmed, collection.now());
        }
        let filter = |view| {
            filter_view(
                store,
                scope,
                &mut collection.analyzer.lock(),
                &mut arrival.table,
                view,
            )
        };
        let view = arrival.view.as_ref().map(filter).transpose()?;
        if view.is_some() && arrival.table.sql.is_none() {
            // They may hold what `SHOW CREATE VIEW` printed.
            arrival
                .listing_state
                .metadata
                .take_if(|_| arrival.table.object.kind == athena_agent_model::ObjectKind::View);
        }
        let pending = PendingTable::new(arrival, view, store.listed_table(&name)?);
        pending.map_or(Ok(()), |table| table.store(listing, store).map(drop))
    })
    .await
}

/// Works out what feeds each view, against the tables just listed.
pub(super) async fn trace_views(listing: &Arc<Listing>) -> Result<(), Error> {
    for_each(listing, |listing, store, scope, arrival| {
        let collection = &listing.collection;
        let Arrival {
            table,
            view: Some(view),
            ..
        } = arrival
        else {
            return Ok(());
        };
        let schemas = SchemaResolver::new(store, scope);
        let analysis = collection.analyzer.lock().analyze_view(
            &table.name,
            &table.columns,
            &view.sql,
            view.engine,
            &view.default_database,
            &schemas.latest(),
        );
        schemas.finish()?;
        for input in &analysis.inputs {
            let is_unasked =
                store.is_view(input)?.is_none() && store.looked_up_table(input)?.is_none();
            let is_readable = store.database(input.parent())?.unreadable_since.is_none();
            if is_unasked
                && is_readable
                && input.database() != "information_schema"
                && scope.is_visible(store, input)?
            {
                listing.absent_view_inputs.lock().insert(input.clone());
            }
        }
        if analysis.precision != Precision::Columns {
            tracing::debug!(view = %table.name, "lineage is not known to the column");
            collection.counters.add_untraced(1);
        }
        let lineage = Lineage {
            downstream: table.name,
            upstreams: analysis
                .lineage
                .iter()
                .flat_map(|lineage| lineage.upstreams.clone())
                .collect(),
        };
        put_edges(
            store,
            scope,
            LineageSource::Views,
            lineage,
            None,
            collection.now(),
        )
    })
    .await
}

/// Asks Glue by name for each table that a view reads and the listing lacks, as it may only be hidden.
pub(super) async fn look_up_absent_inputs(listing: &Listing) -> Result<(), Error> {
    let collection = &listing.collection;
    let mut absent = std::mem::take(&mut *listing.absent_view_inputs.lock());
    absent.retain(|name| collection.policy().reads_catalog(name.catalog()));
    match lookups::look_up(collection, absent, collection.began).await {
        // Nothing waits for these, so the next listing can ask again.
        Err(Error::Source(_)) => Ok(()),
        outcome => outcome,
    }
}

async fn for_each(listing: &Arc<Listing>, step: Step) -> Result<(), Error> {
    let mut offset = Some(0);
    while let Some(mut start) = offset {
        let listing_for_page = listing.clone();
        let next = listing.collection.write(move |collection, store| {
            let page = listing_for_page.deferred.lock().page(&mut start)?;
            if page.is_empty() {
                return Ok(None);
            }
            let scope = ResolvedScope::load(store, collection.policy())?;
            page.into_iter()
                .try_for_each(|arrival| step(&listing_for_page, store, &scope, arrival))?;
            Ok(Some(start))
        });
        offset = next.await?;
    }
    Ok(())
}
