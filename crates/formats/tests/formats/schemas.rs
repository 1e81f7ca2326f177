//! Column types, in the spelling of `information_schema`.

use athena_agent_formats::spark_columns;
use athena_agent_model::DataType;
use serde_json::json;

use crate::delta_writer::{TABLE, metadata, protocol};
use crate::iceberg_writer::{METADATA, table};
use crate::lake::Lake;

#[test]
fn spark_types_differ_between_hive_and_delta_only_in_timestamps() {
    let vector = json!({"type": "udt", "sqlType": {"type": "array", "elementType": "float"}});
    let map = json!({"type": "map", "keyType": "byte", "valueType": "short"});
    for (written, hive, delta) in [
        (
            json!("timestamp"),
            "timestamp(3)",
            Some("timestamp(3) with time zone"),
        ),
        (json!("timestamp_ntz"), "timestamp(3)", Some("timestamp(6)")),
        (json!("varchar(8)"), "varchar(8)", None),
        (json!("integer"), "integer", None),
        (
            json!("interval day to second"),
            "interval day to second",
            None,
        ),
        (vector, "array(real)", None),
        (map, "map(tinyint, smallint)", None),
    ] {
        let fields = json!([{"name": "a", "type": written}]);
        let columns = spark_columns(&json!({"fields": fields}).to_string()).unwrap();
        assert_eq!(columns[0].data_type.to_string(), hive);
        let mut lake = Lake::default();
        lake.commit(0, &[protocol(&[]), metadata(fields)]);
        let columns = lake.read(TABLE).unwrap().0.columns;
        assert_eq!(columns[0].data_type.to_string(), delta.unwrap_or(hive));
    }
}

#[test]
fn nested_fields_keep_their_comments() {
    let inner = json!({"id": 2, "name": "Key", "type": "fixed[4]", "doc": "Inner"});
    let list = json!({"type": "list", "element": {"type": "struct", "fields": [inner]}});
    let schema = json!({"fields": [{"id": 1, "name": "a", "type": list}]});
    let lake = table(&[], json!({"schemas": [schema]}));
    let data_type = &lake.read(METADATA).unwrap().0.columns[0].data_type;
    assert_eq!(data_type.to_string(), "array(row(key varbinary))");
    assert_eq!(data_type.fields()[0].comment.as_deref(), Some("Inner"));
}

#[test]
fn a_type_too_deep_costs_only_its_column() {
    for (depth, is_text) in [(127, false), (128, true), (100_000, true)] {
        let opening = r#"{"type":"array","elementType":"#.repeat(depth);
        let deep = format!(r#"{opening}"long"{}"#, "}".repeat(depth));
        let json =
            format!(r#"{{"fields":[{{"name":"a","type":{deep}}},{{"name":"B","type":"long"}}]}}"#);
        let columns = spark_columns(&json).unwrap();
        assert_eq!(
            matches!(columns[0].data_type, DataType::Unparsed(_)),
            is_text
        );
        assert_eq!(
            (&*columns[1].name, &columns[1].data_type),
            ("b", &DataType::scalar("bigint"))
        );
    }
}

#[test]
fn an_error_does_not_quote_the_schema() {
    let error = spark_columns(r#"{"fields":"hunter2"}"#).unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}
