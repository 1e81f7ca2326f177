//! `iam-policy`: the least that a config needs, worked out without calling AWS.

mod arns;
mod catalogs;
mod identities;
mod queries;

use std::collections::BTreeSet;

use athena_agent_model::Identity;
use athena_agent_scraper::{Operation, Settings};
use itertools::Itertools;
use serde_json::{Value, json};

use self::arns::Arns;
pub use self::identities::policy;
use crate::config::{ArchiveLocation, Connection, Schedule};

/// Where Iceberg, Delta and Hudi keep the metadata that is read.
const METADATA_KEYS: [&str; 6] = [
    "*/metadata/*.avro",
    "*.metadata.json*",
    // Iceberg's manifest lists and manifests, wherever `write.metadata.path` puts them. Each has a UUID in its name.
    "*/snap-*-????-????????????.avro",
    "*-????-????????????-m*.avro",
    "*_delta_log/*",
    "*.hoodie/*.replacecommit",
];

/// The statements of an IAM policy.
#[derive(Default)]
struct Policy {
    statements: Vec<Statement>,
    warnings: BTreeSet<String>,
}

struct Statement {
    id: &'static str,
    effect: &'static str,
    actions: Vec<&'static str>,
    resources: Vec<String>,
}

fn actions<const N: usize>(operations: [Operation; N]) -> [&'static str; N] {
    operations.map(Operation::action)
}

/// For the actions that IAM cannot narrow to a resource.
fn any_resource() -> [String; 1] {
    ["*".to_owned()]
}

impl Policy {
    fn allow_reading(
        &mut self,
        arns: &Arns,
        settings: &Settings,
        connection: &Connection,
        allow_sql: bool,
    ) {
        let queries_data = allow_sql || settings.iceberg_metrics_scan;
        let runs_sql = queries_data || settings.show_create_table || settings.show_create_view;
        let reads_footers = settings.read_s3 && !settings.read_footers.is_empty();
        let lists_s3 = settings.read_s3 || runs_sql;

        self.allow_catalogs(arns, settings, runs_sql);
        if settings.lake_formation_tags {
            self.allow(
                "ReadTags",
                actions([Operation::GetResourceLFTags]),
                any_resource(),
            );
        }
        if lists_s3 {
            self.allow(
                "ListTableFolders",
                actions([Operation::ListObjectsV2]),
                arns.data_buckets(),
            );
        }
        if settings.read_s3 {
            self.allow(
                "ReadTableMetadata",
                actions([Operation::GetObject]),
                arns.data_objects(&METADATA_KEYS),
            );
        }
        if reads_footers {
            // IAM cannot limit a read to a file's tail, and only Glue knows where a table's files are.
            self.allow(
                "ReadFooters",
                actions([Operation::GetObject]),
                arns.data_objects(&["*"]),
            );
        }
        if connection.schedule.query_logs != Schedule::Off {
            self.allow_history(arns, connection);
        }
        if runs_sql {
            self.allow_queries(arns, &settings.query, queries_data);
        }

        if lists_s3 && arns.covers_every_bucket() {
            let grant = if queries_data || reads_footers {
                "read every object of every bucket"
            } else if settings.read_s3 {
                "list every bucket, and read table metadata in each"
            } else {
                "list every bucket"
            };
            self.warnings.insert(format!(
                "this policy lets the agent {grant}: name those that hold tables with `--bucket`"
            ));
        }
    }

    fn allow_history(&mut self, arns: &Arns, connection: &Connection) {
        let workgroups = &connection.query_logs.workgroups;
        if workgroups.iter().any(|pattern| pattern.exact().is_none()) {
            self.allow(
                "ListWorkgroups",
                actions([Operation::ListWorkGroups]),
                any_resource(),
            );
        }
        self.allow(
            "ReadHistory",
            actions([
                Operation::ListQueryExecutions,
                Operation::BatchGetQueryExecution,
                Operation::GetPreparedStatement,
            ]),
            workgroups
                .iter()
                .map(|pattern| arns.athena("workgroup", pattern.as_str())),
        );
        if connection.query_logs.identity != Identity::Off {
            self.allow(
                "ReadWhoRanQueries",
                actions([Operation::LookupEvents]),
                any_resource(),
            );
        }
    }

    /// `object` is the ARN of one checkpoint, or a pattern of several.
    fn allow_checkpoint(&mut self, arns: &Arns, bucket: &str, object: String) {
        self.allow(
            "KeepTheCheckpoint",
            actions([Operation::GetObject, Operation::PutObject]),
            // The names of a large catalog's tables lie beside it, under a longer key.
            [object + "*"],
        );
        // Without it, S3 reports a missing checkpoint as denied.
        self.allow(
            "MissTheCheckpoint",
            actions([Operation::ListObjectsV2]),
            [arns.s3(bucket)],
        );
    }

    fn allow_archives(&mut self, arns: &Arns, archives: impl Iterator<Item = ArchiveLocation>) {
        let folders: Vec<_> = archives
            .filter_map(|location| match location {
                ArchiveLocation::S3(folder) => Some(folder),
                ArchiveLocation::Folder(_) => None,
            })
            .collect();
        // It reads its index, and after a crash its last files.
        self.allow(
            "WriteTheArchive",
            actions([Operation::GetObject, Operation::PutObject]),
            folders.iter().map(|folder| arns.s3_object(folder) + "*"),
        );
        // Without it, S3 reports a missing file as denied.
        self.allow(
            "ListTheArchive",
            actions([Operation::ListObjectsV2]),
            folders.iter().map(|folder| arns.s3(&folder.bucket)),
        );
    }

    fn allow(
        &mut self,
        id: &'static str,
        actions: impl IntoIterator<Item = &'static str>,
        resources: impl IntoIterator<Item = String>,
    ) {
        self.add("Allow", id, actions, resources);
    }

    /// Statements that differ only in their resources become one, as IAM limits a policy's size.
    fn add(
        &mut self,
        effect: &'static str,
        id: &'static str,
        actions: impl IntoIterator<Item = &'static str>,
        resources: impl IntoIterator<Item = String>,
    ) {
        let actions: Vec<_> = actions.into_iter().collect();
        let mut statements = self.statements.iter_mut();
        match statements.find(|known| known.id == id && known.actions == actions) {
            Some(known) => known.resources.extend(resources),
            None => self.statements.push(Statement {
                id,
                effect,
                actions,
                resources: resources.into_iter().collect(),
            }),
        }
    }

    /// IAM refuses a statement without resources, and two with the same id.
    fn to_json(&self) -> Value {
        let mut ids = Vec::new();
        let mut statements = Vec::new();
        for statement in self.statements.iter().filter(|it| !it.resources.is_empty()) {
            ids.push(statement.id);
            let id = match ids.iter().filter(|id| **id == statement.id).count() {
                1 => statement.id.to_owned(),
                number => format!("{}{number}", statement.id),
            };
            statements.push(json!({
                "Sid": id,
                "Effect": statement.effect,
                "Action": statement.actions,
                "Resource": statement.resources.iter().unique().collect_vec(),
            }));
        }
        json!({"Version": "2012-10-17", "Statement": statements})
    }
}
