//! The rows of a finished query, a page at a time.

use athena_agent_model::QueryStatus;
use aws_sdk_athena::types::ResultSet;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use super::Value;
use crate::{Error, Execution, Operation, Prices, S3Url, Scraper, aws};

/// What a query took.
#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    /// Athena's id for it.
    pub id: String,
    /// How it ended, or `None` if it was told to stop and has not yet.
    pub status: Option<QueryStatus>,
    /// The bytes that it read.
    pub scanned_bytes: u64,
    /// Its price, or `None` where it is billed by DPU.
    pub cost_usd: Option<f64>,
    /// Whether an earlier result was returned.
    pub is_reused: bool,
}

impl Outcome {
    pub(super) fn of(query: &Execution, prices: &Prices) -> Self {
        Self {
            id: query.id.clone(),
            status: query.status,
            scanned_bytes: query.scanned_bytes,
            cost_usd: prices.of_query(query, true),
            is_reused: query.is_reused,
        }
    }
}

/// A column of a result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResultColumn {
    /// Its name or alias.
    pub name: String,
    /// Its type, as Athena names it in results: `varchar`, `float`, `array`.
    pub athena_type: String,
}

/// A finished query's rows. Dropping it deletes the result file, if the settings ask for that.
pub struct Results {
    /// What the query took.
    pub outcome: Outcome,
    /// Its columns.
    pub columns: Vec<ResultColumn>,
    first: Option<Vec<Vec<Value>>>,
    pages: BoxStream<'static, Result<Option<ResultSet>, Error>>,
    _file: ResultFile,
}

/// Deletes a result file when it is dropped.
struct ResultFile {
    scraper: Scraper,
    to_delete: Option<S3Url>,
}

impl Results {
    pub(super) async fn open(scraper: Scraper, query: Execution) -> Result<Self, Error> {
        let settings = scraper.settings();
        // A reused result's file belongs to the query that wrote it.
        let is_ours_to_delete = !settings.query.keep_results && query.is_own() && !query.is_reused;
        let to_delete = query
            .output_location
            .as_deref()
            .filter(|_| is_ours_to_delete)
            .and_then(S3Url::parse);
        let file = ResultFile {
            scraper: scraper.clone(),
            to_delete,
        };
        let outcome = Outcome::of(&query, &settings.prices);
        let mut pages = pages(scraper, query.id.clone());
        // The header is the first row, and pages without rows may come before it.
        let mut first = None;
        while let Some(page) = pages.try_next().await? {
            first = page.or(first);
            if first.as_ref().is_some_and(|page| !page.rows().is_empty()) {
                break;
            }
        }
        let described = first
            .as_ref()
            .and_then(ResultSet::result_set_metadata)
            .map(|set| set.column_info());
        let columns: Vec<_> = described
            .unwrap_or_default()
            .iter()
            .map(|column| ResultColumn {
                name: column.name.clone(),
                athena_type: column.r#type.to_lowercase(),
            })
            .collect();
        let has_header = query.statement_type.as_deref() == Some("DML")
            || query.substatement_type.as_deref() == Some("SHOW_FUNCTIONS");
        let first = Some(rows(first, &columns, usize::from(has_header)));
        Ok(Self {
            outcome,
            columns,
            first,
            pages,
            _file: file,
        })
    }

    /// The next page of rows, each as wide as [`Self::columns`].
    pub async fn next_page(&mut self) -> Result<Option<Vec<Vec<Value>>>, Error> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        Ok(self
            .pages
            .try_next()
            .await?
            .map(|page| rows(page, &self.columns, 0)))
    }

    /// The first `limit` rows that are left. No page beyond them is fetched.
    pub async fn collect(&mut self, limit: usize) -> Result<Vec<Vec<Value>>, Error> {
        let mut rows = Vec::new();
        while rows.len() < limit
            && let Some(page) = self.next_page().await?
        {
            rows.extend(page);
        }
        rows.truncate(limit);
        Ok(rows)
    }
}

fn pages(scraper: Scraper, id: String) -> BoxStream<'static, Result<Option<ResultSet>, Error>> {
    let object = format!("query {id}");
    let fetch = move |token: Option<String>| {
        let scraper = scraper.clone();
        let id = id.clone();
        async move {
            let size = scraper.settings().query.fetch_size.into();
            let request = scraper
                .0
                .athena
                .get_query_results()
                .query_execution_id(&id)
                .max_results(size);
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = scraper
                .0
                .caller
                .call(Operation::GetQueryResults, &format!("query {id}"), send)
                .await?;
            Ok((reply.result_set, reply.next_token))
        }
    };
    aws::pages(object, fetch).fuse().boxed()
}

fn rows(page: Option<ResultSet>, columns: &[ResultColumn], skip: usize) -> Vec<Vec<Value>> {
    let typed = |row: aws_sdk_athena::types::Row| {
        let mut cells: Vec<_> = row
            .data
            .into_iter()
            .flatten()
            .map(|cell| cell.var_char_value)
            .collect();
        // `DESCRIBE` packs a row into one cell.
        if let ([Some(packed)], 2..) = (cells.as_slice(), columns.len()) {
            cells = packed
                .splitn(columns.len(), '\t')
                .map(|cell| Some(cell.trim().to_owned()))
                .collect();
        }
        cells.resize(columns.len(), None);
        columns
            .iter()
            .zip(cells)
            .map(|(column, cell)| Value::read(&column.athena_type, cell))
            .collect()
    };
    page.and_then(|page| page.rows)
        .into_iter()
        .flatten()
        .skip(skip)
        .map(typed)
        .collect()
}

impl Drop for ResultFile {
    fn drop(&mut self) {
        let Some(file) = self.to_delete.take() else {
            return;
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let s3 = self.scraper.0.s3.clone();
        let delete = async move {
            for file in [file.join(".metadata"), file] {
                if let Err(error) = s3.delete(&file).await {
                    return tracing::warn!("a result file was not deleted: {error}");
                }
            }
        };
        self.scraper.0.shared.cleanup.spawn_on(delete, &runtime);
    }
}
