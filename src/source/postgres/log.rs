//! PostgreSQL's log, as a replication slot gives it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::connection;
use super::decoder::Decoder;
use super::event::Event;
use super::handle::Postgres;
use super::later::LaterWrites;
use super::prefetch::{FEEDBACK_INTERVAL, PrefetchBuffer};
use super::publish::Publisher;
use super::reader::Filled;
use super::replication::{Replication, SENDER_TIMEOUT_SECONDS};
use super::slot::{Slot, Slots};
use super::snapshot::Transactions;
use crate::error::{PipelineError, Reason};
use crate::record::Arena;
use crate::redis::SILENCE_TIMEOUT;
use crate::source::database::{
    BATCH_BYTES, Captured, Database, Log, LogBatch, LogCheckpoint, LogCheckpointer, LogPosition, Snapshot, TableId,
    Tracked, Wanted,
};

/// A server that is silent for this long is busy, or cut off.
const SENDER_TIMEOUT: Duration = Duration::from_secs(SENDER_TIMEOUT_SECONDS);
/// How long a silent server must have been done with its work, before the connection counts as dead.
const IDLE_GRACE: Duration = Duration::from_secs(3);
/// How far, and for how long, the log is read ahead for later changes of a large value.
const LOOK_AHEAD_BYTES: usize = 4 << 20;
const LOOK_AHEAD_TIME: Duration = Duration::from_secs(1);
/// What an event counts for beside its data, so that transactions with nothing for us fill a batch too.
const EVENT_BYTES: usize = 100;
/// PostgreSQL counts time from 2000.
const EPOCH_MILLISECONDS: i64 = 946_684_800_000;

pub(super) struct Wal {
    /// Dropped ahead of the database, whose thread it runs on.
    prefetch: PrefetchBuffer,
    database: Arc<Postgres>,
    decoder: Decoder,
    /// Events that have been looked at ahead of their turn.
    ahead: VecDeque<Event>,
    /// Every transaction that committed before this has been read.
    received: u64,
    /// Transactions that have been read and that queries may not see yet, each with `received` as it was before.
    unseen: VecDeque<(u64, u64)>,
    heard: Instant,
    /// When the server was last found at work during a silence.
    found_busy: Instant,
    /// When the last transaction committed, in milliseconds since 1970.
    commit_time: Option<u64>,
}

