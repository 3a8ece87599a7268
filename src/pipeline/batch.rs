//! The one path from changes to keys. Streams, databases and replays all take it, and `verify` takes its first half.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::queueing;
use super::tuning::BatchLimit;
use crate::engine::{AppliedAppends, Engine, JobId, Outcome, Rejection, Write};
use crate::error::PipelineError;
use crate::failpoint;
use crate::index::{Concurrency, IndexBatch, Notice, Record, Refresh, RowIndex, TableStatus};
use crate::record::{Arena, Change};
use crate::redis::Eviction;
use crate::secrets::Secrets;
use crate::sink::{Fence, FencedWriter, RecordWrite, ReplicaWait, look_up};
use crate::source::database::Captured;
use crate::spec::{Declared, PipelineSpec};
use crate::state::StateStore;
use crate::state::keys::Keys;

#[derive(Default)]
pub struct BatchProcessor {
    /// One for each target that is in use.
    pub writers: Vec<FencedWriter>,
    /// One for each writer, in the same order.
    indexes: Vec<RowIndex>,
    concurrency: Concurrency,
    limit: Arc<Mutex<BatchLimit>>,
}

/// What a target has had of a record before. Other writes can be repeated, but appends to streams cannot.
pub enum Delivery {
    First,
    Repeat,
    /// It has had only these of the appends.
    Partial(AppliedAppends),
}

/// What the caller of [`BatchProcessor::write`] knows of each target.
pub trait Fencing {
    /// Returns whether the target is known to have had the record before.
    fn is_repeat(&self, target: usize, record: usize) -> bool;

    /// Called in order, for each record that may change the target.
    fn delivery(&mut self, target: &FencedWriter, record: usize, writes: &[Write]) -> Delivery;

    /// Called after that, for the fences that the batch is written behind.
    fn fences(&mut self, target: &FencedWriter) -> Vec<&mut Fence>;
}

/// For writes that no session's fence covers. It holds what becomes of appends.
pub struct Unfenced<F>(pub F);

impl<F: Fn() -> Delivery> Fencing for Unfenced<F> {
    fn is_repeat(&self, _: usize, _: usize) -> bool {
        false
    }

    fn delivery(&mut self, _: &FencedWriter, _: usize, _: &[Write]) -> Delivery {
        self.0()
    }

    fn fences(&mut self, _: &FencedWriter) -> Vec<&mut Fence> {
        Vec::new()
    }
}

#[derive(Default)]
pub struct Written {
    /// The indexes of the records that have become rejections.
    pub refused: Vec<usize>,
    /// Those of the records whose IDs had rows that have gone without being logged.
    pub replacements: Vec<usize>,
    pub notices: BTreeSet<Notice>,
    /// What has been queued, each with its source.
    pub refreshes: Vec<(String, Refresh)>,
}

impl BatchProcessor {
    pub fn new(limit: Arc<Mutex<BatchLimit>>, concurrency: Concurrency) -> BatchProcessor {
        BatchProcessor { limit, concurrency, ..BatchProcessor::default() }
    }

    /// Connects to the targets that the engine's jobs use, and lets go of the others but for `kept`.
    pub fn connect(
        &mut self,
        connector: &TargetConnector,
        engine: &Engine,
        kept: &BTreeSet<usize>,
    ) -> Result<(), PipelineError> {
        for target in 0..connector.pipeline.spec.targets.len() {
            match self.writers.iter().position(|writer| writer.index == target) {
                None if engine.uses_target(target) => self.add_target(connector, target)?,
                Some(at) if !engine.uses_target(target) && !kept.contains(&target) => {
                    drop((self.writers.remove(at), self.indexes.remove(at)))
                }
                _ => {}
            }
        }
        self.writers.iter_mut().try_for_each(|writer| writer.require_commands(engine))
    }

    pub fn add_target(&mut self, connector: &TargetConnector, target: usize) -> Result<(), PipelineError> {
        let (writer, index) = connector.connect(target)?;
        self.writers.push(writer);
        self.indexes.push(index);
        Ok(())
    }

