//! The columns that an expression can see, and how a name finds one.

use std::rc::Rc;

use sqlparser::ast::NamedWindowDefinition;

use super::value::Value;
use super::{Traced, Tracer};

/// A column of a relation.
#[derive(Clone)]
pub struct Field {
    /// The relation's alias, or the three parts of its table's name.
    pub relation: Rc<[String]>,
    pub name: Name,
    pub value: Value,
    /// A key that `USING` has replaced: `*` leaves it out, and only a qualified name finds it.
    pub is_replaced: bool,
}

#[derive(Clone)]
pub enum Name {
    Known(Rc<str>),
    Anonymous,
    /// Any number of columns whose names are unknown, as in a table without a schema.
    ///
    /// Each has the sources of the field's value. If the index of a table is given, each also comes
    /// from that table's column of the same name.
    Unknown(Option<usize>),
}

impl Field {
    pub fn new(name: Name, value: Value) -> Self {
        Self {
            relation: Rc::default(),
            name,
            value,
            is_replaced: false,
        }
    }

    pub fn named(name: impl Into<Rc<str>>, value: Value) -> Self {
        let name = name.into();
        Self::new(
            if name.is_empty() {
                Name::Anonymous
            } else {
                Name::Known(name)
            },
            value,
        )
    }

    pub fn known_name(&self) -> Option<&str> {
        match &self.name {
            Name::Known(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.known_name() == Some(name)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.name, Name::Unknown(_))
    }

    pub fn is_in(&self, qualifier: &[&str]) -> bool {
        let mut own = self.relation.iter().rev();
        qualifier
            .iter()
            .rev()
            .all(|part| own.next().is_some_and(|own| own == part))
    }
}

/// The values of `fields` as `count` columns. Those whose position is uncertain are lost.
pub fn by_position(fields: &[Field], count: usize) -> Vec<Value> {
    let mut values = vec![Value::lost(); count];
    let is_open = fields.iter().any(Field::is_unknown);
    if fields.len() == count || (is_open && fields.len() < count) {
        let is_fixed = |(_, field): &(&mut Value, &Field)| !field.is_unknown();
        let copy = |(value, field): (&mut Value, &Field)| *value = field.value.clone();
        values
            .iter_mut()
            .zip(fields)
            .take_while(is_fixed)
            .for_each(copy);
        values
            .iter_mut()
            .rev()
            .zip(fields.iter().rev())
            .take_while(is_fixed)
            .for_each(copy);
    }
    values
}

#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub fields: &'a [Field],
    pub windows: &'a [NamedWindowDefinition],
    /// In `MATCH_RECOGNIZE`, any word may qualify a column.
    pub has_pattern_variables: bool,
    pub outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn of(fields: &'a [Field]) -> Self {
        Self {
            fields,
            ..Self::default()
        }
    }

    pub fn inner(&'a self, fields: &'a [Field]) -> Self {
        Self {
            fields,
            outer: Some(self),
            ..*self
        }
    }

    /// This scope and those around it, innermost first.
    pub fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }
}

impl Tracer<'_> {
    /// Resolves `[[[catalog.]database.]table.]column[.field…]` as Trino does: the innermost scope
    /// first, and within it the longest qualifier.
    pub(super) fn resolve(&mut self, mut path: &[&str], scope: &Scope<'_>) -> Traced<Value> {
        if let [first, rest @ ..] = path
            && scope.has_pattern_variables
            && !rest.is_empty()
            && !scope.fields.iter().any(|field| field.is_called(first))
        {
            path = rest;
        }
        // A table with unknown columns is taken as the source only if it is the sole candidate.
        let mut possible = Vec::new();
        for level in scope.levels() {
            for length in (0..path.len().min(4)).rev() {
                self.spend(1 + level.fields.len())?;
                let (qualifier, rest) = path.split_at(length);
                let is_qualified = length > 0;
                let visible = || {
                    level.fields.iter().filter(|field| {
                        field.is_in(qualifier) && (is_qualified || !field.is_replaced)
                    })
                };
                let mut found: Vec<_> =
                    visible().filter(|field| field.is_called(rest[0])).collect();
                if found.is_empty() {
                    found.extend(visible().filter(|field| field.is_unknown()));
                    if !is_qualified {
                        possible.append(&mut found);
                    }
                } else if !is_qualified {
                    found.append(&mut possible);
                }
                if !found.is_empty() {
                    return self.sole_candidate(&found, rest);
                }
            }
        }
        self.sole_candidate(&possible, path)
    }

    /// The value of `column[.field…]`, if there is just one candidate for the column.
    fn sole_candidate(&mut self, candidates: &[&Field], path: &[&str]) -> Traced<Value> {
        if candidates.iter().any(|field| field.is_unknown()) {
            self.unresolved
                .extend(path.iter().map(|&name| name.to_owned()));
        }
        // A name such as "$path" describes the file, and is no column.
        let is_file_property = matches!(path, [name] if name.starts_with('$'));
        let value = match candidates {
            [] if is_file_property => Value::default(),
            [field] => match (&field.name, path.first()) {
                (Name::Unknown(_), _) if is_file_property => Value::default(),
                (Name::Unknown(Some(table)), Some(name)) => {
                    let column = self.source(*table, Rc::from(*name))?;
                    self.computed_from([&field.value, &column])?
                }
                _ => field.value.clone(),
            },
            _ => Value::lost(),
        };
        Ok(path
            .iter()
            .skip(1)
            .fold(value, |value, name| value.field(name)))
    }
}
