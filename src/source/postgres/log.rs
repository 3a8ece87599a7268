//! The stream of committed changes, in commit order.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use pgwire_replication::{PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent};
use postgres_protocol::escape::escape_identifier;

use super::database::{self, Failure};
use super::inbox::Inbox;
use super::login::SESSION;
use super::pgoutput::{self, Message, Relation};
use super::rows::Layout;
use super::{Database, Lsn, Names, RowId, Slot, Snapshot, Tracked};
use crate::record::{Arena, Change, Position, Value};
use crate::server::{SILENCE_TIMEOUT, Trouble};
use crate::spec::Capture;
use crate::spec::status::Reason;

/// The server asks for a sign of life after half of this. We say nothing unasked while idle, so that it does ask, and
/// so a connection that is silent for all of it is dead.
const SENDER_TIMEOUT: Duration = Duration::from_secs(20);
const FEEDBACK_INTERVAL: Duration = Duration::from_millis(200);
/// Each may be as large as an event.
const BUFFERED_MESSAGES: usize = 16;
const BATCH_BYTES: usize = 4 << 20;
/// PostgreSQL counts time from 2000.
const EPOCH_MILLISECONDS: i64 = 946_684_800_000;

/// One changed row of a tracked table.
#[derive(Clone)]
pub struct Captured<'a> {
    pub table: u32,
    pub xid: u32,
    pub change: Change<'a>,
    /// Why the change holds no more than its key.
    pub fault: Option<String>,
    pub id: RowId,
    /// Of an update that changed its row's ID and not its key.
    pub former_id: Option<RowId>,
}

impl Captured<'_> {
    /// Whether the log has left out some of its values.
    pub fn lacks_values(&self) -> bool {
        self.fault.is_none()
            && self.change.after.is_some_and(|row| row.values().any(|value| matches!(value, Value::Unavailable)))
    }
}

#[derive(Default)]
pub struct LogBatch<'a> {
    pub rows: Vec<Captured<'a>>,
    /// The table, the transaction and the position of each TRUNCATE.
    pub truncates: Vec<(u32, u32, Position)>,
    /// It ends at news of columns or of a table that the catalog did not have when it was last read.
    pub wants_catalog: bool,
    /// It ends because the log had no more.
    pub is_drained: bool,
}

pub struct Log {
    inbox: Inbox,
    relations: HashMap<u32, Relation>,
    /// By relation: `None` for one that is not tracked.
    layouts: HashMap<u32, Option<Rc<Layout>>>,
    /// The transaction that is being read, and the position of its next change.
    open: Option<(u32, Position)>,
    /// Every transaction that committed before this has been read.
    received: Lsn,
    /// Transactions that have been read and that queries may not see yet, each with `received` as it was before.
    unseen: VecDeque<(u32, Lsn)>,
    new_columns: Vec<(u32, Vec<String>)>,
    heard: Instant,
    /// When the last transaction committed, in milliseconds since 1970.
    pub commit_time: u64,
}

impl Log {
    pub fn start(database: &Database, names: &Names, from: Lsn) -> Result<Log, Trouble> {
        let login = &database.login;
        let config = ReplicationConfig::new(
            &login.host,
            &login.user,
            &login.password,
            &login.database,
            &names.slot,
            escape_identifier(&names.publication),
        )
        .with_port(login.port)
        .with_tls(database.tls.config.clone())
        .with_start_lsn(from)
        .with_status_interval(FEEDBACK_INTERVAL)
        .with_wakeup_interval(3 * SENDER_TIMEOUT)
        .with_buffer_size(BUFFERED_MESSAGES)
        .with_application_name("rdi")
        .with_options(format!("{SESSION} -c wal_sender_timeout={}s", SENDER_TIMEOUT.as_secs()));
        let start = async {
            let mut client = ReplicationClient::connect(config).await?;
            client.wait_started().await.map(|()| client).map_err(Failure::from)
        };
        let client =
            database::within(&database.runtime, SILENCE_TIMEOUT, start).map_err(|failure| database.trouble(failure))?;
        let (relations, layouts, unseen, new_columns) = Default::default();
        Ok(Log {
            inbox: Inbox::fill_from(client, &database.runtime),
            relations,
            layouts,
            open: None,
            received: from,
            unseen,
            new_columns,
            heard: Instant::now(),
            commit_time: 0,
        })
    }

