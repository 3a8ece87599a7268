//! The worker for one database. One thread writes its log and its backfills, so that they have one order.

mod ahead;
mod backfiller;
mod cascades;
mod catalog;
mod checkpointer;
mod fill;
mod followed;
mod follower;
mod held;
mod included_tables;
mod including;
mod indexing;
mod invalidator;
mod join_index;
mod outcomes;
mod planner;
mod position;
mod queue;
mod refresher;
mod report;
mod rows;
mod source;
mod strays;
mod sweeper;

pub use followed::row_id;
pub(super) use source::DatabaseConnector;
