//! A key or a value may come as `{schema, payload}`. The schema is the larger part, and mostly that of the last event.

use jiter::Jiter;

use super::source::Source;
use crate::record::{Arena, Object, ParseError, Series, Value, parse_json};

/// A key or a value, out of its wrapping.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub payload: Value<'a>,
    pub schema: Value<'a>,
}

/// What is remembered of the last key and the last value, so that the next are parsed sooner.
pub struct Earlier<'a> {
    pub(super) key: EarlierPart<'a>,
    pub(super) value: EarlierPart<'a>,
    pub(super) source: Option<Source<'a>>,
}

#[derive(Default)]
pub(super) struct EarlierPart<'a> {
    /// With all the text ahead of the payload.
    schema: Option<(&'a [u8], Value<'a>)>,
    payloads: Series<'a>,
}

impl Default for Earlier<'_> {
    fn default() -> Self {
        Earlier {
            key: EarlierPart::default(),
            value: EarlierPart { schema: None, payloads: Series::reading_only(Source::READ) },
            source: None,
        }
    }
}

impl<'a> Part<'a> {
    #[inline]
    pub fn unwrap(value: Value<'a>) -> Part<'a> {
        let pair = value.as_object().filter(|object| object.len() == 2);
        match pair.and_then(|pair| pair.get("schema").zip(pair.get("payload"))) {
            Some((schema @ (Value::Object(_) | Value::Null), payload)) => Part { payload, schema },
            _ => Part { payload: value, schema: Value::Null },
        }
    }
}

impl<'a> EarlierPart<'a> {
    /// As [`parse_json`].
    pub fn parse(&mut self, json: &'a [u8], arena: &'a Arena) -> Result<Value<'a>, ParseError> {
        if let Some((opening, schema)) = self.schema
            && let Some(payload) = json.strip_prefix(opening).and_then(|rest| rest.strip_suffix(b"}"))
            && let Ok(payload) = self.payloads.parse(payload, 1, arena)
        {
            return Ok(Object::new(arena.alloc([("schema", schema), ("payload", payload)])).into());
        }
        let value = self.payloads.parse(json, 0, arena)?;
        if value.as_object().is_some_and(|pair| pair.len() == 2) {
            self.schema = opening(json).and_then(|(opening, schema)| Some((opening, parse_json(schema, arena).ok()?)));
        }
        Ok(value)
    }
}

/// The text ahead of the payload, and that of the schema in it.
fn opening(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut tokens = Jiter::new(json);
    tokens.next_object().ok()?.filter(|name| *name == "schema")?;
    let start = tokens.current_index();
    tokens.next_skip().ok()?;
    let schema = json.get(start..tokens.current_index())?;
    tokens.next_key().ok()?.filter(|name| *name == "payload")?;
    Some((json.get(..tokens.current_index())?, schema))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_schema_changes_no_result() {
        let nested =
            |depth| format!(r#"{{"schema":{{"a":1}},"payload":{{"id":{}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
        let deep: Vec<_> = (97..102).map(nested).collect();
        let events = [
            r#"{"schema":{"a":1},"payload":{"id":1}}"#,
            r#"{"schema":{"a":1},"payload": {"id":2} }"#,
            r#"{"schema":{"a":1},"payload":{"id":3},"more":{}}"#,
            r#"{"schema":{"a":1},"payload":{"id":4},"schema":{"a":5}}"#,
            r#"{"schema":{"a":1},"payload":{"id":5}}"#,
            r#"{"schema":{"a":1},"payload":{"id":6}"#,
            r#"{"schema":{"a":2},"payload":null}"#,
            r#"{"payload":7,"schema":{"a":2}}"#,
        ];
        let (arena, mut last) = (Arena::new(), EarlierPart::default());
        for json in deep.iter().map(String::as_bytes).chain(events.map(str::as_bytes)) {
            assert_eq!(last.parse(json, &arena).ok(), parse_json(json, &arena).ok());
        }
    }
}
