//! A database as a [`ChangeSource`]. Each poll reads rows from tables, follows the log, keeps up with the catalog, and writes those rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ahead::{DecodedChunk, Room};
use super::backfiller::Backfiller;
use super::catalog::CatalogAge;
use super::checkpointer::{Backup, Checkpointer, LastReadHorizon};
use super::followed::Tables;
use super::follower::{BACKLOG_TURN, CatalogNews, LogFollower, LogProgress, wait_until_visible};
use super::indexing::{Staleness, note_stale};
use super::planner::Planner;
use super::position::PositionKey;
use super::refresher::Refresher;
use super::report::{Backlogs, Reporter, report_retention};
use super::rows::PlainFencing;
use crate::backfill::Scope;
use crate::error::{PipelineError, Reason};
use crate::index::TableRecord;
use crate::pipeline::config::Config;
use crate::pipeline::context::WorkerContext;
use crate::pipeline::reclaim::Reclaimer;
use crate::pipeline::session::Session;
use crate::pipeline::worker::{ChangeSource, Connector, Polled};
use crate::record::Arena;
use crate::source::database::{Database, Fault, Log, LogCheckpointer, LogOffset, ServerState};
use crate::spec::{Capture, Snapshots};
use crate::state::{BackfillRequest, Claim, StateStore, Transaction};
use crate::tables::checkpoint::Checkpoint;
use crate::tables::checkpoint::SavedTables;
use crate::tables::dedicated::Dedicated;
use crate::tables::saved::SavedTable;
use crate::tables::selection;
use crate::tables::versions::Refusals;

pub struct DatabaseConnector {
    source: String,
    memory: Memory,
}

/// What outlasts a session.
#[derive(Default)]
struct Memory {
    worker_start: Option<u64>,
    has_planned: bool,
    /// As last saved, so that it outlasts a flush of `state`.
    dedicated: Option<Dedicated>,
    backup: Backup,
    last_read_horizon: LastReadHorizon,
}

struct DatabaseSource<'s> {
    /// `None` under `snapshot.mode: initial_only`.
    log: Option<Box<dyn Log>>,
    database: Arc<dyn Database>,
    capture: Capture,
    server_warnings: Vec<Fault>,
    memory: &'s mut Memory,
    checkpointer: Checkpointer<'s>,
    catalog: CatalogAge,
    tables: Tables,
    backfiller: Backfiller,
    progress: LogProgress,
    arenas: [Arena; 2],
    chunk_arenas: [Arena; 2],
    refresher: Refresher,
    backlogs: Backlogs,
    position: PositionKey,
    /// How long the next poll may wait, for the sake of the position.
    position_delay: Duration,
    reclaimer: Reclaimer,
    /// Whether a retired table may have keys left.
    may_reclaim: bool,
    /// Where the log ended when no backfill was left, under `until_idle`.
    drained_at: Option<LogOffset>,
}

impl DatabaseConnector {
    pub fn new(source: String) -> DatabaseConnector {
        DatabaseConnector { source, memory: Memory::default() }
    }
}

impl Connector for DatabaseConnector {
    fn open<'s>(
        &'s mut self,
        context: &'s WorkerContext,
        config: Arc<Config>,
    ) -> Result<Box<dyn ChangeSource + 's>, PipelineError> {
        let (source, has_planned) = (&self.source, self.memory.has_planned);
        let opened = DatabaseSource::open(source, &mut self.memory, context, Arc::clone(&config)).inspect_err(|_| {
            context.status.lock().note_outage();
            // The jobs that it has fed are told of the error, and the others are not.
            if !has_planned && context.options.is_observed && context.status.lock().saved_jobs.is_empty() {
                let saved = StateStore::connect(&config.definition.pipeline, &context.options.secrets)
                    .and_then(|mut state| Checkpoint::load(&mut state, source));
                let followed =
                    saved.iter().flat_map(|saved| saved.tables.values()).filter(|table| table.membership.is_some());
                context.status.lock().saved_jobs = followed.map(|table| table.definition.job.clone()).collect();
            }
        });
        Ok(Box::new(opened?))
    }
}

