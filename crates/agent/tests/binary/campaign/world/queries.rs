//! The queries that run in the account, and what each does to its tables.

use std::time::Duration;

use athena_agent_model::Time;
use athena_agent_sandbox::{Lake, Query};
use serde_json::Value;

use super::{EXCLUDED, PLANTED, PLANTED_NUMBER, SOURCES, World};
use crate::campaign::truth::{FinishedQuery, Flows, QueryFacts, Write};

/// Select lists that give `id` and `note`, each with the flows that it makes.
const SELECT_LISTS: [(&str, &[(&str, &str)]); 3] = [
    ("id, note", &[("id", "id"), ("note", "note")]),
    (
        "length(note) AS id, CAST(id AS varchar) AS note",
        &[("note", "id"), ("id", "note")],
    ),
    ("id, 'planted' AS note", &[("id", "id")]),
];
/// Its queries are seconds old, so that the agent waits for their CloudTrail events.
const LIVE_WORKGROUP: &str = "live";
const JOB_WORKGROUPS: [&str; 2] = ["etl", LIVE_WORKGROUP];

/// One statement, with what it does if it succeeds.
#[derive(Default)]
pub struct Statement {
    sql: String,
    creates: Option<String>,
    drops: Option<String>,
    write: Option<Write>,
    staging_write: Option<Write>,
    is_out_of_scope: bool,
    /// Set where each run of a job uses the same one.
    workgroup: Option<&'static str>,
}

pub struct RunningQuery {
    id: String,
    statement: Statement,
    record: FinishedQuery,
}

impl Statement {
    fn new(sql: String) -> Self {
        Self {
            sql,
            ..Self::default()
        }
    }
}

/// A `SELECT`, and where its columns come from.
struct Select {
    sql: String,
    source: String,
    flows: Flows,
}

impl Select {
    fn write_into(&self, target: &str) -> Write {
        Write {
            target: target.to_owned(),
            upstreams: [(self.source.clone(), self.flows.clone())].into(),
        }
    }
}

impl World {
    pub(super) fn submit_any(&mut self, lake: &mut Lake) {
        self.serial += 1;
        let serial = self.serial;
        let source = self.pick(&SOURCES);
        let select = self.select(source);
        let kind = self.rng.u8(0..12);
        let statement = match kind {
            0..3 => insert(&self.any_target(), &select),
            3..6 => {
                let target = format!("mart.made_{serial}");
                Statement {
                    write: Some(select.write_into(&target)),
                    ..create_as(&target, &select)
                }
            }
            6 => Statement::new(format!(
                "SELECT id FROM {source} WHERE note = \"{PLANTED} {serial}\""
            )),
            7 => Statement::new(format!("SELECT id FROM \"{PLANTED}{serial}@example.com\"")),
            8 => Statement::new(format!(
                "INSERT INTO mart.t0 SELECT 1, '{PLANTED} FROM {source}"
            )),
            9 => Statement {
                is_out_of_scope: true,
                ..Statement::new(format!("SELECT * FROM {EXCLUDED}.{PLANTED}"))
            },
            _ => Statement::new(select.sql),
        };
        // Further workgroups are made along the way.
        let workgroups = ["primary", "etl", "newcomers", LIVE_WORKGROUP];
        let workgroup = self.pick(&workgroups[..if serial < 60 { 2 } else { 4 }]);
        let state = match kind {
            0..6 if self.rng.u8(..3) == 0 => "RUNNING",
            6..9 => "FAILED",
            _ => "SUCCEEDED",
        };
        self.submit(lake, statement, workgroup, state);
    }

    /// Fills the target's `id` and `note` from two columns of the source, and gives the query's id.
    pub(super) fn copy_columns(
        &mut self,
        lake: &mut Lake,
        target: &str,
        source: &str,
        [id, note]: [&str; 2],
    ) -> String {
        let select = Select {
            sql: format!("SELECT {id}, CAST({note} AS varchar) FROM {source}"),
            source: source.to_owned(),
            flows: flows_of(&[(id, "id"), (note, "note")]),
        };
        self.submit(lake, insert(target, &select), "etl", "SUCCEEDED")
    }

    /// Runs the next statement of a job that fills a table through a short-lived one.
    pub(super) fn continue_job(&mut self, lake: &mut Lake) {
        if self.job.is_empty() {
            self.plan_job();
        }
        let statement = self.job.pop_front().unwrap();
        let workgroup = self.pick(&JOB_WORKGROUPS);
        let workgroup = statement.workgroup.unwrap_or(workgroup);
        // Athena's times have milliseconds, and are all that tells the statements' order.
        std::thread::sleep(Duration::from_millis(3));
        self.submit(lake, statement, workgroup, "SUCCEEDED");
    }

    fn plan_job(&mut self) {
        let target = self.any_target();
        let source = self.pick(&SOURCES);
        let select = self.select(source);
        let (copy, has_telling_name) = match self.rng.u8(..3) {
            0 => (format!("{target}__dbt_tmp"), true),
            1 => (format!("mart.temp_table_{:032x}", self.rng.u128(..)), true),
            _ => (format!("mart.staging_{}", self.serial), false),
        };
        let from_copy = Select {
            sql: format!("SELECT * FROM {copy}"),
            source: copy.clone(),
            flows: flows_of(&[("id", "id"), ("note", "note")]),
        };
        let create = Statement {
            workgroup: (copy.ends_with("__dbt_tmp"))
                .then(|| JOB_WORKGROUPS[usize::from(target != "mart.t0")]),
            staging_write: (!has_telling_name).then(|| select.write_into(&copy)),
            ..create_as(&copy, &select)
        };
        let fill = Statement {
            write: Some(select.write_into(&target)),
            staging_write: (!has_telling_name).then(|| from_copy.write_into(&target)),
            ..insert(&target, &from_copy)
        };
        let drop = Statement {
            drops: Some(copy.clone()),
            ..Statement::new(format!("DROP TABLE {copy}"))
        };
        self.job.extend([create, fill, drop]);
    }

