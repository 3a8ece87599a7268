//! Takes a database's rows to the targets, and only then saves the checkpoint past them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::cascades::CascadeEffects;
use super::checkpointer::{AppendedRows, Checkpointer};
use super::followed::{FollowedTable, Tables, row_id};
use super::indexing::{Staleness, note_stale};
use super::outcomes::{OutcomeRecorder, Row};
use crate::engine::{Action, Engine, Outcome, Processed, Write};
use crate::error::PipelineError;
use crate::index::{Cause, Coverage, IndexedRow, IndexedTable, KeyRows, Record, Refresh, Work};
use crate::pipeline::batch::{Delivery, Fencing};
use crate::pipeline::session::Fences;
use crate::record::{Arena, encode};
use crate::sink::{Fence, FencedWriter};
use crate::source::database::{Captured, ReaderId};
use crate::state::{Transaction, WrittenPlace};
use crate::tables::checkpoint::SavedTables;

/// One batch, from the log or from a table.
pub(super) struct RowBatch<'b, 'c> {
    pub checkpointer: &'b mut Checkpointer<'c>,
    /// What is saved with the checkpoint.
    pub transaction: Transaction,
    tables: &'b Tables,
    written_places: Vec<u8>,
    recorder: OutcomeRecorder,
    /// By target.
    appended: BTreeMap<usize, AppendedRows>,
    refreshes: Vec<String>,
    /// They are followed with the checkpoint.
    pub cascades: CascadeEffects,
}

fn is_append(write: &Write) -> bool {
    matches!(write.action, Action::Append { .. })
}

fn is_same_change(row: &Row, next: Option<&Row>) -> bool {
    *row.cause == Cause::Change
        && next.is_some_and(|next| next.captured.change.position == row.captured.change.position)
}

impl<'b, 'c> RowBatch<'b, 'c> {
    pub fn new(checkpointer: &'b mut Checkpointer<'c>, tables: &'b Tables) -> RowBatch<'b, 'c> {
        let (transaction, (written_places, recorder, appended, refreshes, cascades)) =
            (checkpointer.transaction(), Default::default());
        RowBatch { checkpointer, transaction, tables, written_places, recorder, appended, refreshes, cascades }
    }

    /// `causes` has one for each row, or one for all.
    pub fn write(&mut self, all: &[Captured], causes: &[Cause]) -> Result<(), PipelineError> {
        self.write_transformed(all, causes, None)
    }

    /// `ready` has what [`transform_ahead`](super::ahead::transform_ahead) gave for just these rows.
    pub fn write_transformed(
        &mut self,
        all: &[Captured],
        causes: &[Cause],
        mut ready: Option<Vec<Outcome>>,
    ) -> Result<(), PipelineError> {
        let (tables, mut done) = (self.tables, 0);
        while done < all.len() {
            let arena = Arena::new();
            let (shown, causes) = (show_to_jobs(&all[done..], tables, &arena), causes.iter().cycle().skip(done));
            let mut rows = Vec::with_capacity(shown.len());
            rows.extend(shown.iter().zip(causes).map_while(|(captured, cause)| {
                Some(Row { captured, cause, table: tables.followed.get(&captured.reader)? })
            }));
            let ready = ready.take().filter(|ready| matches!(shown, Cow::Borrowed(_)) && ready.len() == rows.len());
            let indexed = self.indexed_tables(&rows);
            let mut outcomes = self.transform(&rows, ready.unwrap_or_default(), &tables.engine, &arena)?;
            let rows = &rows[..outcomes.len()];
            self.send(rows, &indexed, &mut outcomes, &arena)?;
            self.append_replayed(rows, &mut outcomes, &arena)?;
            for row in
                rows.iter().zip(&outcomes).filter(|(row, outcome)| row.must_be_reread(outcome)).map(|(row, _)| row)
            {
                self.queue(row.table.refresh_of(&row_id(&row.table.tracked, &row.captured.id), Cause::Refresh(0)));
            }
            self.recorder.record(rows, &outcomes, self.checkpointer, &mut self.transaction)?;
            done += outcomes.len().max(1);
        }
        Ok(())
    }