    /// Waits up to `wait` for the first message, and never for more. `tracked` finds the table of a relation.
    pub fn read<'a, 't>(
        &mut self,
        source: &Source<'_, impl Fn(u32) -> Option<&'t Tracked>>,
        wait: Duration,
        arena: &'a Arena,
    ) -> Result<LogBatch<'a>, Trouble> {
        let (mut batch, mut bytes, mut wait) = (LogBatch::default(), 0, wait);
        while batch.rows.len() < source.batch_size && bytes < BATCH_BYTES && !batch.wants_catalog {
            let Some(event) = self.next(source.database, std::mem::take(&mut wait))? else {
                batch.is_drained = self.open.is_none();
                break;
            };
            match event {
                ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                    self.open = Some((xid, Position { offset: final_lsn.as_u64(), sequence: 0 }));
                    self.unseen.push_back((xid, self.received));
                    self.commit_time = (commit_time_micros / 1000 + EPOCH_MILLISECONDS).unsigned_abs();
                }
                ReplicationEvent::Commit { end_lsn, .. } => {
                    (self.open, self.received) = (None, self.received.max(end_lsn))
                }
                // This is how the slot moves on while only other tables change.
                ReplicationEvent::KeepAlive { wal_end, .. } if self.open.is_none() => {
                    self.received = self.received.max(wal_end)
                }
                ReplicationEvent::XLogData { data, .. } => {
                    self.take(&data, source, &mut batch, arena).map(|()| bytes += data.len())?
                }
                _ => {}
            }
            // Transactions with nothing for us must not hold the caller up either.
            bytes += 1000;
        }
        self.inbox.make_room();
        Ok(batch)
    }

    fn next(&mut self, database: &Database, wait: Duration) -> Result<Option<ReplicationEvent>, Trouble> {
        match self.inbox.next(&database.runtime, wait) {
            Some(Ok(Some(event))) => {
                self.heard = Instant::now();
                Ok(Some(event))
            }
            None if self.heard.elapsed() < SENDER_TIMEOUT => Ok(None),
            None | Some(Ok(None)) => Err(database.complain(Reason::Unreachable, "its log has gone silent")),
            Some(Err(error)) => Err(database.trouble(error.into())),
        }
    }

    fn take<'a, 't>(
        &mut self,
        data: &[u8],
        source: &Source<'_, impl Fn(u32) -> Option<&'t Tracked>>,
        batch: &mut LogBatch<'a>,
        arena: &'a Arena,
    ) -> Result<(), Trouble> {
        let unreadable =
            || source.database.complain(Reason::ServerRefuses, "its log has a message that cannot be read");
        match pgoutput::parse(data).ok_or_else(unreadable)? {
            Message::Other => {}
            Message::Relation(relation) => {
                batch.wants_catalog =
                    !(source.tracked)(relation.oid).is_some_and(|tracked| Layout::is_current(&relation, tracked));
                if batch.wants_catalog {
                    self.new_columns
                        .push((relation.oid, relation.columns.iter().map(|column| column.name.clone()).collect()));
                }
                self.layouts.remove(&relation.oid);
                self.relations.insert(relation.oid, relation);
            }
            Message::Truncate(relations) => {
                let (xid, position) = self.step().ok_or_else(unreadable)?;
                batch.truncates.extend(
                    relations.into_iter().filter_map(&source.tracked).map(|tracked| (tracked.table.oid, xid, position)),
                );
            }
            Message::Row { relation, old, new, is_insert } => {
                let (xid, position) = self.step().ok_or_else(unreadable)?;
                if let Some((layout, tracked)) = self.layout(relation, source)?.zip((source.tracked)(relation)) {
                    let row = super::rows::Row {
                        layout: &layout,
                        tracked,
                        xid,
                        position,
                        max_bytes: source.max_event_bytes,
                        arena,
                    };
                    row.capture(old, new, is_insert, &mut batch.rows);
                }
            }
        }
        Ok(())
    }

    /// Every message gets two positions, tracked or not, so that a replay gives the same ones.
    fn step(&mut self) -> Option<(u32, Position)> {
        let (xid, next) = self.open.as_mut()?;
        Some((*xid, std::mem::replace(next, next.next().next())))
    }

    fn layout<'t>(
        &mut self,
        oid: u32,
        source: &Source<'_, impl Fn(u32) -> Option<&'t Tracked>>,
    ) -> Result<Option<Rc<Layout>>, Trouble> {
        if !self.layouts.contains_key(&oid) {
            let known = self.relations.get(&oid).zip((source.tracked)(oid));
            let layout = known
                .map(|(relation, tracked)| Layout::new(relation, tracked, source.database, source.capture))
                .transpose()?;
            self.layouts.insert(oid, layout.map(Rc::new));
        }
        Ok(self.layouts.get(&oid).cloned().flatten())
    }

    /// To be called when the tracked tables have changed.
    pub fn forget_layouts(&mut self) {
        self.layouts.clear();
    }

    /// Each relation that has come with other columns than the catalog had, with their names.
    pub fn take_new_columns(&mut self) -> Vec<(u32, Vec<String>)> {
        std::mem::take(&mut self.new_columns)
    }

    pub fn has_reached(&self, lsn: Lsn) -> bool {
        self.open.is_none() && self.received >= lsn
    }

    /// Whether a query with this snapshot saw all that has been read. A commit is in the log a moment before queries
    /// see it, and under synchronous replication that moment can be long.
    pub fn is_seen_by(&mut self, snapshot: &Snapshot) -> bool {
        while self.unseen.pop_front_if(|(xid, _)| snapshot.sees(*xid)).is_some() {}
        self.unseen.is_empty()
    }

    /// Where to start again so that all that queries may not see is read once more.
    pub fn restart_point(&self) -> Lsn {
        self.unseen.front().map_or(self.received, |(_, before)| *before)
    }

    /// Lets the server drop the log before `lsn`.
    pub fn confirm(&self, lsn: Lsn) {
        self.inbox.confirm(lsn);
    }

    /// Gives the server a moment to learn of `confirmed`, and to free the slot for the next reader.
    pub fn close(self, database: &Database, names: &Names, confirmed: Lsn) -> Result<(), Trouble> {
        let wait_until = |is_done: &dyn Fn(&Slot) -> bool| {
            let started = Instant::now();
            while database.slot(&names.slot)?.is_some_and(|slot| !is_done(&slot))
                && started.elapsed() < 5 * FEEDBACK_INTERVAL
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(())
        };
        wait_until(&|slot| slot.confirmed() >= confirmed)?;
        drop(self.inbox);
        wait_until(&|slot| !slot.is_active)
    }
}

/// What reading needs to know.
pub struct Source<'s, F> {
    pub database: &'s Database,
    pub capture: &'s Capture,
    /// Finds the table that a relation is, or is a partition of.
    pub tracked: F,
    pub batch_size: usize,
    pub max_event_bytes: usize,
}

impl From<PgWireError> for Failure {
    fn from(error: PgWireError) -> Failure {
        match &error {
            PgWireError::Server(text) if let Some((message, code)) = text.rsplit_once(" (SQLSTATE ") => {
                Failure::refused(code.trim_end_matches(')'), message)
            }
            _ => database::unreachable(&error),
        }
    }
}
