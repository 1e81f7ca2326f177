//! Glue's catalog API, and Lake Formation's tags on it.

use std::{collections::BTreeMap, ops::Bound};

use serde_json::{Value, json};

use super::{
    error::{Error, Result},
    expression::Filter,
    paging::Page,
    route::Request,
};
use crate::{
    Catalog, Lake,
    lake::{Database, items, merge, text},
};

pub(super) fn serve(lake: &Lake, request: &Request) -> Result<String> {
    let catalog_id = request.text("CatalogId");
    match (request.call.service, request.call.operation.as_str()) {
        ("glue", "GetDatabases") => {
            let (id, catalog) = catalog(lake, catalog_id)?;
            let page = Page::new(request, 100)?;
            let own_too = matches!(request.text("ResourceShareType"), "" | "ALL");
            let databases = page.rest(&catalog.databases).filter(|_| own_too);
            let databases =
                databases.map(|(name, database)| (name, entry(id, database).to_string()));
            Ok(page.json("DatabaseList", databases))
        }
        ("glue", "GetDatabase") => {
            let (id, database) = database(lake, catalog_id, request.text("Name"))?;
            Ok(json!({"Database": entry(id, database)}).to_string())
        }
        ("glue", "GetTables") => {
            if !request.text("Expression").is_empty() {
                return Err(Error::invalid(
                    "glue",
                    "The sandbox does not filter tables by Expression",
                ));
            }
            let (id, database) = linked_database(lake, catalog_id, request.text("DatabaseName"))?;
            let page = Page::new(request, 100)?;
            let tables = page.rest(&database.tables);
            let tables =
                tables.map(|(name, json)| (name, database.render(id, name, json.as_deref())));
            Ok(page.json("TableList", tables))
        }
        ("glue", "GetTable") => {
            let (_, table) = table(
                lake,
                catalog_id,
                request.text("DatabaseName"),
                request.text("Name"),
            )?;
            Ok(format!(r#"{{"Table":{table}}}"#))
        }
        ("glue", "GetTableVersions") => versions(lake, request),
        ("glue", "GetPartitions") => partitions(lake, request),
        ("glue", "GetSchemaVersion") => {
            let version = lake.schema_version(&request.call.request);
            Ok(version
                .ok_or_else(|| not_found("Schema", "version"))?
                .to_string())
        }
        ("glue", "GetCatalogs") => catalogs(lake, request),
        ("lakeformation", "GetResourceLFTags") => tags(lake, request),
        _ => Err(Error::denied(&request.call)),
    }
}

pub(super) fn not_found(kind: &str, name: &str) -> Error {
    Error::new(
        400,
        "EntityNotFoundException",
        format!("{kind} {name} not found."),
    )
}

/// A catalog with its full id. The empty id is the account's own.
pub(super) fn catalog<'a>(lake: &'a Lake, id: &str) -> Result<(&'a str, &'a Catalog)> {
    let id = full_id(lake, id);
    if id == lake.account_id {
        return Ok((&lake.account_id, &lake.own));
    }
    match lake.glue_catalogs.get_key_value(&id) {
        Some((id, catalog)) => Ok((id, catalog)),
        None if id.starts_with(&lake.account_id) => Err(not_found("Catalog", &id)),
        None => {
            let message = format!("No resource-based policy allows access to the catalog {id}");
            Err(Error::new(400, "AccessDeniedException", message))
        }
    }
}

fn full_id(lake: &Lake, id: &str) -> String {
    match id.chars().next() {
        None => lake.account_id.clone(),
        Some('0'..='9') => id.into(),
        Some(_) => format!("{}:{id}", lake.account_id),
    }
}

fn database<'a>(lake: &'a Lake, catalog_id: &str, name: &str) -> Result<(&'a str, &'a Database)> {
    let (id, catalog) = catalog(lake, catalog_id)?;
    let database = catalog
        .database(name)
        .ok_or_else(|| not_found("Database", name))?;
    Ok((id, database))
}

/// The database that holds the tables: a resource link's target, or the database itself.
pub(super) fn linked_database<'a>(
    lake: &'a Lake,
    catalog_id: &str,
    name: &str,
) -> Result<(&'a str, &'a Database)> {
    let (id, link) = database(lake, catalog_id, name)?;
    let Some(target) = link.entry.get("TargetDatabase") else {
        return Ok((id, link));
    };
    database(
        lake,
        text(&target["CatalogId"]),
        text(&target["DatabaseName"]),
    )
    .map_err(|_| {
        let message = format!("Insufficient Lake Formation permission(s) on {name}");
        Error::new(400, "AccessDeniedException", message)
    })
}

fn table<'a>(
    lake: &'a Lake,
    catalog_id: &str,
    database: &str,
    name: &str,
) -> Result<(&'a Database, String)> {
    let (id, database) = linked_database(lake, catalog_id, database)?;
    let table = database
        .table(id, name)
        .ok_or_else(|| not_found("Table", name))?;
    Ok((database, table))
}

fn entry(catalog_id: &str, database: &Database) -> Value {
    let mut entry = database.entry.clone();
    merge(&mut entry, json!({"CatalogId": catalog_id}));
    entry
}

