//! Puts into words why processors are not streaming. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use kube::ResourceExt;

use super::observe::SeenPod;
use crate::processor::HTTP_PORT;
use crate::server::Trouble;
use crate::spec::status::Reason;

/// Until something has taken this long, it counts as still starting.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// `None` if `wanted` pods are all streaming. `changed` is when the pods were last asked to change.
pub(super) fn trouble_of(pods: &[SeenPod], wanted: u16, changed: Timestamp, now: Timestamp) -> Option<Trouble> {
    let live: Vec<_> = pods.iter().filter(|seen| seen.pod.metadata.deletion_timestamp.is_none()).collect();
    let mut troubles: Vec<_> = live.iter().filter_map(|seen| trouble_of_pod(seen, now)).collect();
    if pods.len() < wanted.into() && now.duration_since(changed) > PATIENCE {
        let message =
            "the StatefulSet cannot create a pod, as under a quota or an admission policy; its Events say why";
        troubles.push(Trouble::new(Reason::PodNotCreated, message));
    }
    for pod in pods.iter().map(|seen| &seen.pod) {
        if pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| now.duration_since(due.0) > PATIENCE) {
            let message =
                format!("the pod {} does not end, so none can take its place; its node may be lost", pod.name_any());
            troubles.push(Trouble::new(Reason::PodStuck, message));
        }
    }
    if live.len() != usize::from(wanted) {
        troubles.push(starting());
    }
    troubles.into_iter().min_by_key(|trouble| trouble.reason == Reason::Starting)
}

pub(super) fn starting() -> Trouble {
    Trouble::new(Reason::Starting, "waiting for the processor to start with this configuration")
}

fn trouble_of_pod(SeenPod { pod, report }: &SeenPod, now: Timestamp) -> Option<Trouble> {
    let name = pod.name_any();
    let container = container_of(pod);
    let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
    let started = state.running.and_then(|running| running.started_at).map(|time| time.0);
    // A pod that dies on some event starts well each time, so it must last a while before it counts as well.
    let is_fresh = started.is_none_or(|started| now.duration_since(started) < PATIENCE);
    let failure = last_failure(pod).filter(|_| is_fresh);
    let unscheduled = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let unscheduled =
        unscheduled.into_iter().find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let waiting = state.waiting.and_then(|waiting| waiting.reason).unwrap_or_default();
    let (reason, message) = match (failure, unscheduled, report) {
        _ if waiting.contains("Image") => {
            let image = container.map_or("", |container| &container.image);
            (Reason::ImagePullFailed, format!("the pod {name} cannot get its image {image}"))
        }
        (Some(failure), ..) if failure.reason.as_deref() == Some("OOMKilled") => {
            (Reason::OutOfMemory, format!("the pod {name} ran out of memory; raise spec.pod.resources.limits.memory"))
        }
        (Some(failure), ..) => (Reason::Crashing, format!("the pod {name} {}", describe(failure))),
        (_, Some(condition), _) => (
            Reason::Unschedulable,
            format!("no node can run the pod {name}: {}", condition.message.as_deref().unwrap_or_default()),
        ),
        _ if waiting.ends_with("Error") => {
            (Reason::Crashing, format!("the pod {name} cannot start its container: {waiting}"))
        }
        (.., Some(report)) => {
            return match &report.trouble {
                Some(trouble) if trouble.reason == Reason::Superseded => Some(starting()),
                None if !report.has_started => Some(starting()),
                trouble => trouble.clone(),
            };
        }
        _ if started.is_none()
            && pod.creation_timestamp().is_some_and(|made| now.duration_since(made.0) > 2 * PATIENCE) =>
        {
            (Reason::PodStuck, format!("the container of the pod {name} has not started; the pod's Events say why"))
        }
        _ if is_fresh => return Some(starting()),
        _ => {
            let advice = "a NetworkPolicy must let the operator reach it";
            (Reason::ProcessorSilent, format!("the pod {name} does not answer on port {HTTP_PORT}; {advice}"))
        }
    };
    Some(Trouble::new(reason, message))
}

fn container_of(pod: &Pod) -> Option<&ContainerStatus> {
    let mut containers = pod.status.as_ref()?.container_statuses.iter().flatten();
    // A service mesh may have added its own.
    containers.find(|container| matches!(container.name.as_str(), "processor" | "release"))
}

pub(super) fn last_failure(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let container = container_of(pod)?;
    let mut ends =
        [&container.state, &container.last_state].into_iter().flatten().filter_map(|state| state.terminated.as_ref());
    ends.next().filter(|end| end.exit_code != 0)
}

/// Quotes only a line that `rdi` printed as its reason to exit, since a debug log may hold values of rows.
pub(super) fn describe(failure: &ContainerStateTerminated) -> String {
    let output = failure.message.as_deref().unwrap_or_default();
    let cause = match failure.reason.as_deref() {
        Some("StartError") => Some(output),
        _ => output.lines().rev().find_map(|line| line.strip_prefix("error: ")),
    };
    format!("exited with status {}{}", failure.exit_code, cause.map(|cause| format!(": {cause}")).unwrap_or_default())
}