    /// For writes that belong to no row.
    pub fn write_plain<'a>(&mut self, outcomes: &mut [Outcome<'a>], arena: &'a Arena) -> Result<(), PipelineError> {
        let mut records: Vec<_> = outcomes.iter_mut().map(|outcome| Record { outcome, row: None }).collect();
        let Checkpointer { session, fences, .. } = &mut *self.checkpointer;
        session
            .write(
                &self.tables.engine,
                &mut records,
                &mut PlainFencing { fences, written_places: &mut self.written_places },
                arena,
            )
            .map(drop)
    }

    /// It is queued with the checkpoint.
    pub fn queue(&mut self, refresh: Refresh) {
        self.refreshes.push(refresh.to_text());
    }

    fn follow_cascades(&mut self) {
        let (tables, effects) = (self.tables, std::mem::take(&mut self.cascades));
        for parent in &effects.parents {
            if let Some(target) = tables.followed[&parent.child].indexed.first_target() {
                let (target, key) = (tables.engine.settings.targets[target].clone(), parent.key.clone());
                self.queue(Refresh {
                    work: Work::Key { target, key, rows: KeyRows::Dependents, after: String::new() },
                    cause: Cause::Refresh(0),
                });
            }
        }
        effects.whole_tables.iter().for_each(|id| self.reread(&tables.followed[id]));
    }

    /// For when some rows have changed, and it is not known which.
    pub fn reread(&mut self, table: &FollowedTable) {
        match table.is_automatic {
            _ if table.indexed.first_target().is_none() => {}
            true => self.checkpointer.checkpoint.tables.edit_or_add(&table.name).request_again(),
            false => {
                note_stale(self.checkpointer, &mut self.transaction, &table.name, &table.indexed.job, Staleness::Missed)
            }
        }
    }

    /// The same, for when its join indexes cannot be relied on either.
    pub fn reread_with_includes(&mut self, table: &FollowedTable) {
        self.checkpointer.checkpoint.tables.edit_or_add(&table.name).reload_join_indexes();
        self.reread(table);
    }

    pub fn commit(self) -> Result<&'b mut Checkpointer<'c>, PipelineError> {
        let checkpointer = self.defer_commit()?;
        checkpointer.session.state.await_deferred().map(|()| checkpointer)
    }

    /// See [`Checkpointer::defer_commit`].
    pub fn defer_commit(mut self) -> Result<&'b mut Checkpointer<'c>, PipelineError> {
        self.follow_cascades();
        self.transaction.add_written_places(self.checkpointer.source, &self.written_places);
        self.transaction.queue_refreshes(self.checkpointer.source, &self.refreshes);
        self.checkpointer.fences.0.values_mut().for_each(|fence| fence.note.clear());
        self.checkpointer.defer_commit(self.transaction)?;
        if !self.refreshes.is_empty() {
            self.checkpointer.session.note_queued();
            self.checkpointer.session.pending.note_queued(self.refreshes.into_iter());
        }
        Ok(self.checkpointer)
    }

    /// Returns the outcomes of the first rows. `outcomes` has those of all, or of none.
    fn transform<'a>(
        &mut self,
        rows: &[Row<'_, 'a>],
        mut outcomes: Vec<Outcome<'a>>,
        engine: &'a Engine,
        arena: &'a Arena,
    ) -> Result<Vec<Outcome<'a>>, PipelineError> {
        let Checkpointer { session, checkpoint, .. } = &mut *self.checkpointer;
        // The fence has one position for a change, so all of its table's jobs must have it in the same write.
        while outcomes.is_empty() || is_same_change(&rows[outcomes.len() - 1], rows.get(outcomes.len())) {
            let rest = &rows[outcomes.len()..];
            let count = outcomes.last().map_or(rest.len(), |_| 1);
            let next = session.processor.transform_rows(
                engine,
                rest[..count].iter().map(|row| (row.table.job, row.captured)),
                arena,
            )?;
            match next.len() {
                0 => break,
                _ if outcomes.is_empty() => outcomes = next,
                _ => outcomes.extend(next),
            }
        }
        for run in rows[..outcomes.len()].chunk_by(|a, b| a.captured.reader == b.captured.reader) {
            engine
                .misspelt_parents(&run[0].captured.change)
                .into_iter()
                .for_each(|(job, warning)| session.context.warn(engine.name_of(job), warning));
        }
        for (row, outcome) in rows
            .iter()
            .zip(&mut outcomes)
            .filter(|(row, _)| *row.cause != Cause::Change && !row.table.needs.streams.is_empty())
        {
            let Ok(processed) = outcome else { continue };
            let is_kept = |write: &&Write| !is_append(write) || row.may_append(write, &checkpoint.tables, engine);
            processed.writes =
                arena.alloc_slice_copy(&processed.writes.iter().filter(is_kept).copied().collect::<Vec<_>>());
        }
        Ok(outcomes)
    }

    fn indexed_tables(&self, rows: &[Row]) -> BTreeMap<ReaderId, IndexedTable> {
        let (Checkpointer { session, checkpoint, .. }, mut indexed) = (&*self.checkpointer, BTreeMap::new());
        for table in rows.chunk_by(|a, b| a.captured.reader == b.captured.reader).map(|run| run[0].table) {
            indexed.entry(table.tracked.reader).or_insert_with(|| {
                let saved = &checkpoint.tables[&table.name];
                let is_lossy = session
                    .processor
                    .indexes()
                    .any(|(target, index)| index.may_have_lost_entries() && table.indexed.uses(target));
                let coverage = if is_lossy { Coverage::Written } else { saved.coverage };
                IndexedTable {
                    coverage,
                    epoch: saved.epoch,
                    is_up_to_date: saved.is_up_to_date() && !is_lossy,
                    ..table.indexed.clone()
                }
            });
        }
        indexed
    }

    fn send<'a>(
        &mut self,
        rows: &[Row<'a, 'a>],
        indexed: &'a BTreeMap<ReaderId, IndexedTable>,
        outcomes: &mut [Outcome<'a>],
        arena: &'a Arena,
    ) -> Result<(), PipelineError> {
        let (Checkpointer { session, checkpoint, fences, source, .. }, engine) =
            (&mut *self.checkpointer, &*self.tables.engine);
        let record = |(row, outcome): (&Row<'a, 'a>, _)| {
            let Row { captured, table, cause } = *row;
            let id_of = |id| match row_id(&table.tracked, id) {
                Cow::Borrowed(id) => id,
                Cow::Owned(id) => &*arena.alloc_str(&id),
            };
            let parents = table.parent_keys(captured).map(|key| &*arena.alloc_str(&key)).collect::<Vec<_>>();
            let (id, old_id, parents) =
                (id_of(&captured.id), captured.old_id.as_ref().map(id_of), &*arena.alloc_slice_copy(&parents));
            Record {
                outcome,
                row: Some(IndexedRow {
                    table: &indexed[&captured.reader],
                    id,
                    old_id,
                    op: captured.change.op,
                    cause,
                    parents,
                }),
            }
        };
        let mut records: Vec<_> = rows.iter().zip(outcomes).map(record).collect();
        let (saved, appended, written_places) = (&mut checkpoint.tables, &mut self.appended, &mut self.written_places);
        let written = session.write(
            engine,
            &mut records,
            &mut RowFencing { rows, fences, saved, appended, written_places },
            arena,
        )?;
        let own = written.refreshes.iter().filter(|(name, _)| name == source);
        session.pending.note_queued(own.map(|(_, refresh)| refresh.to_text()));
        for captured in written.replacements.into_iter().map(|record| rows[record].captured) {
            self.cascades.add_vanished(captured.reader, &captured.id, self.tables);
        }
        Ok(())
    }

    /// The appends of a replay were only tried out at first, so that a record that fails again adds nothing to a stream.
    fn append_replayed<'a>(
        &mut self,
        rows: &[Row],
        outcomes: &mut [Outcome<'a>],
        arena: &'a Arena,
    ) -> Result<(), PipelineError> {
        let replayed = || {
            rows.iter()
                .enumerate()
                .filter(|(_, row)| matches!(row.cause, Cause::Replay(_)) && !row.table.needs.streams.is_empty())
        };
        let appends_of = |(index, _): (usize, _)| {
            let writes: Vec<_> =
                outcomes[index].iter().flat_map(|processed| processed.writes).copied().filter(is_append).collect();
            Ok(Processed { writes: arena.alloc_slice_copy(&writes), ..Processed::default() })
        };
        let mut appends: Vec<_> = replayed().map(appends_of).collect();
        if !appends.is_empty() {
            self.write_plain(&mut appends, arena)?;
        }
        replayed()
            .zip(appends)
            .filter(|(_, appended)| appended.is_err())
            .for_each(|((index, _), refused)| outcomes[index] = refused);
        Ok(())
    }
}

