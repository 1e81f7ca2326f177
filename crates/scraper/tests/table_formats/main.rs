//! Iceberg, Delta and Hudi tables, described and measured through the real SDK against the sandbox.

mod delta_footers;
mod readers;
mod reasons;
mod rig;
mod stored_metadata;
