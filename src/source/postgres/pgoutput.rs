//! Version 1 of pgoutput's messages, but for those that begin and commit a transaction. No I/O.

use bytes::Buf;

use crate::source::database::{Cell, OldTuple};

#[derive(Debug, PartialEq)]
pub(super) enum Message<'m> {
    Relation(Relation),
    /// An insert has no old row, and a delete no new one.
    Row {
        relation: u32,
        old: Option<OldTuple<'m>>,
        new: Option<Vec<Cell<'m>>>,
        is_insert: bool,
    },
    Truncate(Vec<u32>),
    /// News of a type or an origin.
    Other,
}

/// A table's columns, as they were when the rows that follow were written.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Relation {
    pub oid: u32,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct RelationColumn {
    pub is_identity: bool,
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
}

/// `decode` makes a cell of a value's bytes.
pub(super) fn parse<'m>(
    mut bytes: &'m [u8],
    decode: &mut impl FnMut(&'m [u8]) -> Option<Cell<'m>>,
) -> Option<Message<'m>> {
    let input = &mut bytes;
    Some(match input.try_get_u8().ok()? {
        b'R' => Message::Relation(relation(input, decode)?),
        kind @ (b'I' | b'U' | b'D') => {
            let (relation, mut old, mut new) = (input.try_get_u32().ok()?, None, None);
            while let Ok(part) = input.try_get_u8() {
                match part {
                    b'N' => new = Some(tuple(input, decode)?),
                    b'K' | b'O' => old = Some(OldTuple { cells: tuple(input, decode)?, is_full: part == b'O' }),
                    _ => return None,
                }
            }
            Message::Row { relation, old, new, is_insert: kind == b'I' }
        }
        b'T' => {
            let (count, _options) = (input.try_get_u32().ok()?, input.try_get_u8().ok()?);
            Message::Truncate((0..count).map(|_| input.try_get_u32().ok()).collect::<Option<_>>()?)
        }
        b'Y' | b'O' => Message::Other,
        _ => return None,
    })
}

fn relation<'m>(input: &mut &'m [u8], decode: &mut impl FnMut(&'m [u8]) -> Option<Cell<'m>>) -> Option<Relation> {
    let oid = input.try_get_u32().ok()?;
    let (_schema, _name, _identity) = (name(input)?, name(input)?, input.try_get_u8().ok()?);
    let count = input.try_get_u16().ok()?;
    let column = |_| {
        let (flags, name) = (input.try_get_u8().ok()?, decode(name(input)?)?);
        let (Cell::Text(name) | Cell::Undecodable(name)) = name else { return None };
        Some(RelationColumn {
            is_identity: flags & 1 == 1,
            name: name.to_owned(),
            type_oid: input.try_get_u32().ok()?,
            type_modifier: input.try_get_i32().ok()?,
        })
    };
    Some(Relation { oid, columns: (0..count).map(column).collect::<Option<_>>()? })
}

fn name<'m>(input: &mut &'m [u8]) -> Option<&'m [u8]> {
    let name = std::ffi::CStr::from_bytes_until_nul(input).ok()?.to_bytes();
    input.advance(name.len() + 1);
    Some(name)
}

fn tuple<'m>(input: &mut &'m [u8], decode: &mut impl FnMut(&'m [u8]) -> Option<Cell<'m>>) -> Option<Vec<Cell<'m>>> {
    let count = input.try_get_u16().ok()?;
    let mut cells = Vec::with_capacity(count.into());
    let mut cell = || match input.try_get_u8().ok()? {
        b'n' => Some(Cell::Null),
        b'u' => Some(Cell::Unchanged),
        b't' => {
            let length = input.try_get_u32().ok()? as usize;
            decode(input.split_off(..length)?)
        }
        _ => None,
    };
    for _ in 0..count {
        cells.push(cell()?);
    }
    Some(cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8]) -> Option<Message<'_>> {
        super::parse(bytes, &mut |bytes| str::from_utf8(bytes).ok().map(Cell::Text))
    }

    #[test]
    fn an_update_is_read_and_no_part_of_a_cell_is() {
        let update = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
        let old = Some(OldTuple { cells: vec![Cell::Text("1"), Cell::Null], is_full: false });
        let new = Some(vec![Cell::Text("2"), Cell::Unchanged]);
        assert_eq!(parse(update), Some(Message::Row { relation: 7, old, new, is_insert: false }));
        assert!((16..update.len()).all(|length| parse(&update[..length]).is_none()));
    }
}
