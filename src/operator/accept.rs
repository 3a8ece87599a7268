//! Decides which version of a pipeline, and of each of its jobs, is to run. No I/O.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::config::{Config, Manifest};
use crate::engine;
use crate::spec::{Declared, Definition, JobSpec, Json, PipelineSpec, Problems, RemovedSource, Severity};

/// The API server's limit for a ConfigMap is 1 MiB.
const MAX_CONFIG_BYTES: usize = 1_040_000;

pub(super) struct Proposal {
    pub pipeline: Manifest,
    pub jobs: Vec<Manifest>,
    /// The UIDs of jobs that name a pipeline which does not exist. For one that ran here, that is an invalid edit.
    pub strays: Vec<String>,
    /// The configuration that was accepted last.
    pub previous: Option<Config>,
    /// Why the API server will not have the pods that the pipeline asks for.
    pub veto: Option<String>,
    /// Sources for the tables that have had a job of their own, as only the processors know.
    pub unrecorded: Vec<Json>,
    /// The IDs of removed sources that the processors are done with.
    pub released: Vec<String>,
}

pub(super) struct Accepted {
    /// `None` until the pipeline has once been valid.
    pub running: Option<Running>,
    pub pipeline: Validation,
    /// By UID.
    pub jobs: HashMap<String, Validation>,
    /// The size of the newest configuration, if it is too large to be given to the processors.
    pub oversize: Option<usize>,
}

pub(super) struct Running {
    pub pipeline: Declared<PipelineSpec>,
    /// The [`Config`].
    pub text: String,
    /// Of the text, as a processor reports it.
    pub hash: String,
}

/// What was found of an object's newest generation, and which generation runs.
#[derive(Clone, Debug, Default)]
pub(super) struct Validation {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub accepted_generation: Option<i64>,
    pub reshaped_generation: Option<i64>,
}

impl Validation {
    pub fn of(problems: &Problems) -> Validation {
        let texts = |severity| problems.of(severity).map(ToString::to_string).collect();
        Validation { errors: texts(Severity::Error), warnings: texts(Severity::Warning), ..Validation::default() }
    }
}

pub(super) fn accept(proposal: &Proposal) -> Accepted {
    let Proposal { pipeline, previous, .. } = proposal;
    let mut validation = Validation::of(&pipeline_problems(pipeline));
    validation.errors.extend(proposal.veto.clone());
    let last_good = || Some(&previous.as_ref()?.pipeline).filter(|old| !pipeline_problems(old).has_errors());
    let chosen = if validation.errors.is_empty() { Some(pipeline) } else { last_good() };

    let mut candidates = candidates(proposal);
    let config = choose_versions(chosen.unwrap_or(pipeline), &mut candidates, proposal);
    let mut config = chosen.map(|_| config);
    let oversize = config.as_ref().map(|config| config.to_text().len()).filter(|bytes| *bytes > MAX_CONFIG_BYTES);
    if oversize.is_some() {
        // No edit is taken up. Deleted jobs still stop, and the tables of new ones are still kept from the `*` job.
        candidates.iter_mut().for_each(Candidate::fall_back);
        config =
            last_good().map(|pipeline| choose_versions(pipeline, &mut candidates, proposal)).map(|config| match config
                .to_text()
                .len()
            {
                ..=MAX_CONFIG_BYTES => config,
                _ => Config { pipeline: config.pipeline.reserving(&[json!({})]), ..config },
            });
    }

    let mut jobs: HashMap<_, _> =
        candidates.into_iter().map(|candidate| (candidate.uid, candidate.validation)).collect();
    for job in config.iter().flat_map(|config| &config.jobs) {
        if let Some(validation) = jobs.get_mut(job.uid()) {
            validation.accepted_generation = Some(job.generation());
            validation.reshaped_generation = job.reshaped_generation();
        }
    }
    validation.accepted_generation = config.as_ref().map(|config| config.pipeline.generation());
    let running = config.map(|config| {
        let text = config.to_text();
        Running { pipeline: Declared::from_manifest(&config.pipeline.0), hash: crate::spec::short_hash(&text), text }
    });
    Accepted { running, pipeline: validation, jobs, oversize }
}

fn pipeline_problems(pipeline: &Manifest) -> Problems {
    engine::compile(&definition(pipeline, Vec::new())).1.pipeline
}

fn definition(pipeline: &Manifest, jobs: Vec<Declared<JobSpec>>) -> Definition {
    Definition {
        pipeline: Declared::from_manifest(&pipeline.0),
        jobs,
        is_folder: false,
        reserved: Vec::new(),
        former: Vec::new(),
    }
}

struct Candidate<'p> {
    uid: String,
    last_good: Option<&'p Manifest>,
    /// Those still in the running, with the preferred one last.
    versions: Vec<&'p Manifest>,
    validation: Validation,
    /// The sources of the versions that were turned down.
    reserved: Vec<Json>,
    /// What the preferred version writes.
    shape: String,
}

