//! Delivers metrics and query logs, which go page by page as the feed gives them.

use std::sync::Arc;

use athena_agent_engine::Error;
use athena_agent_engine::delivery::{Feed, Record};
use athena_agent_model::Query;
use athena_agent_store::{MeasurementRecord, digest};

use super::batch::{BatchSender, Outcome};
use super::request::Method;
use super::transport::Transport;
use super::wire;

pub(super) async fn deliver_metrics(
    transport: &Arc<Transport>,
    feed: &mut Feed<MeasurementRecord>,
) -> Result<(), Error> {
    let origin = feed.origin().clone();
    let collected_at = feed.collected_at();
    // One collection can be delivered in several calls, so its id is derived rather than drawn.
    let id_half = |half: u8| digest(&(half, &origin.connection_id, &origin.instance, collected_at));
    let id_bits = uuid::Uuid::from_u64_pair(id_half(0).cast_unsigned(), id_half(1).cast_unsigned());
    let upload_id = uuid::Builder::from_random_bytes(id_bits.into_bytes())
        .into_uuid()
        .to_string();
    // `state_at` takes a sign-in, which a delivery with nothing to send does without.
    let new_sender = async {
        let state_at = transport.state_at(collected_at).await?;
        let envelope = wire::catalog::envelope(&origin, &upload_id, state_at);
        Ok(BatchSender::new(
            transport,
            &origin,
            Method::Metrics,
            Arc::new(move || envelope.clone()),
            |origin, record: &MeasurementRecord, _| {
                wire::catalog::metrics(origin, &record.table, &record.measurement.metrics)
            },
        ))
    };
    deliver_pages(transport, feed, new_sender).await
}

pub(super) async fn deliver_queries(
    transport: &Arc<Transport>,
    feed: &mut Feed<Query>,
) -> Result<(), Error> {
    let connection_id = feed.origin().connection_id.clone();
    let envelope = Arc::new(move || wire::query::envelope(&connection_id));
    let sender = BatchSender::new(
        transport,
        feed.origin(),
        Method::QueryLogs,
        envelope,
        wire::query::encode,
    );
    deliver_pages(transport, feed, async { Ok(sender) }).await
}

/// `new_sender` is awaited only if there is a page.
async fn deliver_pages<R: Record>(
    transport: &Transport,
    feed: &mut Feed<R>,
    new_sender: impl Future<Output = Result<BatchSender<R>, Error>>,
) -> Result<(), Error> {
    let mut permit = transport.reserve_memory().await;
    let Some(mut page) = feed.next().await? else {
        return feed.commit().await;
    };
    let mut sender = new_sender.await?;
    loop {
        let outcome = sender.send(page).await?;
        record_outcome(feed, &sender, outcome).await?;
        // Other deliveries get their turn between the pages of a backlog.
        drop(permit);
        feed.commit().await?;
        permit = transport.reserve_memory().await;
        match feed.next().await? {
            Some(next) => page = next,
            None => return Ok(()),
        }
    }
}

/// Counts the accepted records, and sets the refused ones aside for a later cycle. Those that can wait
/// no longer are first offered without their details.
pub(super) async fn record_outcome<R: Record>(
    feed: &mut Feed<R>,
    sender: &BatchSender<R>,
    mut outcome: Outcome<R>,
) -> Result<(), Error> {
    let is_overdue = |record: &R| feed.is_overdue(record);
    sender.offer_overdue(&mut outcome, is_overdue).await?;
    feed.count_accepted(outcome.accepted);
    for (record, cause) in &outcome.refused {
        feed.set_aside(record, cause);
    }
    Ok(())
}