/// Fails with all that must be set up, so that one round of SQL is enough.
fn inspect(
    database: &dyn Database,
    capture: &Capture,
    context: &WorkerContext,
    config: &Config,
) -> Result<ServerState, PipelineError> {
    let server = database.inspect()?;
    // Before anything else is tried, since the log piles up just when something else fails.
    report_retention(context, database.retention()?);
    if server.faults.errors.is_empty() {
        return Ok(server);
    }
    let tables = selection::select(database, capture, &config.engine, &Checkpoint::default()).map(|found| found.tables);
    let of_tables = tables.iter().flatten().flat_map(|table| &table.faults.errors).filter(|fault| fault.sql.is_some());
    let faults = server.faults.errors.iter().chain(of_tables).map(ToString::to_string);
    Err(database.error(Reason::SourceUnfit, &crate::wording::listed(faults)))
}

fn claim(session: &mut Session, database: &dyn Database, partition: &str) -> Result<(), PipelineError> {
    session.state.owners().stay_alive(&session.id)?;
    match session.state.owners().claim(partition, partition, &session.id)? {
        Claim::Granted => Ok(()),
        Claim::Yielded => Err(session.superseded(partition)),
        Claim::OwnedBy(owner) => {
            let slot = database.retention()?.map(|kept| kept.slot).unwrap_or_default();
            Err(database.error(Reason::OwnedByAnother, &format!("the slot {slot} belongs to the pipeline {owner}")))
        }
    }
}

