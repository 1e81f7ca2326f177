//! Databases, tables and partitions, kept as the JSON text that is served.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use super::{hash, hive_table, items, merge, text};

/// One catalog. Names are looked up without regard to case.
#[derive(Clone, Default)]
pub struct Catalog {
    pub(crate) databases: BTreeMap<String, Database>,
}

#[derive(Clone, Default)]
pub(crate) struct Database {
    pub entry: Value,
    /// Each table's JSON without its `CatalogId`. A generated table is rendered when it is read.
    pub tables: BTreeMap<String, Option<Arc<str>>>,
    /// By table, then by a hash of the values, since Glue promises no order.
    pub partitions: BTreeMap<String, BTreeMap<u64, Partition>>,
    pub tags: BTreeMap<String, Vec<Tag>>,
    /// By table. One that is not here has only its latest version.
    pub oldest_versions: BTreeMap<String, u32>,
}

#[derive(Clone)]
pub(crate) struct Partition {
    pub values: Vec<String>,
    pub json: Arc<str>,
    pub json_without_columns: Arc<str>,
}

#[derive(Clone)]
pub(crate) struct Tag {
    pub column: Option<String>,
    pub key: String,
    pub value: String,
}

impl Catalog {
    /// Adds a Glue `Database` or replaces its entry. With a `TargetDatabase` it is a resource link.
    pub fn put_database(&mut self, database: Value) {
        let name = text(&database["Name"]).to_owned();
        self.database_mut(&name).entry = database;
    }

    /// Removes a database with all that it holds.
    pub fn drop_database(&mut self, name: &str) {
        self.databases.remove(&name.to_lowercase());
    }

    /// Adds or replaces a Glue `Table`, making its database if need be. Its partitions stay.
    pub fn put_table(&mut self, database: &str, mut table: Value) {
        let owner = json!({"DatabaseName": database, "CatalogId": null});
        merge(&mut table, owner);
        let name = text(&table["Name"]).to_lowercase();
        let tables = &mut self.database_mut(database).tables;
        tables.insert(name, Some(table.to_string().into()));
    }

    /// As [`Self::put_table`], for a table of which Glue keeps the versions with these ids.
    pub fn put_versioned_table(
        &mut self,
        database: &str,
        mut table: Value,
        ids: RangeInclusive<u32>,
    ) {
        table["VersionId"] = json!(ids.end().to_string());
        let name = text(&table["Name"]).to_lowercase();
        self.put_table(database, table);
        self.database_mut(database)
            .oldest_versions
            .insert(name, *ids.start());
    }

    /// Removes a table with its partitions and tags. Its files stay.
    pub fn drop_table(&mut self, database: &str, name: &str) {
        if let Some(database) = self.databases.get_mut(&database.to_lowercase()) {
            let name = name.to_lowercase();
            database.tables.remove(&name);
            database.partitions.remove(&name);
            database.tags.remove(&name);
            database.oldest_versions.remove(&name);
        }
    }

    /// Adds a Glue `Partition`, or replaces the one with the same `Values`.
    pub fn add_partition(&mut self, database: &str, table: &str, mut partition: Value) {
        let owner = json!({"DatabaseName": database, "TableName": table});
        merge(&mut partition, owner);
        let values = items(&partition["Values"]).iter();
        let values: Vec<String> = values.map(|value| text(value).into()).collect();
        let json = Arc::<str>::from(partition.to_string());
        let columns = partition["StorageDescriptor"]
            .as_object_mut()
            .and_then(|storage| storage.shift_remove("Columns"));
        let json_without_columns = columns.map_or(json.clone(), |_| partition.to_string().into());
        let partition = Partition {
            values,
            json,
            json_without_columns,
        };
        let partitions = &mut self.database_mut(database).partitions;
        let partitions = partitions.entry(table.to_lowercase()).or_default();
        partitions.insert(hash(&partition.values), partition);
    }

    /// Assigns a Lake Formation tag to a table, or to one of its columns.
    pub fn tag(
        &mut self,
        database: &str,
        table: &str,
        column: Option<&str>,
        key: &str,
        value: &str,
    ) {
        let tags = &mut self.database_mut(database).tags;
        tags.entry(table.to_lowercase()).or_default().push(Tag {
            column: column.map(Into::into),
            key: key.into(),
            value: value.into(),
        });
    }

    pub(crate) fn database(&self, name: &str) -> Option<&Database> {
        self.databases.get(&name.to_lowercase())
    }

    pub(super) fn database_mut(&mut self, name: &str) -> &mut Database {
        let slot = self.databases.entry(name.to_lowercase());
        slot.or_insert_with(|| Database {
            entry: json!({"Name": name}),
            ..Database::default()
        })
    }
}

impl Database {
    pub fn table(&self, catalog_id: &str, name: &str) -> Option<String> {
        let (name, stored) = self.tables.get_key_value(&name.to_lowercase())?;
        Some(self.render(catalog_id, name, stored.as_deref()))
    }

    pub fn render(&self, catalog_id: &str, name: &str, stored: Option<&str>) -> String {
        if let Some(fields) = stored.and_then(|json| json.strip_prefix('{')) {
            return format!(r#"{{"CatalogId":"{catalog_id}",{fields}"#);
        }
        let (database, rest) = (text(&self.entry["Name"]), &*GENERATED);
        format!(
            r#"{{"CatalogId":"{catalog_id}","DatabaseName":"{database}","Name":"{name}","StorageDescriptor":{{"Location":"s3://lake/{database}/{name}/",{rest}"#
        )
    }
}

/// What generated tables share: the JSON that follows their `Location`.
static GENERATED: LazyLock<String> = LazyLock::new(|| {
    let nested = "struct<a:int,b:array<string>>";
    let types = ["bigint", "string", "timestamp", "decimal(12,2)", nested];
    let columns: Vec<Value> = (0..20)
        .zip(types.iter().cycle())
        .map(|(n, kind)| json!({"Name": format!("col_{n}"), "Type": kind, "Comment": format!("Column {n}")}))
        .collect();
    let mut table = hive_table("", "", &[]);
    let mut storage = table["StorageDescriptor"].take();
    merge(&mut storage, json!({"Location": null, "Columns": columns}));
    merge(&mut table, json!({"Name": null, "StorageDescriptor": null}));
    format!("{},{}", &storage.to_string()[1..], &table.to_string()[1..])
});
