//! Traces what stands after `FROM`: tables, subqueries and joins.

use std::rc::Rc;

use sqlparser::ast::{
    JoinConstraint, JoinOperator, ObjectName, RowsPerMatch, TableAlias, TableFactor, TableWithJoins,
};

use super::query::implied_name;
use super::scope::{Field, Name, Scope, by_position};
use super::value::Value;
use super::{Traced, Tracer, Untraceable};
use crate::parse::name_parts;
use crate::words::table_name;

impl Tracer<'_> {
    /// Only `UNNEST` and `LATERAL` see `lateral`, which adds the relations to their left.
    pub(super) fn joined(
        &mut self,
        tables: &TableWithJoins,
        outer: &Scope<'_>,
        lateral: &Scope<'_>,
    ) -> Traced<Vec<Field>> {
        use JoinOperator::*;
        let mut fields = self.relation(&tables.relation, outer, lateral)?;
        for join in &tables.joins {
            let right = self.relation(&join.relation, outer, &lateral.inner(&fields))?;
            let constraint = match &join.join_operator {
                Join(by) | Inner(by) | Left(by) | LeftOuter(by) | Right(by) | RightOuter(by)
                | FullOuter(by) | CrossJoin(by) => by,
                LeftSemi(_) | LeftAnti(_) => continue,
                _ => return Err(Untraceable),
            };
            match constraint {
                JoinConstraint::On(_) | JoinConstraint::None => fields.extend(right),
                JoinConstraint::Using(keys) => fields = self.join_using(keys, [fields, right])?,
                _ => return Err(Untraceable),
            }
        }
        Ok(fields)
    }

    /// Each key comes first, once, and from both sides.
    fn join_using(
        &mut self,
        keys: &[ObjectName],
        mut sides: [Vec<Field>; 2],
    ) -> Traced<Vec<Field>> {
        let mut fields = Vec::new();
        for key in keys.iter().flat_map(name_parts) {
            let left = self.resolve(&[key], &Scope::of(&sides[0]))?;
            let right = self.resolve(&[key], &Scope::of(&sides[1]))?;
            fields.push(Field::named(key, self.one_of(&left, &right)?));
            for field in sides.iter_mut().flatten() {
                field.is_replaced |= field.is_called(key);
            }
        }
        fields.extend(sides.into_iter().flatten());
        Ok(fields)
    }

    pub(super) fn relation(
        &mut self,
        factor: &TableFactor,
        outer: &Scope<'_>,
        lateral: &Scope<'_>,
    ) -> Traced<Vec<Field>> {
        let (fields, alias) = match factor {
            TableFactor::Table { name, alias, .. } => (self.table(&name_parts(name))?, alias),
            TableFactor::Derived {
                lateral: is_lateral,
                subquery,
                alias,
                ..
            } => {
                let mut fields = self.query(subquery, if *is_lateral { lateral } else { outer })?;
                qualify(&mut fields, &[]);
                (fields, alias)
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => (self.joined(table_with_joins, outer, lateral)?, alias),
            TableFactor::UNNEST {
                array_exprs,
                with_ordinality,
                alias,
                ..
            } => {
                let arguments = self.values(array_exprs, lateral)?;
                let count = alias.as_ref().map_or(0, |alias| alias.columns.len());
                (self.unnest(&arguments, *with_ordinality, count)?, alias)
            }
            TableFactor::MatchRecognize { alias, .. } => {
                (self.match_recognize(factor, outer)?, alias)
            }
            _ => return Err(Untraceable),
        };
        self.alias(fields, alias.as_ref())
    }

    pub(super) fn alias(
        &mut self,
        mut fields: Vec<Field>,
        alias: Option<&TableAlias>,
    ) -> Traced<Vec<Field>> {
        let Some(alias) = alias else {
            return Ok(fields);
        };
        self.spend(fields.len())?;
        fields.retain(|field| !field.is_replaced);
        if !alias.columns.is_empty() {
            let columns = alias
                .columns
                .iter()
                .zip(by_position(&fields, alias.columns.len()));
            fields = columns
                .map(|(column, value)| Field::named(column.name.value.as_str(), value))
                .collect();
        }
        qualify(&mut fields, &[&alias.name.value]);
        Ok(fields)
    }

    fn table(&mut self, parts: &[&str]) -> Traced<Vec<Field>> {
        self.spend(self.ctes.len())?;
        if let Some((_, fields)) = self.ctes.iter().rfind(|(name, _)| parts == [name]) {
            let fields = fields.clone();
            self.spend_on_values(fields.len())?;
            return Ok(fields);
        }
        let name = table_name(parts, self.default).ok_or(Untraceable)?;
        let written = parts.last().ok_or(Untraceable)?;
        let table = self.tables.intern(name.clone());
        let mut fields = Vec::new();
        if *written != name.table() {
            // The columns of `orders$files` are not those of `orders`.
            fields.push(Field::new(Name::Unknown(None), Value::lost()));
        } else if let Some(columns) = self.columns(&name) {
            fields.reserve(columns.len());
            for column in columns.iter() {
                let name = Rc::<str>::from(column.name.as_str());
                let source = self.source(table, name.clone())?;
                fields.push(Field::named(name, self.typed(&source, &column.data_type)?));
            }
        } else {
            fields.push(Field::new(Name::Unknown(Some(table)), Value::default()));
        }
        qualify(&mut fields, &[name.catalog(), name.database(), written]);
        Ok(fields)
    }

    /// `MATCH_RECOGNIZE` gives its keys, its measures and, with all rows, the other columns.
    fn match_recognize(&mut self, factor: &TableFactor, outer: &Scope<'_>) -> Traced<Vec<Field>> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            ..
        } = factor
        else {
            return Err(Untraceable);
        };
        let has_all_rows = matches!(rows_per_match, Some(RowsPerMatch::AllRows(_)));
        let mut inputs = self.relation(table, outer, outer)?;
        let scope = Scope {
            has_pattern_variables: true,
            ..Scope::of(&inputs)
        };
        let order = order_by
            .iter()
            .map(|key| &key.expr)
            .filter(|_| has_all_rows);
        let keys: Vec<_> = partition_by
            .iter()
            .chain(order)
            .map(|key| (implied_name(key), key))
            .collect();
        let measures = measures
            .iter()
            .map(|measure| (measure.alias.value.as_str(), &measure.expr));
        let mut fields = Vec::new();
        for (name, expr) in keys.iter().copied().chain(measures) {
            fields.push(Field::named(name, self.value(expr, &scope)?));
        }
        if has_all_rows {
            inputs.retain(|field| !keys.iter().any(|(key, _)| field.is_called(key)));
            fields.extend(inputs);
        }
        Ok(fields)
    }
}

pub fn qualify(fields: &mut [Field], relation: &[&str]) {
    let relation: Rc<[String]> = relation.iter().map(|&part| part.to_owned()).collect();
    for field in fields {
        field.relation = relation.clone();
    }
}
