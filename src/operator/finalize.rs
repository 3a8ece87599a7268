//! Deleting a pipeline. The operator has no passwords, so it tells the running processors to remove what the pipeline
//! has made, or else starts a pod for that.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::accept::{Accepted, Running};
use super::apply::{annotate, unless_gone};
use super::build::{self, Builder, FIELD_MANAGER, RELEASE_ANNOTATION};
use super::cache::resource;
use super::context::Context;
use super::custom::Custom;
use super::health;
use crate::source::postgres::Names;
use crate::spec::{PIPELINE_KIND, RemovedSource};

const FINALIZER: &str = "rdi-operator.dev/release";

/// Read from the newest generation, so that setting it always frees a deletion that is waiting.
fn retains(pipeline: &Custom) -> bool {
    pipeline.data["spec"]["reclaimPolicy"] == "Retain"
}

pub(super) fn is_to_be_released(pipeline: &Custom) -> bool {
    !retains(pipeline) && pipeline.finalizers().iter().any(|name| name == FINALIZER)
}

/// Adds the finalizer before any pod can have made a key.
pub(super) async fn guard(context: &Context, pipeline: &Custom, accepted: &Accepted) -> Result<(), kube::Error> {
    set_finalizer(context, pipeline, accepted.running.is_some() && !retains(pipeline)).await
}

async fn set_finalizer(context: &Context, pipeline: &Custom, is_wanted: bool) -> Result<(), kube::Error> {
    let mut finalizers: Vec<&str> = pipeline.finalizers().iter().map(String::as_str).collect();
    if finalizers.contains(&FINALIZER) == is_wanted {
        return Ok(());
    }
    finalizers.retain(|name| *name != FINALIZER);
    finalizers.extend(is_wanted.then_some(FINALIZER));
    let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": pipeline.resource_version()}});
    let api = Api::<Custom>::namespaced_with(
        context.client.clone(),
        &pipeline.namespace().unwrap_or_default(),
        &resource(PIPELINE_KIND),
    );
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    unless_gone(api.patch(&pipeline.name_any(), &params, &Patch::Merge(patch)).await)
}

enum Release {
    Underway,
    Done,
    Failed(String),
}

/// Takes the deletion one step further. Gives true once the pipeline has been let go.
pub(super) async fn finalize(
    context: &Context,
    pipeline: &Custom,
    accepted: &Accepted,
    since: Timestamp,
) -> Result<bool, kube::Error> {
    if !pipeline.finalizers().iter().any(|name| name == FINALIZER) {
        return Ok(true);
    }
    let deletion = Deletion::new(context, pipeline, since);
    let is_orphaning = pipeline.finalizers().iter().any(|name| name == "orphan")
        || deletion.stateful_set.as_ref().is_some_and(|set| set.owner_references().is_empty());
    let running = accepted.running.as_ref().filter(|_| !retains(pipeline) && !is_orphaning);
    let release = match running {
        Some(running) => deletion.advance(running).await?,
        None => Release::Done,
    };
    if matches!(release, Release::Underway) {
        return Ok(false);
    }
    if let (Release::Failed(cause), Some(running)) = (release, running) {
        let message = format!("{} may be left, and `rdi release` removes them: {cause}", leftovers(pipeline, running));
        context.publisher.warn_of_leftovers(pipeline, &message).await;
    }
    set_finalizer(context, pipeline, false).await?;
    context.early_releases.lock().remove(&pipeline.uid().unwrap_or_default());
    if let Some(pod) = &deletion.release_pod {
        unless_gone(deletion.pods.delete(&pod.name_any(), &DeleteParams::default()).await)?;
    }
    Ok(true)
}

fn leftovers(pipeline: &Custom, running: &Running) -> String {
    let declared = &running.pipeline;
    // A name with a reference is known only from the status.
    let reported = |name: &str| {
        let source = pipeline.data["status"]["sources"].as_array()?.iter().find(|source| source["name"] == name)?;
        source["slot"].as_str().map(str::to_owned)
    };
    let written = |source: &RemovedSource| Names::of(&source.capture(declared)).slot;
    RemovedSource::all_of(declared)
        .map(|source| reported(&source.name).unwrap_or_else(|| written(&source)))
        .chain(declared.removed_sources().iter().map(written))
        .map(|slot| format!("the replication slot {slot}, which makes its database keep WAL, and "))
        .collect::<String>()
        + "the pipeline's rdi: keys"
}

