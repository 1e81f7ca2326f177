//! The kinds of answer that monitors need: a query's shape, its segments, and its numbers.

use athena_agent_model::{MetricRow, Segment};

use super::metric::{metric, whole_number};
use super::{Outcome, ResultColumn, Statement, Value};
use crate::{Error, ErrorKind, Scraper};

/// More than this cannot fit in a reply to the backend.
const MAX_RESULT_BYTES: usize = 8 << 20;
/// What each cell counts towards that limit, beside its text.
const BYTES_PER_CELL: usize = 8;

/// The rows of a monitor's query, up to its limit.
struct Rows {
    columns: Vec<ResultColumn>,
    rows: Vec<Vec<Value>>,
    outcome: Outcome,
}

impl Scraper {
    /// The names and types of a query's columns. No data is scanned.
    pub async fn shape(
        &self,
        statement: &Statement,
    ) -> Result<(Vec<ResultColumn>, Outcome), Error> {
        let mut empty = statement.clone();
        empty.sql = format!("SELECT * FROM (\n{}\n) LIMIT 0", statement.sql);
        let results = self.run(&empty).await?;
        Ok((results.columns, results.outcome))
    }

    /// The rows of a query with the columns `segment` and, maybe, `num_rows` or `count`.
    pub async fn segments(
        &self,
        statement: &Statement,
        limit: Option<usize>,
    ) -> Result<(Vec<Segment>, Outcome), Error> {
        let Rows {
            columns,
            rows,
            outcome,
        } = self.fresh_rows(statement, limit).await?;
        let position = |name: &str| {
            columns
                .iter()
                .position(|column| column.name.eq_ignore_ascii_case(name))
        };
        let Some(name) = position("segment") else {
            return Err(Error::new(
                ErrorKind::Invalid,
                format_args!("query {}", outcome.id),
                "it has no column `segment`: name one so",
            ));
        };
        let count = position("num_rows").or_else(|| position("count"));
        let segment = |row: Vec<Value>| Segment {
            name: label(&row[name]).unwrap_or_default(),
            count: count.and_then(|count| whole_number(&row[count])),
        };
        Ok((rows.into_iter().map(segment).collect(), outcome))
    }

    /// The rows of a query as numbers and times. A column named `segment…` gives the row's segment.
    pub async fn custom_metrics(
        &self,
        statement: &Statement,
        limit: Option<usize>,
    ) -> Result<(Vec<MetricRow>, Outcome), Error> {
        let Rows {
            columns,
            rows,
            outcome,
        } = self.fresh_rows(statement, limit).await?;
        let convert = |cells: Vec<Value>| {
            let mut row = MetricRow {
                segment: None,
                values: Vec::new(),
            };
            for (column, cell) in columns.iter().zip(&cells) {
                if column.name.to_lowercase().starts_with("segment") {
                    row.segment = row.segment.take().or_else(|| label(cell));
                } else {
                    row.values.push((column.name.clone(), metric(cell)));
                }
            }
            row
        };
        Ok((rows.into_iter().map(convert).collect(), outcome))
    }

    /// Never reuses an earlier result, because a monitor looks for new data.
    async fn fresh_rows(&self, statement: &Statement, limit: Option<usize>) -> Result<Rows, Error> {
        let mut statement = statement.clone();
        statement.may_reuse = false;
        let mut results = self.run(&statement).await?;
        let limit = limit.unwrap_or(usize::MAX);
        let mut rows = Vec::new();
        let mut bytes = 0;
        while rows.len() < limit
            && let Some(mut page) = results.next_page().await?
        {
            page.truncate(limit - rows.len());
            bytes += page
                .iter()
                .flatten()
                .map(|cell| BYTES_PER_CELL + cell.text().map_or(0, str::len))
                .sum::<usize>();
            if bytes > MAX_RESULT_BYTES {
                let cause =
                    "its result is too large for one message: aggregate further, or set a limit";
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format_args!("query {}", results.outcome.id),
                    cause,
                ));
            }
            rows.extend(page);
        }
        Ok(Rows {
            columns: results.columns,
            rows,
            outcome: results.outcome,
        })
    }
}

fn label(cell: &Value) -> Option<String> {
    (*cell != Value::Null).then(|| cell.to_string())
}
