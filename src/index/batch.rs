//! Takes one batch through one target's index: reads what it needs, decides, and writes the index with the batch.

use foldhash::HashSet;

use redis::Cmd;

use super::changes::{Describer, RowChange};
use super::commands::{Commands, Steps};
use super::consequences::Consequences;
use super::entry::{Entry, Holder};
use super::layout::Role;
use super::overlap::Overlap;
use super::prefetch;
use super::reconcile::{Reconciler, Verdict};
use super::refresh::Cause;
use super::row::{IndexedTable, Record, TableTag};
use super::target::RowIndex;
use super::view::View;
use crate::engine::{Engine, Rejection, Write};
use crate::error::PipelineError;
use crate::record::Arena;
use crate::sink::{Extras, Fence, FencedWriter, Precondition, RecordWrite, Refusal};

/// Which other workers may write to the same target.
#[derive(Clone, Copy, Default)]
pub struct Concurrency {
    pub has_other_sources: bool,
    pub has_other_replicas: bool,
}

pub struct IndexBatch<'b, 'a> {
    index: &'b mut RowIndex,
    pub writer: &'b mut FencedWriter,
    arena: &'a Arena,
    changes: Vec<RowChange<'a>>,
    view: View<'a>,
    lock: Option<String>,
    steps: Steps,
    /// The keys that were found to exist, and that must not have gone by the time of the write.
    probes: Vec<&'a str>,
    /// Each record's writes, which may be for other targets too.
    pub writes: Vec<(usize, &'a [Write<'a>])>,
    pub refusals: Vec<Refusal>,
    pub consequences: Consequences,
}

impl<'b, 'a> IndexBatch<'b, 'a> {
    pub fn new(index: &'b mut RowIndex, writer: &'b mut FencedWriter, arena: &'a Arena) -> IndexBatch<'b, 'a> {
        let (changes, view, steps, probes, writes, refusals, consequences) = Default::default();
        IndexBatch { index, writer, arena, changes, view, lock: None, steps, probes, writes, refusals, consequences }
    }

    /// `is_repeat` tells whether the target has had a record before.
    pub fn plan(
        &mut self,
        records: &[Record<'_, 'a>],
        engine: &Engine,
        concurrency: Concurrency,
        is_repeat: impl Fn(usize) -> bool,
    ) -> Result<(), PipelineError> {
        let mut must_sync = concurrency.has_other_sources || concurrency.has_other_replicas;
        loop {
            self.describe(records, engine, &is_repeat);
            let (mut store, registry) = self.index.parts(self.writer.client());
            // Another worker's layouts can change what these rows must read.
            let is_due = std::mem::take(&mut must_sync) || !registry.unsaved.is_empty();
            if !is_due || store.sync_registry(registry)?.is_none() {
                break;
            }
        }
        let (changes, registry) = (std::mem::take(&mut self.changes), &self.index.registry);
        let read = changes.iter().filter(|change| !change.needs_no_read(registry));
        let read_rows: HashSet<_> = read
            .flat_map(|change| change.row.old_id.into_iter().chain([change.row.id]).map(|id| (change.tag, id)))
            .collect();
        let (read, plain): (Vec<&RowChange>, Vec<&RowChange>) = match read_rows.is_empty() {
            true => (Vec::new(), changes.iter().collect()),
            false => changes.iter().partition(|change| read_rows.contains(&(change.tag, change.row.id))),
        };
        self.writes.extend(plain.iter().map(|change| (change.record, change.writes)));
        if !read.is_empty() {
            self.prefetch(&read, concurrency)?;
            self.reconcile(&read, records)?;
        }
        self.writes.sort_by_key(|(record, _)| *record);
        let (is_atomic, index) = (self.is_atomic(), &*self.index);
        let (mut commands, mut entry) = (Commands::new(&index.keys, &index.registry, is_atomic), Entry::default());
        for change in plain.into_iter().filter(|change| !change.leaves_entry_alone()) {
            entry.epoch = change.row.table.epoch;
            entry.places.clear();
            entry.places.extend(change.claims.iter().map(|claim| claim.place));
            commands.put((change.tag, change.row.id), &entry);
        }
        for (row, state) in
            self.view.entries.iter().filter(|(row, state)| read_rows.contains(*row) || state.current != state.stored)
        {
            commands.update(*row, state);
        }
        (self.steps, self.changes) = (commands.finish(), changes);
        Ok(())
    }

