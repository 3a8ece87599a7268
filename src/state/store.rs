use std::time::Duration;

use redis::Cmd;

use super::acknowledge::{self, Acknowledgement};
use super::collector::CollectorRecords;
use super::counters::Counters;
use super::dead_letters::DeadLetters;
use super::join_index::JoinIndexes;
use super::keys::Keys;
use super::ownership::Owners;
use super::queued::Queued;
use super::refresh_queue::RefreshQueue;
use super::sources::SourceRecords;
use super::transaction::Transaction;
use super::write_feed::{Subscription, WriteFeed};
use crate::connect;
use crate::error::{PipelineError, Reason};
use crate::redis::{Client, Eviction};
use crate::secrets::Secrets;
use crate::source::streams::StreamReader;
use crate::spec::{Declared, PipelineSpec, RedisConnection};

pub struct StateStore {
    client: Client,
    spec: RedisConnection,
    keys: Keys,
}

impl StateStore {
    pub fn connect(pipeline: &Declared<PipelineSpec>, secrets: &Secrets) -> Result<StateStore, PipelineError> {
        let spec = pipeline.spec.state_connection().cloned().unwrap_or_default();
        let client = connect::redis("the state server", &spec, secrets, Duration::ZERO)?;
        Ok(StateStore { client, spec, keys: Keys::of(pipeline) })
    }

    pub fn measure_round_trip(&mut self) -> Result<std::time::Duration, PipelineError> {
        Ok(self.client.measure_round_trip()?)
    }

    pub fn is_outdated(&mut self, secrets: &Secrets) -> bool {
        connect::is_outdated(&mut self.client, &self.spec, secrets)
    }

    pub fn error(&self, reason: Reason, message: &str) -> PipelineError {
        PipelineError::new(reason, message).context(self.client.label())
    }

    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.keys.clone())
    }

    pub fn commit(&mut self, transaction: &Transaction) -> Result<(), PipelineError> {
        transaction.commit(&mut self.client)
    }

    /// Fails unless a checkpoint that is on its way has been stored. Any other use of the server does the same first.
    pub fn await_deferred(&mut self) -> Result<(), PipelineError> {
        Ok(self.client.await_deferred()?)
    }

    /// Returns whether each was carried out. It is not if another session has the stream.
    pub fn acknowledge(&mut self, batches: &[Acknowledgement]) -> Result<Vec<bool>, PipelineError> {
        acknowledge::run(&mut self.client, &self.keys, batches)
    }

    /// Returns the name and the text of each table of the external sources.
    pub fn external_tables(&mut self) -> Result<Vec<(String, String)>, PipelineError> {
        Ok(self.client.query(&Cmd::hgetall(self.keys.stream_tables()))?)
    }

    /// `fence` is the key of the writer's fence.
    pub fn queued(&mut self, fence: &str) -> Result<Queued, PipelineError> {
        Queued::load(&mut self.client, &self.keys, fence)
    }

    /// Removes the pipeline's own keys, and returns their number.
    pub fn release(&mut self) -> Result<u64, PipelineError> {
        Ok(self.owners().disown_all()? + self.keys.remove_all(&mut self.client)?)
    }

    pub fn owners(&mut self) -> Owners<'_> {
        Owners { client: &mut self.client, keys: &self.keys }
    }

    pub fn counters(&mut self) -> Counters<'_> {
        Counters { client: &mut self.client, keys: &self.keys }
    }

    pub fn dead_letters(&mut self) -> DeadLetters<'_> {
        DeadLetters { client: &mut self.client, keys: &self.keys }
    }

    pub fn source<'s>(&'s mut self, name: &'s str) -> SourceRecords<'s> {
        SourceRecords { client: &mut self.client, keys: &self.keys, name }
    }

    pub fn collector<'s>(&'s mut self, source: &'s str) -> CollectorRecords<'s> {
        CollectorRecords { client: &mut self.client, keys: &self.keys, source }
    }

    pub fn refresh_queue<'s>(&'s mut self, source: &'s str) -> RefreshQueue<'s> {
        RefreshQueue { client: &mut self.client, keys: &self.keys, source }
    }

    pub fn join_indexes<'s>(&'s mut self, source: &'s str) -> JoinIndexes<'s> {
        JoinIndexes { client: &mut self.client, keys: &self.keys, source }
    }

    pub fn eviction(&mut self) -> Result<Eviction, PipelineError> {
        Ok(Eviction::of(&mut self.client)?)
    }

    /// For a row index that cannot be kept in its target, and that has keys of its own here.
    pub fn into_client(self) -> Client {
        self.client
    }

    pub fn write_feed<'s>(&'s mut self, subscription: &'s Subscription) -> WriteFeed<'s> {
        WriteFeed { client: &mut self.client, keys: &self.keys, subscription }
    }

    /// The streams of external sources are on this server too.
    pub fn streams(&mut self) -> StreamReader<'_> {
        StreamReader::new(&mut self.client)
    }
}
