//! The contents of a simulated AWS account.

mod avro;
mod caller;
mod catalog;
mod data_files;
mod delta;
mod history;
mod iceberg;
mod month;
mod objects;
mod registry;
mod shapes;
mod shop;

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::RangeInclusive,
};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

pub use self::{
    catalog::Catalog,
    data_files::{orc_file, parquet_file},
    history::{Query, WorkGroup},
    iceberg::IcebergFile,
    objects::StorageClass,
    shapes::{hive_table, view},
};
pub(crate) use self::{
    catalog::Database,
    history::{History, Listing},
    objects::{Bucket, Object},
};

/// Glue's catalogs, S3's objects and Athena's history. Glue's entries are JSON in the shapes of its API.
#[derive(Clone)]
pub struct Lake {
    /// `123456789012` unless changed.
    pub account_id: String,
    /// `eu-west-1` unless changed.
    pub region: String,
    pub(crate) own: Catalog,
    /// By Glue catalog id.
    pub(crate) glue_catalogs: BTreeMap<String, Catalog>,
    /// By Athena's name for them.
    pub(crate) data_catalogs: BTreeMap<String, DataCatalog>,
    /// By `bucket/key`.
    pub(crate) objects: BTreeMap<String, Object>,
    pub(crate) buckets: BTreeMap<String, Bucket>,
    pub(crate) history: History,
    /// The versions of each registered schema, by its ARN.
    schemas: BTreeMap<String, Vec<Value>>,
}

#[derive(Clone, Default)]
pub(crate) struct DataCatalog {
    /// The Glue catalog that it stands for. Without one, it is a Lambda connector.
    pub glue_id: Option<String>,
    pub connector: Catalog,
}

impl Lake {
    /// An account with nothing but the workgroup `primary`.
    pub fn empty() -> Self {
        let mut lake = Self {
            account_id: "123456789012".into(),
            region: "eu-west-1".into(),
            own: Catalog::default(),
            glue_catalogs: BTreeMap::new(),
            data_catalogs: BTreeMap::new(),
            objects: BTreeMap::new(),
            buckets: BTreeMap::new(),
            history: History::default(),
            schemas: BTreeMap::new(),
        };
        lake.put_workgroup("primary", WorkGroup::Plain);
        lake
    }

    /// Hive tables of 20 columns and no files. Table `t_N` is in `db_{N % databases}`.
    pub fn generated(tables: usize, databases: usize) -> Self {
        let mut lake = Self::empty();
        for database in 0..databases {
            let names = (database..tables).step_by(databases);
            lake.own.database_mut(&format!("db_{database}")).tables =
                names.map(|table| (format!("t_{table}"), None)).collect();
        }
        lake
    }

    /// See [`Catalog::put_database`].
    pub fn put_database(&mut self, database: Value) {
        self.own.put_database(database);
    }

    /// See [`Catalog::drop_database`].
    pub fn drop_database(&mut self, name: &str) {
        self.own.drop_database(name);
    }

    /// See [`Catalog::put_table`].
    pub fn put_table(&mut self, database: &str, table: Value) {
        self.own.put_table(database, table);
    }

    /// See [`Catalog::put_versioned_table`].
    pub fn put_versioned_table(&mut self, database: &str, table: Value, ids: RangeInclusive<u32>) {
        self.own.put_versioned_table(database, table, ids);
    }

    /// A table of the account's own catalog, as `GetTable` gives it.
    pub fn table(&self, database: &str, name: &str) -> Option<Value> {
        let table = self.own.database(database)?.table(&self.account_id, name)?;
        serde_json::from_str(&table).ok()
    }

    /// See [`Catalog::drop_table`].
    pub fn drop_table(&mut self, database: &str, name: &str) {
        self.own.drop_table(database, name);
    }

    /// See [`Catalog::add_partition`].
    pub fn add_partition(&mut self, database: &str, table: &str, partition: Value) {
        self.own.add_partition(database, table, partition);
    }

    /// The Glue catalog with this id, made if need be: the account's own, another account's, or
    /// `ACCOUNT:s3tablescatalog/BUCKET`.
    pub fn glue_catalog(&mut self, id: &str) -> &mut Catalog {
        if id == self.account_id {
            return &mut self.own;
        }
        self.glue_catalogs.entry(id.into()).or_default()
    }

    /// Registers a Glue catalog with Athena under `name`, and returns it.
    pub fn register_glue_catalog(&mut self, name: &str, id: &str) -> &mut Catalog {
        self.data_catalogs.entry(name.into()).or_default().glue_id = Some(id.into());
        self.glue_catalog(id)
    }

    /// The `LAMBDA` catalog of this name, made if need be. Only Athena's metadata API serves it.
    pub fn lambda_catalog(&mut self, name: &str) -> &mut Catalog {
        &mut self.data_catalogs.entry(name.into()).or_default().connector
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A time as AWS's JSON protocols spell it.
fn epoch(time: DateTime<Utc>) -> Value {
    json!(time.timestamp_millis() as f64 / 1e3)
}

/// A string field, or nothing.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array field, or nothing.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Applies a JSON merge patch (RFC 7386): objects merge, and null removes.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else {
        *target = patch;
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in patch {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(fields)) => drop(fields.shift_remove(&key)),
            (value, _) => merge(&mut target[key], value),
        }
    }
}
