//! Reads the reply to XREAD, and keeps only so many bytes of it.

use std::io::BufRead;

use redis::Value;

use crate::record::{Arena, Position};
use crate::redis::Error;
use crate::redis::resp::{Head, Replies, Unread, unexpected};

/// A list of entries starts with room for up to so many, whatever the reply announces.
const USUAL_ENTRIES: usize = 2048;

pub struct Entry<'a> {
    pub position: Position,
    /// Names and values, in turn. Of an entry past the size limit, only the first ones.
    pub fields: &'a [&'a [u8]],
    pub bytes: usize,
}

/// What one stream has given.
pub struct Fetched<'a> {
    pub stream: String,
    /// The first of them, as far as there was room.
    pub entries: Vec<Entry<'a>>,
    pub first: Position,
    /// Of all of them.
    pub count: usize,
    pub bytes: usize,
}

pub struct Collector<'a> {
    pub arena: &'a Arena,
    /// Entries are kept until this is used up.
    pub room: usize,
    pub max_event_bytes: usize,
    pub fetched: Vec<Fetched<'a>>,
}

impl<'a> Collector<'a> {
    pub(super) fn read_reply(&mut self, input: &mut Replies<impl BufRead>) -> Result<(), Error> {
        for _ in 0..list(input)? {
            let stream = String::from_utf8(self.name(input)?.into()).map_err(|_| unexpected())?;
            let count = list(input)?;
            let (entries, first, bytes) = self.entries(input, count)?;
            self.fetched.push(Fetched { stream, entries, first, count, bytes });
        }
        Ok(())
    }

    /// Reads the reply to XREVRANGE.
    pub(crate) fn read_range(&mut self, input: &mut Replies<impl BufRead>) -> Result<Vec<Entry<'a>>, Error> {
        let count = list(input)?;
        Ok(self.entries(input, count)?.0)
    }

    /// Returns those that there is room for, the position of the first, and the size of all.
    fn entries(
        &mut self,
        input: &mut Replies<impl BufRead>,
        count: usize,
    ) -> Result<(Vec<Entry<'a>>, Position, usize), Error> {
        let (mut entries, mut first, mut bytes) = (Vec::with_capacity(count.min(USUAL_ENTRIES)), None, 0);
        let mut copied = Unread(&[]);
        for done in 0..count {
            if copied.0.is_empty() {
                copied = self.copy_buffered(input, count - done)?;
            }
            let is_kept = self.room > 0;
            let entry = match copied.0 {
                [] => self.entry(input, if is_kept { self.max_event_bytes } else { 0 })?,
                _ => self.copied_entry(&mut copied).ok_or_else(unexpected)?,
            };
            first.get_or_insert(entry.position);
            (bytes, self.room) = (bytes + entry.bytes, self.room.saturating_sub(entry.bytes));
            entries.extend(is_kept.then_some(entry));
        }
        Ok((entries, first.unwrap_or_default(), bytes))
    }

    /// Moves up to `count` entries to the arena in one piece, as far as they have arrived whole and are to be kept.
    fn copy_buffered(&self, input: &mut Replies<impl BufRead>, count: usize) -> Result<Unread<'a>, Error> {
        let buffered = input.buffered()?;
        let (mut rest, mut end) = (Unread(&buffered[..buffered.len().min(self.room)]), 0);
        let available = rest.0.len();
        let skip_entry = |rest: &mut Unread| {
            rest.list().filter(|parts| *parts == 2).and_then(|_| rest.text())?;
            (0..rest.list()?).try_for_each(|_| rest.text().map(drop))
        };
        for _ in 0..count {
            if skip_entry(&mut rest).is_none() || available - rest.0.len() - end > self.max_event_bytes {
                break;
            }
            end = available - rest.0.len();
        }
        let copy = self.arena.alloc_slice_copy(&buffered[..end]);
        input.input.consume(end);
        Ok(Unread(copy))
    }

    fn copied_entry(&self, copied: &mut Unread<'a>) -> Option<Entry<'a>> {
        let position = copied.list().and_then(|_| Position::parse(copied.text()?))?;
        let fields = self.arena.alloc_slice_try_fill_with(copied.list()?, |_| copied.text().ok_or(())).ok()?;
        Some(Entry { position, bytes: fields.iter().map(|field| field.len()).sum(), fields })
    }

    fn entry(&self, input: &mut Replies<impl BufRead>, max_bytes: usize) -> Result<Entry<'a>, Error> {
        let position = Position::parse(self.name(input)?).ok_or_else(unexpected)?;
        let (mut fields, mut bytes) = (bumpalo::collections::Vec::with_capacity_in(4, self.arena), 0);
        for _ in 0..list(input)? {
            let Head::Text(length) = input.head()? else { return Err(unexpected().into()) };
            bytes += length;
            if bytes > max_bytes { input.skip_text(length)? } else { fields.push(self.text(length, input)?) }
        }
        Ok(Entry { position, fields: fields.into_bump_slice(), bytes })
    }

    /// The first of a pair.
    fn name(&self, input: &mut Replies<impl BufRead>) -> Result<&'a [u8], Error> {
        match (list(input)?, input.head()?) {
            (2, Head::Text(length)) if length <= self.max_event_bytes.max(1 << 20) => self.text(length, input),
            _ => Err(unexpected().into()),
        }
    }

    fn text(&self, length: usize, input: &mut Replies<impl BufRead>) -> Result<&'a [u8], Error> {
        let with_line_end = self.arena.alloc_slice_fill_copy(length + 2, 0);
        input.input.read_exact(with_line_end)?;
        Ok(&with_line_end[..length])
    }
}

fn list(input: &mut Replies<impl BufRead>) -> Result<usize, Error> {
    match input.head()? {
        Head::List(count) => Ok(count),
        Head::Whole(Value::Nil) => Ok(0),
        Head::Whole(Value::ServerError(refusal)) => Err((&refusal).into()),
        _ => Err(unexpected().into()),
    }
}
