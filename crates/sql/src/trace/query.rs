//! Traces the result columns of queries: CTEs, set operations and select lists.

use sqlparser::ast::{
    AccessExpr, Cte, ExcludeSelectItem, Expr, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind as Starred, SetExpr, SetOperator, Values,
    WildcardAdditionalOptions,
};

use super::scope::{Field, Name, Scope, by_position};
use super::unnest::row_fields;
use super::value::Value;
use super::{STEPS_PER_RECURSION, Traced, Tracer, Untraceable};
use crate::parse::name_parts;

impl Tracer<'_> {
    pub(super) fn query(&mut self, query: &Query, outer: &Scope<'_>) -> Traced<Vec<Field>> {
        let visible = self.ctes.len();
        if let Some(with) = &query.with {
            for cte in &with.cte_tables {
                self.declare_cte(cte, with.recursive, outer)?;
            }
        }
        let fields = self.set_operation(&query.body, outer);
        self.ctes.truncate(visible);
        fields
    }

    /// A recursive CTE starts as its first branch, and is traced again until it gains no sources.
    fn declare_cte(&mut self, cte: &Cte, is_recursive: bool, outer: &Scope<'_>) -> Traced<()> {
        let name = &cte.alias.name.value;
        let anchor = anchor(&cte.query).filter(|_| is_recursive);
        let first = match anchor {
            Some(anchor) => self.set_operation(anchor, outer)?,
            None => self.query(&cte.query, outer)?,
        };
        let mut fields = self.alias(first, Some(&cte.alias))?;
        let count = |fields: &[Field]| {
            fields
                .iter()
                .map(|field| field.value.sources.len())
                .sum::<usize>()
        };
        let mut is_growing = anchor.is_some();
        while is_growing {
            self.spend(STEPS_PER_RECURSION)?;
            let before = count(&fields);
            self.ctes.push((name.clone(), fields));
            let next = self.query(&cte.query, outer)?;
            self.ctes.pop();
            fields = self.alias(next, Some(&cte.alias))?;
            is_growing = count(&fields) > before;
        }
        self.ctes.push((name.clone(), fields));
        Ok(())
    }

    /// Loops instead of recursing, as the tree of a long chain of unions would overflow the stack.
    fn set_operation(&mut self, mut first: &SetExpr, outer: &Scope<'_>) -> Traced<Vec<Field>> {
        let mut others = Vec::new();
        while let SetExpr::SetOperation {
            left, op, right, ..
        } = first
        {
            if *op != SetOperator::Except {
                others.push(right);
            }
            first = left;
        }
        let mut fields = match first {
            SetExpr::Select(select) => self.select(select, outer)?,
            SetExpr::Query(query) => self.query(query, outer)?,
            SetExpr::Values(values) => self.rows(values, outer)?,
            _ => return Err(Untraceable),
        };
        for other in others {
            let other = self.set_operation(other, outer)?;
            self.merge_branch(&mut fields, &other)?;
        }
        Ok(fields)
    }

    /// Adds the sources of another branch of a set operation, or of another row, by position.
    fn merge_branch(&mut self, fields: &mut [Field], other: &[Field]) -> Traced<()> {
        let values = if fields.iter().any(Field::is_unknown) {
            // Only columns before the unknown ones have a sure place on both sides.
            let pairs = fields
                .iter()
                .zip(other)
                .take_while(|(a, b)| !a.is_unknown() && !b.is_unknown());
            let mut values: Vec<_> = pairs.map(|(_, b)| b.value.clone()).collect();
            values.resize(fields.len(), Value::lost());
            values
        } else {
            by_position(other, fields.len())
        };
        for (field, value) in fields.iter_mut().zip(&values) {
            field.value = self.one_of(&field.value, value)?;
        }
        Ok(())
    }

    pub(super) fn rows(&mut self, values: &Values, scope: &Scope<'_>) -> Traced<Vec<Field>> {
        let mut fields = Vec::new();
        for row in &values.rows {
            let row = self.values(&row.content, scope)?.into_iter();
            let row: Vec<_> = row
                .map(|value| Field::new(Name::Anonymous, value))
                .collect();
            if fields.is_empty() {
                fields = row;
            } else {
                self.merge_branch(&mut fields, &row)?;
            }
        }
        Ok(fields)
    }

    fn select(&mut self, select: &Select, outer: &Scope<'_>) -> Traced<Vec<Field>> {
        let mut inputs = Vec::new();
        for tables in &select.from {
            let fields = self.joined(tables, outer, &outer.inner(&inputs))?;
            inputs.extend(fields);
        }
        for view in &select.lateral_views {
            let fields = self.lateral_view(view, &outer.inner(&inputs))?;
            inputs.extend(fields);
        }
        let scope = Scope {
            windows: &select.named_window,
            ..outer.inner(&inputs)
        };
        let mut fields = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    fields.push(Field::named(implied_name(expr), self.value(expr, &scope)?))
                }
                SelectItem::ExprWithAlias { expr, alias } => fields.push(Field::named(
                    alias.value.as_str(),
                    self.value(expr, &scope)?,
                )),
                SelectItem::Wildcard(_) => fields.extend(self.star(&[], &scope)?),
                SelectItem::QualifiedWildcard(starred, options) => {
                    fields.extend(self.qualified_star(starred, options, &scope)?)
                }
                SelectItem::ExprWithAliases { .. } => return Err(Untraceable),
            }
        }
        Ok(fields)
    }

    fn qualified_star(
        &mut self,
        starred: &Starred,
        options: &WildcardAdditionalOptions,
        scope: &Scope<'_>,
    ) -> Traced<Vec<Field>> {
        let fields = match starred {
            Starred::ObjectName(name) => self.star(&name_parts(name), scope)?,
            Starred::Expr(expr) => row_fields(&self.value(expr, scope)?),
        };
        self.spend_on_values(fields.len())?;
        // This is where `simplify` puts the names of `t.* AS (a, b)`.
        let Some(ExcludeSelectItem::Multiple(names)) = &options.opt_exclude else {
            return Ok(fields);
        };
        let values = by_position(&fields, names.len());
        Ok(names
            .iter()
            .flat_map(name_parts)
            .zip(values)
            .map(|(name, value)| Field::named(name, value))
            .collect())
    }

    /// `*`, `table.*` or `row.*`.
    fn star(&mut self, qualifier: &[&str], scope: &Scope<'_>) -> Traced<Vec<Field>> {
        for level in scope.levels() {
            self.spend(level.fields.len())?;
            let mut fields = level
                .fields
                .iter()
                .filter(|field| field.is_in(qualifier))
                .peekable();
            if fields.peek().is_some() || qualifier.is_empty() {
                let fields: Vec<_> = fields.filter(|field| !field.is_replaced).cloned().collect();
                self.spend_on_values(fields.len())?;
                return Ok(fields);
            }
        }
        Ok(row_fields(&self.resolve(qualifier, scope)?))
    }
}

/// The first branch of a union.
fn anchor(query: &Query) -> Option<&SetExpr> {
    match &*query.body {
        _ if query.with.is_some() => None,
        SetExpr::SetOperation { left, .. } => Some(left),
        SetExpr::Query(inner) => anchor(inner),
        _ => None,
    }
}

/// Empty unless the expression ends in a name.
pub fn implied_name(expr: &Expr) -> &str {
    match expr {
        Expr::Identifier(name) => &name.value,
        Expr::CompoundIdentifier(parts) => parts.last().map_or("", |name| &name.value),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last() {
            Some(AccessExpr::Dot(last)) => implied_name(last),
            _ => "",
        },
        Expr::Nested(inner) => implied_name(inner),
        _ => "",
    }
}
