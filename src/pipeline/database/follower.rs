//! Writes the log batch by batch.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::ahead::{transform_ahead, while_writing};
use super::cascades::CascadeEffects;
use super::checkpointer::Checkpointer;
use super::fill::ValueFiller;
use super::followed::{FollowedTable, Tables};
use super::held::Held;
use super::indexing::{Staleness, note_stale, warn_of_streams};
use super::invalidator;
use super::rows::RowBatch;
use crate::backfill::Scope;
use crate::engine::Outcome;
use crate::error::{PipelineError, Reason};
use crate::index::Cause;
use crate::pipeline::context::WorkerContext;
use crate::record::{Arena, same_but_for_case};
use crate::source::database::{
    Captured, Database, Discontinuity, Log, LogBatch, Rename, SchemaChange, TableId, Wanted,
};
use crate::tables::saved::SavedTable;

/// How long one poll works on a backlog, or on a backfill.
pub(super) const BACKLOG_TURN: Duration = Duration::from_millis(250);
/// A smaller batch is not worth a second thread.
const LEAST_ROWS: usize = 128;

/// After this long the session ends, and the next one starts from the catalog.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(3);

/// What outlasts one poll.
#[derive(Default)]
pub(super) struct LogProgress {
    /// When the oldest change that is waiting was committed, in milliseconds since 1970.
    pub behind_since: Option<u64>,
    filler: ValueFiller,
}

/// What the log has told of the tables themselves.
#[derive(Default)]
pub(super) struct CatalogNews {
    /// The transaction that may have changed the catalog.
    pub transaction: Option<u64>,
    /// Tables whose saved renames and drops have changed.
    pub altered: BTreeSet<TableId>,
    pub has_renamed_table: bool,
}

/// One poll of the log.
pub(super) struct LogFollower<'f, 'c> {
    pub tables: &'f Tables,
    pub checkpointer: &'f mut Checkpointer<'c>,
    /// The rows that a backfill and the refresh queue have read, and not written yet.
    pub held: [&'f mut Option<Held>; 2],
    /// Whether a backfill needs its turn after each batch.
    pub is_backfilling: bool,
    pub progress: &'f mut LogProgress,
}

/// With the outcomes of its rows, if it was transformed ahead.
type ReadBatch<'a> = (LogBatch<'a>, Option<Vec<Outcome<'a>>>);

impl<'f> LogFollower<'f, '_> {
    /// Reads a batch from the log and writes it, and in a backlog some more.
    pub fn poll(
        &mut self,
        log: &mut dyn Log,
        wait: Duration,
        [even, odd]: &mut [Arena; 2],
    ) -> Result<CatalogNews, PipelineError> {
        even.reset();
        let mut batch = (read(log, self.tables, self.limits(), wait, even)?, None);
        let until = Instant::now() + BACKLOG_TURN;
        loop {
            let next = match self.write_and_read_on(log, batch, odd, until)? {
                ControlFlow::Continue(next) => next,
                ControlFlow::Break(news) => return Ok(news),
            };
            batch = match self.write_and_read_on(log, next, even, until)? {
                ControlFlow::Continue(next) => next,
                ControlFlow::Break(news) => return Ok(news),
            };
        }
    }

    /// The most changes and bytes of a batch.
    fn limits(&self) -> (usize, usize) {
        (self.checkpointer.session.batch_size(), self.checkpointer.session.batch_bytes())
    }

