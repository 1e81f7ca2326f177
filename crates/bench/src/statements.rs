//! Query history as analysts, dashboards and pipelines make it.
//!
//! Tables and columns are drawn at random, so that hardly any statement has the pattern of a recent one.

use std::ops::Range;
use std::time::Duration;

use athena_agent_sandbox::{Lake, Query};
use fastrand::Rng;
use itertools::Itertools;

use crate::lakes::plain_table;

/// The same statements on every run.
pub struct Workload {
    random: Rng,
    tables: usize,
    workgroups: usize,
    recurring: u64,
}

impl Workload {
    /// Queries of the first so many plain tables.
    pub fn new(tables: usize, workgroups: usize) -> Self {
        Self {
            random: Rng::with_seed(1),
            tables,
            workgroups,
            recurring: 0,
        }
    }

    /// Makes nine in ten queries a run of one of so many statements, as schedules and dashboards do.
    pub fn recurring(self, recurring: u64) -> Self {
        Self { recurring, ..self }
    }

    /// Adds finished queries, spread evenly over these ages and the workgroups. One in 50 failed.
    pub fn submit(&mut self, lake: &mut Lake, queries: usize, ages: Range<Duration>) {
        let gap = (ages.end - ages.start).div_f64(queries as f64);
        for number in 0..queries {
            let mut query = Query::new(self.next_statement())
                .workgroup(&format!("team_{}", number % self.workgroups))
                .age(ages.end - gap.mul_f64(number as f64))
                .scanned(self.random.u64(..1 << 32));
            if self.random.u8(..50) == 0 {
                query = query.error("COLUMN_NOT_FOUND: line 1:8: Column cannot be resolved");
            }
            lake.add_query(query);
        }
    }

    fn next_statement(&mut self) -> String {
        if self.recurring == 0 || self.random.u8(..10) == 0 {
            return self.statement();
        }
        let random = Rng::with_seed(self.random.u64(..self.recurring));
        Self { random, ..*self }.statement()
    }

    fn statement(&mut self) -> String {
        let number = self.random.usize(..self.tables);
        // As in a pipeline, a table always has the same sources.
        let [table, left, right] = [0, 1, 2].map(|step| plain_table((number + step) % self.tables));
        let [id, other_id] = [0; 2].map(|kind| self.column(kind));
        let [text, time, amount, nested] = [1, 2, 3, 4].map(|kind| self.column(kind));
        let (value, day) = (self.random.u32(..1_000_000), self.random.u8(1..=28));
        let since = format!("TIMESTAMP '2025-06-{day:02} 00:00:00'");
        let width = self.random.usize(3..12);
        let chosen = self.random.choose_multiple(0..20, width);
        let columns = chosen.iter().map(|n| format!("col_{n}")).join(", ");
        match self.random.u8(..100) {
            0..25 => format!(
                "SELECT {columns} FROM {table} WHERE {id} = {value} AND {time} >= {since} ORDER BY {time} DESC LIMIT 100"
            ),
            25..55 => format!(
                "-- dashboard {value}
SELECT date_trunc('day', {time}) AS day, {text}, count(DISTINCT {id}) AS users, sum({amount}) AS total
FROM {table}
WHERE {time} BETWEEN {since} AND current_timestamp AND {text} IN ('web', 'ios', 'partner-{value}')
GROUP BY 1, 2 HAVING sum({amount}) > {day}.5 ORDER BY 1, total DESC"
            ),
            55..75 => format!(
                "WITH latest AS (
  SELECT {id} AS id, {amount} AS amount, row_number() OVER (PARTITION BY {id} ORDER BY {time} DESC) AS n
  FROM {left} WHERE {time} > {since}
)
SELECT t.{text}, t.{nested}.a, avg(l.amount) AS mean, count_if(r.{text} LIKE '%{value}%') AS hits
FROM {table} t
JOIN latest l ON l.id = t.{other_id} AND l.n = 1
LEFT JOIN {right} r ON r.{id} = t.{id}
GROUP BY 1, 2 ORDER BY mean DESC LIMIT 1000"
            ),
            75..87 => format!(
                "INSERT INTO {table} ({id}, {text}, {time}, {amount})
SELECT l.{id}, coalesce(lower(r.{text}), 'unknown'), max(l.{time}),
  sum(CASE WHEN r.{amount} > {value} THEN l.{amount} * 0.9 ELSE l.{amount} END)
FROM {left} l LEFT JOIN {right} r ON r.{other_id} = l.{id}
WHERE l.{time} >= {since} GROUP BY 1, 2"
            ),
            87..93 => format!(
                r#"/* {{"app": "dbt", "dbt_version": "1.9.0", "node_id": "model.lake.t_{number}"}} */
CREATE TABLE {table}__dbt_tmp WITH (format = 'PARQUET', external_location = 's3://lake/tmp/{value}/') AS
WITH source AS (SELECT * FROM {left} WHERE {time} >= {since}),
known AS (SELECT DISTINCT {other_id} AS id FROM {right})
SELECT {columns} FROM source WHERE {id} IN (SELECT id FROM known)"#
            ),
            93..97 => format!(
                "MERGE INTO {table} t USING (SELECT * FROM {left} WHERE {time} >= {since}) s ON t.{id} = s.{id}
WHEN MATCHED AND s.{text} = 'deleted' THEN DELETE
WHEN MATCHED THEN UPDATE SET {amount} = s.{amount}, {time} = s.{time}
WHEN NOT MATCHED THEN INSERT ({id}, {amount}, {time}) VALUES (s.{id}, s.{amount}, s.{time})"
            ),
            _ => format!("DESCRIBE {table}"),
        }
    }

    /// One of the four columns of a plain table that have the `kind`th of its five types.
    fn column(&mut self, kind: usize) -> String {
        format!("col_{}", kind + 5 * self.random.usize(..4))
    }
}
