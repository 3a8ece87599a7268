//! Takes a batch of entries to its end: transforms them, writes them, and only then removes them from their streams.

use std::collections::BTreeMap;

use super::batch::{EntryOutcome, Item, StreamBatch, assign_outcomes};
use super::claim::claim_or_park;
use super::indexing::{self, IndexedTables, event_id};
use super::partitions::{Claimed, Partitions};
use super::removal;
use crate::engine::{AppliedAppends, Engine, Outcome, Write};
use crate::error::PipelineError;
use crate::index::{Cause, IndexedRow, Record};
use crate::pipeline::batch::{Delivery, Fencing};
use crate::pipeline::session::Session;
use crate::pipeline::tally::Tally;
use crate::pipeline::tuning::OnRejection;
use crate::record::Op;
use crate::record::{Arena, Change, Position};
use crate::sink::{Fence, FencedWriter};
use crate::state::{Acknowledgement, Counter, DeadLetterHeader, Serials, keys};

pub(super) struct BatchDelivery<'d, 'c> {
    pub session: &'d mut Session<'c>,
    pub partitions: &'d mut Partitions,
    pub tables: &'d mut IndexedTables,
    /// By source.
    pub globs: Vec<&'d str>,
}

impl BatchDelivery<'_, '_> {
    pub fn deliver<'a>(
        &mut self,
        mut batches: Vec<StreamBatch<'a>>,
        engine: &'a Engine,
        arena: &'a Arena,
    ) -> Result<(), PipelineError> {
        batches.iter_mut().try_for_each(|batch| self.remove_rows(batch))?;
        let changes: Vec<_> = batches.iter().flat_map(StreamBatch::changes).collect();
        assign_outcomes(self.session.processor.transform(engine, &changes, arena)?, batches.iter_mut());
        for batch in &mut batches {
            if batch.is_cut {
                self.partitions.get(&batch.stream).narrow_to(batch.items.len());
            }
            self.fit_rejections(batch)?;
        }
        let refused = self.write(&mut batches, engine, arena)?;
        for batch in batches.iter_mut().filter(|_| !refused.is_empty()) {
            let left = self.fit_rejections(batch)?;
            self.note_partly_delivered(&batch.stream, &left)?;
        }
        self.acknowledge(&batches, engine)?;
        for StreamBatch { stream, park, .. } in batches {
            park.into_iter().for_each(|(position, why)| self.partitions.get(&stream).park(&stream, position, why));
        }
        Ok(())
    }

    /// Returns the rejected entries that the dead-letter stream has no room for. They stay in their stream.
    fn fit_rejections(&mut self, batch: &mut StreamBatch) -> Result<Vec<(Position, AppliedAppends)>, PipelineError> {
        if self.session.tuning.on_rejection != OnRejection::KeepOrPark || batch.rejected().next().is_none() {
            return Ok(Vec::new());
        }
        let room = self
            .session
            .tuning
            .max_dead_letters
            .saturating_sub(self.session.state.dead_letters().count(&batch.stream)?);
        Ok(batch.fit_rejections(room as usize, &keys::dead_letters(&batch.stream)))
    }

    fn remove_rows(&mut self, batch: &mut StreamBatch) -> Result<(), PipelineError> {
        batch.cut_at_removal();
        let partition = self.partitions.get(&batch.stream);
        let has_history = may_have_older_rows(self.session, &batch.stream, &partition.serials);
        if let Some(Item { outcome: EntryOutcome::Sweep(sweep), .. }) = batch.items.first()
            && let Some(claimed) = &mut partition.claimed
        {
            removal::sweep(self.session, &batch.stream, sweep, &mut claimed.fences)?;
        }
        if let Some(item @ &mut Item { job: Some(job), outcome: EntryOutcome::Truncated(table), .. }) =
            batch.items.first_mut()
            && let Some(claimed) = &mut partition.claimed
            && removal::truncate(self.session, &table, job, has_history, &mut claimed.fences)?
        {
            self.session.context.metrics.count(
                self.session.config.engine.name_of(job),
                item.table,
                Counter::Truncated,
                1,
            );
            item.outcome = EntryOutcome::Emptied;
        }
        Ok(())
    }

    fn write<'a>(
        &mut self,
        batches: &mut [StreamBatch<'a>],
        engine: &Engine,
        arena: &'a Arena,
    ) -> Result<Vec<usize>, PipelineError> {
        let count = batches.iter().map(|batch| batch.items.len()).sum();
        let mut fencing = StreamFencing { entries: Vec::with_capacity(count), ..StreamFencing::default() };
        let (mut names, mut outcomes) = (Vec::new(), Vec::with_capacity(count));
        let mut items: BTreeMap<_, _> = batches.iter_mut().map(|batch| (&batch.stream, &mut batch.items)).collect();
        for (stream, partition) in &mut self.partitions.by_stream {
            let Some((items, claimed)) = items.remove(stream).zip(partition.claimed.as_mut()) else { continue };
            let (mut last, has_history) = (None, may_have_older_rows(self.session, stream, &partition.serials));
            for Item { position, job, change, outcome, snapshot, .. } in items {
                let EntryOutcome::Processed(outcome) = outcome else { continue };
                let row = change.zip(*job).and_then(|(change, job)| {
                    let Some(id) = event_id(change.key, None, arena) else {
                        indexing::warn_of_missing_key(self.session, change, job);
                        return None;
                    };
                    let is_alike = |(last, epoch): (&Change, u32)| {
                        epoch == snapshot.epoch
                            && last.table == change.table
                            && last.key.unwrap_or_default().is_named_like(change.key.unwrap_or_default())
                    };
                    if !last.replace((change, snapshot.epoch)).is_some_and(is_alike) {
                        names.push(self.tables.register(
                            self.session,
                            change,
                            job,
                            stream,
                            has_history,
                            snapshot.epoch,
                        ));
                    }
                    let before = change.before.filter(|_| change.op == Op::Update);
                    Some((
                        names.len() - 1,
                        id,
                        before.and_then(|_| event_id(change.key, before, arena)).filter(|old| *old != id),
                        change.op,
                    ))
                });
                fencing.entries.push(Entry {
                    stream: fencing.streams.len(),
                    position: *position,
                    is_reread: snapshot.is_reread,
                });
                outcomes.push((outcome, row));
            }
            fencing.streams.push(claimed);
        }
        fencing.last_written = vec![None; fencing.streams.len()];
        let tables: Vec<_> = names.iter().map(|name| self.tables.get(name)).collect();
        let row_of = |(table, id, old_id, op): (usize, _, _, _)| {
            Some(IndexedRow { table: tables[table]?, id, old_id, op, cause: &Cause::Change, parents: &[] })
        };
        let mut copies: Vec<_> = outcomes.iter().map(|(outcome, _)| Outcome::clone(outcome)).collect();
        let mut records: Vec<_> = copies
            .iter_mut()
            .zip(&outcomes)
            .map(|(outcome, (_, row))| Record { outcome, row: row.and_then(row_of) })
            .collect();
        let refused = self.session.write(engine, &mut records, &mut fencing, arena)?.refused;
        for record in &refused {
            copies[*record]
                .as_ref()
                .err()
                .into_iter()
                .for_each(|rejection| *outcomes[*record].0 = Err(rejection.clone()));
        }
        Ok(refused)
    }

    /// A refused entry that stays in its stream must next time get only the appends that it lacks.
    fn note_partly_delivered(
        &mut self,
        stream: &str,
        left: &[(Position, AppliedAppends)],
    ) -> Result<(), PipelineError> {
        let Some(Claimed { fences, delivered }) =
            self.partitions.get(stream).claimed.as_mut().filter(|_| !left.is_empty())
        else {
            return Ok(());
        };
        for delivered in delivered.values_mut() {
            let through = delivered.through;
            delivered.partly.extend(left.iter().filter(|(entry, _)| Some(*entry) <= through).cloned());
        }
        self.session.commit_fences(fences, |target, fence| {
            delivered
                .get(&target)
                .filter(|delivered| delivered.through.is_some())
                .inspect(|delivered| delivered.store_in(fence))
                .is_some()
        })
    }

    fn acknowledge(&mut self, batches: &[StreamBatch], engine: &Engine) -> Result<(), PipelineError> {
        let batches: Vec<_> = batches.iter().filter_map(|batch| Some((batch, batch.items.last()?.position))).collect();
        let evictions: Vec<u64> = batches.iter().map(|(batch, _)| self.evictions(batch)).collect::<Result<_, _>>()?;
        let (mut acknowledgements, mut tallies, session) = (Vec::new(), Vec::<Tally>::new(), &mut *self.session);
        for (&(batch, through), evicted) in batches.iter().zip(evictions) {
            let partition = &self.partitions.by_stream[&batch.stream];
            let tally = tallies.push_mut(batch.tally(engine, &partition.job));
            tally.add(&partition.job, "", Counter::Evicted, evicted);
            let mut serials = partition.serials.clone();
            partition.claimed.iter().for_each(|claimed| session.note_serials(&claimed.fences, &mut serials));
            let dead_letters = batch.rejected().filter(|_| session.tuning.on_rejection != OnRejection::OnlyCount).map(
                |(item, rejection)| {
                    let job = item.job.map_or(partition.job.as_str(), |job| engine.name_of(job));
                    DeadLetterHeader { position: item.position, job, rejection }
                },
            );
            acknowledgements.push(Acknowledgement {
                stream: &batch.stream,
                glob: self.globs[partition.source],
                session: partition.claimed.as_ref().map(|_| &session.id),
                through,
                job: &partition.job,
                serials,
                counts: tally.fields().collect(),
                dead_letters: dead_letters.collect(),
                max_dead_letters: session.tuning.max_dead_letters,
            });
        }
        let results = session.state.acknowledge(&acknowledgements)?;
        tallies
            .iter()
            .zip(&results)
            .filter(|(_, is_done)| **is_done)
            .for_each(|(tally, _)| tally.publish(&session.context.metrics));
        for ((batch, through), is_done) in batches.into_iter().zip(results) {
            let partition = self.partitions.get(&batch.stream);
            match &partition.claimed {
                _ if is_done => self.note_acknowledged(batch, through),
                Some(_) => return Err(self.session.superseded(&batch.stream)),
                None => claim_or_park(self.session, batch, self.globs[partition.source], partition)?,
            }
        }
        Ok(())
    }

    fn note_acknowledged(&mut self, batch: &StreamBatch, through: Position) {
        let partition = self.partitions.get(&batch.stream);
        partition.head = Some(through);
        if let Some(Claimed { fences, delivered }) = &mut partition.claimed {
            self.session.note_serials(fences, &mut partition.serials);
            fences.note_recorded();
            for delivered in delivered.values_mut() {
                delivered.through = delivered.through.filter(|last| *last > through);
                delivered.partly.retain(|entry, _| *entry > through);
            }
        }
        for (item, rejection) in batch.rejected() {
            tracing::debug!(stream = batch.stream, id = %item.position, step = rejection.step, "rejected: {}", rejection.reason);
        }
    }

    /// Returns how many dead letters this batch's will push out.
    fn evictions(&mut self, batch: &StreamBatch) -> Result<u64, PipelineError> {
        let added = batch.rejected().count() as u64;
        if self.session.tuning.on_rejection != OnRejection::KeepAndEvict || added == 0 {
            return Ok(0);
        }
        Ok((self.session.state.dead_letters().count(&batch.stream)? + added)
            .saturating_sub(self.session.tuning.max_dead_letters))
    }
}

