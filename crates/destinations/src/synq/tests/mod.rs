//! Deliveries from a real store to the sandbox's backend, over real sockets.

mod catalog;
mod faults;
mod lineage;
mod network;
mod records;
mod rig;
mod sign_in;
mod tasks;

use std::time::Duration;

use athena_agent_engine::error_chain;
use athena_agent_model::TableName;
use athena_agent_sandbox::{Backend, BackendFault, Received};
use athena_agent_store::checkpoint::Topic;
use chrono::{TimeDelta, Utc};
use hyper_util::client::proxy::matcher::Matcher;
use tonic::Code;

use super::transport::Timing;
use super::{ClientSecret, Settings, Synq};
use rig::*;