    fn any_target(&mut self) -> String {
        format!("mart.t{}", self.rng.u8(..3))
    }

    fn select(&mut self, source: &str) -> Select {
        let (list, flows) = self.rng.choice(SELECT_LISTS).unwrap();
        let serial = self.serial;
        let filter = format!("note = '{PLANTED}-{serial}' AND id <> {PLANTED_NUMBER}");
        Select {
            sql: format!("SELECT {list} FROM {source} WHERE {filter} -- {PLANTED}"),
            source: format!("core.{source}"),
            flows: flows_of(flows),
        }
    }

    fn submit(
        &mut self,
        lake: &mut Lake,
        statement: Statement,
        workgroup: &str,
        state: &'static str,
    ) -> String {
        self.age -= Duration::from_secs(self.rng.u64(..300));
        let is_live = workgroup == LIVE_WORKGROUP;
        let listed_late_by = Duration::from_secs(self.rng.u64(..60));
        let age = listed_late_by + if is_live { Duration::ZERO } else { self.age };
        let is_event_late = is_live && self.rng.bool();
        let role = self.pick(&["loader", "analyst"]);
        let person = if self.shows_users { "person" } else { PLANTED };
        let user = format!("{person}{}@example.com", self.rng.u8(..3));
        let magnitude = self.rng.u32(..42);
        let scanned_bytes = self.rng.u64(..1 << magnitude);
        let mut query = Query::new(&statement.sql)
            .database("core")
            .workgroup(workgroup)
            .age(age)
            .scanned(scanned_bytes)
            .role(role, &user)
            .event_delay((!is_event_late).then_some(Duration::ZERO));
        if state == "FAILED" {
            query = query.error(&format!(
                "INVALID_CAST_ARGUMENT: Cannot cast '{PLANTED}' to INT"
            ));
        }
        let id = lake.add_query(query.state("RUNNING"));
        self.late_events.extend(is_event_late.then(|| id.clone()));
        let record = FinishedQuery {
            facts: QueryFacts {
                workgroup: workgroup.to_owned(),
                scanned_bytes,
                ..QueryFacts::default()
            },
            role: role.to_owned(),
            user,
            write: statement.write.clone(),
            staging_write: statement.staging_write.clone(),
        };
        let query = RunningQuery {
            id: id.clone(),
            statement,
            record,
        };
        match state {
            "RUNNING" => self.running.push(query),
            _ => self.finish(lake, query, state),
        }
        id
    }

    /// A query ends now, however long ago it began, since this is when its tables change.
    pub(super) fn finish(&mut self, lake: &mut Lake, query: RunningQuery, state: &'static str) {
        let RunningQuery {
            id,
            statement,
            mut record,
        } = query;
        if state == "SUCCEEDED" {
            if let Some(name) = &statement.creates {
                self.put_bare(lake, name, &[]);
            }
            if let Some(name) = &statement.drops {
                self.drop_table(lake, name);
            }
        }
        lake.finish_query(&id, state);
        let times = lake.query(&id).unwrap()["Status"].take();
        let facts = &mut record.facts;
        facts.started_at = time_of(&times["SubmissionDateTime"]);
        facts.finished_at = time_of(&times["CompletionDateTime"]);
        let status = match state {
            "SUCCEEDED" => "SUCCESS",
            "CANCELLED" => "CANCELED",
            same => same,
        };
        facts.status = status.to_owned();
        let is_free = state == "FAILED" || statement.drops.is_some() || facts.scanned_bytes == 0;
        facts.cost_usd = Some(if is_free {
            0.0
        } else {
            price(facts.scanned_bytes)
        });
        if !statement.is_out_of_scope {
            self.truth.queries.insert(id, record);
        }
    }
}

/// Athena bills $5 a TB, by the MB, and for at least 10 MB.
fn price(scanned_bytes: u64) -> f64 {
    let megabytes = scanned_bytes.div_ceil(1 << 20).max(10);
    megabytes as f64 * 5.0 / f64::from(1 << 20)
}

fn time_of(epoch_seconds: &Value) -> Time {
    let millis = (epoch_seconds.as_f64().unwrap() * 1000.0).round();
    Time::from_timestamp_millis(millis as i64).unwrap()
}

fn flows_of(pairs: &[(&str, &str)]) -> Flows {
    let owned = |(from, to): &(&str, &str)| ((*from).to_owned(), (*to).to_owned());
    pairs.iter().map(owned).collect()
}

fn insert(target: &str, select: &Select) -> Statement {
    Statement {
        write: Some(select.write_into(target)),
        ..Statement::new(format!("INSERT INTO {target} {}", select.sql))
    }
}

fn create_as(table: &str, select: &Select) -> Statement {
    Statement {
        creates: Some(table.to_owned()),
        ..Statement::new(format!("CREATE TABLE {table} AS {}", select.sql))
    }
}
