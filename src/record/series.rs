//! Parses documents that mostly have the same names in the same order, as a table's events do. Names that are where
//! they were in the last document are compared, and not parsed. That halves the time.

use super::parse::{parse_first, parse_within};
use super::scan::{is_same, plain_integer, plain_string_length};
use super::{Arena, Object, ParseError, Value};

/// Only an event and its rows are alike. It also bounds how often a part is parsed in vain.
const LEVELS: usize = 2;

#[derive(Default)]
pub struct Series<'a> {
    /// No name in its first levels needs an escape.
    model: Option<Object<'a>>,
}

impl<'a> Series<'a> {
    /// As [`parse_within`].
    pub fn parse(&mut self, json: &'a [u8], depth: usize, arena: &'a Arena) -> Result<Value<'a>, ParseError> {
        let mut reader =
            Reader { rest: simdutf8::basic::from_utf8(json).unwrap_or_default(), depth, arena, has_new_names: false };
        let value = match self.model.and_then(|model| reader.object(model, 1)).filter(|_| reader.rest.is_empty()) {
            Some(alike) if !reader.has_new_names => return Ok(alike.into()),
            Some(object) => object.into(),
            None => parse_within(json, depth, arena)?,
        };
        self.model = value.as_object().filter(|object| has_plain_names(*object, 1));
        Ok(value)
    }
}

fn has_plain_names(object: Object, level: usize) -> bool {
    object.iter().all(|(name, value)| {
        !name.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\')
            && (level == LEVELS || value.as_object().is_none_or(|inner| has_plain_names(inner, level + 1)))
    })
}

/// Reads the two kinds of value that most of a row is. Gives the text after it.
#[inline(always)]
fn read_plain<'a>(text: &'a str, out: &mut Value<'a>) -> Option<&'a str> {
    if let Some(string) = text.strip_prefix('"') {
        let (string, rest) = string.split_at_checked(plain_string_length(string.as_bytes())?)?;
        *out = Value::Text(string);
        return rest.strip_prefix('"');
    }
    let (number, length) = plain_integer(text.as_bytes())?;
    *out = Value::Int(number);
    text.get(length..)
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    arena: &'a Arena,
    has_new_names: bool,
}

impl<'a> Reader<'a> {
    fn object(&mut self, model: Object<'a>, level: usize) -> Option<Object<'a>> {
        let (members, mut sign) = (self.arena.alloc_slice_copy(model.members()), b'{');
        for (name, value) in members.iter_mut() {
            let (head, rest) = self.rest.split_at_checked(name.len() + 4)?;
            let [first, b'"', found @ .., b'"', b':'] = head.as_bytes() else { return None };
            if *first != std::mem::replace(&mut sign, b',') || !is_same(found, name.as_bytes()) {
                return None;
            }
            if let Some(rest) = read_plain(rest, value) {
                self.rest = rest;
                continue;
            }
            self.rest = rest;
            match value.as_object().filter(|_| level < LEVELS).and_then(|inner| self.object(inner, level + 1)) {
                Some(inner) => *value = inner.into(),
                None => {
                    self.rest = parse_first(rest, self.depth + level, self.arena, value)?;
                    self.has_new_names |= level < LEVELS && matches!(value, Value::Object(_));
                }
            }
        }
        self.rest = self.rest.strip_prefix('}').filter(|_| !members.is_empty())?;
        Some(Object::new(members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::parse_json;

    #[test]
    fn no_earlier_document_changes_a_result() {
        let documents = [
            r#"{"a":{"x":1,"y":"é"},"b":null}"#,
            r#"{"a":{"x":[{}],"y":"\n"},"b":{"z":1.5}}"#,
            r#"{"a":{"y":1,"x":2},"b":{}}"#,
            r#"{"a":{"x":1,"y":2,"x":3},"b":}}"#,
            r#"{"a":{"x":1,"y":2,"x":3},"b":1}"#,
            r#"{"a":null,"b":1,"c":2}"#,
            r#"{"a": {"x":1 ,"y":1e999},"b":0} "#,
            r#"{"a":{"x":01,"y":"z"},"b":null}"#,
            r#"{"a":{"x":1,"y":"z"},"b":null}}"#,
            r#"{"a":{"\\n":1},"b":null}"#,
            r#"{"a":{"\n":1},"b":null}"#,
            "{}",
            "}",
        ];
        let arena = Arena::new();
        for (first, second) in documents.iter().flat_map(|first| documents.iter().map(move |second| (first, second))) {
            for json in (0..=second.len()).map(|length| &second.as_bytes()[..length]) {
                let mut series = Series::default();
                let _ = series.parse(first.as_bytes(), 0, &arena);
                assert_eq!(series.parse(json, 0, &arena).ok(), parse_json(json, &arena).ok(), "{first} and {second}");
            }
        }
    }
}
