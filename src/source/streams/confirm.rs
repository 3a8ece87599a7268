//! Removes entries that are dealt with, keeps the rejected ones, and counts: all in one step.

use super::{Reader, Streams};
use crate::engine::Rejection;
use crate::record::Position;
use crate::server::{Trouble, keys};

const CONFIRM: &str = include_str!("confirm.lua");
pub const MAX_REASON_BYTES: usize = 2000;

pub struct Confirmation<'a> {
    pub stream: &'a str,
    pub glob: &'a str,
    /// `None` for a stream that has held no change for us, and is not claimed.
    pub reader: Option<&'a Reader>,
    /// The last entry to remove.
    pub through: Position,
    /// The job that the stream last fed, or nothing.
    pub job: &'a str,
    pub counts: Vec<(String, u64)>,
    pub dead_letters: Vec<DeadLetter<'a>>,
    pub max_dead_letters: u64,
}

pub struct DeadLetter<'a> {
    pub position: Position,
    pub job: &'a str,
    pub rejection: &'a Rejection,
}

impl Streams {
    /// For each, whether it was carried out. It is not if another reader has the stream.
    pub fn confirm(&mut self, confirmations: &[Confirmation]) -> Result<Vec<bool>, Trouble> {
        let mut commands = redis::pipe();
        for done in confirmations {
            let (stream, token) = (done.stream, done.reader.map_or("", |reader| &reader.token));
            commands.cmd("EVAL").arg((CONFIRM, 5, stream, keys::owner(stream), keys::dead_letters(stream)));
            commands.arg((self.keys.streams(done.glob), self.keys.counters()));
            commands.arg((token, done.through.next().to_string(), done.job));
            commands.arg((
                done.max_dead_letters,
                format!("{:.3}", jiff::Timestamp::now()),
                done.counts.len(),
                &done.counts,
            ));
            for DeadLetter { position, job, rejection } in &done.dead_letters {
                let reason = crate::wording::clipped(&rejection.reason, MAX_REASON_BYTES);
                commands.arg((position.to_string(), job, &rejection.step, reason));
            }
        }
        self.server.query_all(&commands)
    }
}
