//! Picks the findings that the page has room for.

use std::collections::BTreeMap;

use athena_agent_insights::{Finding, FindingKind, Findings, Unchecked};

/// The limit is for each kind, so that a thousand unread tables cannot hide one broken view.
const MAX_OF_A_KIND: u64 = 25;

pub struct FindingList {
    /// How many there are, shown or not.
    pub count: u64,
    /// The same for each kind, the most urgent first.
    pub counts: BTreeMap<FindingKind, u64>,
    /// The dearest first.
    pub shown: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl FindingList {
    pub fn of(findings: Findings) -> Self {
        let mut counts = BTreeMap::new();
        let mut shown = findings.found;
        shown.retain(|finding| {
            let count = counts.entry(finding.kind).or_default();
            *count += 1;
            *count <= MAX_OF_A_KIND
        });
        Self {
            count: counts.values().sum(),
            counts,
            shown,
            unchecked: findings.unchecked,
        }
    }

    pub fn left_out(&self) -> u64 {
        self.count - self.shown.len() as u64
    }

    /// The most urgent finding, and how many more are urgent.
    pub fn most_urgent(&self) -> Option<(&Finding, u64)> {
        let finding = self.shown.iter().min_by_key(|finding| finding.kind)?;
        let urgent = self.counts.iter().filter(|(kind, _)| is_urgent(**kind));
        let others = urgent.map(|(_, count)| count).sum::<u64>().checked_sub(1)?;
        Some((finding, others))
    }

    /// Findings can overlap, so their costs are not added up.
    pub fn highest_monthly_usd(&self) -> Option<f64> {
        self.shown.first()?.monthly_usd
    }
}

/// Whether people may be seeing wrong or old data, as against paying too much.
pub fn is_urgent(kind: FindingKind) -> bool {
    kind <= FindingKind::TableVersions
}