impl<'s> DatabaseSource<'s> {
    fn open(
        source: &'s str,
        memory: &'s mut Memory,
        context: &'s WorkerContext,
        config: Arc<Config>,
    ) -> Result<DatabaseSource<'s>, PipelineError> {
        let unknown = || PipelineError::new(Reason::InvalidSpec, format!("the source {source} is no database"));
        let capture = config.definition.pipeline.capture_of(source).ok_or_else(unknown)?;
        context.status.lock().database.iter_mut().for_each(|report| report.retained_wal_bytes = None);
        let database = crate::source::connect(&capture, &context.options.secrets)?;
        let server = inspect(&*database, &capture, context, &config)?;
        let mut session = Session::open(context, Arc::clone(&config), &mut memory.worker_start)?;
        // An edit that is not taken up must not make the session wait for a target that only the edit uses.
        let (saved, mut refusals) = (Checkpoint::load(&mut session.state, source)?, Refusals::default());
        if Refusals::are_possible(&config.engine, &saved) {
            let selected = selection::select(&*database, &capture, &config.engine, &saved)?.tables;
            refusals = Refusals::find(&config.engine, &selected, &saved);
        }
        let tables = Tables::new(
            refusals.engine(&config.definition).map_or_else(|| Arc::clone(&config.engine), Arc::new),
            refusals,
        );
        session.connect_targets(&tables.engine)?;
        claim(&mut session, &*database, &server.partition)?;
        let mut checkpointer =
            Checkpointer::take_over(session, source, server.partition, &memory.backup, &memory.last_read_horizon)?;
        checkpointer.checkpoint.dedicated =
            checkpointer.checkpoint.dedicated.take().or_else(|| memory.dedicated.clone());
        checkpointer.use_targets(&tables.engine)?;
        checkpointer.save()?;
        let log = (capture.snapshots != Snapshots::Only)
            .then(|| Arc::clone(&database).follow(&mut checkpointer))
            .transpose()?;
        let mut source = DatabaseSource {
            log,
            catalog: CatalogAge::now(&*database)?,
            refresher: Refresher::new(Arc::clone(&database), capture.pace, &mut checkpointer)?,
            backfiller: Backfiller::new(Arc::clone(&database), capture.pace),
            database,
            capture,
            server_warnings: server.faults.warnings,
            memory,
            checkpointer,
            tables,
            progress: LogProgress::default(),
            arenas: Default::default(),
            chunk_arenas: Default::default(),
            backlogs: Backlogs::default(),
            position: PositionKey::default(),
            position_delay: Duration::MAX,
            reclaimer: Reclaimer::default(),
            may_reclaim: true,
            drained_at: None,
        };
        source.plan_all()?;
        source.heartbeat().map(|()| source)
    }

    fn planner(&mut self) -> Planner<'_, 's> {
        let DatabaseSource { database, capture, log, checkpointer, tables, memory, .. } = self;
        let is_first = !memory.has_planned && checkpointer.session.context.options.only_source.is_none();
        Planner { database: &**database, capture, log, checkpointer, tables, is_first }
    }

    fn plan_all(&mut self) -> Result<(), PipelineError> {
        self.catalog = CatalogAge::now(&*self.database)?;
        self.planner().plan_all()?;
        (self.memory.has_planned, self.may_reclaim) = (true, true);
        self.memory.dedicated.clone_from(&self.checkpointer.checkpoint.dedicated);
        self.backfiller.scheduler.retain(|table| self.tables.followed.contains_key(&table));
        self.backfiller.reschedule(&self.tables, &mut self.checkpointer.checkpoint.tables);
        Ok(())
    }

    fn keep_up_with_catalog(&mut self, news: &CatalogNews) -> Result<(), PipelineError> {
        if let Some(log) = self
            .log
            .as_deref_mut()
            .filter(|_| news.transaction.is_some_and(|transaction| !self.catalog.has_seen(transaction)))
        {
            wait_until_visible(log, &*self.database, self.checkpointer.session.context)?;
            self.catalog.note_possible_change(&*self.database)?;
        }
        let has_obstacle = !self.tables.blocked.is_empty() || self.backfiller.scheduler.first_error().is_some();
        let has_news = news.transaction.is_some() || !news.altered.is_empty();
        if news.has_renamed_table
            || self.catalog.is_due(&*self.database, has_obstacle)?
            || has_news && !self.planner().plan_some(&news.altered)?
        {
            self.plan_all()?;
        }
        Ok(())
    }

    fn write_refreshed(&mut self) -> Result<(), PipelineError> {
        self.checkpointer.session.pending.is_refreshing = true;
        let effects = self.refresher.write(&self.tables, &mut self.checkpointer, &self.log)?;
        self.checkpointer.session.pending.is_refreshing = false;
        self.backfiller.held.iter_mut().for_each(|held| held.note_cascades(&effects));
        Ok(())
    }

    /// Returns how long the worker may wait before it calls this again.
    fn update_position(&mut self) -> Result<Duration, PipelineError> {
        if let Some(delay) = self.position.delay() {
            return Ok(delay);
        }
        let (started, position) = (Instant::now(), self.log.as_deref().map(Log::position).unwrap_or_default());
        if self.position.is_behind(&position, &self.tables, &self.checkpointer) {
            // PostgreSQL's log does not tell of new tables, or of DDL that changes values.
            if self.catalog.has_changed(&*self.database)? {
                self.plan_all()?;
            }
            self.position.aim_at(position, &self.tables);
        } else if !self.position.is_waiting() {
            return Ok(Duration::MAX);
        }
        let source = (self.log.as_deref(), &*self.database);
        self.position.store_if_reached(source, &mut self.refresher, &self.tables, &mut self.checkpointer)?;
        Ok(self.position.pause_after(started.elapsed()))
    }

    /// Drops what was kept for includes, and is no longer needed.
    fn tidy_includes(&mut self, transaction: &mut Transaction) -> Result<(), PipelineError> {
        let Checkpointer { session, checkpoint, source, .. } = &mut self.checkpointer;
        let is_done = |name: &str, saved: &SavedTable| {
            !saved.appended_documents.is_empty() && !self.backlogs.has(name) && self.refresher.held.is_none()
        };
        checkpoint.tables.edit_where(is_done).for_each(|saved| saved.appended_documents.clear());
        let followed = || checkpoint.tables.values().filter(|saved| saved.membership.is_some());
        let is_used = |tag| followed().flat_map(SavedTable::join_indexes).any(|(_, index)| index.tag == tag);
        session.state.join_indexes(source).remove_unused(is_used, transaction)
    }

    fn schedule_sweeps(&mut self) {
        let saved = &mut self.checkpointer.checkpoint.tables;
        self.backfiller.reschedule(&self.tables, saved);
        for table in std::mem::take(&mut self.backfiller.unswept).iter().filter_map(|id| self.tables.followed.get(id)) {
            self.refresher.sweeper.reschedule(table, &saved[&table.name]);
        }
    }

    /// Removes some keys of a retired table. Returns whether there were any.
    fn reclaim(&mut self) -> Result<bool, PipelineError> {
        let (Checkpointer { session, checkpoint, fences, source, .. }, mut written_places) =
            (&mut self.checkpointer, Vec::new());
        let is_ready = |record: &TableRecord| record.source == *source && has_new_keys(&checkpoint.tables, record);
        let mut fencing = PlainFencing { fences, written_places: &mut written_places };
        self.may_reclaim =
            self.may_reclaim && self.reclaimer.step(session, &self.tables.engine, &mut fencing, &is_ready)?;
        if self.may_reclaim {
            let mut transaction = self.checkpointer.transaction();
            transaction.add_written_places(self.checkpointer.source, &written_places);
            self.checkpointer.commit(transaction)?;
        }
        Ok(self.may_reclaim)
    }

    fn take_request(&mut self, request: &BackfillRequest, transaction: &mut Transaction) {
        let checkpoint = &mut self.checkpointer.checkpoint;
        match request {
            BackfillRequest::Read(name) => {
                checkpoint.tables.edit(name).into_iter().for_each(|saved| saved.state.request(Scope::Table))
            }
            // The second is left from a time when the source had a collector.
            BackfillRequest::QueueLost | BackfillRequest::Job(_) => {
                for table in self.tables.followed.values().filter(|table| table.indexed.first_target().is_some()) {
                    if table.is_automatic {
                        self.checkpointer.checkpoint.tables.edit_or_add(&table.name).state.request(Scope::Table);
                    }
                    note_stale(&mut self.checkpointer, transaction, &table.name, &table.indexed.job, Staleness::Missed);
                }
            }
            BackfillRequest::Release(name) => {
                for waiting in self.tables.waiting.iter().filter(|waiting| waiting.table.to_string() == *name) {
                    checkpoint.dedicated.iter_mut().for_each(|dedicated| dedicated.release(&waiting.table));
                    checkpoint.tables.edit_or_add(&waiting.table.quoted()).state.request(Scope::Table);
                    self.catalog.is_stale = true;
                }
            }
        }
    }
}

