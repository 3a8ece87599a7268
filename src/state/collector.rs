//! What is stored of a source's collector: its checkpoint, Debezium's offsets and schema history, and its events.

use bytes::Bytes;
use redis::{Cmd, ToRedisArgs, Value};

use super::keys::Keys;
use super::ownership::SessionId;
use super::transaction::Transaction;
use crate::error::PipelineError;
use crate::redis::Client;

pub struct CollectorRecords<'s> {
    pub(super) client: &'s mut Client,
    pub(super) keys: &'s Keys,
    pub(super) source: &'s str,
}

/// A session's right to write. It changes with each commit, so a server that goes back in time takes it away too.
pub struct CollectorLease {
    session: String,
    pub serial: u64,
}

impl CollectorLease {
    fn token(&self, serial: u64) -> String {
        format!("{}/{serial}", self.session)
    }
}

#[derive(PartialEq)]
pub enum Commit {
    Done,
    /// The server is out of memory, and nothing was written.
    Full,
    /// Another session has taken over, or the server has lost writes.
    Superseded,
}

impl CollectorRecords<'_> {
    /// Shuts out every earlier session. Returns the checkpoint's text.
    pub fn take_over(&mut self, session: &SessionId) -> Result<(CollectorLease, Option<String>), PipelineError> {
        let (key, mut transaction) = (self.keys.collector(self.source), Transaction::new(self.keys.clone()));
        transaction.add("HSET", &key, ("token", &session.token)).commit(self.client)?;
        let (serial, checkpoint): (Option<u64>, _) =
            self.client.query(redis::cmd("HMGET").arg((&key, "serial", "checkpoint")))?;
        let (lease, mut transaction) = (
            CollectorLease { session: session.token.clone(), serial: serial.unwrap_or(0) },
            Transaction::new(self.keys.clone()),
        );
        transaction.add("HSET", &key, ("token", lease.token(lease.serial))).commit_if(
            self.client,
            &key,
            &session.token,
        )?;
        Ok((lease, checkpoint))
    }

    pub fn commit(
        &mut self,
        mut transaction: Transaction,
        lease: &mut CollectorLease,
    ) -> Result<Commit, PipelineError> {
        let (key, next) = (self.keys.collector(self.source), lease.serial + 1);
        transaction.add("HSET", &key, ("token", lease.token(next), "serial", next));
        let result = self.client.query(&transaction.script(&key, &lease.token(lease.serial)));
        match result {
            Ok(true) => lease.serial = next,
            Ok(false) => return Ok(Commit::Superseded),
            Err(error) if error.kind == crate::redis::ErrorKind::OutOfMemory => return Ok(Commit::Full),
            Err(error) => return Err(error.into()),
        }
        Ok(Commit::Done)
    }

    pub fn checkpoint(&mut self) -> Result<Option<String>, PipelineError> {
        Ok(self.client.query(&Cmd::hget(self.keys.collector(self.source), "checkpoint"))?)
    }

    pub fn offsets(&mut self) -> Result<Vec<(Bytes, Bytes)>, PipelineError> {
        Ok(self.client.query(&Cmd::hgetall(self.keys.offsets(self.source)))?)
    }

    pub fn history(&mut self) -> Result<Value, PipelineError> {
        Ok(self.client.query(redis::cmd("XRANGE").arg((self.keys.schema_history(self.source), "-", "+")))?)
    }

    pub fn history_length(&mut self) -> Result<i64, PipelineError> {
        Ok(self.client.query(redis::cmd("XLEN").arg(self.keys.schema_history(self.source)))?)
    }
}

/// Changes to a collector's records.
pub struct CollectorWrites<'w> {
    pub transaction: &'w mut Transaction,
    pub source: &'w str,
}

impl CollectorWrites<'_> {
    /// The transaction then fails on a server that is out of memory.
    pub fn append_event(&mut self, stream: &str, fields: impl ToRedisArgs) {
        self.transaction.needs_room = true;
        self.append(stream, fields);
    }

    pub fn append(&mut self, stream: &str, fields: impl ToRedisArgs) {
        self.transaction.add("XADD", stream, ("*", fields));
    }

    /// Lets the stream's reader find it with no scan.
    pub fn announce(&mut self, glob: &str, stream: &str) {
        self.transaction.add("HSETNX", &self.transaction.keys.streams(glob), (stream, ""));
    }

    pub fn set_offset(&mut self, partition: &[u8], offset: &[u8]) {
        self.transaction.add("HSET", &self.transaction.keys.offsets(self.source), (partition, offset));
    }

    pub fn forget_offsets(&mut self) {
        for key in [self.transaction.keys.offsets(self.source), self.transaction.keys.schema_history(self.source)] {
            self.transaction.add("DEL", &key, None::<&str>);
        }
    }

    pub fn set_checkpoint(&mut self, text: &str) {
        self.transaction.add("HSET", &self.transaction.keys.collector(self.source), ("checkpoint", text));
    }
}
