//! Simulated AWS and a simulated ingestion backend, on loopback and in process.
//!
//! Real clients talk to both over real sockets. Hooks see every call and can fail it.

mod aws;
mod backend;
mod consumer;
mod lake;
mod server;

pub use aws::{Answer, Aws, AwsFault, Call, Member};
pub use backend::{Backend, BackendCall, BackendFault, Held, Received, Upload, dotted};
pub use consumer::{Consumer, ConsumerCall, ConsumerFault};
pub use lake::{
    Catalog, IcebergFile, Lake, Query, StorageClass, WorkGroup, hive_table, orc_file, parquet_file,
    view,
};
