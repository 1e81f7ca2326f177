//! The rules that need only the state of one table's files.

use athena_agent_model::Reason;

use super::catalog::TableFacts;
use super::text::{ddl_name, maintenance_name};
use super::{Finding, FindingKind, Fix};
use crate::text::{bytes, count};

const MIN_SMALL_FILES: u64 = 500;
const MIN_FILES_PER_PARTITION: u64 = 10;
const SMALL_FILE_BYTES: u64 = 8 << 20;
const MIN_DELETE_FILES: u64 = 100;
const MAX_DATA_FILES_PER_DELETE_FILE: u64 = 10;
const MIN_SNAPSHOTS: u64 = 500;

pub(super) fn check(table: &TableFacts) -> impl Iterator<Item = Finding> {
    // AWS compacts S3 Tables and expires their snapshots, and Athena refuses to.
    let needs_upkeep = !table.name.catalog().starts_with("s3tablescatalog");
    [
        missing_location(table),
        unregistered_partitions(table),
        small_files(table).filter(|_| needs_upkeep),
        snapshot_bloat(table).filter(|_| needs_upkeep),
    ]
    .into_iter()
    .flatten()
}

fn missing_location(table: &TableFacts) -> Option<Finding> {
    let finding =
        |evidence, fix| Finding::new(FindingKind::MissingLocation, &table.name, evidence, fix);
    if table.measurement.absences.size_bytes == Some(Reason::MissingLocation) {
        let place = table.location.iter().map(|url| format!(" at {url}"));
        return Some(finding(
            format!(
                "its bucket or metadata file is not found{}",
                place.collect::<String>()
            ),
            Fix::step(
                "Restore its files or correct its location. If they were deleted on purpose, remove the table from Glue",
            ),
        ));
    }
    let emptied = table.measurement.health.emptied_partitions;
    (emptied > 0).then(|| {
        finding(
            format!("{} had files, and no file is left", count(emptied, "registered partition")),
            Fix::step("Restore the files. If they expired on purpose, drop those partitions with ALTER TABLE … DROP PARTITION"),
        )
    })
}

fn unregistered_partitions(table: &TableFacts) -> Option<Finding> {
    let health = &table.measurement.health;
    (health.unregistered_folders > 0).then(|| {
        let evidence = format!(
            "{} has lain for over an hour in {} that Athena does not read",
            bytes(health.unregistered_bytes),
            count(health.unregistered_folders, "partition folder"),
        );
        let fix = Fix::statement(
            "Unless they were dropped on purpose, register them",
            format!("MSCK REPAIR TABLE {}", ddl_name(&table.name)),
        );
        Finding::new(
            FindingKind::UnregisteredPartitions,
            &table.name,
            evidence,
            fix,
        )
    })
}

fn small_files(table: &TableFacts) -> Option<Finding> {
    let health = &table.measurement.health;
    let files = table
        .measurement
        .metrics
        .file_count
        .filter(|files| *files > 0)?;
    let mean_bytes = table.size_bytes()? / files;
    let is_open_format = matches!(table.format.as_str(), "iceberg" | "delta");
    // A bucketed Hive table must keep a file for each bucket.
    let has_small_files = (is_open_format || !table.is_bucketed)
        && files >= MIN_SMALL_FILES
        && mean_bytes < SMALL_FILE_BYTES
        && files.checked_div(health.partitions) >= Some(MIN_FILES_PER_PARTITION);
    let has_many_deletes = health.delete_files >= MIN_DELETE_FILES
        && health.delete_files >= files.div_ceil(MAX_DATA_FILES_PER_DELETE_FILE);

    let mut evidence = format!(
        "{} of {} on average",
        count(files, "file"),
        bytes(mean_bytes)
    );
    if health.partitions > 1 {
        evidence += &format!(" in {}", count(health.partitions, "partition"));
    }
    if health.delete_files > 0 {
        let noun = if table.format == "delta" {
            "deletion vector"
        } else {
            "delete file"
        };
        evidence += &format!(", and {}", count(health.delete_files, noun));
    }
    let fix = match table.format.as_str() {
        "iceberg" => Fix::statement(
            "Compact it",
            format!(
                "OPTIMIZE {} REWRITE DATA USING BIN_PACK",
                maintenance_name(&table.name)
            ),
        ),
        "delta" => {
            Fix::step("Run OPTIMIZE on it in the engine that writes it, as Athena only reads Delta")
        }
        "hudi" => Fix::step("Turn on clustering in the job that writes it"),
        _ => Fix::step(
            "Have its writer make files of about 128 MiB, and rewrite the others with CREATE TABLE AS",
        ),
    };
    (has_small_files || has_many_deletes)
        .then(|| Finding::new(FindingKind::SmallFiles, &table.name, evidence, fix))
}

fn snapshot_bloat(table: &TableFacts) -> Option<Finding> {
    let snapshots = table.measurement.health.snapshots;
    (snapshots >= MIN_SNAPSHOTS).then(|| {
        let evidence = format!("its metadata holds {}, and each commit rewrites that list", count(snapshots, "snapshot"));
        let fix = Fix::statement(
            "Set vacuum_max_snapshot_age_seconds to the time travel that you need, and expire the rest",
            format!("VACUUM {}", maintenance_name(&table.name)),
        );
        Finding::new(FindingKind::SnapshotBloat, &table.name, evidence, fix)
    })
}
