//! Reads tables in chunks while their changes keep flowing, after the DBLog paper, with watermarks that need no write.
//!
//! The low watermark is the chunk's snapshot, which must see every change that has been written already. The high one is
//! the log's end just after it. The chunk is held until the log has been read that far, and loses each row that a
//! transaction changes which the snapshot did not see. What is left is as new as anything that Redis has had.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::session::Session;
use super::settle::Outstanding;
use crate::record::Arena;
use crate::server::Trouble;
use crate::source::postgres::{Chunk, Unread};
use crate::spec::status::Reason;

const FIRST_CHUNK_ROWS: usize = 100;
/// How long to wait for a commit to be seen.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a table that cannot be read is left alone, so that the others are not held up.
const REST: Duration = Duration::from_secs(1);
/// How long a first load waits for open transactions, before it goes ahead and reads the table again after them.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Backfill {
    /// With the OID of its table.
    pub held: Option<(u32, Chunk)>,
    /// The table of the last chunk.
    last: u32,
    /// By table, how many rows filled its last chunk.
    fitting: HashMap<u32, usize>,
    /// By table, why it could not be read, and when to try again.
    obstacles: HashMap<u32, (Trouble, Instant)>,
    max_rows: usize,
    not_before: Instant,
    waiting_since: Option<Instant>,
}

impl Backfill {
    pub fn new(max_rows: usize) -> Backfill {
        let (fitting, obstacles) = Default::default();
        Backfill { held: None, last: 0, fitting, obstacles, max_rows, not_before: Instant::now(), waiting_since: None }
    }

    pub fn obstacle(&self, table: u32) -> Option<&Trouble> {
        self.obstacles.get(&table).map(|(why, _)| why)
    }

    /// For when the table is no longer what a chunk was read as.
    pub fn discard(&mut self, table: u32) {
        self.held.take_if(|(oid, _)| *oid == table);
    }

    fn pause(&mut self, time: Duration) -> Duration {
        self.not_before = Instant::now() + time;
        time
    }
}

impl Session<'_, '_> {
    fn due_tables(&self) -> impl Iterator<Item = u32> + Clone {
        let is_due =
            |name| self.progress.tables.get(name).is_some_and(|known: &super::progress::TableProgress| known.is_due());
        self.tables.iter().filter(move |(_, live)| is_due(&live.name)).map(|(oid, _)| *oid)
    }

    pub(super) fn has_backfills(&self) -> bool {
        self.due_tables().next().is_some()
    }

    /// A table whose query the server refuses does not count.
    pub(super) fn has_feasible_backfills(&self) -> bool {
        self.due_tables().any(|oid| self.backfill.obstacle(oid).is_none_or(|why| !why.reason.stalls()))
    }

    pub(super) fn unreadable_table(&self) -> Option<&Trouble> {
        self.due_tables().find_map(|oid| self.backfill.obstacle(oid))
    }

    pub(super) fn awaits_transactions(&self) -> bool {
        self.tables
            .values()
            .filter_map(|live| self.progress.tables.get(&live.name))
            .any(|known| known.reread_after.is_some())
    }

    /// Wants each table again whose publication is now older than every open transaction.
    pub(super) fn note_oldest_transaction(&mut self, oldest_running: u64) {
        for known in self.progress.tables.values_mut() {
            known.is_wanted |= known.reread_after.take_if(|xid| *xid < oldest_running).is_some();
        }
    }