    pub fn writer(&mut self, target: usize) -> Option<&mut FencedWriter> {
        self.writers.iter_mut().find(|writer| writer.index == target)
    }

    pub fn targets(&mut self) -> impl Iterator<Item = (&mut FencedWriter, &mut RowIndex)> {
        self.writers.iter_mut().zip(&mut self.indexes)
    }

    /// Each with its target.
    pub fn indexes(&self) -> impl Iterator<Item = (usize, &RowIndex)> {
        self.writers.iter().map(|writer| writer.index).zip(&self.indexes)
    }

    pub fn target(&mut self, target: usize) -> Option<(&mut FencedWriter, &mut RowIndex)> {
        self.targets().find(|(writer, _)| writer.index == target)
    }

    /// Returns the outcomes of the first changes, and of at least one.
    pub fn transform<'a>(
        &mut self,
        engine: &'a Engine,
        changes: &[(JobId, Change<'a>)],
        arena: &'a Arena,
    ) -> Result<Vec<Outcome<'a>>, PipelineError> {
        engine.process(changes, arena, |requests| look_up(requests, &mut self.writers, arena))
    }

    /// The same for a database's rows, of which those that could not be decoded are rejected.
    pub fn transform_rows<'r, 'a: 'r>(
        &mut self,
        engine: &'a Engine,
        rows: impl Iterator<Item = (JobId, &'r Captured<'a>)> + Clone,
        arena: &'a Arena,
    ) -> Result<Vec<Outcome<'a>>, PipelineError> {
        let decoded: Vec<_> =
            rows.clone().filter(|(_, row)| row.fault.is_none()).map(|(job, row)| (job, row.change)).collect();
        let mut outcomes = self.transform(engine, &decoded, arena)?.into_iter();
        let outcome = |(_, row): (_, &Captured)| {
            row.fault.as_ref().map(|fault| Err(Rejection::new("decode", fault))).or_else(|| outcomes.next())
        };
        Ok(rows.map_while(outcome).collect())
    }

    /// Writes the records to each target in turn, as its row index decides. One that a target refuses becomes a
    /// rejection, once all targets have had it.
    pub fn write<'a>(
        &mut self,
        engine: &Engine,
        records: &mut [Record<'_, 'a>],
        fencing: &mut impl Fencing,
        state: &mut StateStore,
        arena: &'a Arena,
    ) -> Result<Written, PipelineError> {
        let (mut refusals, mut written, started) =
            (BTreeMap::<usize, Vec<Rejection>>::new(), Written::default(), Instant::now());
        // Workers that share a target lock its index, and the lock could run out during a wait for `state`.
        if self.concurrency.has_other_sources || self.concurrency.has_other_replicas {
            state.await_deferred()?;
        }
        // A cascade finds a row only in its first target, and a chunk that fails half-way is not written again.
        let table = records.first().and_then(|record| record.row).map(|row| row.table);
        let first = table.filter(|table| table.has_unlogged_deletes).and_then(|table| table.first_target());
        let mut targets: Vec<_> = self.writers.iter_mut().zip(&mut self.indexes).collect();
        targets.sort_by_key(|(writer, _)| Some(writer.index) != first);
        for (writer, index) in targets {
            let (target, mut batch) = (writer.index, IndexBatch::new(index, writer, arena));
            let planned = batch.plan(records, engine, self.concurrency, |record| fencing.is_repeat(target, record));
            match planned.and_then(|()| commit(&mut batch, engine, self.concurrency, fencing, state)) {
                Err(error) if error.is_overload => {
                    self.limit.lock().note_overload(records.len());
                    return Err(error);
                }
                committed => committed.and(batch.unlock())?,
            }
            if batch.consequences.has_changed_lookups {
                engine.clear_lookup_caches();
            }
            batch
                .refusals
                .into_iter()
                .for_each(|refusal| refusals.entry(refusal.record).or_default().push(refusal.rejection));
            written.notices.extend(batch.consequences.notices);
            written.replacements.extend(batch.consequences.replacements);
            written.refreshes.extend(batch.consequences.refreshes);
        }
        self.limit.lock().note_success(records.len(), started.elapsed());
        for (record, refusals) in refusals {
            let outcome = &mut *records[record].outcome;
            if let Some(rejection) =
                outcome.as_ref().ok().and_then(|processed| Rejection::of_refusals(&refusals, processed.writes, engine))
            {
                *outcome = Err(rejection);
                written.refused.push(record);
            }
        }
        Ok(written)
    }
}

