//! What is stored of one `cdc` source: the fields of its checkpoint, and requests for backfills.

use redis::Cmd;

use super::keys::Keys;
use super::ownership::SessionId;
use super::transaction::Transaction;
use crate::error::PipelineError;
use crate::redis::Client;

const RELEASE_PREFIX: &str = "release:";
const JOB_PREFIX: &str = "job:";
const QUEUE_LOST: &str = "queue-lost";

pub enum BackfillRequest {
    /// Read a table again. It has the table's quoted name, or for a collector `table` or `schema.table`.
    Read(String),
    /// For a collector: read a job's tables again.
    Job(String),
    /// Let a waiting table pass to the `*` job. It has the name as `schema.table`.
    Release(String),
    /// Read all tables again, since `state` has lost rows that were queued.
    QueueLost,
}

impl BackfillRequest {
    fn stored(&self) -> String {
        match self {
            BackfillRequest::Read(table) => table.clone(),
            BackfillRequest::Release(table) => format!("{RELEASE_PREFIX}{table}"),
            BackfillRequest::Job(job) => format!("{JOB_PREFIX}{job}"),
            BackfillRequest::QueueLost => QUEUE_LOST.to_owned(),
        }
    }

    /// Takes it off the stored list.
    pub fn acknowledge(&self, source: &str, transaction: &mut Transaction) {
        transaction.add("SREM", &transaction.keys.backfills(source), self.stored());
    }
}

pub struct SourceRecords<'s> {
    pub(super) client: &'s mut Client,
    pub(super) keys: &'s Keys,
    pub(super) name: &'s str,
}

impl SourceRecords<'_> {
    /// For messages.
    pub fn checkpoint_key(&self) -> String {
        self.keys.progress(self.name)
    }

    pub fn checkpoint_fields(&mut self) -> Result<Vec<(String, String)>, PipelineError> {
        Ok(self.client.query(&Cmd::hgetall(self.checkpoint_key()))?)
    }

    /// From here on, only this session can save the checkpoint.
    pub fn take_checkpoint(&mut self, session: &SessionId) -> Result<(), PipelineError> {
        let mut transaction = Transaction::new(self.keys.clone());
        transaction.add("HSET", &self.checkpoint_key(), ("token", &session.token)).commit(self.client)
    }

    /// As [`SourceRecords::commit`], but it does not wait. In place of false, the next use of the server fails with `conflict`.
    pub fn defer_commit(
        &mut self,
        transaction: &Transaction,
        session: &SessionId,
        conflict: String,
    ) -> Result<(), PipelineError> {
        Ok(self.client.defer(&transaction.script(&self.keys.progress(self.name), &session.token), conflict)?)
    }

    /// Does nothing, and returns false, if another session has taken the checkpoint or the server has lost it.
    pub fn commit(&mut self, transaction: &Transaction, session: &SessionId) -> Result<bool, PipelineError> {
        match transaction.is_empty() {
            true => Ok(self.token()?.as_ref() == Some(&session.token)),
            false => transaction.commit_if(self.client, &self.keys.progress(self.name), &session.token),
        }
    }

    /// Returns that of the last session that took the checkpoint.
    pub fn token(&mut self) -> Result<Option<String>, PipelineError> {
        Ok(self.client.query(&Cmd::hget(self.checkpoint_key(), "token"))?)
    }

    pub fn verification_fields(&mut self) -> Result<Vec<(String, String)>, PipelineError> {
        Ok(self.client.query(&Cmd::hgetall(self.keys.verification(self.name)))?)
    }

    /// `None` removes a field.
    pub fn set_verification_fields(&mut self, fields: &[(String, Option<String>)]) -> Result<(), PipelineError> {
        let (key, mut transaction) = (self.keys.verification(self.name), Transaction::new(self.keys.clone()));
        for (field, text) in fields {
            match text {
                Some(text) => transaction.add("HSET", &key, (field, text)),
                None => transaction.add("HDEL", &key, field),
            };
        }
        transaction.commit(self.client)
    }

    pub fn request(&mut self, requests: &[BackfillRequest]) -> Result<(), PipelineError> {
        let key = self.keys.backfills(self.name);
        Ok(self.client.query_all::<()>(requests.iter().map(|request| Cmd::sadd(&key, request.stored()))).map(drop)?)
    }

    pub fn requests(&mut self) -> Result<Vec<BackfillRequest>, PipelineError> {
        let parse = |stored: String| match stored.strip_prefix(RELEASE_PREFIX) {
            Some(table) => BackfillRequest::Release(table.to_owned()),
            None if stored == QUEUE_LOST => BackfillRequest::QueueLost,
            None if stored.starts_with(JOB_PREFIX) => BackfillRequest::Job(stored[JOB_PREFIX.len()..].to_owned()),
            None => BackfillRequest::Read(stored),
        };
        let stored: Vec<String> = self.client.query(&Cmd::smembers(self.keys.backfills(self.name)))?;
        Ok(stored.into_iter().map(parse).collect())
    }
}
