//! A collector's part of the report. Its streams are in that of the streams' worker. No I/O.

use super::run::Snapshot;
use crate::collector::checkpoint::CollectorCheckpoint;
use crate::engine::Engine;
use crate::error::PipelineError;
use crate::status::{BackfillReport, StreamReport};

/// Has an entry for each job that waits for a snapshot, or for the end of one to be written.
pub(super) fn of_snapshots(
    source: &str,
    checkpoint: &CollectorCheckpoint,
    snapshot: Option<&Snapshot>,
    unwritten: &[(String, bool)],
    failure: Option<&PipelineError>,
    engine: &Engine,
) -> Vec<StreamReport> {
    let report = |name: &String, percent, is_first, parked| StreamReport {
        name: format!("{source}/{name}"),
        job: name.clone(),
        table: Some(source.to_owned()),
        backfill: Some(BackfillReport { percent, is_first }),
        parked,
        ..StreamReport::default()
    };
    let has_due_table = |job: &str| {
        let names =
            checkpoint.due_tables.iter().map(|table| table.split_once('.').map_or(table.as_str(), |(_, name)| name));
        engine.job_named(job).is_some_and(|job| {
            names.into_iter().any(|name| engine.router.names(job, name) || engine.router.is_default(job))
        })
    };
    let percent = snapshot.map_or(0, |snapshot| snapshot.progress.percent());
    let of_job = |(name, job): (&String, &crate::collector::checkpoint::CollectedJob)| match job.is_due
        || has_due_table(name)
    {
        true => Some(report(name, percent, job.is_due && !job.is_loaded, failure.cloned())),
        false => unwritten.iter().find(|(job, _)| job == name).map(|(_, is_first)| report(name, 99, *is_first, None)),
    };
    checkpoint.jobs.iter().filter_map(of_job).collect()
}
