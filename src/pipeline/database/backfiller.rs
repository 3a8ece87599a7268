//! Reads the chunks that the [`Scheduler`] asks for, holds each until the log has reached it, and writes it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ahead::{DecodedChunk, Room, while_writing};
use super::checkpointer::Checkpointer;
use super::followed::{FollowedTable, Tables, row_id};
use super::held::{Freshness, Held, undecided};
use super::indexing::resolve_warnings;
use super::join_index::{JoinIndexLoader, Loaded};
use super::rows::RowBatch;
use crate::backfill::{NextRead, Scheduler, Scope};
use crate::error::{PipelineError, Reason};
use crate::failpoint;
use crate::index::Cause;
use crate::record::Arena;
use crate::source::database::{ChunkRequest, Cursor, Database, Log, Read, ReadObstacle, ReaderId, Snapshot, Tracked};
use crate::spec::Pace;
use crate::tables::checkpoint::SavedTables;

/// How long to wait before looking again whether a commit is visible, or a transaction has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// If reads take longer, they are the bottleneck, and each should bring as much as it may.
const QUICK_READ: Duration = Duration::from_millis(6);
/// How long a first load waits for open transactions, before it goes ahead and reads the table again after them.
const TRANSACTION_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Backfiller {
    pub scheduler: Scheduler,
    /// The tables whose passes have ended since the sweeper last looked.
    pub unswept: BTreeSet<ReaderId>,
    database: Arc<dyn Database>,
    pace: Pace,
    pub held: Option<Held>,
    /// The tables that are read again once all transactions before some one have ended, with that one.
    awaiting: HashMap<String, u64>,
    awaiting_since: Option<Instant>,
}

struct Request {
    tracked: Arc<Tracked>,
    cursor: Option<Cursor>,
    partitions: BTreeSet<u32>,
    limit: usize,
    /// What suits the targets.
    batch_bytes: usize,
}

struct Response {
    read: Read,
    took: Duration,
}

impl Request {
    fn send(&self, database: &dyn Database) -> Response {
        let Request { tracked, cursor, partitions, limit, .. } = self;
        let (request, started) = (
            ChunkRequest { tracked, cursor: cursor.as_ref(), partitions, condition: None, limit: *limit },
            Instant::now(),
        );
        Response { read: database.read_chunk(&request), took: started.elapsed() }
    }
}

impl Backfiller {
    pub fn new(database: Arc<dyn Database>, pace: Pace) -> Backfiller {
        let (scheduler, unswept, awaiting) = Default::default();
        Backfiller { scheduler, unswept, database, pace, held: None, awaiting, awaiting_since: None }
    }

    /// Takes up what has changed in the checkpoint.
    pub fn reschedule(&mut self, tables: &Tables, saved: &mut SavedTables) {
        for name in saved.take_unscheduled() {
            let saved = &saved[&name];
            if let Some(table) = tables.followed.get(&saved.reader()).filter(|table| table.name == name) {
                self.scheduler.set_due(saved.reader(), table.is_due(saved));
                self.unswept.extend((saved.is_sweep_due && !saved.state.is_due()).then_some(saved.reader()));
            }
            match saved.reread_after.filter(|_| saved.membership.is_some()) {
                Some(transaction) => self.awaiting.insert(name, transaction),
                None => self.awaiting.remove(&name),
            };
        }
        let is_valid = |held: &mut Held| {
            held.table(tables)
                .and_then(|table| saved.get(&table.name).filter(|saved| table.is_due(saved))?.state.pass())
                .is_some()
        };
        self.held.take_if(|held| !is_valid(held));
    }

    pub fn awaits_transactions(&self) -> bool {
        !self.awaiting.is_empty()
    }

    /// Asks for each table again that has been in the log for longer than any transaction has been open.
    pub fn note_ended_transactions(&mut self, snapshot: &Snapshot, saved: &mut SavedTables) {
        for (name, _) in self.awaiting.extract_if(|_, transaction| snapshot.is_past(*transaction)) {
            let saved = saved.edit_or_add(&name);
            saved.reread_after = None;
            saved.reload_join_indexes();
            saved.state.request(Scope::Table);
        }
    }

    /// Reads the next chunk, if one is due. Returns how long the log may then be waited for.
    pub fn read(
        &mut self,
        tables: &Tables,
        checkpointer: &mut Checkpointer,
        log: &mut Option<Box<dyn Log>>,
    ) -> Result<Duration, PipelineError> {
        self.reschedule(tables, &mut checkpointer.checkpoint.tables);
        match self.scheduler.next(Instant::now(), None) {
            _ if self.held.is_some() => {}
            NextRead::Nothing => {}
            NextRead::After(delay) => return Ok(delay),
            NextRead::Now(_) if self.must_await_transactions(&mut checkpointer.checkpoint.tables)? => {
                return Ok(self.pause(POLL_INTERVAL));
            }
            NextRead::Now(table) if self.load_join_index(&tables.followed[&table], checkpointer, log)? => {
                return Ok(self.scheduler.delay(Instant::now()).unwrap_or_default());
            }
            NextRead::Now(table) => {
                let Some(request) = self.request(table, tables, checkpointer)? else { return Ok(POLL_INTERVAL) };
                self.hold(&request, request.send(&*self.database), log)?;
                if self.held.is_none() {
                    return Ok(self.scheduler.delay(Instant::now()).unwrap_or_default());
                }
            }
        }
        Ok(if self.is_reached(log) { self.spool_delay().unwrap_or_default() } else { Duration::MAX })
    }

