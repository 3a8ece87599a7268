//! Decides what one include reads of its table, once its join is known. No I/O.

use std::sync::Arc;

use super::joins::Kinds;
use super::selected::Selected;
use crate::engine::{ColumnPair, IncludeRule};
use crate::expr::remote::{Dialect, RemoteSql, ResultType};
use crate::source::database::{
    Field, ForeignKey, Form, Include, IncludedCascade, IncludedValue, Kind, Relations, Rule, TableId, Watch,
};
use crate::spec::{Family, FieldPath};

pub(super) struct IncludePlan<'p> {
    pub rule: &'p IncludeRule,
    pub path: String,
    pub table: Selected,
    pub join: Vec<ColumnPair>,
    pub relations: &'p Relations,
    pub including: TableId,
    pub cascading_keys: &'p [Arc<ForeignKey>],
    pub dialect: Dialect,
}

/// Returns the table's name for a column that an include names at `place`.
pub(super) fn column_at(table: &Selected, given: &str, place: &FieldPath) -> Result<String, String> {
    let lacking =
        || format!("{place}: {} has no column {given}{}", table.tracked.table, table.tracked.suggestion(given));
    table.column_named(given).map(str::to_owned).ok_or_else(lacking)
}

impl IncludePlan<'_> {
    /// The table's own includes must be in place.
    pub fn finish(self) -> Result<Include, String> {
        self.check_expressions()?;
        let (rule, own): (_, Vec<_>) = (self.rule, self.join.iter().map(|pair| pair.own.clone()).collect());
        let is_unique = self.relations.unique_keys.iter().any(|key| key.iter().all(|name| own.contains(name)));
        let form = match rule.aggregates.as_slice() {
            [] if is_unique => Form::Object,
            [] => Form::List,
            _ => Form::Aggregates,
        };
        let (cascades, tracked) = (self.cascades(form), &self.table.tracked);
        let values = if form == Form::Aggregates { self.aggregates() } else { self.columns(&cascades)? };
        let mut used: Vec<_> =
            values.iter().filter_map(|value| value.column.clone()).chain(self.sql_columns()).collect();
        used.extend(own.iter().chain(&tracked.id).chain(&tracked.unique_key).cloned());
        used.sort();
        used.dedup();
        let is_in_old_rows = self.relations.has_old_rows || own.iter().all(|name| tracked.id.contains(name));
        let (condition, order) = (rule.condition.as_ref().map(|sql| self.sql(sql)), self.order(form));
        let mut tracked = self.table.tracked;
        let is_indexed = own.iter().any(|name| self.relations.indexed_columns.contains(name));
        tracked.watch = Some(Watch { columns: Some(used), join: own });
        Ok(Include {
            path: self.path,
            field: rule.field.clone(),
            tracked: Arc::new(tracked),
            join: self.join,
            form,
            values,
            condition,
            order,
            limit: rule.limit,
            is_indexed,
            needs_join_index: !is_in_old_rows,
            id_types: None,
            cascades,
        })
    }

    /// A column that the source keeps out must not show through a condition or an aggregate either.
    fn captured(&self, given: &str, place: &FieldPath) -> Result<&Field, String> {
        let (name, tracked) = (column_at(&self.table, given, place)?, &self.table.tracked);
        let field = tracked.captured().find(|field| field.name == name);
        field.ok_or_else(|| format!("{place}: the source does not capture the column {given} of {}", tracked.table))
    }

    fn check_expressions(&self) -> Result<(), String> {
        let (rule, path) = (self.rule, &self.rule.path);
        let condition = rule.condition.iter().map(|sql| (path.key("where"), sql));
        let order = rule.order.iter().map(|order| (path.key("order_by"), &order.by));
        let aggregates = rule.aggregates.iter().map(|(name, sql)| (path.key("aggregate").key(name), sql));
        for (place, sql) in condition.chain(order).chain(aggregates.clone()) {
            for name in sql.columns() {
                if let Kind::Masked(_) = self.captured(name, &place)?.kind {
                    return Err(format!("{place}: the column {name} is masked, and its value would show through this"));
                }
            }
            if let Some(text) = self.with_kinds(|kinds| kinds.moving_time(sql)) {
                return Err(format!("{place}: '{text}' depends on the clock, so the result would go out of date"));
            }
        }
        match aggregates.into_iter().find(|(_, sql)| self.with_kinds(|kinds| kinds.of(sql)) == Kind::Hidden) {
            Some((place, _)) => {
                Err(format!("{place}: the type of this result cannot be told; give its argument one with CAST"))
            }
            None => Ok(()),
        }
    }

    fn name_of(&self, given: &str) -> String {
        self.table.column_named(given).unwrap_or(given).to_owned()
    }

    fn sql(&self, sql: &RemoteSql) -> String {
        sql.to_sql(self.dialect, &|given| self.name_of(given))
    }

    fn sql_columns(&self) -> impl Iterator<Item = String> {
        self.rule.expressions().flat_map(RemoteSql::columns).map(|given| self.name_of(given))
    }

    fn with_kinds<T>(&self, ask: impl FnOnce(Kinds) -> T) -> T {
        let of_column = |given: &str| {
            self.table.tracked.column(&self.name_of(given)).and_then(|column| column.kind.clone()).unwrap_or(Kind::Text)
        };
        ask(Kinds { family: self.dialect.family, of_column: &of_column })
    }

    fn aggregates(&self) -> Vec<IncludedValue> {
        let value = |(name, sql): &(String, RemoteSql)| {
            let (result, operands) = match sql {
                RemoteSql::Operation(operation) => (Some(&operation.result), operation.operands.as_slice()),
                _ => (None, &[][..]),
            };
            let column = match (result, operands) {
                (Some(ResultType::Extreme), [RemoteSql::Column(given)]) => Some(self.name_of(given)),
                _ => None,
            };
            let field = Field { name: name.clone(), kind: self.with_kinds(|kinds| kinds.of(sql)), is_captured: true };
            IncludedValue { sql: self.sql(sql), field, column, is_count: result == Some(&ResultType::Count) }
        };
        self.rule.aggregates.iter().map(value).collect()
    }

    /// Those that the job gets come first, and then those that lead to other rows.
    fn columns(&self, cascades: &[IncludedCascade]) -> Result<Vec<IncludedValue>, String> {
        let (Selected { tracked, view, .. }, place) = (&self.table, self.rule.path.key("columns"));
        let listed =
            self.rule.columns.as_ref().map(|names| names.iter().map(|name| self.captured(name, &place)).collect());
        let published: Vec<&Field> = listed.unwrap_or_else(|| Ok(tracked.captured().collect()))?;
        let joined = tracked.includes.iter().flat_map(|inner| &inner.join).map(|pair| &pair.including);
        let leading: Vec<_> = joined.chain(cascades.iter().flat_map(|cascade| &cascade.key.columns)).collect();
        let published =
            published.into_iter().filter_map(|field| Some((field, Some(view.name_of(&field.name, tracked)?))));
        let hidden = tracked.fields.iter().filter(|field| leading.contains(&&field.name)).map(|field| (field, None));
        let mut values: Vec<IncludedValue> = Vec::new();
        for (Field { name, kind, .. }, shown) in published.chain(hidden) {
            if values.iter().all(|value| value.column.as_ref() != Some(name)) {
                let field =
                    Field { name: shown.unwrap_or(name).to_owned(), kind: kind.clone(), is_captured: shown.is_some() };
                values.push(IncludedValue {
                    sql: (self.dialect.identifier)(name),
                    field,
                    column: Some(name.clone()),
                    is_count: false,
                });
            }
        }
        Ok(values)
    }

    /// In a table with no key, whole rows break ties. PostgreSQL can order every type by its text.
    fn order(&self, form: Form) -> Vec<String> {
        let (tracked, identifier) = (&self.table.tracked, self.dialect.identifier);
        let given = self.rule.order.iter().map(|order| order.to_sql(self.dialect, &|given| self.name_of(given)));
        let tie_breaker = |name: &String| match self.dialect.family {
            Family::Postgres if !tracked.has_row_ids() => {
                let is_number = tracked
                    .column(name)
                    .is_some_and(|column| matches!(column.kind, Some(Kind::Integer | Kind::Decimal | Kind::Float)));
                if is_number { identifier(name) } else { format!("CAST({} AS text)", identifier(name)) }
            }
            _ => identifier(name),
        };
        let key = if tracked.has_row_ids() { &tracked.unique_key } else { &tracked.id };
        given.chain(key.iter().map(tie_breaker)).filter(|_| form == Form::List).collect()
    }

    fn cascades(&self, form: Form) -> Vec<IncludedCascade> {
        let is_join = |key: &ForeignKey| {
            let mut pairs = key.columns.iter().zip(&key.parent_columns);
            key.parent == self.including
                && pairs.all(|(own, theirs)| self.join.iter().any(|pair| pair.own == *own && pair.including == *theirs))
        };
        // New values in these columns can bring a row into a document.
        let deciding: Vec<_> = self
            .sql_columns()
            .chain(self.join.iter().map(|pair| pair.own.clone()))
            .chain(self.table.tracked.unique_key.clone())
            .collect();
        let cascade = |key: &Arc<ForeignKey>| {
            let is_deciding = key.columns.iter().any(|name| deciding.contains(name));
            let has_rows = form != Form::Aggregates;
            IncludedCascade {
                key: Arc::clone(key),
                traces_deletes: has_rows && (key.on_delete == Rule::Cascade || !is_deciding),
                traces_updates: has_rows && !is_deciding,
            }
        };
        self.cascading_keys
            .iter()
            .filter(|key| key.child == self.table.tracked.table.id && !is_join(key))
            .map(cascade)
            .collect()
    }
}
