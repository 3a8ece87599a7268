//! Truth, equality and order, as in Python's JMESPath.

use std::cmp::Ordering;

use jmespath::ast::Comparator;

use crate::expr::EvalError;
use crate::expr::budget::Budget;
use crate::record::{Number, Value};

/// Unlike in a filter, 0 is true.
pub fn is_true(value: Value) -> bool {
    matches!(value, Value::Int(_) | Value::Float(_)) || !value.is_blank()
}

pub fn compare<'a>(comparator: &Comparator, a: Value, b: Value, budget: &mut Budget) -> Result<Value<'a>, EvalError> {
    let holds = match comparator {
        Comparator::LessThan => Ordering::is_lt,
        Comparator::LessThanEqual => Ordering::is_le,
        Comparator::GreaterThan => Ordering::is_gt,
        Comparator::GreaterThanEqual => Ordering::is_ge,
        Comparator::Equal | Comparator::NotEqual => {
            let same = a.type_name() == b.type_name() && equal(a, b, budget)?;
            return Ok(Value::Bool(same == (*comparator == Comparator::Equal)));
        }
    };
    if let (Value::Text(text), Value::Text(_)) = (a, b) {
        budget.spend_on_text(text.len())?;
    }
    match (order(a, b), a.type_name(), b.type_name()) {
        (Some(ordering), ..) => Ok(Value::Bool(holds(ordering))),
        (None, "string", "number") | (None, "number", "string") => {
            Err(EvalError::failed("a string cannot be ordered against a number; convert it with to_number()"))
        }
        _ => Ok(Value::Null),
    }
}

/// Only two strings or two numbers have an order.
pub fn order(a: Value, b: Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        _ => Some(a.as_number()?.compare(&b.as_number()?)),
    }
}

/// Python's `==`, for which true is 1.
pub fn equal(a: Value, b: Value, budget: &mut Budget) -> Result<bool, EvalError> {
    let numeric = |value: Value| match value {
        Value::Bool(flag) => Some(Number::Int(flag.into())),
        other => other.as_number(),
    };
    budget.spend(1)?;
    match (a, b) {
        (Value::Unavailable, _) | (_, Value::Unavailable) => Err(EvalError::Unavailable),
        (Value::Null, Value::Null) => Ok(true),
        (Value::Text(a), Value::Text(b)) => budget.spend_on_text(a.len().min(b.len())).map(|()| a == b),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).try_fold(true, |same, (&a, &b)| Ok(same && equal(a, b, budget)?))
        }
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => a.iter().try_fold(true, |same, (name, a)| {
            budget.spend(b.len() / 16)?;
            Ok(same && b.get(name).map_or(Ok(false), |b| equal(a, b, budget))?)
        }),
        _ => Ok(numeric(a).zip(numeric(b)).is_some_and(|(a, b)| a.compare(&b).is_eq())),
    }
}
