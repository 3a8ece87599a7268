//! The stand-ins that Debezium sends for large values that PostgreSQL left out of an update.

use crate::record::{Arena, Object, Value};

const PLAIN: &str = "__debezium_unavailable_value";
/// The same in base64, in hex, and as the UUID that is made from it.
const ENCODED: [&str; 3] = [
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
];
const HSTORE_TEXT: &str = r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#;

pub(super) fn mark<'a>(row: Object<'a>, arena: &'a Arena) -> Object<'a> {
    if !row.values().any(is_stand_in) {
        return row;
    }
    row.filter_map(arena, |_, value| Some(if is_stand_in(value) { Value::Unavailable } else { value }))
}

/// Takes each unavailable value from the old row, where that has it.
pub(super) fn fill<'a>(after: Object<'a>, before: Option<Object<'a>>, arena: &'a Arena) -> Object<'a> {
    let Some(before) = before.filter(|_| after.values().any(|value| matches!(value, Value::Unavailable))) else {
        return after;
    };
    after.filter_map(arena, |name, value| {
        let old = || before.get(name).filter(|old| !old.is_null());
        matches!(value, Value::Unavailable).then(old).flatten().or(Some(value))
    })
}

#[inline(always)]
fn is_stand_in(value: Value) -> bool {
    match value {
        Value::Text(text) => text.len() >= PLAIN.len() && is_spelled_as_one(value),
        Value::Array(_) | Value::Object(_) => is_spelled_as_one(value),
        _ => false,
    }
}

fn is_spelled_as_one(value: Value) -> bool {
    match value {
        Value::Text(text) => text == PLAIN || text == HSTORE_TEXT || ENCODED.contains(&text),
        Value::Array([only @ Value::Text(_)]) => is_stand_in(*only),
        Value::Array(items) => items.iter().copied().eq(PLAIN.bytes().map(|byte| Value::Int(byte.into()))),
        Value::Object(object) => object.members() == [(PLAIN, Value::Text(PLAIN))],
        _ => false,
    }
}
