//! How values are written as text. Existing keys depend on these spellings, which are Python's.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

use super::{Arena, Value};

/// Compact JSON. Unavailable members are left out.
pub fn json(value: Value) -> String {
    let mut out = String::new();
    push_json(value, &mut out);
    out
}

pub fn push_json(value: Value, out: &mut String) {
    push_json_with_holes(value, None, out);
}

/// Compact JSON, with `hole` in the place of each unavailable member.
pub fn push_json_with_holes(value: Value, hole: Option<&str>, out: &mut String) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Unavailable => out.push_str(hole.unwrap_or("null")),
        Value::Bool(flag) => out.push_str(if flag { "true" } else { "false" }),
        Value::Int(int) | Value::Time(int, _) => out.push_str(itoa::Buffer::new().format(int)),
        Value::BigNumber(digits) => out.push_str(digits),
        Value::Float(float) => push_float(float, out),
        Value::Text(text) | Value::Decimal(text) | Value::IsoTime(text) => {
            out.push('"');
            out.extend(json_escape::token::escape_str(text));
            out.push('"');
        }
        Value::Array(items) => {
            push_list(['[', ']'], ",", items.iter(), out, |&item, out| push_json_with_holes(item, hole, out));
        }
        Value::Object(object) => {
            let members = object.iter().filter(|(_, value)| hole.is_some() || !matches!(value, Value::Unavailable));
            push_list(['{', '}'], ",", members, out, |(name, value), out| {
                push_json(name.into(), out);
                out.push(':');
                push_json_with_holes(value, hole, out);
            });
        }
    }
}

/// As in a hash field: bare text, `1` and `0` for booleans, and JSON for the rest.
pub fn push_field(value: Value, out: &mut String) {
    match value {
        Value::Text(text) | Value::Decimal(text) | Value::IsoTime(text) => out.push_str(text),
        Value::Bool(flag) => out.push(if flag { '1' } else { '0' }),
        other => push_json(other, out),
    }
}

/// [`push_field`], with no copy of what is text already.
pub fn field_in<'a>(value: Value<'a>, arena: &'a Arena) -> &'a str {
    value.as_text().unwrap_or_else(|| {
        if let Value::Int(int) = value {
            return arena.alloc_str(itoa::Buffer::new().format(int));
        }
        let mut text = String::new();
        push_field(value, &mut text);
        arena.alloc_str(&text)
    })
}

/// As Python's `str`.
pub fn push_python(value: Value, out: &mut String) {
    match value {
        Value::Text(text) | Value::Decimal(text) | Value::IsoTime(text) => out.push_str(text),
        other => push_python_literal(other, out),
    }
}

fn push_python_literal(value: Value, out: &mut String) {
    match value {
        Value::Null => out.push_str("None"),
        Value::Bool(flag) => out.push_str(if flag { "True" } else { "False" }),
        Value::Text(text) | Value::Decimal(text) | Value::IsoTime(text) => push_python_string(text, out),
        Value::Array(items) => {
            push_list(['[', ']'], ", ", items.iter(), out, |&item, out| push_python_literal(item, out));
        }
        Value::Object(object) => push_list(['{', '}'], ", ", object.iter(), out, |(name, value), out| {
            push_python_string(name, out);
            out.push_str(": ");
            push_python_literal(value, out);
        }),
        number => push_json(number, out),
    }
}

fn push_python_string(text: &str, out: &mut String) {
    static UNPRINTABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\pC\pZ--\x20]").expect("a valid pattern"));
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(quote);
    for character in text.chars() {
        let _ = match (character, u32::from(character)) {
            ('\\' | '\n' | '\r' | '\t', _) => write!(out, "{}", character.escape_default()),
            _ if character == quote => write!(out, "\\{quote}"),
            _ if !UNPRINTABLE.is_match(character.encode_utf8(&mut [0; 4])) => out.write_char(character),
            (_, code @ ..=0xff) => write!(out, "\\x{code:02x}"),
            (_, code @ ..=0xffff) => write!(out, "\\u{code:04x}"),
            (_, code) => write!(out, "\\U{code:08x}"),
        };
    }
    out.push(quote);
}

fn push_float(float: f64, out: &mut String) {
    // Rust switches to exponents at the same sizes as Python, which signs them and pads them to two digits.
    let start = out.len();
    let _ = write!(out, "{float:?}");
    if let Some(at) = out[start..].find('e').map(|at| start + at + 1) {
        let exponent: i32 = out[at..].parse().unwrap_or_default();
        out.truncate(at);
        let _ = write!(out, "{exponent:+03}");
    }
}

fn push_list<T>(
    [open, close]: [char; 2],
    separator: &str,
    items: impl Iterator<Item = T>,
    out: &mut String,
    mut push_item: impl FnMut(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push_str(separator);
        }
        push_item(item, out);
    }
    out.push(close);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::parse_json;

    #[test]
    fn floats_are_spelled_as_in_python() {
        let cases = [(3.0, "3.0"), (1e21, "1e+21"), (1e16, "1e+16"), (1e15, "1000000000000000.0"), (0.0001, "0.0001")];
        let small = [(0.00001, "1e-05"), (-1.5e-300, "-1.5e-300"), (-0.0, "-0.0"), (0.1 + 0.2, "0.30000000000000004")];
        for (float, text) in cases.into_iter().chain(small) {
            assert_eq!(json(Value::Float(float)), text);
        }
    }

    #[test]
    fn containers_are_spelled_as_in_python() {
        let arena = Arena::new();
        let value = parse_json(r#"{"a":[1,null,true,"it's","\"'\n\u00a0é"]}"#.as_bytes(), &arena).unwrap();
        let mut text = String::new();
        push_python(value, &mut text);
        assert_eq!(text, r#"{'a': [1, None, True, "it's", '"\'\n\xa0é']}"#);
    }
}
