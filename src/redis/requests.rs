//! Commands that are sent together.

use std::ops::Range;

use redis::{Arg, Cmd};

#[derive(Default)]
pub struct Requests {
    pub packed: Vec<u8>,
    pub(super) units: Vec<Unit>,
    /// Those of the units, back to back.
    keys: Vec<u8>,
}

/// Commands that go to one node, and that a redirect moves as one.
pub(super) struct Unit {
    pub bytes: Range<usize>,
    /// Their places among all replies.
    pub replies: Range<usize>,
    key: Option<Range<usize>>,
}

impl Requests {
    pub fn add(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.packed);
        self.close_unit(key_of(command), 1);
    }

    /// Makes a unit of the commands that have been packed since the last one.
    pub fn close_unit(&mut self, key: Option<&[u8]>, replies: usize) {
        let start = self.units.last().map_or(0, |unit| unit.bytes.end);
        let (first_reply, key_start) = (self.reply_count(), self.keys.len());
        self.keys.extend_from_slice(key.unwrap_or_default());
        let key = key.map(|_| key_start..self.keys.len());
        self.units.push(Unit { bytes: start..self.packed.len(), replies: first_reply..first_reply + replies, key });
    }

    pub(super) fn reply_count(&self) -> usize {
        self.units.last().map_or(0, |unit| unit.replies.end)
    }

    pub(super) fn key(&self, unit: &Unit) -> Option<&[u8]> {
        unit.key.clone().map(|range| &self.keys[range])
    }

    /// Keeps up to `kept_bytes` of its buffer.
    pub fn clear(&mut self, kept_bytes: usize) {
        self.units.clear();
        self.keys.clear();
        self.packed.clear();
        self.packed.shrink_to(kept_bytes);
    }
}

impl<C: std::borrow::Borrow<Cmd>> FromIterator<C> for Requests {
    fn from_iter<I: IntoIterator<Item = C>>(commands: I) -> Requests {
        let mut requests = Requests::default();
        commands.into_iter().for_each(|command| requests.add(command.borrow()));
        requests
    }
}

/// A wrong guess costs only a redirect.
fn key_of(command: &Cmd) -> Option<&[u8]> {
    let mut args = command.args_iter().filter_map(|arg| if let Arg::Simple(bytes) = arg { Some(bytes) } else { None });
    match args.next()? {
        b"COMMAND" | b"INFO" => None,
        b"EVAL" => args.nth(2),
        b"SINTERCARD" | b"ZDIFF" | b"ZINTER" | b"ZUNION" => args.nth(1),
        _ => args.next(),
    }
}
