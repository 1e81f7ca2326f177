//! What a statement does, as its first words tell.

use crate::lexer::Quoting;
use crate::words::Words;

/// What a statement does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum StatementKind {
    /// `SELECT`, `WITH`, `VALUES` or `TABLE`.
    Select,
    /// `INSERT`.
    Insert,
    /// `MERGE`.
    Merge,
    /// `UPDATE`.
    Update,
    /// `DELETE`.
    Delete,
    /// `UNLOAD`.
    Unload,
    /// `CREATE TABLE … AS`.
    CreateTableAsSelect,
    /// `CREATE TABLE` without a query.
    CreateTable,
    /// `ALTER TABLE`.
    AlterTable,
    /// `DROP TABLE`.
    DropTable,
    /// `CREATE VIEW`.
    CreateView,
    /// `ALTER VIEW`.
    AlterView,
    /// `DROP VIEW`.
    DropView,
    /// `CREATE DATABASE`.
    CreateDatabase,
    /// `ALTER DATABASE`.
    AlterDatabase,
    /// `DROP DATABASE`.
    DropDatabase,
    /// `MSCK REPAIR`.
    MsckRepair,
    /// `OPTIMIZE`.
    Optimize,
    /// `VACUUM`.
    Vacuum,
    /// `EXPLAIN`, which runs nothing.
    Explain,
    /// `EXPLAIN ANALYZE`, which runs its statement.
    ExplainAnalyze,
    /// `PREPARE`.
    Prepare,
    /// `EXECUTE`.
    Execute,
    /// `DEALLOCATE`.
    Deallocate,
    /// `DESCRIBE` of a table or view.
    DescribeTable,
    /// `DESCRIBE DATABASE`.
    DescribeDatabase,
    /// `SHOW COLUMNS`.
    ShowColumns,
    /// `SHOW CREATE TABLE`.
    ShowCreateTable,
    /// `SHOW CREATE VIEW`.
    ShowCreateView,
    /// `SHOW DATABASES` or `SHOW SCHEMAS`.
    ShowDatabases,
    /// `SHOW FUNCTIONS`.
    ShowFunctions,
    /// `SHOW PARTITIONS`.
    ShowPartitions,
    /// `SHOW STATS`.
    ShowStats,
    /// `SHOW TABLES`.
    ShowTables,
    /// `SHOW TBLPROPERTIES`.
    ShowTableProperties,
    /// `SHOW VIEWS`.
    ShowViews,
    /// Any other `SHOW`.
    ShowOther,
    /// None of these.
    #[default]
    Unknown,
}

use StatementKind::*;

