//! Reads one page of a topic from the store, and moves a position past it.

use athena_agent_model::Time;
use athena_agent_store::checkpoint::{Position, Topic};
use athena_agent_store::{Error, Page, Revision, Settings, Transaction};

use super::Record;

/// One page for one destination.
pub(super) struct Span<R> {
    /// The records that the destination lacks.
    pub records: Vec<R>,
    /// Its position once it has them.
    pub position: Position,
    /// Whether that covers more of the query history, which it can without a record.
    pub has_progress: bool,
}

/// Reads the next page after `position`, up to `through`.
pub(super) fn read_span<R: Record>(
    store: &Transaction<'_>,
    topic: Topic,
    mut position: Position,
    mut through: Revision,
    now: Time,
) -> Result<Span<R>, Error> {
    if topic == Topic::Queries {
        through = through.min(switch_scopes(store, &mut position)?);
    }
    let after = position.revision;
    let page = R::page(store, topic, after, through)?;
    let mut end = page.last().map_or(through, |(revision, _)| *revision);
    let mut progress = Page::new();
    if topic == Topic::Queries {
        if store.query_count(end, through, 1)? == 0 {
            end = through;
        }
        progress = store.history_progress(after, end)?;
        // The page of progress may have filled up first.
        if let Some((last, _)) = progress.last()
            && !store.history_progress(*last, end)?.is_empty()
        {
            end = *last;
        }
    }

    let mut records = Vec::with_capacity(page.len());
    for (revision, record) in page {
        if revision <= end && record.admit(store, &mut position)? {
            records.push(record);
        }
    }
    let since = position.since.unwrap_or(Time::MIN_UTC);
    for (_, progress) in &progress {
        let coverage = position.workgroups.entry(progress.workgroup.clone());
        coverage.or_default().apply(progress, since, now);
    }
    position.revision = end;
    Ok(Span {
        records,
        position,
        has_progress: !progress.is_empty(),
    })
}

/// Tells `position` which scopes filtered the queries that follow it. Gives the last revision for
/// which that holds.
fn switch_scopes(store: &Transaction<'_>, position: &mut Position) -> Result<Revision, Error> {
    let settings = store.singleton::<Settings>()?;
    let Some(policy) = settings.policy else {
        return Ok(Revision::MAX);
    };
    let mut scopes = vec![policy.scope];
    let mut last = Revision::MAX;
    if position.revision < settings.scope_changed_at {
        scopes.extend(settings.earlier_scopes);
        last = settings.scope_changed_at;
    }
    scopes.retain(|scope| !scope.is_everything());
    position.switch_scopes(scopes);
    Ok(last)
}