/// For writes that are no changes of the log and no rows of a backfill.
pub(super) struct PlainFencing<'f> {
    pub fences: &'f mut Fences,
    pub written_places: &'f mut Vec<u8>,
}

impl Fencing for PlainFencing<'_> {
    fn is_repeat(&self, _: usize, _: usize) -> bool {
        false
    }

    fn delivery(&mut self, target: &FencedWriter, _: usize, writes: &[Write]) -> Delivery {
        note_places(target, "", writes, self.written_places);
        Delivery::First
    }

    fn fences(&mut self, target: &FencedWriter) -> Vec<&mut Fence> {
        self.fences.0.get_mut(&target.index).into_iter().collect()
    }
}

/// All tables of a database share one fence in each target.
struct RowFencing<'f, 'r, 'a> {
    rows: &'f [Row<'r, 'a>],
    fences: &'f mut Fences,
    saved: &'f mut SavedTables,
    appended: &'f mut BTreeMap<usize, AppendedRows>,
    written_places: &'f mut Vec<u8>,
}

impl Fencing for RowFencing<'_, '_, '_> {
    fn is_repeat(&self, target: usize, record: usize) -> bool {
        let row = self.rows[record];
        *row.cause == Cause::Change
            && Some(row.captured.change.position) <= self.fences.0.get(&target).and_then(|fence| fence.position)
    }

    fn delivery(&mut self, target: &FencedWriter, record: usize, writes: &[Write]) -> Delivery {
        let Row { captured, table, cause } = self.rows[record];
        note_places(target, &table.indexed.job, writes, self.written_places);
        let is_repeat = match cause {
            _ if !writes.iter().any(|write| write.target == target.index && is_append(write)) => false,
            Cause::Replay(_) => true,
            // A chunk has no position, so the rows that it appends are named in the fence.
            Cause::Backfill => {
                let row = xxh3_64(encode::json(captured.change.key.or(captured.change.after).into()).as_bytes());
                let pass = self.saved.edit(&table.name).and_then(|saved| saved.state.pass_mut());
                let is_repeat = pass.is_some_and(|pass| pass.take_repeat(&target.name, row));
                let appended = self.appended.entry(target.index).or_default();
                appended.table.clone_from(&table.name);
                appended.rows.extend((!is_repeat).then_some(row));
                is_repeat
            }
            // Nor has a document. One that has changed since the crash is no repeat.
            _ if cause.is_deferred_change() => {
                let document = xxh3_64(encode::json(captured.change.after.into()).as_bytes());
                let is_repeat = self.saved.edit_or_add(&table.name).take_appended_document(&target.name, document);
                let appended = self.appended.entry(target.index).or_default();
                (appended.table, appended.are_documents) = (table.name.clone(), true);
                appended.rows.extend((!is_repeat).then_some(document));
                is_repeat
            }
            _ => self.is_repeat(target.index, record),
        };
        if is_repeat { Delivery::Repeat } else { Delivery::First }
    }

    fn fences(&mut self, target: &FencedWriter) -> Vec<&mut Fence> {
        let Some(fence) = self.fences.0.get_mut(&target.index) else { return Vec::new() };
        fence.position = self.rows.iter().map(|row| row.captured.change.position).max().max(fence.position);
        if let Some(appended) = self.appended.get(&target.index).filter(|appended| !appended.rows.is_empty()) {
            fence.note = serde_json::json!(appended).to_string();
        }
        vec![fence]
    }
}

fn note_places(target: &FencedWriter, job: &str, writes: &[Write], written_places: &mut Vec<u8>) {
    for write in writes.iter().filter(|write| write.target == target.index) {
        WrittenPlace::new(&target.name, write.key, write.part(), (job, write.step)).push_to(written_places);
    }
}

/// Gives the rows the column names that their jobs use.
fn show_to_jobs<'r, 'a>(rows: &'r [Captured<'a>], tables: &Tables, arena: &'a Arena) -> Cow<'r, [Captured<'a>]> {
    let view_of =
        |row: &Captured| tables.followed.get(&row.reader).map(|table| &table.view).filter(|view| !view.is_plain());
    if rows.chunk_by(|a, b| a.reader == b.reader).all(|run| view_of(&run[0]).is_none()) {
        return rows.into();
    }
    rows.iter().map(|row| view_of(row).map_or_else(|| row.clone(), |view| view.show(row.clone(), arena))).collect()
}