    /// Writes the held chunk once the log has reached it, and reads the next one meanwhile. Returns whether
    /// a pass has ended, and the next chunk's rows if there was time and `room` to decode them too.
    pub fn write<'n>(
        &mut self,
        tables: &Tables,
        checkpointer: &mut Checkpointer,
        log: &mut Option<Box<dyn Log>>,
        decoded: Option<DecodedChunk>,
        room: Option<Room<'n>>,
    ) -> Result<(bool, Option<DecodedChunk<'n>>), PipelineError> {
        self.reschedule(tables, &mut checkpointer.checkpoint.tables);
        let is_ready = self.is_reached(log) && self.spool_delay().is_none();
        let Some(mut held) = self.held.take_if(|_| is_ready) else { return Ok((false, None)) };
        let (id, table, chunk) = (held.window.reader, &tables.followed[&held.window.reader], &mut held.chunk);
        // Nothing is saved before the chunk has been written.
        let state = &mut checkpointer.checkpoint.tables.edit_or_add(&table.name).state;
        state
            .pass_mut()
            .into_iter()
            .for_each(|pass| (pass.cursor, pass.rows) = (chunk.next.clone(), pass.rows + chunk.row_count() as u64));
        let (is_last, has_next) = (chunk.next.is_none(), state.has_next());
        let spool =
            chunk.rest.take().filter(|_| !has_next || state.pass().is_some_and(|pass| !pass.appends.is_empty()));
        let may_read_on = spool.is_none() && self.pace.rows_per_second.is_none() && !self.awaits_transactions();
        let request = match self.scheduler.next(Instant::now(), (is_last || has_next).then_some(id)) {
            NextRead::Now(table) if may_read_on => self.request(table, tables, checkpointer)?,
            _ => None,
        };
        let (mut batch, database) = (RowBatch::new(checkpointer, tables), &*self.database);
        let write = || {
            let (arena, max_bytes) = (Arena::new(), tables.engine.settings.max_event_bytes());
            let (mut rows, outcomes) = decoded
                .and_then(|decoded| decoded.into_rows_of(&held, tables))
                .unwrap_or_else(|| (held.chunk.capture(&held.tracked, max_bytes, &arena), None));
            for row in rows.extract_if(.., |row| held.freshness(row, table) != Freshness::Current) {
                if held.freshness(&row, table) == Freshness::MustBeReread {
                    batch.queue(table.refresh_of(&row_id(&held.tracked, &row.id), Cause::Refresh(0)));
                }
            }
            batch.write_transformed(&rows, &[Cause::Backfill], outcomes)
        };
        let read_next = |is_writing: &dyn Fn() -> bool| {
            let (request, response) = request.as_ref().map(|request| (request, request.send(database)))?;
            let chunk = response.read.as_ref().ok().and_then(|read| read.as_ref().ok()).filter(|_| is_writing());
            let decoded = room.zip(chunk).and_then(|(room, chunk)| room.decode(chunk, &request.tracked, tables));
            Some((response, decoded))
        };
        let (written, response) = while_writing(write, read_next);
        written?;
        if is_last {
            let saved = batch.checkpointer.checkpoint.tables.edit_or_add(&table.name);
            tracing::info!(table = table.name, rows = saved.state.pass().map(|pass| pass.rows), "read the table");
            saved.finish_pass();
            resolve_warnings(batch.commit()?, table)?;
        } else {
            batch.defer_commit()?;
        }
        let (response, decoded) = response.unzip();
        if let Some(spool) = spool {
            self.pause(self.pace.pause_after(held.chunk.row_count()));
            self.held = Some(Held { chunk: spool.next_chunk(self.max_rows(checkpointer))?, ..held });
        } else if let Some((request, response)) = request.zip(response) {
            self.hold(&request, response, log)?;
        }
        self.reschedule(tables, &mut checkpointer.checkpoint.tables);
        Ok((is_last, decoded.flatten().zip(self.held.as_ref()).map(|(decoded, held)| decoded.held_as(held))))
    }

    /// Loads a chunk of one of the table's join indexes. Returns false if they are all loaded.
    fn load_join_index(
        &mut self,
        table: &FollowedTable,
        checkpointer: &mut Checkpointer,
        log: &mut Option<Box<dyn Log>>,
    ) -> Result<bool, PipelineError> {
        let (started, reader) = (Instant::now(), table.tracked.reader);
        let mut loader =
            JoinIndexLoader { database: &*self.database, checkpointer, max_rows: self.pace.max_chunk_rows() };
        let Some(loaded) = loader.step(table, log)? else { return Ok(false) };
        self.scheduler.take_turn(reader);
        match loaded {
            Loaded::Rows(count) => {
                self.scheduler.note_success(reader);
                self.pause(self.pace.pause_after(count));
            }
            Loaded::TooEarly => _ = self.pause(POLL_INTERVAL),
            Loaded::Failed(obstacle) => self.note_failure(&table.tracked, &obstacle, started.elapsed()),
        }
        Ok(true)
    }

    fn note_failure(&mut self, tracked: &Tracked, obstacle: &ReadObstacle, took: Duration) {
        let reason =
            if matches!(obstacle, ReadObstacle::Refused(_)) { Reason::TableUnfit } else { Reason::Backfilling };
        let error = PipelineError::new(reason, format!("{} cannot be read: {obstacle}", tracked.label()));
        self.scheduler.note_failure(tracked.reader, error, took, Instant::now());
    }

    fn is_reached(&self, log: &Option<Box<dyn Log>>) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_reached(log))
    }

    /// Other chunks are paced when they are read.
    fn spool_delay(&self) -> Option<Duration> {
        self.held.as_ref().filter(|held| held.chunk.is_from_spool).and(self.scheduler.delay(Instant::now()))
    }

    fn pause(&mut self, time: Duration) -> Duration {
        self.scheduler.pause(time, Instant::now());
        time
    }

    fn must_await_transactions(&mut self, saved: &mut SavedTables) -> Result<bool, PipelineError> {
        if !self.awaits_transactions()
            || self.awaiting_since.get_or_insert_with(Instant::now).elapsed() >= TRANSACTION_WAIT
        {
            return Ok(false);
        }
        self.note_ended_transactions(&self.database.snapshot()?, saved);
        self.awaiting_since.take_if(|_| self.awaiting.is_empty());
        Ok(self.awaits_transactions())
    }

    fn max_rows(&self, checkpointer: &Checkpointer) -> usize {
        checkpointer.session.batch_size().min(self.pace.max_chunk_rows())
    }

    fn request(
        &mut self,
        id: ReaderId,
        tables: &Tables,
        checkpointer: &mut Checkpointer,
    ) -> Result<Option<Request>, PipelineError> {
        let (table, max_rows) = (&tables.followed[&id], self.max_rows(checkpointer));
        let streams = table.needs.streams.iter().map(|output| &output.stream);
        let Checkpointer { session, checkpoint, .. } = checkpointer;
        let saved = checkpoint.tables.edit_or_add(&table.name);
        if saved.unloaded_join_index().is_some() {
            return Ok(None);
        }
        if saved
            .start_pass(streams, table.tracked.cursor_basis.clone())
            .is_some_and(|pass| pass.cursor.is_none() && pass.partitions.is_empty())
        {
            let mut has_entries = false;
            for (writer, index) in session.processor.targets() {
                has_entries |= index.has_entries(writer.client(), &table.indexed)?;
            }
            // Random, since a pass that was never saved may have written entries with the next number.
            saved.note_new_pass((uuid::Uuid::new_v4().as_fields().0 >> 1).max(1), has_entries);
        }
        let Some(pass) = saved.state.pass_mut() else { return Ok(None) };
        if pass.cursor.is_some() && pass.estimate == 0 {
            pass.estimate = self.database.estimate_rows(&table.tracked)?.max(1);
        }
        let limit = self.scheduler.start_chunk(id, pass.rows, max_rows);
        Ok(Some(Request {
            tracked: Arc::clone(&table.tracked),
            cursor: pass.cursor.clone(),
            partitions: pass.partitions.clone(),
            limit,
            batch_bytes: session.batch_bytes(),
        }))
    }

    fn hold(
        &mut self,
        request: &Request,
        Response { read, took }: Response,
        log: &mut Option<Box<dyn Log>>,
    ) -> Result<(), PipelineError> {
        failpoint::reach("after-chunk-read");
        match undecided(&request.tracked, log).map_or(read?, Err) {
            Err(obstacle) => self.note_failure(&request.tracked, &obstacle, took),
            Ok(chunk) => {
                let rows =
                    if took < QUICK_READ { chunk.rows_within(request.batch_bytes) } else { chunk.fitting_rows() };
                self.scheduler.note_chunk(request.tracked.reader, rows);
                if log.as_mut().is_none_or(|log| log.is_seen_by(&chunk.snapshot)) {
                    self.pause(self.pace.pause_after(chunk.row_count()));
                    self.held = Some(Held::new(&request.tracked, chunk));
                } else {
                    self.pause(POLL_INTERVAL);
                }
            }
        }
        Ok(())
    }
}
