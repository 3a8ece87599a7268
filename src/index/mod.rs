//! The row index: for each row, the places that it has written in a target, and the keys that it has read.
//!
//! A *place* is a whole key, some fields of a key, a member of a set, or a nested row of a document. A row's *entry*
//! lists its places, and a *reverse record* leads from a key back to one of its rows. What many places have in common
//! is stored once, as a *layout*. All of it is a stored format: see docs/architecture.md.

mod batch;
mod changes;
mod commands;
mod consequences;
mod entry;
mod fields;
mod keys;
mod layout;
mod overlap;
mod prefetch;
mod query;
mod reconcile;
mod recovery;
mod refresh;
mod registry;
mod removal;
mod row;
mod scan;
mod store;
mod target;
mod view;

pub use batch::{Concurrency, IndexBatch};
pub use consequences::{Consequences, Notice, NoticeKind};
pub use query::{FoundRows, IndexQuery, Location, RecordedPlace};
pub use refresh::{Cause, KeyRows, Refresh, Replay, Work};
pub use registry::{TableRecord, TableStatus};
pub use row::TableTag;
pub use row::{Coverage, IndexedRow, IndexedTable, Record, join_id, split_id};
pub use scan::IndexScan;
pub use target::RowIndex;
