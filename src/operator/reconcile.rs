//! One reconcile. A pipeline's writes the statuses of its jobs too; a job's is for jobs with no pipeline.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;

use super::accept::{Proposal, Running, Validation, accept};
use super::apply::{self, ApplyError};
use super::build::{self, Builder};
use super::config::{Config, Manifest};
use super::context::Context;
use super::custom::Custom;
use super::plan::{Inputs, Plan};
use super::status::{self, Situation};
use super::{cache, finalize, health};
use crate::engine;
use crate::error::{PipelineError, Reason};
use crate::spec::{Declared, JOB_KIND, Json, PIPELINE_KIND};
use crate::status::Report;

const CONCURRENT_STATUS_WRITES: usize = 4;
const SOON: Duration = Duration::from_secs(1);
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(3);

/// What a pipeline's pods were found to be doing.
#[derive(Default)]
struct Observed {
    /// Why they are not running as they should, whatever their sources do.
    error: Option<PipelineError>,
    reports: Vec<Arc<Report>>,
}

pub(super) async fn job(context: &Context, job: &Custom) -> Result<Action, kube::Error> {
    if cache::pipeline_of_job(job).and_then(|pipeline| context.cache.pipelines.get(&pipeline)).is_none() {
        let validation =
            Validation::of(&engine::compile_lone(&Declared::from_manifest(&Manifest::of(job, JOB_KIND).0)).1);
        let status = status::of_orphan(job, &validation, &context.publisher.previous(job), Timestamp::now());
        context.publisher.publish(job, &status).await?;
    }
    // A watch that was broken off does not tell what was deleted meanwhile.
    Ok(Action::requeue(Duration::from_secs(300)))
}

pub(super) async fn pipeline(context: &Context, pipeline: &Custom) -> Result<Action, kube::Error> {
    let (publisher, jobs) = (&context.publisher, context.cache.jobs_of(pipeline));
    publisher.forget_old();
    let mut plan = plan(context, pipeline, &jobs).await?;
    let accepted = Arc::clone(&plan.accepted);
    let Observed { error, reports } = match (&pipeline.metadata.deletion_timestamp, &accepted.running) {
        (Some(since), _) => {
            if finalize::finalize(context, pipeline, &accepted, since.0.max(context.started)).await? {
                return Ok(Action::await_change());
            }
            let message = "the pipeline is being deleted, and what it has made is being removed";
            Observed { error: Some(PipelineError::new(Reason::Releasing, message)), reports: Vec::new() }
        }
        (None, Some(running)) => run(context, pipeline, running, &mut plan).await?,
        (None, None) => Observed::default(),
    };
    context.plans.lock().insert(pipeline.uid().unwrap_or_default(), plan);

    let (reports, pods) = (reports.iter().map(Arc::as_ref).collect(), context.cache.processors_of(pipeline).len());
    let situation = Situation { pipeline, accepted: &accepted, error, reports, pods, now: Timestamp::now() };
    let statuses: Vec<_> = jobs.iter().map(|job| situation.of_job(job, &publisher.previous(job))).collect();
    let own = situation.of_pipeline(&statuses, &publisher.previous(pipeline));
    let writes: Vec<_> = jobs.iter().zip(&statuses).map(|(job, status)| publisher.publish(job, status)).collect();
    let written: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENT_STATUS_WRITES).collect().await;
    publisher.publish(pipeline, &own).await?;
    written.into_iter().collect::<Result<(), _>>()?;
    Ok(Action::requeue(if own.summary.holds("Reconciling") { SOON } else { POLL_INTERVAL }))
}

