//! Parses documents that mostly have the same names in the same order, as a table's events do. Names that are where
//! they were in the last document are compared, and not parsed. That halves the time.

use super::parse::{parse_first, parse_within};
use super::scan::{Prefix, is_same, plain_integer, plain_string_length};
use super::{Arena, Member, Object, ParseError, Value};

/// Only an event and its rows are alike. It also bounds how often a part is parsed in vain.
const LEVELS: usize = 2;
/// A larger document is not remembered, since its model could take many times its size.
const MAX_MODEL_BYTES: usize = 256 << 10;
/// While no document fits the model, a new one is made for only the first few of every so many.
const MODELS_IN_MISSES: (usize, usize) = (4, 32);
/// The most members for which room is made at once.
const SLAB_MEMBERS: usize = 512;

#[derive(Default)]
pub struct Series<'a> {
    model: &'a [Known<'a>],
    /// How many documents in a row have not fitted it.
    misses: usize,
    slab: Slab<'a>,
    partly_read: Option<PartlyRead>,
}

/// A member of the last document whose names were new.
struct Known<'a> {
    /// The text from the brace or the comma up to the value.
    opening: Prefix<'a>,
    name: &'a str,
    value: Value<'a>,
    /// The members of `value`, within the first levels.
    inner: &'a [Known<'a>],
    /// Whether the caller reads all of it.
    is_read: bool,
}

/// An object at the top of each document, of which the caller reads only some members.
#[derive(Clone, Copy)]
pub struct PartlyRead {
    pub name: &'static str,
    pub members: &'static [&'static str],
}

/// Hands out members at rising addresses, which the CPU then fetches ahead of each pass over a batch.
#[derive(Default)]
struct Slab<'a> {
    spare: &'a mut [Member<'a>],
    size: usize,
}

impl<'a> Slab<'a> {
    #[inline]
    fn take(&mut self, count: usize, arena: &'a Arena) -> Option<&'a mut [Member<'a>]> {
        if self.spare.len() < count {
            self.size = (2 * self.size).min(SLAB_MEMBERS).max(count);
            self.spare = arena.alloc_slice_fill_copy(self.size, ("", Value::Null));
        }
        self.spare.split_off_mut(..count)
    }
}

impl<'a> Series<'a> {
    /// The members of that object which are not read may come out with the values of an earlier document.
    pub fn reading_only(partly_read: PartlyRead) -> Series<'a> {
        Series { partly_read: Some(partly_read), ..Series::default() }
    }

    /// As [`parse_within`].
    pub fn parse(&mut self, json: &'a [u8], depth: usize, arena: &'a Arena) -> Result<Value<'a>, ParseError> {
        let (rest, slab) = (simdutf8::basic::from_utf8(json).unwrap_or_default(), &mut self.slab);
        let mut reader = Reader { rest, depth, arena, slab, has_new_names: false };
        // A model that does not fit is never tried again, since each try takes room for all its members.
        let model = std::mem::take(&mut self.model);
        let (value, alike) = match reader.object(model, 1).filter(|_| reader.rest.is_empty()) {
            Some(object) if !reader.has_new_names => {
                (self.model, self.misses) = (model, 0);
                return Ok(object.into());
            }
            Some(object) => (object.into(), model),
            None => (parse_within(json, depth, arena)?, &[][..]),
        };
        if json.len() <= MAX_MODEL_BYTES && self.misses % MODELS_IN_MISSES.1 < MODELS_IN_MISSES.0 {
            let model = self.model_of(value, 1, None, arena);
            // An insert has no old row and a delete no new one, and both must fit.
            for (known, earlier) in model.iter_mut().zip(alike).filter(|(known, _)| known.value.is_null()) {
                (known.value, known.inner) = (earlier.value, earlier.inner);
            }
            self.model = model;
        }
        self.misses += 1;
        Ok(value)
    }

    /// `read` lists the members that the caller reads, if it does not read all.
    fn model_of(&self, value: Value<'a>, level: usize, read: Option<&[&str]>, arena: &'a Arena) -> &'a mut [Known<'a>] {
        let is_plain = |name: &str| !name.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\');
        let object = value.as_object().filter(|object| level <= LEVELS && object.names().all(is_plain));
        arena.alloc_slice_fill_iter(object.unwrap_or_default().iter().enumerate().map(|(index, (name, value))| {
            let partly_read = self.partly_read.filter(|object| level == 1 && object.name == name);
            Known {
                opening: Prefix::of(&[if index == 0 { "{\"" } else { ",\"" }, name, "\":"], arena),
                name,
                value,
                inner: self.model_of(value, level + 1, partly_read.map(|object| object.members), arena),
                is_read: read.map_or(partly_read.is_none(), |read| read.contains(&name)),
            }
        }))
    }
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

struct Reader<'r, 'a> {
    rest: &'a str,
    depth: usize,
    arena: &'a Arena,
    slab: &'r mut Slab<'a>,
    has_new_names: bool,
}