    pub fn changes_index(&self) -> bool {
        !(self.steps.before.is_empty() && self.steps.after.is_empty())
    }

    /// Makes the writes, and adds to `refusals` and `consequences` what that shows.
    pub fn commit(
        &mut self,
        writes: &[RecordWrite],
        fences: &mut [&mut Fence],
        precondition: Precondition,
    ) -> Result<(), PipelineError> {
        let (Steps { before, after }, probes) = (std::mem::take(&mut self.steps), std::mem::take(&mut self.probes));
        let committed = if self.index.is_in_target() {
            self.writer.commit(
                writes,
                fences,
                &Extras { before, after, probes: &probes, precondition: Some(precondition) },
            )?
        } else {
            // No fence guards the index there, so nothing may wait between this check and its first step.
            precondition().and_then(|()| self.writer.check_fences(fences))?;
            self.send(before)?;
            let committed = self.writer.commit(writes, fences, &Extras { probes: &probes, ..Extras::default() })?;
            self.send(after).map(|()| committed)?
        };
        let mut reconciler = self.reconciler();
        committed.missing.into_iter().for_each(|probe| reconciler.restore(probes[probe]));
        self.forget(&committed.refusals)?;
        self.refusals.extend(committed.refusals);
        Ok(())
    }

    /// For after the write, in a pipeline with other sources.
    pub fn check_overlap(&mut self, writes: &[RecordWrite]) -> Result<(), PipelineError> {
        let (target_name, count) = (self.writer.name.clone(), self.consequences.refreshes.len());
        let (mut store, registry) = self.index.parts(self.writer.client());
        let Some(earlier) = &store.sync_registry(registry)? else { return Ok(()) };
        let overlap = Overlap { earlier, registry, target_name: &target_name };
        overlap.refresh_own(&self.changes, &mut self.consequences);
        // They must not be read before the other worker's batch has been written.
        if self.consequences.refreshes.len() > count && self.lock.is_none() {
            self.lock = Some(store.lock()?);
        }
        overlap.refresh_others(writes, &mut self.consequences);
        Ok(())
    }

    /// Returns whether another worker may have rows at the batch's keys.
    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Also for a batch that has failed, or written nothing.
    pub fn unlock(&mut self) -> Result<(), PipelineError> {
        self.lock.take().map_or(Ok(()), |token| self.index.parts(self.writer.client()).0.unlock(&token))
    }

    fn is_atomic(&self) -> bool {
        self.index.is_in_target() && !self.index.keys.is_on_cluster
    }

    fn send(&mut self, steps: Vec<Vec<Cmd>>) -> Result<(), PipelineError> {
        steps.into_iter().try_for_each(|step| self.index.parts(self.writer.client()).0.send(step))
    }

