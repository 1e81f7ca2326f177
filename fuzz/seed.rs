//! Fills `corpus/` from the data of the tests and the sandbox.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use apache_avro::{Reader, Writer};
use athena_agent_formats::iceberg;
use athena_agent_fuzz::lake::Lake;
use athena_agent_model::DataType;
use base64::prelude::*;
use serde_json::{Value, json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn main() {
    let glue = read_json("sandbox/data/glue.json");
    let hive = strings(&glue, "Type").into_iter().map(DataType::from_hive);
    save(
        "types",
        hive.flat_map(|kind| [kind.hive().to_string(), kind.to_string()])
            .collect(),
    );

    for target in ["redaction", "guard", "lineage"] {
        save(target, statements());
    }

    let mut icebergs = BTreeSet::new();
    let mut deltas = BTreeSet::new();
    let fixtures = read_json("formats/tests/fixtures/tables.json");
    for (objects, locations) in [
        (&fixtures["objects"], strings(&fixtures, "location")),
        (
            &read_json("sandbox/data/s3.json"),
            [strings(&glue, "metadata_location"), strings(&glue, "path")].concat(),
        ),
    ] {
        let lake = lake(objects);
        for location in locations {
            icebergs.extend(iceberg_seeds(lake.clone(), location).into_iter().flatten());
            deltas.extend(delta_seeds(&lake, location).into_iter().flatten());
        }
    }
    save("iceberg", icebergs);
    save("delta", deltas);
    save("footer", data_files());
}

fn data_files() -> BTreeSet<Vec<u8>> {
    let folder = Path::new(ROOT).join("../crates/formats/tests/fixtures/footers");
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().is_some_and(|suffix| suffix != "py"));
    files.map(|path| fs::read(path).unwrap()).collect()
}

fn statements() -> BTreeSet<String> {
    let cases = read_json("sql/tests/data/lineage.json");
    let kinds = read("sql/tests/data/athena-statements.sql");
    let labelled = read("sql/tests/data/flows.sql") + "\n" + &read("sql/tests/data/tables.sql");
    let labelled = (labelled.split("\n\n")).filter_map(|block| Some(block.split_once("\n-->")?.0));
    let all = kinds
        .split("\n-- next\n")
        .chain(labelled)
        .chain(strings(&cases, "sql"));
    all.map(str::to_owned).collect()
}

/// The metadata file alone, and the manifests under a tiny one, so that mutations land in them.
fn iceberg_seeds(mut lake: Lake, location: &str) -> Option<Vec<Vec<u8>>> {
    iceberg::Table::read(&lake, location, None).ok()?;
    let mut seeds = vec![take_opened(&lake).pack(location)];
    let metadata = serde_json::from_slice(&lake.files[location]).unwrap_or_default();
    for list in strings(&metadata, "manifest-list")
        .into_iter()
        .rev()
        .take(2)
    {
        let tiny = json!({
            "format-version": 2,
            "schema": {"fields": []},
            "current-snapshot-id": 1,
            "snapshots": [{"snapshot-id": 1, "timestamp-ms": 1, "manifest-list": list}],
        });
        lake.files.insert("tiny".into(), tiny.to_string().into());
        iceberg::Table::read(&lake, "tiny", None)
            .unwrap()
            .measure(&lake)
            .unwrap();
        let mut opened = take_opened(&lake);
        for body in opened.files.values_mut() {
            if let Some(plain) = uncompressed_avro(body) {
                *body = plain;
            }
        }
        seeds.push(opened.pack("tiny"));
    }
    Some(seeds)
}

/// The files that are read, and each checkpoint alone.
fn delta_seeds(lake: &Lake, location: &str) -> Option<Vec<Vec<u8>>> {
    let table = lake.read_delta(&Default::default(), location, None);
    let mut log = take_opened(lake);
    table.ok()?;
    let whole = log.pack(location);
    log.files.retain(|url, _| url.ends_with(".parquet"));
    Some(vec![whole, log.pack(location)])
}

/// The files that were opened since this was last asked.
fn take_opened(lake: &Lake) -> Lake {
    let opened = lake.opened.take();
    let mut kept = lake.clone();
    kept.files.retain(|url, _| opened.contains(url));
    kept
}

fn lake(objects: &Value) -> Lake {
    let mut lake = Lake::default();
    for object in objects.as_array().unwrap() {
        let text = |key: &str| object[key].as_str().unwrap_or_default();
        let body = BASE64_STANDARD.decode(text("body_base64")).unwrap();
        let url = format!("s3://{}/{}", text("bucket"), text("key"));
        lake.files.insert(url, body);
    }
    lake
}

/// A mutation of a compressed block would seldom get past the codec.
fn uncompressed_avro(body: &[u8]) -> Option<Vec<u8>> {
    let reader = Reader::new(body).ok()?;
    let schema = reader.writer_schema().clone();
    let mut writer = Writer::new(&schema, Vec::new()).ok()?;
    for record in reader {
        writer.append_value(record.ok()?).ok()?;
    }
    writer.into_inner().ok()
}

/// Every string under `key`, at any depth.
fn strings<'a>(json: &'a Value, key: &str) -> Vec<&'a str> {
    let members = json
        .as_object()
        .into_iter()
        .flat_map(|members| members.values());
    let children = members.chain(json.as_array().into_iter().flatten());
    let nested = children.flat_map(|child| strings(child, key));
    json[key].as_str().into_iter().chain(nested).collect()
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join("../crates").join(path)).unwrap()
}

fn read_json(path: &str) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

fn save(target: &str, seeds: BTreeSet<impl AsRef<[u8]>>) {
    let folder = Path::new(ROOT).join("corpus").join(target);
    fs::create_dir_all(&folder).unwrap();
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(format!("seed-{index}")), seed).unwrap();
    }
    println!("{target}: {} seeds", seeds.len());
}
