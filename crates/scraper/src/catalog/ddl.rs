//! Renders the `CREATE TABLE` that Athena would accept for a table.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter, Write};

use athena_agent_formats::Layout;
use athena_agent_model::{Column, DataType, PartitionField, Transform, backquoted as quoted};
use itertools::Itertools;

use super::Entry;
use super::entry::Format;
use super::secrets::{masked, masked_in_ddl};
use crate::S3Url;

/// Prefixes of the parameters that engines keep for themselves. They are left out, as they would change the DDL with every load.
const ENGINE_PARAMETERS: [&str; 25] = [
    "EXTERNAL",
    "comment",
    "numRows",
    "numFiles",
    "numPartitions",
    "totalSize",
    "rawDataSize",
    "transient_lastDdlTime",
    "last_",
    "COLUMN_STATS",
    "STATS_GENERATED",
    "spark.sql.",
    "presto_",
    "trino_",
    "Crawler",
    "CRAWL_RUN_ID",
    "UPDATED_BY_",
    "recordCount",
    "sizeKey",
    "objectCount",
    "averageRecordSize",
    "metadata_location",
    "previous_metadata_location",
    "hive.sql.query",
    "impala.",
];

/// Iceberg's own names for the only properties that Athena's DDL takes.
const ICEBERG_PROPERTIES: [(&str, &str); 3] = [
    ("write.format.default", "format"),
    ("write.parquet.compression-codec", "write_compression"),
    (
        "history.expire.min-snapshots-to-keep",
        "vacuum_min_snapshots_to_keep",
    ),
];

/// `None` where too little is known to create the table again.
pub(super) fn create_table(
    entry: &Entry,
    layout: &Layout,
    is_from_own_metadata: bool,
) -> Option<String> {
    S3Url::parse(layout.location.as_deref().or(entry.location())?)?;
    let has_no_type = |column: &Column| matches!(column.data_type, DataType::Unparsed(_));
    let write = match entry.format() {
        Format::Delta => delta,
        _ if entry.address.is_none() || layout.columns.iter().any(has_no_type) => return None,
        // Glue does not know how an Iceberg table is partitioned.
        Format::Iceberg => is_from_own_metadata.then_some(iceberg)?,
        Format::Other => return None,
        _ => (layout.columns.len() > layout.partitioning.len()).then_some(hive)?,
    };
    let mut ddl = String::with_capacity(512 + 32 * layout.columns.len());
    write!(ddl, "{}", fmt::from_fn(|f| write(f, entry, layout))).ok()?;
    Some(ddl)
}

fn hive(f: &mut Formatter<'_>, entry: &Entry, layout: &Layout) -> fmt::Result {
    let first_key = layout
        .columns
        .len()
        .saturating_sub(layout.partitioning.len());
    let (columns, keys) = layout.columns.split_at(first_key);
    write!(
        f,
        "CREATE EXTERNAL TABLE {} {}",
        name(entry),
        column_list(columns)
    )?;
    clause(f, "COMMENT", layout.comment.as_deref())?;
    if !keys.is_empty() {
        write!(f, "\nPARTITIONED BY {}", column_list(keys))?;
    }
    let descriptor = entry.descriptor();
    if let Some(descriptor) = descriptor.filter(|_| !layout.clustering.is_empty()) {
        let columns = layout
            .clustering
            .iter()
            .map(|column| quoted(column))
            .format(", ");
        write!(
            f,
            "\nCLUSTERED BY ({columns}) INTO {} BUCKETS",
            descriptor.number_of_buckets()
        )?;
    }
    if let Some(serde) = entry
        .serde()
        .filter(|serde| serde.serialization_library().is_some())
    {
        clause(f, "ROW FORMAT SERDE", serde.serialization_library())?;
        properties(
            f,
            "WITH SERDEPROPERTIES",
            serde.parameters().into_iter().flatten(),
        )?;
    }
    if let Some((input, output)) =
        descriptor.and_then(|found| found.input_format().zip(found.output_format()))
    {
        clause(f, "STORED AS INPUTFORMAT", Some(input))?;
        clause(f, "OUTPUTFORMAT", Some(output))?;
    }
    location(f, entry, layout)?;
    let is_set_by_user = |key: &str| {
        !ENGINE_PARAMETERS
            .iter()
            .any(|prefix| key.starts_with(prefix))
    };
    properties(
        f,
        "TBLPROPERTIES",
        entry.parameters().filter(|(key, _)| is_set_by_user(key)),
    )
}