/// A table's old keys stay until it has been read for its new ones, so that no row is missing in between.
fn has_new_keys(tables: &SavedTables, record: &TableRecord) -> bool {
    tables
        .get(&record.name)
        .is_none_or(|saved| saved.membership.is_none() || !(saved.state.is_due() || saved.is_outdated))
}

impl DatabaseSource<'_> {
    /// Takes steps for as long as each decodes a backfill's chunk for the next.
    fn take_steps(&mut self, wait: Duration, [even, odd]: &mut [Arena; 2]) -> Result<Polled, PipelineError> {
        let (engine, until) = (Arc::clone(&self.tables.engine), Instant::now() + BACKLOG_TURN);
        let context = self.checkpointer.session.context;
        let goes_on = || Instant::now() < until && !context.is_interrupted(Duration::ZERO);
        let mut decoded = None;
        loop {
            let next = match self.step(wait, decoded, goes_on().then_some(Room { engine: &engine, arena: even }))? {
                (polled, None) => return Ok(polled),
                (_, next) => next,
            };
            decoded = match self.step(wait, next, goes_on().then_some(Room { engine: &engine, arena: odd }))? {
                (polled, None) => return Ok(polled),
                (_, next) => next,
            };
        }
    }

    fn step<'n>(
        &mut self,
        wait: Duration,
        decoded: Option<DecodedChunk>,
        room: Option<Room<'n>>,
    ) -> Result<(Polled, Option<DecodedChunk<'n>>), PipelineError> {
        let wait = if self.reclaim()? { Duration::ZERO } else { wait.min(self.position_delay) };
        let DatabaseSource { log, tables, checkpointer, backfiller, refresher, progress, arenas, .. } = self;
        let wait = backfiller.read(tables, checkpointer, log)?.min(wait);
        checkpointer.session.pending.is_refreshing = true;
        let wait = refresher.read(tables, checkpointer, log)?.min(wait);
        checkpointer.session.pending.is_refreshing = false;
        let (is_backfilling, held) = (backfiller.scheduler.has_due(), [&mut backfiller.held, &mut refresher.held]);
        let news = match log.as_deref_mut() {
            Some(log) => {
                LogFollower { tables, checkpointer, held, is_backfilling, progress }.poll(log, wait, arenas)?
            }
            None => {
                checkpointer.session.context.is_interrupted(wait);
                CatalogNews::default()
            }
        };
        self.keep_up_with_catalog(&news)?;
        // An older read must not overwrite a newer one.
        let [backfill, refresh] =
            [&self.backfiller.held, &self.refresher.held].map(|held| held.as_ref().map(|held| held.read_at));
        if refresh < backfill {
            self.write_refreshed()?;
        }
        let (has_ended_pass, next) =
            self.backfiller.write(&self.tables, &mut self.checkpointer, &mut self.log, decoded, room)?;
        self.write_refreshed()?;
        self.may_reclaim |= has_ended_pass;
        self.schedule_sweeps();
        self.position_delay = self.update_position()?;
        self.position.withdraw_if_unsettled(&self.tables, &mut self.checkpointer)?;
        let is_loaded = has_ended_pass && !self.backfiller.scheduler.has_due();
        Ok(if is_loaded { (Polled::Loaded, None) } else { (Polled::Flowing, next) })
    }
}

