//! Finished queries, after redaction and scope.

use athena_agent_model::{Principal, Query, QueryDetails, QueryStatus, StatementSummary, Time};
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Row, params};

use crate::encoding::{Blob, Bytes, Millis, compress, digest, digest_bytes, encode};
use crate::retention::day_of;
use crate::{Error, Page, Revision, Transaction};

const RECORD: &str =
    "SELECT q.id, workgroup, started_at, finished_at, status, scanned_bytes, cost_usd, role, user,
                             sql, summary, details, exact_hash, revision
                      FROM queries q CROSS JOIN statements s ON s.id = q.statement";
const STATUSES: [QueryStatus; 3] = [
    QueryStatus::Success,
    QueryStatus::Failed,
    QueryStatus::Canceled,
];

/// Stands for a text with its [`StatementSummary`], which many runs share.
pub type StatementId = i64;

/// Which queries to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueryFilter {
    /// Those that finished at this time or later.
    pub since: Time,
    /// Those that finished before this time.
    pub until: Time,
}

/// As much of a query as it takes to add up costs. It is much quicker to read than a [`Query`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct QueryCost<'a> {
    /// When it ended.
    pub finished_at: Time,
    /// How it ended.
    pub status: QueryStatus,
    /// The bytes that it read.
    pub scanned_bytes: u64,
    /// What it cost.
    pub cost_usd: Option<f64>,
    /// Its statement.
    pub statement: StatementId,
    /// See [`QueryDetails::exact_hash`].
    pub exact_hash: Option<i64>,
    /// Who ran it, if that was asked for.
    pub runner: Option<QueryRunner<'a>>,
}

/// Who ran a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueryRunner<'a> {
    /// Its workgroup.
    pub workgroup: &'a str,
    /// The IAM role that ran it.
    pub role: Option<&'a str>,
    /// The person who ran it.
    pub user: Option<&'a str>,
}

pub(crate) struct Status(pub QueryStatus);

impl FromSql for Status {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let status = STATUSES.get(usize::from(u8::column_result(value)?));
        status.copied().map(Self).ok_or(FromSqlError::InvalidType)
    }
}

fn read_query(row: &Row<'_>) -> rusqlite::Result<Query> {
    Ok(Query {
        id: row.get(0)?,
        workgroup: row.get(1)?,
        started_at: row.get::<_, Millis>(2)?.0,
        finished_at: row.get::<_, Millis>(3)?.0,
        status: row.get::<_, Status>(4)?.0,
        scanned_bytes: row.get::<_, i64>(5)?.cast_unsigned(),
        cost_usd: row.get(6)?,
        principal: Principal {
            role: row.get(7)?,
            user: row.get(8)?,
        },
        sql: text(row.get(9)?),
        statement: row.get::<_, Blob<_>>(10)?.0,
        details: QueryDetails {
            exact_hash: row.get(12)?,
            ..row.get::<_, Blob<QueryDetails>>(11)?.0
        },
    })
}

fn digest_of_id(id: &str) -> i64 {
    digest(&("query", id))
}

fn text(bytes: Bytes) -> String {
    String::from_utf8(bytes.0).unwrap_or_default()
}

