//! Finds the tables in a syntax tree. It visits every node, so no clause is missed.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};

use athena_agent_model::{DatabaseName, TableName};
use foldhash::HashMap;
use sqlparser::ast::{Query, Select, Statement, TableFactor, Visit, Visitor};

use crate::parse::name_parts;
use crate::words::table_name;

/// The tables of one statement.
pub struct Tables {
    /// Leaves out the target of a write, and what only an unused CTE reads.
    pub read: BTreeSet<TableName>,
    pub named: BTreeSet<TableName>,
}

/// `None` if there may be others, or if the tree holds what Trino would not accept.
pub fn find_tables(tree: &Statement, default: &DatabaseName) -> Option<Tables> {
    let mut finder = Finder {
        default,
        is_target_next: !matches!(tree, Statement::Query(_)),
        has_statement: false,
        parts: vec![Part::default()],
        current: 0,
        ctes: HashMap::default(),
        visible: HashMap::default(),
    };
    tree.visit(&mut finder).continue_value()?;
    let named = finder
        .parts
        .iter()
        .flat_map(|part| part.tables.clone())
        .collect();
    let mut read = BTreeSet::new();
    let mut reached = vec![0];
    while let Some(index) = reached.pop() {
        let part = std::mem::take(&mut finder.parts[index]);
        read.extend(part.tables);
        reached.extend(part.ctes);
    }
    Some(Tables { read, named })
}

/// What the statement itself, or one CTE, refers to.
#[derive(Default)]
struct Part {
    tables: Vec<TableName>,
    ctes: Vec<usize>,
}

struct Cte {
    name: String,
    part: usize,
    outer_part: usize,
    is_recursive: bool,
}

struct Finder<'a> {
    default: &'a DatabaseName,
    is_target_next: bool,
    has_statement: bool,
    parts: Vec<Part>,
    current: usize,
    /// Keyed by the address of the CTE's query, because a visitor is not shown the CTE itself.
    ctes: HashMap<*const Query, Cte>,
    /// The parts that each name stands for, innermost last.
    visible: HashMap<String, Vec<usize>>,
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_statement(&mut self, _: &Statement) -> ControlFlow<()> {
        let is_nested = std::mem::replace(&mut self.has_statement, true);
        if is_nested { Break(()) } else { Continue(()) }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        if select.into.is_some() {
            Break(())
        } else {
            Continue(())
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if let Some(cte) = self.ctes.get(&std::ptr::from_ref(query)) {
            self.current = cte.part;
            if cte.is_recursive {
                self.visible
                    .entry(cte.name.clone())
                    .or_default()
                    .push(cte.part);
            }
        }
        let Some(with) = &query.with else {
            return Continue(());
        };
        for cte in &with.cte_tables {
            let declared = Cte {
                name: cte.alias.name.value.clone(),
                part: self.parts.len(),
                outer_part: self.current,
                is_recursive: with.recursive,
            };
            self.ctes.insert(&raw const *cte.query, declared);
            self.parts.push(Part::default());
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.visible
                .get_mut(&cte.alias.name.value)
                .and_then(Vec::pop);
        }
        if let Some(cte) = self.ctes.remove(&std::ptr::from_ref(query)) {
            self.current = cte.outer_part;
            if !cte.is_recursive {
                self.visible.entry(cte.name).or_default().push(cte.part);
            }
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let parts = match factor {
            TableFactor::Table {
                name, args: None, ..
            } => name_parts(name),
            TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. }
            | TableFactor::UNNEST { .. }
            | TableFactor::MatchRecognize { .. } => return Continue(()),
            _ => return Break(()),
        };
        if std::mem::take(&mut self.is_target_next) {
            return Continue(());
        }
        let current = &mut self.parts[self.current];
        if let [name] = parts[..]
            && let Some(cte) = self.visible.get(name).and_then(|parts| parts.last())
        {
            current.ctes.push(*cte);
        } else if let Some(table) = table_name(&parts, self.default) {
            current.tables.push(table);
        } else {
            return Break(());
        }
        Continue(())
    }
}
