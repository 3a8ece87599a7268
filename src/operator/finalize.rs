//! Deleting a pipeline: stop its processors, then run a pod that removes its keys. The operator cannot do that itself,
//! because it has no passwords.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::accept::Accepted;
use super::apply::FIELD_MANAGER;
use super::build::{self, Builder};
use super::cache::resource;
use super::custom::Custom;
use super::health;
use super::reconcile::Context;
use crate::spec::PIPELINE_KIND;
use crate::spec::status::Reason;

const FINALIZER: &str = "rdi-operator.dev/release";

/// Read from the newest generation, so that setting it always frees a deletion that is waiting.
fn retains(pipeline: &Custom) -> bool {
    pipeline.data["spec"]["reclaimPolicy"] == "Retain"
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
    let namespace = pipeline.namespace().unwrap_or_default();
    let (pods, release_name) =
        (Api::<Pod>::namespaced(context.client.clone(), &namespace), build::release_name(pipeline));
    let (release, processors): (Vec<_>, Vec<_>) =
        context.cache.pods_of(pipeline).into_iter().partition(|pod| pod.name_any() == release_name);
    let release = release
        .into_iter()
        .find(|pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == pipeline.metadata.uid.as_ref()));
    let has_succeeded = release
        .as_ref()
        .is_some_and(|pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Succeeded")));
    let is_late =
        Timestamp::now().duration_since(since) > SignedDuration::from_secs(context.options.release_timeout.into());
    let stateful_set = ObjectRef::new(&build::processor_name(pipeline)).within(&namespace);

    let is_orphaning = pipeline.finalizers().iter().any(|name| name == "orphan")
        || context.cache.stateful_sets.get(&stateful_set).is_some_and(|set| set.owner_references().is_empty());

    let failure = match accepted.running.as_ref().filter(|_| !retains(pipeline) && !is_orphaning && !has_succeeded) {
        None => None,
        Some(_) if is_late => {
            let failure = release.as_deref().and_then(health::last_failure);
            Some(failure.map_or("no pod could do it in time".to_owned(), |failure| {
                format!("the pod {}", health::describe(failure))
            }))
        }
        Some(_) if context.cache.stateful_sets.get(&stateful_set).is_some() => {
            let api = Api::<StatefulSet>::namespaced(context.client.clone(), &namespace);
            return unless_gone(api.delete(&stateful_set.name, &DeleteParams::background()).await).map(|()| false);
        }
        Some(_) if !processors.is_empty() || release.is_some() => return Ok(false),
        Some(running) => {
            let pod = Builder { pipeline, running, options: &context.options }.release_pod();
            match pods.create(&Default::default(), &serde_json::from_value(pod).map_err(kube::Error::SerdeError)?).await
            {
                // As in a namespace that is being deleted.
                Err(kube::Error::Api(refusal)) if refusal.is_forbidden() || refusal.is_invalid() => {
                    Some(refusal.message)
                }
                Err(kube::Error::Api(refusal)) if refusal.is_already_exists() => return Ok(false),
                result => return result.map(|_| false),
            }
        }
    };
    set_finalizer(context, pipeline, false).await?;
    if release.is_some() {
        unless_gone(pods.delete(&release_name, &DeleteParams::default()).await)?;
    }
    if let Some(cause) = failure {
        let message = format!("the pipeline's rdi: keys are still in Redis, and `rdi release` removes them: {cause}");
        context
            .publisher
            .announce(pipeline, PIPELINE_KIND, EventType::Warning, Reason::ReleaseFailed.name(), &message)
            .await;
    }
    Ok(true)
}

fn unless_gone<T>(result: Result<T, kube::Error>) -> Result<(), kube::Error> {
    match result {
        Err(kube::Error::Api(refusal)) if refusal.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}
