//! The messages of a running replication stream. No I/O.

use bytes::{Buf, Bytes};

pub(super) const COPY_DATA: u8 = b'd';
const HEADER_BYTES: usize = 5;

pub(super) enum Event {
    /// `commit_time` is in microseconds since 2000.
    Begin {
        commit_lsn: u64,
        commit_time: i64,
        xid: u32,
    },
    Commit {
        end_lsn: u64,
    },
    /// Any other message of pgoutput.
    Data(Bytes),
    KeepAlive {
        wal_end: u64,
    },
}

impl Event {
    /// From a whole `CopyData` message.
    pub fn parse(mut message: Bytes) -> Option<Event> {
        let skip = |message: &mut Bytes, count| (message.len() >= count).then(|| message.advance(count));
        skip(&mut message, HEADER_BYTES)?;
        if message.try_get_u8().ok()? == b'k' {
            return Some(Event::KeepAlive { wal_end: message.try_get_u64().ok()? });
        }
        // Two places in the log, and the server's time.
        skip(&mut message, 24)?;
        let mut fields = message.get(1..)?;
        Some(match message[0] {
            b'B' => Event::Begin {
                commit_lsn: fields.try_get_u64().ok()?,
                commit_time: fields.try_get_i64().ok()?,
                xid: fields.try_get_u32().ok()?,
            },
            // After the flags, and the place where the commit starts.
            b'C' => Event::Commit { end_lsn: fields.get(9..)?.try_get_u64().ok()? },
            _ => Event::Data(message),
        })
    }
}

pub(super) fn asks_for_status(message: &[u8]) -> bool {
    message.get(HEADER_BYTES) == Some(&b'k') && message.last() == Some(&1)
}

/// The input is tried as a message of the stream, and as one of pgoutput.
#[cfg(any(test, fuzzing))]
pub fn fuzz(input: &[u8]) {
    use crate::source::database::Cell;
    let inner =
        if let Some(Event::Data(data)) = Event::parse(Bytes::copy_from_slice(input)) { data } else { Bytes::new() };
    for message in [input, &inner] {
        super::pgoutput::parse(message, &mut |bytes| str::from_utf8(bytes).ok().map(Cell::Text));
    }
}

/// Tells the server that the log up to `confirmed` is written, flushed and applied.
pub(super) fn status_update(confirmed: u64, wants_reply: bool) -> Vec<u8> {
    let (place, no_time) = (confirmed.to_be_bytes(), [0; 8]);
    [&[COPY_DATA][..], &38_u32.to_be_bytes(), b"r", &place, &place, &place, &no_time, &[wants_reply.into()]].concat()
}