impl Wal {
    pub fn start(database: Arc<Postgres>, from: u64) -> Result<Wal, PipelineError> {
        let (connection, names) = (&database.connection, &database.names);
        let start = async {
            let mut client = Replication::open(connection).await?;
            if !database.encoding.always_converts() {
                client.set("client_encoding", &database.encoding.name).await?;
            }
            if database.server.has_transaction_timeout() {
                client.set("transaction_timeout", "0").await?;
            }
            client.start(&names.slot, &names.publication, from).await.map(|()| client)
        };
        let client = connection::within(&connection.runtime, SILENCE_TIMEOUT, start);
        let client = client.map_err(|failure| connection.error_of(failure))?;
        let prefetch = PrefetchBuffer::fill_from(client, from, &connection.runtime);
        let (decoder, heard) = (Decoder::new(Arc::clone(&database)), Instant::now());
        let (ahead, unseen) = Default::default();
        Ok(Wal {
            prefetch,
            database,
            decoder,
            ahead,
            received: from,
            unseen,
            heard,
            found_busy: heard,
            commit_time: None,
        })
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Event>, PipelineError> {
        match self.prefetch.next(&self.database.connection.runtime, wait) {
            Ok(Some(event)) => {
                self.heard = Instant::now();
                Ok(Some(event))
            }
            Ok(None) if self.heard.elapsed() < SENDER_TIMEOUT || self.is_server_busy()? => Ok(None),
            Ok(None) => Err(self.database.error(Reason::Unreachable, "its log has gone silent")),
            Err(failure) => Err(self.database.connection.error_of(failure)),
        }
    }

    /// A server sends nothing while it passes over a large transaction, such as the rewrite of a table.
    fn is_server_busy(&mut self) -> Result<bool, PipelineError> {
        if Slots(&self.database.connection).is_sender_busy(&self.database.names.slot)? {
            self.found_busy = Instant::now();
        }
        Ok(self.found_busy.elapsed() < IDLE_GRACE)
    }

    /// Tells each change which of its filled-in columns may have a later change's value.
    fn date_values<'a>(
        &mut self,
        tracked: &Tracked,
        rows: &mut [&mut Captured<'a>],
        batch: &LogBatch,
        filled: &Filled,
        arena: &'a Arena,
    ) -> Result<(), PipelineError> {
        let (table, columns) =
            (self.database.table_of(tracked)?, Vec::from_iter(filled.columns.iter().map(String::as_str)));
        let mut writes = LaterWrites::new(tracked);
        writes.add(batch, &columns);
        let mut open = self.decoder.open.map(|(xid, _)| xid);
        let mut has_all = self.has_reached(filled.snapshot.end);
        if !has_all
            && batch.catalog_change.is_none()
            && !filled.rows.iter().flatten().all(|row| writes.covers(row.xmin, open))
        {
            let (mut decoder, scratch) = (self.decoder.clone(), Arena::new());
            let (later, reached) = self.look_ahead(&mut decoder, tracked, filled.snapshot.end, &scratch)?;
            writes.add(&later, &columns);
            (open, has_all) = (decoder.open.map(|(xid, _)| xid), reached);
        }
        for (row, found) in rows.iter_mut().zip(&filled.rows) {
            let Some(found) = found else { continue };
            let is_newer = |column: &&String| {
                !(has_all || writes.covers(found.xmin, open))
                    || writes.changes(&row.id, column, table.is_generated(column), row.change.position)
            };
            let newer: Vec<_> = found.columns.iter().filter(is_newer).map(|name| &*arena.alloc_str(name)).collect();
            row.change.newer_columns = arena.alloc_slice_copy(&newer);
        }
        Ok(())
    }

    /// The table's changes that are still to be read, and whether they are all of them up to `end`.
    fn look_ahead<'a>(
        &mut self,
        decoder: &mut Decoder,
        tracked: &Tracked,
        end: u64,
        arena: &'a Arena,
    ) -> Result<(LogBatch<'a>, bool), PipelineError> {
        let reader = [Arc::new(tracked.clone())];
        let only = |table| if table == tracked.table.id { reader.as_slice() } else { &[] };
        let wanted =
            Wanted { readers: &only, batch_size: usize::MAX, batch_bytes: BATCH_BYTES, max_event_bytes: usize::MAX };
        let (mut batch, mut bytes, started) = (LogBatch::default(), 0, Instant::now());
        for index in 0.. {
            if index == self.ahead.len() {
                self.prefetch.make_room();
                let wait = LOOK_AHEAD_TIME.checked_sub(started.elapsed()).filter(|_| bytes < LOOK_AHEAD_BYTES);
                let Some(event) = wait.map_or(Ok(None), |wait| self.receive(wait))? else { break };
                self.ahead.push_back(event);
            }
            bytes += EVENT_BYTES;
            match &self.ahead[index] {
                Event::Begin { commit_lsn, xid, .. } => decoder.begin(*xid, *commit_lsn),
                Event::Commit { end_lsn } => {
                    decoder.open = None;
                    if *end_lsn >= end {
                        return Ok((batch, true));
                    }
                }
                Event::KeepAlive { wal_end } if decoder.open.is_none() && *wal_end >= end => {
                    return Ok((batch, true));
                }
                Event::Data(data) => {
                    bytes += data.len();
                    decoder.take(data, &wanted, &mut batch, arena)?;
                }
                _ => {}
            }
        }
        Ok((batch, false))
    }
}

impl Log for Wal {
    fn subscribe(
        &mut self,
        tables: &[&Tracked],
        checkpointer: &mut dyn LogCheckpointer,
    ) -> Result<Vec<Option<u32>>, PipelineError> {
        let tables: Vec<_> = tables.iter().map(|tracked| self.database.table_of(tracked)).collect::<Result<_, _>>()?;
        let memberships = Publisher(&self.database).subscribe(&tables, checkpointer)?;
        let followed = tables.iter().zip(&memberships).filter(|(_, membership)| membership.is_some());
        self.decoder.follow(followed.map(|(table, _)| table));
        Ok(memberships)
    }

    fn first_whole_transaction(&self) -> Result<Option<u64>, PipelineError> {
        Transactions(&self.database.connection).next_xid().map(Some)
    }

    fn has_rows(&self, partition: u32) -> bool {
        Catalog(&self.database.connection).has_rows(partition)
    }

