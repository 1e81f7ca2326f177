//! Three tables whose rows are hard to count: by statistics, by footers, and past delete files.

use athena_agent_model::Time;
use athena_agent_sandbox::{IcebergFile, Lake, hive_table, parquet_file};
use serde_json::json;

use super::tables::{definition, epoch, folder, split};
use super::{COLUMNS, World};
use crate::campaign::truth::Numbers;

/// A Hive table whose statistics are often out of date.
pub const ANALYZED: &str = "core.analyzed";
/// A Hive table that is counted from its files' footers.
pub const COUNTED: &str = "core.counted";
/// An Iceberg table with deletes and compaction.
pub const ACCOUNTS: &str = "core.accounts";
/// Each of the two Hive tables has a bucket of its own, and no more files than fit one page. So each
/// listing of it is of one moment, and its numbers must be exact.
const MAX_FILES: usize = 5;

/// A file of one of the two Hive tables.
#[derive(Clone)]
pub struct HiveFile {
    url: String,
    rows: u64,
    bytes: u64,
    written_at: Time,
}

impl World {
    pub(super) fn create_counted_tables(&mut self, lake: &mut Lake) {
        for name in [ANALYZED, COUNTED] {
            let (database, table) = split(name);
            lake.put_table(database, hive_table(table, &bucket(name), &COLUMNS));
            self.define_with_files(lake, name, definition(&[]), bucket(name));
            self.add_hive_file(lake, name, 40);
        }
        self.analyze(lake);
        self.append_to_accounts(lake, 500);
        self.define_with_files(lake, ACCOUNTS, definition(&[]), folder(ACCOUNTS));
        self.delete_from_accounts(lake);
    }

    pub(super) fn change_counted_table(&mut self, lake: &mut Lake) {
        let rows = self.rng.u64(1..1000);
        match self.rng.u8(..9) {
            0 => self.add_hive_file(lake, ANALYZED, rows),
            1 => {
                self.add_hive_file(lake, ANALYZED, rows);
                self.analyze(lake);
            }
            2 => self.analyze(lake),
            3 | 4 => self.add_hive_file(lake, COUNTED, rows),
            5 => self.compact_hive(lake, COUNTED),
            6 => self.append_to_accounts(lake, rows),
            7 => self.delete_from_accounts(lake),
            _ => self.compact_accounts(lake),
        }
    }

    /// Brings the statistics of [`ANALYZED`] up to date.
    pub(super) fn analyze(&mut self, lake: &mut Lake) {
        let numbers = self.totals(ANALYZED);
        let (database, table) = split(ANALYZED);
        let mut entry = lake.table(database, table).unwrap();
        entry["UpdateTime"] = epoch(self.next_write_time());
        for (key, number) in [
            ("numRows", numbers.rows),
            ("totalSize", numbers.bytes),
            ("numFiles", numbers.files),
        ] {
            entry["Parameters"][key] = json!(number.unwrap().to_string());
        }
        lake.put_table(database, entry);
        self.set_numbers(ANALYZED, numbers);
    }

    /// Gives a file of [`ANALYZED`] other rows in as many bytes, so that its statistics still match.
    pub(super) fn rewrite_at_the_same_size(&mut self, lake: &mut Lake) {
        let written_at = self.next_write_time();
        let file = &mut self.hive_files.get_mut(ANALYZED).unwrap()[0];
        file.rows += 1;
        file.written_at = written_at;
        lake.put_data_file(&file.url, file.bytes, written_at);
        self.note_hive_files(ANALYZED);
    }

    fn add_hive_file(&mut self, lake: &mut Lake, name: &'static str, rows: u64) {
        if self.hive_files.entry(name).or_default().len() == MAX_FILES {
            self.compact_hive(lake, name);
        }
        let written_at = self.next_write_time();
        let url = format!("{}{}.parquet", bucket(name), self.serial);
        let bytes = if name == COUNTED {
            let content = parquet_file(rows);
            lake.put_object(&url, content.clone(), written_at);
            content.len() as u64
        } else {
            let bytes = self.rng.u64(1..100_000);
            lake.put_data_file(&url, bytes, written_at);
            bytes
        };
        self.hive_files.entry(name).or_default().push(HiveFile {
            url,
            rows,
            bytes,
            written_at,
        });
        self.note_hive_files(name);
    }

    fn compact_hive(&mut self, lake: &mut Lake, name: &'static str) {
        let files = self.hive_files.remove(name).unwrap();
        for file in &files {
            lake.delete_object(&file.url);
        }
        self.add_hive_file(lake, name, files.iter().map(|file| file.rows).sum());
    }

    fn note_hive_files(&mut self, name: &str) {
        let mut numbers = self.totals(name);
        numbers.rows.take_if(|_| name == ANALYZED);
        self.set_numbers(name, numbers);
    }

    fn totals(&self, name: &str) -> Numbers {
        let files = &self.hive_files[name];
        Numbers {
            rows: Some(files.iter().map(|file| file.rows).sum()),
            bytes: Some(files.iter().map(|file| file.bytes).sum()),
            files: Some(files.len() as u64),
            updated_at: files.iter().map(|file| file.written_at.timestamp()).max(),
        }
    }

    fn append_to_accounts(&mut self, lake: &mut Lake, rows: u64) {
        let file = self.new_iceberg_file(rows);
        self.account_files.push(file);
        self.commit_accounts(lake, "overwrite");
    }

    /// Deletes one row or more, if the table's largest file has two.
    pub(super) fn delete_from_accounts(&mut self, lake: &mut Lake) {
        let files = self.account_files.iter_mut();
        let file = files.max_by_key(|file| live_rows(file)).unwrap();
        file.deleted_rows += self.rng.u64(1..20).min(live_rows(file) - 1);
        self.commit_accounts(lake, "overwrite");
    }

    fn compact_accounts(&mut self, lake: &mut Lake) {
        let rows = self.account_files.iter().map(live_rows).sum();
        self.account_files = vec![self.new_iceberg_file(rows)];
        self.commit_accounts(lake, "replace");
    }

    fn new_iceberg_file(&mut self, rows: u64) -> IcebergFile {
        IcebergFile {
            rows,
            bytes: self.rng.u64(1..100_000),
            deleted_rows: 0,
        }
    }

    fn commit_accounts(&mut self, lake: &mut Lake, operation: &str) {
        let at = self.next_write_time();
        let (database, table) = split(ACCOUNTS);
        let files = &self.account_files;
        lake.rewrite_iceberg(database, table, operation, files, at);
        let numbers = Numbers {
            rows: Some(files.iter().map(live_rows).sum()),
            bytes: Some(files.iter().map(|file| file.bytes).sum()),
            files: Some(files.len() as u64),
            updated_at: match operation {
                "replace" => self.truth.tables[ACCOUNTS].current_numbers().updated_at,
                _ => Some(at.timestamp()),
            },
        };
        self.set_numbers(ACCOUNTS, numbers);
    }
}

fn live_rows(file: &IcebergFile) -> u64 {
    file.rows - file.deleted_rows
}

fn bucket(name: &str) -> String {
    format!("s3://{}/data/", name.replace('.', "-"))
}
