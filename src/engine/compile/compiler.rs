//! The one compiler. The operator, `validate`, `dry-run` and `run` all go through it, so they cannot disagree.

use super::advice::{self, Neighbour};
use super::include::IncludeRule;
use super::job::Job;
use super::lookup_cycles;
use super::output::{Nest, Output, Shape};
use super::pipeline_checks;
use super::selector::Selector;
use crate::engine::execute::router::Router;
use crate::engine::{JobId, Route, Settings};
use crate::record::{Change, Table, same_but_for_case};
use crate::spec::{Declared, Definition, FieldPath, JobSource, JobSpec, Json, Names, OnUpdate, Problems, Severity};

/// All that is wrong with a definition.
pub struct Verdict {
    pub pipeline: Problems,
    /// In the order of the definition's jobs.
    pub jobs: Vec<Problems>,
    /// For each job, whether it has no error but for selecting another's table.
    pub is_sound: Vec<bool>,
}

/// The jobs that have no errors, ready to run.
pub struct Engine {
    pub settings: Settings,
    pub(crate) jobs: Vec<Job>,
    pub router: Router,
    /// The target and the key prefix of each kind of document that rows are nested into.
    parents: Vec<(usize, String)>,
}

/// What the checks of a job must know of its pipeline's sources.
#[derive(Clone, Copy, Default)]
struct Sources {
    has_database: bool,
    has_external: bool,
    /// Whether some source can send a delete that lacks old values, for a row that the index does not have.
    has_partial_old_rows: bool,
}

pub fn compile(definition: &Definition) -> (Engine, Verdict) {
    let (spec, mut pipeline) = (&definition.pipeline.spec, definition.pipeline.problems.clone());
    let settings = Settings::of_pipeline(spec, &mut pipeline);
    if definition.pipeline.is_readable() {
        pipeline_checks::check(spec, &settings, &mut pipeline);
    }

    let (mut jobs, servers) = (definition.all_jobs(), server_names(definition));
    if spec.sources.values().all(|source| source.kind().is_some()) && !servers.is_empty() {
        jobs.iter_mut().for_each(|job| check_server_name(job, &servers));
    }
    let sources = Sources {
        has_database: spec.sources.values().any(|source| source.family().is_some()),
        has_external: spec.has_stream_source(),
        has_partial_old_rows: spec.has_external_source() && !spec.has_full_rows(),
    };
    let (mut engine, mut verdict) = compile_jobs(&jobs, settings, sources);
    verdict.jobs.truncate(definition.jobs.len());
    let selectors = |sources: &[JobSource]| -> Vec<_> {
        sources.iter().map(|source| Selector::compile(source, &mut Problems::default())).collect()
    };
    engine.router.reserved.extend(selectors(&definition.reserved));
    (engine.router.former, engine.router.server_aliases) = (selectors(&definition.former), servers);
    (engine, Verdict { pipeline, ..verdict })
}

/// Each database's server name, with each name that selects it. RDI calls a pipeline's only database `rdi`.
fn server_names(definition: &Definition) -> Vec<(String, String)> {
    let (pipeline, mut names) = (&definition.pipeline, Vec::new());
    for (source, spec) in pipeline.spec.sources.iter().filter(|(_, source)| source.kind().is_some()) {
        let server = spec.server_name(source);
        let aliases =
            [source, &server].into_iter().cloned().chain((pipeline.spec.sources.len() == 1).then(|| "rdi".to_owned()));
        names.extend(aliases.map(|alias| (server.clone(), alias)));
    }
    names.dedup();
    names
}

fn check_server_name(job: &mut Declared<JobSpec>, servers: &[(String, String)]) {
    let Some(source) = &job.spec.source else { return };
    let known: Vec<_> = servers.iter().map(|(_, name)| name.as_str()).collect();
    for name in source.server_name.iter().flat_map(Names::as_slice) {
        let alone = JobSource { server_name: Some(Names::One(name.clone())), ..source.clone() };
        let selector = Selector::compile(&alone, &mut Problems::default());
        if !known.iter().any(|server| selector.takes_server(server)) {
            let path = FieldPath::of("source").key("server_name");
            job.problems.error(&path, format!("the pipeline has no source named {name}")).choose_from(name, &known);
        }
    }
}

/// Compiles a job whose pipeline is not at hand.
pub fn compile_lone(job: &Declared<JobSpec>) -> (Engine, Problems) {
    let (engine, mut verdict) =
        compile_jobs(std::slice::from_ref(job), Settings::for_lone_job(&job.spec), Sources::default());
    (engine, verdict.jobs.pop().unwrap_or_default())
}

/// Compiles a job again from what [`Engine::shape_of`] gave, whatever the pipeline's defaults are by now.
pub fn compile_shape(shape: &Json, settings: &Settings) -> Option<(Engine, JobId)> {
    let mut settings = settings.clone();
    settings.processors.use_native_json_merge = Some(true);
    let (engine, _) = compile_jobs(&[declare_shape(shape)?], settings, Sources::default());
    engine.job_named("").map(|job| (engine, job))
}

