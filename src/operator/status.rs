//! Makes the statuses of a pipeline and its jobs from what was accepted and what was seen. No I/O.

use jiff::Timestamp;
use kube::ResourceExt;

use super::accept::{Accepted, Ruling};
use super::build;
use super::custom::Custom;
use super::health::starting;
use crate::processor::report::{Counted, JobReport, Report, StreamReport};
use crate::server::{Trouble, keys};
use crate::spec::status::{Condition, JobStatus, ParkedStream, Phase, PipelineStatus, Reason, Summary};
use crate::spec::{ErrorHandling, Json};
use crate::wording::{clipped, counted};

/// How many errors, warnings or streams a status lists.
const MAX_LISTED: usize = 10;
const MAX_MESSAGE_BYTES: usize = 4000;

/// All that is known of one pipeline at one moment.
pub(super) struct Situation<'s> {
    pub pipeline: &'s Custom,
    pub accepted: &'s Accepted,
    /// Why the processors are not streaming.
    pub trouble: Option<Trouble>,
    pub reports: Vec<&'s Report>,
    pub pods: usize,
    pub now: Timestamp,
}

/// What an object's conditions are made of.
struct Findings<'f> {
    ruling: &'f Ruling,
    /// `None` for an object that is ready.
    obstacle: Option<Trouble>,
    /// `None` while no processor can tell.
    degraded: Option<Option<Trouble>>,
    lag: Option<u64>,
    warnings: Vec<String>,
}

