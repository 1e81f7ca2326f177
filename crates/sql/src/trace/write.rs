//! Matches traced values with the columns that a statement writes.

use foldhash::HashMap;
use sqlparser::ast::{
    Assignment, AssignmentTarget, Merge, MergeAction, MergeInsertKind, MergeUpdateKind, ObjectName,
    Statement,
};

use super::scope::{Field, Scope, by_position};
use super::value::Value;
use super::{Target, Traced, Tracer, Untraceable};
use crate::parse::name_parts;

impl Tracer<'_> {
    /// The columns written. A column may come twice, and one without a name could not be told.
    pub(super) fn written(&mut self, tree: &Statement, target: &Target<'_>) -> Traced<Vec<Field>> {
        let top = Scope::default();
        match tree {
            Statement::Query(query) => {
                let fields = self.query(query, &top)?;
                match target.columns {
                    Some(names) if target.is_stored_view => Ok(view_columns(names, &fields)),
                    Some(names) => Ok(named(names, &fields)),
                    None if target.is_new => Ok(fields),
                    None => Ok(named(&self.all_columns(target), &fields)),
                }
            }
            Statement::Update(update) if update.from.is_none() => {
                let fields = self.joined(&update.table, &top, &top)?;
                self.assigned(&update.assignments, &Scope::of(&fields))
            }
            Statement::Merge(merge) => self.merged(merge, target),
            Statement::Delete(_) => Ok(Vec::new()),
            _ => Err(Untraceable),
        }
    }

    fn merged(&mut self, merge: &Merge, target: &Target<'_>) -> Traced<Vec<Field>> {
        let top = Scope::default();
        let source = self.relation(&merge.source, &top, &top)?;
        let mut both = self.relation(&merge.table, &top, &top)?;
        both.extend(source.iter().cloned());
        let mut written = Vec::new();
        for clause in &merge.clauses {
            match &clause.action {
                MergeAction::Update(update) => {
                    let MergeUpdateKind::Set(assignments) = &update.kind else {
                        return Err(Untraceable);
                    };
                    written.extend(self.assigned(assignments, &Scope::of(&both))?);
                }
                MergeAction::Insert(insert) => {
                    let MergeInsertKind::Values(values) = &insert.kind else {
                        return Err(Untraceable);
                    };
                    let names = match &insert.columns[..] {
                        [] => self.all_columns(target),
                        listed => listed.iter().map(column_name).collect(),
                    };
                    self.spend_on_values(names.len())?;
                    written.extend(named(&names, &self.rows(values, &Scope::of(&source))?));
                }
                MergeAction::Delete { .. } | MergeAction::DoNothing { .. } => {}
            }
        }
        Ok(written)
    }

    fn assigned(&mut self, assignments: &[Assignment], scope: &Scope<'_>) -> Traced<Vec<Field>> {
        assignments
            .iter()
            .map(|assignment| match &assignment.target {
                AssignmentTarget::ColumnName(name) => Ok(Field::named(
                    column_name(name),
                    self.value(&assignment.value, scope)?,
                )),
                AssignmentTarget::Tuple(_) => Err(Untraceable),
            })
            .collect()
    }

    /// Empty if the table is unknown.
    fn all_columns(&self, target: &Target<'_>) -> Vec<String> {
        let columns = self.columns(target.table).unwrap_or_default();
        columns.iter().map(|column| column.name.clone()).collect()
    }
}

fn named(names: &[String], fields: &[Field]) -> Vec<Field> {
    if names.is_empty() {
        return vec![Field::named("", Value::lost())];
    }
    let columns = names.iter().zip(by_position(fields, names.len()));
    columns
        .map(|(name, value)| Field::named(name.as_str(), value))
        .collect()
}

/// Matches a view's results with the columns that the catalog lists for it.
///
/// They match by position, unless a table under `*` has since changed. Then they match by name.
fn view_columns(names: &[String], fields: &[Field]) -> Vec<Field> {
    let mut traced: Vec<_> = fields
        .iter()
        .map(|field| field.known_name().unwrap_or_default())
        .collect();
    let mut stored: Vec<_> = names.iter().map(String::as_str).collect();
    let is_in_place = traced == stored;
    traced.sort_unstable();
    stored.sort_unstable();
    let is_reordered = !is_in_place && traced == stored;
    if names.len() == fields.len() && !is_reordered || fields.iter().any(Field::is_unknown) {
        return named(names, fields);
    }
    let mut by_name = HashMap::default();
    for field in fields {
        if let Some(name) = field.known_name() {
            by_name
                .entry(name)
                .and_modify(|value| *value = Value::lost())
                .or_insert_with(|| field.value.clone());
        }
    }
    let column = |name: &String| {
        Field::named(
            name.as_str(),
            by_name.remove(name.as_str()).unwrap_or_else(Value::lost),
        )
    };
    names.iter().map(column).collect()
}

fn column_name(name: &ObjectName) -> String {
    name_parts(name).pop().unwrap_or_default().to_owned()
}
