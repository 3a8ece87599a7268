//! A database's stream of committed changes, in commit order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Cascade, LogCheckpoint, LogOffset, ReaderId, Rename, RowId, Snapshot, Table, TableId, Tracked};
use crate::error::PipelineError;
use crate::record::{Arena, Change, Position, Value};

/// Values that were left out of the log are read up to this size at once.
pub const FILL_BYTES: usize = 8 << 20;
/// A larger batch falls out of the processor's cache, and out of Redis's.
pub const BATCH_BYTES: usize = 1 << 20;

/// One changed row of a tracked table.
#[derive(Clone)]
pub struct Captured<'a> {
    pub reader: ReaderId,
    /// As [`Snapshot::sees`] takes it.
    pub transaction: u64,
    pub change: Change<'a>,
    /// Why the change holds no more than its key.
    pub fault: Option<String>,
    pub id: RowId,
    /// Of an update that changed its row's ID and not its key.
    pub old_id: Option<RowId>,
    /// Whether its table could not be read for the values that the log left out.
    pub is_unreadable: bool,
    /// The values of each of the table's `referring_columns`.
    pub references: Vec<RowId>,
    /// The keys of the parents of the rows that it includes, where their changes are passed on unlogged.
    pub included_parents: Vec<String>,
}

/// A change of a row that is a part of documents.
pub struct Invalidation {
    pub reader: ReaderId,
    pub position: Position,
    pub old: Option<RowVersion>,
    pub new: Option<RowVersion>,
}

pub struct RowVersion {
    pub id: RowId,
    /// The values by which it is included. `None` if the log leaves them out.
    pub join: Option<RowId>,
}

impl Captured<'_> {
    /// Whether the log has left out some of its values.
    pub fn lacks_values(&self) -> bool {
        self.fault.is_none()
            && self.change.after.is_some_and(|row| row.values().any(|value| matches!(value, Value::Unavailable)))
    }
}

/// Something that has happened to a table's rows, and that the log does not give as changes.
pub enum Discontinuity {
    /// They may have other values.
    Altered,
    /// Some may be gone too, for this reason.
    Missed(String),
}

/// What a statement in the log did to a table, on a server whose catalog cannot tell it afterwards.
#[derive(Debug, PartialEq)]
pub enum SchemaChange {
    Columns { table: Table, renamed: Vec<Rename>, drops_any: bool },
    TableRenamed { from: Table, to: Table },
}

pub struct Truncate {
    pub table: TableId,
    pub transaction: u64,
    pub position: Position,
}

#[derive(Default)]
pub struct LogBatch<'a> {
    /// They come after all of `rows`.
    pub schema_changes: Vec<SchemaChange>,
    pub rows: Vec<Captured<'a>>,
    pub invalidations: Vec<Invalidation>,
    pub truncates: Vec<Truncate>,
    pub cascades: Vec<Cascade>,
    pub discontinuities: BTreeMap<TableId, Discontinuity>,
    /// The batch ends early where the log shows a table otherwise than the catalog did. This is that transaction.
    pub catalog_change: Option<u64>,
    /// When its last transaction committed, in milliseconds since 1970, unless the log had no more.
    pub behind_since: Option<u64>,
}

impl LogBatch<'_> {
    pub fn change_count(&self) -> usize {
        self.rows.len() + self.invalidations.len() + self.cascades.len()
    }

    /// Puts the rows from `start` on in the log's order, after each of a table's jobs has added its own.
    pub fn sort_from(&mut self, start: usize) {
        self.rows[start..].sort_by_key(|row| row.change.position);
    }
}

/// What a read of the log is to give.
pub struct Wanted<'w> {
    pub readers: &'w dyn Fn(TableId) -> &'w [Arc<Tracked>],
    pub batch_size: usize,
    pub batch_bytes: usize,
    pub max_event_bytes: usize,
}

