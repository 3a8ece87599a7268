//! The running pipeline: order, retries, rejections, and what it tells about itself.

mod lot;
mod metrics;
mod partition;
mod release;
pub mod report;
mod session;
mod settle;
mod survey;
mod tuning;
mod worker;

use std::sync::mpsc::Receiver;

use parking_lot::Mutex;

use crate::server::{Secrets, Trouble};
use crate::spec::Definition;
use metrics::Metrics;
pub use release::release;
use report::Report;

/// The port on which a processor pod serves `/status`, `/metrics` and `/healthz`.
pub const HTTP_PORT: u16 = 8080;

#[derive(Clone)]
pub struct Options {
    pub secrets: Secrets,
    /// This process's number, and the number of processes.
    pub share: (u16, u16),
    pub until_idle: bool,
    /// Whether someone reads the report. If not, trouble that only a person can mend ends the run.
    pub is_observed: bool,
}

/// What other threads can see of a processor.
pub struct Observed {
    report: Mutex<Report>,
    metrics: Metrics,
}

impl Observed {
    pub fn new(pipeline: &str) -> Observed {
        Observed { report: Mutex::default(), metrics: Metrics::new(pipeline) }
    }

    pub fn report(&self) -> Report {
        self.report.lock().clone()
    }

    pub fn metrics(&self) -> String {
        self.metrics.render(&self.report())
    }
}

/// Runs on the calling thread, until the sender of `stop` is dropped. The batch in hand is finished first.
pub fn run(
    definition: &Definition,
    options: &Options,
    observed: &Observed,
    stop: &Receiver<()>,
) -> Result<(), Trouble> {
    let (engine, _) = crate::engine::compile(definition);
    *observed.report.lock() = Report::starting(definition, &engine);
    worker::Worker::new(definition, &engine, options, observed).run(stop)
}
