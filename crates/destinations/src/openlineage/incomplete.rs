//! Remembers the writes whose events may lack something, to send them again once it is known.
//!
//! A write from a short-lived table gets its sources from the statement that made that table. That
//! statement can be stored later: history is read newest first, and a query can wait for CloudTrail.
//! A staging table with an ordinary name proves to be short-lived only when it is dropped, so any
//! recent write may still get other sources. And only the next listing tells a new table's location,
//! or columns that could not be looked up.
//!
//! The store has a note on each such write. The checkpoint has a copy of some, in case the store is lost.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{Lineage, Query, TableName, Time, Upstream};
use athena_agent_store::{Error, Transaction, Write, WriteEffect, digest};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

/// The checkpoint must stay small.
const MAX_COPIES: usize = 200;
/// The statement may never come, such as one from before the look-back.
const MAX_WAIT: TimeDelta = TimeDelta::days(1);
/// How many writes into a short-lived table are searched for the one that made it.
const MAX_WRITES_SEARCHED: usize = 100;

/// The checkpoint's copies of the notes that matter most, by query id.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct IncompleteWrites {
    incomplete_writes: BTreeMap<String, IncompleteWrite>,
}

/// The note on one write.
#[derive(Clone, Serialize, Deserialize)]
struct IncompleteWrite {
    /// When it was first met.
    since: Time,
    /// What its last event was known to lack.
    lacks: BTreeSet<Part>,
    /// The number of column flows from each table that it read or that an event named, by a digest
    /// of the table's name.
    #[serde(default)]
    flows: BTreeMap<i64, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Part {
    Sources,
    Columns,
    Definition,
}

/// The outcome of comparing each note with what the store knows now.
#[derive(Default)]
pub(super) struct Review {
    /// The writes to send again, oldest first.
    pub improved: Vec<Query>,
    pub updates: NoteUpdates,
}

/// The notes that change, by query id. `None` deletes one.
#[derive(Default)]
pub(super) struct NoteUpdates(Vec<(String, Option<IncompleteWrite>)>);

impl NoteUpdates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn save(&self, store: &mut Transaction<'_>, destination: &str) -> Result<(), Error> {
        let mut updates = self.0.iter();
        updates.try_for_each(|(id, note)| store.put_note(destination, id, note.as_ref()))
    }
}

impl IncompleteWrites {
    /// What the checkpoint keeps: nothing, while there is no such write.
    pub fn as_state(&self) -> Option<&Self> {
        (!self.incomplete_writes.is_empty()).then_some(self)
    }

    /// Notes those of `queries` that may be incomplete. Save the notes before their events are built.
    pub fn add(
        &mut self,
        store: &Transaction<'_>,
        destination: &str,
        queries: &[Query],
        now: Time,
    ) -> Result<NoteUpdates, Error> {
        let mut updates = Vec::new();
        for query in queries {
            let Some(write) = store.write_of(&query.id)? else {
                continue;
            };
            let Some(lacks) = missing_parts(store, &write)? else {
                continue;
            };
            let may_read_staging = !write.trace.upstreams.is_empty() && now - write.at <= MAX_WAIT;
            if lacks.is_empty() && !may_read_staging {
                continue;
            }
            let mut note = store
                .note(destination, &query.id)?
                .unwrap_or_else(|| IncompleteWrite::new(now));
            note.record(&write, lacks);
            self.copy(&query.id, &note);
            updates.push((query.id.clone(), Some(note)));
        }
        Ok(NoteUpdates(updates))
    }

    /// Finds the writes of which more is known now. Save its updates only once they have been sent.
    pub fn review(
        &mut self,
        store: &Transaction<'_>,
        destination: &str,
        now: Time,
    ) -> Result<Review, Error> {
        let mut review = Review::default();
        for (id, copy) in self.incomplete_writes.clone() {
            if store.note::<IncompleteWrite>(destination, &id)?.is_none() {
                self.review_write(store, id, copy, now, &mut review)?;
            }
        }
        let mut page = store.notes_by_id(destination, "")?;
        while let Some((last, _)) = page.last() {
            let next_page = store.notes_by_id(destination, last)?;
            for (id, note) in std::mem::replace(&mut page, next_page) {
                match note {
                    Some(note) => self.review_write(store, id, note, now, &mut review)?,
                    None => review.updates.0.push((id, None)),
                }
            }
        }
        review.improved.sort_by_key(|query| query.finished_at);
        Ok(review)
    }

