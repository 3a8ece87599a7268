//! A key in a target that says who may write a partition's rows, and that shows when the target has lost writes.
//!
//! Each batch raises the fence's serial, and `state` then records that serial. So a target whose serial is lower than
//! the recorded one has gone back in time. Each primary of a Cluster can do that by itself, and so gets a copy.

use std::collections::HashMap;

use redis::Cmd;

use super::Target;
use crate::record::Position;
use crate::server::{Trouble, keys};
use crate::spec::status::Reason;

const ADVANCE: &str = include_str!("advance.lua");

pub struct Fence {
    /// The fence, and then its copies.
    pub(super) keys: Vec<String>,
    tags: Vec<u32>,
    token: Option<String>,
    /// The last change that the target has had. It is stored with each batch.
    pub position: Option<Position>,
    /// What else the owner wants stored with each batch.
    pub note: String,
    /// Of the last batch.
    pub serial: u64,
    /// What `state` has recorded.
    pub confirmed: u64,
    /// The least serial that the server must have.
    floor: u64,
    /// Whether it is another's, and must neither move nor be moved.
    is_borrowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Setback {
    #[error("a target has lost its data")]
    Emptied,
    #[error("a target has gone back in time")]
    WentBack,
    #[error("the state server has lost data")]
    StateWentBack,
}

type Stored = HashMap<String, String>;

fn number(stored: &Stored, field: &str) -> Option<u64> {
    stored.get(field)?.parse().ok()
}

impl Fence {
    fn read(key: String, stored: &Stored) -> Fence {
        let tags = stored.get("copies").into_iter().flat_map(|tags| tags.split(' ')).flat_map(str::parse).collect();
        let serial = number(stored, "serial").unwrap_or_default();
        Fence {
            keys: vec![key],
            tags,
            token: stored.get("token").cloned(),
            position: stored.get("position").and_then(|text| Position::parse(text)),
            note: stored.get("note").cloned().unwrap_or_default(),
            serial,
            confirmed: number(stored, "confirmed").unwrap_or_default(),
            floor: serial,
            is_borrowed: true,
        }
    }

    /// What each of its keys is to hold after the batch at hand.
    fn next_fields(&self) -> impl redis::ToRedisArgs {
        let position = self.position.map(|position| position.to_string()).unwrap_or_default();
        ("serial", self.serial + 1, "confirmed", self.confirmed, "position", position, "note", &self.note)
    }

    /// The command that goes into a batch's transaction.
    pub(super) fn advancing(&self) -> Option<Cmd> {
        (!self.is_borrowed).then(|| redis::cmd("HSET").arg(&self.keys[0]).arg(self.next_fields()).take())
    }

    pub(super) fn advanced(&mut self) {
        self.serial += u64::from(!self.is_borrowed);
        self.floor = self.serial;
    }
}

impl Target {
    /// Shuts out every earlier writer of a partition, and tells how far they got. After a setback, the caller records
    /// it in `state` and only then writes, since the next batch wipes out its trace.
    pub fn take_fence(
        &mut self,
        key: String,
        token: &str,
        confirmed: u64,
    ) -> Result<(Fence, Option<Setback>), Trouble> {
        let mut take = |key: &str| -> Result<Stored, Trouble> {
            self.server.query::<()>(&Cmd::hset(key, "token", token))?;
            self.server.query(&Cmd::hgetall(key))
        };
        let stored = take(&key)?;
        let mut fence = Fence::read(key, &stored);
        let mut serials = vec![number(&stored, "serial")];
        for tag in &fence.tags {
            let copy = keys::fence_copy(&fence.keys[0], *tag);
            serials.push(number(&take(&copy)?, "serial"));
            fence.keys.push(copy);
        }
        let setback = match serials.iter().flatten().min() {
            Some(least) if *least < confirmed => Some(Setback::WentBack),
            _ if confirmed > 0 && serials.contains(&None) => Some(Setback::Emptied),
            _ => (fence.confirmed > confirmed).then_some(Setback::StateWentBack),
        };
        let serial = serials.iter().flatten().fold(confirmed, |most, serial| most.max(*serial));
        let floor = serials.iter().min().copied().flatten().unwrap_or_default();
        Ok((Fence { token: Some(token.to_owned()), serial, confirmed, floor, is_borrowed: false, ..fence }, setback))
    }

    /// A batch that is written behind this fence fails if the fence's owner has written one since.
    pub fn borrow_fence(&mut self, key: String) -> Result<Fence, Trouble> {
        self.server.query(&Cmd::hgetall(&key)).map(|stored| Fence::read(key, &stored))
    }

    /// Fails unless all are as they were left. With `watches`, so does the next transaction if that changes.
    pub fn check_fences(&mut self, fences: &[&mut Fence], watches: bool) -> Result<(), Trouble> {
        let keys = || fences.iter().flat_map(|fence| fence.keys.iter().map(move |key| (fence, key)));
        let watch = (watches && !fences.is_empty())
            .then(|| redis::cmd("WATCH").arg(keys().map(|(_, key)| key).collect::<Vec<_>>()).take());
        let reads = keys().map(|(_, key)| redis::cmd("HMGET").arg((key, "token", "serial")).take());
        // An idle server with no fence to look at must still be there.
        let opening = watch.unwrap_or_else(|| redis::cmd("PING"));
        let replies: Vec<redis::Value> = self.server.query_all(std::iter::once(opening).chain(reads))?;
        for ((fence, _), reply) in keys().zip(replies.into_iter().skip(1)) {
            let (token, serial): (Option<String>, Option<u64>) = self.server.convert(reply)?;
            let serial = serial.unwrap_or_default();
            if token != fence.token || serial < fence.floor || fence.is_borrowed && serial > fence.floor {
                return Err(self.superseded());
            }
        }
        Ok(())
    }

    /// Gives each primary of a Cluster a copy.
    pub(super) fn copy_fence(&mut self, fence: &mut Fence) -> Result<(), Trouble> {
        let mut lacking = self.server.count_primaries_without(fence.keys.iter());
        for tag in (0..).take_while(|_| !fence.is_borrowed) {
            if lacking == 0 {
                break;
            }
            let copy = keys::fence_copy(&fence.keys[0], tag);
            if self.server.count_primaries_without(fence.keys.iter().chain([&copy])) < lacking {
                self.server.query::<()>(redis::cmd("HSET").arg((
                    &copy,
                    "token",
                    &fence.token,
                    "serial",
                    fence.serial,
                )))?;
                fence.keys.push(copy);
                fence.tags.push(tag);
                let tags: Vec<_> = fence.tags.iter().map(u32::to_string).collect();
                self.server.query::<()>(&Cmd::hset(&fence.keys[0], "copies", tags.join(" ")))?;
                lacking = self.server.count_primaries_without(fence.keys.iter());
            }
        }
        Ok(())
    }

    /// On a Cluster, where that cannot be part of the batch.
    pub(super) fn advance_fences(&mut self, fences: &[&mut Fence]) -> Result<(), Trouble> {
        let commands = fences.iter().filter(|fence| !fence.is_borrowed).flat_map(|fence| {
            let advance =
                |key| redis::cmd("EVAL").arg((ADVANCE, 1, key, &fence.token, fence.floor, fence.next_fields())).take();
            fence.keys.iter().map(advance)
        });
        if self.server.query_all(commands)?.contains(&false) { Err(self.superseded()) } else { Ok(()) }
    }

    pub(super) fn superseded(&self) -> Trouble {
        self.server.complain(Reason::Superseded, "another processor has taken over a stream, or the server lost keys")
    }
}
