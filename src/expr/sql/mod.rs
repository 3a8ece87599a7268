//! SQL expressions, each a prepared SQLite statement whose parameters are the columns that it names. The common ones
//! are evaluated without it.

mod arithmetic;
mod columns;
mod database;
mod direct;
mod joint;
mod math;
mod on_null;
mod pieces;
mod rewrite;
mod statement;
mod syntax;
mod tokens;
mod typed;
mod volatility;

use columns::Column;
pub use joint::Joint;
use statement::Statement;

use super::{CompileError, Context, EvalError, OnNull};
use crate::record::{Path, Value};

pub struct Query {
    /// With parameters in place of its columns.
    sql: String,
    statement: Statement,
    is_one_column: bool,
    volatile: bool,
    text: String,
}

impl Query {
    pub fn compile(text: &str) -> Result<Query, CompileError> {
        super::check_length(text)?;
        let prepared = columns::prepare(text)?;
        let statement = Statement::new(&prepared.sql, prepared.columns);
        Ok(Query {
            statement: statement
                .ok_or_else(|| CompileError::new("the expression is too complex; split it into several fields"))?,
            sql: prepared.sql,
            is_one_column: prepared.is_one_column,
            volatile: volatility::is_volatile(text),
            text: text.to_owned(),
        })
    }

    pub fn eval<'a>(&self, record: Value<'a>, context: Context<'a>) -> Result<Value<'a>, EvalError> {
        let lone = self.statement.columns.first().filter(|_| self.is_one_column).map(|column| column.get(&record));
        if let Some(value) = lone.filter(|value| !matches!(value, Value::Bool(_) | Value::Array(_) | Value::Object(_)))
        {
            return Ok(*value);
        }
        let mut result = Value::Null;
        if self.statement.run_directly(&record, context, &mut |_, value| result = value).is_some() {
            return Ok(result);
        }
        if !context.lenient && self.statement.reads_any(&record, |value| value.holds_unavailable()) {
            return Err(EvalError::Unavailable);
        }
        let is_blank = |value: Value| value.is_blank() || value.holds_unavailable();
        match self.statement.run_in_sqlite(&record, context, &mut |_, value| result = value).map(|()| result) {
            Err(EvalError::Failed(_)) if context.lenient && self.statement.reads_any(&record, is_blank) => {
                Ok(Value::Null)
            }
            result => result,
        }
    }

    pub fn reads(&self) -> Vec<Path> {
        self.statement.columns.iter().flat_map(Column::paths).collect()
    }

    pub fn on_null(&self, of_field: &dyn Fn(Path) -> OnNull) -> OnNull {
        let of_column = |number: usize| OnNull::of_operands(self.statement.columns[number - 1].paths().map(of_field));
        OnNull::of_operands(syntax::results(&self.sql).iter().flatten().map(|result| on_null::of(result, &of_column)))
    }

    pub fn pieces(&self) -> Vec<Option<String>> {
        pieces::of(&self.text)
    }

    pub fn is_volatile(&self) -> bool {
        self.volatile
    }
}
