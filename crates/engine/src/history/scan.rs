//! Reads one workgroup's history, a page at a time.

use std::collections::{BTreeMap, HashMap, HashSet};

use athena_agent_model::{Execution, HISTORY_KEPT, Time};
use athena_agent_store::{HistoryProgress, HistoryWindow, digest};
use chrono::TimeDelta;
use itertools::Itertools;

use super::prepare_search::PrepareSearch;
use super::process::{FinishedQuery, finished_at, store_page};
use super::{Pass, window};
use crate::source::{Executions, IdPage};
use crate::{Error, SourceError, SourceErrorKind};

const OPEN_IDS_PER_STEP: usize = 200;
/// The open ids are in the checkpoint. Past this many, a page that is wholly unanswered ends the scan.
const MAX_UNANSWERED: usize = 200;
/// An id that stays unanswered for longer may never be, and stops holding lineage back.
const MAX_WAIT_FOR_ANSWER: TimeDelta = TimeDelta::hours(1);

pub(super) struct Scan<'a> {
    pass: &'a Pass<'a>,
    workgroup: String,
    window: HistoryWindow,
    prepares: PrepareSearch<'a>,
    /// The number of cursors that earlier passes left. The one above them reads what is new.
    backlog_cursors: usize,
    pages: usize,
    /// The ids that Athena left unanswered in this pass.
    unanswered: usize,
    complete_until: Time,
}

impl<'a> Scan<'a> {
    pub fn new(pass: &'a Pass<'a>, workgroup: String, window: HistoryWindow) -> Self {
        Self {
            pass,
            prepares: PrepareSearch::new(pass, workgroup.clone()),
            workgroup,
            backlog_cursors: window.cursors.len().saturating_sub(1),
            window,
            pages: 0,
            unanswered: 0,
            complete_until: pass.collection.began,
        }
    }

    pub fn workgroup(&self) -> &str {
        &self.workgroup
    }

    pub fn has_begun(&self) -> bool {
        self.pages > 0
    }

    pub fn is_done(&self) -> bool {
        self.window.cursors.is_empty()
    }

    /// Once it is done, every query that ended before this time is stored.
    pub fn complete_until(&self) -> Time {
        self.complete_until
    }

    /// Orders the scans: new queries before a backlog, and then the one that has read the fewest pages.
    pub fn turn(&self) -> (bool, usize, String) {
        let is_in_backlog = self.window.cursors.len() <= self.backlog_cursors;
        (is_in_backlog, self.pages, self.workgroup.clone())
    }

    /// Reads one page. The first step also asks again for the queries that were open.
    pub async fn step(&mut self) -> Result<(), Error> {
        if !self.has_begun() {
            let open: Vec<_> = self.window.open.keys().cloned().collect();
            for ids in open.chunks(OPEN_IDS_PER_STEP) {
                let answer = self.executions(ids).await?;
                // An `EXECUTE` that an earlier process left open is searched for from the top.
                let floor = self.window.floor;
                self.prepares.settle(&answer.found, None, floor).await?;
                self.store(answer, None).await?;
            }
        }
        let page = self.next_page().await?;
        let gate = &self.pass.collection.connection.limits.history_pages;
        gate.run(self.read_page(page)).await?;
        self.pages += 1;
        Ok(())
    }

    async fn next_page(&mut self) -> Result<IdPage, SourceError> {
        let cursor = self.window.cursors.last();
        let token = cursor.and_then(|cursor| cursor.token.clone());
        if let Some(page) = self.prepares.move_to(token.clone()) {
            return Ok(page);
        }
        let is_resumed = token.is_some() && self.window.cursors.len() <= self.backlog_cursors;
        let source = self.pass.collection.source();
        match source.query_ids(&self.workgroup, token).await {
            Err(error) if error.kind == SourceErrorKind::Invalid && is_resumed => {
                window::restart(&mut self.window);
                self.prepares.move_to(None);
                source.query_ids(&self.workgroup, None).await
            }
            page => page,
        }
    }

