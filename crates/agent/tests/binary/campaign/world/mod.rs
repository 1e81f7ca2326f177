//! An account that keeps changing, and that writes down the [`Truth`] of all it does.

mod counts;
mod last_changes;
mod queries;
mod tables;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use athena_agent_sandbox::{IcebergFile, Lake};
use fastrand::Rng;
use serde_json::Value;

use super::scenario::Scenario;
use super::truth::Truth;
pub use counts::COUNTED;
use counts::HiveFile;
pub use last_changes::Due;
use queries::{RunningQuery, Statement};
use tables::Format;
pub use tables::bare_table;

/// In every literal, comment, error message and secret property.
pub const PLANTED: &str = "planted";
pub const PLANTED_NUMBER: &str = "7350918264";
/// In every partition value, and so in the keys of data files.
pub const PLANTED_PARTITION: &str = "acme-holdings";
/// The database that is out of scope.
pub const EXCLUDED: &str = "payroll";
/// The database that Lake Formation hides at times.
pub const HIDDEN: &str = "vault";
/// The table in `core` whose files can never be read, in some scenarios.
pub const BROKEN: &str = "broken";
/// The partitioned Hive table.
pub const ORDERS: &str = "core.orders";
pub const COLUMNS: [(&str, &str); 2] = [("id", "bigint"), ("note", "string")];

/// The views and writes that come at random read only these, in `core`. They are never dropped, and always have `id` and
/// `note`. `mixed` is a table at times, and a view at others.
const SOURCES: [&str; 5] = ["events", "ledger", "orders", "recent", "mixed"];
const DATABASES: [&str; 4] = ["core", "mart", "scratch_a", "scratch_b"];
/// These come and go, as tables of any format or as views.
const RECREATED: [&str; 3] = ["x", "y", "z"];

/// How much of [`HIDDEN`] is left out of Glue's listings.
#[derive(Clone, Copy, PartialEq)]
pub enum Hidden {
    Database,
    Tables,
}

pub struct World {
    pub truth: Truth,
    /// Rows that each Delta commit claims beyond the truth, to show that the oracle notices.
    extra_delta_rows: u64,
    /// Whether a session's name may leave the agent. If not, it holds [`PLANTED`].
    shows_users: bool,
    has_started: bool,
    rng: Rng,
    serial: u32,
    /// History runs fast, from hours ago, so that the agent's window has to move.
    age: Duration,
    running: Vec<RunningQuery>,
    /// The statements of a job that are still to come.
    job: VecDeque<Statement>,
    /// The queries whose event CloudTrail does not have yet.
    late_events: Vec<String>,
    /// The Glue entries of [`HIDDEN`], while it is out of sight.
    hidden_tables: Vec<Value>,
    /// The files of the tables in [`counts`].
    hive_files: BTreeMap<&'static str, Vec<HiveFile>>,
    account_files: Vec<IcebergFile>,
}

impl World {
    pub fn new(lake: &mut Lake, rng: Rng, scenario: &Scenario) -> Self {
        let mut world = Self {
            truth: Truth::default(),
            extra_delta_rows: scenario.extra_delta_rows,
            shows_users: scenario.identity == "user",
            has_started: false,
            rng,
            serial: 0,
            age: Duration::from_hours(20),
            running: Vec::new(),
            job: VecDeque::new(),
            late_events: Vec::new(),
            hidden_tables: Vec::new(),
            hive_files: BTreeMap::new(),
            account_files: Vec::new(),
        };
        world.create_orders(lake);
        world.create_counted_tables(lake);
        world.append(lake, "core.events", Format::Iceberg, 10);
        world.append(lake, "core.ledger", Format::Delta, 10);
        world.put_view(lake, "core.recent", "core.events");
        world.put_bare(lake, "core.mixed", &[]);
        world.append(lake, &format!("{HIDDEN}.keys"), Format::Iceberg, 7);
        world.put_view(lake, &format!("{HIDDEN}.summary"), "core.ledger");
        lake.put_table(EXCLUDED, bare_table(PLANTED));
        if scenario.broken_table.is_some() {
            world.create_broken(lake);
        }
        for number in 0..if scenario.is_large { 300 } else { 7 } {
            world.put_bare(lake, &format!("mart.t{number}"), &[]);
        }
        world.prepare_last_changes(lake);
        for _ in 0..24 {
            world.submit_any(lake);
        }
        world.has_started = true;
        world
    }

