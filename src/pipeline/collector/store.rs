//! A collector's checkpoint and its right to write, for one session.

use crate::collector::checkpoint::CollectorCheckpoint;
use crate::error::{PipelineError, Reason};
use crate::pipeline::session::Session;
use crate::state::{Claim, CollectorLease, CollectorWrites, Commit, Counter, Transaction};

pub(super) struct Store<'s> {
    pub session: Session<'s>,
    pub source: &'s str,
    /// Starts the name of each of its streams.
    pub prefix: String,
    pub checkpoint: CollectorCheckpoint,
    saved: CollectorCheckpoint,
    lease: CollectorLease,
    /// That of the worker's last commit, also in an earlier session.
    last_serial: &'s mut u64,
}

impl<'s> Store<'s> {
    /// Shuts out every earlier collector of the source.
    pub fn take_over(
        mut session: Session<'s>,
        source: &'s str,
        partition: &str,
        last_serial: &'s mut u64,
    ) -> Result<Store<'s>, PipelineError> {
        session.state.owners().stay_alive(&session.id)?;
        match session.state.owners().claim(partition, partition, &session.id)? {
            Claim::Granted => {}
            Claim::Yielded => return Err(session.superseded(partition)),
            Claim::OwnedBy(owner) => {
                return Err(PipelineError::new(
                    Reason::OwnedByAnother,
                    format!("the slot of {source} belongs to the pipeline {owner}"),
                ));
            }
        }
        let (lease, text) = session.state.collector(source).take_over(&session.id)?;
        let damaged = |_| {
            let message = format!("{} is damaged; delete it to load everything again", session.keys.collector(source));
            session.state.error(Reason::BadSetting, &message)
        };
        let saved: CollectorCheckpoint = serde_json::from_str(text.as_deref().unwrap_or("{}")).map_err(damaged)?;
        let prefix = session.config.definition.pipeline.collected_prefix(source);
        Ok(Store { session, source, prefix, checkpoint: saved.clone(), saved, lease, last_serial })
    }

    pub fn glob(&self) -> String {
        format!("{}*", self.prefix)
    }

    /// Returns whether `state` lacks something that this worker has written.
    pub fn has_gone_back(&self) -> bool {
        self.lease.serial < *self.last_serial
    }

    pub fn transaction(&self) -> Transaction {
        self.session.state.transaction()
    }

    /// Stores the checkpoint too. Returns false, and stores nothing, if it has events and the server is full.
    pub fn commit(&mut self, mut transaction: Transaction) -> Result<bool, PipelineError> {
        if self.checkpoint != self.saved {
            let text = serde_json::to_string(&self.checkpoint).expect("its keys are text");
            CollectorWrites { transaction: &mut transaction, source: self.source }.set_checkpoint(&text);
        }
        match self.session.state.collector(self.source).commit(transaction, &mut self.lease)? {
            Commit::Done => (self.saved, *self.last_serial) = (self.checkpoint.clone(), self.lease.serial),
            Commit::Full => return Ok(false),
            Commit::Superseded => {
                let message =
                    format!("it has lost writes, or another processor has taken over the source {}", self.source);
                return Err(self.session.state.error(Reason::Superseded, &message));
            }
        }
        Ok(true)
    }

    /// For when the log cannot be read on: the next run starts at its end, and every table is read again.
    pub fn forget_offsets(&mut self, cause: &str) -> Result<(), PipelineError> {
        let (mut transaction, manual) = (self.transaction(), self.checkpoint.note_gap());
        self.checkpoint.snapshot_after = 0;
        if !std::mem::take(&mut self.checkpoint.origin).is_empty() {
            tracing::warn!(source = self.source, "{cause}, so changes may have been missed");
            manual.iter().for_each(|job| self.session.count_one(&mut transaction, job, "", Counter::Missed));
        }
        CollectorWrites { transaction: &mut transaction, source: self.source }.forget_offsets();
        self.commit(transaction).map(drop)
    }
}