    /// In a backlog, another thread decodes and transforms the next batch meanwhile, unless something else needs the log.
    fn write_and_read_on<'n>(
        &mut self,
        log: &mut dyn Log,
        (batch, outcomes): ReadBatch,
        next: &'n mut Arena,
        until: Instant,
    ) -> Result<ControlFlow<CatalogNews, ReadBatch<'n>>, PipelineError>
    where
        'f: 'n,
    {
        // Nothing is saved before the batch has been written.
        log.record(&mut self.checkpointer.checkpoint.log);
        let (tables, limits @ (batch_size, _)) = (self.tables, self.limits());
        let reads_on = batch.change_count() >= LEAST_ROWS.min(batch_size)
            && batch.behind_since.is_some()
            && batch.catalog_change.is_none()
            && batch.schema_changes.is_empty()
            && batch.truncates.is_empty()
            && batch.discontinuities.is_empty()
            && Instant::now() < until
            && !self.is_backfilling
            && (outcomes.is_some() || !batch.rows.iter().any(Captured::lacks_values));
        if !reads_on {
            return self.write((batch, outcomes), Some(log)).map(ControlFlow::Break);
        }
        next.reset();
        let read_next = move |is_writing: &dyn Fn() -> bool| {
            // Moved into the closure's body, so that the batch can borrow it for longer than the call.
            let moved = next;
            let arena = &*moved;
            let batch = read(log, tables, limits, Duration::ZERO, arena)?;
            let outcomes = is_writing().then(|| transform_ahead(&batch.rows, tables, &tables.engine, arena));
            Ok((batch, outcomes.flatten()))
        };
        let (written, read) = while_writing(|| self.write((batch, outcomes), None), read_next);
        written.and(read).map(ControlFlow::Continue)
    }

    /// `log` is needed only for a batch that lacks values.
    fn write(
        &mut self,
        (mut batch, outcomes): ReadBatch,
        log: Option<&mut dyn Log>,
    ) -> Result<CatalogNews, PipelineError> {
        let (started, mut news) =
            (Instant::now(), CatalogNews { transaction: batch.catalog_change, ..CatalogNews::default() });
        self.progress.behind_since = batch.behind_since;
        let effects = CascadeEffects::of(&batch.cascades, self.tables, &self.checkpointer.checkpoint.tables);
        for held in &mut self.held {
            held.take_if(|held| !held.note_changes(&batch));
        }
        // After a restart the log gives some changes again, which matter to a chunk but have been written.
        let done = self.checkpointer.checkpoint.log.position();
        batch.rows.retain(|row| row.change.position > done);
        batch.truncates.retain(|truncate| truncate.position > done);
        batch.invalidations.retain(|change| change.position > done);
        let last = batch
            .rows
            .last()
            .map(|row| row.change.position)
            .max(batch.truncates.last().map(|truncate| truncate.position))
            .max(batch.invalidations.iter().map(|change| change.position).max());
        let has_news =
            !(batch.discontinuities.is_empty() && batch.schema_changes.is_empty() && batch.cascades.is_empty());
        let Some(last) = last.or(has_news.then_some(done)) else {
            return Ok(news);
        };
        let (tables, context) = (self.tables, self.checkpointer.session.context);
        let mut rows = RowBatch::new(self.checkpointer, tables);
        rows.cascades = effects;
        match log.filter(|_| outcomes.is_none()) {
            Some(log) => self.progress.filler.write(&batch, log, tables, &mut rows)?,
            None => rows.write_transformed(&batch.rows, &[Cause::Change], outcomes)?,
        }
        self.held.iter_mut().flat_map(|held| held.iter_mut()).for_each(|held| held.note_cascades(&rows.cascades));
        invalidator::queue_documents(&batch.invalidations, tables, &mut rows)?;
        for truncate in &batch.truncates {
            for table in affected_by(truncate.table, tables) {
                note_stale(
                    rows.checkpointer,
                    &mut rows.transaction,
                    &table.name,
                    tables.job_name(table),
                    Staleness::Truncated,
                );
                let saved = rows.checkpointer.checkpoint.tables.edit_or_add(&table.name);
                saved.reload_join_indexes();
                if table.is_automatic {
                    saved.request_again();
                }
                // The table has new files, and is not read until the catalog has shown them.
                news.transaction =
                    news.transaction.or(Some(truncate.transaction).filter(|_| !table.tracked.includes.is_empty()));
            }
        }
        batch.schema_changes.iter().for_each(|change| note_schema_change(change, &mut rows, &mut news));
        for (id, what) in &batch.discontinuities {
            affected_by(*id, tables)
                .for_each(|table| note_discontinuity(table, *id, what, tables, &mut rows, &mut news));
        }
        rows.checkpointer.checkpoint.log.position = (last.offset, last.sequence);
        if has_news { rows.commit() } else { rows.defer_commit() }?;
        context.metrics.time_batch(started.elapsed());
        Ok(news)
    }
}