    pub fn change(&mut self, lake: &mut Lake) {
        self.serial += 1;
        let rows = self.rng.u64(1..1000);
        let name = format!("{}.{}", self.pick(&DATABASES), self.pick(&RECREATED));
        match self.rng.u8(0..36) {
            0 => self.append(lake, "core.events", Format::Iceberg, rows),
            1 => self.append(lake, "core.ledger", Format::Delta, rows),
            2 => self.add_order_file(lake),
            3..7 => self.recreate(lake, &name),
            7 | 8 => self.drop_table(lake, &name),
            9 => {
                let database = self.pick(&DATABASES[2..]);
                for table in RECREATED {
                    self.drop_table(lake, &format!("{database}.{table}"));
                }
                lake.drop_database(database);
            }
            10 => {
                let name = format!("{}.kept_{}", self.pick(&["mart", "late"]), self.serial);
                self.put_bare(lake, &name, &[]);
            }
            11 if self.rng.bool() => self.put_view(lake, "core.mixed", ORDERS),
            11 => {
                let added = format!("added_{}", self.serial);
                self.put_bare(lake, "core.mixed", &[(added.as_str(), "struct<a:int>")]);
            }
            12 | 13 if !self.running.is_empty() => {
                let index = self.rng.usize(..self.running.len());
                let query = self.running.swap_remove(index);
                let state = self.pick(&["SUCCEEDED", "FAILED", "CANCELLED"]);
                self.finish(lake, query, state);
            }
            14 | 15 if !self.late_events.is_empty() => {
                let index = self.rng.usize(..self.late_events.len());
                lake.deliver_event(&self.late_events.swap_remove(index));
            }
            16..22 => self.continue_job(lake),
            22..28 => self.change_counted_table(lake),
            _ => self.submit_any(lake),
        }
    }

    /// Ends all that is under way, so that there is one right answer.
    pub fn settle(&mut self, lake: &mut Lake) {
        self.reveal_database(lake);
        self.analyze(lake);
        while !self.job.is_empty() {
            self.continue_job(lake);
        }
        for query in std::mem::take(&mut self.running) {
            self.finish(lake, query, "SUCCEEDED");
        }
        for id in self.late_events.drain(..) {
            lake.deliver_event(&id);
        }
    }

    pub fn has_late_events(&self) -> bool {
        !self.late_events.is_empty()
    }

    /// The tables still exist, so the caller must deny the calls that ask for them by name.
    pub fn hide_database(&mut self, lake: &mut Lake, hidden: Hidden) {
        for name in ["keys", "summary"] {
            self.hidden_tables.extend(lake.table(HIDDEN, name));
            lake.drop_table(HIDDEN, name);
        }
        if hidden == Hidden::Database {
            lake.drop_database(HIDDEN);
        }
    }

    pub fn reveal_database(&mut self, lake: &mut Lake) {
        for table in self.hidden_tables.drain(..) {
            lake.put_table(HIDDEN, table);
        }
    }

    fn recreate(&mut self, lake: &mut Lake, name: &str) {
        self.drop_table(lake, name);
        let format = match self.rng.u8(0..8) {
            0 => Format::Iceberg,
            1 | 2 => Format::Delta,
            3 => return self.append(lake, name, Format::Hive, 1),
            _ => {
                let source = self.pick(&SOURCES);
                return self.put_view(lake, name, &format!("core.{source}"));
            }
        };
        for _ in 0..self.rng.u8(1..4) {
            let rows = self.rng.u64(1..1000);
            self.append(lake, name, format, rows);
        }
    }

    fn pick(&mut self, names: &[&'static str]) -> &'static str {
        names[self.rng.usize(..names.len())]
    }
}