impl Transaction<'_> {
    /// Stores a query, unless one with its id is there. Tells whether it was new.
    pub fn add_query(&mut self, query: &Query) -> Result<bool, Error> {
        if self.query_start(&query.id)?.is_some() {
            return Ok(false);
        }
        let revision = self.next_revision()?;
        self.write_query("INSERT", revision, query)?;
        self.index_new_row(digest_of_id(&query.id));
        Ok(true)
    }

    /// Rewrites the query that has this revision.
    pub fn replace_query(&mut self, revision: Revision, query: &Query) -> Result<(), Error> {
        self.write_query("REPLACE", revision, query)
    }

    fn write_query(&mut self, verb: &str, revision: Revision, query: &Query) -> Result<(), Error> {
        let statement = self.put_statement(query)?;
        let details = QueryDetails {
            exact_hash: None,
            ..query.details.clone()
        };
        let values = params![
            revision,
            digest_of_id(&query.id),
            query.id,
            query.workgroup,
            Millis(query.started_at),
            Millis(query.finished_at),
            STATUSES
                .iter()
                .take_while(|status| **status != query.status)
                .count() as u8,
            query.scanned_bytes.cast_signed(),
            query.cost_usd,
            statement,
            query.details.exact_hash,
            query.principal.role,
            query.principal.user,
            Blob(details),
        ];
        let sql = format!(
            "{verb} INTO queries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)"
        );
        self.execute(&sql, values).map(drop)
    }

    fn put_statement(&mut self, query: &Query) -> Result<StatementId, Error> {
        let summary = encode(&query.statement);
        let digest = digest_bytes(&[b"statement", &summary, query.sql.as_bytes()]);
        let day = day_of(query.finished_at);
        if let Some(id) = self.use_shared_row("statements", digest, day)? {
            return Ok(id);
        }
        let values = (
            digest,
            day,
            compress(&summary),
            compress(query.sql.as_bytes()),
        );
        self.execute(
            "INSERT INTO statements VALUES (NULL, ?1, ?2, ?3, ?4)",
            values,
        )?;
        Ok(self.index_new_row(digest))
    }

    /// Deletes the query that has this revision. Call [`Self::remove_unused_statements`] afterwards.
    pub fn remove_query(&mut self, revision: Revision) -> Result<(), Error> {
        self.execute("DELETE FROM queries WHERE revision = ?1", [revision])
            .map(drop)
    }

    /// Deletes the texts that no query has any more.
    pub fn remove_unused_statements(&mut self) -> Result<(), Error> {
        self.execute(
            "DELETE FROM statements WHERE id NOT IN (SELECT statement FROM queries)",
            [],
        )
        .map(drop)
    }

    /// One query.
    pub fn query(&self, id: &str) -> Result<Option<Query>, Error> {
        let sql = format!("{RECORD} WHERE revision = ?1");
        let query = self.row_by_digest(&sql, digest_of_id(id), read_query)?;
        Ok(query.filter(|query| query.id == id))
    }

    /// When a stored query was submitted.
    pub fn query_start(&self, id: &str) -> Result<Option<Time>, Error> {
        let sql = "SELECT started_at, id FROM queries WHERE revision = ?1";
        let start = self.row_by_digest(sql, digest_of_id(id), |row| {
            let is_same = row.get_ref(1)?.as_str()? == id;
            Ok(is_same.then_some(row.get::<_, Millis>(0)?.0))
        })?;
        Ok(start.flatten())
    }

    /// The workgroups in which a stored query ended at just this time.
    pub fn workgroups_ending_at(&self, at: Time) -> Result<Vec<String>, Error> {
        let sql = "SELECT workgroup FROM queries WHERE finished_at = ?1";
        self.rows(sql, [Millis(at)], |row| row.get(0))
    }

    /// A page of the queries that were stored after `after`, and no later than `through`.
    pub fn queries_by_revision(
        &self,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Query>, Error> {
        let sql = format!("{RECORD} WHERE revision > ?1 AND revision <= ?2 ORDER BY revision");
        self.page(&sql, [after, through], |row| {
            Ok((row.get(13)?, read_query(row)?))
        })
    }

    /// The number of queries that were stored after `after`, and no later than `through`, up to `limit`.
    pub fn query_count(
        &self,
        after: Revision,
        through: Revision,
        limit: u32,
    ) -> Result<u32, Error> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM queries WHERE revision > ?1 AND revision <= ?2 LIMIT ?3)";
        Ok(self
            .value(sql, (after, through, limit))?
            .unwrap_or_default())
    }

    /// Gives `visit` each query, newest first, until it returns false.
    pub fn each_query(
        &self,
        filter: &QueryFilter,
        mut visit: impl FnMut(Query) -> bool,
    ) -> Result<(), Error> {
        let sql = format!(
            "{RECORD} WHERE finished_at >= ?1 AND finished_at < ?2 ORDER BY finished_at DESC"
        );
        self.each_row(&sql, [Millis(filter.since), Millis(filter.until)], |row| {
            Ok(visit(read_query(row)?))
        })
    }

    /// Gives `visit` the cost of each query, in no set order. It is quicker without `wants_runner`.
    pub fn each_query_cost(
        &self,
        filter: &QueryFilter,
        wants_runner: bool,
        mut visit: impl FnMut(QueryCost<'_>),
    ) -> Result<(), Error> {
        // Most questions span much of the history, and reading it straight through beats the index.
        let sql = "SELECT workgroup, finished_at, status, scanned_bytes, cost_usd, statement, exact_hash, role, user
                   FROM queries NOT INDEXED WHERE finished_at >= ?1 AND finished_at < ?2";
        self.each_row(sql, [Millis(filter.since), Millis(filter.until)], |row| {
            let runner = || -> rusqlite::Result<_> {
                Ok(QueryRunner {
                    workgroup: row.get_ref(0)?.as_str()?,
                    role: row.get_ref(7)?.as_str_or_null()?,
                    user: row.get_ref(8)?.as_str_or_null()?,
                })
            };
            visit(QueryCost {
                finished_at: row.get::<_, Millis>(1)?.0,
                status: row.get::<_, Status>(2)?.0,
                scanned_bytes: row.get::<_, i64>(3)?.cast_unsigned(),
                cost_usd: row.get(4)?,
                statement: row.get(5)?,
                exact_hash: row.get(6)?,
                runner: wants_runner.then(runner).transpose()?,
            });
            Ok(true)
        })
    }

    /// What a statement is, reads and writes.
    pub fn statement_summary(&self, id: StatementId) -> Result<StatementSummary, Error> {
        let summary =
            self.value::<Blob<_>>("SELECT summary FROM statements WHERE id = ?1", [id])?;
        Ok(summary.map(|summary| summary.0).unwrap_or_default())
    }

    /// A statement's text.
    pub fn statement_sql(&self, id: StatementId) -> Result<String, Error> {
        Ok(self
            .value("SELECT sql FROM statements WHERE id = ?1", [id])?
            .map(text)
            .unwrap_or_default())
    }
}
