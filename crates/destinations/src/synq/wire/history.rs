//! A query log, as a request that holds only it.

use athena_agent_model::{Detail, QueryLog, TableName};
use athena_agent_proto::ingest as proto;
use prost::Message;
use prost_types::{Struct, Value};

use super::{ATHENA, Form, Origin, timestamp, upload_id};

/// Each has a new `upload_id`, as the backend drops a request whose id it has seen.
pub(crate) fn envelope(connection_id: &str) -> Vec<u8> {
    proto::IngestQueryLogsRequest {
        connection_id: connection_id.to_owned(),
        upload_id: upload_id(),
        query_logs: Vec::new(),
    }
    .encode_to_vec()
}

pub(crate) fn query_log(origin: &Origin, log: &QueryLog, form: Form) -> Vec<u8> {
    let fqns = |tables: &[TableName]| tables.iter().map(|table| origin.fqn(table)).collect();
    let knows_tables =
        log.has_complete_lineage || !log.inputs.is_empty() || !log.outputs.is_empty();
    let database = log.default_database.as_ref();
    let obfuscation = match log.is_redacted {
        true => proto::SqlObfuscationMode::RedactLiterals,
        false => proto::SqlObfuscationMode::None,
    };
    let log = proto::QueryLog {
        // The backend's own tenancy ids, which it takes from the token.
        workspace: String::new(),
        integration_id: String::new(),
        connection_id: Some(origin.connection_id.clone()),
        query_id: log.id.clone(),
        created_at: Some(timestamp(log.finished_at)),
        started_at: Some(timestamp(log.started_at)),
        finished_at: Some(timestamp(log.finished_at)),
        sql: form.detail(|| log.sql.clone()),
        sql_hash: log.sql_hash.clone(),
        normalized_query_hash: log.normalized_hash.clone(),
        sql_dialect: ATHENA.to_owned(),
        query_type: log.kind.clone(),
        status: log.status.label().to_owned(),
        dwh_context: Some(proto::QueryLogDwhContext {
            instance: Some(origin.instance.clone()),
            database: database.map(|name| origin.catalog(name.catalog()).to_owned()),
            schema: database.map(|name| name.database().to_owned()),
            warehouse: Some(log.workgroup.clone()),
            ..Default::default()
        }),
        sql_obfuscation_mode: obfuscation.into(),
        has_complete_native_lineage: log.has_complete_lineage,
        is_truncated: log.is_truncated || form == Form::Bare,
        metadata: Some(metadata(log)),
        native_lineage: knows_tables.then(|| proto::QueryLogNativeLineage {
            input_tables: fqns(&log.inputs),
            output_tables: fqns(&log.outputs),
        }),
    };
    proto::IngestQueryLogsRequest {
        query_logs: vec![log],
        ..Default::default()
    }
    .encode_to_vec()
}

fn metadata(log: &QueryLog) -> Struct {
    let fields = log.details.iter().filter_map(|(&key, detail)| {
        let value = match detail {
            Detail::Flag(flag) => Value::from(*flag),
            // A `Struct` is JSON, which has no NaN or infinity.
            Detail::Number(number) => number.is_finite().then_some(*number)?.into(),
            Detail::Text(text) => text.clone().into(),
        };
        Some((key.to_owned(), value))
    });
    Struct {
        fields: fields.collect(),
    }
}