/// Applies what runs the pipeline, and asks its pods how they are.
async fn run(
    context: &Context,
    pipeline: &Custom,
    running: &Running,
    plan: &mut Plan,
) -> Result<Observed, kube::Error> {
    let (builder, now) = (Builder { pipeline, running, options: &context.options }, Timestamp::now());
    let applied = async {
        finalize::guard(context, pipeline, &plan.accepted).await?;
        apply::apply(context, pipeline, builder.desired(), &mut plan.applied).await
    };
    let refusal = match applied.await {
        Ok(()) => None,
        Err(ApplyError::Kube(error)) if !apply::is_refusal(&error) => return Err(error),
        Err(refusal) => Some(PipelineError::new(Reason::ApplyFailed, refusal.to_string())),
    };
    let pods = context.cache.processors_of(pipeline);
    if pods.len() >= builder.replicas().into() {
        plan.stable_since = now;
    }
    let seen = context.observer.observe(pods).await;
    for stale in seen.iter().filter(|seen| {
        refusal.is_none() && seen.report.as_ref().is_some_and(|report| report.config_hash != running.hash)
    }) {
        apply::refresh_volumes(context, &stale.pod, &build::reload_request(running, now.duration_since(plan.made)))
            .await?;
    }
    let reports: Vec<_> = seen.iter().filter_map(|seen| seen.report.clone()).collect();
    let unrecorded = reports.iter().flat_map(|report| report.sources.values()).flat_map(|source| &source.unrecorded);
    plan.unrecorded = unrecorded.map(|selector| serde_json::json!(selector)).collect();
    // A report of an older configuration may be about an earlier removal of the same source.
    let current = reports.iter().filter(|report| report.config_hash == running.hash);
    for (id, removal) in current.flat_map(|report| &report.removed_sources) {
        if removal.has_ended && running.pipeline.removed_sources().iter().any(|source| source.id() == *id) {
            plan.released.push(id.clone());
            if let Some(warning) = &removal.warning {
                context.publisher.warn_of_leftovers(pipeline, warning).await;
            }
        }
    }
    Ok(Observed { error: refusal.or_else(|| health::error_of(&seen, &builder, plan.stable_since, now)), reports })
}

/// Decides what is to run, unless nothing has changed since the last time.
async fn plan(context: &Context, pipeline: &Custom, jobs: &[Arc<Custom>]) -> Result<Plan, kube::Error> {
    let (uid, strays) = (pipeline.uid().unwrap_or_default(), context.cache.strays_beside(pipeline));
    let (inputs, last, now) =
        (Inputs::of(pipeline, jobs, &strays), context.plans.lock().get(&uid).cloned(), Timestamp::now());
    let (made, stable_since) =
        last.as_ref().filter(|last| last.inputs == inputs).map_or((now, now), |last| (last.made, last.stable_since));
    let released = last.as_ref().map(|last| last.released.clone()).unwrap_or_default();
    let (previous, applied, unrecorded) = match last {
        Some(last) if last.inputs == inputs && !last.is_vetoed && last.unrecorded.is_empty() && released.is_empty() => {
            return Ok(last);
        }
        Some(last) => {
            (last.accepted.running.as_ref().map(|running| running.text.clone()), last.applied, last.unrecorded)
        }
        None => {
            let alive: Vec<_> = context.cache.pipelines.state().iter().filter_map(|other| other.uid()).collect();
            context.plans.lock().retain(|other, _| alive.contains(other));
            (apply::stored_config(context, pipeline), Vec::new(), Vec::new())
        }
    };
    let mut proposal = Proposal {
        pipeline: Manifest::of(pipeline, PIPELINE_KIND),
        jobs: jobs.iter().map(|job| Manifest::of(job, JOB_KIND)).collect(),
        strays: strays.iter().filter_map(|job| job.uid()).collect(),
        previous: previous.as_deref().and_then(Config::parse).filter(|config| config.pipeline.uid() == uid),
        veto: None,
        unrecorded,
        released,
    };
    let mut accepted = accept(&proposal);
    let known_pod = proposal.previous.as_ref().map_or(&Json::Null, |config| &config.pipeline.0["spec"]["pod"]);
    if let Some(running) = accepted.running.as_ref().filter(|_| pipeline.data["spec"]["pod"] != *known_pod) {
        proposal.veto = apply::objection(context, &Builder { pipeline, running, options: &context.options }).await?;
    }
    if proposal.veto.is_some() {
        accepted = accept(&proposal);
    }
    let plan = Plan {
        inputs,
        accepted: Arc::new(accepted),
        applied,
        is_vetoed: proposal.veto.is_some(),
        unrecorded: Vec::new(),
        released: Vec::new(),
        made,
        stable_since,
    };
    context.plans.lock().insert(uid, plan.clone());
    Ok(plan)
}
