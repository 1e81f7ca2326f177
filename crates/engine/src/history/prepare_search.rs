//! Searches a workgroup's history for the `PREPARE` before each `EXECUTE`.
//!
//! History is read newest first, so a `PREPARE` may lie on a later page, or have been stored by an
//! earlier pass. The store holds it only redacted, if at all, so it is read from Athena again. Only
//! consecutive pages that Athena answered in full are searched, so no gap can hide another `PREPARE`.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use athena_agent_model::{Execution, Time};
use chrono::TimeDelta;
use itertools::Itertools;
use tokio::time::{Instant, timeout_at};

use super::prepared::{MAX_CACHED_BYTES, MAX_PREPARE_AGE, Prepare, executed_name};
use super::{Pass, window};
use crate::SourceError;
use crate::source::IdPage;

const MAX_PAGES: usize = 10;
/// The search for one page's `EXECUTE`s reads no further after this long, so that the page is stored in time.
const SEARCH_TIMEOUT: Duration = Duration::from_mins(1);
/// The search goes this far past a `PREPARE`, for another of the same name that raced it.
const RACE_MARGIN: TimeDelta = TimeDelta::seconds(5);

/// The pages from the one that a scan is reading to as far as it has searched.
pub(super) struct PrepareSearch<'a> {
    pass: &'a Pass<'a>,
    workgroup: String,
    /// Where the first of `pages` starts. `None` is the top of the history.
    token: Option<String>,
    pages: VecDeque<SearchedPage>,
    /// From the page that the scan read last, since Athena may list a `PREPARE` above its `EXECUTE`.
    prepares_above: Vec<Prepare>,
}

struct SearchedPage {
    ids: IdPage,
    prepares: Vec<Prepare>,
    /// How far back it goes.
    reached: Option<Time>,
    /// Whether Athena left any of its ids unanswered.
    has_gap: bool,
}

impl<'a> PrepareSearch<'a> {
    pub fn new(pass: &'a Pass<'a>, workgroup: String) -> Self {
        Self {
            pass,
            workgroup,
            token: None,
            pages: VecDeque::new(),
            prepares_above: Vec::new(),
        }
    }

    /// Moves to the page that starts at `token`. Gives its ids if a search has listed them already.
    pub fn move_to(&mut self, token: Option<String>) -> Option<IdPage> {
        while self.token != token
            && let Some(passed) = self.pages.pop_front()
        {
            self.token = passed.ids.next;
        }
        self.token = token;
        self.pages.front().map(|page| page.ids.clone())
    }

    /// Settles what each `EXECUTE` among `queries` ran, as far as that is certain. They must lie on
    /// the present page or after it. `listed` is that page, if the caller has it.
    ///
    /// If it fails, the page is read again.
    pub async fn settle(
        &mut self,
        queries: &[Execution],
        listed: Option<&IdPage>,
        floor: Time,
    ) -> Result<(), SourceError> {
        let collection = self.pass.collection;
        let seen_prepares = &collection.connection.seen_prepares;
        let deadline = Instant::now() + SEARCH_TIMEOUT;
        for query in queries.iter().filter(|query| query.submitted_at >= floor) {
            let Some(name) = executed_name(query).filter(|_| !seen_prepares.has(query)) else {
                continue;
            };
            if self.pages.is_empty()
                && let Some(ids) = listed
            {
                self.add_page(ids.clone(), queries).await?;
            }
            let lower_name = name.to_lowercase();
            loop {
                let prepares = self.prepares_of(&lower_name);
                let times = prepares.iter().map(|prepare| prepare.submitted_at);
                let last = times.filter(|at| *at <= query.submitted_at).max();
                let earliest = query.submitted_at - MAX_PREPARE_AGE;
                if self.reaches(last.unwrap_or(earliest).max(earliest) - RACE_MARGIN) {
                    seen_prepares.pair(query, &prepares);
                    break;
                }
                // A statement that was made through Athena's API has no `PREPARE` to search for.
                if last.is_none()
                    && let Some(sql) = (self.pass.statements)
                        .unchanged_statement(collection, query, &name)
                        .await?
                {
                    seen_prepares.confirm(query, sql);
                    break;
                }
                let has_more = timeout_at(deadline, self.read_next_page()).await;
                if !has_more.unwrap_or(Ok(false))? {
                    break;
                }
            }
        }
        if listed.is_some() {
            self.prepares_above = queries.iter().filter_map(Prepare::of).collect();
        }
        Ok(())
    }

    fn pages_without_gap(&self) -> impl Iterator<Item = &SearchedPage> {
        self.pages.iter().take_while(|page| !page.has_gap)
    }

    fn prepares_of(&self, name: &str) -> Vec<&Prepare> {
        let searched = self.pages_without_gap().flat_map(|page| &page.prepares);
        let all = searched.chain(&self.prepares_above);
        all.filter(|prepare| prepare.name == name).collect()
    }

    /// Whether every query from the present page back to `time` has been seen.
    fn reaches(&self, time: Time) -> bool {
        self.pages_without_gap()
            .any(|page| page.ids.next.is_none() || page.reached.is_some_and(|at| at < time))
    }

    /// Tells whether the search may and can go further.
    async fn read_next_page(&mut self) -> Result<bool, SourceError> {
        let prepares = self.pages.iter().flat_map(|page| &page.prepares);
        let bytes: usize = prepares.map(|prepare| prepare.sql.len()).sum();
        let has_gap = self.pages.iter().any(|page| page.has_gap);
        if has_gap || self.pages.len() >= MAX_PAGES || bytes > MAX_CACHED_BYTES {
            return Ok(false);
        }
        let last_page = self.pages.back();
        let token = last_page.map_or(&self.token, |page| &page.ids.next).clone();
        let source = self.pass.collection.source();
        let outcome = match source.query_ids(&self.workgroup, token).await {
            Ok(ids) => self.add_page(ids, &[]).await,
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if error.is_transient() => Err(error),
            // The scan reports a lasting fault when it meets it itself.
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// Asks Athena for those of the page's queries that are not among the `known`.
    async fn add_page(&mut self, ids: IdPage, known: &[Execution]) -> Result<(), SourceError> {
        let known_ids: HashSet<_> = known.iter().map(|query| &query.id).collect();
        let others = ids.ids.iter().filter(|id| !known_ids.contains(id));
        let others: Vec<_> = others.unique().cloned().collect();
        let mut fetched = Vec::new();
        if !others.is_empty() {
            let source = self.pass.collection.source();
            fetched = source.executions(&self.workgroup, &others).await?.found;
        }
        let find = |id: &String| known.iter().chain(&fetched).find(|query| query.id == *id);
        let queries: Vec<_> = ids.ids.iter().filter_map(find).collect();
        let times: Vec<_> = queries.iter().map(|query| query.submitted_at).collect();
        self.pages.push_back(SearchedPage {
            has_gap: queries.len() < ids.ids.len(),
            prepares: queries.into_iter().filter_map(Prepare::of).collect(),
            reached: window::reached_by(&times),
            ids,
        });
        Ok(())
    }
}
