//! `show changes`.

use std::cmp::Reverse;

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{changes, coverage};
use athena_agent_model::{Affected, Change, ChangeKind, Scope, Time};
use chrono::Utc;
use itertools::Itertools;
use serde_json::json;

use super::period::describe;
use super::{Viewer, Viewers};
use crate::config::Span;
use crate::output::{Cell, Format};

/// A terminal names this many of the tables that one change affects.
const MAX_AFFECTED_SHOWN: usize = 5;
/// It shows this many words of a view's SQL, from just before where the two versions part.
const VIEW_WORDS_SHOWN: usize = 10;
const VIEW_WORDS_BEFORE: usize = 2;

impl Viewers<'_> {
    pub(super) async fn changes(&self, within: &Scope, since: Option<Span>) -> Result<()> {
        let format = self.rows_format()?;
        let mut rows = Vec::new();
        self.each(
            async |viewer| viewer.changes(within.clone(), since).await,
            async |viewer, found| {
                let dated = |change: Change| (change.at, viewer.row(row(change, format)));
                rows.extend(found.into_iter().map(dated));
                Ok(())
            },
        )
        .await?;
        if self.selection.is_group {
            rows.sort_by_key(|(at, _)| Reverse(*at));
        }
        let mut headers = vec!["at", "table", "kind", "detail", "affects"];
        if format != Format::Table {
            headers.extend(["column", "before", "after"]);
        }
        let mut sheet = self.sheet(headers)?;
        for (_, row) in rows {
            sheet.push(row)?;
        }
        sheet.finish()?;
        self.print_notes(None)
    }
}

impl Viewer<'_> {
    async fn changes(&self, within: Scope, since: Option<Span>) -> Result<Vec<Change>> {
        let cycles = [Cycle::Catalog, Cycle::Metrics, Cycle::QueryLogs];
        let open = self.store_opener().open(&cycles, None).await?;
        let since = since.map_or(Time::UNIX_EPOCH, |since| Utc::now() - since.delta());
        let answer = open.store.read(move |store| {
            let found = changes(store, since, |table| within.contains(table), usize::MAX)?;
            let mut has_match = !found.is_empty();
            store.each_table_name(|table| has_match |= within.contains(&table))?;
            Ok((found, has_match, coverage(store)?))
        });
        let (found, has_match, known) = answer.await?;
        let mut note = match &known.changes {
            Some(watched) if !watched.is_empty() => {
                format!("Covers {}.", describe(&(since.clamp(watched.start, watched.end)..watched.end)))
            }
            _ => "Covers no period yet: changes are found by comparing a listing of the catalog with the one before.".to_owned(),
        };
        // Otherwise a misspelt name would read as a table that did not change.
        if !has_match {
            note += " No table in the store matches.";
        }
        self.note(&(note + open.refresh_hint()), &known);
        Ok(found)
    }
}

fn row(change: Change, format: Format) -> Vec<Cell> {
    let mut cells = vec![
        Cell::Moment(change.at),
        Cell::text(&change.table),
        Cell::text(change.kind.label()),
    ];
    if format == Format::Table {
        cells.extend([
            Cell::Text(short_detail(&change)),
            short_list(&change.affects),
        ]);
        return cells;
    }
    let affected = |affected: &Affected| json!({"table": affected.table.to_string(), "columns": affected.columns});
    cells.push(Cell::Text(change.detail()));
    cells.push(Cell::List {
        text: change.affects.iter().join(", "),
        items: change.affects.iter().map(affected).collect(),
    });
    cells.extend(
        [change.column, change.before, change.after].map(|text| Cell::maybe(text, Cell::Text)),
    );
    cells
}

fn short_list(affects: &[Affected]) -> Cell {
    let mut text = affects.iter().take(MAX_AFFECTED_SHOWN).join(", ");
    if affects.len() > MAX_AFFECTED_SHOWN {
        text += &format!(" and {} more", affects.len() - MAX_AFFECTED_SHOWN);
    }
    Cell::maybe(Some(text).filter(|text| !text.is_empty()), Cell::Text)
}

fn short_detail(change: &Change) -> String {
    let mut change = change.clone();
    if change.kind == ChangeKind::ViewChanged && change.before != change.after {
        let words = |sql: &Option<String>| -> Vec<String> {
            sql.iter()
                .flat_map(|sql| sql.split(' '))
                .map(str::to_owned)
                .collect()
        };
        let before = words(&change.before);
        let after = words(&change.after);
        let in_common = before
            .iter()
            .zip(&after)
            .take_while(|(old, new)| old == new)
            .count();
        let skipped = in_common.saturating_sub(VIEW_WORDS_BEFORE);
        let excerpt = |words: &[String]| {
            let start = if skipped > 0 { "…" } else { "" };
            let end = if words.len() > skipped + VIEW_WORDS_SHOWN {
                "…"
            } else {
                ""
            };
            format!(
                "{start}{}{end}",
                words.iter().skip(skipped).take(VIEW_WORDS_SHOWN).join(" ")
            )
        };
        change.before = change.before.map(|_| excerpt(&before));
        change.after = change.after.map(|_| excerpt(&after));
    }
    change.detail()
}
