//! The online shop of the demo: the capture in `data/`, and a morning's queries on it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::{Lake, Query, WorkGroup, epoch, items, text};

const MB: u64 = 1 << 20;
const GB: u64 = 1 << 30;

impl Lake {
    /// The shop's 22 tables and 5 views as real engines wrote them, and the last six hours of
    /// queries in the workgroups `primary`, `dashboards` and `etl`.
    pub fn shop() -> Self {
        let mut lake = Self::empty();
        let parse = |json| serde_json::from_str::<Value>(json).expect("the capture is JSON");
        for entry in items(&parse(include_str!("../../data/glue.json"))["databases"]) {
            let database = text(&entry["Database"]["Name"]);
            lake.put_database(entry["Database"].clone());
            for entry in items(&entry["Tables"]) {
                lake.put_table(database, entry["Table"].clone());
                for partition in items(&entry["Partitions"]) {
                    lake.add_partition(database, text(&entry["Table"]["Name"]), partition.clone());
                }
            }
        }
        for object in items(&parse(include_str!("../../data/s3.json"))) {
            let url = format!("s3://{}/{}", text(&object["bucket"]), text(&object["key"]));
            let seconds = object["last_modified"].as_i64().unwrap_or_default();
            let modified = DateTime::from_timestamp(seconds, 0).unwrap_or_default();
            let body = object["body_base64"].as_str();
            match body.and_then(|body| BASE64_STANDARD.decode(body).ok()) {
                Some(body) => lake.put_object(&url, body.into(), modified),
                None => lake.put_data_file(&url, object["size"].as_u64().unwrap_or(0), modified),
            }
        }
        lake.put_workgroup("dashboards", WorkGroup::Enforced);
        let dashboards =
            dashboards().map(|query| query.role("shop-dashboards", "i-0a1b2c3d4e5f60718"));
        let pipelines = pipelines().map(|query| query.role("shop-etl", "dbt"));
        let logins = ["analyst@example.com", "support@example.com"]
            .into_iter()
            .cycle();
        let by_hand = by_hand()
            .zip(logins)
            .map(|(query, login)| query.role("AWSReservedSSO_Analyst_0a1b2c3d4e5f6a7b", login));
        for query in dashboards.chain(pipelines).chain(by_hand) {
            lake.add_query(query);
        }
        lake
    }

    /// Moves [`Self::shop`] on a little, and describes each change in a line. Call it once.
    pub fn change_shop(&mut self) -> Vec<String> {
        let now = Utc::now();
        let clickstream = self.table("shop_raw", "clickstream").unwrap_or_default();
        let mut storage = clickstream["StorageDescriptor"].clone();
        let hour = "year=2026/month=01/day=01/hour=12";
        let location = format!("{}/{hour}", text(&storage["Location"]));
        self.put_data_file(&format!("{location}/events.parquet"), 1310, now);
        storage["Location"] = json!(location);
        let partition = json!({
            "Values": ["2026", "01", "01", "12"],
            "CreationTime": epoch(now),
            "StorageDescriptor": storage,
            "Parameters": {"numFiles": "1", "numRows": "402", "totalSize": "1310"},
        });
        self.add_partition("shop_raw", "clickstream", partition);
        self.append_iceberg("shop", "orders", 75, 4096, now);
        self.drop_table("shop", "wishlists");
        for query in self.history.unfinished() {
            query.finish("SUCCEEDED");
        }
        for query in [
            load_orders("2026-01-01"),
            revenue(7),
            Query::new("DROP TABLE shop.wishlists"),
        ] {
            self.add_query(query.age(Duration::from_secs(1)));
        }
        vec![
            format!("shop_raw.clickstream gained the partition {hour}, with 402 rows"),
            "shop.orders gained an Iceberg commit of 75 rows".into(),
            "shop.wishlists was dropped".into(),
            "The query that was still running finished".into(),
            "Three more queries ran".into(),
        ]
    }
}

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

fn revenue(days: u64) -> Query {
    let sql = format!(
        "SELECT day, orders, revenue, ad_cost FROM daily_revenue \
         WHERE day >= current_date - INTERVAL '{days}' DAY ORDER BY day"
    );
    let query = Query::new(sql)
        .workgroup("dashboards")
        .database("analytics");
    query.scanned(days * 210 * MB)
}

fn load_orders(day: &str) -> Query {
    let sql = format!(
        "INSERT INTO shop.orders (order_id, customer_id, ordered_at, postcode, status, total)\n\
         SELECT e.order_id, e.customer_id, CAST(e.export_date AS timestamp(6) with time zone), NULL, 'paid', e.total\n\
         FROM shop_raw.order_exports e WHERE e.export_date = DATE '{day}'"
    );
    Query::new(sql).workgroup("etl").scanned(640 * MB)
}

/// Three tiles that refresh every hour with other literals.
fn dashboards() -> impl Iterator<Item = Query> {
    let filters = [
        (7, "10115"),
        (30, "75011"),
        (7, "20095"),
        (90, "1012"),
        (14, "80331"),
        (30, "69002"),
    ];
    let refreshes = (0..).zip(filters).flat_map(|(hour, (days, postcode))| {
        let funnel = format!(
            "SELECT event, count(DISTINCT session_id) AS sessions FROM shop_raw.clickstream \
             WHERE year = '2026' AND month = '01' AND day = '01' AND hour <= '{:02}' GROUP BY event",
            11 - hour
        );
        let sellers = format!(
            "SELECT p.category, sum(i.quantity * i.unit_price) AS sales FROM shop.order_items i \
             JOIN shop.products p ON p.sku = i.sku JOIN shop.orders o ON o.order_id = i.order_id \
             WHERE o.postcode = '{postcode}' AND o.status = 'paid' GROUP BY 1 ORDER BY 2 DESC LIMIT 10"
        );
        let funnel = Query::new(funnel).scanned((48 - 4 * hour) * GB);
        let sellers = Query::new(sellers).scanned(3 * GB + hour * 170 * MB);
        [revenue(days), funnel, sellers].map(|tile| {
            let took = Duration::from_millis(900 + tile.scanned / (4 * MB));
            tile.workgroup("dashboards").age(minutes(12 + 60 * hour)).took(took)
        })
    });
    let reused = json!({"Statistics": {"ResultReuseInformation": {"ReusedPreviousResult": true}}});
    refreshes.chain([revenue(7).age(minutes(9)).scanned(0).with(reused)])
}

