//! SQLite's math functions. The bundled build leaves them out, and a build flag would not survive `cargo install`.

use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Result};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

/// These leave an integer as it is.
const ROUNDING: &[(&str, Unary)] =
    &[("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];

const UNARY: &[(&str, Unary)] = &[
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

const BINARY: &[(&str, Binary)] = &[
    ("atan2", f64::atan2),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

/// SQLite turns NaN into NULL.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

pub fn register(database: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for &(name, round) in ROUNDING {
        database.create_scalar_function(name, 1, flags, move |call| {
            Ok(match numeric(call, 0) {
                Value::Real(float) => Value::Real(round(float)),
                other => other,
            })
        })?;
    }
    for &(name, apply) in UNARY {
        database.create_scalar_function(name, 1, flags, move |call| Ok(float(call, 0).map(apply)))?;
    }
    for &(name, apply) in BINARY {
        let body = move |call: &mut Context| Ok(float(call, 0).zip(float(call, 1)).map(|(x, y)| apply(x, y)));
        database.create_scalar_function(name, 2, flags, body)?;
    }
    database.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

/// A number, or text that is one. Anything else is NULL.
fn numeric(call: &Context, index: usize) -> Value {
    match call.get_raw(index) {
        ValueRef::Integer(int) => Value::Integer(int),
        ValueRef::Real(float) => Value::Real(float),
        ValueRef::Text(bytes) => {
            let text = str::from_utf8(bytes.trim_ascii()).unwrap_or_default();
            let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Real);
            text.parse().ok().map(Value::Integer).or_else(float).unwrap_or(Value::Null)
        }
        ValueRef::Null | ValueRef::Blob(_) => Value::Null,
    }
}

fn float(call: &Context, index: usize) -> Option<f64> {
    match numeric(call, index) {
        Value::Integer(int) => Some(int as f64),
        Value::Real(float) => Some(float),
        _ => None,
    }
}
