//! Reads the head of a statement: its kind and the names that stand outside its query.

use crate::kind::StatementKind::{self, *};
use crate::words::{
    Words, is_wordlike, may_hold_query, split_before, split_group, split_name, split_name_list,
};

/// The parts of a dotted name.
pub type Name = Vec<String>;

/// What a statement's words tell without the parser.
#[derive(Default)]
pub struct Head<'a> {
    pub kind: StatementKind,
    /// The kind of the statement within `EXPLAIN` or `PREPARE`, or else the same as `kind`.
    pub action: StatementKind,
    /// The tables that the action changes. A query fills the first.
    pub targets: Vec<Name>,
    /// The columns that the query fills, if they are listed.
    pub columns: Option<Vec<String>>,
    /// Tables that are named, but neither read nor changed.
    pub mentions: Vec<Name>,
    pub database: Option<Name>,
    /// What is left for the parser: a query, or a whole `MERGE`, `UPDATE` or `DELETE`.
    pub body: Option<Words<'a>>,
    /// The words that follow the first target.
    pub after_target: Words<'a>,
    /// Whether it has `IF NOT EXISTS` before its target.
    pub has_if_not_exists: bool,
    /// Whether every name outside the body was found.
    pub is_understood: bool,
}

impl<'a> Head<'a> {
    pub fn read(words: Words<'a>) -> Self {
        let (wrapper, statement) = split_wrapper(words);
        let (action, rest) = StatementKind::split(statement);
        let mut head = Self {
            action,
            has_if_not_exists: statement[..statement.len() - rest.len()]
                .ends_with(&["not", "exists"]),
            ..Self::default()
        };
        head.is_understood = head.read_names(statement, rest).is_some();
        head.kind = wrapper.unwrap_or(head.action);
        head
    }

    /// Whether the action is carried out, rather than only planned or stored.
    pub fn runs(&self) -> bool {
        !matches!(self.kind, Explain | Prepare)
    }

    /// Every part of every name that stands outside the query.
    pub fn name_parts(&self) -> impl Iterator<Item = &String> {
        let names = self
            .targets
            .iter()
            .chain(&self.mentions)
            .chain(&self.database);
        names.flatten()
    }

    /// `None` if some name may have been missed.
    fn read_names(&mut self, statement: Words<'a>, rest: Words<'a>) -> Option<()> {
        let tail = match (self.action, rest) {
            (Execute | ShowOther | Unknown, _) => return None,
            (Deallocate | ShowFunctions, _) => rest,
            (Select, _) => return self.set_body(rest),
            (Unload, _) | (ShowStats, ["(", ..]) => {
                let (query, tail) = split_group(rest)?;
                self.body = Some(query);
                tail
            }
            (ShowTables | ShowViews, ["in" | "from", rest @ ..])
            | (CreateDatabase | AlterDatabase | DropDatabase | DescribeDatabase, rest) => {
                let (name, tail) = split_name(rest)?;
                self.database = Some(name);
                tail
            }
            (ShowDatabases, ["in" | "from", _, tail @ ..]) => tail,
            (ShowTables | ShowViews | ShowDatabases, _) => {
                let is_pattern =
                    |word: &&str| matches!(*word, "like" | "?") || word.starts_with(['\'', '"']);
                return rest.first().is_none_or(is_pattern).then_some(());
            }
            (action, _) if action.only_reads() => self.read_mention(rest)?,
            _ => {
                let (name, tail) = split_name(rest)?;
                self.targets.push(name);
                self.after_target = tail;
                return self.read_after_target(statement, tail);
            }
        };
        names_nothing(tail)
    }

    fn read_mention(&mut self, words: Words<'a>) -> Option<Words<'a>> {
        let (name, tail) = split_name(words)?;
        if let (ShowColumns, ["from" | "in", rest @ ..]) = (self.action, tail) {
            let (database, tail) = split_name(rest)?;
            self.mentions.push([database, name].concat());
            return Some(tail);
        }
        self.mentions.push(name);
        Some(tail)
    }

    fn read_after_target(&mut self, statement: Words<'a>, tail: Words<'a>) -> Option<()> {
        let (columns, after_columns) = split_name_list(tail).unzip();
        self.columns = columns.map(|names| names.into_iter().map(String::from).collect());
        match (self.action, after_columns.unwrap_or(tail)) {
            (Merge | Update | Delete, _) => self.set_body(statement),
            (Insert, query) => self.set_body(query),
            (CreateTable, rest @ (["as" | "with", ..] | ["comment", _, "as" | "with", ..])) => {
                self.action = CreateTableAsSelect;
                match query_after_as(rest)? {
                    [query @ .., "with", "no", "data"] | [query @ .., "with", "data"] | query => {
                        self.set_body(query)
                    }
                }
            }
            (CreateTable, ["like", rest @ ..] | ["(", "like", rest @ ..]) => {
                let tail = self.read_mention(rest)?;
                names_nothing(tail.strip_prefix(&[")"]).unwrap_or(tail))
            }
            (AlterTable | AlterView, ["rename", "to", rest @ ..]) => {
                let (name, tail) = split_name(rest)?;
                self.targets.push(name);
                names_nothing(tail)
            }
            (CreateView, rest) => self.set_body(query_after_as(rest)?),
            (AlterView, rest) if rest.contains(&"as") => self.set_body(query_after_as(rest)?),
            _ => names_nothing(tail),
        }
    }

    fn set_body(&mut self, body: Words<'a>) -> Option<()> {
        self.body = Some(body);
        Some(())
    }
}

/// Splits off `EXPLAIN` with its options, or `PREPARE name FROM`.
fn split_wrapper(words: Words<'_>) -> (Option<StatementKind>, Words<'_>) {
    let mut rest = match words {
        ["prepare", _, "from", rest @ ..] => return (Some(Prepare), rest),
        ["explain", rest @ ..] => rest,
        _ => return (None, words),
    };
    let mut kind = Explain;
    loop {
        match (rest, split_group(rest)) {
            (["analyze", after @ ..], _) => {
                kind = ExplainAnalyze;
                rest = after;
            }
            (["verbose", after @ ..], _) | (_, Some((["type" | "format", ..], after))) => {
                rest = after
            }
            _ => return (Some(kind), rest),
        }
    }
}

fn query_after_as(words: Words<'_>) -> Option<Words<'_>> {
    split_before(words, |word| word == "as")
        .1
        .strip_prefix(&["as"])
}

/// Checks that the words after a name neither continue it, as in `my-db.t`, nor hold a query.
fn names_nothing(tail: Words<'_>) -> Option<()> {
    let starts_clause = |word: &&str| is_wordlike(word) || word.starts_with(['(', '\'', '?']);
    (tail.first().is_none_or(starts_clause) && !may_hold_query(tail)).then_some(())
}