    async fn read_page(&mut self, page: IdPage) -> Result<(), Error> {
        let collection = self.pass.collection;
        let page_digest = digest(&page.ids);
        if !self.has_begun() && self.window.first_page == Some(page_digest) {
            self.window.cursors.pop();
            return Ok(());
        }
        let ids = page.ids.clone();
        let find_stored = move |store: &athena_agent_store::Transaction<'_>| {
            ids.into_iter()
                .map(|id| Ok(store.query_start(&id)?.map(|at| (id, at))))
                .filter_map(Result::transpose)
                .collect()
        };
        let mut submitted: HashMap<String, Time> = collection.store.read(find_stored).await?;
        let is_new =
            |id: &&String| !submitted.contains_key(*id) && !self.window.open.contains_key(*id);
        let new: Vec<_> = page.ids.iter().filter(is_new).unique().cloned().collect();
        let answer = self.executions(&new).await?;
        if answer.found.is_empty() && !new.is_empty() && self.unanswered >= MAX_UNANSWERED {
            let object = format!("workgroup {}", self.workgroup);
            return Err(Error::Source(SourceError {
                kind: SourceErrorKind::Denied,
                message: format!(
                    "{object}: Athena answers for none of its queries, so its history is not read any further"
                ),
                object,
            }));
        }
        submitted.extend(
            answer
                .found
                .iter()
                .map(|query| (query.id.clone(), query.submitted_at)),
        );
        let times: Vec<_> = page
            .ids
            .iter()
            .filter_map(|id| submitted.get(id).copied())
            .collect();
        (self.prepares)
            .settle(&answer.found, Some(&page), self.window.floor)
            .await?;
        let complete = window::advance(&mut self.window, &times, page.next);
        if !self.has_begun() {
            let needed_one_page = self.window.cursors.len() == self.backlog_cursors;
            self.window.first_page = needed_one_page.then_some(page_digest);
        }
        self.store(answer, complete).await
    }

    /// Asks Athena for these queries. An id that its answer does not mention counts as unanswered.
    async fn executions(&self, ids: &[String]) -> Result<Executions, SourceError> {
        if ids.is_empty() {
            return Ok(Executions::default());
        }
        let source = self.pass.collection.source();
        let mut answer = source.executions(&self.workgroup, ids).await?;
        let found: HashSet<_> = answer.found.iter().map(|query| &query.id).collect();
        for id in ids.iter().filter(|id| !found.contains(id)) {
            let code = answer.unanswered.entry(id.clone());
            code.or_insert_with(|| "no answer".to_owned());
        }
        Ok(answer)
    }

    /// Stores the queries that are ready, and keeps the ids of the others.
    async fn store(
        &mut self,
        answer: Executions,
        complete: Option<std::ops::Range<Time>>,
    ) -> Result<(), Error> {
        let collection = self.pass.collection;
        let now = collection.now();
        let mut progress = HistoryProgress {
            workgroup: self.workgroup.clone(),
            complete,
            ..HistoryProgress::default()
        };
        self.report_unanswered(&answer.unanswered);
        let mut open: Vec<_> = answer.unanswered.into_keys().collect();
        let mut settled: Vec<_> = open
            .extract_if(.., |id| {
                self.window
                    .open
                    .get(id)
                    .is_some_and(|at| now - *at > HISTORY_KEPT)
            })
            .collect();
        let listed_at = |id: &String| self.window.open.get(id).copied().unwrap_or(now);
        if (open.iter()).any(|id| now - listed_at(id) < MAX_WAIT_FOR_ANSWER) {
            // Nothing says when an unanswered query ended.
            self.complete_until = Time::MIN_UTC;
        }
        let mut finished: Vec<Execution> = Vec::new();
        for query in answer.found {
            match query.status {
                _ if query.submitted_at < self.window.floor => settled.push(query.id),
                Some(_) => finished.push(query),
                None => open.push(query.id),
            }
        }
        let (mut ready, waiting) = self.pass.identities.attach(collection, finished).await;
        self.pass.statements.attach(collection, &mut ready).await?;
        for query in waiting {
            self.complete_until = self.complete_until.min(finished_at(&query));
            open.push(query.id);
        }
        settled.extend(
            ready
                .iter()
                .map(|query: &FinishedQuery| query.execution.id.clone()),
        );
        progress.closed = settled
            .into_iter()
            .filter(|id| self.window.open.remove(id).is_some())
            .collect();
        for id in open {
            if !self.window.open.contains_key(&id) {
                self.window.open.insert(id.clone(), now);
                progress.opened.push(id);
            }
        }

        // A cursor that has read nothing is not saved: the next pass starts its own.
        let mut window = self.window.clone();
        let frontier = window.frontier;
        window
            .cursors
            .pop_if(|cursor| cursor.newest.is_none() && cursor.until >= frontier);
        if store_page(collection, ready, window, progress).await? {
            (self.pass.on_stored)();
        }
        Ok(())
    }

    fn report_unanswered(&mut self, unanswered: &BTreeMap<String, String>) {
        if let Some(code) = unanswered.values().next().filter(|_| self.unanswered == 0) {
            self.pass.collection.counters.add_problem(&format!(
                "workgroup {}: Athena did not process some query ids ({code}), so they are asked for again in each cycle: \
                 if this lasts, check `athena:BatchGetQueryExecution`",
                self.workgroup
            ));
        }
        self.unanswered += unanswered.len();
    }
}