impl StatementKind {
    /// The kind in Athena's spelling.
    pub fn label(self) -> &'static str {
        match self {
            Select => "SELECT",
            Insert => "INSERT",
            Merge => "MERGE",
            Update => "UPDATE",
            Delete => "DELETE",
            Unload => "UNLOAD",
            CreateTableAsSelect => "CREATE_TABLE_AS_SELECT",
            CreateTable => "CREATE_TABLE",
            AlterTable => "ALTER_TABLE",
            DropTable => "DROP_TABLE",
            CreateView => "CREATE_VIEW",
            AlterView => "ALTER_VIEW",
            DropView => "DROP_VIEW",
            CreateDatabase => "CREATE_DATABASE",
            AlterDatabase => "ALTER_DATABASE",
            DropDatabase => "DROP_DATABASE",
            MsckRepair => "MSCK_REPAIR",
            Optimize => "OPTIMIZE",
            Vacuum => "VACUUM_TABLE",
            Explain | ExplainAnalyze => "EXPLAIN",
            Prepare => "PREPARE",
            Execute => "EXECUTE",
            Deallocate => "DEALLOCATE",
            DescribeTable => "DESCRIBE_TABLE",
            DescribeDatabase => "DESCRIBE_DATABASE",
            ShowColumns => "SHOW_COLUMNS",
            ShowCreateTable => "SHOW_CREATE_TABLE",
            ShowCreateView => "SHOW_CREATE_VIEW",
            ShowDatabases => "SHOW_DATABASES",
            ShowFunctions => "SHOW_FUNCTIONS",
            ShowPartitions => "SHOW_PARTITIONS",
            ShowStats => "SHOW_STATS",
            ShowTables => "SHOW_TABLES",
            ShowTableProperties => "SHOW_TBLPROPERTIES",
            ShowViews => "SHOW_VIEWS",
            ShowOther => "SHOW",
            Unknown => "UNKNOWN",
        }
    }

    /// Whether it may read table data, and so be billed. False for true DDL and utility statements.
    pub fn scans_data(self) -> bool {
        self.changes_rows()
            || matches!(
                self,
                Select | Unload | Optimize | Vacuum | ExplainAnalyze | Execute | Unknown
            )
    }

    /// Whether other tables can feed its target.
    pub(crate) fn has_lineage(self) -> bool {
        self.changes_rows() || self == CreateView
    }

    fn changes_rows(self) -> bool {
        matches!(self, Insert | Merge | Update | Delete | CreateTableAsSelect)
    }

    #[rustfmt::skip]
    pub(crate) fn only_reads(self) -> bool {
        self.lists_names() || matches!(
            self,
            Select | DescribeTable | DescribeDatabase | ShowColumns | ShowCreateTable | ShowCreateView
                | ShowFunctions | ShowPartitions | ShowStats | ShowTableProperties
        )
    }

    pub(crate) fn lists_names(self) -> bool {
        matches!(self, ShowDatabases | ShowTables | ShowViews | ShowOther)
    }

    /// The rules that Athena lexes it by. Where that is unsure it is Hive's, which hide more.
    pub(crate) fn quoting(self) -> Quoting {
        match self {
            CreateView | AlterView | DropView | ShowCreateView | ShowStats => Quoting::Trino,
            _ if self != Unknown && self.scans_data() => Quoting::Trino,
            _ => Quoting::Hive,
        }
    }

    /// Splits off the leading keywords. `CREATE TABLE … AS` is told apart later, by the head.
    pub(crate) fn split(words: Words<'_>) -> (Self, Words<'_>) {
        match words {
            ["select" | "with" | "values" | "table" | "(", ..]
            | ["using", "external" | "function", ..] => (Select, words),
            ["insert", "into" | "overwrite", "table", rest @ ..]
            | ["insert", "into", rest @ ..] => (Insert, rest),
            ["merge", "into", rest @ ..] => (Merge, rest),
            ["update", rest @ ..] => (Update, rest),
            ["delete", "from", rest @ ..] => (Delete, rest),
            ["unload", rest @ ..] => (Unload, rest),
            ["create", rest @ ..] => split_object(rest, [CreateTable, CreateView, CreateDatabase]),
            ["alter", rest @ ..] => split_object(rest, [AlterTable, AlterView, AlterDatabase]),
            ["drop", rest @ ..] => split_object(rest, [DropTable, DropView, DropDatabase]),
            ["msck", "repair", "table", rest @ ..] => (MsckRepair, rest),
            ["optimize", rest @ ..] => (Optimize, rest),
            ["vacuum", rest @ ..] => (Vacuum, rest),
            ["execute", rest @ ..] => (Execute, rest),
            ["deallocate", rest @ ..] => (Deallocate, rest),
            ["describe" | "desc", rest @ ..] => split_describe(rest),
            ["show", rest @ ..] => split_show(rest),
            _ => (Unknown, words),
        }
    }
}

/// Reads what follows `CREATE`, `ALTER` or `DROP`, and picks one of the three kinds.
fn split_object(
    mut words: Words<'_>,
    [table, view, database]: [StatementKind; 3],
) -> (StatementKind, Words<'_>) {
    while let [
        "or" | "replace" | "external" | "protected" | "multi" | "dialect" | "materialized",
        rest @ ..,
    ] = words
    {
        words = rest;
    }
    let (kind, rest) = match words {
        ["table", rest @ ..] => (table, rest),
        ["view", rest @ ..] => (view, rest),
        ["database" | "schema", rest @ ..] => (database, rest),
        _ => (Unknown, words),
    };
    match rest {
        ["if", "not", "exists", rest @ ..] | ["if", "exists", rest @ ..] | rest => (kind, rest),
    }
}

fn split_describe(words: Words<'_>) -> (StatementKind, Words<'_>) {
    match words {
        [] | [_] | [_, ".", ..] => (DescribeTable, words),
        ["database" | "schema", "extended", rest @ ..] | ["database" | "schema", rest @ ..] => {
            (DescribeDatabase, rest)
        }
        // These describe a prepared statement, whose text is not at hand.
        ["input" | "output", ..] => (ShowOther, words),
        ["extended" | "formatted" | "view" | "table", rest @ ..] | rest => (DescribeTable, rest),
    }
}

fn split_show(words: Words<'_>) -> (StatementKind, Words<'_>) {
    match words {
        ["columns", "from" | "in", rest @ ..] => (ShowColumns, rest),
        ["create", rest @ ..] => {
            split_object(rest, [ShowCreateTable, ShowCreateView, DescribeDatabase])
        }
        ["databases" | "schemas", rest @ ..] => (ShowDatabases, rest),
        ["functions", rest @ ..] => (ShowFunctions, rest),
        ["partitions", "from" | "in", rest @ ..] | ["partitions", rest @ ..] => {
            (ShowPartitions, rest)
        }
        ["stats", "for", rest @ ..] => (ShowStats, rest),
        ["tables", rest @ ..] => (ShowTables, rest),
        ["tblproperties", rest @ ..] => (ShowTableProperties, rest),
        ["views", rest @ ..] => (ShowViews, rest),
        _ => (ShowOther, words),
    }
}
