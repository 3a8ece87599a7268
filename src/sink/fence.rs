//! A key in a target that says which session may write a partition's rows, and how far it has got.

use std::collections::HashMap;

use redis::{Cmd, Value};

use super::takeover::{self, Guard, TargetDataLoss};
use crate::error::{PipelineError, Reason};
use crate::record::Position;
use crate::redis::Client;

const ADVANCE: &str = include_str!("advance.lua");

pub struct Fence {
    /// The fence, and then its copies on the other primaries of a Cluster.
    keys: Vec<String>,
    /// The hash tags of the copies.
    tags: Vec<u32>,
    guard: Guard,
    /// The last change that the target has had. It is stored with each batch.
    pub position: Option<Position>,
    /// What else the owner wants stored with each batch.
    pub note: String,
    /// The serial of the last batch.
    pub serial: u64,
    /// The serial that `state` has recorded.
    pub confirmed: u64,
    /// How often rows have been put in a refresh queue ahead of a batch.
    pub queued: u64,
}

type Stored = HashMap<String, String>;

fn number(stored: &Stored, field: &str) -> Option<u64> {
    stored.get(field)?.parse().ok()
}

/// A proxy may not hash by the first tag, so there the stream's own tag is taken out.
fn copy_key(client: &Client, fence: &str, tag: u32) -> String {
    let fence = if client.is_proxied() { &fence.replace('{', "(").replace('}', ")") } else { fence };
    fence.replacen(":fence:", &format!(":fence:{{{tag}}}:"), 1)
}

pub(super) fn superseded(client: &Client) -> PipelineError {
    let message = "another processor has taken over a stream, or the server lost keys";
    PipelineError::new(Reason::Superseded, message).context(client.label())
}

impl Fence {
    fn read(key: String, stored: &Stored) -> Fence {
        let tags = stored.get("copies").into_iter().flat_map(|tags| tags.split(' ')).flat_map(str::parse).collect();
        let serial = number(stored, "serial").unwrap_or_default();
        Fence {
            keys: vec![key],
            tags,
            guard: Guard { token: stored.get("token").cloned(), floor: serial },
            position: stored.get("position").and_then(Position::parse),
            note: stored.get("note").cloned().unwrap_or_default(),
            serial,
            confirmed: number(stored, "confirmed").unwrap_or_default(),
            queued: number(stored, "queued").unwrap_or_default(),
        }
    }

    pub fn key(&self) -> &str {
        &self.keys[0]
    }

    pub(super) fn take(
        client: &mut Client,
        key: String,
        token: &str,
        recorded: u64,
    ) -> Result<(Fence, Option<TargetDataLoss>), PipelineError> {
        let take = |client: &mut Client, key: &str| -> Result<Stored, PipelineError> {
            client.query::<()>(&Cmd::hset(key, "token", token))?;
            Ok(client.query(&Cmd::hgetall(key))?)
        };
        let stored = take(client, &key)?;
        let mut fence = Fence::read(key, &stored);
        let mut serials = vec![number(&stored, "serial")];
        for tag in &fence.tags {
            let copy = copy_key(client, &fence.keys[0], *tag);
            serials.push(number(&take(client, &copy)?, "serial"));
            fence.keys.push(copy);
        }
        let taken = takeover::decide(&serials, fence.confirmed, recorded);
        let guard = Guard { token: Some(token.to_owned()), floor: taken.floor };
        let mut fence = Fence { guard, serial: taken.serial, confirmed: recorded, ..fence };
        // The list of copies may have been lost, and a second loss during the recovery must show too.
        if taken.loss.is_some() && client.is_sharded() {
            fence.copy_to_primaries(client)?;
        }
        Ok((fence, taken.loss))
    }

    /// What each of its keys is to hold after the next batch.
    fn next_fields(&self) -> impl redis::ToRedisArgs {
        let position = self.position.map(|position| position.to_string()).unwrap_or_default();
        let numbers = ("serial", self.serial + 1, "confirmed", self.confirmed, "queued", self.queued);
        (numbers, "position", position, "note", &self.note)
    }

    /// Returns the command that goes into a batch's transaction.
    pub(super) fn advance_command(&self) -> Cmd {
        redis::cmd("HSET").arg(&self.keys[0]).arg(self.next_fields()).take()
    }

