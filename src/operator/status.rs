//! Makes the statuses of a pipeline and its jobs from what was accepted and what was seen. No I/O.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;

use super::accept::{Accepted, Validation};
use super::build;
use super::custom::Custom;
use super::findings::{Findings, MAX_LISTED, MAX_MESSAGE_BYTES};
use super::health::starting;
use crate::error::{PipelineError, Reason};
use crate::spec::PipelineSpec;
use crate::spec::status::{JobStatus, ParkedStream, Phase, PipelineStatus, SourceStatus, VerifyStatus};
use crate::spec::{ErrorHandling, Json};
use crate::state::{Counter, keys};
use crate::status::{CheckReport, JobReport, Report, StreamReport};
use crate::wording::{clipped, counted, listed};

/// The gravest first.
const STALENESS: [(Counter, Reason, &str); 4] = [
    (
        Counter::Evicted,
        Reason::RecordsRejected,
        "more changes were rejected than could be kept; `rdi dlq replay` reads their table again, if it can",
    ),
    (
        Counter::Lost,
        Reason::DataLost,
        "a Redis server has lost changes of an external source; have Debezium take a snapshot, and run `rdi dismiss`",
    ),
    (
        Counter::Missed,
        Reason::StaleKeys,
        "some changes were not followed, or a target has lost them, so keys may be out of date; a backfill resolves \
         this, and where none starts by itself or the warning outlasts it, run `rdi verify --prune`, or with a \
         collector `rdi backfill` and `rdi dismiss`",
    ),
    (
        Counter::Truncated,
        Reason::StaleKeys,
        "a table was truncated, and the keys of its old rows stay until it has been backfilled",
    ),
];

