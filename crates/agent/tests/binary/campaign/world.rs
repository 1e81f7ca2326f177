//! A lake that keeps changing, and the record of what the backend must end up with.

use std::collections::BTreeSet;
use std::time::Duration;

use athena_agent_sandbox::{Lake, Query, hive_table, view};
use chrono::Utc;
use fastrand::Rng;
use serde_json::{Value, json};

/// In every literal, comment, error message, partition value and secret property.
pub const PLANTED: &str = "planted";
pub const PLANTED_NUMBER: &str = "7350918264";
/// The database that is out of scope.
pub const EXCLUDED: &str = "payroll";
pub const COLUMNS: [(&str, &str); 2] = [("id", "bigint"), ("note", "string")];

/// Writes read only these. They are never dropped and keep `id` and `note`, so that a write's edges
/// do not depend on when it is traced. `shifty` is a table at times, and a view at others.
const SOURCES: [&str; 5] = ["events", "ledger", "orders", "recent", "shifty"];
const DATABASES: [&str; 4] = ["core", "mart", "scratch_a", "scratch_b"];
/// These come and go, as tables of any format or as views.
const FLEETING: [&str; 3] = ["x", "y", "z"];
/// Enough for an object list of two requests.
const LARGE: usize = 1010;

pub struct World {
    rng: Rng,
    serial: u32,
    /// History runs fast, from hours ago, so that the agent's window has to move.
    age: Duration,
    running: Vec<String>,
    /// The ids of the queries in scope.
    pub queries: BTreeSet<String>,
    /// The tables that were there at the start, as `database.table`.
    pub first_tables: BTreeSet<String>,
    /// The names that were missing at some time, though they may be back.
    pub dropped: BTreeSet<String>,
}

impl World {
    pub fn new(lake: &mut Lake, rng: Rng, is_large: bool) -> Self {
        let mut world = Self {
            rng,
            serial: 0,
            age: Duration::from_hours(20),
            running: Vec::new(),
            queries: BTreeSet::new(),
            first_tables: SOURCES.map(|name| format!("core.{name}")).into(),
            dropped: BTreeSet::new(),
        };
        let mut orders = hive_table("orders", "s3://lake/core/orders/", &COLUMNS);
        orders["PartitionKeys"] = json!([{"Name": "customer", "Type": "string"}]);
        orders["Parameters"]["jdbc.password"] = json!(PLANTED);
        lake.put_table("core", orders);
        lake.append_iceberg("core", "events", 10, 100, Utc::now());
        lake.append_delta("core", "ledger", 10, 100, Utc::now());
        lake.put_table(
            "core",
            view("recent", "core", "SELECT id, note FROM events", &COLUMNS),
        );
        lake.put_table("core", bare_table("shifty"));
        lake.put_table(EXCLUDED, bare_table(PLANTED));
        for number in 0..if is_large { LARGE } else { 7 } {
            lake.put_table("mart", bare_table(&format!("t{number}")));
            world.first_tables.insert(format!("mart.t{number}"));
        }
        for _ in 0..24 {
            world.submit(lake);
        }
        world
    }

    pub fn change(&mut self, lake: &mut Lake) {
        self.serial += 1;
        let (rows, now) = (self.rng.u64(1..1000), Utc::now());
        let (database, name) = (self.pick(&DATABASES), self.pick(&FLEETING));
        match self.rng.u8(0..24) {
            0 => lake.append_iceberg("core", "events", rows, rows * 9, now),
            1 => lake.append_delta("core", "ledger", rows, rows * 9, now),
            2 => self.add_partition(lake, rows),
            3..7 => self.create(lake, database, name),
            7 | 8 => self.drop_table(lake, database, name),
            9 => {
                let database = self.pick(&DATABASES[2..]);
                for name in FLEETING {
                    self.drop_table(lake, database, name);
                }
                lake.drop_database(database);
            }
            10 => {
                let database = self.pick(&["mart", "late"]);
                lake.put_table(database, bare_table(&format!("kept_{}", self.serial)));
            }
            11 => {
                let added = format!("added_{}", self.serial);
                let columns = [COLUMNS[0], COLUMNS[1], (&added, "struct<a:int>")];
                let shifty = match self.rng.bool() {
                    true => hive_table("shifty", "", &columns),
                    false => view("shifty", "core", "SELECT id, note FROM orders", &COLUMNS),
                };
                lake.put_table("core", shifty);
            }
            12 | 13 if !self.running.is_empty() => {
                let id = self
                    .running
                    .swap_remove(self.rng.usize(..self.running.len()));
                lake.finish_query(&id, self.pick(&["SUCCEEDED", "FAILED", "CANCELLED"]));
            }
            _ => self.submit(lake),
        }
    }