fn declare_shape(shape: &Json) -> Option<Declared<JobSpec>> {
    let mut body = shape.clone();
    let resolved = body.as_object_mut()?.shift_remove("resolved")?;
    let outputs = body.get_mut("output")?.as_array_mut()?;
    outputs.resize(resolved.as_array()?.len(), serde_json::json!({"uses": "redis.write"}));
    for (output, resolved) in outputs.iter_mut().zip(resolved.as_array()?) {
        let (data_type, merging) = resolved.as_str().map(|text| text.split_once(' ').unwrap_or((text, "")))?;
        output["with"]["data_type"] = data_type.into();
        if data_type == "json" {
            output["with"]["on_update"] = if merging.is_empty() { "replace" } else { "merge" }.into();
        }
    }
    Some(Declared::from_file(String::new(), &body))
}

fn compile_jobs(declared: &[Declared<JobSpec>], settings: Settings, sources: Sources) -> (Engine, Verdict) {
    let mut problems: Vec<Problems> = declared.iter().map(|job| job.problems.clone()).collect();
    let mut compiled = Vec::new();
    for (job, problems) in declared.iter().zip(&mut problems) {
        let selector = Selector::compile(&job.spec.source.clone().unwrap_or_default(), problems);
        let job = job.is_readable().then(|| Job::compile(job, &settings, problems)).flatten();
        if sources.has_external && !sources.has_database && job.as_ref().is_some_and(|job| !job.includes.is_empty()) {
            let message =
                "related rows are read from the database, which a collector or an external source gives no access to";
            let problem = problems.error(&FieldPath::of("source").key("include"), message);
            problem.help("use a PostgreSQL or MySQL source with no collector, or `nest` and `redis.lookup`");
        }
        compiled.push((selector, job));
    }
    let is_sound = problems.iter().map(|problems| !problems.has_errors()).collect();
    refuse_overlaps(declared, &compiled, sources, &mut problems);
    if sources.has_database {
        lookup_cycles::refuse(&compiled, &mut problems);
    }
    advise(declared, &compiled, !sources.has_partial_old_rows, &mut problems);

    let is_from_cluster = |job: &Declared<JobSpec>| job.resource.as_ref().is_some_and(|meta| meta.created.is_some());
    let mut router = Router { oldest_wins: declared.iter().all(is_from_cluster), ..Router::default() };
    let mut jobs = Vec::new();
    for ((selector, job), problems) in compiled.into_iter().zip(&problems) {
        match job.filter(|_| !problems.has_errors()) {
            Some(job) => {
                router.jobs.push((selector, JobId(jobs.len())));
                router.with_includes.extend((!job.includes.is_empty()).then_some(JobId(jobs.len())));
                jobs.push(job);
            }
            None => router.reserved.push(selector),
        }
    }
    let parents = parents_of(&jobs);
    (Engine { settings, jobs, router, parents }, Verdict { pipeline: Problems::default(), jobs: problems, is_sound })
}

fn parents_of(jobs: &[Job]) -> Vec<(usize, String)> {
    let outputs = jobs.iter().flat_map(|job| &job.outputs);
    outputs.filter_map(|output| Some((output.target, output.nest()?.key_prefix.clone()))).collect()
}

/// The earlier job keeps the table. A job whose source is itself wrong takes nothing from others.
fn refuse_overlaps(
    declared: &[Declared<JobSpec>],
    compiled: &[(Selector, Option<Job>)],
    sources: Sources,
    problems: &mut [Problems],
) {
    let (source, mut keepers) = (FieldPath::of("source"), Vec::<usize>::new());
    for (index, problems) in problems.iter_mut().enumerate() {
        if declared[index].spec.source.is_none() || problems.any_at(Severity::Error, &source) {
            continue;
        }
        let conflict = |keeper: &usize| {
            let ((selector, own), (their_selector, theirs)) = (&compiled[index], &compiled[*keeper]);
            let table = selector.overlap(their_selector)?;
            let has_includes = [own, theirs].into_iter().flatten().any(|job| !job.includes.is_empty());
            let help = match own.as_ref().zip(theirs.as_ref()) {
                _ if selector.is_default => "a table has one `*` job; give that job another output",
                _ if sources.has_external && !has_includes => {
                    "a table of a collector or an external source has one job; give that job another output, or narrow a selector"
                }
                Some((own, theirs)) if own.has_same_keys(theirs) => {
                    "both would write the same keys; give one of them another `key`, or narrow a selector"
                }
                _ => return None,
            };
            Some((format!("{} selects {table} already", declared[*keeper].label()), help))
        };
        match keepers.iter().find_map(conflict) {
            Some((message, help)) => _ = problems.error(&source, message).help(help),
            None => keepers.push(index),
        }
    }
}

fn advise(
    declared: &[Declared<JobSpec>],
    compiled: &[(Selector, Option<Job>)],
    old_rows_are_full: bool,
    problems: &mut [Problems],
) {
    let neighbours: Vec<(usize, Neighbour)> = (declared.iter().zip(compiled).enumerate())
        .filter_map(|(index, (declared, (selector, job)))| {
            Some((index, Neighbour { job: job.as_ref()?, spec: &declared.spec, selector, label: declared.label() }))
        })
        .collect();
    for (index, own) in &neighbours {
        advice::on_job(own.job, own.selector, old_rows_are_full, &mut problems[*index]);
        for (_, other) in neighbours.iter().filter(|(other, _)| other != index) {
            advice::on_pair(own, other, &mut problems[*index]);
        }
    }
}