    /// Gives `state` a new serial to record with a loss, so that it shows if `state` then loses that record.
    pub fn skip_serial(&mut self) {
        self.serial = self.serial.max(self.confirmed + 1);
    }

    pub(super) fn note_advanced(&mut self) {
        self.serial += 1;
        self.guard.floor = self.serial;
    }

    /// Gives each primary of a Cluster a copy.
    pub(super) fn copy_to_primaries(&mut self, client: &mut Client) -> Result<(), PipelineError> {
        let mut lacking = client.count_primaries_without(self.keys.iter());
        for tag in client.spreading_tags() {
            if lacking == 0 {
                break;
            }
            let copy = copy_key(client, &self.keys[0], tag);
            if client.count_primaries_without(self.keys.iter().chain([&copy])) < lacking {
                client.query::<()>(redis::cmd("HSET").arg((
                    &copy,
                    "token",
                    &self.guard.token,
                    "serial",
                    self.serial,
                )))?;
                self.keys.push(copy);
                self.tags.push(tag);
                let tags: Vec<_> = self.tags.iter().map(u32::to_string).collect();
                client.query::<()>(&Cmd::hset(&self.keys[0], "copies", tags.join(" ")))?;
                lacking = client.count_primaries_without(self.keys.iter());
            }
        }
        Ok(())
    }
}

/// Fails unless all fences are as they were left.
pub(super) fn check(client: &mut Client, fences: &[&mut Fence]) -> Result<(), PipelineError> {
    // A server with no fence to look at must still be there.
    let replies = client.query_all(reads_after(redis::cmd("PING"), fences))?;
    check_replies(client, fences, replies)
}

/// The commands of such a check, after which the next transaction fails too if a fence changes before it.
pub(super) fn watch_commands(fences: &[&mut Fence]) -> Vec<Cmd> {
    let keys: Vec<_> = fences.iter().flat_map(|fence| &fence.keys).collect();
    if keys.is_empty() { Vec::new() } else { reads_after(redis::cmd("WATCH").arg(keys).take(), fences) }
}

fn reads_after(first: Cmd, fences: &[&mut Fence]) -> Vec<Cmd> {
    let keys = fences.iter().flat_map(|fence| &fence.keys);
    std::iter::once(first).chain(keys.map(|key| redis::cmd("HMGET").arg((key, "token", "serial")).take())).collect()
}

pub(super) fn check_replies(client: &Client, fences: &[&mut Fence], replies: Vec<Value>) -> Result<(), PipelineError> {
    let mut replies = replies.into_iter();
    replies.next().map_or(Ok(()), |first| client.convert(first))?;
    for (fence, reply) in fences.iter().flat_map(|fence| fence.keys.iter().map(move |_| fence)).zip(replies) {
        let (token, serial): (Option<String>, Option<u64>) = client.convert(reply)?;
        if !fence.guard.admits(token.as_deref(), serial.unwrap_or_default()) {
            return Err(superseded(client));
        }
    }
    Ok(())
}

/// Makes a session that has taken over see a rollback, so that it reads its tables again.
pub(super) fn report_late_write(client: &mut Client, fences: &[&mut Fence]) -> Result<(), PipelineError> {
    // No serial is that high, so the script stores nothing.
    let report =
        |fence: &&mut Fence| redis::cmd("EVAL").arg((ADVANCE, 1, &fence.keys[0], &fence.guard.token, u64::MAX)).take();
    Ok(client.query_all::<bool>(fences.iter().map(report)).map(drop)?)
}

/// For a Cluster, where that cannot be part of the batch's transaction.
pub(super) fn advance(client: &mut Client, fences: &[&mut Fence]) -> Result<(), PipelineError> {
    let commands = fences.iter().flat_map(|fence| {
        let advance = |key| {
            redis::cmd("EVAL").arg((ADVANCE, 1, key, &fence.guard.token, fence.guard.floor, fence.next_fields())).take()
        };
        fence.keys.iter().map(advance)
    });
    if client.query_all(commands)?.contains(&false) { Err(superseded(client)) } else { Ok(()) }
}
