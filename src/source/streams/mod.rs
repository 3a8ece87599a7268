//! Change events that another program appends to Redis streams in `state`.
//!
//! A stream is always read from its start, and trimmed once its entries are dealt with. So the stream itself is the
//! record of progress, and there is no consumer group to mend after a crash.

mod confirm;
mod discovery;
mod ownership;

use std::time::Duration;

use redis::Value;

use crate::record::Position;
use crate::server::keys::{self, Keys};
use crate::server::{Secrets, Server, Trouble};
use crate::spec::status::Reason;
use crate::spec::{Declared, PipelineSpec};
pub use confirm::{Confirmation, DeadLetter, MAX_REASON_BYTES};
pub use discovery::Discovery;
pub use ownership::{Claim, Reader};

pub struct Entry {
    pub position: Position,
    /// Names and values, in turn.
    pub fields: Vec<Vec<u8>>,
}

/// A connection to `state`.
pub struct Streams {
    pub server: Server,
    pub keys: Keys,
}

impl Streams {
    pub fn connect(pipeline: &Declared<PipelineSpec>, secrets: &Secrets) -> Result<Streams, Trouble> {
        let server = Server::connect(
            "the state server",
            &pipeline.spec.state_connection().cloned().unwrap_or_default(),
            secrets,
        )?;
        Ok(Streams { server, keys: Keys { identity: pipeline.identity() } })
    }

    /// Streams are data, and a server that may evict any key would lose them in silence.
    pub fn refuse_eviction(&mut self) -> Result<(), Trouble> {
        // Managed servers often forbid CONFIG, and still tell the policy here.
        let info = self.server.exchange(&redis::cmd("INFO").arg("memory").get_packed_command(), 1)?.pop();
        let info: String = info.and_then(|info| redis::from_redis_value(info).ok()).unwrap_or_default();
        match info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:allkeys-")) {
            Some(kind) => {
                let message = format!("its maxmemory-policy allkeys-{kind} can evict streams; set it to noeviction");
                Err(self.server.complain(Reason::EvictionPolicy, &message))
            }
            None => Ok(()),
        }
    }

    /// The first entries of each busy stream, up to its count, and the first entry of each quiet one. With `wait`,
    /// waits that long for a quiet one to get an entry. Streams with no entries are left out.
    pub fn read(
        &mut self,
        busy: &[(&str, usize)],
        quiet: &[&str],
        wait: Option<Duration>,
    ) -> Result<Vec<(String, Vec<Entry>)>, Trouble> {
        let mut commands = redis::pipe();
        for (stream, count) in busy {
            commands.cmd("XREAD").arg(("COUNT", count, "STREAMS", stream, "0-0"));
        }
        if !quiet.is_empty() {
            let block = wait.map(|wait| ("BLOCK", wait.as_millis() as u64));
            commands.cmd("XREAD").arg(("COUNT", 1, block, "STREAMS", quiet)).arg(vec!["0-0"; quiet.len()]);
        }
        let replies: Vec<Value> = self.server.query_all(&commands)?;
        let streams: Option<_> = replies.into_iter().flat_map(items).map(stream_of).collect();
        streams.ok_or_else(|| self.server.complain(Reason::ServerRefuses, "its reply to XREAD cannot be read"))
    }

    pub fn lengths(&mut self, streams: impl Iterator<Item = String>) -> Result<Vec<u64>, Trouble> {
        let mut commands = redis::pipe();
        for stream in streams {
            commands.cmd("XLEN").arg(stream);
        }
        self.server.query_all(&commands)
    }

    pub fn dead_letter_count(&mut self, stream: &str) -> Result<u64, Trouble> {
        self.server.query(redis::cmd("XLEN").arg(keys::dead_letters(stream)))
    }

    pub fn holds(&mut self, stream: &str, entry: Position) -> Result<bool, Trouble> {
        let id = entry.to_string();
        Ok(!self.server.query::<Vec<Value>>(redis::cmd("XRANGE").arg((stream, &id, &id)))?.is_empty())
    }

    /// Each count that [`Streams::confirm`] has added to, by its name.
    pub fn counters(&mut self) -> Result<Vec<(String, u64)>, Trouble> {
        self.server.query(&redis::Cmd::hgetall(self.keys.counters()))
    }
}

fn items(reply: Value) -> Vec<Value> {
    reply.into_sequence().unwrap_or_default()
}

fn bytes(reply: Value) -> Option<Vec<u8>> {
    if let Value::BulkString(bytes) = reply { Some(bytes) } else { None }
}

fn named(reply: Value) -> Option<(String, Vec<Value>)> {
    let [name, parts] = items(reply).try_into().ok()?;
    Some((String::from_utf8(bytes(name)?).ok()?, items(parts)))
}

fn stream_of(reply: Value) -> Option<(String, Vec<Entry>)> {
    let entry_of = |entry| {
        let (id, fields) = named(entry)?;
        Some(Entry { position: Position::parse(&id)?, fields: fields.into_iter().map(bytes).collect::<Option<_>>()? })
    };
    let (name, entries) = named(reply)?;
    Some((name, entries.into_iter().map(entry_of).collect::<Option<_>>()?))
}
