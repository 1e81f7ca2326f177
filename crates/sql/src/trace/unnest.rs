//! Traces what spreads one value over several columns: `UNNEST`, `row.*` and Hive's `explode`.

use std::iter::repeat_n;

use sqlparser::ast::{Expr, LateralView};

use super::relation::qualify;
use super::scope::{Field, Name, Scope, by_position};
use super::value::{Shape, Value};
use super::{Traced, Tracer, Untraceable};
use crate::parse::name_parts;

impl Tracer<'_> {
    /// `count` is how many columns the alias names, or 0. It decides where types are unknown.
    pub(super) fn unnest(
        &mut self,
        arguments: &[Value],
        has_ordinality: bool,
        count: usize,
    ) -> Traced<Vec<Field>> {
        let mut fields = Vec::new();
        for argument in arguments {
            let columns = spread(argument, true);
            self.spend_on_values(columns.len())?;
            fields.extend(columns);
        }
        let count = count.saturating_sub(usize::from(has_ordinality));
        if count > 0 {
            // Athena also lets one column take a whole row, as Presto did.
            if fields.len() > count {
                fields = arguments
                    .iter()
                    .flat_map(|argument| spread(argument, false))
                    .collect();
            }
            fields = fill(fields, count);
        }
        if has_ordinality {
            fields.push(Field::new(Name::Anonymous, Value::default()));
        }
        Ok(fields)
    }

    pub(super) fn lateral_view(
        &mut self,
        view: &LateralView,
        scope: &Scope<'_>,
    ) -> Traced<Vec<Field>> {
        let Expr::Function(function) = &view.lateral_view else {
            return Err(Untraceable);
        };
        let arguments = self.arguments(function, scope)?;
        let count = view.lateral_col_alias.len();
        let mut fields = match name_parts(&function.name)[..] {
            ["explode" | "explode_outer" | "inline" | "inline_outer"] => {
                self.unnest(&arguments, false, count)?
            }
            ["posexplode" | "posexplode_outer"] => {
                let mut fields = self.unnest(&arguments, true, count)?;
                fields.rotate_right(1);
                fields
            }
            ["json_tuple"] => fill(
                vec![Field::new(
                    Name::Unknown(None),
                    self.computed_from(&arguments)?,
                )],
                count,
            ),
            _ => vec![Field::new(Name::Unknown(None), Value::lost())],
        };
        if count > 0 {
            let columns = view
                .lateral_col_alias
                .iter()
                .zip(by_position(&fields, count));
            fields = columns
                .map(|(name, value)| Field::named(name.value.as_str(), value))
                .collect();
        }
        qualify(&mut fields, &name_parts(&view.lateral_view_name));
        Ok(fields)
    }
}

pub fn row_fields(row: &Value) -> Vec<Field> {
    match row.shape.as_deref() {
        Some(Shape::Row(fields)) => fields
            .iter()
            .map(|(name, value)| Field::named(name.clone(), value.clone()))
            .collect(),
        _ => vec![Field::new(Name::Unknown(None), row.without_shape())],
    }
}

/// The columns that `UNNEST` makes of one argument.
fn spread(argument: &Value, opens_rows: bool) -> Vec<Field> {
    let column = |value: &Value| Field::new(Name::Anonymous, value.clone());
    match argument.shape.as_deref() {
        Some(Shape::Map(key, value)) => vec![column(key), column(value)],
        Some(Shape::Array(element)) => match element.shape.as_deref() {
            Some(Shape::Row(_)) | None if opens_rows => row_fields(element),
            _ => vec![column(element)],
        },
        _ => row_fields(&argument.without_shape()),
    }
}

/// Gives the arguments of unknown type their columns, if there is only one way to reach `count`.
fn fill(fields: Vec<Field>, count: usize) -> Vec<Field> {
    let unknown = fields.iter().filter(|field| field.is_unknown()).count();
    let spare = match count.checked_sub(fields.len()) {
        Some(spare) if spare == 0 || unknown == 1 => spare,
        _ => return fields,
    };
    let columns = |field: Field| {
        let width = if field.is_unknown() { 1 + spare } else { 1 };
        let value = if width > 1 {
            field.value.unknown_part()
        } else {
            field.value
        };
        repeat_n(Field::new(Name::Anonymous, value), width)
    };
    fields.into_iter().flat_map(columns).collect()
}
