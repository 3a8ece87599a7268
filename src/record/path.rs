use std::fmt;

use super::{Arena, Object, Value};

/// The way to a field through nested objects. The empty path is the record itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(Vec<String>);

impl Path {
    /// Reads `a.b`, in which `\.` is a literal dot.
    pub fn parse(dotted: &str) -> Path {
        let mut names: Vec<String> = Vec::new();
        for part in dotted.split('.') {
            match names.last_mut() {
                Some(last) if last.ends_with('\\') => {
                    last.pop();
                    last.extend([".", part]);
                }
                _ => names.push(part.to_owned()),
            }
        }
        Path(names)
    }

    pub fn of(name: &str) -> Path {
        Path(vec![name.to_owned()])
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn first(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    pub fn join(&self, rest: &[String]) -> Path {
        self.0.iter().chain(rest).cloned().collect()
    }

    /// What follows `ancestor`, if this path lies at or below it.
    pub fn below(&self, ancestor: &Path) -> Option<&[String]> {
        self.0.strip_prefix(ancestor.names())
    }

    /// Whether either path lies at or below the other.
    pub fn overlaps(&self, other: &Path) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a == b)
    }

    /// What lies within an unavailable value is unavailable too.
    pub fn get<'a>(&self, record: Object<'a>) -> Option<Value<'a>> {
        get(&self.0, record)
    }

    /// Whether it lies within an unavailable value, so that it may not be there at all.
    pub fn is_hidden(&self, record: Object) -> bool {
        let parents = self.0.split_last().map_or(&[][..], |(_, parents)| parents);
        get(parents, record) == Some(Value::Unavailable)
    }

    /// Creates missing and null parents. Any other parent that is no object is given back as the error.
    pub fn set<'a>(&'a self, record: Object<'a>, value: Value<'a>, arena: &'a Arena) -> Result<Object<'a>, Value<'a>> {
        set(&self.0, record, value, arena)
    }

    pub fn remove<'a>(&'a self, record: Object<'a>, arena: &'a Arena) -> Object<'a> {
        remove(&self.0, record, arena).unwrap_or(record)
    }
}

fn get<'a>(names: &[String], record: Object<'a>) -> Option<Value<'a>> {
    names.iter().try_fold(record.into(), |value, name| match value {
        Value::Unavailable => Some(value),
        _ => value.get(name),
    })
}

fn set<'a>(
    names: &'a [String],
    object: Object<'a>,
    value: Value<'a>,
    arena: &'a Arena,
) -> Result<Object<'a>, Value<'a>> {
    let Some((name, rest)) = names.split_first() else { return value.as_object().ok_or(value) };
    if rest.is_empty() {
        return Ok(object.with(name, value, arena));
    }
    let child = match object.get(name) {
        None | Some(Value::Null) => Object::default(),
        Some(Value::Object(child)) => child,
        Some(other) => return Err(other),
    };
    Ok(object.with(name, set(rest, child, value, arena)?.into(), arena))
}

fn remove<'a>(names: &'a [String], object: Object<'a>, arena: &'a Arena) -> Option<Object<'a>> {
    let (name, rest) = names.split_first()?;
    let member = object.get(name)?;
    Some(match rest {
        [] => object.without(name, arena),
        _ => object.with(name, remove(rest, member.as_object()?, arena)?.into(), arena),
    })
}

impl FromIterator<String> for Path {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        Path(names.into_iter().collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().map(|name| name.replace('.', "\\.")).collect();
        out.write_str(&names.join("."))
    }
}
