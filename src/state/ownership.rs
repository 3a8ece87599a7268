//! Which pipeline owns a stream or a database's log, and which of its sessions reads it.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::Cmd;

use super::keys::{self, Keys};
use super::transaction::Transaction;
use crate::error::PipelineError;
use crate::redis::Client;

const CLAIM: &str = include_str!("claim.lua");
const DISOWN: &str =
    "if redis.call('HGET', KEYS[1], 'pipeline') == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const ALIVE_SECONDS: u32 = 10;

/// For each target by name, the serial of the last batch that it is known to have had.
pub type Serials = BTreeMap<String, u64>;

/// One session of one worker.
pub struct SessionId {
    /// When the worker first reached `state`, in microseconds on that server's clock.
    pub started: u64,
    pub token: String,
}

impl SessionId {
    pub fn new(started: u64) -> SessionId {
        SessionId { started, token: format!("{started}:{}", uuid::Uuid::new_v4().simple()) }
    }
}

/// What is recorded of a stream's reader.
#[derive(Default)]
pub struct Owner {
    pub token: Option<String>,
    pub serials: Serials,
}

pub enum Claim {
    Granted,
    /// A worker that started later reads it, as happens while pods roll.
    Yielded,
    OwnedBy(String),
}

pub struct Owners<'s> {
    pub(super) client: &'s mut Client,
    pub(super) keys: &'s Keys,
}

impl Owners<'_> {
    pub fn time_in_microseconds(&mut self) -> Result<u64, PipelineError> {
        let (seconds, microseconds): (u64, u64) = self.client.query(&redis::cmd("TIME"))?;
        Ok(seconds * 1_000_000 + microseconds)
    }

    pub fn stay_alive(&mut self, session: &SessionId) -> Result<(), PipelineError> {
        let mut transaction = Transaction::new(self.keys.clone());
        transaction.add("SET", &self.keys.alive(session.started), (1, "EX", ALIVE_SECONDS)).commit(self.client)
    }

    pub fn leave(&mut self, session: &SessionId) -> Result<(), PipelineError> {
        Ok(self.client.query(&Cmd::del(self.keys.alive(session.started)))?)
    }

    /// Yielding only spares two live workers from taking turns. Safety rests on the token.
    pub fn claim(&mut self, stream: &str, glob: &str, session: &SessionId) -> Result<Claim, PipelineError> {
        let newer = self.owner_of(stream)?.token.filter(|token| start_of(token) > Some(session.started));
        if newer.map_or(Ok(false), |token| self.is_alive(&token))? {
            return Ok(Claim::Yielded);
        }
        let claim = (CLAIM, 1, keys::owner(stream), &self.keys.identity, &session.token);
        if let Some(pipeline) = self.client.query(redis::cmd("EVAL").arg(claim))? {
            return Ok(Claim::OwnedBy(pipeline));
        }
        let mut transaction = Transaction::new(self.keys.clone());
        transaction.add("HSETNX", &self.keys.streams(glob), (stream, "")).commit(self.client).map(|()| Claim::Granted)
    }

    pub fn owner_of(&mut self, stream: &str) -> Result<Owner, PipelineError> {
        let (token, serials): (_, Option<String>) =
            self.client.query(redis::cmd("HMGET").arg((keys::owner(stream), "token", "serials")))?;
        Ok(Owner { token, serials: serials.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default() })
    }

    /// Does nothing, and returns false, if the stream is no longer this session's.
    pub fn set_serials(&mut self, stream: &str, session: &SessionId, serials: &Serials) -> Result<bool, PipelineError> {
        let (owner, mut transaction) = (keys::owner(stream), Transaction::new(self.keys.clone()));
        transaction.add("HSET", &owner, ("serials", serde_json::json!(serials).to_string()));
        transaction.commit_if(self.client, &owner, &session.token)
    }

    /// Returns the streams of a glob that were read before, each with the job that it last fed.
    pub fn known_streams(&mut self, glob: &str) -> Result<Vec<(String, String)>, PipelineError> {
        Ok(self.client.query(&Cmd::hgetall(self.keys.streams(glob)))?)
    }

    /// Returns whether the worker that made this token was seen lately.
    pub fn is_alive(&mut self, token: &str) -> Result<bool, PipelineError> {
        Ok(start_of(token).map_or(Ok(false), |started| self.client.query(&Cmd::exists(self.keys.alive(started))))?)
    }

    /// Returns whether any worker of the pipeline runs. It waits until one that was killed no longer counts.
    pub fn has_live_worker(&mut self) -> Result<bool, PipelineError> {
        let alive = keys::with_prefix(self.client, &self.keys.alive_prefix())?;
        for _ in 0..=ALIVE_SECONDS {
            if alive.is_empty() || self.client.query::<u64>(&Cmd::exists(&alive))? == 0 {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(true)
    }

    /// Returns the number of owner records that it has removed.
    pub(super) fn disown_all(&mut self) -> Result<u64, PipelineError> {
        let mut removed = 0;
        for key in keys::with_prefix(self.client, &self.keys.streams(""))? {
            for stream in self.client.query::<Vec<String>>(&Cmd::hkeys(&key))? {
                let disown = (DISOWN, 1, keys::owner(&stream), &self.keys.identity);
                removed += self.client.query::<u64>(redis::cmd("EVAL").arg(disown))?;
            }
        }
        Ok(removed)
    }
}

fn start_of(token: &str) -> Option<u64> {
    token.split_once(':')?.0.parse().ok()
}