fn iceberg(f: &mut Formatter<'_>, entry: &Entry, layout: &Layout) -> fmt::Result {
    write!(
        f,
        "CREATE TABLE {} {}",
        name(entry),
        column_list(&layout.columns)
    )?;
    if !layout.partitioning.is_empty() {
        write!(
            f,
            "\nPARTITIONED BY ({})",
            layout.partitioning.iter().map(transform).format(", ")
        )?;
    }
    location(f, entry, layout)?;
    let known = ICEBERG_PROPERTIES
        .iter()
        .filter_map(|(iceberg, athena)| Some((*athena, layout.properties.get(*iceberg)?.as_str())));
    properties(f, "TBLPROPERTIES", known.chain([("table_type", "ICEBERG")]))
}

/// Athena reads a Delta table's columns from its log, and refuses DDL that states them.
fn delta(f: &mut Formatter<'_>, entry: &Entry, layout: &Layout) -> fmt::Result {
    write!(f, "CREATE EXTERNAL TABLE {}", name(entry))?;
    location(f, entry, layout)?;
    properties(f, "TBLPROPERTIES", [("table_type", "DELTA")].into_iter())
}

fn name(entry: &Entry) -> String {
    format!(
        "{}.{}",
        quoted(entry.name.database()),
        quoted(entry.name.table())
    )
}

fn column_list(columns: &[Column]) -> impl Display {
    fmt::from_fn(move |f| {
        for (index, column) in columns.iter().enumerate() {
            f.write_str(if index == 0 { "(\n  " } else { ",\n  " })?;
            quoted(&column.name).fmt(f)?;
            f.write_str(" ")?;
            column.data_type.hive().fmt(f)?;
            if let Some(comment) = &column.comment {
                f.write_str(" COMMENT ")?;
                literal(comment).fmt(f)?;
            }
        }
        f.write_str("\n)")
    })
}

/// Athena's DDL takes the size first, where Trino takes it last.
fn transform(field: &PartitionField) -> String {
    let column = field.column.split('.').map(quoted).join(".");
    match &field.transform {
        Transform::Identity => column,
        Transform::Unary(name) => format!("{name}({column})"),
        Transform::Sized(name, size) => format!("{name}({size}, {column})"),
    }
}

fn location(f: &mut Formatter<'_>, entry: &Entry, layout: &Layout) -> fmt::Result {
    let location = layout.location.as_deref().or(entry.location());
    clause(
        f,
        "LOCATION",
        location.map(|location| masked("", location)).as_deref(),
    )
}

fn clause(f: &mut Formatter<'_>, keyword: &str, text: Option<&str>) -> fmt::Result {
    text.map_or(Ok(()), |text| write!(f, "\n{keyword} {}", literal(text)))
}

fn properties<S: AsRef<str> + Ord>(
    f: &mut Formatter<'_>,
    keyword: &str,
    pairs: impl Iterator<Item = (S, S)>,
) -> fmt::Result {
    let sorted: BTreeMap<S, S> = pairs.collect();
    if sorted.is_empty() {
        return Ok(());
    }
    let lines = sorted.iter().format_with(",\n  ", |(key, value), line| {
        let value = masked_in_ddl(key.as_ref(), value.as_ref());
        line(&format_args!(
            "{} = {}",
            literal(key.as_ref()),
            literal(&value)
        ))
    });
    write!(f, "\n{keyword} (\n  {lines}\n)")
}

/// Hive escapes with a backslash, where Trino doubles the quote.
fn literal(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let needs_escape = |(_, c): &(usize, char)| matches!(c, '\'' | '\\') || c.is_control();
        f.write_str("'")?;
        let mut written = 0;
        for (at, c) in text.char_indices().filter(needs_escape) {
            f.write_str(&text[written..at])?;
            written = at + c.len_utf8();
            match c {
                '\'' | '\\' | '\n' | '\r' | '\t' => c.escape_default().fmt(f)?,
                _ => write!(f, "\\u{:04x}", u32::from(c))?,
            }
        }
        f.write_str(&text[written..])?;
        f.write_str("'")
    })
}
