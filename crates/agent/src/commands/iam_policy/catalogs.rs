//! What it takes to read the catalogs, narrowed to the scope.

use athena_agent_model::{DEFAULT_CATALOG, Pattern, Rule};
use athena_agent_scraper::{Catalog, Operation, Settings};
use itertools::Itertools;

use super::arns::{Arns, escaped};
use super::{Policy, actions, any_resource};

/// What Glue puts before the name of a database in a table bucket.
const TABLE_BUCKET_PREFIX: &str = "s3tablescatalog/*/";
const TABLE_BUCKET_READS: [&str; 7] = [
    "s3tables:GetTableBucket",
    "s3tables:GetNamespace",
    "s3tables:ListNamespaces",
    "s3tables:ListTables",
    "s3tables:GetTable",
    "s3tables:GetTableMetadataLocation",
    "s3tables:GetTableData",
];

impl Policy {
    pub(super) fn allow_catalogs(&mut self, arns: &Arns, settings: &Settings, runs_sql: bool) {
        let catalogs = &settings.catalogs;
        let registered: Vec<_> = catalogs
            .iter()
            .filter(|pattern| Catalog::may_be_registered(pattern))
            .collect();
        // A catalog that is registered in Athena may be another account's.
        let glue = if registered.is_empty() {
            arns.clone()
        } else {
            arns.in_any_account()
        };

        self.allow(
            "ReadCatalog",
            glue_actions(settings, runs_sql),
            included_resources(&glue, settings),
        );
        // A table may name its schema by a version's id alone, which IAM does not tie to a registry.
        self.allow(
            "ReadRegisteredSchemas",
            [Operation::GetSchemaVersion.action()],
            any_resource(),
        );

        // A table's ARN does not name its Athena catalog, so only a rule that holds in all of them can be a denial.
        let reads_only_default = catalogs.len() == 1 && registered.is_empty();
        let holds_everywhere = |rule: &&Rule| {
            rule.database.matches_all()
                || reads_only_default && rule.database.matches(DEFAULT_CATALOG)
        };
        let excluded = settings.scope.exclude.iter().filter(holds_everywhere);
        self.add(
            "Deny",
            "NotWhatIsExcluded",
            actions([
                Operation::GetTable,
                Operation::GetTableVersions,
                Operation::GetPartitions,
            ]),
            excluded.map(|rule| tables_of(&glue, rule, "")),
        );

        if has_table_buckets(settings) {
            self.allow(
                "ReadTableBuckets",
                TABLE_BUCKET_READS,
                [arns.regional("s3tables", "bucket/*")],
            );
        }
        if registered.iter().any(|pattern| pattern.exact().is_none()) {
            self.allow(
                "ListCatalogs",
                actions([Operation::ListDataCatalogs]),
                any_resource(),
            );
        }
        self.allow(
            "ReadOtherCatalogs",
            actions([
                Operation::GetDataCatalog,
                Operation::ListDatabases,
                Operation::ListTableMetadata,
                Operation::GetTableMetadata,
            ]),
            registered
                .iter()
                .map(|pattern| arns.athena("datacatalog", pattern.as_str())),
        );
    }
}

fn has_table_buckets(settings: &Settings) -> bool {
    settings.catalogs.iter().any(Catalog::may_be_table_bucket)
}

fn glue_actions(settings: &Settings, runs_sql: bool) -> impl Iterator<Item = &'static str> {
    let lists_databases = settings.catalogs.iter().any(|catalog| {
        catalog
            .exact()
            .is_none_or(|name| settings.scope.exact_databases(name).is_none())
    });
    let lists_table_buckets = settings
        .catalogs
        .iter()
        .any(|catalog| catalog.exact().is_none() && Catalog::may_be_table_bucket(catalog));
    [
        (Operation::GetDatabases.action(), lists_databases),
        (Operation::GetDatabase.action(), true),
        (Operation::GetTables.action(), true),
        (Operation::GetTable.action(), true),
        (Operation::GetTableVersions.action(), true),
        (Operation::GetPartitions.action(), true),
        (Operation::GetCatalogs.action(), lists_table_buckets),
        ("glue:GetCatalog", has_table_buckets(settings)),
        ("glue:GetPartition", runs_sql),
        ("glue:BatchGetPartition", runs_sql),
    ]
    .into_iter()
    .filter_map(|(action, is_needed)| is_needed.then_some(action))
}

/// The catalogs, and the databases and tables that the scope includes.
fn included_resources(arns: &Arns, settings: &Settings) -> Vec<String> {
    let mut resources = vec![arns.glue("catalog")];
    let mut prefixes = vec![""];
    if has_table_buckets(settings) {
        resources.push(arns.glue("catalog/s3tablescatalog*"));
        prefixes.push(TABLE_BUCKET_PREFIX);
    }
    // A scope without `include` rules includes everything.
    let rules = settings
        .scope
        .include
        .iter()
        .cloned()
        .pad_using(1, |_| Rule::default());
    for (rule, prefix) in rules.cartesian_product(prefixes) {
        resources.push(arns.glue(&format!("database/{prefix}{}", glue_name(&rule.schema))));
        resources.push(tables_of(arns, &rule, prefix));
    }
    resources
}

fn tables_of(arns: &Arns, rule: &Rule, prefix: &str) -> String {
    arns.glue(&format!(
        "table/{prefix}{}/{}",
        glue_name(&rule.schema),
        glue_name(&rule.table)
    ))
}

/// Glue keeps names in lower case, and IAM heeds case.
fn glue_name(pattern: &Pattern) -> String {
    escaped(&pattern.as_str().to_lowercase())
}
