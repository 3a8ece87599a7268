//! The names of the fields that a row writes into a hash or a document. No I/O.

use serde::{Deserialize, Serialize};

use crate::record::{Arena, Object, Value, scan};

/// Each name has the fields of the object that is merged there, or none for a plain value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fields(Vec<(String, Fields)>);

/// How far a write merges with what is stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    TopLevel,
    InnerObjects,
}

fn merged(value: Value, depth: Depth) -> Object {
    match value {
        Value::Object(inner) if depth == Depth::InnerObjects && !inner.is_whole() => inner,
        _ => Object::default(),
    }
}

impl Fields {
    pub fn of(object: Object, depth: Depth) -> Fields {
        Fields(object.iter().map(|(name, value)| (name.to_owned(), Fields::of(merged(value, depth), depth))).collect())
    }

    /// Returns whether [`Fields::of`] would give these, and allocates nothing.
    pub fn are_of(&self, object: Object, depth: Depth) -> bool {
        let is_same = |((own, inner), (name, value)): (&(String, Fields), &(&str, Value))| {
            let object = if depth == Depth::TopLevel { Object::default() } else { merged(*value, depth) };
            scan::is_same(own.as_bytes(), name.as_bytes())
                && (inner.0.is_empty() && object.is_empty() || inner.are_of(object, depth))
        };
        self.0.len() == object.len() && self.0.iter().zip(object.members()).all(is_same)
    }

    /// Returns the names that lead to each value, after those of `parent`.
    pub fn paths(&self, parent: &[String]) -> Vec<Vec<String>> {
        let paths = |(name, inner): &(String, Fields)| {
            let path = [parent, std::slice::from_ref(name)].concat();
            if inner.0.is_empty() { vec![path] } else { inner.paths(&path) }
        };
        self.0.iter().flat_map(paths).collect()
    }

    fn get(&self, name: &str) -> Option<&Fields> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, inner)| inner)
    }

    /// Returns whether a write of these sets something at this path, above it or below it.
    pub fn covers(&self, path: &[String]) -> bool {
        path.split_first()
            .is_none_or(|(name, rest)| self.get(name).is_some_and(|inner| inner.0.is_empty() || inner.covers(rest)))
    }

    pub fn overlaps(&self, other: &Fields) -> bool {
        self.0.iter().any(|(name, inner)| {
            other.get(name).is_some_and(|theirs| inner.0.is_empty() || theirs.0.is_empty() || inner.overlaps(theirs))
        })
    }

    /// Returns a null for each field that none of `kept` writes.
    pub fn without<'a>(&self, kept: &[&Fields], arena: &'a Arena) -> Object<'a> {
        let left_over = |(name, inner): &(String, Fields)| {
            let theirs: Vec<_> = kept.iter().filter_map(|fields| fields.get(name)).collect();
            let value = match inner.0.is_empty() {
                true => theirs.is_empty().then_some(Value::Null),
                false if theirs.iter().any(|fields| fields.0.is_empty()) => None,
                false => Some(inner.without(&theirs, arena)).filter(|nulls| !nulls.is_empty()).map(Value::from),
            };
            Some((&*arena.alloc_str(name), value?))
        };
        Object::collect(self.0.iter().filter_map(left_over).collect::<Vec<_>>(), arena)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{encode, parse_json};

    #[test]
    fn only_what_no_other_writes_is_left_over() {
        let arena = Arena::new();
        let of = |json: &'static str| {
            Fields::of(parse_json(json.as_bytes(), &arena).unwrap().as_object().unwrap(), Depth::InnerObjects)
        };
        let (old, kept) = (of(r#"{"a":1,"b":{"x":1,"y":1},"c":{"x":1},"d":1}"#), of(r#"{"a":2,"b":{"x":1},"c":null}"#));
        assert_eq!(encode::json(old.without(&[&kept], &arena).into()), r#"{"b":{"y":null},"d":null}"#);
        assert!(old.overlaps(&kept) && !of(r#"{"b":{"y":1}}"#).overlaps(&kept));
    }
}
