//! The reply to a request for table statistics, in the names that the vendor's agent uses.

use athena_agent_model::{
    MetricRow, MetricValue, Metrics, QueryRows, Scope, TableName, TaskOutput,
};

/// A row for each table. Its segment is the table's dotted name, unless `filter` names one table.
/// `context` is the task's own.
pub fn table_stats_output(
    filter: &Scope,
    stats: &[(TableName, Metrics)],
    context: Option<String>,
) -> TaskOutput {
    // A rule that leaves the catalog open can match a table in each of several.
    let is_one_table = stats.len() == 1
        && matches!(&filter.include[..], [rule] if rule.schema.exact().is_some() && rule.table.exact().is_some());
    let count = |count: Option<u64>| {
        let count = count.and_then(|count| count.try_into().ok());
        count.map_or(MetricValue::Null, MetricValue::Integer)
    };
    let row = |(name, metrics): &(TableName, Metrics)| {
        let values = [
            ("num_rows", count(metrics.row_count)),
            ("size_bytes", count(metrics.size_bytes)),
            (
                "last_loaded_at",
                metrics
                    .updated_at
                    .map_or(MetricValue::Null, MetricValue::Time),
            ),
        ];
        MetricRow {
            segment: (!is_one_table).then(|| name.to_string()),
            values: values.map(|(name, value)| (name.to_owned(), value)).into(),
        }
    };
    let rows = stats.iter().map(row).collect();
    TaskOutput::Metrics {
        results: vec![QueryRows { id: None, rows }],
        context,
    }
}