    /// Reads the next chunk, if one is due. Gives how long the log may then be waited for.
    pub(super) fn read_chunk(&mut self) -> Result<Duration, Trouble> {
        // Tables take turns, so that a small one does not wait for a large one.
        let is_rested = |oid: &u32| self.backfill.obstacles.get(oid).is_none_or(|(_, until)| *until <= Instant::now());
        let (due, last) = (self.due_tables().filter(is_rested), self.backfill.last);
        let next = due.clone().find(|oid| *oid > last).or(due.into_iter().next());
        let Some(oid) = next.filter(|_| self.backfill.held.is_none()) else { return Ok(self.wait_for_held()) };
        if let Some(wait) = self.backfill.not_before.checked_duration_since(Instant::now()) {
            return Ok(wait);
        }
        if self.awaits_transactions()
            && self.backfill.waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE
        {
            self.note_oldest_transaction(self.database.snapshot()?.oldest_running);
            if self.awaits_transactions() {
                return Ok(self.backfill.pause(PAUSE));
            }
            self.backfill.waiting_since = None;
        }
        let Some((live, known)) =
            self.tables.get(&oid).and_then(|live| Some((live, self.progress.tables.get_mut(&live.name)?)))
        else {
            return Ok(PAUSE);
        };
        let streams: Vec<_> = live.needs.streams.iter().map(|(_, stream)| stream.clone()).collect();
        let pass = known.start_pass(&streams, live.tracked.cursor_basis());
        if pass.cursor.is_none() {
            pass.estimate = self.database.estimate_rows(&live.tracked)?;
        }
        // A chunk grows with the rows that were read so far, so that huge ones are noticed before many are asked for.
        let rate = self.worker.capture.rows_per_second.map(|rate| rate as usize);
        let fitting = self.backfill.fitting.get(&oid).copied().unwrap_or(usize::MAX);
        let limit = FIRST_CHUNK_ROWS
            .max(2 * pass.rows as usize)
            .min(fitting)
            .min(self.backfill.max_rows)
            .min(rate.map_or(usize::MAX, |rate| rate.div_ceil(4)));
        self.backfill.last = oid;
        let started = Instant::now();
        let chunk = match self.database.read_chunk(&live.tracked, pass.cursor.as_ref(), limit)? {
            Ok(chunk) => chunk,
            Err(unread) => {
                let reason = if unread == Unread::Busy { Reason::Backfilling } else { Reason::TableUnfit };
                let why = Trouble::new(reason, format!("{} cannot be read: {unread}", live.tracked.table));
                self.backfill.obstacles.insert(oid, (why, Instant::now() + REST + 10 * started.elapsed()));
                return Ok(Duration::ZERO);
            }
        };
        self.backfill.obstacles.remove(&oid);
        self.backfill.fitting.insert(oid, chunk.fitting_rows());
        if !self.log.as_mut().is_none_or(|log| log.is_seen_by(&chunk.snapshot)) {
            return Ok(self.backfill.pause(PAUSE));
        }
        self.backfill.pause(Duration::from_secs_f64(rate.map_or(0.0, |rate| chunk.row_count() as f64 / rate as f64)));
        self.backfill.held = Some((oid, chunk));
        Ok(self.wait_for_held())
    }

    fn is_chunk_ready(&self) -> bool {
        self.backfill
            .held
            .as_ref()
            .is_some_and(|(_, chunk)| self.log.as_ref().is_none_or(|log| log.has_reached(chunk.snapshot.lsn)))
    }

    fn wait_for_held(&self) -> Duration {
        if self.is_chunk_ready() { Duration::ZERO } else { Duration::MAX }
    }

    /// Writes the held chunk once the log has reached it. Gives true if that ended a pass.
    pub(super) fn write_chunk(&mut self, arena: &Arena) -> Result<bool, Trouble> {
        let is_ready = self.is_chunk_ready();
        let Some((oid, chunk)) = self.backfill.held.take_if(|_| is_ready) else { return Ok(false) };
        let Some(live) = self.tables.get(&oid) else { return Ok(false) };
        let (rows, name) = (
            chunk.capture(&live.tracked, self.worker.post.engine.settings.max_event_bytes(), arena),
            live.name.clone(),
        );
        let mut outstanding = Outstanding::default();
        self.settle(&rows, &mut outstanding)?;
        if let Some(known) = self.progress.tables.get_mut(&name) {
            known
                .pass
                .iter_mut()
                .for_each(|pass| (pass.cursor, pass.rows) = (chunk.next.clone(), pass.rows + chunk.row_count() as u64));
            if chunk.next.is_none() {
                tracing::info!(table = name, rows = known.pass.as_ref().map(|pass| pass.rows), "read the table");
                known.end_pass();
                self.compile_formers();
            }
        }
        self.save_batch(outstanding).map(|()| chunk.next.is_none())
    }
}
