//! Whatever fails, and whenever the store or the checkpoint is lost, the archive ends with each row once.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use athena_agent_destinations::files::{Files, Folder, Object, ObjectStore};
use athena_agent_engine::{Error, MemoryCheckpoint};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::archive::{change, column, rows};
use crate::rig::{Rig, insert, table};

#[derive(Clone, Copy)]
enum Fault {
    /// The write does not happen.
    Refused,
    /// It happens, but the writer does not learn that, as when the agent dies.
    ReplyLost,
    /// It times out, and happens just before the next write.
    Late,
    /// It happens, and the SDK's own retry meets it.
    OwnConflict,
}

type HeldWrite = (String, Vec<u8>);

struct Flaky {
    folder: Folder,
    next_fault: Mutex<Box<dyn FnMut() -> Option<Fault> + Send>>,
    late: Mutex<Option<HeldWrite>>,
}

fn flaky(root: &Path, next_fault: impl FnMut() -> Option<Fault> + Send + 'static) -> Arc<Files> {
    let objects = Flaky {
        folder: Folder::new(root),
        next_fault: Mutex::new(Box::new(next_fault)),
        late: Mutex::default(),
    };
    Arc::new(Files::new("archive", objects))
}

/// Fails the writes in this order, and then no more. A batch of queries starts with a write of its log.
fn failing(root: &Path, faults: Vec<Option<Fault>>) -> Arc<Files> {
    let mut faults = faults.into_iter();
    flaky(root, move || faults.next().flatten())
}

#[async_trait]
impl ObjectStore for Flaky {
    fn address(&self) -> String {
        self.folder.address()
    }

    async fn read(&self, key: &str) -> Result<Option<Object>, Error> {
        self.folder.read(key).await
    }

    async fn write(
        &self,
        key: &str,
        content: Vec<u8>,
        over: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let late = self.late.lock().take();
        if let Some((key, content)) = late {
            self.folder.write(&key, content, None).await?;
        }
        let fault = (self.next_fault.lock())();
        match fault {
            None => return self.folder.write(key, content, over).await,
            Some(Fault::OwnConflict) => {
                return self.folder.write(key, content, over).await.map(|_| None);
            }
            Some(Fault::Refused) => {}
            Some(Fault::ReplyLost) => drop(self.folder.write(key, content, over).await?),
            Some(Fault::Late) => *self.late.lock() = Some((key.to_owned(), content)),
        }
        Err(Error::external("S3 failed"))
    }

    async fn check(&self) -> Result<(), Error> {
        self.folder.check().await
    }
}

/// Queries of three days.
fn add_queries(rig: &Rig, ids: impl IntoIterator<Item = i64>) {
    for id in ids {
        rig.add_query(&insert(&id.to_string(), "mart.revenue", id % 3 * 24 * 60));
    }
}

