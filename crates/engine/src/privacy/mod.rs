//! Applies the [`Policy`](athena_agent_model::Policy) on the way into the store, and again when it changes.

mod query;
mod refilter;
mod view;
mod visibility;

pub(crate) use query::{Disclosure, dialect_of, disclosure_of, passes_all};
pub(crate) use refilter::apply_policy;
pub(crate) use view::filter_view;
pub(crate) use visibility::{ResolvedScope, Visibility};
