use std::fmt;

use super::Object;

/// One changed row.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub op: Op,
    pub table: Table<'a>,
    /// The primary key's columns, in the key's order.
    pub key: Option<Object<'a>>,
    pub before: Option<Object<'a>>,
    pub after: Option<Object<'a>>,
    pub old_row: OldRow,
    pub row_schema: RowSchema,
    /// Fields that the row had and that this change has no value for: those that an update took out of a document,
    /// or the columns that a delete did not send.
    pub vanished: &'a [&'a str],
    /// Columns that the log left out, and whose values in `after` may be those of a later change.
    pub newer_columns: &'a [&'a str],
    pub position: Position,
}

impl<'a> Change<'a> {
    /// With no key and no rows yet.
    pub fn empty(op: Op, table: Table<'a>, position: Position) -> Change<'a> {
        Change {
            op,
            table,
            key: None,
            before: None,
            after: None,
            old_row: OldRow::Complete,
            row_schema: RowSchema::Declared,
            vanished: &[],
            newer_columns: &[],
            position,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Snapshot,
    Create,
    Update,
    Delete,
}

impl Op {
    pub fn from_code(code: &str) -> Option<Op> {
        [Op::Snapshot, Op::Create, Op::Update, Op::Delete].into_iter().find(|op| op.code() == code)
    }

    pub fn code(self) -> &'static str {
        match self {
            Op::Snapshot => "r",
            Op::Create => "c",
            Op::Update => "u",
            Op::Delete => "d",
        }
    }
}

/// Whether a row has every column of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowSchema {
    /// A catalog or the event's schema says so.
    Declared,
    /// An event without a schema.
    Undeclared,
    /// A document, which may lack any field.
    Free,
}

/// How far the `before` of a delete can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldRow {
    Complete,
    /// Columns outside the key may hold invented blanks instead of their values.
    MaybeBlanked,
    /// Columns outside the key were not sent.
    KeyOnly,
}

#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Table<'a> {
    pub server: Option<&'a str>,
    pub db: Option<&'a str>,
    pub schema: Option<&'a str>,
    pub name: &'a str,
}

impl PartialEq for Table<'_> {
    /// Each change is compared with the last one, whose names it mostly shares.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let is_same = |a: &str, b: &str| std::ptr::eq(a, b) || a == b;
        let are_same =
            |a: Option<&str>, b: Option<&str>| a.zip(b).map_or(a.is_some() == b.is_some(), |(a, b)| is_same(a, b));
        is_same(self.name, other.name)
            && are_same(self.schema, other.schema)
            && are_same(self.db, other.db)
            && are_same(self.server, other.server)
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema.or(self.db) {
            Some(parent) => write!(out, "{parent}.{}", self.name),
            None => out.write_str(self.name),
        }
    }
}

/// A place in a source's log, and a count among the changes that share it. For a stream it is the entry's ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub offset: u64,
    pub sequence: u64,
}

impl Position {
    pub fn parse(text: impl AsRef<[u8]>) -> Option<Position> {
        let number = |digits: &[u8]| {
            let next = |sum: u64, digit: &u8| sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into());
            digits.first().and_then(|_| digits.iter().try_fold(0, next))
        };
        let text = text.as_ref();
        let dash = text.iter().position(|byte| *byte == b'-')?;
        Some(Position { offset: number(&text[..dash])?, sequence: number(&text[dash + 1..])? })
    }

    pub fn next(self) -> Position {
        Position::from_wide(self.wide().saturating_add(1))
    }

    pub fn previous(self) -> Position {
        Position::from_wide(self.wide().saturating_sub(1))
    }

    fn wide(self) -> u128 {
        u128::from(self.offset) << 64 | u128::from(self.sequence)
    }

    fn from_wide(wide: u128) -> Position {
        Position { offset: (wide >> 64) as u64, sequence: wide as u64 }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.offset, self.sequence)
    }
}
