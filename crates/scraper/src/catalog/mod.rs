//! From catalogs to databases to the definition of each table.

mod athena_ddl;
mod databases;
mod ddl;
mod describe;
mod discover;
mod entry;
mod federated;
mod fingerprint;
mod hive;
mod list;
mod metadata;
mod registry;
mod secrets;
mod storage;
mod tags;
mod versions;
mod view;

pub use databases::Database;
pub use describe::Description;
pub use discover::{Catalog, Discovery};
pub use entry::Entry;
pub(crate) use hive::{HiveTable, Statistics, format_read_by, reader_class};
pub use list::TablePage;
pub(crate) use metadata::Address;
pub use metadata::TableMetadata;
pub(crate) use storage::{LastRead, Storage, reason_for};
pub use versions::VersionPage;
pub use view::ViewBody;
