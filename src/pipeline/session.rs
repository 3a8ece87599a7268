//! A worker's connections to `state` and the targets, for as long as nothing fails, and how it takes over a partition.
//!
//! A *partition* is what one session reads in one order: a stream, or a database's log.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::batch::{BatchProcessor, Delivery, Fencing, TargetConnector, Written};
use super::config::Config;
use super::context::WorkerContext;
use super::pending::PendingItems;
use super::queueing;
use super::tally::Tally;
use super::tuning::Tuning;
use crate::engine::{Engine, Write};
use crate::error::{PipelineError, Reason};
use crate::failpoint;
use crate::index::{Concurrency, NoticeKind, Record, RowIndex, TableStatus};
use crate::record::Arena;
use crate::sink::{Fence, FencedWriter, TargetDataLoss};
use crate::state::keys::Keys;
use crate::state::{BackfillRequest, Counter, Serials, SessionId, StateStore, Transaction};

pub(super) struct Session<'c> {
    pub context: &'c WorkerContext,
    pub config: Arc<Config>,
    pub tuning: Tuning,
    pub keys: Keys,
    pub state: StateStore,
    state_round_trip: Duration,
    pub id: SessionId,
    pub processor: BatchProcessor,
    /// Targets that no job uses any more, and that may still have keys to remove.
    pub former_targets: BTreeSet<usize>,
    /// Whether rows have been queued to be read again since this was last cleared.
    pub has_queued: bool,
    pub pending: PendingItems,
}

/// A partition's fence in each target, by the target's index.
#[derive(Default)]
pub(super) struct Fences(pub BTreeMap<usize, Fence>);

/// A fence that a session has just taken.
pub(super) struct TakenFence {
    pub target: usize,
    pub loss: Option<TargetDataLoss>,
}