/// All that is known of one pipeline at one moment.
pub(super) struct Situation<'s> {
    pub pipeline: &'s Custom,
    pub accepted: &'s Accepted,
    /// Why the pods are not running as they should. What their sources do is in the reports.
    pub error: Option<PipelineError>,
    pub reports: Vec<&'s Report>,
    pub pods: usize,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn of_job(&self, job: &Custom, previous: &JobStatus) -> JobStatus {
        let (name, unvalidated) = (job.name_any(), Validation::default());
        let validation = job.uid().and_then(|uid| self.accepted.jobs.get(&uid)).unwrap_or(&unvalidated);
        let streams: Vec<_> = self.streams().filter(|stream| stream.job == name).collect();
        let reports: Vec<_> = self.reports.iter().filter_map(|report| report.jobs.get(&name)).collect();
        let is_counted = self.reports.iter().any(|report| report.has_counts && report.jobs.contains_key(&name));
        let count = |outcome, before| if is_counted { Some(total(&reports, outcome)) } else { before };

        let is_newest =
            |report: &&JobReport| report.uid == job.uid() && Some(report.generation) == job.metadata.generation;
        let refusal = reports.iter().copied().filter(is_newest).find_map(|report| report.refusal.clone());
        // Only the processor knows which generation it runs in place of this one.
        let accepted_generation = validation.accepted_generation.filter(|_| refusal.is_none());
        let validation = &Validation { accepted_generation, ..validation.clone() };
        let (withheld, streams): (Vec<_>, Vec<_>) = streams.into_iter().partition(|stream| stream.is_withheld);
        // A source that has never listed the job's table matters only if no other has, or if the job takes any table.
        let may_have_more = streams.is_empty() || tables_of(job).split(',').any(|name| name == "*");
        let possible = reports.iter().flat_map(|report| &report.possible_source_error).filter(|_| may_have_more);
        let source_error = first_error(reports.iter().flat_map(|report| &report.source_error).chain(possible));
        let obstacle = invalid(validation)
            .or_else(|| Some(PipelineError::new(Reason::InvalidSpec, clipped(refusal.as_ref()?, MAX_MESSAGE_BYTES))))
            .or_else(|| {
                self.unaccepted()
                    .filter(|_| refusal.is_none())
                    .filter(|_| validation.accepted_generation != job.metadata.generation)
            })
            .or_else(|| self.halted(source_error.clone()))
            .or_else(|| reports.iter().any(|report| report.is_starting).then(starting))
            .or_else(|| (reports.iter().copied().filter(is_newest).count() < self.reports.len()).then(starting))
            .or_else(|| all_parked(&streams))
            .or_else(|| {
                unloaded(job, &streams).filter(|_| !streams.is_empty() || !self.holds(PipelineSpec::has_stream_source))
            });
        let has_only_tables = !streams.is_empty() && streams.iter().all(|stream| stream.table.is_some());
        let converges = (has_only_tables || !self.holds(PipelineSpec::has_external_source))
            && job.data["spec"]["backfill"] != "manual";
        let waiting = withheld.iter().filter_map(|stream| Some(stream.parked.clone()?.message));
        let of_tables = waiting.chain(streams.iter().flat_map(|stream| stream.warnings.clone()));
        let reshaped = validation.reshaped_generation.filter(|_| !converges).map(|generation| {
            format!(
                "the output changed in generation {generation}; rows written earlier keep the old shape until they \
                 change again"
            )
        });
        let findings = Findings {
            validation,
            obstacle,
            degraded: is_counted.then(|| self.damage(&streams, &reports)),
            lag: self.lag(&streams, source_error.as_ref()).filter(|_| is_counted),
            warnings: reshaped
                .into_iter()
                .chain(of_tables)
                .chain(reports.iter().flat_map(|one| one.warnings.clone()))
                .collect(),
            backfill: backfill_percent(&streams),
        };
        JobStatus {
            summary: findings.summarise(job, &previous.summary, self.now),
            table: tables_of(job),
            written: count(Counter::Written, previous.written),
            filtered: count(Counter::Filtered, previous.filtered),
            rejected: count(Counter::Rejected, previous.rejected),
            queued_rows: Some(streams.iter().map(|stream| stream.queued_rows).sum()).filter(|rows| *rows > 0),
            verify: CheckReport::sum(reports.iter().filter_map(|report| report.verify))
                .map(verify_status)
                .or_else(|| previous.verify.clone()),
            reshaped_generation: validation.reshaped_generation,
        }
    }

    pub fn of_pipeline(&self, jobs: &[JobStatus], previous: &PipelineStatus) -> PipelineStatus {
        let validation = &self.accepted.pipeline;
        let is_starting = |job: &JobStatus| job.summary.reason() == Reason::Starting.name();
        let hash = self.accepted.running.as_ref().map(|running| &running.hash);
        let is_behind = jobs.iter().any(is_starting)
            || self.reports.iter().any(|report| !report.has_started || Some(&report.config_hash) != hash);
        let source_error = first_error(self.reports.iter().flat_map(|report| &report.error));
        let obstacle = invalid(validation)
            .or_else(|| self.unaccepted())
            .or_else(|| self.halted(source_error.clone()))
            .or_else(|| is_behind.then(starting))
            .or_else(|| none_works(jobs));

        let streams: Vec<_> = self.streams().collect();
        let ready = jobs.iter().filter(|job| job.summary.holds("Ready")).count();
        let stuck =
            jobs.iter().filter(|job| matches!(job.summary.phase, Phase::Invalid | Phase::Parked)).count() as u64;
        let stuck = (stuck > 0)
            .then(|| PipelineError::new(Reason::JobsNotReady, format!("{} invalid or parked", counted(stuck, "job"))));
        let reports: Vec<_> = self.reports.iter().flat_map(|report| report.jobs.values()).collect();
        let is_counted = self.reports.iter().any(|report| report.has_counts);
        let sources: Vec<_> = self.reports.iter().flat_map(|report| &report.sources).collect();
        let removals = self.reports.iter().flat_map(|report| report.removed_sources.values());
        let of_pipeline: BTreeSet<_> = self.reports.iter().flat_map(|report| &report.warnings).collect();
        let degraded = all_parked(&streams).or(stuck).or_else(|| self.damage(&streams, &reports));
        let findings = Findings {
            validation,
            obstacle,
            degraded: Some(degraded).filter(|degraded| is_counted || degraded.is_some()),
            lag: self.lag(&streams, source_error.as_ref()).filter(|_| is_counted),
            warnings: removals
                .filter_map(|removal| removal.warning.as_ref())
                .chain(of_pipeline)
                .chain(sources.iter().flat_map(|(_, source)| &source.warnings))
                .cloned()
                .collect(),
            backfill: backfill_percent(&streams),
        };
        let sources = sources.iter().map(|(name, source)| SourceStatus {
            name: name.to_string(),
            slot: Some(source.slot.clone()).filter(|slot| !slot.is_empty()),
            retained_wal: source.retained_wal_bytes.map(|bytes| format!("{}Mi", bytes >> 20)),
        });
        let without_figure = |source: &SourceStatus| SourceStatus { retained_wal: None, ..source.clone() };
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
            sources: if self.reports.is_empty() {
                previous.sources.iter().map(without_figure).collect()
            } else {
                sources.collect()
            },
            parked_streams: parked_streams.take(MAX_LISTED).collect(),
        }
    }

    fn streams(&self) -> impl Iterator<Item = &StreamReport> {
        self.reports.iter().flat_map(|report| &report.streams)
    }

    fn holds(&self, test: fn(&PipelineSpec) -> bool) -> bool {
        self.accepted.running.as_ref().is_some_and(|running| test(&running.pipeline.spec))
    }

    /// Why valid objects are not handed to the processors.
    fn unaccepted(&self) -> Option<PipelineError> {
        let oversize = self.accepted.oversize.map(|bytes| {
            let message = format!(
                "the pipeline and its jobs take {bytes} bytes, and a ConfigMap holds 1 MiB; split them into several \
                 pipelines"
            );
            PipelineError::new(Reason::ConfigTooLarge, message)
        });
        let never_valid = || {
            PipelineError::new(Reason::PipelineInvalid, format!("the pipeline {} is invalid", self.pipeline.name_any()))
        };
        oversize.or_else(|| self.accepted.running.is_none().then(never_valid))
    }

    fn halted(&self, source_error: Option<PipelineError>) -> Option<PipelineError> {
        let is_at_zero =
            self.accepted.running.as_ref().is_some_and(|running| running.pipeline.spec.replicas == Some(0));
        let suspended = || {
            PipelineError::new(
                Reason::Suspended,
                "the pipeline is suspended, or has no replicas; changes wait in their streams",
            )
        };
        // The pods stop only if the StatefulSet could be changed.
        let is_applied = self.error.as_ref().is_none_or(|error| error.reason != Reason::ApplyFailed);
        (is_applied && (build::is_suspended(self.pipeline) || is_at_zero))
            .then(suspended)
            .or_else(|| first_error(self.error.iter().chain(&source_error)))
    }

    /// Why Redis may differ from the database, although changes flow. No count is given, since it changes too often.
    fn damage(&self, streams: &[&StreamReport], reports: &[&JobReport]) -> Option<PipelineError> {
        let processors = self.accepted.running.as_ref().and_then(|running| running.pipeline.spec.processors.as_ref());
        let only_counts = processors.is_some_and(|processors| processors.error_handling == Some(ErrorHandling::Ignore));
        if let Some(missing) = streams.iter().flat_map(|stream| &stream.missing_columns).next() {
            Some(PipelineError::new(Reason::ColumnMissing, missing))
        } else if let Some(stream) = streams.iter().find(|stream| stream.dead_letters > 0) {
            let message = format!(
                "some changes were rejected, and are kept in {}; `rdi dlq list` says why",
                keys::dead_letters(&stream.name)
            );
            Some(PipelineError::new(Reason::RecordsRejected, message))
        } else if only_counts && total(reports, Counter::Rejected) > 0 {
            Some(PipelineError::new(
                Reason::RecordsRejected,
                "some changes were rejected, and error_handling: ignore did not keep them",
            ))
        } else if let Some(why) = streams.iter().find_map(|stream| stream.index_loss.as_ref()) {
            Some(PipelineError::new(Reason::IndexEvicted, why))
        } else if let Some((_, reason, message)) = STALENESS.iter().find(|(counted, ..)| total(reports, *counted) > 0) {
            Some(PipelineError::new(*reason, *message))
        } else {
            let message = "the background check has found keys that differ from the database, and has not mended them all; `rdi verify` lists them";
            let has_drift = reports.iter().flat_map(|report| &report.verify).any(CheckReport::has_left_drift);
            has_drift.then(|| PipelineError::new(Reason::Drift, message))
        }
    }

    /// With nothing to measure, it is 0 only while all is well.
    fn lag(&self, streams: &[&StreamReport], source_error: Option<&PipelineError>) -> Option<u64> {
        let is_well = self.error.is_none()
            && source_error.is_none()
            && self.reports.iter().all(|report| report.has_started || report.error.is_some());
        let measured = streams.iter().filter(|stream| is_well || stream.backlog.or(stream.waiting_since).is_some());
        let longest = measured.filter_map(|stream| stream.lag_in_milliseconds(self.now)).max();
        longest.or((streams.is_empty() && is_well).then_some(0)).map(|lag| lag / 1000)
    }
}

