//! The statements that let Athena read the archive.

use std::fmt::Write;

use athena_agent_model::backquoted;

/// No row is filed under an earlier day, since no release wrote an archive then.
const FIRST_DAY: &str = "2026-01-01";

type Columns = &'static [(&'static str, &'static str)];

const EVERY_ROW: Columns = &[
    ("version", "int"),
    ("connection", "string"),
    ("account", "string"),
    ("region", "string"),
    ("archived_at", "timestamp"),
    ("fingerprint", "string"),
];
const TABLE_NAME: Columns = &[
    ("catalog", "string"),
    ("database", "string"),
    ("table", "string"),
];
const TABLE_LIST: &str = "array<struct<`catalog`:string,`database`:string,`table`:string>>";
const TABLES: Columns = &[
    ("kind", "string"),
    ("comment", "string"),
    ("tags", "array<struct<`name`:string,`value`:string>>"),
    (
        "columns",
        "array<struct<`name`:string,`type`:string,`comment`:string,`tags`:array<struct<`name`:string,`value`:string>>>>",
    ),
    ("partitioned_by", "string"),
    ("clustered_by", "string"),
    ("sorted_by", "string"),
    ("sql", "string"),
    ("changed_at", "timestamp"),
];
const METRICS: Columns = &[
    ("row_count", "bigint"),
    ("size_bytes", "bigint"),
    ("file_count", "bigint"),
    ("updated_at", "timestamp"),
    ("row_count_reason", "string"),
    ("size_bytes_reason", "string"),
    ("updated_at_reason", "string"),
    ("changed_at", "timestamp"),
];
const LINEAGE: Columns = &[
    ("source", "string"),
    (
        "upstreams",
        "array<struct<`catalog`:string,`database`:string,`table`:string,`columns`:array<struct<`upstream`:string,`downstream`:string>>>>",
    ),
    ("changed_at", "timestamp"),
];
const CHANGES: Columns = &[
    ("at", "timestamp"),
    ("kind", "string"),
    ("column", "string"),
    ("before", "string"),
    ("after", "string"),
    (
        "affects",
        "array<struct<`catalog`:string,`database`:string,`table`:string,`columns`:array<string>>>",
    ),
];
const QUERIES: Columns = &[
    ("query_id", "string"),
    ("workgroup", "string"),
    ("started_at", "timestamp"),
    ("finished_at", "timestamp"),
    ("status", "string"),
    ("kind", "string"),
    ("sql", "string"),
    ("is_redacted", "boolean"),
    ("is_truncated", "boolean"),
    ("normalized_hash", "string"),
    ("inputs", TABLE_LIST),
    ("outputs", TABLE_LIST),
    ("has_complete_lineage", "boolean"),
    ("scanned_bytes", "bigint"),
    ("cost_usd", "double"),
    ("dpu_count", "double"),
    ("is_reused", "boolean"),
    ("total_ms", "bigint"),
    ("queue_ms", "bigint"),
    ("planning_ms", "bigint"),
    ("engine_ms", "bigint"),
    ("error_name", "string"),
    ("error_number", "int"),
    ("role", "string"),
    ("user", "string"),
    ("client", "string"),
    ("dashboard", "string"),
    ("dbt_node", "string"),
];
const KINDS: [(&str, &[Columns]); 5] = [
    ("tables", &[EVERY_ROW, TABLE_NAME, TABLES]),
    ("metrics", &[EVERY_ROW, TABLE_NAME, METRICS]),
    ("lineage", &[EVERY_ROW, TABLE_NAME, LINEAGE]),
    ("changes", &[EVERY_ROW, TABLE_NAME, CHANGES]),
    ("queries", &[EVERY_ROW, QUERIES]),
];

/// A `CREATE EXTERNAL TABLE` in `database` for each kind of row of the archive at `url`.
/// They use partition projection, so a new day needs no further statement.
pub fn ddl(url: &str, database: &str) -> String {
    let database = backquoted(database);
    let mut text = format!("CREATE DATABASE IF NOT EXISTS {database};\n");
    for (kind, columns) in KINDS {
        let columns: Vec<_> = (columns.iter().copied().flatten())
            .map(|(name, data_type)| format!("  `{name}` {data_type}"))
            .collect();
        let columns = columns.join(",\n");
        let folder = format!("{}/{kind}/", url.trim_end_matches('/'));
        let location = hive_string(&folder);
        // Without a template, Trino puts a second slash after the location and finds no file.
        let template = hive_string(&format!("{folder}day=${{day}}/"));
        // Writing to a string cannot fail.
        let _ = write!(
            text,
            "
CREATE EXTERNAL TABLE IF NOT EXISTS {database}.`{kind}` (
{columns}
)
PARTITIONED BY (`day` string)
ROW FORMAT SERDE 'org.openx.data.jsonserde.JsonSerDe'
LOCATION {location}
TBLPROPERTIES (
  'projection.enabled' = 'true',
  'projection.day.type' = 'date',
  'projection.day.format' = 'yyyy-MM-dd',
  'projection.day.range' = '{FIRST_DAY},NOW',
  'storage.location.template' = {template}
);
"
        );
    }
    text
}

/// Hive escapes with a backslash, and takes a doubled quote for two strings.
fn hive_string(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('\'', r"\'")
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    format!("'{escaped}'")
}