    fn read<'a>(
        &mut self,
        wanted: &Wanted,
        mut wait: Duration,
        arena: &'a Arena,
    ) -> Result<LogBatch<'a>, PipelineError> {
        let (mut batch, mut bytes, mut is_drained) = (LogBatch::default(), 0, false);
        while wanted.has_room(&batch, bytes) {
            let wait = std::mem::take(&mut wait);
            let Some(event) = self.ahead.pop_front().map_or_else(|| self.receive(wait), |event| Ok(Some(event)))?
            else {
                is_drained = self.decoder.open.is_none();
                break;
            };
            match event {
                Event::Begin { commit_lsn, xid, commit_time } => {
                    self.decoder.begin(xid, commit_lsn);
                    self.database.connection.read_horizon.fetch_max(commit_lsn + 1, Ordering::Relaxed);
                    self.unseen.push_back((xid.into(), self.received));
                    self.commit_time = Some((commit_time / 1000 + EPOCH_MILLISECONDS).unsigned_abs());
                }
                Event::Commit { end_lsn } => (self.decoder.open, self.received) = (None, self.received.max(end_lsn)),
                // This is how the slot moves on while only other tables change.
                Event::KeepAlive { wal_end } if self.decoder.open.is_none() => {
                    self.received = self.received.max(wal_end)
                }
                Event::Data(data) => {
                    self.decoder.take(&data, wanted, &mut batch, arena)?;
                    bytes += data.len();
                }
                _ => {}
            }
            bytes += EVENT_BYTES;
        }
        self.prefetch.make_room();
        self.database.connection.read_horizon.fetch_max(self.received, Ordering::Relaxed);
        let silence = Some(self.heard.elapsed()).filter(|silence| *silence >= SENDER_TIMEOUT);
        let silent_since = silence.map(|silence| (jiff::Timestamp::now() - silence).as_millisecond().unsigned_abs());
        Ok(LogBatch { behind_since: self.commit_time.filter(|_| !is_drained).or(silent_since), ..batch })
    }

    fn fill_in<'a>(
        &mut self,
        tracked: &Tracked,
        rows: &mut [&mut Captured<'a>],
        dated_by: Option<&LogBatch>,
        max_bytes: usize,
        arena: &'a Arena,
    ) -> Result<Option<usize>, PipelineError> {
        let database = Arc::clone(&self.database);
        let filled = database.reader(tracked)?.fill_in(rows, max_bytes, arena, |snapshot| self.is_seen_by(snapshot))?;
        if let Some((batch, filled)) = dated_by.zip(filled.as_ref()) {
            self.date_values(tracked, rows, batch, filled, arena)?;
        }
        Ok(filled.map(|filled| filled.bytes))
    }

    fn take_new_columns(&mut self) -> Vec<(TableId, Vec<String>)> {
        self.decoder.take_new_columns()
    }

    fn has_reached(&self, offset: u64) -> bool {
        self.decoder.open.is_none() && self.received >= offset
    }

    fn position(&self) -> LogPosition {
        let lsn = format!("{:X}/{:X}", self.received >> 32, self.received as u32);
        LogPosition { number: self.received, fields: vec![("lsn", lsn)] }
    }

    fn is_seen_by(&mut self, snapshot: &Snapshot) -> bool {
        while self.unseen.pop_front_if(|(xid, _)| snapshot.sees(*xid)).is_some() {}
        self.unseen.is_empty()
    }

    /// All that queries may not see yet is to be read once more.
    fn record(&self, progress: &mut LogCheckpoint) {
        progress.confirmed = self.unseen.front().map_or(self.received, |(_, before)| *before);
    }

    fn confirm(&self, progress: &LogCheckpoint) {
        self.prefetch.confirm(progress.confirmed);
    }

    /// Gives the server a moment to learn what is confirmed, and to free the slot for the next reader.
    fn close(self: Box<Self>, progress: &LogCheckpoint) -> Result<(), PipelineError> {
        let Wal { prefetch, database, decoder, .. } = *self;
        let wait_until = |is_done: &dyn Fn(&Slot) -> bool| {
            let started = Instant::now();
            while database.slot()?.is_some_and(|slot| !is_done(&slot)) && started.elapsed() < 5 * FEEDBACK_INTERVAL {
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(())
        };
        wait_until(&|slot| slot.confirmed() >= progress.confirmed)?;
        drop((prefetch, decoder));
        wait_until(&|slot| !slot.is_active)
    }
}
