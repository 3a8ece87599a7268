//! Reads PostgreSQL: its tables in chunks, and its log through pgoutput.

mod catalog;
mod checks;
mod database;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod inbox;
mod kinds;
mod literal;
mod log;
mod login;
mod pgoutput;
mod publication;
mod reader;
mod rows;
mod slot;
mod snapshot;
mod time;
mod tracked;
mod values;

pub use catalog::{Listed, Server, Table};
pub use checks::{Fault, Faults};
pub use database::Database;
pub use log::{Captured, Log, LogBatch, Source};
pub use pgwire_replication::Lsn;
pub use publication::Publication;
pub use reader::{Chunk, Cursor, FILL_BYTES, Unread};
pub use slot::{Names, Slot};
pub use snapshot::Snapshot;
pub use tracked::{RowId, Tracked};
