//! Reads one page of a topic from the store.

use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{HistoryProgress, Page, Revision, Transaction};

use super::Record;

/// A page of records, with the progress through history that goes with them.
pub(super) struct Span<R> {
    pub page: Page<R>,
    pub progress: Vec<HistoryProgress>,
    /// The last revision that it covers.
    pub end: Revision,
}

/// Reads the next page after `after`, up to `through`.
pub(super) fn read_span<R: Record>(
    store: &Transaction<'_>,
    topic: Topic,
    after: Revision,
    through: Revision,
) -> Result<Span<R>, athena_agent_store::Error> {
    let mut page = R::page(store, topic, after, through)?;
    let mut end = page.last().map_or(through, |(revision, _)| *revision);
    if topic != Topic::Queries {
        return Ok(Span {
            page,
            progress: Vec::new(),
            end,
        });
    }
    if store.query_count(end, through, 1)? == 0 {
        end = through;
    }
    let progress = store.history_progress(after, end)?;
    // The page of progress may have filled up first.
    if let Some((last, _)) = progress.last()
        && !store.history_progress(*last, end)?.is_empty()
    {
        end = *last;
        page.retain(|(revision, _)| *revision <= end);
    }
    let progress = progress.into_iter().map(|(_, progress)| progress).collect();
    Ok(Span {
        page,
        progress,
        end,
    })
}
