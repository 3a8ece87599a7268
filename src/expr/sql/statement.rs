//! A `SELECT` of one or more expressions, whose parameters are the columns of a record.

use rusqlite::Row;
use rusqlite::types::ValueRef;

use super::columns::Column;
use super::database::{self, Sql};
use super::{direct, rewrite, typed};
use crate::expr::{Context, EvalError};
use crate::record::{Arena, OwnedValue, Value, encode};

pub(super) struct Statement {
    /// Parameter `n` is `columns[n - 1]`.
    pub columns: Vec<Column>,
    direct: Option<Vec<direct::Node>>,
    plain: Sql,
    /// For records with decimals, dates or times. It has each column twice, and the second time with its type.
    typed: Sql,
}

impl Statement {
    /// `None` if it grows past SQLite's limits.
    pub fn new(sql: &str, columns: Vec<Column>) -> Option<Statement> {
        let [plain, typed] = [None, Some(columns.len())].map(|typed_from| {
            rewrite::statement(sql, typed_from).filter(|sql| database::prepare(sql).is_ok()).map(Sql::new)
        });
        Some(Statement { columns, direct: direct::compile(sql), plain: plain?, typed: typed? })
    }

    /// Gives each result to `take`, with its index. After `None`, it may have given some.
    pub fn run_directly<'a>(
        &self,
        record: &Value<'a>,
        context: Context<'a>,
        take: &mut impl FnMut(usize, Value<'a>),
    ) -> Option<()> {
        let results = self.direct.as_ref()?;
        let values = context.arena.alloc_slice_fill_copy(self.columns.len(), Value::Null);
        for (value, column) in values.iter_mut().zip(&self.columns) {
            *value = direct::operand(column.get(record), context.max_bytes)?;
        }
        results
            .iter()
            .enumerate()
            .try_for_each(|(index, result)| result.eval(values, &context).map(|value| take(index, value)))
    }

    /// The same for every statement and record. An unavailable value counts as null.
    pub fn run_in_sqlite<'a>(
        &self,
        record: &Value<'a>,
        context: Context<'a>,
        take: &mut impl FnMut(usize, Value<'a>),
    ) -> Result<(), EvalError> {
        let values = &*context.arena.alloc_slice_fill_iter(self.columns.iter().map(|column| column.get(record)));
        let sql = if values.iter().any(|value| value.is_typed()) { &self.typed } else { &self.plain };
        sql.with_statement(|statement| {
            let parameters = values.iter().cycle().take(statement.parameter_count());
            for (index, value) in parameters.enumerate() {
                let blob = (index >= values.len()).then(|| typed::encode(**value)).flatten();
                let bound = blob.as_deref().map_or_else(|| to_sql(**value, context.arena), ValueRef::Blob);
                statement.raw_bind_parameter(index + 1, bound).map_err(database::eval_error)?;
            }
            let count = statement.column_count();
            database::run(statement, context.max_bytes, |row| {
                (0..count).try_for_each(|index| from_sql(row, index, context.arena).map(|value| take(index, value)))
            })
        })
    }

    pub fn reads_any(&self, record: &Value, is_it: impl Fn(Value) -> bool) -> bool {
        self.columns.iter().any(|column| is_it(*column.get(record)))
    }
}

fn to_sql<'a>(value: Value<'a>, arena: &'a Arena) -> ValueRef<'a> {
    match value {
        Value::Bool(flag) => ValueRef::Integer(flag.into()),
        Value::Int(int) | Value::Time(int, _) => ValueRef::Integer(int),
        Value::Float(float) => ValueRef::Real(float),
        // A float would lose digits.
        Value::Text(text) | Value::BigNumber(text) | Value::Decimal(text) | Value::IsoTime(text) => {
            ValueRef::Text(text.as_bytes())
        }
        Value::Array(_) | Value::Object(_) if !value.holds_unavailable() => {
            ValueRef::Text(arena.alloc_str(&encode::json(value)).as_bytes())
        }
        _ => ValueRef::Null,
    }
}

pub(super) fn from_sql<'a>(row: &Row, index: usize, arena: &'a Arena) -> Result<Value<'a>, EvalError> {
    match row.get_ref(index).map_err(database::eval_error)? {
        ValueRef::Null => Ok(Value::Null),
        ValueRef::Integer(int) => Ok(Value::Int(int)),
        ValueRef::Real(float) if float.is_finite() => Ok(Value::Float(float)),
        ValueRef::Real(_) => Err(EvalError::failed("the result is infinite")),
        ValueRef::Blob(bytes) if let Some(typed) = typed::decode(bytes) => match typed {
            Value::Float(float) if float.is_infinite() => Err(EvalError::failed("the result is infinite")),
            typed => Ok(OwnedValue::from(typed).copy_into(arena)),
        },
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => match str::from_utf8(bytes) {
            Ok(text) => Ok(Value::Text(arena.alloc_str(text))),
            Err(_) => Err(EvalError::failed("the result is not UTF-8 text; wrap it in hex()")),
        },
    }
}
