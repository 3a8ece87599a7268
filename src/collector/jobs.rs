//! Which jobs a collector feeds, and which tables each may select. No I/O.

use std::collections::BTreeMap;

use serde_json::json;

use super::checkpoint::{CollectedJob, Due};
use super::patterns::{Patterns, any_of, escape};
use crate::engine::Engine;
use crate::spec::{Backfill, Definition, Names, Snapshots, only_tunes_debezium, short_hash};

#[derive(Default)]
pub struct Jobs {
    pub states: BTreeMap<String, CollectedJob>,
    patterns: BTreeMap<String, String>,
    /// The `*` jobs.
    defaults: Vec<String>,
    /// The names of tables that have a job of their own in every schema.
    dedicated: Vec<String>,
}

/// Returns whether the job's tables are read with no request.
pub fn is_automatic(definition: &Definition, source: &str, job: &str) -> bool {
    let is_manual = definition.jobs.iter().any(|one| one.name == job && one.spec.backfill == Some(Backfill::Manual));
    let source = definition.pipeline.spec.sources.get(source);
    !is_manual && source.is_some_and(|source| Snapshots::of(source) != Snapshots::OnRequest)
}

impl Jobs {
    pub fn of(definition: &Definition, engine: &Engine, source: &str) -> Jobs {
        let (pipeline, mut jobs) = (&definition.pipeline, Jobs::default());
        let Some((spec, kind)) = pipeline.spec.sources.get(source).and_then(|spec| Some((spec, spec.kind()?))) else {
            return jobs;
        };
        let shaping: BTreeMap<_, _> =
            spec.properties().filter(|(name, _)| !only_tunes_debezium(name) && !name.contains("ssl")).collect();
        let of_source = json!([shaping, pipeline.body["sources"][source]["tables"], spec.schemas, spec.databases]);
        for job in definition.all_jobs() {
            let id =
                engine.job_named(&job.name).filter(|id| engine.router.takes_server(*id, &spec.server_name(source)));
            let Some((id, selector)) = id.zip(job.spec.source.as_ref()) else { continue };
            let state = CollectedJob {
                version: short_hash(json!([engine.shape_of(id), job.body["source"], of_source]).to_string()),
                requests: [job.backfill_request(), pipeline.backfill_request()],
                is_automatic: is_automatic(definition, source, &job.name),
                ..CollectedJob::default()
            };
            let is_narrowed = selector.db.is_some() || selector.schema.is_some() || selector.exclude.is_some();
            match engine.router.is_default(id) {
                true => jobs.defaults.push(job.name.clone()),
                false if is_narrowed || selector.case_insensitive == Some(false) => {}
                false => {
                    let names = selector.table.iter().flat_map(Names::as_slice);
                    jobs.dedicated
                        .extend(names.filter(|name| !name.starts_with("regex:") && !name.contains('.')).cloned());
                }
            }
            jobs.states.insert(job.name.clone(), state);
            jobs.patterns.insert(job.name, Patterns(kind).of_job(selector));
        }
        jobs
    }

    /// Matches the tables of any job.
    pub fn pattern(&self) -> String {
        any_of(self.patterns.values().cloned())
    }

    /// Matches the tables that are due, and that some job selects.
    pub fn pattern_of(&self, due: &Due, patterns: Patterns) -> String {
        let others = format!(r"(?![^.]+\.{}$)", any_of(self.dedicated.iter().map(|name| escape(name))));
        let of_job = |job| {
            Some(format!("{}{}", if self.defaults.contains(job) { &others } else { "" }, self.patterns.get(job)?))
        };
        let of_jobs = due.jobs.iter().filter_map(of_job);
        let tables = any_of(due.tables.iter().map(|table| patterns.of_name(table)));
        any_of(of_jobs.chain([format!("(?={}$){tables}", self.pattern())]))
    }
}
