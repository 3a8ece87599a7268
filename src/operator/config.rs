//! The configuration that processors are given: the last good manifests of a pipeline and its jobs. It lives in the
//! ConfigMap, so that it outlasts the operator.

use kube::api::DynamicObject;
use serde_json::json;

use crate::spec::{API_VERSION, Json, RESERVED_ANNOTATION, yaml};

const RESHAPED_ANNOTATION: &str = "rdi-operator.dev/reshaped-generation";

/// An object with no more than a processor needs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Manifest(pub Json);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Config {
    pub pipeline: Manifest,
    pub jobs: Vec<Manifest>,
}

impl Manifest {
    /// Keeps stray fields beside `spec`, so that they are refused.
    pub fn of(object: &DynamicObject, kind: &str) -> Manifest {
        let meta = &object.metadata;
        let mut manifest = json!({
            "apiVersion": API_VERSION,
            "kind": kind,
            "metadata": {
                "name": meta.name,
                "namespace": meta.namespace,
                "uid": meta.uid,
                "generation": meta.generation,
                "creationTimestamp": meta.creation_timestamp,
            },
        });
        for (field, value) in object.data.as_object().into_iter().flatten().filter(|(field, _)| *field != "status") {
            manifest[field] = value.clone();
        }
        Manifest(manifest)
    }

    pub fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.0["metadata"]["generation"].as_i64().unwrap_or_default()
    }

    pub fn reshaped_generation(&self) -> Option<i64> {
        self.0["metadata"]["annotations"][RESHAPED_ANNOTATION].as_str()?.parse().ok()
    }

    /// Notes the last generation that changed what the job writes.
    pub fn following(mut self, earlier: Option<&Manifest>) -> Manifest {
        let Some(earlier) = earlier else { return self };
        let shape = |job: &Manifest| {
            ["/spec/transform", "/spec/output", "/spec/source/row_format"].map(|part| job.0.pointer(part).cloned())
        };
        let reshaped =
            if shape(&self) == shape(earlier) { earlier.reshaped_generation() } else { Some(self.generation()) };
        if let Some(generation) = reshaped {
            self.0["metadata"]["annotations"] = json!({RESHAPED_ANNOTATION: generation.to_string()});
        }
        self
    }

    pub fn reserving(mut self, sources: &[Json]) -> Manifest {
        self.0["metadata"]["annotations"] = json!({RESERVED_ANNOTATION: Json::from(sources).to_string()});
        self
    }
}

impl Config {
    pub fn parse(text: &str) -> Option<Config> {
        let mut manifests =
            yaml::documents(text).into_iter().map(|document| document.ok().filter(Json::is_object).map(Manifest));
        Some(Config { pipeline: manifests.next()??, jobs: manifests.collect::<Option<_>>()? })
    }

    pub fn to_text(&self) -> String {
        let manifests: Vec<Json> =
            std::iter::once(&self.pipeline).chain(&self.jobs).map(|manifest| manifest.0.clone()).collect();
        // Any JSON value can be written as YAML.
        yaml::to_text(&manifests).unwrap_or_default()
    }
}
