//! Which pipeline owns a stream, and which of its processes reads it.

use super::Streams;
use crate::server::{Trouble, keys};

const CLAIM: &str = include_str!("claim.lua");
/// A script that has already written may write on a server that is out of memory.
const RENEW: &str = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], 1, 'EX', ARGV[1])";
const ALIVE_SECONDS: u32 = 10;

/// One session of one process.
pub struct Reader {
    /// When the process first reached `state`, in microseconds on that server's clock.
    pub process: u64,
    pub token: String,
}

impl Reader {
    pub fn new(process: u64) -> Reader {
        Reader { process, token: format!("{process}:{}", uuid::Uuid::new_v4().simple()) }
    }
}

pub enum Claim {
    Granted,
    /// A process that started later reads it, as happens while pods roll.
    Yielded,
    OwnedBy(String),
}

impl Streams {
    pub fn time_in_microseconds(&mut self) -> Result<u64, Trouble> {
        let (seconds, microseconds): (u64, u64) = self.server.query(&redis::cmd("TIME"))?;
        Ok(seconds * 1_000_000 + microseconds)
    }

    pub fn stay_alive(&mut self, reader: &Reader) -> Result<(), Trouble> {
        self.server.query(redis::cmd("EVAL").arg((RENEW, 1, self.keys.alive(reader.process), ALIVE_SECONDS)))
    }

    pub fn leave(&mut self, reader: &Reader) -> Result<(), Trouble> {
        self.server.query(&redis::Cmd::del(self.keys.alive(reader.process)))
    }

    /// Yielding only spares two live processes from taking turns. Safety rests on the token.
    pub fn claim(&mut self, stream: &str, glob: &str, reader: &Reader) -> Result<Claim, Trouble> {
        let holder = self.token_of(stream)?.and_then(|token| token.split_once(':')?.0.parse().ok());
        if let Some(later) = holder.filter(|process| *process > reader.process)
            && self.server.query(&redis::Cmd::exists(self.keys.alive(later)))?
        {
            return Ok(Claim::Yielded);
        }
        let mut claim = redis::cmd("EVAL");
        claim.arg((CLAIM, 3, stream, keys::owner(stream), self.keys.streams(glob), &self.keys.identity, &reader.token));
        Ok(self.server.query::<Option<String>>(&claim)?.map_or(Claim::Granted, Claim::OwnedBy))
    }

    pub fn token_of(&mut self, stream: &str) -> Result<Option<String>, Trouble> {
        self.server.query(&redis::Cmd::hget(keys::owner(stream), "token"))
    }
}