/// Rows to read again are queued before the write, since after a crash the index no longer tells of them. Another worker
/// may read them at once, so they are queued after it too.
fn commit(
    batch: &mut IndexBatch,
    engine: &Engine,
    concurrency: Concurrency,
    fencing: &mut impl Fencing,
    state: &mut StateStore,
) -> Result<(), PipelineError> {
    let (target, mut writes) = (batch.writer.index, Vec::with_capacity(batch.writes.len()));
    let planned = std::mem::take(&mut batch.writes);
    if !batch.changes_index() && planned.iter().all(|(_, all)| all.iter().all(|write| write.target != target)) {
        return queueing::before_write(&batch.consequences.refreshes, &mut [], false, state);
    }
    for (record, all) in planned {
        let delivery = fencing.delivery(batch.writer, record, all);
        let is_repeat = |write| match &delivery {
            Delivery::First => false,
            Delivery::Repeat => true,
            Delivery::Partial(applied) => applied.has(write, engine),
        };
        writes.extend(all.iter().filter(|write| write.target == target).map(|write| RecordWrite {
            record,
            write,
            is_repeat: is_repeat(write),
        }));
    }
    let (queued, mut fences) = (batch.consequences.refreshes.len(), fencing.fences(batch.writer));
    queueing::before_write(&batch.consequences.refreshes, &mut fences, batch.is_locked(), state)?;
    failpoint::reach("before-write");
    // A target is never more than one batch ahead of the checkpoint, since its fence tells only of the last one.
    let shared = RefCell::new(&mut *state);
    batch.commit(&writes, &mut fences, &|| shared.borrow_mut().await_deferred())?;
    failpoint::reach("after-write");
    if concurrency.has_other_sources {
        batch.check_overlap(&writes)?;
    }
    if batch.is_locked() || batch.consequences.refreshes.len() > queued {
        queueing::after_write(&batch.consequences.refreshes, &mut fences, state)?;
    }
    Ok(())
}

pub struct TargetConnector<'c> {
    pub pipeline: &'c Declared<PipelineSpec>,
    pub secrets: &'c Secrets,
    pub replica_wait: Option<ReplicaWait>,
}

impl TargetConnector<'_> {
    /// The index of a target that evicts keys is kept in `state`, unless that evicts too.
    fn connect(&self, target: usize) -> Result<(FencedWriter, RowIndex), PipelineError> {
        let (mut writer, mut elsewhere) =
            (FencedWriter::connect(&self.pipeline.spec, target, self.secrets, self.replica_wait)?, None);
        if Eviction::of(writer.client())? != Eviction::Never {
            let mut state = StateStore::connect(self.pipeline, self.secrets)?;
            elsewhere = (state.eviction()? == Eviction::Never).then(|| state.into_client());
        }
        let mut index = RowIndex::open(Keys::of(self.pipeline).index_prefix(&writer.name), writer.client(), elsewhere)?;
        // No worker looks after the tables of a source that is gone.
        let has_source = |name: &String| {
            if name.is_empty() {
                self.pipeline.spec.has_stream_source()
            } else {
                self.pipeline.spec.native_sources().any(|(own, _)| own == name)
            }
        };
        let abandoned: Vec<_> =
            index.tables().filter(|(_, table)| !has_source(&table.source)).map(|(tag, _)| tag).collect();
        abandoned.into_iter().for_each(|tag| index.set_status(tag, TableStatus::Dormant));
        Ok((writer, index))
    }
}
