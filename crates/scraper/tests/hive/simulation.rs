//! Holds the resumable listing against a world that changes between its cycles.
//!
//! At first every change keeps the table's rows, so any count that is given must be that number: a
//! file that is missed or counted twice shows at once. Then rows come and go, and once the world is
//! still, every number must become its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, parquet_file};
use fastrand::Rng;
use serde_json::json;

use crate::rig::{Numbers, Rig, at, numbers, put_partition, put_table};

const SEEDS: u64 = 8;

struct Partition {
    folder: String,
    rows: u64,
}

struct World {
    dice: Rng,
    partitions: BTreeMap<u32, Partition>,
    /// The size and time of each file that Athena reads, by URL.
    files: BTreeMap<String, (u64, i64)>,
    clock: i64,
}

impl World {
    /// Writes the partition's rows to new files in `folder`, and deletes its old files.
    fn write(&mut self, lake: &mut Lake, value: u32, folder: String, rows: u64) {
        self.drop(lake, value);
        let count = self.dice.choice([1, 1, 2, 3, 14]).unwrap();
        for file in 0..count {
            let body = parquet_file(rows / count + if file == 0 { rows % count } else { 0 });
            let url = format!("{folder}/{:x}", self.dice.u32(..));
            self.clock += 1;
            self.files
                .insert(url.clone(), (body.len() as u64, self.clock));
            lake.put_object(&url, body, at(self.clock));
        }
        self.partitions.insert(value, Partition { folder, rows });
    }

    fn drop(&mut self, lake: &mut Lake, value: u32) {
        if let Some(partition) = self.partitions.remove(&value) {
            for url in lake.object_urls(&format!("{}/", partition.folder)) {
                lake.delete_object(&url);
                self.files.remove(&url);
            }
        }
    }

    fn add(&mut self, lake: &mut Lake) {
        let value = self.dice.u32(..100);
        let rows = self.dice.u64(100..1000);
        self.write(lake, value, format!("s3://lake/t/p={value}"), rows);
    }

    fn any_partition(&mut self) -> u32 {
        *self.dice.choice(self.partitions.keys()).unwrap()
    }

    fn compact_or_move(&mut self, lake: &mut Lake) {
        let value = self.any_partition();
        let folder = match self
            .dice
            .choice(["lake/t", "lake/moved", "archive/t", "", ""])
        {
            Some("") | None => self.partitions[&value].folder.clone(),
            Some(parent) => format!("s3://{parent}/{:x}", self.dice.u32(..)),
        };
        self.write(lake, value, folder, self.partitions[&value].rows);
    }

    fn register(&self, lake: &mut Lake) {
        lake.drop_table("d", "t");
        put_table(lake, "t", &["p"], json!({}));
        for (value, partition) in &self.partitions {
            put_partition(lake, &[&value.to_string()], &partition.folder, json!({}));
        }
    }

    fn numbers(&self) -> Numbers {
        (
            Some(
                self.partitions
                    .values()
                    .map(|partition| partition.rows)
                    .sum(),
            ),
            Some(self.files.values().map(|(size, _)| size).sum()),
            self.files.values().map(|(_, written)| *written).max(),
        )
    }
}

/// Gives how many counts it checked while the world was changing.
async fn simulate(seed: u64) -> usize {
    let mut world = World {
        dice: Rng::with_seed(seed),
        partitions: BTreeMap::new(),
        files: BTreeMap::new(),
        clock: 0,
    };
    let mut lake = Lake::empty();
    (0..9).for_each(|_| world.add(&mut lake));
    world.register(&mut lake);
    lake.put_object("s3://lake/t/p=5x/unregistered", parquet_file(7), at(9999));
    let mut rig = Rig::new(lake).await;
    rig.read_footers();
    rig.aws.set_page_size(3);
    rig.settings.calls_per_table = world.dice.u32(5..14);
    rig.settings.survey_interval = Duration::ZERO;

    let rows = world.numbers().0;
    let mut checked = 0;
    for cycle in 0..16 {
        let denied_call = world.dice.u32(..60);
        let mut calls = 0;
        rig.aws.on_call(move |call| {
            calls += u32::from(call.operation == "GetObject");
            (call.operation == "GetObject" && calls == denied_call).then_some(AwsFault::Denied)
        });
        let caches = rig.caches.clone();
        let measured = rig.measure().await;
        if measured.metrics.row_count.is_some() {
            assert_eq!(
                measured.metrics.row_count, rows,
                "seed {seed}, cycle {cycle}"
            );
            checked += 1;
        }
        assert_eq!(
            measured.health.emptied_partitions, 0,
            "seed {seed}, cycle {cycle}"
        );
        match world.dice.u32(..24) {
            0 => rig.state = Arc::default(),
            1 => rig.caches.clear(),
            // A crash after the state was written, and before the cache was.
            2 => rig.caches = caches,
            _ => {}
        }
        let mut lake = rig.aws.lake();
        (0..world.dice.u32(..3)).for_each(|_| world.compact_or_move(&mut lake));
        world.register(&mut lake);
    }

    rig.aws.on_call(|_| None);
    for _ in 0..3 {
        rig.measure().await;
        let mut lake = rig.aws.lake();
        let dropped = world.any_partition();
        world.drop(&mut lake, dropped);
        world.add(&mut lake);
        world.register(&mut lake);
    }
    // The listing under way has seen some of the changes. The one after it has seen none.
    let mut finished = 0;
    for _ in 0..60 {
        let measured = rig.measure().await;
        finished += u32::from(!measured.detail.iter().any(|text| text.contains("so far")));
        if finished == 2 {
            assert_eq!(numbers(&measured), world.numbers(), "seed {seed}");
            // The last one names the first folder.
            let entries = world.files.len() + world.partitions.len() + 1;
            assert_eq!(rig.state.entries(), entries, "seed {seed}");
            return checked;
        }
    }
    panic!("seed {seed}: the listing never finished");
}

#[tokio::test]
async fn a_listing_over_many_cycles_gives_the_worlds_numbers_or_none() {
    let mut checked = 0;
    for seed in 0..SEEDS {
        checked += simulate(seed).await;
    }
    assert!(checked >= 2 * SEEDS as usize, "{checked} counts");
}
