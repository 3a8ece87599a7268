//! What the processor and its commands need of a database, and what the readers of all kinds of database share.
//!
//! A reader gives each row as text, from its log as from its tables, so both become values in one way.

mod buffer;
mod cascade;
mod chunk;
mod compound;
mod documents;
mod faults;
mod ids;
pub mod include_query;
mod included_rows;
mod log;
mod login;
mod progress;
mod relations;
mod renames;
mod rows;
mod snapshot;
mod time;
mod tracked;
mod tuple;
mod values;

use std::sync::Arc;

pub use buffer::{CHUNK_BYTES, Rows};
pub use cascade::{Cascade, ForeignKey, Rule};
pub use chunk::{Chunk, ChunkRequest, Cursor, Read, ReadObstacle, Spool, SpooledRows};
pub use faults::{Fault, Faults};
pub use ids::{ReaderId, RowId, TableId};
pub use include_query::{IncludeQuery, IncludeRequest, QueryFailure};
pub use log::{
    BATCH_BYTES, Captured, Discontinuity, FILL_BYTES, Invalidation, Log, LogBatch, LogCheckpointer, LogPosition,
    RowVersion, SchemaChange, Truncate, Wanted,
};
pub use login::{Login, TlsMode};
pub use progress::{BinlogCheckpoint, LogCheckpoint, Origin};
pub use relations::{Reference, Relations};
pub use renames::{Rename, Renames};
pub use rows::{Layout, OldTuple, Row, vanished_row};
pub use snapshot::{LogOffset, Snapshot, Visibility};
pub use tracked::{
    AttachedPartition, Column, Field, Form, Include, IncludedCascade, IncludedValue, StorageVersion, Table, Tracked,
    ValueVersion, Watch, numbered, reader_id,
};
pub use tuple::{Cell, Tuple, UNDECODABLE_MARK, check_size, object, value_of};
pub use values::{Converter, DecimalSize, KeyType, Kind, shown_bytes};

use crate::engine::Needs;
use crate::error::{PipelineError, Reason};
use crate::expr::remote::Dialect;
use crate::secrets::Secrets;

pub struct ServerState {
    /// The name under which one pipeline owns the log.
    pub partition: String,
    pub faults: Faults,
}

/// What a server keeps for us.
pub struct Retention {
    pub slot: String,
    /// `None` while there is no such slot.
    pub bytes: Option<u64>,
}

/// A table, as it was checked for one job or include.
pub struct TableDescription {
    pub tracked: Tracked,
    pub needs: Needs,
    pub faults: Faults,
}

/// Only `follow` and `release` change anything on the server.
pub trait Database: Send + Sync {
    fn login(&self) -> &Login;

    fn inspect(&self) -> Result<ServerState, PipelineError>;

    fn retention(&self) -> Result<Option<Retention>, PipelineError>;

    /// All but the server's own.
    fn list_tables(&self) -> Result<Vec<Table>, PipelineError>;

    fn list_views(&self) -> Result<Vec<Table>, PipelineError>;

    /// A table that may be gone by now.
    fn table_named(&self, schema: &str, name: &str) -> Table;

    /// Describes each table once for each of its needs, in their order. Reads go by the last description.
    fn describe(&self, needs_of: &dyn Fn(&Table) -> Vec<Needs>) -> Result<Vec<TableDescription>, PipelineError>;

    fn relations(&self, tracked: &Tracked) -> Result<Relations, PipelineError>;

    fn dialect(&self) -> Dialect;

    /// Tries an include's query on no rows. Returns why the server refuses it, if it does.
    fn check_include(&self, including: &Tracked, include: &Include) -> Result<Option<String>, PipelineError>;

    /// Returns the condition that holds for the rows which include a row with one of these join values.
    fn including_condition(
        &self,
        including: &Tracked,
        include: &Include,
        values: &[Vec<String>],
    ) -> Result<String, PipelineError>;

    /// A text that is cheap to get, and that changes with most changes of tables. `None` if the server has none, and
    /// its log tells of every change.
    fn catalog_version(&self) -> Result<Option<String>, PipelineError>;

    /// A guess, or 0.
    fn estimate_rows(&self, tracked: &Tracked) -> Result<u64, PipelineError>;

    /// Reads rows in the order of the table's key, with what they include, in a short transaction of their own.
    fn read_chunk(&self, request: &ChunkRequest) -> Read;

    /// Reads those of these rows that are there, from the table itself. Each has the text of the columns of its ID.
    fn read_rows(&self, tracked: &Tracked, ids: &[Vec<&str>]) -> Read;

    /// Those that change rows of the described tables, or of their parents, without that being logged.
    fn cascading_keys(&self) -> Vec<Arc<ForeignKey>> {
        Vec::new()
    }

    /// What a query would see now.
    fn snapshot(&self) -> Result<Snapshot, PipelineError>;

    /// The log offset at which the log has every commit so far.
    fn end_of_log(&self) -> Result<u64, PipelineError>;

    /// Reads the log on from the saved progress, or else from now.
    fn follow(self: Arc<Self>, checkpointer: &mut dyn LogCheckpointer) -> Result<Box<dyn Log>, PipelineError>;

    /// Names the transaction that has been open the longest, where a start can wait for one.
    fn oldest_transaction(&self) -> Result<Option<String>, PipelineError> {
        Ok(None)
    }

    /// The values that a column of this type can have, as far as they can be told from text.
    fn key_type(&self, type_name: &str) -> KeyType;

    fn error(&self, reason: Reason, message: &str) -> PipelineError {
        PipelineError::new(reason, message).context(&self.login().label)
    }

    /// Whether a Secret or a certificate file has changed since the connection was made.
    fn is_outdated(&self, capture: &crate::spec::Capture, secrets: &Secrets) -> bool {
        Login::resolve(capture, secrets).is_ok_and(|login| login != *self.login())
    }
}