struct Deletion<'d> {
    context: &'d Context,
    pipeline: &'d Custom,
    pods: Api<Pod>,
    stateful_set: Option<Arc<StatefulSet>>,
    processors: Vec<Arc<Pod>>,
    release_pod: Option<Arc<Pod>>,
    is_late: bool,
}

impl<'d> Deletion<'d> {
    fn new(context: &'d Context, pipeline: &'d Custom, since: Timestamp) -> Self {
        let namespace = pipeline.namespace().unwrap_or_default();
        let (release, processors): (Vec<_>, _) = context
            .cache
            .pods_of(pipeline)
            .into_iter()
            .partition(|pod| pod.name_any() == build::release_name(pipeline));
        let is_ours = |pod: &Arc<Pod>| {
            pod.owner_references().iter().any(|owner| Some(&owner.uid) == pipeline.metadata.uid.as_ref())
        };
        Deletion {
            context,
            pipeline,
            pods: Api::namespaced(context.client.clone(), &namespace),
            stateful_set: context
                .cache
                .stateful_sets
                .get(&ObjectRef::new(&build::processor_name(pipeline)).within(&namespace)),
            processors,
            release_pod: release.into_iter().find(is_ours),
            is_late: Timestamp::now().duration_since(since)
                > SignedDuration::from_secs(context.options.release_timeout.into()),
        }
    }

    async fn advance(&self, running: &Running) -> Result<Release, kube::Error> {
        let early = self.context.early_releases.lock().get(&self.pipeline.uid().unwrap_or_default()).cloned();
        if let Some(result) = early.filter(|_| self.processors.is_empty() || self.is_late) {
            return Ok(result.map_or_else(Release::Failed, |()| Release::Done));
        }
        let seen = self.context.observer.observe(self.processors.clone()).await;
        let reports: Option<Vec<_>> = seen.iter().map(|seen| seen.report.as_deref()).collect();
        let reports = reports.filter(|reports| !reports.is_empty() && self.stateful_set.is_some());
        let phase = self.release_pod.as_ref().and_then(|pod| pod.status.as_ref()?.phase.as_deref());
        if phase == Some("Succeeded")
            || reports.as_ref().is_some_and(|reports| reports.iter().all(|report| report.is_released))
        {
            return self.stop_processors().await.map(|()| Release::Done);
        }
        if self.is_late {
            let said = reports.into_iter().flatten().find_map(|report| Some(report.error.clone()?.message));
            let crashed = self
                .release_pod
                .as_deref()
                .and_then(health::last_failure)
                .map(|end| format!("the pod {}", health::describe(end)));
            return Ok(Release::Failed(said.or(crashed).unwrap_or_else(|| "no pod could do it in time".to_owned())));
        }
        if reports.is_some() {
            for pod in self.processors.iter().filter(|pod| !pod.annotations().contains_key(RELEASE_ANNOTATION)) {
                annotate(self.context, pod, RELEASE_ANNOTATION, "now").await?;
            }
        } else if self.stateful_set.is_some() {
            self.stop_processors().await?;
        } else if self.processors.is_empty() && self.release_pod.is_none() {
            return self.start_release_pod(running).await;
        }
        Ok(Release::Underway)
    }

    async fn stop_processors(&self) -> Result<(), kube::Error> {
        let api =
            Api::<StatefulSet>::namespaced(self.context.client.clone(), &self.pipeline.namespace().unwrap_or_default());
        let Some(set) = &self.stateful_set else { return Ok(()) };
        unless_gone(api.delete(&set.name_any(), &DeleteParams::background()).await)
    }

    async fn start_release_pod(&self, running: &Running) -> Result<Release, kube::Error> {
        let pod = Builder { pipeline: self.pipeline, running, options: &self.context.options }.release_pod();
        match self.pods.create(&Default::default(), &pod).await {
            // As in a namespace that is being deleted.
            Err(kube::Error::Api(refusal)) if refusal.is_forbidden() || refusal.is_invalid() => {
                Ok(Release::Failed(refusal.message))
            }
            Err(kube::Error::Api(refusal)) if refusal.is_already_exists() => Ok(Release::Underway),
            result => result.map(|_| Release::Underway),
        }
    }
}
