//! Where a value comes from.

use std::rc::Rc;

use athena_agent_model::DataType;

use super::{Traced, Tracer};

/// A column of a real table, as an index into the tracer's `sources`.
pub type Source = usize;

/// Marks a value that has further sources, which could not be found.
pub const LOST: Source = usize::MAX;

/// The columns that a value comes from, and as much of its type as is known.
#[derive(Clone, Default)]
pub struct Value {
    /// Sorted, each once. They include those of its parts.
    pub sources: Rc<[Source]>,
    /// `None` where the type is unknown.
    pub shape: Option<Rc<Shape>>,
    /// Whether the query built it, or some of it, from parts with sources of their own.
    pub is_assembled: bool,
}

/// As much of a type as `UNNEST` and `row.*` need, with the sources of each part.
pub enum Shape {
    Scalar,
    Array(Value),
    Map(Value, Value),
    /// A field without a name has an empty one.
    Row(Vec<(Rc<str>, Value)>),
}

impl Value {
    pub fn lost() -> Self {
        Self::from_source(LOST)
    }

    pub fn from_source(source: Source) -> Self {
        Self {
            sources: Rc::new([source]),
            ..Self::default()
        }
    }

    pub fn with_shape(&self, shape: Shape) -> Self {
        Self {
            shape: Some(Rc::new(shape)),
            ..self.clone()
        }
    }

    pub fn without_shape(&self) -> Self {
        Self {
            shape: None,
            ..self.clone()
        }
    }

    /// Marks it as built from parts.
    pub fn assembled(self) -> Self {
        let is_assembled = self.sources.len() > 1;
        Self {
            is_assembled,
            ..self
        }
    }

    /// Some field or element, when it is not known which. It has the sources of the whole value,
    /// unless the parts have sources of their own.
    pub fn unknown_part(&self) -> Self {
        if self.is_assembled {
            Self::lost()
        } else {
            self.without_shape()
        }
    }

    /// After a cast to a row of these fields, or to arrays of one.
    pub fn with_field_names(&self, names: &[&str]) -> Self {
        match self.shape.as_deref() {
            Some(Shape::Row(fields)) if fields.len() == names.len() => {
                let renamed = names
                    .iter()
                    .zip(fields)
                    .map(|(name, (_, value))| (Rc::from(*name), value.clone()));
                self.with_shape(Shape::Row(renamed.collect()))
            }
            Some(Shape::Array(element)) if !names.is_empty() => {
                self.with_shape(Shape::Array(element.with_field_names(names)))
            }
            _ => self.without_shape(),
        }
    }

    pub fn field(&self, name: &str) -> Self {
        let field = match self.shape.as_deref() {
            Some(Shape::Row(fields)) => fields.iter().find(|(field, _)| **field == *name),
            _ => None,
        };
        field.map_or_else(|| self.unknown_part(), |(_, value)| value.clone())
    }

    /// An element of an array or a value of a map.
    pub fn element(&self) -> Self {
        match self.shape.as_deref() {
            Some(Shape::Array(element) | Shape::Map(_, element)) => element.clone(),
            _ => self.without_shape(),
        }
    }
}

impl Tracer<'_> {
    /// Gives a table's column its shape. Every part counts as the column itself.
    pub(super) fn typed(&mut self, column: &Value, data_type: &DataType) -> Traced<Value> {
        self.spend_on_values(1)?;
        Ok(column.with_shape(match data_type {
            DataType::Scalar(_) => Shape::Scalar,
            DataType::Array(element) => Shape::Array(self.typed(column, element)?),
            DataType::Map(key, value) => {
                Shape::Map(self.typed(column, key)?, self.typed(column, value)?)
            }
            DataType::Row(fields) => Shape::Row(
                fields
                    .iter()
                    .map(|field| {
                        Ok((
                            field.name.to_lowercase().into(),
                            self.typed(column, &field.data_type)?,
                        ))
                    })
                    .collect::<Traced<_>>()?,
            ),
            DataType::Unparsed(_) => return Ok(column.clone()),
        }))
    }

    /// A value of unknown type that is computed from `values`.
    pub(super) fn computed_from<'v>(
        &mut self,
        values: impl IntoIterator<Item = &'v Value>,
    ) -> Traced<Value> {
        let mut sources = Vec::new();
        let mut is_assembled = false;
        for value in values {
            is_assembled |= value.is_assembled;
            self.spend(1 + value.sources.len() * size_of::<Source>())?;
            sources.extend_from_slice(&value.sources);
        }
        sources.sort_unstable();
        sources.dedup();
        Ok(Value {
            sources: sources.into(),
            shape: None,
            is_assembled,
        })
    }

    /// A value that is one or the other, and so keeps the shape that they share.
    pub(super) fn one_of(&mut self, a: &Value, b: &Value) -> Traced<Value> {
        self.spend_on_values(1)?;
        let combined = self.computed_from([a, b])?;
        Ok(
            combined.with_shape(match (a.shape.as_deref(), b.shape.as_deref()) {
                (Some(Shape::Scalar), _) | (_, Some(Shape::Scalar)) => Shape::Scalar,
                (Some(Shape::Array(a)), Some(Shape::Array(b))) => Shape::Array(self.one_of(a, b)?),
                (Some(Shape::Map(a_key, a)), Some(Shape::Map(b_key, b))) => {
                    Shape::Map(self.one_of(a_key, b_key)?, self.one_of(a, b)?)
                }
                (Some(Shape::Row(a)), Some(Shape::Row(b))) if a.len() == b.len() => Shape::Row(
                    a.iter()
                        .zip(b)
                        .map(|((name, a), (_, b))| Ok((name.clone(), self.one_of(a, b)?)))
                        .collect::<Traced<_>>()?,
                ),
                _ => return Ok(combined),
            }),
        )
    }

    pub(super) fn row(&mut self, fields: Vec<Value>) -> Traced<Value> {
        let combined = self.computed_from(&fields)?.assembled();
        Ok(combined.with_shape(Shape::Row(
            fields
                .into_iter()
                .map(|field| (Rc::default(), field))
                .collect(),
        )))
    }
}