fn sorted_numbers(root: &Path, kind: &str, field: &str) -> Vec<i64> {
    let values = column(root, kind, field);
    let mut numbers: Vec<_> = values
        .iter()
        .map(|value| value.as_str().unwrap().parse().unwrap())
        .collect();
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn rows_that_a_new_store_reads_much_later_are_still_recognised() {
    let folder = TempDir::new().unwrap();
    let archive = failing(folder.path(), vec![None, None, Some(Fault::ReplyLost)]);
    let mut rig = Rig::new();
    add_queries(&rig, 0..6);
    rig.deliver(&archive).await.unwrap_err();
    assert_eq!(
        sorted_numbers(folder.path(), "queries", "query_id"),
        [1, 2, 4, 5]
    );

    rig.lose_store();
    for id in (0..7).rev() {
        add_queries(&rig, [id]);
        rig.deliver(&archive).await.unwrap();
    }
    assert_eq!(
        sorted_numbers(folder.path(), "queries", "query_id"),
        [0, 1, 2, 3, 4, 5, 6]
    );
    assert!(!rig.checkpoint_json().await.contains("notedAt"));
}

#[tokio::test]
async fn a_checkpoint_that_is_restored_or_lost_repeats_no_query() {
    let folder = TempDir::new().unwrap();
    let archive = failing(folder.path(), Vec::new());
    let mut rig = Rig::new();
    add_queries(&rig, 0..2);
    rig.deliver(&archive).await.unwrap();
    let backup = rig.checkpoint_json().await;
    add_queries(&rig, 2..5);
    rig.deliver(&archive).await.unwrap();

    rig.checkpoint = MemoryCheckpoint::holding(backup);
    add_queries(&rig, [5]);
    rig.deliver(&archive).await.unwrap();
    let archived = || sorted_numbers(folder.path(), "queries", "query_id");
    assert_eq!(archived(), Vec::from_iter(0..6));

    rig.checkpoint = MemoryCheckpoint::default();
    rig.lose_store();
    for id in (0..7).rev() {
        add_queries(&rig, [id]);
        rig.deliver(&archive).await.unwrap();
    }
    assert_eq!(archived(), Vec::from_iter(0..7));
}

#[tokio::test]
async fn a_store_or_checkpoint_that_is_restored_repeats_no_change() {
    let folder = TempDir::new().unwrap();
    let archive = failing(folder.path(), Vec::new());
    let mut rig = Rig::new();
    let add_changes = |rig: &Rig, numbers: std::ops::Range<u32>| {
        for number in numbers {
            rig.write(|store| store.add_change(&change(&number.to_string())));
        }
    };
    add_changes(&rig, 0..2);
    rig.deliver(&archive).await.unwrap();
    let backup = rig.checkpoint_json().await;
    add_changes(&rig, 2..4);
    rig.deliver(&archive).await.unwrap();

    rig.checkpoint = MemoryCheckpoint::holding(backup);
    add_changes(&rig, 4..5);
    rig.deliver(&archive).await.unwrap();
    let archived = || sorted_numbers(folder.path(), "changes", "column");
    assert_eq!(archived(), Vec::from_iter(0..5));

    // The restored store has some of them, or none, and then finds the others again.
    for (restored, found) in [(2, 6), (0, 7)] {
        rig.lose_store();
        for numbers in [0..restored, restored..found] {
            add_changes(&rig, numbers);
            rig.deliver(&archive).await.unwrap();
        }
        assert_eq!(archived().len(), found as usize);
    }
}

#[tokio::test]
async fn a_write_that_lands_after_its_timeout_is_no_second_copy() {
    let folder = TempDir::new().unwrap();
    let archive = failing(folder.path(), vec![None, Some(Fault::Late)]);
    let mut rig = Rig::new();
    add_queries(&rig, [0]);
    rig.deliver(&archive).await.unwrap_err();
    add_queries(&rig, [3]);
    let conflict = rig.deliver(&archive).await.unwrap_err();
    assert!(
        conflict.to_string().contains("an earlier try"),
        "{conflict}"
    );
    rig.deliver(&archive).await.unwrap();
    assert_eq!(sorted_numbers(folder.path(), "queries", "query_id"), [0, 3]);
}

#[tokio::test]
async fn a_conflict_with_its_own_write_is_no_failure() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::new();
    rig.put_shop();
    rig.deliver(&flaky(folder.path(), || Some(Fault::OwnConflict)))
        .await
        .unwrap();
    assert_eq!(
        column(folder.path(), "tables", "table"),
        ["orders", "revenue", "top"]
    );
}

#[tokio::test]
async fn any_mix_of_faults_and_lost_stores_ends_with_each_row_once() {
    const STEPS: i64 = 8;
    for seed in 0..12 {
        let folder = TempDir::new().unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fault_random = random.fork();
        let faults = [
            Some(Fault::Refused),
            Some(Fault::ReplyLost),
            None,
            None,
            None,
            None,
            None,
        ];
        let archive = flaky(folder.path(), move || fault_random.choice(faults).flatten());
        let mut rig = Rig::new();
        let add_step = |rig: &Rig, step: i64| {
            add_queries(rig, [2 * step, 2 * step + 1]);
            rig.put_table(&table(&format!("raw.{step}"), &["id"]));
            rig.write(|store| store.add_change(&change(&step.to_string())));
        };
        for step in 0..STEPS {
            if random.u8(..4) == 0 {
                rig.lose_store();
                for earlier in (0..step).rev() {
                    add_queries(&rig, [2 * earlier, 2 * earlier + 1]);
                    rig.put_table(&table(&format!("raw.{earlier}"), &["id"]));
                }
            }
            add_step(&rig, step);
            let _ = rig.deliver(&archive).await;
        }
        rig.deliver(&failing(folder.path(), Vec::new()))
            .await
            .unwrap();
        let numbers = |kind, field| sorted_numbers(folder.path(), kind, field);
        assert_eq!(
            numbers("queries", "query_id"),
            Vec::from_iter(0..2 * STEPS),
            "seed {seed}"
        );
        assert_eq!(
            numbers("tables", "table"),
            Vec::from_iter(0..STEPS),
            "seed {seed}"
        );
        // Changes that were not archived yet go with the store.
        assert!(
            numbers("changes", "column").is_sorted_by(|a, b| a < b),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn a_tables_latest_row_is_its_current_one_even_if_the_clock_is_set_back() {
    let folder = TempDir::new().unwrap();
    let files = failing(folder.path(), Vec::new());
    let mut rig = Rig::new();
    for name in ["first", "second"] {
        rig.put_table(&table("raw.orders", &[name]));
        rig.deliver(&files).await.unwrap();
        rig.now -= chrono::TimeDelta::minutes(1);
    }
    let rows = rows(folder.path(), "tables");
    let archived_at = |name: &str| {
        let row = rows.iter().find(|row| row["columns"][0]["name"] == name);
        row.unwrap()["archived_at"].clone()
    };
    assert_eq!(archived_at("first"), "2026-12-01T12:00:01.000Z");
    assert_eq!(archived_at("second"), "2026-12-01T12:00:01.001Z");
}
