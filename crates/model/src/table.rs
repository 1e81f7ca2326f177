//! What is known about one table or view.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DataType, TableName};

/// The whole definition of a table or view. Each part travels to the backend on its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Its name.
    pub name: TableName,
    /// Its entry in the object list.
    pub object: Object,
    /// Its columns, in the order of `SELECT *`.
    pub columns: Vec<Column>,
    /// The `CREATE` statement.
    pub sql: Option<String>,
    /// How its data is laid out.
    pub constraints: Vec<Constraint>,
}

/// An entry in the object list.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// Table or view.
    pub kind: ObjectKind,
    /// Its comment.
    pub comment: Option<String>,
    /// Its format, location, owner and the like.
    pub tags: Vec<Tag>,
}

/// What kind of object a name stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectKind {
    /// It holds data.
    #[default]
    Table,
    /// A stored query.
    View,
    /// A stored query whose result is kept as a table.
    MaterializedView,
}

/// A label on a table or column.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag {
    /// The label's key.
    pub name: String,
    /// The label's value.
    pub value: String,
}

impl Tag {
    /// Makes a label.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            value: value.into(),
        }
    }
}

/// A top-level column.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// In lower case, as Athena shows it.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
    /// Its comment.
    pub comment: Option<String>,
    /// Its Lake Formation tags.
    pub tags: Vec<Tag>,
}

impl Column {
    /// Makes a column. An empty comment counts as none.
    pub fn new(name: &str, data_type: DataType, comment: Option<String>) -> Self {
        Self {
            name: name.to_lowercase(),
            data_type,
            comment: comment.filter(|text| !text.is_empty()),
            tags: Vec::new(),
        }
    }
}

/// One aspect of a table's layout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    /// Which aspect.
    pub kind: ConstraintKind,
    /// The source columns, each once.
    pub columns: Vec<String>,
    /// The layout in full, such as `day(ordered_at), bucket(customer_id, 4)`.
    pub expression: String,
}

/// The aspects of layout that the backend knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConstraintKind {
    /// Partitioning.
    PartitionBy,
    /// Bucketing or clustering.
    ClusterBy,
    /// The order within files.
    SortingKey,
}

impl ConstraintKind {
    /// The backend's name for the type.
    pub fn label(self) -> &'static str {
        match self {
            Self::PartitionBy => "PARTITION BY",
            Self::ClusterBy => "CLUSTER BY",
            Self::SortingKey => "SORTING KEY",
        }
    }
}

/// A function from a column's value to a partition or sort value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transform {
    /// The value itself.
    Identity,
    /// A function of the column alone, such as `day`.
    Unary(String),
    /// A function with a width or count, such as `bucket` and 16.
    Sized(String, u32),
}

/// One level of partitioning. It displays as Trino spells it: `bucket(id, 16)`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionField {
    /// The source column, dotted where it is nested.
    pub column: String,
    /// What is applied to it.
    pub transform: Transform,
}

impl PartitionField {
    /// Partitioning by a column's own value.
    pub fn identity(column: &str) -> Self {
        Self {
            column: column.to_lowercase(),
            transform: Transform::Identity,
        }
    }
}

impl fmt::Display for PartitionField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.transform {
            Transform::Identity => f.write_str(&self.column),
            Transform::Unary(name) => write!(f, "{name}({})", self.column),
            Transform::Sized(name, size) => write!(f, "{name}({}, {size})", self.column),
        }
    }
}

/// One key of a sort order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortField {
    /// What is sorted by.
    pub key: PartitionField,
    /// Whether the largest value comes first.
    pub descending: bool,
}

impl fmt::Display for SortField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.descending { "DESC" } else { "ASC" };
        write!(f, "{} {direction}", self.key)
    }
}
