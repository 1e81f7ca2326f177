//! A month of work at the shop, with two faults to find: a bill that doubled, and a stale dashboard.

use std::time::Duration;

use chrono::{DateTime, Datelike, Utc};
use serde_json::json;

use super::{Lake, Query, epoch, hive_table, items, merge, parquet_file, view};

const GIB: u64 = 1 << 30;
const LAKE: &str = "s3://example-shop-lake";
const ANALYST: &str = "AWSReservedSSO_Analyst_0a1b2c3d4e5f6a7b";
const DAYS: u64 = 30;
/// For this many days, a new dashboard has read all of `web.page_views` four times a day.
const DEAR_DAYS: u64 = 14;

const PAGE_VIEWS: DailyTable = DailyTable {
    name: ["web", "page_views"],
    columns: &[
        ("session_id", "string"),
        ("url", "string"),
        ("viewed_at", "timestamp"),
    ],
    days: 90,
    bytes_per_day: 7 * GIB,
};
const AD_CLICKS: DailyTable = DailyTable {
    name: ["web", "ad_clicks"],
    columns: &[
        ("session_id", "string"),
        ("campaign", "string"),
        ("cost", "double"),
    ],
    days: 40,
    bytes_per_day: 24 * GIB,
};
const PAYMENTS: DailyTable = DailyTable {
    name: ["billing", "payments"],
    columns: &[
        ("order_id", "bigint"),
        ("country", "string"),
        ("amount", "double"),
    ],
    days: 60,
    bytes_per_day: 3 * GIB,
};

const SESSIONS: Model = Model {
    name: "sessions",
    columns: &[
        ("session_id", "string"),
        ("pages", "bigint"),
        ("day", "string"),
    ],
    select: "select session_id, count(*) as pages, dt as day from web.page_views where dt >= '{month}' group by 1, 3",
    size_gib: 140,
    scanned_gib: 210,
};
const ATTRIBUTION: Model = Model {
    name: "attribution",
    columns: &[
        ("campaign", "string"),
        ("cost", "double"),
        ("pages", "bigint"),
    ],
    select: "select c.campaign, sum(c.cost) as cost, sum(s.pages) as pages from web.ad_clicks c \
             join mart.sessions s on s.session_id = c.session_id where c.dt >= '{month}' group by 1",
    size_gib: 2,
    scanned_gib: 860,
};
const REVENUE: Model = Model {
    name: "revenue_by_country",
    columns: &[
        ("day", "string"),
        ("country", "string"),
        ("revenue", "double"),
    ],
    select: "select day, country, sum(amount) as revenue from staging.payments where day >= '{month}' group by 1, 2",
    size_gib: 1,
    scanned_gib: 90,
};

/// A Hive table with one file in each day's partition.
struct DailyTable {
    name: [&'static str; 2],
    columns: &'static [(&'static str, &'static str)],
    days: u64,
    bytes_per_day: u64,
}

/// A table of `mart` that dbt writes once a day.
struct Model {
    name: &'static str,
    columns: &'static [(&'static str, &'static str)],
    select: &'static str,
    size_gib: u64,
    scanned_gib: u64,
}

impl Lake {
    /// [`Self::shop`], with the databases `web`, `billing`, `staging` and `mart`, and 30 days of queries.
    ///
    /// The Redash query 42 has doubled the bill for 14 days. The day's dbt run is about to start.
    /// `billing.refunds` has readable Parquet files with 1,284 rows, and no statistics.
    pub fn shop_with_a_month() -> Self {
        let mut lake = Self::shop();
        for table in [PAGE_VIEWS, AD_CLICKS, PAYMENTS] {
            lake.put_daily_table(&table);
        }
        for model in [SESSIONS, ATTRIBUTION, REVENUE] {
            let location = lake.put_plain_table(["mart", model.name], model.columns);
            lake.put_data_file(
                &format!("{location}/part-0"),
                model.size_gib * GIB,
                ago(hours(24)),
            );
        }
        let location = lake.put_plain_table(["web", "page_views_backup"], PAGE_VIEWS.columns);
        lake.put_data_file(
            &format!("{location}/part-0"),
            2100 * GIB,
            ago(hours(24 * 400)),
        );
        let location = lake.put_plain_table(["billing", "refunds"], &[("id", "bigint")]);
        for (part, rows) in [1000, 284].into_iter().enumerate() {
            lake.put_object(
                &format!("{location}/part-{part}"),
                parquet_file(rows),
                ago(hours(5)),
            );
        }

        let sql = "SELECT dt AS day, country, amount FROM billing.payments WHERE amount > 0";
        let columns = [
            ("day", "string"),
            ("country", "string"),
            ("amount", "double"),
        ];
        lake.put_table("staging", view("payments", "staging", sql, &columns));
        let sql = "SELECT day, country, revenue FROM mart.revenue_by_country";
        lake.put_table(
            "mart",
            view("finance_dashboard", "mart", sql, REVENUE.columns),
        );

        for days_ago in 0..=DAYS {
            for query in queries_of_day(days_ago) {
                lake.add_query(query);
            }
        }
        lake
    }

