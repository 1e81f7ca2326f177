//! Moves a workgroup's [`HistoryWindow`] as pages of ids are read. No I/O.
//!
//! Athena lists ids newest first, by submission, with no filter. Each pass starts a cursor at the top,
//! which pages down to where the last one started. Queries that had not finished are kept by id, so
//! the window never waits for them. It moves by Athena's times alone.

use std::ops::Range;

use athena_agent_model::Time;
use athena_agent_store::{HistoryCursor, HistoryWindow};
use chrono::TimeDelta;

/// A query may be listed late, or a little out of order, so each cursor reads this far into the last.
pub(super) const OVERLAP: TimeDelta = TimeDelta::minutes(2);
/// Athena promises no order. So that one stray old query cannot end a scan, a page counts as reaching
/// only the newest time among its last few queries.
const TAIL_LENGTH: usize = 5;
const MAX_CURSORS: usize = 16;

/// Adds the cursor for what is new, and one for older history if `floor` has been lowered.
pub(super) fn begin_pass(stored: Option<HistoryWindow>, floor: Time) -> HistoryWindow {
    let from_the_top = |until| HistoryCursor {
        until,
        ..HistoryCursor::default()
    };
    let mut window = stored.unwrap_or(HistoryWindow {
        floor,
        frontier: floor,
        ..HistoryWindow::default()
    });
    if floor < window.floor {
        window.floor = floor;
        window.first_page = None;
        window.cursors.insert(0, from_the_top(floor));
    }
    if window.cursors.len() >= MAX_CURSORS {
        // The second oldest takes over. It skips what is stored, so that costs only pages of ids.
        let oldest = window.cursors.remove(0);
        window.cursors[0].until = window.cursors[0].until.min(oldest.until);
    }
    window.cursors.push(from_the_top(window.frontier));
    window
}

/// Moves the newest cursor past a page whose queries were submitted at `times`, in the page's order.
///
/// Gives the period that this cursor has now read in full.
pub(super) fn advance(
    window: &mut HistoryWindow,
    times: &[Time],
    next_token: Option<String>,
) -> Option<Range<Time>> {
    let mut cursor = window.cursors.pop()?;
    cursor.newest = cursor.newest.or(times.iter().max().copied());
    let end = cursor.newest.map(|newest| newest - OVERLAP);
    window.frontier = window.frontier.max(end.unwrap_or(Time::MIN_UTC));
    cursor.reached = cursor.reached.into_iter().chain(reached_by(times)).min();

    let start = match cursor.reached {
        _ if next_token.is_none() => cursor.until,
        Some(reached) if reached < cursor.until - OVERLAP => cursor.until,
        reached => {
            let start = reached.map_or(Time::MAX_UTC, |reached| reached + OVERLAP);
            window.cursors.push(HistoryCursor {
                token: next_token,
                ..cursor
            });
            start.max(cursor.until)
        }
    };
    Some(start..end?).filter(|period| !period.is_empty())
}

/// How far back a page goes whose queries were submitted at `times`, in the page's order.
pub(super) fn reached_by(times: &[Time]) -> Option<Time> {
    times.iter().rev().take(TAIL_LENGTH).max().copied()
}

/// Starts the newest cursor again from the top, as Athena no longer takes its token.
pub(super) fn restart(window: &mut HistoryWindow) {
    if let Some(cursor) = window.cursors.last_mut() {
        *cursor = HistoryCursor {
            until: cursor.until,
            ..HistoryCursor::default()
        };
    }
}