/// Oldest first, which is the order in which they may claim tables. Among those of one second, a running job stays ahead.
fn candidates(proposal: &Proposal) -> Vec<Candidate<'_>> {
    let stored = proposal.previous.iter().flat_map(|config| config.jobs.iter().chain(&config.dormant));
    let earlier: HashMap<&str, &Manifest> = stored.map(|job| (job.uid(), job)).collect();
    let strays = proposal.strays.iter().filter_map(|uid| earlier.get(uid.as_str()).copied());
    let mut newest: Vec<&Manifest> = proposal.jobs.iter().chain(strays).collect();
    let running = proposal.previous.iter().flat_map(|config| &config.jobs);
    let ranks: HashMap<&str, usize> = running.map(Manifest::uid).zip(0..).collect();
    newest.sort_by_key(|job| (job.created(), ranks.get(job.uid()).unwrap_or(&usize::MAX), job.name()));
    let mut candidates = Vec::new();
    for job in newest {
        let last_good = earlier.get(job.uid()).copied();
        let versions = last_good.filter(|old| old.generation() != job.generation()).into_iter().chain([job]).collect();
        let (uid, validation) = (job.uid().to_owned(), Validation::default());
        candidates.push(Candidate { uid, last_good, versions, validation, reserved: Vec::new(), shape: String::new() });
    }
    candidates
}

impl Candidate<'_> {
    fn turn_down(&mut self) {
        let body = self.versions.pop().map(|job| Declared::<JobSpec>::from_manifest(&job.0).body);
        self.reserved.extend(body.map(|body| body.get("source").cloned().unwrap_or(json!({}))));
    }

    fn fall_back(&mut self) {
        if self.versions.last().map(|job| job.generation()) != self.last_good.map(Manifest::generation) {
            self.turn_down();
        }
    }
}

fn choose_versions(pipeline: &Manifest, candidates: &mut [Candidate], proposal: &Proposal) -> Config {
    while eliminate(pipeline, candidates) {}
    let reserved: Vec<Json> = candidates.iter().flat_map(|candidate| candidate.reserved.clone()).collect();
    let mut config = Config { pipeline: pipeline.clone().reserving(&reserved), jobs: Vec::new(), dormant: Vec::new() };
    for candidate in candidates {
        match candidate.versions.last() {
            Some(&job) => config.jobs.push_mut(job.clone()).note_shape(&candidate.shape, candidate.last_good),
            None => config.dormant.extend(candidate.last_good.cloned()),
        }
    }
    let former = former_sources(proposal, &config);
    let removed = removed_sources(proposal, pipeline);
    Config { pipeline: config.pipeline.with_former_sources(&former).with_removed_sources(&removed), ..config }
}

fn removed_sources(proposal: &Proposal, pipeline: &Manifest) -> Vec<RemovedSource> {
    let Some(previous) = &proposal.previous else { return Vec::new() };
    let [old, new] =
        [&previous.pipeline, pipeline].map(|manifest| Declared::<PipelineSpec>::from_manifest(&manifest.0));
    let is_retained = proposal.pipeline.0["spec"]["reclaimPolicy"] == "Retain";
    let mut removed = RemovedSource::between(&old, &new);
    removed.retain(|source| !is_retained && !proposal.released.contains(&source.id()));
    removed
}

/// Kept here as well as in `state`, so that a flush does not let these tables pass to the `*` job.
fn former_sources(proposal: &Proposal, now: &Config) -> Vec<Json> {
    let sources =
        |config: &Config| config.jobs.iter().chain(&config.dormant).filter_map(Manifest::own_source).collect();
    let earlier =
        proposal.previous.iter().flat_map(|config| [config.pipeline.former_sources(), sources(config)]).flatten();
    let mut seen: HashSet<_> = sources(now).iter().map(Json::to_string).collect();
    earlier.chain(proposal.unrecorded.clone()).filter(|source| seen.insert(source.to_string())).collect()
}

/// Turns down versions that have errors, and gives true if there were any. Those that are wrong in themselves go
/// first, since a job that will not run must not cost a younger one its table.
fn eliminate(pipeline: &Manifest, candidates: &mut [Candidate]) -> bool {
    let mut candidates: Vec<_> = candidates.iter_mut().filter(|candidate| !candidate.versions.is_empty()).collect();
    let preferred = candidates.iter().filter_map(|candidate| candidate.versions.last());
    let definition = definition(pipeline, preferred.map(|job| Declared::from_manifest(&job.0)).collect());
    let (engine, verdict) = engine::compile(&definition);
    let any_unsound = verdict.is_sound.contains(&false);
    for (index, (candidate, problems)) in candidates.iter_mut().zip(&verdict.jobs).enumerate() {
        if any_unsound && verdict.is_sound[index] {
            continue;
        }
        if candidate.reserved.is_empty() {
            candidate.validation = Validation::of(problems);
        }
        match engine.job_named(&definition.jobs[index].name) {
            Some(job) => candidate.shape = engine.shape_of(job).to_string(),
            None => candidate.turn_down(),
        }
    }
    verdict.jobs.iter().any(Problems::has_errors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_of_the_same_second_does_not_take_a_running_ones_table() {
        let manifest = |name: &str, spec: Json| {
            Manifest(
                json!({"metadata": {"name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": spec}),
            )
        };
        let spec =
            json!({"sources": {"s": {"type": "external"}}, "targets": {"target": {"connection": {"host": "h"}}}});
        let job = |name| manifest(name, json!({"pipeline": "p", "source": {"table": "t"}}));
        let run = |jobs, previous| {
            let proposal = Proposal {
                pipeline: manifest("p", spec.clone()),
                jobs,
                strays: Vec::new(),
                previous,
                veto: None,
                unrecorded: Vec::new(),
                released: Vec::new(),
            };
            Config::parse(&accept(&proposal).running.unwrap().text)
        };
        let config = run(vec![job("a"), job("z")], run(vec![job("z")], None)).unwrap();
        assert_eq!(config.jobs.iter().map(Manifest::name).collect::<Vec<_>>(), ["z"]);
    }
}