impl Situation<'_> {
    pub fn of_job(&self, job: &Custom, previous: &JobStatus) -> JobStatus {
        let (name, unruled) = (job.name_any(), Ruling::default());
        let ruling = job.uid().and_then(|uid| self.accepted.jobs.get(&uid)).unwrap_or(&unruled);
        let streams: Vec<_> = self.streams().filter(|stream| stream.job == name).collect();
        let reports: Vec<_> = self.reports.iter().filter_map(|report| report.jobs.get(&name)).collect();
        let is_counted = self.reports.iter().any(|report| report.has_counts && report.jobs.contains_key(&name));
        let count = |outcome, before| if is_counted { total(&reports, outcome) } else { before };

        let is_newest =
            |report: &&JobReport| report.uid == job.uid() && Some(report.generation) == job.metadata.generation;
        let obstacle = invalid(ruling)
            .or_else(|| self.unaccepted().filter(|_| ruling.accepted_generation != job.metadata.generation))
            .or_else(|| self.halted())
            .or_else(|| (reports.iter().copied().filter(is_newest).count() < self.reports.len()).then(starting))
            .or_else(|| streams.iter().find_map(|stream| parked(stream)));
        let reshaped = ruling.reshaped_generation.map(|generation| {
            format!("the output changed in generation {generation}; rows written earlier keep the old shape until they change again")
        });
        let findings = Findings {
            ruling,
            obstacle,
            degraded: is_counted.then(|| self.damage(&streams, &reports)),
            lag: is_counted.then(|| self.lag(&streams)),
            warnings: reshaped.into_iter().chain(reports.iter().flat_map(|report| report.warnings.clone())).collect(),
        };
        JobStatus {
            summary: findings.summarise(job, &previous.summary, self.now),
            table: tables_of(job),
            written: count(Counted::Written, previous.written),
            filtered: count(Counted::Filtered, previous.filtered),
            rejected: count(Counted::Rejected, previous.rejected),
            reshaped_generation: ruling.reshaped_generation,
        }
    }

    pub fn of_pipeline(&self, jobs: &[JobStatus], previous: &PipelineStatus) -> PipelineStatus {
        let ruling = &self.accepted.pipeline;
        let is_starting = |job: &JobStatus| job.summary.reason() == Reason::Starting.name();
        let is_behind = jobs.iter().any(is_starting)
            || self.reports.iter().any(|report| Some(report.generation) != ruling.accepted_generation);
        let obstacle = invalid(ruling)
            .or_else(|| self.unaccepted())
            .or_else(|| self.halted())
            .or_else(|| is_behind.then(starting));

        let streams: Vec<_> = self.streams().collect();
        let ready = jobs.iter().filter(|job| job.summary.phase == Phase::Streaming).count();
        let stuck =
            jobs.iter().filter(|job| matches!(job.summary.phase, Phase::Invalid | Phase::Parked)).count() as u64;
        let stuck = (stuck > 0)
            .then(|| Trouble::new(Reason::JobsNotReady, format!("{} invalid or parked", counted(stuck, "job"))));
        let reports: Vec<_> = self.reports.iter().flat_map(|report| report.jobs.values()).collect();
        let is_counted = self.reports.iter().any(|report| report.has_counts);
        let degraded =
            streams.iter().find_map(|stream| parked(stream)).or(stuck).or_else(|| self.damage(&streams, &reports));
        let findings = Findings {
            ruling,
            obstacle,
            degraded: Some(degraded).filter(|degraded| is_counted || degraded.is_some()),
            lag: is_counted.then(|| self.lag(&streams)),
            warnings: Vec::new(),
        };
        let parked_streams = streams.iter().filter_map(|stream| {
            Some(ParkedStream {
                stream: stream.name.clone(),
                backlog: stream.backlog,
                message: stream.parked.clone()?.message,
            })
        });
        PipelineStatus {
            summary: findings.summarise(self.pipeline, &previous.summary, self.now),
            jobs: format!("{ready}/{}", jobs.len()),
            replicas: self.pods as i32,
            selector: build::selector(self.pipeline),
            parked_streams: parked_streams.take(MAX_LISTED).collect(),
        }
    }

    fn streams(&self) -> impl Iterator<Item = &StreamReport> {
        self.reports.iter().flat_map(|report| &report.streams)
    }

    /// Why valid objects are not handed to the processors.
    fn unaccepted(&self) -> Option<Trouble> {
        let oversize = self.accepted.oversize.map(|bytes| {
            let message = format!("the pipeline and its jobs take {bytes} bytes, and a ConfigMap holds 1 MiB; split them into several pipelines");
            Trouble::new(Reason::ConfigTooLarge, message)
        });
        let never_valid =
            || Trouble::new(Reason::PipelineInvalid, format!("the pipeline {} is invalid", self.pipeline.name_any()));
        oversize.or_else(|| self.accepted.running.is_none().then(never_valid))
    }

    fn halted(&self) -> Option<Trouble> {
        let is_at_zero = self.accepted.running.as_ref().is_some_and(|running| running.spec.replicas == Some(0));
        let suspended = || {
            Trouble::new(
                Reason::Suspended,
                "the pipeline is suspended, or has no replicas; changes wait in their streams",
            )
        };
        // The pods stop only if the StatefulSet could be changed.
        let is_applied = self.trouble.as_ref().is_none_or(|trouble| trouble.reason != Reason::ApplyFailed);
        (is_applied && (build::is_suspended(self.pipeline) || is_at_zero))
            .then(suspended)
            .or_else(|| self.trouble.clone())
    }

    /// Why Redis may differ from the database, although changes flow. No count is given, since it changes too often.
    fn damage(&self, streams: &[&StreamReport], reports: &[&JobReport]) -> Option<Trouble> {
        let processors = self.accepted.running.as_ref().and_then(|running| running.spec.processors.as_ref());
        let only_counts = processors.is_some_and(|processors| processors.error_handling == Some(ErrorHandling::Ignore));
        if let Some(stream) = streams.iter().find(|stream| stream.dead_letters > 0) {
            let message = format!(
                "some changes were rejected; the stream {} has each with its reason",
                keys::dead_letters(&stream.name)
            );
            Some(Trouble::new(Reason::RecordsRejected, message))
        } else if only_counts && total(reports, Counted::Rejected) > 0 {
            Some(Trouble::new(
                Reason::RecordsRejected,
                "some changes were rejected, and error_handling: ignore did not keep them",
            ))
        } else {
            let stale = || {
                Trouble::new(Reason::StaleKeys, "a table was truncated, and the keys of its old rows are still there")
            };
            (total(reports, Counted::Truncated) > 0).then(stale)
        }
    }

    fn lag(&self, streams: &[&StreamReport]) -> u64 {
        streams.iter().map(|stream| stream.lag_in_milliseconds(self.now) / 1000).max().unwrap_or_default()
    }
}

