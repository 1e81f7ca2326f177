//! Athena's query history, read within a share of the account's quota.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{PreparedStatement, Workgroup};
use aws_sdk_athena::operation::batch_get_query_execution::BatchGetQueryExecutionOutput;
use futures::stream::{BoxStream, StreamExt};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;

use crate::execution::{self, Engine};
use crate::{Error, ErrorKind, Execution, Operation, Scraper, aws};

const PAGE_SIZE: usize = 50;
/// Athena allows four batch reads for each listing, and a burst of two seconds' calls.
const BATCHES_PER_PAGE: f64 = 4.0;
const BURST_SECONDS: f64 = 2.0;
/// How often an id is asked for while Athena leaves it unprocessed.
const MAX_TRIES: u32 = 3;

/// One rate per account and region, however many connections read it.
#[derive(Default)]
pub struct Quotas {
    athena: Mutex<HashMap<String, Arc<Rates>>>,
    cloudtrail: Mutex<HashMap<String, LookupRate>>,
}

struct LookupRate {
    per_second: f64,
    limiter: Arc<DefaultDirectRateLimiter>,
}

struct Rates {
    pages_per_second: f64,
    list: DefaultDirectRateLimiter,
    batch: DefaultDirectRateLimiter,
    prepared: DefaultDirectRateLimiter,
}

impl Quotas {
    fn of(&self, instance: String, pages_per_second: f64) -> Arc<Rates> {
        let fresh = || {
            Arc::new(Rates {
                pages_per_second,
                list: limiter(pages_per_second),
                batch: limiter(pages_per_second * BATCHES_PER_PAGE),
                prepared: limiter(pages_per_second),
            })
        };
        let mut all = self.athena.lock();
        let rates = all.entry(instance).or_insert_with(fresh);
        if rates.pages_per_second != pages_per_second {
            *rates = fresh();
        }
        rates.clone()
    }

    /// CloudTrail allows two lookups a second, which all of an account's tools share, so there is no burst.
    pub(crate) fn of_lookups(
        &self,
        instance: String,
        per_second: f64,
    ) -> Arc<DefaultDirectRateLimiter> {
        let fresh = || LookupRate {
            per_second,
            limiter: Arc::new(RateLimiter::direct(steady_quota(per_second))),
        };
        let mut all = self.cloudtrail.lock();
        let rate = all.entry(instance).or_insert_with(fresh);
        if rate.per_second != per_second {
            *rate = fresh();
        }
        rate.limiter.clone()
    }
}

fn steady_quota(per_second: f64) -> Quota {
    let period = Duration::try_from_secs_f64(1.0 / per_second).ok();
    period
        .and_then(Quota::with_period)
        .unwrap_or(Quota::per_second(NonZeroU32::MIN))
}

fn limiter(per_second: f64) -> DefaultDirectRateLimiter {
    let burst = NonZeroU32::new((per_second * BURST_SECONDS) as u32).unwrap_or(NonZeroU32::MIN);
    RateLimiter::direct(steady_quota(per_second).allow_burst(burst))
}

/// Reads past queries.
#[derive(Clone)]
pub struct History {
    scraper: Scraper,
    rates: Arc<Rates>,
    /// The engine of each workgroup that has been listed or looked up.
    engines: Arc<Mutex<HashMap<String, Engine>>>,
}

/// Up to 50 ids, newest first.
pub struct IdPage {
    /// The ids.
    pub ids: Vec<String>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

/// What Athena said about some ids.
#[derive(Default)]
pub struct Batch {
    /// The queries, in the order of their ids.
    pub found: Vec<Execution>,
    /// The ids that it did not answer for, even when asked again.
    pub unanswered: Vec<String>,
    /// Athena's last error code for each of those ids, where it gave one.
    pub error_codes: BTreeMap<String, String>,
}

impl Scraper {
    /// The account's query history.
    pub async fn history(&self) -> Result<History, Error> {
        let rate = self.settings().history_pages_per_second;
        let rates = self.0.shared.quotas.of(self.instance().await?, rate);
        Ok(History {
            scraper: self.clone(),
            rates,
            engines: Arc::default(),
        })
    }
}

impl History {
    /// The workgroups that run SQL, disabled ones included.
    pub async fn workgroups(&self) -> Result<Vec<Workgroup>, Error> {
        let groups = self.scraper.list_workgroups().await?;
        let mut engines = self.engines.lock();
        let mut found = Vec::new();
        for group in groups {
            let engine = Engine::of(group.engine_version()).unwrap_or(Engine::Trino);
            let Some(name) = group.name else { continue };
            engines.insert(name.clone(), engine);
            if engine != Engine::Spark {
                found.push(Workgroup {
                    name,
                    uses_identity_center: group.identity_center_application_arn.is_some(),
                });
            }
        }
        Ok(found)
    }

