//! Tests of the real binary, through the real SDK and real gRPC. They are one program, to link once.

mod access;
mod athena_library;
mod campaign;
mod catalog;
mod config;
mod daemon;
mod demo;
mod engines;
mod history;
mod lineage;
mod metrics;
mod moto;
mod options;
mod permissions;
mod privacy;
mod query;
mod query_runner;
mod rig;
mod series;
mod shapes;
mod show;
mod sql_rig;
mod task_audit;
mod tasks;
mod trino;
