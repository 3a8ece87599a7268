//! The running pipeline. A supervisor runs one worker for each source, and every worker has the same loop and the
//! same batch path.

pub mod batch;
mod collector;
mod config;
mod context;
mod database;
mod idle;
mod pending;
mod queueing;
mod reclaim;
mod removed;
mod session;
mod streams;
mod supervisor;
mod tally;
pub mod tuning;
mod worker;
mod worker_status;

pub use config::{Config, Options, Share};
pub use database::row_id;
pub use streams::{event_id, indexed_table_of};
pub use supervisor::{FlowingSource, Supervisor};
