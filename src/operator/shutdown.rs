//! Tells a terminating processor whether to release its pipeline first.
//!
//! Kubernetes deletes a namespace's pods before its pipelines, and starts no pod there afterwards. So a pod's last
//! moments are the only chance to drop its slots, and only the operator can see why the pod ends.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, ResourceExt};

use super::context::Context;
use super::{cache, finalize};
use crate::status::StopRequest;

pub(super) async fn stop_processor(context: &Context, pod: &Pod) {
    if !context.cache.wait_until_filled().await {
        return;
    }
    let pipeline = cache::pipeline_of_part(pod).and_then(|pipeline| context.cache.pipelines.get(&pipeline));
    let pipeline = pipeline.filter(|pipeline| finalize::is_to_be_released(pipeline));
    let release = pipeline.is_some() && is_being_deleted(context, &pod.namespace().unwrap_or_default()).await;
    let request = StopRequest { pod_uid: pod.uid().unwrap_or_default(), release };
    if let Some(report) = context.observer.request_stop(pod, &request).await
        && let Some(uid) = pipeline.and_then(|pipeline| pipeline.uid()).filter(|_| release)
    {
        let mut results = context.early_releases.lock();
        let result = results.entry(uid).or_insert(Ok(()));
        *result = result.clone().and(report.error.map_or(Ok(()), |error| Err(error.message)));
    }
}

async fn is_being_deleted(context: &Context, namespace: &str) -> bool {
    let found = Api::<Namespace>::all(context.client.clone()).get_metadata(namespace).await;
    let found =
        found.inspect_err(|error| tracing::warn!(namespace, "cannot tell whether it is being deleted: {error}"));
    found.is_ok_and(|found| found.metadata.deletion_timestamp.is_some())
}
