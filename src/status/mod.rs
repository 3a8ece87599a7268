//! What a processor reports: on `/status`, which the operator reads, and on `/metrics`.

mod metrics;
mod report;

pub use metrics::Metrics;
pub use report::{
    BackfillReport, CheckReport, JobReport, RemovalReport, Report, SourceReport, StopRequest, StreamReport,
    TableSelector,
};

/// The port on which a processor pod serves `/status`, `/metrics` and `/healthz`.
pub const HTTP_PORT: u16 = 8080;