    fn review_write(
        &mut self,
        store: &Transaction<'_>,
        id: String,
        mut note: IncompleteWrite,
        now: Time,
        review: &mut Review,
    ) -> Result<(), Error> {
        let mut is_improved = false;
        // A new store may know less of it, or not have read it yet.
        if let Some(write) = store.write_of(&id)?
            && let Some(lacks) = missing_parts(store, &write)?
            && note.is_improved_by(&write, &lacks)
            && let Some(query) = store.query(&id)?
        {
            review.improved.push(query);
            note.record(&write, lacks);
            is_improved = true;
        }
        if now - note.since > MAX_WAIT {
            self.incomplete_writes.remove(&id);
            review.updates.0.push((id, None));
        } else if is_improved {
            self.copy(&id, &note);
            review.updates.0.push((id, Some(note)));
        }
        Ok(())
    }

    /// If there is no room, the copy that goes is the oldest of those that lack least.
    fn copy(&mut self, id: &str, note: &IncompleteWrite) {
        let copies = &mut self.incomplete_writes;
        copies.insert(id.to_owned(), note.clone());
        if copies.len() > MAX_COPIES {
            let worth = |copy: &IncompleteWrite| {
                let lacks = |part| copy.lacks.contains(&part);
                (lacks(Part::Sources), lacks(Part::Columns), copy.since)
            };
            let least = copies.iter().min_by_key(|(_, copy)| worth(copy));
            let least = least.map(|(id, _)| id.clone()).unwrap_or_default();
            copies.remove(&least);
        }
    }
}

impl IncompleteWrite {
    fn new(since: Time) -> Self {
        Self {
            since,
            lacks: BTreeSet::new(),
            flows: BTreeMap::new(),
        }
    }

    /// Notes what an event that is built now says.
    fn record(&mut self, write: &Write, lacks: BTreeSet<Part>) {
        if lacks != self.lacks {
            self.flows.clear();
        }
        self.lacks = lacks;
        // The tables that it read count too, so that a staging table which is made again is no news.
        for upstream in write.trace.upstreams.iter().chain(sources_of(write)) {
            self.flows
                .insert(digest(&upstream.table), upstream.columns.len());
        }
    }

    fn is_improved_by(&self, write: &Write, lacks: &BTreeSet<Part>) -> bool {
        let is_news = |source: &Upstream| {
            Some(&source.columns.len()) > self.flows.get(&digest(&source.table))
        };
        let lacks_less = *lacks != self.lacks && lacks.is_subset(&self.lacks);
        lacks_less || sources_of(write).iter().any(is_news)
    }
}

fn sources_of(write: &Write) -> &[Upstream] {
    match &write.origins {
        Some(Lineage { upstreams, .. }) => upstreams,
        None => &[],
    }
}

/// What a write's event would lack. `None` if it is known not to go into a lasting table.
fn missing_parts(store: &Transaction<'_>, write: &Write) -> Result<Option<BTreeSet<Part>>, Error> {
    let Some(origins) = &write.origins else {
        return Ok(Some(
            [Part::Sources, Part::Columns, Part::Definition].into(),
        ));
    };
    if !write.is_lasting {
        return Ok(None);
    }
    let mut lacks = BTreeSet::new();
    for read in &write.trace.upstreams {
        let mut sources = origins.upstreams.iter();
        let is_source = sources.any(|source| source.table == read.table);
        if origins.upstreams.is_empty()
            || !is_source && !is_creation_known(store, &read.table, write.at)?
        {
            lacks.extend([Part::Sources, Part::Columns]);
        }
    }
    if write.trace.untraced.is_some() {
        lacks.insert(Part::Columns);
    }
    if store.is_view(&origins.downstream)?.is_none() {
        lacks.insert(Part::Definition);
    }
    Ok(Some(lacks))
}

/// Whether the store has traced the statement that made the table which had this name at `at`.
fn is_creation_known(store: &Transaction<'_>, table: &TableName, at: Time) -> Result<bool, Error> {
    let mut is_known = false;
    let mut searched = 0;
    store.each_write_into(table, Time::MIN_UTC..at, |write| {
        let effect = &write.trace.effect;
        is_known =
            matches!(effect, WriteEffect::Create | WriteEffect::Rename) && write.origins.is_some();
        searched += 1;
        matches!(effect, WriteEffect::Fill | WriteEffect::Alter) && searched < MAX_WRITES_SEARCHED
    })?;
    Ok(is_known)
}