/// The status of a job whose pipeline does not exist. `ruling` has what can be told of the job alone.
pub(super) fn of_orphan(job: &Custom, validation: &Validation, previous: &JobStatus, now: Timestamp) -> JobStatus {
    let pipeline = job.data["spec"]["pipeline"].as_str().unwrap_or_default();
    let missing =
        PipelineError::new(Reason::PipelineNotFound, format!("this namespace has no RdiPipeline named {pipeline}"));
    let findings = Findings {
        validation,
        obstacle: invalid(validation).or(Some(missing)),
        degraded: Some(None),
        lag: None,
        warnings: Vec::new(),
        backfill: None,
    };
    JobStatus {
        summary: findings.summarise(job, &previous.summary, now),
        table: tables_of(job),
        queued_rows: None,
        ..previous.clone()
    }
}

/// One that tells more than that pods are starting or taking over from each other, if there is one.
fn first_error<'e>(errors: impl Iterator<Item = &'e PipelineError>) -> Option<PipelineError> {
    let shown = errors.map(|error| if error.reason == Reason::Superseded { starting() } else { error.clone() });
    shown.min_by_key(|error| error.reason == Reason::Starting)
}

fn verify_status(CheckReport { ended, rows, found, mended }: CheckReport) -> VerifyStatus {
    VerifyStatus { last_pass: format!("{ended:.0}"), rows, drift_found: found, drift_mended: mended }
}

