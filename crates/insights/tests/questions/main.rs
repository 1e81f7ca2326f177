//! Each question, asked of a real store that is filled by hand.

mod account;
mod catalog_findings;
mod costs;
mod coverage;
mod lineage;
mod not_read;
mod storage_findings;
mod waste_findings;
