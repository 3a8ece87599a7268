//! Reads tables in chunks while their changes keep flowing, after the DBLog paper, with watermarks that need no write.
//!
//! The low watermark is the chunk's snapshot, which must see every change that has been written already. The high one is
//! the log's end just after it. The chunk is held until the log has been read that far, and loses each row that a
//! transaction changes which the snapshot did not see. What is left is as new as anything that Redis has had.

use std::time::{Duration, Instant};

use super::progress::Changes;
use super::session::Session;
use crate::record::Arena;
use crate::server::Trouble;
use crate::source::postgres::Chunk;

const FIRST_CHUNK_ROWS: usize = 100;
/// How long to wait for a lock to go, or for a commit to be seen.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a first load waits for open transactions, before it goes ahead and reads the table again after them.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Backfill {
    /// With the OID of its table.
    pub held: Option<(u32, Chunk)>,
    /// The table of the last chunk, and the size for its next one.
    last: (u32, usize),
    max_rows: usize,
    not_before: Instant,
    waiting_since: Option<Instant>,
}

impl Backfill {
    pub fn new(max_rows: usize) -> Backfill {
        Backfill { held: None, last: (0, 0), max_rows, not_before: Instant::now(), waiting_since: None }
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
        let (due, last) = (self.due_tables(), self.backfill.last.0);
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
        let fitting = if last == oid { self.backfill.last.1 } else { usize::MAX };
        let limit = FIRST_CHUNK_ROWS
            .max(2 * pass.rows as usize)
            .min(fitting)
            .min(self.backfill.max_rows)
            .min(rate.map_or(usize::MAX, |rate| rate.div_ceil(4)));
        let chunk = self.database.read_chunk(&live.tracked, pass.cursor.as_ref(), limit)?;
        self.backfill.last = (oid, chunk.as_ref().map_or(limit, Chunk::fitting_rows));
        let Some(chunk) = chunk.filter(|chunk| self.log.as_mut().is_none_or(|log| log.is_seen_by(&chunk.snapshot)))
        else {
            return Ok(self.backfill.pause(PAUSE));
        };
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
        let mut changes = Changes::default();
        self.settle(&rows, &mut changes)?;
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
        self.save(changes).map(|()| chunk.next.is_none())
    }
}
