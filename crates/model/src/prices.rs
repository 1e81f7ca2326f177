//! What AWS charges for a query and for a request.

use crate::{Execution, QueryStatus};

const MB: u64 = 1 << 20;
const MB_PER_TB: f64 = (1u64 << 20) as f64;
const MINIMUM_MB: u64 = 10;

/// Prices in US dollars. The defaults are those of us-east-1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Prices {
    /// For 2⁴⁰ bytes scanned.
    pub usd_per_tb: f64,
    /// For a million Glue requests.
    pub glue_usd_per_million: f64,
    /// For a million S3 reads.
    pub s3_get_usd_per_million: f64,
    /// For a million S3 listings or writes.
    pub s3_list_usd_per_million: f64,
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            usd_per_tb: 5.0,
            glue_usd_per_million: 1.0,
            s3_get_usd_per_million: 0.4,
            s3_list_usd_per_million: 5.0,
        }
    }
}

impl Prices {
    /// What a query cost, or `None` where it is billed by DPU: on reserved capacity, and on DuckDB.
    /// `scans_data` is false for true DDL.
    pub fn of_query(&self, query: &Execution, scans_data: bool) -> Option<f64> {
        let is_free = !scans_data
            || query.scanned_bytes == 0
            || query.is_reused
            || query.status == Some(QueryStatus::Failed);
        let megabytes = query.scanned_bytes.div_ceil(MB).max(MINIMUM_MB);
        let price = if is_free {
            0.0
        } else {
            megabytes as f64 / MB_PER_TB * self.usd_per_tb
        };
        (query.dpu_count.is_none() && !query.is_duckdb).then_some(price)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TB: u64 = 1 << 40;

    fn price(scanned_bytes: u64, change: impl Fn(&mut Execution)) -> Option<f64> {
        let status = Some(QueryStatus::Success);
        let mut query = Execution {
            scanned_bytes,
            status,
            ..Execution::default()
        };
        change(&mut query);
        Prices::default().of_query(&query, true)
    }

    #[test]
    fn a_scan_is_rounded_up_to_a_megabyte_and_to_the_minimum() {
        assert_eq!(price(3 * TB, |_| {}), Some(15.0));
        assert_eq!(price(TB / 4, |_| {}), Some(1.25));
        assert_eq!(price(1, |_| {}), price(10 * MB, |_| {}));
        assert_eq!(price(20 * MB + 1, |_| {}), price(21 * MB, |_| {}));
    }

    #[test]
    fn only_some_queries_pay_for_their_scan() {
        assert_eq!(
            price(TB, |query| query.status = Some(QueryStatus::Canceled)),
            Some(5.0)
        );
        assert_eq!(
            price(TB, |query| query.status = Some(QueryStatus::Failed)),
            Some(0.0)
        );
        assert_eq!(price(TB, |query| query.is_reused = true), Some(0.0));
        assert_eq!(price(TB, |query| query.dpu_count = Some(4.0)), None);
        assert_eq!(price(TB, |query| query.is_duckdb = true), None);
        let ddl = Execution {
            scanned_bytes: TB,
            ..Execution::default()
        };
        assert_eq!(Prices::default().of_query(&ddl, false), Some(0.0));
    }
}
