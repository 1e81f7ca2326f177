//! Answers questions from the store: what changed, what it cost, what feeds what, and what needs care.
//!
//! Each answer is a function of one [`Transaction`](athena_agent_store::Transaction). Nothing here
//! calls AWS, writes to the store or reads the clock.
//!
//! ```
//! use athena_agent_insights::{Breakdown, CostKey, costs};
//! use athena_agent_store::{OpenFiles, Store};
//! use chrono::{TimeDelta, Utc};
//!
//! # fn main() -> Result<(), athena_agent_store::Error> {
//! let store = Store::temporary(&OpenFiles::default())?;
//! let last_week = Utc::now() - TimeDelta::days(7)..Utc::now();
//! let by_table = store.blocking_read(|store| costs(store, &last_week, &Breakdown::by([CostKey::Table])))?;
//! assert!(by_table.rows.is_empty());
//! # Ok(())
//! # }
//! ```

mod changes;
mod costs;
mod coverage;
mod findings;
mod lineage;
mod names;
mod reads;
pub mod text;

pub use changes::changes;
pub use costs::{Breakdown, CostKey, CostRow, Costs, Spend, costs, costs_by_each, period_before};
pub use coverage::{Coverage, coverage};
pub use findings::{Finding, FindingKind, Findings, Fix, Unchecked, findings};
pub use lineage::{Edge, LineageGraph};
pub use names::{NameFilter, tables_called};
pub use reads::TableReads;

/// A span of time. It includes its start and not its end.
pub type Period = std::ops::Range<athena_agent_model::Time>;