impl<'a> Reader<'_, 'a> {
    fn object(&mut self, model: &[Known<'a>], level: usize) -> Option<Object<'a>> {
        let (members, mut rest) = (self.slab.take(model.len(), self.arena)?, self.rest);
        for ((name, value), known) in members.iter_mut().zip(model) {
            *name = known.name;
            rest = known.opening.strip_from(rest)?;
            rest = match read_plain(rest, value) {
                Some(rest) => rest,
                None => self.other_value(rest, known, level, value)?,
            };
        }
        self.rest = rest.strip_prefix('}').filter(|_| !members.is_empty())?;
        Some(Object::new(members))
    }

    /// Returns the text after the value.
    #[inline(never)]
    fn other_value(&mut self, text: &'a str, known: &Known<'a>, level: usize, out: &mut Value<'a>) -> Option<&'a str> {
        if let Some(rest) = text.strip_prefix("null") {
            *out = Value::Null;
            return Some(rest);
        }
        self.rest = text;
        let alike = match known.is_read {
            _ if !text.starts_with('{') => None,
            true => self.object(known.inner, level + 1).map(Value::from),
            false => self.pass_over(known.inner, level + 1).map(|()| known.value),
        };
        if let Some(object) = alike {
            *out = object;
            return Some(self.rest);
        }
        let rest = parse_first(text, self.depth + level, self.arena, out)?;
        self.has_new_names |= level < LEVELS && matches!(out, Value::Object(_));
        Some(rest)
    }

    /// Checks that an object is valid, and that it has the model's values in the members that are read.
    fn pass_over(&mut self, model: &[Known<'a>], level: usize) -> Option<()> {
        let (mut rest, mut value) = (self.rest, Value::Null);
        for known in model {
            rest = known.opening.strip_from(rest)?;
            rest = match read_plain(rest, &mut value) {
                Some(rest) => rest,
                None => self.other_value(rest, known, level, &mut value)?,
            };
            let is_unchanged = || match (&value, known.value) {
                (Value::Text(text), Value::Text(earlier)) => is_same(text.as_bytes(), earlier.as_bytes()),
                (value, earlier) => matches!((value, earlier), (Value::Null, Value::Null)),
            };
            if known.is_read && !is_unchanged() {
                return None;
            }
        }
        self.rest = rest.strip_prefix('}').filter(|_| !model.is_empty())?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::parse_json;

    fn read(document: Value) -> [Option<Value>; 2] {
        [document.get("a").and_then(|inner| inner.get("y")), document.get("b")]
    }

    #[test]
    fn a_wide_document_does_not_make_later_ones_costly() {
        let members = Vec::from_iter((0..5000).map(|number| format!(r#""c{number}":1"#))).join(",");
        for wide in [format!("{{{members}}}"), format!(r#"{{"x":{{{members}}}}}"#)] {
            for later in [r#"{"x":true}"#, r#"{"x":{"c0":1}"#, r#"{"x":{},"x":null}"#, r#"{"c0":1"#] {
                let (arena, mut series) = (Arena::new(), Series::default());
                series.parse(wide.as_bytes(), 0, &arena).unwrap();
                (0..500).for_each(|_| drop(series.parse(later.as_bytes(), 0, &arena)));
                assert!(arena.allocated_bytes() < 8 << 20, "{later}: {} bytes", arena.allocated_bytes());
            }
        }
    }

    #[test]
    fn inserts_and_deletes_fit_one_model() {
        let (arena, mut series) = (Arena::new(), Series::default());
        for json in [r#"{"before":null,"after":{"id":1}}"#, r#"{"before":{"id":1},"after":null}"#].repeat(2) {
            assert_eq!(series.parse(json.as_bytes(), 0, &arena).ok(), parse_json(json.as_bytes(), &arena).ok());
        }
        assert_eq!(series.misses, 0);
    }

    #[test]
    fn no_earlier_document_changes_a_result() {
        let documents = [
            r#"{"a":{"x":1,"y":"é"},"b":null}"#,
            r#"{"a":{"x":[{}],"y":"\n"},"b":{"z":1.5}}"#,
            r#"{"a":{"x":2,"y":"é"},"b":"long enough for the quick way"}"#,
            r#"{"a":{"x":2,"y":"e"},"b":"long enough for the quick way"}"#,
            r#"{"a":{"x":nullo,"y":"é"},"b":nul}"#,
            r#"{"a":{"y":1,"x":2},"b":{}}"#,
            r#"{"a":{"x":1,"y":2,"x":3},"b":}}"#,
            r#"{"a":{"x":1,"y":2,"x":3},"b":1}"#,
            r#"{"a":null,"b":1,"c":2}"#,
            r#"{"a":null,"b":{"z":1}}"#,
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
                let expected = parse_json(json, &arena).ok();
                assert_eq!(series.parse(json, 0, &arena).ok(), expected, "{first} and {second}");

                let mut series = Series::reading_only(PartlyRead { name: "a", members: &["y"] });
                let _ = series.parse(first.as_bytes(), 0, &arena);
                assert_eq!(series.parse(json, 0, &arena).ok().map(read), expected.map(read), "{first} and {second}");
                for third in documents.map(str::as_bytes).into_iter().filter(|_| json.len() == second.len()) {
                    let expected = parse_json(third, &arena).ok().map(read);
                    assert_eq!(series.parse(third, 0, &arena).ok().map(read), expected, "{first} and {second}");
                }
            }
        }
    }
}
