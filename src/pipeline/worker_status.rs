//! Each worker's part of the processor's report, and how the parts are put together. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::config::Config;
use crate::error::PipelineError;
use crate::status::{JobReport, Report, SourceReport, StreamReport};

pub(super) struct WorkerStatus {
    /// The database that it reads. `None` for the worker of all external sources.
    pub source: Option<String>,
    /// What it has taken up.
    pub config: Arc<Config>,
    /// Whether it has reached all its servers since the start.
    pub has_started: bool,
    pub error: Option<PipelineError>,
    /// Grows by one each time that it has checked its fences and its tables.
    pub heartbeats: u64,
    /// By job, and then by counter. Only the worker of the external sources has them.
    pub counts: Option<BTreeMap<String, BTreeMap<String, u64>>>,
    pub warnings: BTreeMap<String, BTreeSet<String>>,
    /// By job, why its edit is not taken up.
    pub refusals: BTreeMap<String, String>,
    pub streams: Vec<StreamReport>,
    pub database: Option<SourceReport>,
    /// The jobs that its checkpoint names, for a database that has not been reached yet.
    pub saved_jobs: BTreeSet<String>,
}

impl WorkerStatus {
    pub fn new(source: Option<String>, config: Arc<Config>) -> WorkerStatus {
        let (warnings, refusals, streams, saved_jobs) = Default::default();
        WorkerStatus {
            source,
            config,
            has_started: false,
            heartbeats: 0,
            error: None,
            counts: None,
            warnings,
            refusals,
            streams,
            database: None,
            saved_jobs,
        }
    }

    /// For when the source cannot be read. Changes may be waiting from now on, and no one knows how many.
    pub fn note_outage(&mut self) {
        let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        for stream in &mut self.streams {
            stream.backlog = None;
            stream.waiting_since = stream.waiting_since.or(Some(now).filter(|_| stream.parked.is_none()));
        }
    }

    /// Adds this worker's part to a report that [`empty_report`] made of `latest`.
    pub fn add_to(&self, report: &mut Report, latest: &Config) {
        report.has_started &= self.has_started;
        report.has_counts |= self.counts.is_some();
        report.error = self.error.clone().or(report.error.take());
        report.streams.extend(self.streams.iter().cloned());
        report.sources.extend(self.source.clone().zip(self.database.clone()));
        let (pipeline, engine) = (&latest.definition.pipeline, &latest.engine);
        let server =
            self.source.as_ref().and_then(|source| Some(pipeline.spec.sources.get(source)?.server_name(source)));
        let fed: BTreeSet<_> = self.streams.iter().map(|stream| &stream.job).chain(&self.saved_jobs).collect();
        let is_current = std::ptr::eq(&*self.config, latest);
        for id in engine.job_ids() {
            let name = engine.name_of(id).to_owned();
            let Some(job) = report.jobs.get_mut(&name) else { continue };
            let may_feed = server
                .as_ref()
                .map_or(pipeline.spec.has_stream_source(), |server| engine.router.takes_server(id, server));
            let runs_it = is_current || version_of(&self.config, &name) == version_of(latest, &name);
            match &self.error {
                Some(error) if fed.contains(&name) => job.source_error = Some(error.clone()),
                Some(error) if may_feed => job.possible_source_error = Some(error.clone()),
                None if may_feed || fed.contains(&name) => job.is_starting |= !self.has_started || !runs_it,
                _ => {}
            }
            job.warnings.extend(self.warnings.get(&name).into_iter().flatten().cloned());
            job.refusal = job.refusal.take().or_else(|| self.refusals.get(&name).filter(|_| runs_it).cloned());
        }
        for (name, counts) in self.counts.iter().flatten() {
            report.jobs.get_mut(name).into_iter().for_each(|job| job.counts.clone_from(counts));
        }
    }
}

/// The UID and the generation of a job that runs.
fn version_of(config: &Config, name: &str) -> Option<(Option<String>, i64)> {
    let job = config.job(name).filter(|_| config.engine.job_named(name).is_some())?;
    Some((job.resource.as_ref().and_then(|resource| resource.uid.clone()), job.generation()))
}

pub(super) fn empty_report(config: &Config) -> Report {
    let names = config.engine.job_ids().map(|job| config.engine.name_of(job)).chain([""]);
    let jobs = names.map(|name| {
        let (uid, generation) = version_of(config, name).unwrap_or_default();
        (name.to_owned(), JobReport { uid, generation, ..JobReport::default() })
    });
    Report {
        generation: config.definition.pipeline.generation(),
        config_hash: config.hash.clone(),
        has_started: true,
        jobs: jobs.collect(),
        ..Report::default()
    }
}
