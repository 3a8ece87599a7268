//! The worker for all external sources. It also reports the pipeline's counts, so every processor has one.

mod admission;
mod batch;
mod claim;
mod delivery;
mod indexing;
mod intake;
mod partitions;
mod removal;
mod report;
mod source;

pub use indexing::{event_id, indexed_table_of};
pub(super) use source::StreamConnector;
