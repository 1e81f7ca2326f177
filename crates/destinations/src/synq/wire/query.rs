//! A query log, as a request that holds only it.

use athena_agent_model::{Query, TableName};
use athena_agent_proto::ingest as proto;
use prost::Message;
use prost_types::{Struct, Value};

use super::{ATHENA, Form, Origin, fqn, timestamp, upload_id};

/// Each has a new `upload_id`, as the backend drops a request whose id it has seen.
pub(crate) fn envelope(connection_id: &str) -> Vec<u8> {
    proto::IngestQueryLogsRequest {
        connection_id: connection_id.to_owned(),
        upload_id: upload_id(),
        query_logs: Vec::new(),
    }
    .encode_to_vec()
}

pub(crate) fn encode(origin: &Origin, query: &Query, form: Form) -> Vec<u8> {
    proto::IngestQueryLogsRequest {
        query_logs: vec![query_log(origin, query, form)],
        ..Default::default()
    }
    .encode_to_vec()
}

pub(crate) fn query_log(origin: &Origin, query: &Query, form: Form) -> proto::QueryLog {
    let statement = &query.statement;
    let fqns = |tables: &[TableName]| tables.iter().map(|table| fqn(origin, table)).collect();
    let knows_tables = statement.has_complete_lineage
        || !statement.inputs.is_empty()
        || !statement.outputs.is_empty();
    let database = statement.default_database.as_ref();
    let obfuscation = match statement.is_redacted {
        true => proto::SqlObfuscationMode::RedactLiterals,
        false => proto::SqlObfuscationMode::None,
    };
    proto::QueryLog {
        // The backend's own tenancy ids, which it takes from the token.
        workspace: String::new(),
        integration_id: String::new(),
        connection_id: Some(origin.connection_id.clone()),
        query_id: query.id.clone(),
        created_at: Some(timestamp(query.finished_at)),
        started_at: Some(timestamp(query.started_at)),
        finished_at: Some(timestamp(query.finished_at)),
        sql: form.detail(|| query.sql.clone()),
        sql_hash: statement.sql_hash.clone(),
        normalized_query_hash: statement.normalized_hash.clone(),
        sql_dialect: ATHENA.to_owned(),
        query_type: statement.kind.clone(),
        status: query.status.label().to_owned(),
        dwh_context: Some(proto::QueryLogDwhContext {
            instance: Some(origin.instance.clone()),
            database: database.map(|name| origin.catalog_spelling(name.catalog()).to_owned()),
            schema: database.map(|name| name.database().to_owned()),
            warehouse: Some(query.workgroup.clone()),
            user: query.principal.user.clone(),
            role: query.principal.role.clone(),
            cluster: None,
        }),
        sql_obfuscation_mode: obfuscation.into(),
        has_complete_native_lineage: statement.has_complete_lineage,
        is_truncated: statement.is_truncated || form == Form::Bare,
        metadata: Some(metadata(query)),
        native_lineage: knows_tables.then(|| proto::QueryLogNativeLineage {
            input_tables: fqns(&statement.inputs),
            output_tables: fqns(&statement.outputs),
        }),
    }
}

/// The keys are those of `docs/history.md`. `exact_hash` must never be among them.
fn metadata(query: &Query) -> Struct {
    let details = &query.details;
    let error = details.error.as_ref();
    let client = query.statement.client.as_ref();
    let dbt = client.and_then(|client| client.dbt.as_ref());
    let numbers = [
        ("data_scanned_bytes", Some(query.scanned_bytes as f64)),
        ("estimated_cost_usd", query.cost_usd),
        ("dpu_count", details.dpu_count),
        (
            "error_category",
            error.and_then(|error| error.category).map(f64::from),
        ),
        (
            "error_type",
            error.and_then(|error| error.number).map(f64::from),
        ),
    ];
    let texts = [
        ("workgroup", Some(query.workgroup.as_str())),
        ("statement_type", details.statement_type.as_deref()),
        ("error_code", error.and_then(|error| error.name.as_deref())),
        (
            "lineage_precision",
            query.statement.precision.map(|precision| precision.label()),
        ),
        ("client", client.map(|client| client.name.label())),
        (
            "dashboard_id",
            client.and_then(|client| client.dashboard.as_deref()),
        ),
        ("dbt_node_id", dbt.and_then(|dbt| dbt.node_id.as_deref())),
        (
            "dbt_resource_type",
            dbt.and_then(|dbt| dbt.resource_type.as_deref()),
        ),
        ("dbt_version", dbt.and_then(|dbt| dbt.version.as_deref())),
    ];
    let flags = [
        ("reused_result", details.is_reused),
        ("agent_query", details.is_own),
    ];

    // A `Struct` is JSON, which has no NaN or infinity.
    let numbers = numbers.map(|(key, number)| {
        (
            key,
            number.filter(|number| number.is_finite()).map(Value::from),
        )
    });
    let timings = details
        .timings
        .named()
        .map(|(key, millis)| (key, Some(Value::from(millis as f64))));
    let texts = texts.map(|(key, text)| (key, text.map(Value::from)));
    let flags = flags.map(|(key, is_set)| (key, is_set.then(|| Value::from(true))));
    let fields = timings.chain(numbers).chain(texts).chain(flags);
    Struct {
        fields: fields
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect(),
    }
}
