//! Parses documents that mostly have the same names in the same order, as a table's events do. Names that are where
//! they were in the last document are compared, and not parsed. That halves the time.

use super::parse::{parse_first, parse_within};
use super::scan::{is_same, plain_integer, plain_string_length};
use super::{Arena, Member, Object, ParseError, Value};

/// Only an event and its rows are alike. It also bounds how often a part is parsed in vain.
const LEVELS: usize = 2;
/// The most members for which room is made at once.
const SLAB_MEMBERS: usize = 512;

#[derive(Default)]
pub struct Series<'a> {
    /// No name in its first levels needs an escape.
    model: Option<Object<'a>>,
    slab: Slab<'a>,
    partly_read: Option<PartlyRead>,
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
        let mut reader = Reader { rest, depth, arena, slab, partly_read: self.partly_read, has_new_names: false };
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

/// Returns the text after the name, if that is what `text` starts with. `sign` is the brace or the comma ahead of it.
#[inline(always)]
fn after_name<'a>(text: &'a str, sign: u8, name: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(name.len() + 4)?;
    let [first, b'"', found @ .., b'"', b':'] = head.as_bytes() else { return None };
    (*first == sign && is_same(found, name.as_bytes())).then_some(rest)
}

struct Reader<'r, 'a> {
    rest: &'a str,
    depth: usize,
    arena: &'a Arena,
    slab: &'r mut Slab<'a>,
    partly_read: Option<PartlyRead>,
    has_new_names: bool,
}

impl<'a> Reader<'_, 'a> {
    fn object(&mut self, model: Object<'a>, level: usize) -> Option<Object<'a>> {
        let (members, mut sign, mut rest) = (self.slab.take(model.len(), self.arena)?, b'{', self.rest);
        for ((name, value), (known, earlier)) in members.iter_mut().zip(model.members()) {
            *name = known;
            rest = after_name(rest, std::mem::replace(&mut sign, b','), known)?;
            rest = match read_plain(rest, value) {
                Some(rest) => rest,
                None => self.other_value(rest, known, earlier.as_object().filter(|_| level < LEVELS), level, value)?,
            };
        }
        self.rest = rest.strip_prefix('}').filter(|_| !members.is_empty())?;
        Some(Object::new(members))
    }

    /// Returns the text after the value.
    #[inline(never)]
    fn other_value(
        &mut self,
        text: &'a str,
        name: &str,
        model: Option<Object<'a>>,
        level: usize,
        out: &mut Value<'a>,
    ) -> Option<&'a str> {
        if let Some(rest) = text.strip_prefix("null") {
            *out = Value::Null;
            return Some(rest);
        }
        let alike = model.and_then(|model| {
            self.rest = text;
            match self.partly_read.filter(|object| object.name == name) {
                Some(PartlyRead { members, .. }) => self.pass_over(model, members, level + 1).map(|()| model),
                None => self.object(model, level + 1),
            }
        });
        if let Some(object) = alike {
            *out = object.into();
            return Some(self.rest);
        }
        let rest = parse_first(text, self.depth + level, self.arena, out)?;
        self.has_new_names |= level < LEVELS && matches!(out, Value::Object(_));
        Some(rest)
    }

    /// Checks that an object is valid, and that it has the model's values in the members that are `read`.
    fn pass_over(&mut self, model: Object<'a>, read: &[&str], level: usize) -> Option<()> {
        let (mut sign, mut rest, mut value) = (b'{', self.rest, Value::Null);
        for (name, earlier) in model.members() {
            rest = after_name(rest, std::mem::replace(&mut sign, b','), name)?;
            rest = match read_plain(rest, &mut value) {
                Some(rest) => rest,
                None => self.other_value(rest, name, None, level, &mut value)?,
            };
            let is_unchanged = match (&value, earlier) {
                (Value::Text(text), Value::Text(earlier)) => is_same(text.as_bytes(), earlier.as_bytes()),
                (value, earlier) => matches!((value, earlier), (Value::Null, Value::Null)),
            };
            if !is_unchanged && read.iter().any(|read| is_same(read.as_bytes(), name.as_bytes())) {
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
            }
        }
    }
}
