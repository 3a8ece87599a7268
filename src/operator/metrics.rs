//! The operator's Prometheus metrics.

use std::time::Duration;

use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::cache::Cache;
use crate::monitoring::{self, Counters, Gauges, labels};
use crate::spec::{JOB_KIND, PIPELINE_KIND};

pub(super) struct Metrics {
    reconciles: Counters,
    reconcile_seconds: Histogram,
    /// Only the leader has one.
    cache: Mutex<Option<Cache>>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let reconcile_seconds = Histogram::new(exponential_buckets(0.001, 3.0, 10));
        Metrics { reconciles: Counters::default(), reconcile_seconds, cache: Mutex::default() }
    }
}

impl Metrics {
    pub fn step_up(&self, cache: Cache) {
        *self.cache.lock() = Some(cache);
    }

    pub fn step_down(&self) {
        *self.cache.lock() = None;
    }

    pub fn count_reconcile(&self, kind: &str, is_ok: bool, took: Duration) {
        self.reconciles.get_or_create(&labels([("kind", kind), ("result", if is_ok { "ok" } else { "error" })])).inc();
        self.reconcile_seconds.observe(took.as_secs_f64());
    }

    pub fn render(&self) -> String {
        let (cache, leader, conditions) = (self.cache.lock().clone(), Gauge::<i64>::default(), Gauges::default());
        leader.set(cache.is_some().into());
        for (kind, store) in cache.iter().flat_map(|cache| [(PIPELINE_KIND, &cache.pipelines), (JOB_KIND, &cache.jobs)])
        {
            for object in store.state() {
                let (name, namespace) = (object.name_any(), object.namespace().unwrap_or_default());
                for condition in object.data["status"]["conditions"].as_array().into_iter().flatten() {
                    let [type_, reason] = ["type", "reason"].map(|field| condition[field].as_str().unwrap_or_default());
                    // Prometheus gives `namespace` to the pod that it scrapes.
                    let of = [
                        ("kind", kind),
                        ("resource_namespace", &namespace),
                        ("name", &name),
                        ("type", type_),
                        ("reason", reason),
                    ];
                    conditions.get_or_create(&labels(of)).set(if condition["status"] == "True" { 1.0 } else { 0.0 });
                }
            }
        }
        let mut registry = Registry::with_prefix("rdi_operator");
        registry.register("reconciles", "Reconciles, by kind and result", self.reconciles.clone());
        registry.register("reconcile_seconds", "Time that a reconcile takes", self.reconcile_seconds.clone());
        registry.register("leader", "Whether this replica is at work", leader);
        registry.register("condition", "1 for a condition that is True", conditions);
        monitoring::render(&registry)
    }
}
