//! Applies writes to a Redis server, one transaction for each batch.

mod commands;
mod lookups;

use std::time::Duration;

use redis::{Cmd, ServerError, Value};

use crate::engine::{Rejection, Write};
use crate::record::Position;
use crate::server::{SILENCE_TIMEOUT, Server, Trouble, is_about_content};
use crate::spec::status::Reason;
pub use commands::Speller;
pub use lookups::look_up;

/// A buffer that one huge batch made larger than this is not kept.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

pub struct Target {
    pub server: Server,
    /// Its index among the pipeline's targets.
    pub index: usize,
    replica_wait: Option<ReplicaWait>,
    speller: Speller,
    packed: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct ReplicaWait {
    pub timeout_ms: u32,
    /// Whether a batch that no replica confirmed counts as failed.
    pub is_required: bool,
}

pub struct Record<'a> {
    pub writes: &'a [Write<'a>],
    /// Whether the target had these writes before, in a batch that was never confirmed to the source.
    pub is_repeat: bool,
}

/// The key that says who may write a partition's rows, and how far the batch at hand takes the partition.
pub struct Fence {
    pub key: String,
    pub position: Position,
}

impl Target {
    pub fn new(mut server: Server, index: usize, replica_wait: Option<ReplicaWait>) -> Result<Target, Trouble> {
        if let Some(wait) = replica_wait {
            server.allow_silence(SILENCE_TIMEOUT + Duration::from_millis(wait.timeout_ms.into()))?;
        }
        Ok(Target { server, index, replica_wait, speller: Speller::default(), packed: Vec::new() })
    }

    pub fn require_json(&mut self) -> Result<(), Trouble> {
        let probe = redis::cmd("COMMAND").arg("INFO").arg("JSON.MERGE").get_packed_command();
        // A user who may not ask learns the answer from the first write.
        match self.server.exchange(&probe, 1)?.as_slice() {
            [Value::Array(commands)] if commands.iter().all(|command| *command == Value::Nil) => {
                let message = "it has no JSON.MERGE command, which outputs of data_type json need";
                Err(self.server.complain(Reason::NoJsonCommands, message))
            }
            _ => Ok(()),
        }
    }

    /// Shuts out every earlier writer of a partition, and tells how far they got.
    pub fn take_fence(&mut self, key: &str, token: &str) -> Result<Option<Position>, Trouble> {
        let mut commands = redis::pipe();
        commands.hset(key, "token", token).ignore().hget(key, "position");
        let position: Option<String> = self.server.query_all(&commands)?.pop().flatten();
        Ok(position.as_deref().and_then(Position::parse))
    }

    /// Writes all records, unless a fence has been taken by another. Gives the refused records, by index.
    pub fn write(
        &mut self,
        records: &[Record],
        fences: &[Fence],
        token: &str,
    ) -> Result<Vec<(usize, Rejection)>, Trouble> {
        let mut refused: Vec<(usize, Rejection)> = Vec::new();
        loop {
            self.watch(fences, token)?;
            let origins = self.pack(records, fences, &refused);
            let mut queued = self.server.exchange(&self.packed, 1 + origins.len() + fences.len() + 1)?;
            self.packed.shrink_to(KEPT_BUFFER_BYTES);
            match (queued.pop(), queued.split_first()) {
                (Some(Value::Array(replies)), Some((Value::Okay, _))) => {
                    refused.extend(self.refusals(&replies, &origins)?);
                    return self.wait_for_replica().map(|()| refused);
                }
                // Kvrocks checks arguments as it queues them, and then drops the whole transaction.
                (Some(Value::ServerError(abort)), Some((Value::Okay, queued))) => {
                    match self.refusals(queued, &origins)? {
                        found if found.is_empty() => return Err(self.server.trouble(&abort.into())),
                        found => refused.extend(found),
                    }
                }
                (_, Some((Value::ServerError(refusal), _))) => {
                    return Err(self.server.trouble(&refusal.clone().into()));
                }
                _ => return Err(self.superseded()),
            }
        }
    }

    fn watch(&mut self, fences: &[Fence], token: &str) -> Result<(), Trouble> {
        let mut commands = redis::pipe();
        commands.cmd("WATCH").arg(fences.iter().map(|fence| &fence.key).collect::<Vec<_>>()).ignore();
        for fence in fences {
            commands.hget(&fence.key, "token");
        }
        let tokens: Vec<Option<String>> = self.server.query_all(&commands)?;
        if tokens.iter().all(|held| held.as_deref() == Some(token)) { Ok(()) } else { Err(self.superseded()) }
    }

    fn superseded(&self) -> Trouble {
        self.server
            .complain(Reason::Superseded, "another processor has taken over a stream, or the server lost its keys")
    }

    /// Gives the record and the output of each command between MULTI and the fences.
    fn pack<'a>(
        &mut self,
        records: &[Record<'a>],
        fences: &[Fence],
        refused: &[(usize, Rejection)],
    ) -> Vec<(usize, &'a str)> {
        let packed = &mut self.packed;
        packed.clear();
        redis::cmd("MULTI").write_packed_command(packed);
        let mut origins = Vec::with_capacity(records.len());
        for (index, record) in records.iter().enumerate().filter(|(index, _)| refused.iter().all(|(at, _)| at != index))
        {
            for write in record.writes.iter().filter(|write| write.target == self.index) {
                self.speller.spell(write, record.is_repeat, &mut |command: &Cmd| {
                    command.write_packed_command(packed);
                    origins.push((index, write.step));
                });
            }
        }
        for fence in fences {
            Cmd::hset(&fence.key, "position", fence.position.to_string()).write_packed_command(packed);
        }
        redis::cmd("EXEC").write_packed_command(packed);
        origins
    }

    fn refusals(&self, replies: &[Value], origins: &[(usize, &str)]) -> Result<Vec<(usize, Rejection)>, Trouble> {
        let blame = |(at, refusal): (usize, &ServerError)| match origins.get(at).zip(is_about_content(refusal)) {
            Some((&(record, step), words)) => {
                Ok((record, Rejection::new(step, format!("Redis refused the write: {words}"))))
            }
            None => Err(self.server.trouble(&refusal.clone().into())),
        };
        let refusals = replies.iter().enumerate().filter_map(|(at, reply)| match reply {
            Value::ServerError(refusal) => Some((at, refusal)),
            _ => None,
        });
        refusals.map(blame).collect()
    }

    fn wait_for_replica(&mut self) -> Result<(), Trouble> {
        let Some(wait) = self.replica_wait else { return Ok(()) };
        match self.server.query(redis::cmd("WAIT").arg(1).arg(wait.timeout_ms))? {
            0 if wait.is_required => {
                Err(self.server.complain(Reason::ReplicaBehind, "no replica confirmed a batch in time"))
            }
            0u32.. => Ok(()),
        }
    }
}
