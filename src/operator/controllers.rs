//! The two controllers, and the watches that trigger them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::controller::{Action, Config as ControllerConfig, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};

use super::build::PIPELINE_LABEL;
use super::cache::{self, Cache, resource};
use super::context::Context;
use super::custom::Custom;
use super::metrics::Metrics;
use super::observe::Observer;
use super::options::Options;
use super::plan::Plans;
use super::publish::Publisher;
use super::reconcile::{self, POLL_INTERVAL};
use super::shutdown;
use crate::spec::{JOB_KIND, PIPELINE_KIND};

/// Objects that are applied together are taken up together.
const DEBOUNCE: Duration = Duration::from_millis(200);
const CONCURRENT_PIPELINES: u16 = 8;

pub(super) async fn run(client: Client, options: Options, metrics: Arc<Metrics>) {
    let namespace = options.namespace.as_deref();
    let custom = |kind| match namespace {
        Some(namespace) => Api::<Custom>::namespaced_with(client.clone(), namespace, &resource(kind)),
        None => Api::all_with(client.clone(), &resource(kind)),
    };
    let ours = || watcher::Config::default().labels(PIPELINE_LABEL);
    let (pipelines, pipeline_events) =
        cache::reflect(custom(PIPELINE_KIND), resource(PIPELINE_KIND), Default::default());
    let (jobs, job_events) = cache::reflect(custom(JOB_KIND), resource(JOB_KIND), Default::default());
    let (config_maps, config_map_events) = cache::reflect(built_in(&client, namespace), (), ours());
    let (stateful_sets, stateful_set_events) = cache::reflect(built_in(&client, namespace), (), ours());
    let (pods, pod_events) = cache::reflect(built_in(&client, namespace), (), ours());
    let cache = Cache { pipelines, jobs, config_maps, stateful_sets, pods };
    metrics.step_up(cache.clone());
    tracing::info!(namespace, "watching pipelines and jobs");

    // Both controllers learn of jobs and pipelines from the same watches, so that they agree on whose a job is.
    let (to_jobs, job_triggers) = futures::channel::mpsc::unbounded();
    let (for_pipelines, of_pipelines) = (to_jobs.clone(), cache.clone());
    let pipeline_events = pipeline_events.inspect_ok(move |pipeline| {
        if of_pipelines.is_gone(pipeline) {
            of_pipelines.job_refs_of(pipeline).into_iter().for_each(|job| drop(for_pipelines.unbounded_send(job)));
        }
    });
    let job_events = job_events.inspect_ok(move |job| drop(to_jobs.unbounded_send(cache::job_ref(job))));

    let (to_stop, terminating_pods) = futures::channel::mpsc::unbounded();
    let pod_events = pod_events.inspect_ok(move |pod: &Pod| {
        if pod.metadata.deletion_timestamp.is_some() {
            let _ = to_stop.unbounded_send(pod.clone());
        }
    });

    let (publisher, observer) = (Publisher::new(client.clone()), Observer::new());
    let context = Arc::new(Context {
        client,
        options,
        cache: cache.clone(),
        publisher,
        observer,
        metrics,
        started: Timestamp::now(),
        plans: Plans::default(),
        early_releases: Default::default(),
    });
    let config = ControllerConfig::default().debounce(DEBOUNCE).concurrency(CONCURRENT_PIPELINES);
    let pipelines = Controller::for_stream_with(pipeline_events, cache.pipelines, resource(PIPELINE_KIND))
        .watches_stream_with(job_events, |job| cache::pipeline_of_job(&job), resource(JOB_KIND))
        .watches_stream(config_map_events, |part| cache::pipeline_of_part(&part))
        .watches_stream(stateful_set_events, |part| cache::pipeline_of_part(&part))
        .watches_stream(pod_events, |part| cache::pipeline_of_part(&part))
        .with_config(config.clone())
        .run(|pipeline, context| measured(PIPELINE_KIND, pipeline, context), retry, Arc::clone(&context));
    let jobs = Controller::for_stream_with(stream::pending(), cache.jobs, resource(JOB_KIND))
        .reconcile_on(job_triggers)
        .with_config(config)
        .run(|job, context| measured(JOB_KIND, job, context), retry, Arc::clone(&context));
    let stops = terminating_pods.for_each_concurrent(None, async |pod| shutdown::stop_processor(&context, &pod).await);
    let log = async |result| {
        if let Err(kube::runtime::controller::Error::QueueError(error)) = result {
            tracing::warn!("cannot watch: {error}");
        }
    };
    futures::join!(stream::select(pipelines, jobs).for_each(log), stops);
}

fn built_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

async fn measured(kind: &str, object: Arc<Custom>, context: Arc<Context>) -> Result<Action, kube::Error> {
    // With half a cache, a running job would look deleted.
    if !context.cache.wait_until_filled().await {
        return Ok(Action::await_change());
    }
    let started = Instant::now();
    let result = if kind == JOB_KIND {
        reconcile::job(&context, &object).await
    } else {
        reconcile::pipeline(&context, &object).await
    };
    context.metrics.count_reconcile(kind, result.is_ok(), started.elapsed());
    result
}

fn retry(object: Arc<Custom>, error: &kube::Error, _: Arc<Context>) -> Action {
    if matches!(error, kube::Error::Api(refusal) if refusal.is_conflict()) {
        return Action::requeue(DEBOUNCE);
    }
    tracing::warn!(namespace = object.namespace(), name = object.name_any(), "will try again: {error}");
    Action::requeue(POLL_INTERVAL)
}
