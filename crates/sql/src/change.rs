//! What a statement does to the existence, name or columns of a table.

use athena_agent_model::{DatabaseName, TableName};
use serde::{Deserialize, Serialize};

use crate::StatementKind::*;
use crate::head::Head;
use crate::words::{Words, is_wordlike, split_before, split_group, table_name, unquote};

/// What a statement does to a table or view, if it succeeds. Its kind tells which of the two it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableChange {
    /// `CREATE TABLE`, with or without a query, or `CREATE VIEW`.
    Created {
        /// The new table.
        table: TableName,
        /// The names of its columns in `SELECT *` order, if the statement tells all of them.
        columns: Option<Vec<String>>,
        /// Whether it has `IF NOT EXISTS`, and so did nothing if the table was already there.
        if_not_exists: bool,
    },
    /// `DROP`.
    Dropped(TableName),
    /// `ALTER … RENAME TO`.
    Renamed {
        /// The old name.
        from: TableName,
        /// The new name.
        to: TableName,
    },
    /// An `ALTER` that adds, drops, renames, moves or retypes columns.
    ColumnsChanged(TableName),
}

/// The columns of a table that a query creates are left for the tracer to fill in.
pub fn table_change(head: &Head<'_>, default: &DatabaseName) -> Option<TableChange> {
    let target = |index: usize| table_name(head.targets.get(index)?, default);
    let table = target(0)?;
    let created = |columns| TableChange::Created {
        table: table.clone(),
        columns,
        if_not_exists: head.has_if_not_exists,
    };
    Some(match (head.action, head.after_target) {
        (CreateTable, definition) => created(declared_columns(definition)),
        (CreateTableAsSelect | CreateView, _) => created(None),
        (DropTable | DropView, _) => TableChange::Dropped(table),
        (AlterTable | AlterView, ["rename", "to", ..]) => TableChange::Renamed {
            from: table,
            to: target(1)?,
        },
        (AlterTable, ["change", ..] | [_, "column" | "columns", ..]) => {
            TableChange::ColumnsChanged(table)
        }
        (AlterView, _) if head.body.is_some() => TableChange::ColumnsChanged(table),
        _ => return None,
    })
}

/// The names in `(a int, b string) … PARTITIONED BY (c date)`.
fn declared_columns(definition: Words<'_>) -> Option<Vec<String>> {
    let (list, rest) = split_group(definition)?;
    let mut columns = split_declarations(list);
    if let ["partitioned", "by", rest @ ..] = split_before(rest, |word| word == "partitioned").1 {
        // Hive declares further columns here. Iceberg gives no type: `(region, day(sold_at))`.
        let has_type = |key: &Words<'_>| key.get(1).is_some_and(|word| is_wordlike(word));
        columns.extend(
            split_declarations(split_group(rest)?.0)
                .into_iter()
                .filter(has_type),
        );
    }
    let name = |column: Words<'_>| match column {
        [name, _, ..]
            if is_wordlike(name) && !matches!(*name, "like" | "constraint" | "primary") =>
        {
            Some(unquote(name).into_owned())
        }
        _ => None,
    };
    columns.into_iter().map(name).collect()
}

/// Splits at commas, except those within a type such as `map<string, decimal(9, 2)>`.
fn split_declarations(list: Words<'_>) -> Vec<Words<'_>> {
    let mut depth = 0_usize;
    let is_separator = |word: &&str| {
        match *word {
            "(" | "<" => depth += 1,
            ")" | ">" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && *word == ","
    };
    list.split(is_separator).collect()
}
