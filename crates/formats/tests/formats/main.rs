//! The readers against real writers' tables, built ones and damaged ones.

mod damage;
mod delta_log;
mod delta_writer;
mod footers;
mod iceberg_deletes;
mod iceberg_metadata;
mod lake;
mod real_writers;
mod schemas;