/// Whether the pipeline may have written rows of the stream that the index lacks. It has had all of a collector's.
fn may_have_older_rows(session: &Session, stream: &str, serials: &Serials) -> bool {
    !serials.is_empty() && session.config.definition.pipeline.collector_of(stream).is_none()
}

/// Each stream of a batch has a fence of its own.
#[derive(Default)]
struct StreamFencing<'p> {
    streams: Vec<&'p mut Claimed>,
    /// By record.
    entries: Vec<Entry>,
    /// By stream, its last entry that has writes for the target at hand.
    last_written: Vec<Option<Position>>,
}

struct Entry {
    stream: usize,
    position: Position,
    /// Whether a snapshot gives its row again, which appends nothing.
    is_reread: bool,
}

impl Fencing for StreamFencing<'_> {
    fn is_repeat(&self, target: usize, record: usize) -> bool {
        let Entry { stream, position, .. } = self.entries[record];
        self.streams[stream]
            .delivered
            .get(&target)
            .is_some_and(|delivered| Some(position) <= delivered.through && !delivered.partly.contains_key(&position))
    }

    fn delivery(&mut self, target: &FencedWriter, record: usize, _: &[Write]) -> Delivery {
        let Entry { stream, position, is_reread } = self.entries[record];
        self.last_written[stream] = Some(position);
        let delivered = self.streams[stream].delivered.entry(target.index).or_default();
        match delivered.partly.remove(&position) {
            _ if is_reread => Delivery::Repeat,
            _ if Some(position) > delivered.through => Delivery::First,
            Some(applied) => Delivery::Partial(applied),
            None => Delivery::Repeat,
        }
    }

    fn fences(&mut self, target: &FencedWriter) -> Vec<&mut Fence> {
        let mut fences = Vec::new();
        for (claimed, last) in self.streams.iter_mut().zip(&mut self.last_written).filter(|(_, last)| last.is_some()) {
            let delivered = claimed.delivered.entry(target.index).or_default();
            delivered.through = delivered.through.max(last.take());
            if let Some(fence) = claimed.fences.0.get_mut(&target.index) {
                delivered.store_in(fence);
                fences.push(fence);
            }
        }
        fences
    }
}
