//! Owns a database's checkpoint and its fences, and saves the one after a write behind the others.

use crate::redis::Eviction;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::Engine;
use crate::error::PipelineError;
use crate::failpoint;
use crate::pipeline::session::{Fences, Session, taken_over};
use crate::sink::TargetDataLoss;
use crate::source::database::{LogCheckpoint, LogCheckpointer};
use crate::state::{Transaction, keys};
use crate::tables::checkpoint::Checkpoint;

pub(super) struct Checkpointer<'c> {
    pub session: Session<'c>,
    pub source: &'c str,
    /// The name under which the log is owned.
    pub partition: String,
    pub checkpoint: Checkpoint,
    pub fences: Fences,
    /// Those that are still to be recorded.
    pub losses: Vec<Loss>,
    /// `None` unless `state` evicts keys.
    backup: Option<Backup>,
    read_horizon: Option<Arc<AtomicU64>>,
    last_read_horizon: LastReadHorizon,
}

/// That of this process's last session which has read the log.
pub(super) type LastReadHorizon = Arc<Mutex<Option<Arc<AtomicU64>>>>;

/// The stored fields of the checkpoint. It outlasts a session, so that an evicted checkpoint does not start a load again.
pub(super) type Backup = Arc<Mutex<BTreeMap<String, String>>>;

pub(super) struct Loss {
    pub target: usize,
    pub kind: TargetDataLoss,
}

/// Rows of a first load that one batch appends, each as a hash of its key. It is stored in the fence with that batch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct AppendedRows {
    pub table: String,
    pub rows: Vec<u64>,
    /// If so, they are changed documents, each as a hash of its content.
    #[serde(default)]
    pub are_documents: bool,
}

