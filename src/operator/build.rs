//! The objects that run an accepted pipeline. No I/O.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapVolumeSource, ContainerPort, HTTPGetAction, Pod, PodTemplateSpec, Probe, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::accept::Running;
use super::config::Config;
use super::custom::Custom;
use super::options::Options;
pub(super) use super::pod::RELEASE_ANNOTATION;
use super::pod::{CONFIG_VOLUME, PodBuilder, annotation_volume};
use crate::spec::{API_VERSION, PIPELINE_KIND, short_hash};
use crate::status::HTTP_PORT;

pub(super) const FIELD_MANAGER: &str = "rdi-operator";
/// On every object that the operator makes.
pub(super) const PIPELINE_LABEL: &str = "rdi-operator.dev/pipeline";
const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub(super) const CONFIG_FILE: &str = "pipeline.json";
const CONFIG_ANNOTATION: &str = "rdi-operator.dev/config";
/// On a processor pod: a hash of its template, by which a pod that is about to be replaced is known.
const TEMPLATE_ANNOTATION: &str = "rdi-operator.dev/template-hash";
/// On a processor pod. Nothing reads it; that it changes makes the kubelet refresh the pod's volumes.
pub(super) const RELOAD_ANNOTATION: &str = "rdi-operator.dev/reload";

/// Each lists the ports that Istio's or Linkerd's sidecar leaves alone.
const MESH_BYPASS_ANNOTATIONS: [&str; 2] =
    ["traffic.sidecar.istio.io/excludeInboundPorts", "config.linkerd.io/skip-inbound-ports"];

/// An object that a pipeline is to have.
#[derive(Clone, PartialEq)]
pub(super) enum Desired {
    ConfigMap(Box<ConfigMap>),
    StatefulSet(Box<StatefulSet>),
}

impl Desired {
    pub fn kind(&self) -> &'static str {
        match self {
            Desired::ConfigMap(_) => ConfigMap::KIND,
            Desired::StatefulSet(_) => StatefulSet::KIND,
        }
    }

    pub fn name(&self) -> String {
        match self {
            Desired::ConfigMap(map) => map.name_any(),
            Desired::StatefulSet(set) => set.name_any(),
        }
    }
}

/// The value of [`RELOAD_ANNOTATION`] for a pod that still has an older configuration. The kubelet may hear of the
/// pod before it hears of the ConfigMap, so the value changes again, at intervals that double.
pub(super) fn reload_request(running: &Running, waited: SignedDuration) -> String {
    format!("{}-{}", running.hash, (waited.as_millis() / 500 + 1).max(1).ilog2())
}

pub(super) struct Builder<'b> {
    pub pipeline: &'b Custom,
    pub running: &'b Running,
    pub options: &'b Options,
}

pub(super) fn processor_name(pipeline: &Custom) -> String {
    format!("{}-processor", pipeline.name_any())
}

pub(super) fn release_name(pipeline: &Custom) -> String {
    format!("{}-release", pipeline.name_any())
}

pub(super) fn selector(pipeline: &Custom) -> String {
    format!("{PIPELINE_LABEL}={},{COMPONENT_LABEL}=processor", pipeline.name_any())
}

/// Read from the newest generation, so that an edit that is invalid otherwise can still stop the pipeline.
pub(super) fn is_suspended(pipeline: &Custom) -> bool {
    pipeline.data["spec"]["suspend"] == true
}