    /// Drops a column of [`Self::shop_with_a_month`], so that the day's run of a dbt model fails.
    pub fn drop_payments_country(&mut self) -> String {
        let [database, name] = PAYMENTS.name;
        let mut table = self.table(database, name).unwrap_or_default();
        let mut columns = items(&table["StorageDescriptor"]["Columns"]).to_vec();
        columns.retain(|column| column["Name"] != "country");
        let patch =
            json!({"UpdateTime": epoch(Utc::now()), "StorageDescriptor": {"Columns": columns}});
        merge(&mut table, patch);
        self.put_table(database, table);

        let alter = Query::new(
            "ALTER TABLE billing.payments REPLACE COLUMNS (order_id bigint, amount double)",
        );
        self.add_query(
            alter
                .role("billing-deploy", "migration")
                .age(Duration::ZERO),
        );
        let error = "INVALID_VIEW: Failed analyzing stored view 'awsdatacatalog.staging.payments': \
                     Column 'country' cannot be resolved";
        self.add_query(REVENUE.run(0).age(Duration::ZERO).scanned(0).error(error));
        "billing.payments lost its column country, and a dbt model then failed".into()
    }

    /// Returns its location.
    fn put_plain_table(&mut self, [database, name]: [&str; 2], columns: &[(&str, &str)]) -> String {
        let location = format!("{LAKE}/{database}/{name}");
        self.put_table(database, hive_table(name, &location, columns));
        location
    }

    fn put_daily_table(&mut self, daily: &DailyTable) {
        let [database, name] = daily.name;
        let location = format!("{LAKE}/{database}/{name}");
        let mut table = hive_table(name, &location, daily.columns);
        table["PartitionKeys"] = json!([{"Name": "dt", "Type": "string"}]);
        self.put_table(database, table.clone());
        for days_ago in 0..daily.days {
            let written = ago(hours(24 * days_ago + 3));
            let day = written.date_naive().to_string();
            let folder = format!("{location}/dt={day}");
            self.put_data_file(&format!("{folder}/part-0"), daily.bytes_per_day, written);
            let mut storage = table["StorageDescriptor"].clone();
            storage["Location"] = json!(folder);
            let partition = json!({"Values": [day], "CreationTime": epoch(written), "StorageDescriptor": storage});
            self.add_partition(database, name, partition);
        }
    }
}

impl Model {
    fn run(&self, days_ago: u64) -> Query {
        let name = self.name;
        let comment =
            format!(r#"{{"app": "dbt", "dbt_version": "1.10.4", "node_id": "model.shop.{name}"}}"#);
        let select = self.select.replace("{month}", &date(days_ago + 30));
        Query::new(format!(
            "-- /* {comment} */\ninsert into mart.{name} {select}"
        ))
        .workgroup("etl")
        .role("shop-etl", "dbt")
        .scanned(varied(self.scanned_gib, days_ago))
    }
}

/// The queries of the 24 hours that ended `days_ago`.
fn queries_of_day(days_ago: u64) -> Vec<Query> {
    let at = |hour: u64, query: Query| {
        let took = Duration::from_secs(2 + query.scanned / (8 * GIB));
        query
            .age(hours(24 * days_ago + hour) + Duration::from_mins(5))
            .took(took)
    };
    let is_working_time = |hour: &u64| {
        ago(hours(24 * days_ago + hour))
            .weekday()
            .number_from_monday()
            <= 5
    };
    let week = date(days_ago + 7);
    let mut queries = Vec::new();

    if days_ago > 0 {
        queries.extend([SESSIONS, ATTRIBUTION, REVENUE].map(|model| at(0, model.run(days_ago))));
    }
    let finance = redash(
        7,
        &format!(
            "SELECT country, sum(revenue) FROM mart.finance_dashboard WHERE day >= '{week}' GROUP BY 1"
        ),
    );
    queries.push(at(2, finance.scanned(GIB)));
    for hour in [3, 7, 11].into_iter().filter(is_working_time) {
        let campaigns = redash(
            18,
            &format!(
                "SELECT campaign, sum(cost) FROM web.ad_clicks WHERE dt >= '{week}' GROUP BY 1"
            ),
        );
        queries.push(at(hour, campaigns.scanned(varied(168, days_ago + hour))));
    }
    for hour in [4, 6, 9].into_iter().filter(is_working_time) {
        let sql = format!(
            "SELECT a.campaign, a.pages, avg(s.pages) FROM mart.attribution a, mart.sessions s WHERE s.day >= '{week}' GROUP BY 1, 2"
        );
        queries.push(at(
            hour,
            Query::new(sql)
                .role(ANALYST, "analyst@example.com")
                .scanned(varied(120, days_ago * hour)),
        ));
    }
    if days_ago.is_multiple_of(7) {
        queries.push(at(
            5,
            Query::new("SELECT count(id) FROM billing.refunds")
                .role(ANALYST, "finance@example.com")
                .scanned(200),
        ));
    }
    if days_ago < DEAR_DAYS {
        // Its filter is on a time that is not the partition column, so it prunes nothing.
        let sql = "SELECT url, count(*) FROM web.page_views WHERE viewed_at > now() - INTERVAL '1' DAY GROUP BY url";
        let whole_table = (PAGE_VIEWS.days - days_ago) * PAGE_VIEWS.bytes_per_day;
        queries.extend([1, 7, 13, 19].map(|hour| at(hour, redash(42, sql).scanned(whole_table))));
    }
    queries
}

fn redash(id: u32, sql: &str) -> Query {
    let comment = format!("Username: Scheduled, query_id: {id}, Queue: scheduled_queries");
    Query::new(format!("/* {comment} */ {sql}"))
        .workgroup("dashboards")
        .role("shop-dashboards", "redash")
}

/// Within a tenth of `gib`, and the same for the same `seed`.
fn varied(gib: u64, seed: u64) -> u64 {
    gib * GIB * fastrand::Rng::with_seed(seed).u64(90..=110) / 100
}

fn hours(count: u64) -> Duration {
    Duration::from_hours(count)
}

fn ago(age: Duration) -> DateTime<Utc> {
    Utc::now() - age
}

fn date(days_ago: u64) -> String {
    ago(hours(24 * days_ago)).date_naive().to_string()
}