impl<'c> Checkpointer<'c> {
    /// The session has claimed `partition`.
    pub fn take_over(
        mut session: Session<'c>,
        source: &'c str,
        partition: String,
        backup: &Backup,
        last_read_horizon: &LastReadHorizon,
    ) -> Result<Checkpointer<'c>, PipelineError> {
        session.state.source(source).take_checkpoint(&session.id)?;
        let eviction = session.state.eviction()?;
        let backup = (eviction != Eviction::Never).then(|| Arc::clone(backup));
        if let Some(mut backup) = backup.as_ref().map(|backup| backup.lock()) {
            let stored =
                session.state.source(source).checkpoint_fields()?.into_iter().filter(|(field, _)| field != "token");
            let (stored, mut transaction): (BTreeMap<_, _>, _) = (stored.collect(), session.state.transaction());
            if stored.is_empty() && eviction == Eviction::IsEvicting {
                backup.iter().for_each(|(field, text)| transaction.set_checkpoint_field(source, field, text));
                session.state.source(source).commit(&transaction, &session.id)?;
            } else {
                *backup = stored;
            }
        }
        let mut checkpoint = Checkpoint::load(&mut session.state, source)?;
        // It may be a position in the log of another server.
        checkpoint.applied = None;
        Ok(Checkpointer {
            session,
            source,
            partition,
            checkpoint,
            fences: Fences::default(),
            losses: Vec::new(),
            backup,
            read_horizon: None,
            last_read_horizon: Arc::clone(last_read_horizon),
        })
    }

    /// Connects to the targets that the engine's jobs use, and takes the fences that it does not have yet.
    pub fn use_targets(&mut self, engine: &Engine) -> Result<(), PipelineError> {
        self.session.connect_former_targets(self.checkpoint.log.serials.keys(), engine);
        self.session.connect_targets(engine)?;
        let (name, serials) = (keys::source_partition(self.source), &self.checkpoint.log.serials);
        for taken in self.session.take_fences(&self.partition, &name, serials, &mut self.fences)? {
            self.losses.extend(taken.loss.map(|kind| Loss { target: taken.target, kind }));
            if let Some((writer, index)) = self.session.processor.target(taken.target).filter(|_| taken.loss.is_some())
            {
                index.recover(writer.client(), self.source)?;
                failpoint::reach("after-index-recovery");
            }
            let is_sharded =
                self.session.processor.target(taken.target).is_some_and(|(writer, _)| writer.client().is_sharded());
            let Some(fence) = self.fences.0.get_mut(&taken.target) else { continue };
            // The checkpoint may not know of the last batch. On a sharded target, half a batch leaves no trace.
            if fence.serial > fence.confirmed || is_sharded {
                let last = self.last_read_horizon.lock().as_ref().map(|horizon| horizon.load(Ordering::Relaxed));
                self.checkpoint.log.read_horizon =
                    self.checkpoint.log.read_horizon.zip(last).map(|(saved, last)| saved.max(last));
            }
            let note = serde_json::from_str::<AppendedRows>(&std::mem::take(&mut fence.note));
            if let Some(AppendedRows { table, rows, are_documents }) =
                note.ok().filter(|_| fence.serial > fence.confirmed)
                && let Some(saved) = self.checkpoint.tables.edit(&table)
            {
                match &engine.settings.targets[taken.target] {
                    target if are_documents => saved.appended_documents.entry(target.clone()).or_default().extend(rows),
                    target => saved.state.add_repeats(target, rows),
                }
            }
            if taken.loss.is_some() {
                fence.skip_serial();
            }
        }
        Ok(())
    }

    /// Lets go of each target that no job uses, once its keys have been removed.
    pub fn drop_former_targets(&mut self, engine: &Engine) -> Result<(), PipelineError> {
        for target in self.session.drop_former_targets(self.source, engine)? {
            self.fences.0.remove(&target);
            self.checkpoint.log.serials.remove(&engine.settings.targets[target]);
        }
        Ok(())
    }

    /// Returns why rows that were queued to be read again may have been lost.
    pub fn queue_loss(&mut self) -> Result<Option<String>, PipelineError> {
        let has_evicted = self.backup.is_some() && self.session.state.eviction()? >= Eviction::HasEvicted;
        Ok(has_evicted.then(|| {
            "the state server evicts keys, so rows that were to be read again may be missed; give the pipeline a \
             separate `state` server with `maxmemory-policy noeviction`"
                .to_owned()
        }))
    }

    pub fn transaction(&self) -> Transaction {
        self.session.state.transaction()
    }

    /// Stores the checkpoint, together with what `transaction` holds.
    pub fn commit(&mut self, transaction: Transaction) -> Result<(), PipelineError> {
        self.defer_commit(transaction).and_then(|()| self.session.state.await_deferred())
    }

    /// The same, but the next batch can be made ready meanwhile. That batch is not written unless this succeeds.
    pub fn defer_commit(&mut self, mut transaction: Transaction) -> Result<(), PipelineError> {
        // New serials would wipe out the trace of a loss that is still to be recorded.
        let has_serials = self.losses.is_empty();
        if has_serials {
            self.session.note_serials(&self.fences, &mut self.checkpoint.log.serials);
        }
        let horizon = self.read_horizon.as_ref().map(|horizon| horizon.load(Ordering::Relaxed));
        self.checkpoint.log.read_horizon = self.checkpoint.log.read_horizon.max(horizon);
        self.checkpoint.record(self.source, &mut transaction);
        let Session { state, id, .. } = &mut self.session;
        state.source(self.source).defer_commit(&transaction, id, taken_over(&self.partition))?;
        if has_serials {
            self.fences.note_recorded();
        }
        if let Some(backup) = &self.backup {
            state.await_deferred()?;
            backup.lock().extend(transaction.checkpoint_fields(self.source));
        }
        Ok(())
    }

    /// The same, with the list of tables that have had a job of their own.
    pub fn commit_all(&mut self, mut transaction: Transaction) -> Result<(), PipelineError> {
        self.checkpoint.record_dedicated(self.source, &mut transaction);
        self.commit(transaction)
    }
}

impl LogCheckpointer for Checkpointer<'_> {
    fn log(&mut self) -> &mut LogCheckpoint {
        &mut self.checkpoint.log
    }

    fn save(&mut self) -> Result<(), PipelineError> {
        self.commit(self.transaction())
    }

    fn report_delay(&self, why: PipelineError) {
        self.session.context.report_error(&why);
    }

    fn has_tables(&self) -> bool {
        !self.checkpoint.tables.is_empty()
    }

    fn track_read_horizon(&mut self, horizon: Arc<AtomicU64>) {
        *self.last_read_horizon.lock() = Some(Arc::clone(&horizon));
        self.read_horizon = Some(horizon);
    }

    fn note_gap(&mut self, cause: &str) {
        tracing::warn!(source = self.source, "changes were missed, so every table needs a backfill: {cause}");
        self.checkpoint.tables.edit_where(|_, _| true).for_each(|table| table.membership = None);
    }

    fn forget_positions(&mut self) -> Result<(), PipelineError> {
        self.checkpoint.log.position = (0, 0);
        self.session.commit_fences(&mut self.fences, |_, fence| fence.position.take().is_some())?;
        self.save()
    }
}