    pub fn finish_queries(&mut self, lake: &mut Lake) {
        for id in self.running.drain(..) {
            lake.finish_query(&id, "SUCCEEDED");
        }
    }

    fn pick(&mut self, names: &[&'static str]) -> &'static str {
        names[self.rng.usize(..names.len())]
    }

    fn add_partition(&mut self, lake: &mut Lake, bytes: u64) {
        let value = format!("{PLANTED}-{}", self.rng.u8(..5));
        let folder = format!("s3://lake/core/orders/customer={value}/");
        lake.put_data_file(
            &format!("{folder}{}.parquet", self.serial),
            bytes,
            Utc::now(),
        );
        let partition = json!({"Values": [value], "StorageDescriptor": {"Location": folder}});
        lake.add_partition("core", "orders", partition);
    }

    /// Makes a table or view, in place of any that had the name and the location.
    fn create(&mut self, lake: &mut Lake, database: &str, name: &str) {
        self.drop_table(lake, database, name);
        let (rows, now, source) = (self.rng.u64(1..1000), Utc::now(), self.pick(&SOURCES));
        let commits = 0..self.rng.u8(1..4);
        let sql = format!("SELECT id, note FROM core.{source}");
        match self.rng.u8(0..8) {
            0 => commits.for_each(|_| lake.append_iceberg(database, name, rows, rows, now)),
            1 | 2 => commits.for_each(|_| lake.append_delta(database, name, rows, rows, now)),
            3 => {
                let folder = format!("s3://lake/{database}/{name}/");
                lake.put_data_file(&format!("{folder}0.parquet"), rows, now);
                lake.put_table(database, hive_table(name, &folder, &COLUMNS));
            }
            _ => lake.put_table(database, view(name, database, &sql, &COLUMNS)),
        }
    }

    fn drop_table(&mut self, lake: &mut Lake, database: &str, name: &str) {
        self.dropped.insert(format!("{database}.{name}"));
        lake.drop_table(database, name);
        for url in lake.object_urls(&format!("s3://lake/{database}/{name}/")) {
            lake.delete_object(&url);
        }
    }

    fn submit(&mut self, lake: &mut Lake) {
        self.serial += 1;
        let (serial, source, target) = (self.serial, self.pick(&SOURCES), self.rng.u8(..3));
        let filter = format!("WHERE note = '{PLANTED}-{serial}' AND id <> {PLANTED_NUMBER}");
        let select = format!("SELECT id, note FROM {source} {filter} -- {PLANTED}");
        let failing = |sql: String| {
            Query::new(sql).error(&format!(
                "INVALID_CAST_ARGUMENT: Cannot cast '{PLANTED}' to INT"
            ))
        };
        let kind = self.rng.u8(0..12);
        let query = match kind {
            0..3 => Query::new(format!("INSERT INTO mart.t{target} {select}")),
            3..6 => Query::new(format!("CREATE TABLE mart.made_{serial} AS {select}")),
            6 => failing(format!(
                "SELECT id FROM {source} WHERE note = \"{PLANTED} {serial}\""
            )),
            7 => failing(format!("SELECT id FROM \"{PLANTED}{serial}@example.com\"")),
            8 => failing(format!(
                "INSERT INTO mart.t0 SELECT 1, '{PLANTED} FROM {source}"
            )),
            9 => Query::new(format!("SELECT * FROM {EXCLUDED}.{PLANTED}")),
            _ => Query::new(select),
        };
        self.age -= Duration::from_secs(self.rng.u64(..300));
        let listed_late_by = Duration::from_secs(self.rng.u64(..60));
        // The third workgroup is made along the way.
        let workgroups = &["primary", "etl", "newcomers"][..if serial < 50 { 2 } else { 3 }];
        let query = query.database("core").workgroup(self.pick(workgroups));
        let query = query.age(self.age + listed_late_by);
        let is_running = kind < 6 && self.rng.u8(..3) == 0;
        let id = lake.add_query(if is_running {
            query.state("RUNNING")
        } else {
            query
        });
        self.running.extend(is_running.then(|| id.clone()));
        self.queries.extend((kind != 9).then_some(id));
    }
}

/// A table without files, which takes no call to measure.
pub fn bare_table(name: &str) -> Value {
    hive_table(name, "", &COLUMNS)
}
