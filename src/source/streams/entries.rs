//! Reads the reply to XREAD, and keeps only so many bytes of it.

use std::io::BufRead;

use redis::Value;

use crate::record::{Arena, Position};
use crate::redis::Error;
use crate::redis::resp::{Head, Replies, unexpected};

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
            let mut fetched = Fetched { stream, entries: Vec::new(), first: Position::default(), count, bytes: 0 };
            for index in 0..count {
                let is_kept = self.room > 0;
                let entry = self.entry(input, if is_kept { self.max_event_bytes } else { 0 })?;
                if index == 0 {
                    fetched.first = entry.position;
                }
                fetched.bytes += entry.bytes;
                self.room = self.room.saturating_sub(entry.bytes);
                fetched.entries.extend(is_kept.then_some(entry));
            }
            self.fetched.push(fetched);
        }
        Ok(())
    }

    /// Reads the reply to XREVRANGE.
    pub(super) fn read_range(&mut self, input: &mut Replies<impl BufRead>) -> Result<Vec<Entry<'a>>, Error> {
        let mut entries = Vec::new();
        for _ in 0..list(input)? {
            let is_kept = self.room > 0;
            let entry = self.entry(input, if is_kept { self.max_event_bytes } else { 0 })?;
            self.room = self.room.saturating_sub(entry.bytes);
            entries.extend(is_kept.then_some(entry));
        }
        Ok(entries)
    }

    fn entry(&self, input: &mut Replies<impl BufRead>, max_bytes: usize) -> Result<Entry<'a>, Error> {
        let position = str::from_utf8(self.name(input)?).ok().and_then(Position::parse).ok_or_else(unexpected)?;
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
        if let Some(buffered) = input.take_buffered(length, |text| &*self.arena.alloc_slice_copy(text))? {
            return Ok(buffered);
        }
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
