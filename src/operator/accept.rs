//! Decides which version of a pipeline, and of each of its jobs, is to run. No I/O.

use std::collections::HashMap;

use serde_json::json;

use super::config::{Config, Manifest};
use crate::engine;
use crate::spec::{Declared, Definition, JobSpec, Json, PipelineSpec, Problems, Severity};

/// The API server's limit for a ConfigMap is 1 MiB.
const MAX_CONFIG_BYTES: usize = 1_040_000;

pub(super) struct Accepted {
    /// `None` until the pipeline has once been valid.
    pub running: Option<Running>,
    pub pipeline: Ruling,
    /// By UID.
    pub jobs: HashMap<String, Ruling>,
    /// The size of the newest configuration, if it is too large to be given to the processors.
    pub oversize: Option<usize>,
}

pub(super) struct Running {
    pub spec: PipelineSpec,
    /// The [`Config`].
    pub text: String,
}

/// What was found of an object's newest generation, and which generation runs.
#[derive(Clone, Debug, Default)]
pub(super) struct Ruling {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub accepted_generation: Option<i64>,
    pub reshaped_generation: Option<i64>,
}

impl Ruling {
    pub fn of(problems: &Problems) -> Ruling {
        let texts = |severity| problems.of(severity).map(ToString::to_string).collect();
        Ruling { errors: texts(Severity::Error), warnings: texts(Severity::Warning), ..Ruling::default() }
    }
}

/// `jobs` are oldest first. `previous` is the configuration that was accepted last.
pub(super) fn accept(pipeline: Manifest, jobs: Vec<Manifest>, previous: Option<&str>) -> Accepted {
    let previous = previous.and_then(Config::parse).filter(|config| config.pipeline.uid() == pipeline.uid());
    let mut ruling = Ruling::of(&pipeline_problems(&pipeline));
    let last_good = || Some(previous.as_ref()?.pipeline.clone()).filter(|old| !pipeline_problems(old).has_errors());
    let chosen = if ruling.errors.is_empty() { Some(pipeline.clone()) } else { last_good() };

    let earlier: HashMap<&str, &Manifest> =
        previous.iter().flat_map(|config| &config.jobs).map(|job| (job.uid(), job)).collect();
    let mut contenders: Vec<_> =
        jobs.into_iter().map(|job| Contender::new(earlier.get(job.uid()).copied(), job)).collect();
    while eliminate(chosen.as_ref().unwrap_or(&pipeline), &mut contenders) {}

    let reserved: Vec<Json> = contenders.iter().flat_map(|contender| contender.reserved.clone()).collect();
    let mut config = chosen.map(|pipeline| Config {
        pipeline: pipeline.reserving(&reserved),
        jobs: contenders.iter().filter_map(|contender| contender.versions.last().cloned()).collect(),
    });
    let mut text = config.as_ref().map(Config::to_text);
    let oversize = text.as_ref().map(String::len).filter(|bytes| *bytes > MAX_CONFIG_BYTES);
    if oversize.is_some() {
        (text, config) = (previous.as_ref().map(Config::to_text), previous);
    }

    let mut jobs: HashMap<_, _> = contenders.into_iter().map(|contender| (contender.uid, contender.ruling)).collect();
    for job in config.iter().flat_map(|config| &config.jobs) {
        if let Some(ruling) = jobs.get_mut(job.uid()) {
            (ruling.accepted_generation, ruling.reshaped_generation) =
                (Some(job.generation()), job.reshaped_generation());
        }
    }
    ruling.accepted_generation = config.as_ref().map(|config| config.pipeline.generation());
    let running =
        config.zip(text).map(|(config, text)| Running { spec: Declared::from_manifest(&config.pipeline.0).spec, text });
    Accepted { running, pipeline: ruling, jobs, oversize }
}

fn pipeline_problems(pipeline: &Manifest) -> Problems {
    engine::compile(&definition(pipeline, Vec::new())).1.pipeline
}

fn definition(pipeline: &Manifest, jobs: Vec<Declared<JobSpec>>) -> Definition {
    Definition { pipeline: Declared::from_manifest(&pipeline.0), jobs, is_folder: false, reserved: Vec::new() }
}

struct Contender {
    uid: String,
    /// Those still in the running, with the preferred one last.
    versions: Vec<Manifest>,
    ruling: Ruling,
    /// The sources of the versions that were turned down.
    reserved: Vec<Json>,
}

impl Contender {
    fn new(last_good: Option<&Manifest>, newest: Manifest) -> Contender {
        let uid = newest.uid().to_owned();
        let fallback = last_good.filter(|old| old.generation() != newest.generation()).cloned();
        let versions = fallback.into_iter().chain([newest.following(last_good)]).collect();
        Contender { uid, versions, ruling: Ruling::default(), reserved: Vec::new() }
    }
}

/// Turns down versions that have errors, and gives true if there were any. Those that are wrong in themselves go
/// first, since a job that will not run must not cost a younger one its table.
fn eliminate(pipeline: &Manifest, contenders: &mut [Contender]) -> bool {
    let mut contenders: Vec<_> = contenders.iter_mut().filter(|contender| !contender.versions.is_empty()).collect();
    let preferred = contenders.iter().filter_map(|contender| contender.versions.last());
    let definition = definition(pipeline, preferred.map(|job| Declared::from_manifest(&job.0)).collect());
    let (_, verdict) = engine::compile(&definition);
    let any_unsound = verdict.is_sound.contains(&false);
    for (index, (contender, problems)) in contenders.iter_mut().zip(&verdict.jobs).enumerate() {
        if any_unsound && verdict.is_sound[index] {
            continue;
        }
        if contender.ruling.errors.is_empty() {
            contender.ruling = Ruling::of(problems);
        }
        if problems.has_errors() {
            contender.versions.pop();
            contender.reserved.push(definition.jobs[index].body.get("source").cloned().unwrap_or(json!({})));
        }
    }
    verdict.jobs.iter().any(Problems::has_errors)
}
