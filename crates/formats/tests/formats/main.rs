//! The readers against real writers' tables, built ones and damaged ones.

mod damage;
mod delta_footers;
mod delta_log;
mod delta_updates;
mod delta_writer;
mod footers;
mod hudi;
mod iceberg_deletes;
mod iceberg_history;
mod iceberg_metadata;
mod iceberg_totals;
mod iceberg_writer;
mod lake;
mod memory;
mod real_writers;
mod registry;
mod schemas;
