//! Columns from the schemas of the Glue Schema Registry.

use athena_agent_formats::Error;
use athena_agent_formats::registry::{avro_columns, json_schema_columns};
use athena_agent_model::Column;
use serde_json::{Value, json};

fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter();
    let fields = fields.map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

fn texts(columns: Result<Vec<Column>, Error>) -> Vec<String> {
    let text = |column: &Column| format!("{} {}", column.name, column.data_type);
    columns.unwrap().iter().map(text).collect()
}

#[test]
fn avro_types_become_those_of_hive() {
    let schema = record(
        "shop.Order",
        json!({
            "Id": "long",
            "note": ["null", "string"],
            "day": {"type": "int", "logicalType": "date"},
            "at": {"type": "long", "logicalType": "timestamp-millis"},
            "total": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
            "state": {"type": "enum", "name": "State", "symbols": ["NEW"]},
            "billing": record("Address", json!({"Zip": "int", "state": "State"})),
            "stops": {"type": "array", "items": "shop.Address"},
            "scores": {"type": "map", "values": "float"},
            "either": ["null", "int", "string"],
            "parent": ["null", "Order"],
            "other": "elsewhere.Address",
        }),
    );
    assert_eq!(
        texts(avro_columns("s", &schema.to_string())),
        [
            "id bigint",
            "note varchar",
            "day date",
            "at timestamp(3)",
            "total decimal(12,2)",
            "state varchar",
            "billing row(zip integer, state varchar)",
            "stops array(row(zip integer, state varchar))",
            "scores map(varchar, real)",
            "either row(tag tinyint, field0 integer, field1 varchar)",
            "parent unknown",
            "other unknown",
        ]
    );
}

#[test]
fn json_schemas_follow_references_and_combinations() {
    let schema = json!({
        "definitions": {
            "Base": {"properties": {"Id": {"type": "integer", "description": "The key"}}},
            "Address": {"type": "object", "properties": {"zip": {"type": ["string", "null"]}}},
        },
        "allOf": [{"$ref": "#/definitions/Base"}],
        "type": "object",
        "properties": {
            "id": {"minimum": 1},
            "price": {"type": "number"},
            "state": {"enum": ["new", null]},
            "home": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/Address"}]},
            "flags": {"type": "array", "items": {"type": "boolean"}},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
            "either": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
            "parent": {"$ref": "#"},
            "remote": {"$ref": "https://example.com/schema#/definitions/Address"},
        },
    });
    let columns = json_schema_columns("s", &schema.to_string());
    assert_eq!(
        columns.as_ref().unwrap()[0].comment.as_deref(),
        Some("The key")
    );
    assert_eq!(
        texts(columns),
        [
            "id bigint",
            "price double",
            "state varchar",
            "home row(zip varchar)",
            "flags array(boolean)",
            "labels map(varchar, varchar)",
            "either unknown",
            "parent unknown",
            "remote unknown",
        ]
    );
}

#[test]
fn a_short_schema_that_stands_for_a_huge_or_deep_one_is_refused() {
    for (types, uses_of_each) in [(30, 2), (200, 1)] {
        let mut avro = json!({"t0": record("T0", json!({"a": "int"}))});
        let mut definitions = json!({"0": {"type": "integer"}});
        for level in 1..types {
            let fields = |kind: Value| {
                Value::from_iter((0..uses_of_each).map(|n| (format!("f{n}"), kind.clone())))
            };
            let below = level - 1;
            avro[format!("t{level}")] =
                record(&format!("T{level}"), fields(json!(format!("T{below}"))));
            definitions[level.to_string()] =
                json!({"properties": fields(json!({"$ref": format!("#/$defs/{below}")}))});
        }
        let json = json!({"$defs": definitions, "$ref": format!("#/$defs/{}", types - 1)});
        for outcome in [
            avro_columns("s", &record("Root", avro).to_string()),
            json_schema_columns("s", &json.to_string()),
        ] {
            assert!(matches!(outcome, Err(Error::TooLarge { .. })), "{types}");
        }
    }
}

#[test]
fn what_is_no_record_is_refused_without_being_quoted() {
    for text in [
        "zq",
        "\"zq\"",
        "[]",
        r#"{"type": "record", "fields": [{"doc": "zq"}]}"#,
    ] {
        for outcome in [avro_columns("s", text), json_schema_columns("s", text)] {
            assert!(!outcome.unwrap_err().to_string().contains("zq"));
        }
    }
}

#[test]
fn any_mix_of_keywords_gives_columns_or_an_error() {
    const WORDS: [&str; 18] = [
        "type",
        "name",
        "fields",
        "items",
        "values",
        "record",
        "array",
        "map",
        "object",
        "null",
        "int",
        "properties",
        "$ref",
        "#",
        "#/items",
        "allOf",
        "oneOf",
        "namespace",
    ];
    fn value(random: &mut fastrand::Rng, depth: u32) -> Value {
        let word = |random: &mut fastrand::Rng| WORDS[random.usize(..WORDS.len())];
        match random.u32(..=depth.min(3)) {
            0 => json!(word(random)),
            1 => (0..2).map(|_| value(random, depth - 1)).collect(),
            _ => (0..5)
                .map(|_| (word(random), value(random, depth - 1)))
                .collect(),
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let inner = value(&mut random, 4);
        let avro = record("r", json!({"a": inner}));
        if let Ok(columns) = avro_columns("s", &avro.to_string()) {
            assert_eq!(columns.len(), 1);
        }
        let json = json!({"properties": {"a": inner}});
        assert_eq!(
            json_schema_columns("s", &json.to_string()).unwrap().len(),
            1
        );
    }
}