/// Each pod reports the counts of all, and the highest is the newest.
fn total(reports: &[&JobReport], outcome: Counter) -> u64 {
    reports.iter().map(|report| report.count(outcome)).max().unwrap_or_default()
}

fn invalid(validation: &Validation) -> Option<PipelineError> {
    let listed = validation.errors.get(..MAX_LISTED).unwrap_or(&validation.errors).join(" | ");
    let fallback =
        validation.accepted_generation.map(|good| format!(" (generation {good}, the last good one, keeps running)"));
    let message = clipped(&listed, MAX_MESSAGE_BYTES).to_owned() + &fallback.unwrap_or_default();
    (!listed.is_empty()).then(|| PipelineError::new(Reason::InvalidSpec, message))
}

fn none_works(jobs: &[JobStatus]) -> Option<PipelineError> {
    let works = |job: &JobStatus| job.summary.holds("Ready") || job.summary.phase == Phase::Backfilling;
    let first = jobs.first().filter(|_| !jobs.iter().any(works))?;
    Some(PipelineError::new(Reason::JobsNotReady, format!("no job is ready: {}", first.summary.message)))
}

/// All together, so that one round of SQL is enough.
fn all_parked(streams: &[&StreamReport]) -> Option<PipelineError> {
    let all: Vec<_> = streams.iter().filter_map(|stream| parked(stream)).collect();
    Some(PipelineError::new(all.first()?.reason, listed(all.into_iter().map(|why| why.message))))
}

/// A stream that waits for a job, or that a newer pod has, is no error.
fn parked(stream: &StreamReport) -> Option<PipelineError> {
    let why = stream.parked.as_ref().filter(|why| !matches!(why.reason, Reason::NoJob | Reason::Superseded))?;
    let what = stream
        .table
        .as_ref()
        .map_or(format!("the stream {} is parked", stream.name), |table| format!("{table} is not read"));
    Some(PipelineError::new(why.reason, format!("{what}: {why}")))
}

/// For a job whose tables a processor reads by itself: why it is not ready yet.
fn unloaded(job: &Custom, tables: &[&StreamReport]) -> Option<PipelineError> {
    if tables.is_empty() && !tables_of(job).split(',').any(|name| name == "*") {
        return Some(PipelineError::new(
            Reason::TableNotFound,
            "no source has a table that this job selects, and that it captures",
        ));
    }
    let is_loading = tables.iter().any(|table| table.backfill.is_some_and(|backfill| backfill.is_first));
    is_loading.then(|| PipelineError::new(Reason::Backfilling, "the first load of a table is under way"))
}

/// Tables that are done count too, so that the figure does not fall when one ends.
fn backfill_percent(streams: &[&StreamReport]) -> Option<u8> {
    let percents: Vec<_> = streams
        .iter()
        .filter(|stream| stream.table.is_some())
        .map(|table| table.backfill.map(|one| one.percent))
        .collect();
    let sum: usize = percents.iter().map(|percent| usize::from(percent.unwrap_or(100))).sum();
    percents.iter().any(Option::is_some).then(|| (sum / percents.len()) as u8)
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
