//! A row of text, and how it becomes a row of values.

use super::{Converter, Field, Kind, RowId};
use crate::record::scan::is_same;
use crate::record::{Object, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'t> {
    Null,
    /// The log leaves out a large value that did not change.
    Unchanged,
    Text(&'t str),
    /// Bytes that are no text in the database's encoding, in hex.
    Undecodable(&'t str),
}

/// In a [`RowId`], this is ahead of the hex of an undecodable cell. No text of PostgreSQL's holds it.
pub const UNDECODABLE_MARK: char = '\0';

impl Cell<'_> {
    /// Its text in a [`RowId`].
    pub fn id_text(self) -> Option<String> {
        match self {
            Cell::Text(text) => Some(text.to_owned()),
            Cell::Undecodable(hex) => Some(format!("{UNDECODABLE_MARK}{hex}")),
            Cell::Null | Cell::Unchanged => None,
        }
    }
}

/// A row as text, with a cell for each field.
#[derive(Clone, Copy)]
pub struct Tuple<'t> {
    pub fields: &'t [Field],
    pub cells: &'t [Cell<'t>],
}

impl<'t> Tuple<'t> {
    pub fn find(self, name: &str) -> Option<(&'t Field, Cell<'t>)> {
        self.pairs().find(|(field, _)| field.name == name)
    }

    /// Returns `None` if the log has left the column out.
    pub fn known(self, name: &str) -> Option<Cell<'t>> {
        self.find(name).map(|(_, cell)| cell).filter(|cell| *cell != Cell::Unchanged)
    }

    pub fn pairs(self) -> impl Iterator<Item = (&'t Field, Cell<'t>)> {
        self.fields.iter().zip(self.cells.iter().copied())
    }

    pub fn bytes(self) -> usize {
        self.cells.iter().map(|cell| if let Cell::Text(text) = cell { text.len() } else { 1 }).sum()
    }

    pub fn id(self, columns: &[String]) -> RowId {
        columns.iter().map(|name| self.find(name)?.1.id_text()).collect()
    }

    /// `None` if there are no such columns, or one is missing.
    pub fn key<'a>(self, columns: &[String], converter: Converter<'a>) -> Result<Option<Object<'a>>, String> {
        let pairs: Option<Vec<_>> = columns.iter().map(|name| self.find(name)).collect();
        let Some(pairs) = pairs.filter(|pairs| !pairs.is_empty()) else { return Ok(None) };
        // As in Debezium, a mask leaves the key alone, or rows would share one.
        let member = |(field, cell): (&Field, Cell)| {
            let value = match (&field.kind, cell) {
                (Kind::Masked(_), Cell::Text(text)) => Value::Text(converter.arena.alloc_str(text)),
                _ => value_of(field, cell, converter)?,
            };
            Ok::<_, String>((&*converter.arena.alloc_str(&field.name), value))
        };
        Ok(Some(Object::new(converter.arena.alloc_slice_try_fill_iter(pairs.into_iter().map(member))?)))
    }
}

/// It shares the names that it has in common with an `earlier` row.
pub fn object<'a, 't>(
    pairs: impl Iterator<Item = (&'t Field, Cell<'t>)>,
    earlier: Option<Object<'a>>,
    converter: Converter<'a>,
) -> Result<Object<'a>, String> {
    let mut members =
        bumpalo::collections::Vec::with_capacity_in(pairs.size_hint().1.unwrap_or_default(), converter.arena);
    let mut names = earlier.unwrap_or_default().names();
    for (field, cell) in pairs {
        let name = names.next().filter(|name| is_same(name.as_bytes(), field.name.as_bytes()));
        members
            .push((name.unwrap_or_else(|| converter.arena.alloc_str(&field.name)), value_of(field, cell, converter)?));
    }
    Ok(Object::new(members.into_bump_slice()))
}

#[inline(always)]
pub fn value_of<'a>(field: &Field, cell: Cell, converter: Converter<'a>) -> Result<Value<'a>, String> {
    match cell {
        Cell::Null if let Kind::Masked(mask) = &field.kind => Ok(converter.masked(mask, None)),
        Cell::Null => Ok(Value::Null),
        Cell::Unchanged => Ok(Value::Unavailable),
        Cell::Undecodable(_) => Err(format!("the column {} holds bytes that are not valid text", field.name)),
        // The usual kind takes the short way.
        Cell::Text(text) if matches!(field.kind, Kind::Text) => Ok(Value::Text(converter.arena.alloc_str(text))),
        Cell::Text(text) => converter
            .convert(text, &field.kind)
            .map_err(|error| format!("the column {} cannot be read: {error}", field.name)),
    }
}

pub fn check_size(bytes: usize, max_bytes: usize) -> Result<(), String> {
    if bytes > max_bytes {
        Err(format!("the row has {bytes} bytes, and processors.max_event_bytes is {max_bytes}"))
    } else {
        Ok(())
    }
}
