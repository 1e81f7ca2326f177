//! The names that tools give to tables which live only as long as one job.

use std::iter::successors;

use crate::TableName;

const DBT_SUFFIXES: [&str; 5] = [
    "__dbt_tmp",
    "__dbt_tmp_snapshot",
    "__dbt_backup",
    SWAP_SUFFIX,
    "__tmp_not_partitioned",
];
const SWAP_SUFFIX: &str = "__ha";
/// dbt uses it too, but people also give it to copies that last.
const BACKUP_SUFFIX: &str = "__bkp";
const UUID_LENGTH: usize = 36;
/// No more suffixes fit in a name that Glue takes.
const MAX_SUFFIXES: usize = 64;

impl TableName {
    /// The table that one of dbt-athena's short-lived tables is named after, as if it lay in the same
    /// database. With dbt's `temp_schema` it lies in another. Any other name is unchanged.
    #[must_use]
    pub fn without_dbt_suffixes(&self) -> Self {
        let names = successors(Some(self.table()), |name| strip_dbt_suffix(name));
        self.parent()
            .table(names.take(MAX_SUFFIXES).last().unwrap_or_default())
    }

    /// Whether the name is one of dbt-athena's for a short-lived copy of a table.
    pub fn is_dbt_copy(&self) -> bool {
        strip_dbt_suffix(self.table()).is_some()
    }

    /// Whether the name is one that dbt or awswrangler gives to a short-lived table.
    pub fn is_short_lived(&self) -> bool {
        let is_hex_id = |id: &str| id.len() == 32 && id.chars().all(|c| c.is_ascii_hexdigit());
        self.is_dbt_copy()
            || self
                .table()
                .strip_prefix("temp_table_")
                .is_some_and(is_hex_id)
    }

    /// The table that dbt swaps this one into through Glue's API, which no query shows.
    pub fn dbt_swap_target(&self) -> Option<Self> {
        let target = self.table().strip_suffix(SWAP_SUFFIX)?;
        Some(self.parent().table(target))
    }
}

/// A table's name, then those of the tables whose rows it may hold a copy of.
pub(crate) fn with_originals(name: &str) -> impl Iterator<Item = &str> {
    successors(Some(name), |name| {
        strip_dbt_suffix(name).or(name.strip_suffix(BACKUP_SUFFIX))
    })
    .take(MAX_SUFFIXES)
}

fn strip_dbt_suffix(name: &str) -> Option<&str> {
    let with_fixed_suffix = DBT_SUFFIXES
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix));
    // The setting `unique_tmp_table_suffix` adds a UUID.
    let with_uuid = || {
        let (rest, id) = name.split_at_checked(name.len().checked_sub(UUID_LENGTH)?)?;
        let is_uuid = id.chars().all(|c| c.is_ascii_hexdigit() || c == '_');
        rest.strip_suffix("__dbt_tmp_").filter(|_| is_uuid)
    };
    with_fixed_suffix
        .or_else(with_uuid)
        .filter(|shorter| !shorter.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(table: &str) -> TableName {
        TableName::new("c", "d", table)
    }

    #[test]
    fn dbts_copies_are_named_after_their_table() {
        for copy in [
            "orders__dbt_tmp",
            "orders__dbt_tmp_snapshot",
            "orders__ha__tmp_not_partitioned",
            "orders__dbt_tmp_0b5d1c7e_9a3f_4e62_b8c4_d1a7f0e93c55",
        ] {
            assert!(name(copy).is_short_lived(), "{copy}");
            assert_eq!(name(copy).without_dbt_suffixes(), name("orders"));
        }
    }

    #[test]
    fn other_names_are_not_taken_for_short_lived() {
        assert!(name("temp_table_0b5d1c7e9a3f4e62b8c4d1a7f0e93c55").is_short_lived());
        for lasting in [
            "orders",
            "orders__bkp",
            "__ha",
            "temp_table_1",
            "orders__hashed",
        ] {
            assert!(!name(lasting).is_short_lived(), "{lasting}");
            assert_eq!(name(lasting).without_dbt_suffixes(), name(lasting));
        }
    }
}