fn read<'a>(
    log: &mut dyn Log,
    tables: &Tables,
    (batch_size, batch_bytes): (usize, usize),
    wait: Duration,
    arena: &'a Arena,
) -> Result<LogBatch<'a>, PipelineError> {
    log.read(
        &Wanted {
            readers: &|table| tables.readers(table),
            batch_size,
            batch_bytes,
            max_event_bytes: tables.engine.settings.max_event_bytes(),
        },
        wait,
        arena,
    )
}

/// Returns the jobs that select a table, and those that include it.
fn affected_by(table: TableId, tables: &Tables) -> impl Iterator<Item = &FollowedTable> {
    tables.jobs_on(table).chain(tables.includes_of(table).map(|(owner, _)| owner))
}

fn note_renames(saved: &mut SavedTable, renamed: &[Rename], drops_any: bool) {
    // A statement may spell a name in another case than the catalog does.
    let catalog_name = |name: &String| {
        let mut names =
            saved.renames.iter().map(|rename| &rename.to).chain(saved.columns.iter().map(|column| &column.name));
        let is_new_name = |other: &String| renamed.iter().any(|rename| rename.to == *other && rename.from != *other);
        names.find(|other| same_but_for_case(other, name) && !is_new_name(other)).unwrap_or(name).clone()
    };
    let renamed: Vec<_> =
        renamed.iter().map(|one| Rename { from: catalog_name(&one.from), to: one.to.clone() }).collect();
    saved.renames.record(&renamed);
    saved.has_dropped_column |= drops_any;
}

fn note_schema_change(change: &SchemaChange, batch: &mut RowBatch, news: &mut CatalogNews) {
    let Checkpointer { checkpoint, source, .. } = batch.checkpointer;
    match change {
        SchemaChange::Columns { table, renamed, drops_any } => {
            let reads_it = |saved: &SavedTable| {
                saved.oid == table.id || saved.includes.values().any(|one| one.table.oid == table.id)
            };
            for saved in checkpoint.tables.edit_where(|_, saved| reads_it(saved)) {
                let included = saved.includes.values_mut().map(|one| &mut one.table).filter(|one| one.oid == table.id);
                included.for_each(|included| note_renames(included, renamed, *drops_any));
                if saved.oid == table.id {
                    note_renames(saved, renamed, *drops_any);
                }
                news.altered.insert(table.id);
            }
        }
        SchemaChange::TableRenamed { from, to } => {
            checkpoint.dedicated.iter_mut().for_each(|dedicated| dedicated.note_rename(from, to));
            checkpoint.record_dedicated(source, &mut batch.transaction);
            news.has_renamed_table = true;
        }
    }
}

/// `id` is that of the table itself, or of one that it includes.
fn note_discontinuity(
    table: &FollowedTable,
    id: TableId,
    what: &Discontinuity,
    tables: &Tables,
    batch: &mut RowBatch,
    news: &mut CatalogNews,
) {
    let checkpoint = &mut batch.checkpointer.checkpoint;
    let saved = checkpoint.tables.edit_or_add(&table.name);
    if table.is_automatic {
        saved.state.request(Scope::Table);
    }
    let Discontinuity::Missed(why) = what else { return };
    saved.has_unseen_ddl |= table.tracked.table.id == id;
    news.altered.insert(id);
    // The catalog can show a renamed table to the `*` job before the log says where it came from.
    let is_dedicated = checkpoint.dedicated.as_ref().is_some_and(|dedicated| dedicated.has(&table.tracked.table));
    if !(is_dedicated && tables.engine.router.is_default(table.job)) {
        let job = tables.job_name(table);
        tracing::warn!(job, table = %table.tracked.table, "keys may be out of date, or belong to deleted rows: {why}");
        warn_of_streams(batch.checkpointer.session.context, job, &table.needs, &table.tracked.table);
        note_stale(batch.checkpointer, &mut batch.transaction, &table.name, job, Staleness::Missed);
    }
}

/// Waits until queries see all that the log has given.
pub(super) fn wait_until_visible(
    log: &mut dyn Log,
    database: &dyn Database,
    context: &WorkerContext,
) -> Result<(), PipelineError> {
    let started = Instant::now();
    while !log.is_seen_by(&database.snapshot()?) {
        if started.elapsed() > VISIBILITY_TIMEOUT || context.is_stopped() {
            return Err(database.error(
                Reason::ServerRefuses,
                "a change of a table cannot be seen yet, because its commit waits for a standby",
            ));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