impl Wanted<'_> {
    /// `bytes` of the log have been read for the batch.
    pub fn has_room(&self, batch: &LogBatch, bytes: usize) -> bool {
        batch.change_count() < self.batch_size && bytes < self.batch_bytes && batch.catalog_change.is_none()
    }
}

/// The source's saved progress, as a log needs it.
pub trait LogCheckpointer {
    fn log(&mut self) -> &mut LogCheckpoint;

    fn save(&mut self) -> Result<(), PipelineError>;

    /// Puts in the status why the start takes long.
    fn report_delay(&self, why: PipelineError);
    /// Whether some table has been followed before.
    fn has_tables(&self) -> bool;

    /// Has each later save raise [`LogCheckpoint::read_horizon`] to this offset.
    fn track_read_horizon(&mut self, horizon: std::sync::Arc<std::sync::atomic::AtomicU64>);

    /// Every table is to be read again, once this is saved.
    fn note_gap(&mut self, cause: &str);

    /// For when the positions that follow cannot be compared with the earlier ones. It saves.
    fn forget_positions(&mut self) -> Result<(), PipelineError>;
}

/// A place between two transactions.
#[derive(Default)]
pub struct LogPosition {
    pub number: LogOffset,
    /// The same in the database's own terms.
    pub fields: Vec<(&'static str, String)>,
}

pub trait Log: Send {
    /// Makes the log give the changes of these tables, which have just been described. For each, a number that stays
    /// the same for as long as it does so, or `None` if it cannot yet.
    fn subscribe(
        &mut self,
        tables: &[&Tracked],
        checkpointer: &mut dyn LogCheckpointer,
    ) -> Result<Vec<Option<u32>>, PipelineError>;

    /// For a table that has just been subscribed to: transactions before this one may change rows that the log will not give.
    fn first_whole_transaction(&self) -> Result<Option<u64>, PipelineError> {
        Ok(None)
    }

    /// For a partition that is new: whether it may have come with rows.
    fn has_rows(&self, _partition: u32) -> bool {
        true
    }

    /// Waits up to `wait` for the first change, and never for more.
    fn read<'a>(&mut self, wanted: &Wanted, wait: Duration, arena: &'a Arena) -> Result<LogBatch<'a>, PipelineError>;

    /// Fills in the values that the log left out of `rows`, from the table as it is now; a row that is gone stays as it
    /// is. Gives their size; past [`FILL_BYTES`] some may be left out. Fills in nothing, and gives `None`, if the table
    /// cannot be read or a query does not yet see all that has been read.
    ///
    /// If `dated_by` is given, which is the batch that has the rows, each change is told its `newer_columns`.
    fn fill_in<'a>(
        &mut self,
        _tracked: &Tracked,
        _rows: &mut [&mut Captured<'a>],
        _dated_by: Option<&LogBatch>,
        _max_bytes: usize,
        _arena: &'a Arena,
    ) -> Result<Option<usize>, PipelineError> {
        Ok(Some(0))
    }

    /// Each table that has come with other columns than the catalog had, with their names.
    fn take_new_columns(&mut self) -> Vec<(TableId, Vec<String>)>;

    fn has_reached(&self, offset: LogOffset) -> bool;

    /// Every transaction that committed before it has been read.
    fn position(&self) -> LogPosition;

    /// Whether a query with this snapshot saw all that has been read. A commit is in the log a moment before queries
    /// see it, and under synchronous replication that moment can be long.
    fn is_seen_by(&mut self, snapshot: &Snapshot) -> bool;

    /// The name of a transaction that has changed the table, and that queries will not see until someone commits it.
    fn undecided(&self, _table: TableId) -> Option<&str> {
        None
    }

    /// Notes where to start again, once all that has been read is dealt with.
    fn record(&self, progress: &mut LogCheckpoint);

    /// Lets the server drop the log that is no longer needed, once `progress` is saved.
    fn confirm(&self, _progress: &LogCheckpoint) {}

    fn close(self: Box<Self>, _progress: &LogCheckpoint) -> Result<(), PipelineError> {
        Ok(())
    }
}
