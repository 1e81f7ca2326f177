//! Measuring Hive tables, through the real SDKs against the sandbox.

mod batches;
mod files;
mod footers;
mod health;
mod large;
mod projection;
mod rig;
mod simulation;
mod statistics;