/// Two dbt-athena runs, and the loads around them.
fn pipelines() -> impl Iterator<Item = Query> {
    let run = |age: u64, day: &str| {
        let dbt = |model: &str, sql: &str| {
            let comment = format!(
                r#"{{"app": "dbt", "dbt_version": "1.10.4", "profile_name": "shop", "target_name": "prod", "node_id": "model.shop.{model}"}}"#
            );
            Query::new(format!("-- /* {comment} */\n{sql}")).database("shop")
        };
        let staging = r#""awsdatacatalog"."shop"."prices__dbt_tmp""#;
        let stage = format!(
            "create table {staging}\n\
             with (table_type = 'iceberg', is_external = false, location = 's3://example-shop-lake/tmp/prices/{day}')\n\
             as with feed as (select * from shop_raw.product_feed where currency = 'EUR')\n\
             select sku, price, cast(fetched_at as date) as valid_from from feed"
        );
        let publish = format!(
            "merge into \"awsdatacatalog\".\"shop\".\"prices\" as target using {staging} as src\n\
             on target.sku = src.sku\n\
             when matched then update set price = src.price, valid_from = src.valid_from\n\
             when not matched then insert (sku, price, valid_from) values (src.sku, src.price, src.valid_from)"
        );
        let subscribe = "insert into \"marketing-ops\".newsletter_subscribers (customer_id, email, language)\n\
             select customer_id, lower(email), 'en' from shop.customers where active and consents['newsletter']";
        let steps = [
            load_orders(day),
            dbt("prices", &stage).scanned(1200 * MB),
            dbt("prices", &publish).scanned(85 * MB),
            dbt("prices", "drop table if exists `shop`.`prices__dbt_tmp`"),
            dbt("newsletter_subscribers", subscribe).scanned(310 * MB),
        ];
        (0..).zip(steps).map(move |(step, query)| {
            let took = Duration::from_millis(700 + query.scanned / (32 << 10));
            query.workgroup("etl").age(minutes(age - step)).took(took)
        })
    };
    let products = Query::new(
        "CREATE TABLE shop.products WITH (table_type = 'ICEBERG', is_external = false, \
         location = 's3://example-shop-lake/shop/products') AS\n\
         SELECT sku, title AS name, attributes['category'] AS category, attributes['brand'] AS brand \
         FROM shop_raw.product_feed",
    );
    let optimize = Query::new("OPTIMIZE shop.order_items REWRITE DATA USING BIN_PACK");
    let upkeep = [
        products.age(minutes(350)).scanned(1100 * MB),
        optimize.age(minutes(200)).took(minutes(3)).scanned(19 * GB),
    ];
    let upkeep = upkeep.map(|query| query.workgroup("etl"));
    run(290, "2025-12-30")
        .chain(run(50, "2025-12-31"))
        .chain(upkeep)
}

/// What analysts and support typed, with the private literals that redaction exists for.
fn by_hand() -> impl Iterator<Item = Query> {
    let query = |age, sql: &str| Query::new(sql).database("shop").age(minutes(age));
    [
        query(310, "SHOW CREATE TABLE shop_raw.cdn_logs"),
        query(260, "SELECT customer_id, lifetime_value FROM customers WHERE email = 'customer-0417@example.com'")
            .scanned(42 * MB),
        query(215, "SELECT balance FROM gift_cards WHERE code = 'GIFT-7Q4M-92XA' -- refund ticket 58213")
            .scanned(3 * MB),
        query(170, "SELECT sum(CAST(email AS integer)) FROM customers")
            .scanned(12 * MB)
            .error("INVALID_CAST_ARGUMENT: Cannot cast 'customer-0001@example.com' to INT"),
        query(140, r#"SELECT order_id, total FROM orders WHERE postcode = "SW1A 2AA""#).error(
            "COLUMN_NOT_FOUND: line 1:53: Column 'sw1a 2aa' cannot be resolved or requester is not \
             authorized to access requested resources",
        ),
        query(95, "SELECT * FROM shop_raw.clickstream WHERE url LIKE '%reset_token=9f3b1c%'")
            .took(minutes(4))
            .scanned(410 * GB)
            .state("CANCELLED"),
        query(70, "SELECT country, avg(lifetime_value) FROM analytics.active_customers GROUP BY country")
            .scanned(96 * MB),
        query(35, "SELECT edge, status, sum(bytes_sent) FROM shop_raw.cdn_logs WHERE dt >= '2025-12-01' GROUP BY 1, 2")
            .took(Duration::from_secs(41))
            .scanned(130 * GB),
        query(
            6,
            "SELECT s.customer_id, count(*) AS views FROM shop_raw.clickstream c \
             JOIN shop_raw.sessions s ON s.session_id = c.session_id WHERE c.event = 'view' GROUP BY 1",
        )
        .scanned(220 * GB)
        .state("RUNNING"),
    ]
    .into_iter()
}