    fn describe(&mut self, records: &[Record<'_, 'a>], engine: &Engine, is_repeat: &impl Fn(usize) -> bool) {
        let (target, mut last): (_, Option<(&IndexedTable, Option<TableTag>)>) = (self.writer.index, None);
        (self.changes, self.writes, self.refusals) =
            (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()), Vec::new());
        for (number, Record { outcome, row }) in records.iter().enumerate() {
            let tag = row.and_then(|row| {
                let (table, known) = (row.table, last.filter(|(table, _)| std::ptr::eq(*table, row.table)));
                let find = || match table.retired_as {
                    Some((own, tag)) => (own == target && self.index.registry.tables.contains_key(&tag)).then_some(tag),
                    None => table
                        .uses(target)
                        .then(|| self.index.tag_of(table).unwrap_or_else(|| self.index.register(table, engine))),
                };
                last.insert((table, known.map_or_else(find, |(_, tag)| tag))).1
            });
            match (tag.zip(*row), &**outcome) {
                (Some((tag, row)), _) => {
                    let change = Describer { registry: &mut self.index.registry, target, arena: self.arena }
                        .describe(number, tag, row, outcome);
                    self.changes.push(RowChange { is_repeat: is_repeat(number), ..change });
                }
                (None, Ok(processed))
                    if processed.unplaced.is_some() && row.is_none_or(|row| row.table.first_target().is_none()) =>
                {
                    self.refusals.extend(
                        processed.unplaced.clone().map(|rejection| Refusal { record: number, rejection: *rejection }),
                    );
                }
                (None, Ok(processed)) => self.writes.push((number, processed.writes)),
                (None, Err(_)) => {}
            }
        }
    }

    fn prefetch(&mut self, changes: &[&RowChange<'a>], concurrency: Concurrency) -> Result<(), PipelineError> {
        let (target, view, arena) = (self.writer.index, &mut self.view, self.arena);
        let (mut store, registry) = self.index.parts(self.writer.client());
        let rows = changes
            .iter()
            .flat_map(|change| change.row.old_id.into_iter().chain([change.row.id]).map(|id| (change.tag, id)));
        store.load_entries(rows, view, registry, arena)?;
        let wanted = prefetch::find_keys(changes, target, view, registry);
        let own = &registry.tables[&changes[0].tag];
        let is_another_workers = |id: &u32| {
            registry.table_of(*id).is_some_and(|other| {
                other.source != own.source || concurrency.has_other_replicas && other.stream != own.stream
            })
        };
        // A row may have looked up a key just before another worker changed it, and found no one to tell.
        let mut has_foreign_reads = false;
        for (change, claim) in changes
            .iter()
            .flat_map(|change| change.claims.iter().map(move |claim| (change, claim)))
            .filter(|(_, claim)| claim.write.is_none())
        {
            let is_new =
                view.entry((change.tag, change.row.id)).is_none_or(|entry| !entry.places.contains(&claim.place));
            if is_new
                && concurrency.has_other_sources
                && registry
                    .neighbors(claim.place.layout)
                    .iter()
                    .any(|id| registry.layout(*id).role.writes() && is_another_workers(id))
            {
                self.consequences.refresh(&registry.tables[&change.tag], change.row.id, Cause::Refresh(0));
                has_foreign_reads = true;
            }
        }
        if has_foreign_reads || view.keys.values().flat_map(|key| &key.layouts).any(is_another_workers) {
            self.lock = Some(store.lock()?);
        }
        prefetch::load_holders(&mut store, &wanted, view, registry, arena)?;
        let keys = prefetch::partly_written(changes, view, registry);
        let found: Vec<bool> =
            if keys.is_empty() { Vec::new() } else { self.writer.client().query_all(keys.iter().map(Cmd::exists))? };
        for (key, exists) in keys.into_iter().zip(found) {
            view.keys.entry(key).or_default().exists = Some(exists);
            self.probes.extend(exists.then_some(key));
        }
        Ok(())
    }

    fn reconciler(&mut self) -> Reconciler<'_, 'a> {
        let IndexBatch { index, writer, view, consequences, arena, .. } = self;
        index.clock = index.clock.max(jiff::Timestamp::now().as_microsecond().unsigned_abs());
        let (registry, clock, changed) = (&index.registry, &mut index.clock, Default::default());
        Reconciler {
            registry,
            view,
            consequences,
            target: writer.index,
            target_name: &writer.name,
            clock,
            changed,
            arena,
        }
    }

    fn reconcile(&mut self, changes: &[&RowChange<'a>], records: &[Record<'_, 'a>]) -> Result<(), PipelineError> {
        let mut reconciler = self.reconciler();
        let verdicts: Vec<_> = changes.iter().map(|change| reconciler.reconcile(change)).collect();
        reconciler.refresh_dependents();
        for (change, verdict) in changes.iter().zip(verdicts) {
            let rejection = match verdict {
                Verdict::Write(writes) => {
                    self.writes.push((change.record, writes));
                    continue;
                }
                Verdict::Unplaced => {
                    records[change.record].outcome.iter().find_map(|processed| processed.unplaced.as_deref().cloned())
                }
                Verdict::Conflict { write, holder } => Some(self.wait_for_key(change, write, holder)),
            };
            // None of its outputs is written to this target.
            let steps = change
                .writes
                .iter()
                .filter(|write| write.target == self.writer.index)
                .map(|write| write.step.to_owned());
            let others = steps.filter_map(|step| Some(Rejection { step, ..rejection.clone()? }));
            self.refusals.extend(
                rejection
                    .clone()
                    .into_iter()
                    .chain(others)
                    .map(|rejection| Refusal { record: change.record, rejection }),
            );
        }
        let (mut store, registry) = self.index.parts(self.writer.client());
        store.save_registry(registry)
    }

    /// Has a row read again once the default key that it cannot have is free, and returns its rejection.
    fn wait_for_key(&mut self, change: &RowChange<'a>, write: &Write<'a>, holder: Holder) -> Rejection {
        let (row, table, registry) = ((change.tag, change.row.id), change.row.table, &mut self.index.registry);
        if table.is_readable() {
            let waiting = Describer { registry, target: write.target, arena: self.arena }.dependency(
                change.tag,
                write.key,
                Role::Waits,
            );
            let mut entry = Entry { epoch: table.epoch, ..self.view.entry(row).cloned().unwrap_or_default() };
            entry.places.extend((!entry.places.contains(&waiting)).then_some(waiting));
            self.view.set_entry(row, Some(entry));
            if self.view.keys.get(write.key).is_some_and(|key| key.exists == Some(false)) {
                self.consequences.refresh(&registry.tables[&change.tag], change.row.id, Cause::Refresh(0));
            }
        }
        let other = &registry.tables[&registry.layout(holder.place.layout).table];
        let name = |id, columns| super::row::split_id(id, columns).join(", ");
        let (own_id, other_id) = (name(change.row.id, table.id_columns), name(holder.id, other.id_columns));
        let origin = |source: &str, stream: &str| {
            if other.label == table.label { format!(" in {source}{stream}") } else { String::new() }
        };
        let (theirs, own) = (
            other.label.clone() + &origin(&other.source, &other.stream),
            table.label.clone() + &origin(&table.source, &table.stream),
        );
        let message = format!(
            "the key {} belongs to the row ({other_id}) of {theirs}, so the row ({own_id}) of {own} cannot have it; \
             give the output a `key` that tells them apart",
            write.key
        );
        Rejection::new(write.step, message)
    }

    /// Takes the new places of refused writes out of the index again, since what is there is someone else's.
    fn forget(&mut self, refusals: &[Refusal]) -> Result<(), PipelineError> {
        let (mut view, mut refused) = (View::default(), Vec::new());
        for Refusal { record, rejection } in refusals {
            let Ok(index) = self.changes.binary_search_by_key(record, |change| change.record) else { continue };
            let (change, row) = (&self.changes[index], (self.changes[index].tag, self.changes[index].row.id));
            let stored = self.view.entries.get(&row).and_then(|state| state.stored.as_ref());
            let claims =
                change.claims.iter().filter(|claim| claim.write.is_some_and(|write| write.step == rejection.step));
            refused.extend(
                claims
                    .filter(|claim| stored.is_none_or(|entry| !entry.places.iter().any(|old| old.is_at(&claim.place))))
                    .map(|claim| (row, claim.place)),
            );
        }
        let (mut store, registry) = self.index.parts(self.writer.client());
        store.load_entries(refused.iter().map(|(row, _)| *row), &mut view, registry, self.arena)?;
        for (row, place) in refused {
            let mut entry = view.entry(row).cloned().unwrap_or_default();
            entry.places.retain(|other| !other.is_at(&place));
            view.set_entry(row, Some(entry));
        }
        let mut commands = Commands::new(store.keys, registry, true);
        view.entries.iter().for_each(|(row, state)| commands.update(*row, state));
        commands.finish().after.into_iter().try_for_each(|step| store.send(step))
    }
}
