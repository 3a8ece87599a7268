//! Puts into words why processor pods are not running. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use kube::ResourceExt;

use super::build::Builder;
use super::observe::SeenPod;
use crate::error::{PipelineError, Reason};
use crate::status::HTTP_PORT;

/// Reasons for which the kubelet keeps a container waiting.
const IMAGE_ERRORS: &[&str] =
    &["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"];
const START_ERRORS: &[&str] = &[
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "PreCreateHookError",
    "PreStartHookError",
    "PostStartHookError",
];
/// Until something has taken this long, it counts as still starting.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// `None` if the wanted pods all run and report. `changed` is when the pods were last asked to change.
pub(super) fn error_of(
    pods: &[SeenPod],
    builder: &Builder,
    changed: Timestamp,
    now: Timestamp,
) -> Option<PipelineError> {
    let (wanted, is_current) = (builder.replicas(), builder.is_current());
    let live: Vec<_> = pods.iter().filter(|seen| seen.pod.metadata.deletion_timestamp.is_none()).collect();
    let mut errors: Vec<_> = live.iter().filter_map(|seen| error_of_pod(seen, now)).collect();
    if pods.len() < wanted.into() && now.duration_since(changed) > PATIENCE {
        let message =
            "the StatefulSet cannot create a pod, as under a quota or an admission policy; its Events say why";
        errors.push(PipelineError::new(Reason::PodNotCreated, message));
    }
    for pod in pods.iter().map(|seen| &seen.pod) {
        if pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| now.duration_since(due.0) > PATIENCE) {
            let message =
                format!("the pod {} does not end, so none can take its place; its node may be lost", pod.name_any());
            errors.push(PipelineError::new(Reason::PodStuck, message));
        }
    }
    if live.len() != usize::from(wanted) || !live.iter().all(|seen| is_current(&seen.pod)) {
        errors.push(starting());
    }
    errors.into_iter().min_by_key(|error| error.reason == Reason::Starting)
}

pub(super) fn starting() -> PipelineError {
    PipelineError::new(Reason::Starting, "waiting for the processor to start with this configuration")
}

fn error_of_pod(SeenPod { pod, report }: &SeenPod, now: Timestamp) -> Option<PipelineError> {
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
        _ if IMAGE_ERRORS.contains(&waiting.as_str()) => {
            let image = container.map_or("", |container| &container.image);
            (Reason::ImagePullFailed, format!("the pod {name} cannot get its image {image}"))
        }
        (Some(failure), ..) if failure.reason.as_deref() == Some("OOMKilled") => {
            (Reason::OutOfMemory, format!("the pod {name} ran out of memory; raise spec.pod.resources.limits.memory"))
        }
        (Some(failure), ..) => (Reason::Crashing, format!("the pod {name} {}", describe(failure))),
        _ if let Some(why) = error_of_init_containers(pod) => {
            (why.reason, format!("in the pod {name}, {}", why.message))
        }
        (_, Some(condition), _) => (
            Reason::Unschedulable,
            format!("no node can run the pod {name}: {}", condition.message.as_deref().unwrap_or_default()),
        ),
        _ if START_ERRORS.contains(&waiting.as_str()) => {
            (Reason::Crashing, format!("the pod {name} cannot start its container: {waiting}"))
        }
        (.., Some(_)) => return None,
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
    Some(PipelineError::new(reason, message))
}

fn error_of_init_containers(pod: &Pod) -> Option<PipelineError> {
    pod.status.as_ref()?.init_container_statuses.iter().flatten().find_map(|container| {
        let (name, waiting) = (&container.name, container.state.as_ref()?.waiting.as_ref()?);
        Some(match waiting.reason.as_deref()? {
            why if IMAGE_ERRORS.contains(&why) => PipelineError::new(
                Reason::ImagePullFailed,
                format!("the container {name} cannot get its image {}", container.image),
            ),
            why if why == "CrashLoopBackOff" || START_ERRORS.contains(&why) => PipelineError::new(
                Reason::Crashing,
                format!("the container {name} does not run: {why}; its log and the pod's Events say why"),
            ),
            _ => return None,
        })
    })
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
