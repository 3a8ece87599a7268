//! The worker that runs Debezium Server for one source. Its events go to streams, which the streams' worker reads.
//!
//! One process follows the log. For a snapshot it is stopped, a second one reads the tables, and the first then goes
//! on from where it was. So a row that changes meanwhile ends with its last change.

mod postgres;
mod report;
mod run;
mod source;
mod store;

pub(super) use source::CollectorConnector;
