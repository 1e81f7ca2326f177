//! Every limit of the readers. Each is above real use, and passing one spoils only that table.

use crate::error::Fault;

const MIB: usize = 1 << 20;

pub const FILE: Limit = Limit(1024 * MIB, "1 GiB for a metadata file");
pub const DEFINITION: Limit = Limit(4 * MIB, "4 MiB for a schema or a set of properties");
pub const SCHEMA_DEPTH: Limit = Limit(100, "100 levels in a registered schema");
pub const JSON_VALUE: Limit = Limit(16 * MIB, "16 MiB for one JSON value");
pub const LOG_FILES: Limit = Limit(200_000, "200,000 files in a Delta log or Hudi timeline");

pub const SNAPSHOTS: Limit = Limit(250_000, "250,000 snapshots");
pub const MANIFESTS: Limit = Limit(20_000, "20,000 manifests");
pub const DELETE_FILES: Limit = Limit(200_000, "200,000 delete files");
pub const AVRO_RECORD: Limit = Limit(8 * MIB, "8 MiB for an Avro header or record");
pub const AVRO_BLOCK: Limit = Limit(128 * MIB, "128 MiB for an Avro block");
pub const AVRO_VALUES: Limit = Limit(200_000_000, "200,000,000 values in a manifest");

pub const COMMITS: Limit = Limit(10_000, "10,000 commits since the last checkpoint");
pub const SIDECARS: Limit = Limit(10_000, "10,000 sidecars");
pub const LIVE_FILES: Limit = Limit(1_500_000, "1,500,000 live files in a Delta table");
pub const CHECKPOINT: Limit = Limit(512 * MIB, "512 MiB for a checkpoint file");
pub const CHECKPOINT_VALUES: Limit = Limit(50_000_000, "50,000,000 values in a checkpoint column");
pub const PARQUET_FOOTER: Limit = Limit(4 * MIB, "4 MiB for a checkpoint's footer");
pub const PARQUET_DEPTH: Limit = Limit(128, "128 levels in a Parquet schema");
pub const PARQUET_PAGE: Limit = Limit(32 * MIB, "32 MiB for a Parquet page");

/// A maximum, and how an error describes it.
#[derive(Clone, Copy)]
pub struct Limit(pub usize, &'static str);

impl Limit {
    pub fn check(self, amount: usize) -> Result<(), Fault> {
        if amount > self.0 {
            return Err(self.exceeded());
        }
        Ok(())
    }

    pub fn exceeded(self) -> Fault {
        Fault::TooLarge(self.1)
    }

    /// How many bytes to take from a stream to learn whether it is too long.
    pub fn plus_one(self) -> u64 {
        self.0 as u64 + 1
    }
}