impl Builder<'_> {
    pub fn replicas(&self) -> u16 {
        if is_suspended(self.pipeline) { 0 } else { self.running.pipeline.spec.replicas.unwrap_or(1) }
    }

    /// The ConfigMap comes first, so that new pods find it.
    pub fn desired(&self) -> Vec<Desired> {
        vec![Desired::ConfigMap(self.config_map().into()), Desired::StatefulSet(self.stateful_set().into())]
    }

    pub fn stateful_set(&self) -> StatefulSet {
        let name = processor_name(self.pipeline);
        let selected = BTreeMap::from([
            (PIPELINE_LABEL.to_owned(), self.pipeline.name_any()),
            (COMPONENT_LABEL.to_owned(), "processor".to_owned()),
        ]);
        let spec = StatefulSetSpec {
            replicas: Some(self.replicas().into()),
            service_name: name.clone().into(),
            // With the ordered policy, a pod that never gets ready would also block the edit that fixes it.
            pod_management_policy: Some("Parallel".to_owned()),
            revision_history_limit: Some(2),
            selector: LabelSelector { match_labels: Some(selected), ..LabelSelector::default() },
            template: self.processor_template(),
            ..StatefulSetSpec::default()
        };
        StatefulSet { metadata: self.metadata(name, "processor"), spec: Some(spec), status: None }
    }

    /// Returns a test for whether a pod was made from the present template.
    pub fn is_current(&self) -> impl Fn(&Pod) -> bool + use<> {
        let hash =
            self.processor_template().metadata.and_then(|metadata| metadata.annotations?.remove(TEMPLATE_ANNOTATION));
        move |pod| pod.annotations().get(TEMPLATE_ANNOTATION) == hash.as_ref()
    }

    /// Carries its own configuration, because a foreground deletion removes the ConfigMap first.
    pub fn release_pod(&self) -> Pod {
        let volume = annotation_volume(CONFIG_VOLUME, CONFIG_FILE, CONFIG_ANNOTATION);
        let mut spec = self.pods().spec("release", &["release", "--ignore-not-found"], volume);
        (spec.restart_policy, spec.termination_grace_period_seconds) = (Some("OnFailure".to_owned()), Some(1));
        let without_jobs = Config::parse(&self.running.text).map(|config| Config {
            pipeline: config.pipeline.reserving(&[]).with_former_sources(&[]),
            jobs: Vec::new(),
            dormant: Vec::new(),
        });
        let ObjectMeta { labels, mut annotations, .. } = self.pods().metadata(self.labels("release"));
        annotations
            .get_or_insert_default()
            .extend(without_jobs.map(|config| (CONFIG_ANNOTATION.to_owned(), config.to_text())));
        Pod {
            metadata: ObjectMeta { labels, annotations, ..self.metadata(release_name(self.pipeline), "release") },
            spec: Some(spec),
            status: None,
        }
    }

    fn config_map(&self) -> ConfigMap {
        let data = [(CONFIG_FILE.to_owned(), self.running.text.clone())].into();
        ConfigMap {
            metadata: self.metadata(processor_name(self.pipeline), "processor"),
            data: Some(data),
            ..ConfigMap::default()
        }
    }

    /// Nothing in it depends on the jobs or the number of replicas, and of the sources only their Secrets and collectors, so that few edits roll a pod.
    fn processor_template(&self) -> PodTemplateSpec {
        let config_map =
            ConfigMapVolumeSource { name: processor_name(self.pipeline), ..ConfigMapVolumeSource::default() };
        let volume = Volume { name: CONFIG_VOLUME.to_owned(), config_map: Some(config_map), ..Volume::default() };
        let args = ["run", "--watch", "--replicas-from-spec", &format!("--listen=[::]:{HTTP_PORT}")];
        let (mut spec, mut metadata) =
            (self.pods().spec("processor", &args, volume), self.pods().metadata(self.labels("processor")));
        self.pods().add_collectors(&mut spec);
        let probe = |period_seconds, timeout_seconds| {
            let get = HTTPGetAction {
                path: Some("/healthz".to_owned()),
                port: IntOrString::String("http".to_owned()),
                ..HTTPGetAction::default()
            };
            Some(Probe {
                http_get: Some(get),
                period_seconds: Some(period_seconds),
                timeout_seconds: Some(timeout_seconds),
                ..Probe::default()
            })
        };
        for container in &mut spec.containers {
            container.ports = Some(vec![ContainerPort {
                name: Some("http".to_owned()),
                container_port: HTTP_PORT.into(),
                ..ContainerPort::default()
            }]);
            (container.readiness_probe, container.liveness_probe) = (probe(2, 2), probe(20, 5));
        }
        // The operator asks a pod by its address and in plain HTTP, which a mesh with strict mTLS would refuse.
        for name in MESH_BYPASS_ANNOTATIONS {
            let ports = metadata.annotations.get_or_insert_default().entry(name.to_owned()).or_default();
            *ports = ports
                .split(',')
                .filter(|port| !port.is_empty())
                .chain([HTTP_PORT.to_string().as_str()])
                .collect::<Vec<_>>()
                .join(",");
        }
        let hash = short_hash(serde_json::json!([spec, metadata]).to_string());
        metadata.annotations.get_or_insert_default().insert(TEMPLATE_ANNOTATION.to_owned(), hash);
        PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
    }

    fn pods(&self) -> PodBuilder<'_> {
        PodBuilder { pipeline: &self.running.pipeline, options: self.options }
    }

    fn metadata(&self, name: String, component: &str) -> ObjectMeta {
        let owner = OwnerReference {
            api_version: API_VERSION.to_owned(),
            kind: PIPELINE_KIND.to_owned(),
            name: self.pipeline.name_any(),
            uid: self.pipeline.uid().unwrap_or_default(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        ObjectMeta {
            name: Some(name),
            namespace: self.pipeline.namespace(),
            labels: Some(self.labels(component)),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        }
    }

    fn labels(&self, component: &str) -> BTreeMap<String, String> {
        let labels = [
            ("app.kubernetes.io/name", "rdi-operator"),
            ("app.kubernetes.io/managed-by", "rdi-operator"),
            (COMPONENT_LABEL, component),
            (PIPELINE_LABEL, &self.pipeline.name_any()),
        ];
        labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }
}