impl<'c> Session<'c> {
    /// `worker_start` is when the worker first reached `state`. The targets are not connected yet.
    pub fn open(
        context: &'c WorkerContext,
        config: Arc<Config>,
        worker_start: &mut Option<u64>,
    ) -> Result<Session<'c>, PipelineError> {
        let (pipeline, secrets) = (&config.definition.pipeline, &context.options.secrets);
        let tuning = Tuning::resolve(&config.engine.settings.processors, secrets)?;
        let (mut state, keys) = (StateStore::connect(pipeline, secrets)?, Keys::of(pipeline));
        let id = SessionId::new(*worker_start.get_or_insert(state.owners().time_in_microseconds()?));
        let concurrency = Concurrency {
            has_other_sources: pipeline.spec.sources.len() > 1,
            has_other_replicas: config.share.replicas > 1,
        };
        let processor = BatchProcessor::new(Arc::clone(&context.batch_limit), concurrency);
        Ok(Session {
            context,
            config,
            tuning,
            keys,
            state_round_trip: state.measure_round_trip()?,
            state,
            id,
            processor,
            former_targets: BTreeSet::new(),
            has_queued: true,
            pending: PendingItems::default(),
        })
    }

    pub fn connect_targets(&mut self, engine: &Engine) -> Result<(), PipelineError> {
        let (pipeline, secrets) = (&self.config.definition.pipeline, &self.context.options.secrets);
        self.processor.connect(
            &TargetConnector { pipeline, secrets, replica_wait: self.tuning.replica_wait },
            engine,
            &self.former_targets,
        )
    }

    /// Returns the streams that the row indexes have tables of. It keeps no connection to a target.
    pub fn indexed_streams(&self) -> Result<Vec<String>, PipelineError> {
        let (pipeline, secrets) = (&self.config.definition.pipeline, &self.context.options.secrets);
        let mut processor = BatchProcessor::default();
        processor.connect(
            &TargetConnector { pipeline, secrets, replica_wait: None },
            &self.config.engine,
            &BTreeSet::new(),
        )?;
        Ok(processor.indexes().flat_map(|(_, index)| index.tables().map(|(_, table)| table.stream.clone())).collect())
    }

    /// Connects to those of these targets that no job uses, as far as they can be reached.
    pub fn connect_former_targets<'n>(&mut self, names: impl Iterator<Item = &'n String>, engine: &Engine) {
        let (pipeline, secrets) = (&self.config.definition.pipeline, &self.context.options.secrets);
        let connector = TargetConnector { pipeline, secrets, replica_wait: self.tuning.replica_wait };
        for target in names.filter_map(|name| engine.settings.targets.iter().position(|other| other == name)) {
            if !engine.uses_target(target)
                && self.former_targets.insert(target)
                && self.processor.writer(target).is_none()
                && let Err(error) = self.processor.add_target(&connector, target)
            {
                tracing::warn!("keys that earlier jobs wrote stay for now: {error}");
            }
        }
    }

    /// Returns those that it lets go of, since they have no keys of this source left to remove.
    pub fn drop_former_targets(&mut self, source: &str, engine: &Engine) -> Result<Vec<usize>, PipelineError> {
        let is_done = |(target, index): &(usize, &RowIndex)| {
            !engine.uses_target(*target)
                && !index.tables().any(|(_, table)| table.source == source && table.status == TableStatus::Retired)
        };
        let done: Vec<_> = self.processor.indexes().filter(is_done).map(|(target, _)| target).collect();
        self.former_targets.retain(|target| !done.contains(target));
        if done.is_empty() { Ok(done) } else { self.connect_targets(engine).map(|()| done) }
    }

    /// Writes a batch, and reports what the row index has noticed. Returns the indexes of the refused records.
    pub fn write<'a>(
        &mut self,
        engine: &Engine,
        records: &mut [Record<'_, 'a>],
        fencing: &mut impl Fencing,
        arena: &'a Arena,
    ) -> Result<Written, PipelineError> {
        let written = self.processor.write(engine, records, fencing, &mut self.state, arena)?;
        if !written.refreshes.is_empty() {
            self.note_queued();
        }
        let mut transaction = self.state.transaction();
        for notice in &written.notices {
            match notice.kind {
                NoticeKind::SharedPlace => self.context.warn(
                    &notice.job,
                    "rows with different content share a key or a member, which holds that of the row that changed \
                     last"
                        .to_owned(),
                ),
                NoticeKind::LookupCycle => self.context.warn(
                    &notice.job,
                    "its lookups lead in a cycle, so some rows are not written again when a key that they looked up \
                     changes"
                        .to_owned(),
                ),
                NoticeKind::Unrestorable => {
                    tracing::warn!(
                        job = notice.job,
                        "a row of an external source should be written again, but cannot be read"
                    );
                    self.count_one(&mut transaction, &notice.job, "", Counter::Missed);
                }
            }
        }
        self.state.commit(&transaction).map(|()| written)
    }

    pub fn note_queued(&mut self) {
        self.has_queued = true;
        self.context.idle_workers.note_new_work();
    }

    /// Takes up other workers' changes of the row indexes, and notices evictions.
    pub fn check_indexes(&mut self) -> Result<(), PipelineError> {
        self.processor.targets().try_for_each(|(writer, index)| {
            index.sync(writer.client()).and_then(|()| index.check_eviction(writer.client()))
        })
    }

    /// Returns why the index of one of these targets cannot be relied on.
    pub fn index_loss(&self, is_used: impl Fn(usize) -> bool) -> Option<String> {
        let (target, _) =
            self.processor.indexes().find(|(target, index)| index.may_have_lost_entries() && is_used(*target))?;
        Some(format!(
            "the target named {} evicts keys, also those of the row index, so keys of moved and deleted rows may \
             stay; give the pipeline a separate `state` server with `maxmemory-policy noeviction`",
            self.config.engine.settings.targets[target]
        ))
    }

    pub fn batch_size(&self) -> usize {
        self.context.batch_limit.lock().apply(self.tuning.batch_size)
    }

    pub fn batch_bytes(&self) -> usize {
        let of_targets = self.processor.writers.iter().map(|writer| writer.round_trip);
        self.tuning.batch_bytes(of_targets.fold(self.state_round_trip, Duration::max))
    }

    pub fn is_outdated(&mut self) -> bool {
        let secrets = &self.context.options.secrets;
        self.processor.writers.iter_mut().any(|writer| writer.is_outdated(secrets)) || self.state.is_outdated(secrets)
    }

    /// Takes the fences that `fences` lacks, for a partition that this session has claimed in `state`. It then checks
    /// that the claim still stands. So of two sessions that do this at once, at least one is stopped before it writes.
    ///
    /// `name` is the partition's name in the fence's key.
    pub fn take_fences(
        &mut self,
        partition: &str,
        name: &str,
        recorded: &Serials,
        fences: &mut Fences,
    ) -> Result<Vec<TakenFence>, PipelineError> {
        failpoint::reach("before-fences");
        fences.0.retain(|target, _| self.processor.writer(*target).is_some());
        let (mut taken, mut has_lost_items) = (Vec::new(), false);
        for writer in &mut self.processor.writers {
            if let Entry::Vacant(lacking) = fences.0.entry(writer.index) {
                let (key, recorded) =
                    (self.keys.fence(&writer.name, name), recorded.get(&writer.name).copied().unwrap_or_default());
                let (fence, mut loss) = writer.take_fence(key, &self.id.token, recorded)?;
                if queueing::recover(lacking.insert(fence), &mut self.state)? {
                    loss = loss.or(Some(TargetDataLoss::StateWentBack));
                    has_lost_items = true;
                }
                taken.push(TakenFence { target: writer.index, loss });
            }
        }
        // The items may have been for any table of any source.
        for (source, _) in self.config.definition.pipeline.spec.native_sources().filter(|_| has_lost_items) {
            self.state.source(source).request(&[BackfillRequest::QueueLost])?;
        }
        if !taken.is_empty() {
            self.note_queued();
        }
        let is_owner = self.state.owners().owner_of(partition)?.token.as_ref() == Some(&self.id.token);
        if is_owner { Ok(taken) } else { Err(self.superseded(partition)) }
    }

    /// Stores these fences with no batch.
    pub fn commit_fences(
        &mut self,
        fences: &mut Fences,
        is_wanted: impl Fn(usize, &mut Fence) -> bool,
    ) -> Result<(), PipelineError> {
        self.state.await_deferred()?;
        for writer in &mut self.processor.writers {
            if let Some(fence) = fences.0.get_mut(&writer.index)
                && is_wanted(writer.index, fence)
            {
                writer.commit_fence(fence)?;
            }
        }
        Ok(())
    }

    /// Fails if another session has taken a fence, or a target has lost data, also while nothing is written.
    pub fn check_fences(&mut self, mut all: Vec<&mut Fences>) -> Result<(), PipelineError> {
        for writer in &mut self.processor.writers {
            let fences: Vec<_> = all.iter_mut().filter_map(|fences| fences.0.get_mut(&writer.index)).collect();
            writer.check_fences(&fences)?;
        }
        Ok(())
    }

    /// Brings `serials` up to the last batches.
    pub fn note_serials(&self, fences: &Fences, serials: &mut Serials) {
        let written = fences.0.iter().filter(|(_, fence)| fence.serial > 0);
        serials.extend(
            written.map(|(target, fence)| (self.config.engine.settings.targets[*target].clone(), fence.serial)),
        );
    }

    /// Counts one event that is no record of a batch, such as a gap.
    pub fn count_one(&self, transaction: &mut Transaction, job: &str, table: &str, counter: Counter) {
        let mut tally = Tally::default();
        tally.add(job, table, counter, 1);
        tally.record(transaction, &self.context.metrics);
    }

    pub fn superseded(&self, partition: &str) -> PipelineError {
        self.state.error(Reason::Superseded, &taken_over(partition))
    }
}

pub(super) fn taken_over(partition: &str) -> String {
    format!("another processor has taken over {partition}")
}

/// For writes that have no position in their partition.
impl Fencing for Fences {
    fn is_repeat(&self, _: usize, _: usize) -> bool {
        false
    }

    fn delivery(&mut self, _: &FencedWriter, _: usize, _: &[Write]) -> Delivery {
        Delivery::First
    }

    fn fences(&mut self, target: &FencedWriter) -> Vec<&mut Fence> {
        self.0.get_mut(&target.index).into_iter().collect()
    }
}

impl Fences {
    /// For when `state` has recorded their serials.
    pub fn note_recorded(&mut self) {
        self.0.values_mut().for_each(|fence| fence.confirmed = fence.serial);
    }
}