impl ChangeSource for DatabaseSource<'_> {
    fn poll(&mut self, wait: Duration) -> Result<Polled, PipelineError> {
        let mut arenas = std::mem::take(&mut self.chunk_arenas);
        let polled = self.take_steps(wait, &mut arenas)?;
        if self.backfiller.scheduler.has_due() {
            self.chunk_arenas = arenas;
        }
        Ok(polled)
    }

    fn heartbeat(&mut self) -> Result<(), PipelineError> {
        let Checkpointer { session, source, checkpoint, .. } = &mut self.checkpointer;
        session.state.owners().stay_alive(&session.id)?;
        let snapshot = self.database.snapshot()?;
        self.backfiller.note_ended_transactions(&snapshot, &mut checkpoint.tables);
        if let Some(log) = &mut self.log {
            log.is_seen_by(&snapshot);
            log.record(&mut checkpoint.log);
        }
        let (source, mut transaction) = (*source, session.state.transaction());
        for request in session.state.source(source).requests()? {
            self.take_request(&request, &mut transaction);
            request.acknowledge(source, &mut transaction);
        }
        self.checkpointer.drop_former_targets(&self.tables.engine)?;
        self.backlogs.update(&self.tables, &self.refresher, &mut self.checkpointer)?;
        self.tidy_includes(&mut transaction)?;
        // Before a request to read a table is acknowledged, so that `rdi wait` sees the one or the other.
        self.position.withdraw_if_unsettled(&self.tables, &mut self.checkpointer)?;
        // Saved first, so that a slot that is ahead of the checkpoint always means that someone else has moved it.
        self.checkpointer.commit_all(transaction)?;
        self.log.iter().for_each(|log| log.confirm(&self.checkpointer.checkpoint.log));
        self.backfiller.reschedule(&self.tables, &mut self.checkpointer.checkpoint.tables);
        let reporter = Reporter {
            database: &*self.database,
            server_name: &self.capture.server_name,
            server_warnings: &self.server_warnings,
            tables: &self.tables,
            backfiller: &self.backfiller,
            refresher: &self.refresher,
            behind_since: self.progress.behind_since,
            backlogs: &self.backlogs,
        };
        reporter.report(&mut self.checkpointer)?;
        self.checkpointer.session.check_fences(vec![&mut self.checkpointer.fences])?;
        self.checkpointer.session.check_indexes()
    }

    fn reconfigure(&mut self, config: Arc<Config>) -> Result<(), PipelineError> {
        (self.tables.engine, self.tables.refusals) = (Arc::clone(&config.engine), Refusals::default());
        self.checkpointer.session.config = config;
        // A job may use another target now.
        self.position = PositionKey::default();
        self.plan_all()
    }

    fn is_outdated(&mut self) -> bool {
        let secrets = &self.checkpointer.session.context.options.secrets;
        self.checkpointer.session.is_outdated() || self.database.is_outdated(&self.capture, secrets)
    }

    fn is_drained(&mut self) -> Result<bool, PipelineError> {
        if self.backfiller.scheduler.has_feasible() || self.backfiller.awaits_transactions() || self.catalog.is_stale {
            return Ok(false);
        }
        if !self.checkpointer.session.state.source(self.checkpointer.source).requests()?.is_empty() {
            return Ok(false);
        }
        let end = self.drained_at.map_or_else(|| self.database.snapshot().map(|snapshot| snapshot.end), Ok)?;
        self.drained_at = Some(end);
        self.schedule_sweeps();
        let has_reached = self.log.as_ref().is_none_or(|log| log.has_reached(end));
        Ok(has_reached && !self.may_reclaim && self.refresher.is_idle(&self.tables, &mut self.checkpointer)?)
    }

    fn unfinished(&self) -> Option<PipelineError> {
        let refused = self
            .tables
            .refusals
            .messages()
            .map(|(job, why)| PipelineError::new(Reason::InvalidSpec, format!("{job}: {why}")));
        let unread = self
            .tables
            .blocked
            .iter()
            .map(|blocked| &blocked.error)
            .chain(self.backfiller.scheduler.first_error())
            .chain(self.refresher.first_error());
        refused.chain(unread.cloned()).next()
    }

    fn close(mut self: Box<Self>) -> Result<(), PipelineError> {
        let Checkpointer { session, checkpoint, .. } = &mut self.checkpointer;
        session.state.owners().leave(&session.id)?;
        self.log.take().map_or(Ok(()), |log| log.close(&checkpoint.log))
    }
}