/// The status of a job whose pipeline does not exist. `ruling` has what can be told of the job alone.
pub(super) fn of_orphan(job: &Custom, ruling: &Ruling, previous: &JobStatus, now: Timestamp) -> JobStatus {
    let pipeline = job.data["spec"]["pipeline"].as_str().unwrap_or_default();
    let missing = Trouble::new(Reason::PipelineNotFound, format!("this namespace has no RdiPipeline named {pipeline}"));
    let findings = Findings {
        ruling,
        obstacle: invalid(ruling).or(Some(missing)),
        degraded: Some(None),
        lag: None,
        warnings: Vec::new(),
    };
    JobStatus { summary: findings.summarise(job, &previous.summary, now), table: tables_of(job), ..previous.clone() }
}

/// Each pod reports the counts of all, and the highest is the newest.
fn total(reports: &[&JobReport], outcome: Counted) -> u64 {
    reports.iter().map(|report| report.count(outcome)).max().unwrap_or_default()
}

fn invalid(ruling: &Ruling) -> Option<Trouble> {
    let listed = ruling.errors.get(..MAX_LISTED).unwrap_or(&ruling.errors).join(" | ");
    let fallback =
        ruling.accepted_generation.map(|good| format!(" (generation {good}, the last good one, keeps running)"));
    let message = clipped(&listed, MAX_MESSAGE_BYTES).to_owned() + &fallback.unwrap_or_default();
    (!listed.is_empty()).then(|| Trouble::new(Reason::InvalidSpec, message))
}

/// A stream that waits for a job, or that a newer pod has, is nobody's trouble.
fn parked(stream: &StreamReport) -> Option<Trouble> {
    let why = stream.parked.as_ref().filter(|why| !matches!(why.reason, Reason::NoJob | Reason::Superseded))?;
    Some(Trouble::new(why.reason, format!("the stream {} is parked: {why}", stream.name)))
}

fn tables_of(job: &Custom) -> String {
    let text = |name: &Json| name.as_str().map_or(name.to_string(), str::to_owned);
    let tables = match &job.data["spec"]["source"]["table"] {
        Json::Null => "(any)".to_owned(),
        Json::Array(names) => names.iter().map(text).collect::<Vec<_>>().join(","),
        name => text(name),
    };
    clipped(&tables, 60).to_owned()
}

impl Findings<'_> {
    fn summarise(self, object: &Custom, previous: &Summary, now: Timestamp) -> Summary {
        let generation = object.metadata.generation.unwrap_or_default();
        let state = self.obstacle.unwrap_or_else(|| Trouble::new(Reason::Streaming, "changes are flowing"));
        let (phase, is_stalled) = (state.reason.phase(), state.reason.stalls());
        let condition = |name: &str, holds: bool, cause: &Trouble| {
            let status = if holds { "True" } else { "False" };
            let since =
                previous.condition(name).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
            Condition {
                r#type: name.to_owned(),
                status: status.to_owned(),
                reason: cause.reason.name().to_owned(),
                message: if holds || name == "Ready" { cause.message.clone() } else { String::new() },
                observed_generation: generation,
                last_transition_time: since.unwrap_or_else(|| format!("{now:.0}")),
            }
        };
        let was_degraded = previous.condition("Degraded").filter(|old| old.status == "True");
        let degraded = match (&self.degraded, was_degraded) {
            (Some(Some(cause)), _) => condition("Degraded", true, cause),
            (None, Some(old)) if old.reason != Reason::JobsNotReady.name() => {
                Condition { observed_generation: generation, ..old.clone() }
            }
            _ => condition("Degraded", false, &state),
        };
        let mut warnings: Vec<_> = self
            .warnings
            .iter()
            .chain(&self.ruling.warnings)
            .map(|text| clipped(text, MAX_MESSAGE_BYTES).to_owned())
            .collect();
        warnings.dedup();
        warnings.truncate(MAX_LISTED);
        let remark = Some(&degraded.message).filter(|message| !message.is_empty()).or(warnings.first());
        Summary {
            observed_generation: generation,
            accepted_generation: self.ruling.accepted_generation,
            phase,
            message: remark.filter(|_| phase == Phase::Streaming).unwrap_or(&state.message).clone(),
            lag: self.lag.map(spell_seconds),
            conditions: vec![
                condition("Ready", phase == Phase::Streaming, &state),
                condition("Reconciling", phase == Phase::Pending && !is_stalled, &state),
                condition("Stalled", is_stalled, &state),
                degraded,
            ],
            warnings,
        }
    }
}

/// As kubectl gives an age. A coarse unit also keeps a stuck pipeline's status from being written all the time.
fn spell_seconds(seconds: u64) -> String {
    let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
