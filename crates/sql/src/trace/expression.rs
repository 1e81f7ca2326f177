//! Traces expressions.
//!
//! Whatever a value is computed from feeds it, the conditions of `CASE` and the keys of a window
//! included. What only picks or sorts rows does not: `EXISTS`, `FILTER`, an aggregate's `ORDER BY`.

use sqlparser::ast::{
    AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget,
    NamedWindowExpr, Query, Subscript, WindowType,
};

use super::scope::{Field, Scope};
use super::value::{Shape, Value};
use super::{Traced, Tracer};
use crate::parse::name_parts;

impl Tracer<'_> {
    pub(super) fn values<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        scope: &Scope<'_>,
    ) -> Traced<Vec<Value>> {
        exprs
            .into_iter()
            .map(|expr| self.value(expr, scope))
            .collect()
    }

    pub(super) fn value(&mut self, expr: &Expr, scope: &Scope<'_>) -> Traced<Value> {
        self.spend_on_values(1)?;
        match expr {
            Expr::Value(_) | Expr::Exists { .. } => Ok(Value::default()),
            Expr::Identifier(name) => self.resolve(&[&name.value], scope),
            Expr::CompoundIdentifier(parts) => {
                let path: Vec<_> = parts.iter().map(|part| part.value.as_str()).collect();
                self.resolve(&path, scope)
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                self.access(root, access_chain, scope)
            }
            Expr::Nested(inner) => self.value(inner, scope),
            Expr::Subquery(query) => self.subquery(query, scope),
            Expr::Function(function) => self.call(function, scope),
            Expr::Tuple(items) => {
                let fields = self.values(items, scope)?;
                self.row(fields)
            }
            Expr::Array(array) => {
                let mut items = self.values(&array.elem, scope)?.into_iter();
                let first = items.next().unwrap_or_default();
                Ok(array_of(
                    items.try_fold(first, |all, item| self.one_of(&all, &item))?,
                ))
            }
            Expr::Lambda(lambda) => {
                // A parameter needs no sources: they come from the other arguments of the call.
                let parameters = lambda
                    .params
                    .iter()
                    .map(|parameter| Field::named(parameter.name.value.as_str(), Value::default()));
                self.value(&lambda.body, &scope.inner(&parameters.collect::<Vec<_>>()))
            }
            _ => self.operation(expr, scope),
        }
    }

    /// Loops instead of recursing, as the tree of a long `a + b + …` would overflow the stack.
    fn operation(&mut self, expr: &Expr, scope: &Scope<'_>) -> Traced<Value> {
        let mut operands = Vec::new();
        let mut pending = vec![expr];
        while let Some(next) = pending.pop() {
            match next {
                Expr::UnaryOp { expr, .. }
                | Expr::IsNull(expr)
                | Expr::IsNotNull(expr)
                | Expr::IsTrue(expr)
                | Expr::IsNotTrue(expr)
                | Expr::IsFalse(expr)
                | Expr::IsNotFalse(expr) => pending.push(expr),
                Expr::BinaryOp { left, right, .. }
                | Expr::AnyOp { left, right, .. }
                | Expr::AllOp { left, right, .. }
                | Expr::IsDistinctFrom(left, right)
                | Expr::IsNotDistinctFrom(left, right)
                | Expr::Like {
                    expr: left,
                    pattern: right,
                    ..
                }
                | Expr::RLike {
                    expr: left,
                    pattern: right,
                    ..
                } => pending.extend([&**left, right]),
                Expr::Between {
                    expr, low, high, ..
                } => pending.extend([&**expr, low, high]),
                Expr::In { expr, target, .. } => {
                    pending.push(expr);
                    match target {
                        InTarget::List(items) => pending.extend(items),
                        InTarget::Subquery(query) => operands.push(self.subquery(query, scope)?),
                        _ => operands.push(Value::lost()),
                    }
                }
                Expr::Case {
                    operand,
                    conditions,
                    else_result,
                    ..
                } => {
                    pending.extend(operand.as_deref().into_iter().chain(else_result.as_deref()));
                    pending.extend(
                        conditions
                            .iter()
                            .flat_map(|when| [&when.condition, &when.result]),
                    );
                }
                _ if std::ptr::eq(next, expr) => return Ok(Value::lost()),
                _ => operands.push(self.value(next, scope)?),
            }
        }
        self.computed_from(&operands)
    }

    fn subquery(&mut self, query: &Query, scope: &Scope<'_>) -> Traced<Value> {
        let fields = self.query(query, scope)?;
        match &fields[..] {
            _ if fields.iter().any(Field::is_unknown) => Ok(Value::lost()),
            [only] => Ok(only.value.clone()),
            _ => self.row(fields.into_iter().map(|field| field.value).collect()),
        }
    }

    /// `a.b[1].c`, where the leading names may be a table's.
    fn access(
        &mut self,
        root: &Expr,
        mut chain: &[AccessExpr],
        scope: &Scope<'_>,
    ) -> Traced<Value> {
        let mut value = if let Expr::Identifier(first) = root {
            let mut path = vec![first.value.as_str()];
            while let [AccessExpr::Dot(Expr::Identifier(next)), rest @ ..] = chain {
                path.push(&next.value);
                chain = rest;
            }
            self.resolve(&path, scope)?
        } else {
            self.value(root, scope)?
        };
        for step in chain {
            value = match step {
                AccessExpr::Dot(Expr::Identifier(name)) => value.field(&name.value),
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.value(index, scope)?;
                    self.element_at(&value, &index)?
                }
                _ => Value::lost(),
            };
        }
        Ok(value)
    }

    fn element_at(&mut self, container: &Value, index: &Value) -> Traced<Value> {
        if index.sources.is_empty() {
            return Ok(container.element());
        }
        self.computed_from([container, index])
    }

    pub(super) fn arguments(
        &mut self,
        function: &Function,
        scope: &Scope<'_>,
    ) -> Traced<Vec<Value>> {
        self.values(argument_exprs(function), scope)
    }

    fn call(&mut self, function: &Function, scope: &Scope<'_>) -> Traced<Value> {
        if let ["cast" | "try_cast"] = name_parts(&function.name)[..] {
            return self.cast(function, scope);
        }
        let mut arguments = self.arguments(function, scope)?;
        if let Some(window) = &function.over {
            arguments.extend(self.window_keys(window, scope)?);
            return self.computed_from(&arguments);
        }
        match (&name_parts(&function.name)[..], &arguments[..]) {
            (["row"], _) => self.row(arguments),
            (["try" | "arbitrary" | "any_value"], [only]) => Ok(only.clone()),
            (
                ["filter" | "array_sort" | "array_distinct" | "slice" | "reverse" | "shuffle"],
                [array, rest @ ..],
            ) if rest.iter().all(|other| other.sources.is_empty()) => Ok(array.clone()),
            (["split" | "regexp_split" | "regexp_extract_all" | "sequence"], _) => Ok(array_of(
                self.computed_from(&arguments)?.with_shape(Shape::Scalar),
            )),
            (["multimap_agg"], _) => Ok(self.computed_from(&arguments)?.assembled()),
            (["array_agg"], [element]) => Ok(array_of(element.clone())),
            (["element_at"], [container, index]) => self.element_at(container, index),
            (["zip"], arrays) => Ok(array_of(
                self.row(arrays.iter().map(Value::element).collect())?,
            )),
            (["map_agg"], [key, value]) => Ok(self
                .computed_from(&arguments)?
                .assembled()
                .with_shape(Shape::Map(key.clone(), value.clone()))),
            (["map"], [keys, values]) => Ok(self
                .computed_from(&arguments)?
                .assembled()
                .with_shape(Shape::Map(keys.element(), values.element()))),
            _ => self.computed_from(&arguments),
        }
    }

    /// The simplified form is `cast(value)`, or `cast(value, _.a, _.b)` for a row of `a` and `b`.
    fn cast(&mut self, function: &Function, scope: &Scope<'_>) -> Traced<Value> {
        let mut exprs = argument_exprs(function);
        let value = exprs
            .next()
            .map_or(Ok(Value::lost()), |expr| self.value(expr, scope))?;
        let names = exprs.filter_map(|expr| match expr {
            Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.as_str()),
            _ => None,
        });
        Ok(value.with_field_names(&names.collect::<Vec<_>>()))
    }

    fn window_keys<'w>(&mut self, window: &'w WindowType, scope: &Scope<'w>) -> Traced<Vec<Value>> {
        let (mut spec, mut base) = match window {
            WindowType::WindowSpec(spec) => (Some(spec), spec.window_name.as_ref()),
            WindowType::NamedWindow(name) => (None, Some(name)),
        };
        // A key sees no windows, and a window only earlier ones, so no definition can loop.
        let mut windows = scope.windows;
        let scope = Scope {
            windows: &[],
            ..*scope
        };
        let mut keys = Vec::new();
        loop {
            if let Some(spec) = spec {
                let order = spec.order_by.iter().map(|key| &key.expr);
                keys.extend(self.values(spec.partition_by.iter().chain(order), &scope)?);
            }
            let Some(name) = base else { return Ok(keys) };
            self.spend(windows.len())?;
            let Some(index) = windows
                .iter()
                .position(|window| window.0.value == name.value)
            else {
                return Ok(vec![Value::lost()]);
            };
            (spec, base) = match &windows[index].1 {
                NamedWindowExpr::WindowSpec(spec) => (Some(spec), spec.window_name.as_ref()),
                NamedWindowExpr::NamedWindow(name) => (None, Some(name)),
            };
            windows = &windows[..index];
        }
    }
}

fn argument_exprs(function: &Function) -> impl Iterator<Item = &Expr> {
    let arguments = match &function.args {
        FunctionArguments::List(list) => &list.args[..],
        _ => &[],
    };
    arguments.iter().filter_map(|argument| {
        let (FunctionArg::Unnamed(arg)
        | FunctionArg::Named { arg, .. }
        | FunctionArg::ExprNamed { arg, .. }) = argument;
        match arg {
            FunctionArgExpr::Expr(expr) => Some(expr),
            _ => None,
        }
    })
}

fn array_of(element: Value) -> Value {
    element.with_shape(Shape::Array(element.clone()))
}