/// The table that a request names in `TableName`.
fn parsed_table<'a>(lake: &'a Lake, request: &Request) -> Result<(&'a Database, Value)> {
    let (database, table) = table(
        lake,
        request.text("CatalogId"),
        request.text("DatabaseName"),
        request.text("TableName"),
    )?;
    Ok((database, serde_json::from_str(&table).unwrap_or_default()))
}

/// Newest first. A version has only its table's name and owner, so that a long list stays cheap.
fn versions(lake: &Lake, request: &Request) -> Result<String> {
    let name = request.text("TableName");
    let (database, table) = parsed_table(lake, request)?;
    let latest: u32 = text(&table["VersionId"]).parse().unwrap_or(0);
    let oldest = database.oldest_versions.get(&name.to_lowercase());
    let page = Page::new(request, 100)?;
    let end = page.after.parse().unwrap_or(latest + 1);
    let brief = json!({"Name": table["Name"], "CatalogId": table["CatalogId"]}).to_string();
    let ids = (oldest.copied().unwrap_or(latest)..end).rev();
    let entries = ids.map(|id| (id, format!(r#"{{"VersionId":"{id}","Table":{brief}}}"#)));
    Ok(page.json("TableVersions", entries))
}

fn partitions(lake: &Lake, request: &Request) -> Result<String> {
    let name = request.text("TableName");
    let (database, table) = parsed_table(lake, request)?;
    let filter = Filter::parse(request.text("Expression"), items(&table["PartitionKeys"]))?;
    let segment = request["Segment"]["SegmentNumber"].as_u64().unwrap_or(0);
    let segments = request["Segment"]["TotalSegments"].as_u64().unwrap_or(1);
    if segment >= segments || segments > 10 {
        return Err(Error::invalid(
            "glue",
            "Segments count from 0, and there are at most 10",
        ));
    }
    let page = Page::new(request, 1000)?;
    let after = page
        .after
        .parse()
        .map_or(Bound::Unbounded, Bound::<u64>::Excluded);
    let lean = request["ExcludeColumnSchema"] == true;
    let mut failure = None;
    let all = database.partitions.get(&name.to_lowercase()).into_iter();
    let matching = all
        .flat_map(|partitions| partitions.range((after, Bound::Unbounded)))
        .filter(|(hash, _)| *hash % segments == segment)
        .filter(|(_, partition)| {
            let matches = filter.matches(&partition.values);
            matches.map_err(|error| failure = Some(error)) == Ok(true)
        })
        .map(|(hash, partition)| match lean {
            true => (hash, partition.json_without_columns.to_string()),
            false => (hash, partition.json.to_string()),
        });
    let reply = page.json("Partitions", matching);
    failure.map_or(Ok(reply), Err)
}

/// The account's catalogs form a tree: `ACCOUNT`, `ACCOUNT:parent`, `ACCOUNT:parent/child`.
fn catalogs(lake: &Lake, request: &Request) -> Result<String> {
    let parent = full_id(lake, request.text("ParentCatalogId"));
    let mut found = BTreeMap::new();
    if request["IncludeRoot"] == true {
        found.insert(lake.account_id.clone(), true);
    }
    for id in lake.glue_catalogs.keys() {
        let ancestor = id.split_once('/').map(|(ancestor, _)| (ancestor, false));
        for (id, has_databases) in ancestor.into_iter().chain([(id.as_str(), true)]) {
            let below = id
                .strip_prefix(&parent)
                .and_then(|rest| rest.strip_prefix([':', '/']));
            if below.is_some_and(|path| request["Recursive"] == true || !path.contains('/')) {
                found.insert(id.into(), has_databases);
            }
        }
    }
    found.retain(|_, has| {
        request["HasDatabases"]
            .as_bool()
            .is_none_or(|wanted| wanted == *has)
    });
    let page = Page::new(request, 1000)?;
    let entries = page.rest(&found).map(|(id, _)| {
        let name = id.rsplit([':', '/']).next();
        (id, json!({"CatalogId": id, "Name": name}).to_string())
    });
    Ok(page.json("CatalogList", entries))
}

fn tags(lake: &Lake, request: &Request) -> Result<String> {
    let resource = &request["Resource"];
    let Some(resource) = resource.get("Table").or(resource.get("TableWithColumns")) else {
        return Err(Error::invalid(
            "lakeformation",
            "The sandbox tags only tables and columns",
        ));
    };
    let catalog_id = resource["CatalogId"]
        .as_str()
        .unwrap_or(request.text("CatalogId"));
    let name = text(&resource["Name"]);
    let (database, _) = table(lake, catalog_id, text(&resource["DatabaseName"]), name)?;
    let mut by_column = BTreeMap::<_, Vec<_>>::new();
    for tag in database
        .tags
        .get(&name.to_lowercase())
        .into_iter()
        .flatten()
    {
        let pair =
            json!({"CatalogId": lake.account_id, "TagKey": tag.key, "TagValues": [tag.value]});
        by_column
            .entry(tag.column.as_deref())
            .or_default()
            .push(pair);
    }
    let on_table = by_column.remove(&None).unwrap_or_default();
    let on_columns = by_column
        .iter()
        .map(|(name, tags)| json!({"Name": name, "LFTags": tags}));
    Ok(
        json!({"LFTagsOnTable": on_table, "LFTagsOnColumns": Value::from_iter(on_columns)})
            .to_string(),
    )
}