impl Engine {
    pub fn route(&self, table: &Table) -> Route {
        self.router.route(table)
    }

    /// Puts an earlier version of a job in its place, from what [`Engine::shape_of`] gave. `None` if that cannot run.
    pub fn restore(&mut self, job: JobId, shape: &Json) -> Option<()> {
        let mut problems = Problems::default();
        let earlier =
            Job::compile(&declare_shape(shape)?, &self.settings, &mut problems).filter(|_| !problems.has_errors())?;
        self.jobs[job.0] = Job { name: self.name_of(job).to_owned(), shape: shape.clone(), ..earlier };
        self.parents = parents_of(&self.jobs);
        Some(())
    }

    pub fn includes_of(&self, job: JobId) -> &[IncludeRule] {
        &self.jobs[job.0].includes
    }

    /// Returns whether both can run on one table of a database.
    pub fn can_share_table(&self, a: JobId, b: JobId) -> bool {
        !self.router.is_default(a) && !self.jobs[a.0].has_same_keys(&self.jobs[b.0])
    }

    pub fn job_named(&self, name: &str) -> Option<JobId> {
        self.jobs.iter().position(|job| job.name == name).map(JobId)
    }

    pub fn job_ids(&self) -> impl Iterator<Item = JobId> + use<> {
        (0..self.jobs.len()).map(JobId)
    }

    pub fn name_of(&self, job: JobId) -> &str {
        &self.jobs[job.0].name
    }

    /// All that decides what the job writes, with the pipeline's defaults. A title or a selector is no part of it.
    pub fn shape_of(&self, job: JobId) -> &Json {
        &self.jobs[job.0].shape
    }

    /// Whether some job writes to the target or looks things up in it.
    pub fn uses_target(&self, target: usize) -> bool {
        self.job_ids().any(|job| self.writes_to(job, target) || self.lookup_targets(job).any(|other| other == target))
    }

    pub fn lookup_targets(&self, job: JobId) -> impl Iterator<Item = usize> {
        self.jobs[job.0].lookups().map(|(_, lookup)| lookup.target)
    }

    /// For when a key that was looked up has been written.
    pub fn clear_lookup_caches(&self) {
        self.jobs.iter().flat_map(Job::lookups).for_each(|(_, lookup)| lookup.clear_cache());
    }

    pub fn is_written(&self, target: usize) -> bool {
        self.jobs.iter().flat_map(|job| &job.outputs).any(|output| output.target == target)
    }

    pub fn writes_to(&self, job: JobId, target: usize) -> bool {
        self.jobs[job.0].outputs.iter().any(|output| output.target == target)
    }

    /// Returns the newest JSON command that the writes to a target use, and which outputs use it.
    pub fn json_command_for(&self, target: usize) -> Option<(&'static str, &'static str)> {
        let shapes = || {
            self.jobs
                .iter()
                .flat_map(|job| &job.outputs)
                .filter(|output| output.target == target)
                .map(|output| &output.shape)
        };
        let merges = |shape: &Shape| match shape {
            Shape::Json(on_update) => *on_update != OnUpdate::Replace && self.settings.merges_natively(),
            shape => matches!(shape, Shape::Nested(_)),
        };
        match shapes().any(merges) {
            true => Some(("JSON.MERGE", "outputs that merge or nest JSON")),
            false => shapes()
                .any(|shape| matches!(shape, Shape::Json(_)))
                .then_some(("JSON.SET", "outputs of data_type json")),
        }
    }

    /// Whether rows are nested into this key, which must then be merged and not replaced.
    pub(crate) fn is_parent(&self, output: &Output, key: &str) -> bool {
        !output.has_key_suffix
            && self.parents.iter().any(|(target, prefix)| *target == output.target && key.starts_with(prefix))
    }

    /// The jobs that nest into this change's table under another spelling, each with a warning.
    pub fn misspelt_parents(&self, change: &Change) -> Vec<(JobId, String)> {
        let column = change.key.and_then(|key| key.names().next()).filter(|_| !self.parents.is_empty());
        let Some(prefix) = column.map(|column| format!("{}:{column}:", change.table.name)) else { return Vec::new() };
        let is_misspelt = |nest: &&Nest| nest.key_prefix != prefix && same_but_for_case(&nest.key_prefix, &prefix);
        let warning = |job: JobId| {
            let nest = self.jobs[job.0].outputs.iter().filter_map(|output| output.nest()).find(is_misspelt)?;
            let message = format!(
                "rows are nested under {}, and the parent's keys start with {prefix}; spell parent.table and \
                 parent_key as the source does",
                nest.key_prefix
            );
            Some((job, message))
        };
        (0..self.jobs.len()).map(JobId).filter_map(warning).collect()
    }
}