    /// A workgroup's query ids, from the newest or from an earlier [`IdPage::next`].
    pub fn ids<'a>(
        &'a self,
        workgroup: &'a str,
        from: Option<String>,
    ) -> BoxStream<'a, Result<IdPage, Error>> {
        let inner = &self.scraper.0;
        let object = format!("workgroup {workgroup}");
        let name = object.clone();
        let fetch = move |token: Option<String>| {
            let object = object.clone();
            async move {
                let send = || {
                    let request = inner.athena.list_query_executions().work_group(workgroup);
                    request
                        .max_results(PAGE_SIZE as i32)
                        .set_next_token(token.clone())
                        .send()
                };
                let reply = inner
                    .caller
                    .call_at_rate(
                        Operation::ListQueryExecutions,
                        &object,
                        &self.rates.list,
                        send,
                    )
                    .await?;
                let next = reply.next_token.filter(|next| !next.is_empty());
                let ids = reply.query_execution_ids.unwrap_or_default();
                Ok((
                    IdPage {
                        ids,
                        next: next.clone(),
                    },
                    next,
                ))
            }
        };
        aws::pages_from(name, from, fetch).boxed()
    }

    /// The queries of one workgroup that have these ids.
    pub async fn executions(&self, workgroup: &str, ids: &[String]) -> Result<Batch, Error> {
        let mut found = HashMap::new();
        let mut error_codes = BTreeMap::new();
        for _ in 0..MAX_TRIES {
            let missing = ids.iter().filter(|id| !found.contains_key(*id));
            let missing: Vec<_> = missing.cloned().collect();
            for chunk in missing.chunks(PAGE_SIZE) {
                let reply = self.batch_get(workgroup, chunk).await?;
                let unprocessed = reply.unprocessed_query_execution_ids.into_iter().flatten();
                error_codes
                    .extend(unprocessed.filter_map(|id| id.query_execution_id.zip(id.error_code)));
                for query in reply.query_executions.into_iter().flatten() {
                    let engine = match Engine::of(query.engine_version()) {
                        Some(engine) => engine,
                        None => self.engine_of(workgroup).await?,
                    };
                    if let Some(mut query) = execution::read(query) {
                        workgroup.clone_into(&mut query.workgroup);
                        query.is_duckdb = engine == Engine::DuckDb;
                        found.insert(query.id.clone(), query);
                    }
                }
            }
        }
        let mut batch = Batch::default();
        for id in ids {
            if let Some(query) = found.remove(id) {
                batch.found.push(query);
            } else {
                batch.unanswered.push(id.clone());
                batch.error_codes.extend(error_codes.remove_entry(id));
            }
        }
        Ok(batch)
    }

    /// A workgroup's prepared statement as it is now, or `None` if it has none of this name.
    pub async fn prepared_statement(
        &self,
        workgroup: &str,
        name: &str,
    ) -> Result<Option<PreparedStatement>, Error> {
        let inner = &self.scraper.0;
        let object = format!("workgroup {workgroup}");
        let send = || {
            let request = inner.athena.get_prepared_statement();
            request.work_group(workgroup).statement_name(name).send()
        };
        let operation = Operation::GetPreparedStatement;
        let reply = (inner.caller).call_at_rate(operation, &object, &self.rates.prepared, send);
        let found = match reply.await {
            // A name that Athena does not accept is no statement's either.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => None,
            reply => reply?.prepared_statement,
        };
        Ok(found.and_then(|found| {
            Some(PreparedStatement {
                sql: found.query_statement?,
                modified_at: aws::time(found.last_modified_time?)?,
            })
        }))
    }

    async fn batch_get(
        &self,
        workgroup: &str,
        ids: &[String],
    ) -> Result<BatchGetQueryExecutionOutput, Error> {
        let inner = &self.scraper.0;
        let object = format!("workgroup {workgroup}");
        let send = || {
            let request = inner.athena.batch_get_query_execution();
            request.set_query_execution_ids(Some(ids.to_vec())).send()
        };
        inner
            .caller
            .call_at_rate(
                Operation::BatchGetQueryExecution,
                &object,
                &self.rates.batch,
                send,
            )
            .await
    }

    /// The engine of a workgroup, for a query that does not name its own. Where the workgroup
    /// cannot be looked up either, it is taken to have Athena's usual engine.
    async fn engine_of(&self, workgroup: &str) -> Result<Engine, Error> {
        if let Some(engine) = self.engines.lock().get(workgroup) {
            return Ok(*engine);
        }
        let engine = match self.scraper.workgroup_configuration(workgroup).await {
            Ok(config) => config.and_then(|config| Engine::of(config.engine_version())),
            Err(error) if error.kind().is_transient() => return Err(error),
            Err(_) => None,
        };
        let engine = engine.unwrap_or(Engine::Trino);
        self.engines.lock().insert(workgroup.to_owned(), engine);
        Ok(engine)
    }
}
