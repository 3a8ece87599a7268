//! The configuration that processors are given: the last good manifests of a pipeline and its jobs. It lives in the
//! ConfigMap, so that it outlasts the operator.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::custom::Custom;
use crate::spec::{
    API_VERSION, BACKFILL_ANNOTATION, Declared, FORMER_ANNOTATION, JobSpec, Json, REMOVED_ANNOTATION,
    RESERVED_ANNOTATION, RemovedSource, VERIFY_ANNOTATION, short_hash,
};

const SHAPE_ANNOTATION: &str = "rdi-operator.dev/shape";
const RESHAPED_ANNOTATION: &str = "rdi-operator.dev/reshaped-generation";

/// An object with no more than a processor needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest(pub Json);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Config {
    pub pipeline: Manifest,
    pub jobs: Vec<Manifest>,
    /// Last good versions that the pipeline cannot run as it is now. Processors pass them over.
    pub dormant: Vec<Manifest>,
}

impl Manifest {
    /// Keeps stray fields beside `spec`, so that they are refused.
    pub fn of(object: &Custom, kind: &str) -> Manifest {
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
        let mut manifest = Manifest(manifest);
        for name in [BACKFILL_ANNOTATION, VERIFY_ANNOTATION] {
            meta.annotations.iter().flat_map(|all| all.get(name)).for_each(|request| manifest.annotate(name, request));
        }
        manifest
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.0["metadata"]["generation"].as_i64().unwrap_or_default()
    }

    /// To the second, in a form that sorts.
    pub fn created(&self) -> &str {
        self.0["metadata"]["creationTimestamp"].as_str().unwrap_or_default()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][name].as_str()
    }

    fn annotate(&mut self, name: &str, value: &str) {
        self.0["metadata"]["annotations"][name] = value.into();
    }

    pub fn reshaped_generation(&self) -> Option<i64> {
        self.annotation(RESHAPED_ANNOTATION)?.parse().ok()
    }

    /// Notes the generation under which what the job writes last changed.
    pub fn note_shape(&mut self, shape: &str, earlier: Option<&Manifest>) {
        let shape = short_hash(shape);
        let reshaped = earlier.and_then(|earlier| match earlier.annotation(SHAPE_ANNOTATION) {
            Some(old) if old != shape => Some(self.generation()),
            _ => earlier.reshaped_generation(),
        });
        self.annotate(SHAPE_ANNOTATION, &shape);
        reshaped.iter().for_each(|generation| self.annotate(RESHAPED_ANNOTATION, &generation.to_string()));
    }

    /// The sources that the pipeline's jobs once had.
    pub fn former_sources(&self) -> Vec<Json> {
        self.annotation(FORMER_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn with_former_sources(mut self, sources: &[Json]) -> Manifest {
        if !sources.is_empty() || self.annotation(FORMER_ANNOTATION).is_some() {
            self.annotate(FORMER_ANNOTATION, &Json::from(sources).to_string());
        }
        self
    }

    pub fn with_removed_sources(mut self, sources: &[RemovedSource]) -> Manifest {
        if !sources.is_empty() || self.annotation(REMOVED_ANNOTATION).is_some() {
            self.annotate(REMOVED_ANNOTATION, &json!(sources).to_string());
        }
        self
    }

    /// A job's `source`, with only what selects tables. `None` for a `*` job.
    pub fn own_source(&self) -> Option<Json> {
        let mut declared = Declared::<JobSpec>::from_manifest(&self.0);
        let is_own = !declared.takes_the_rest();
        let source = declared.body.get_mut("source")?.as_object_mut().filter(|_| is_own)?;
        source.remove("row_format");
        source.remove("include");
        Some(source.clone().into())
    }

    pub fn reserving(mut self, sources: &[Json]) -> Manifest {
        self.annotate(RESERVED_ANNOTATION, &Json::from(sources).to_string());
        self
    }
}

impl Config {
    pub fn parse(text: &str) -> Option<Config> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Manifest>,
            dormant: Vec<Manifest>,
        }
        let List { items, dormant } = serde_json::from_str(text).ok()?;
        let mut items = items.into_iter();
        Some(Config { pipeline: items.next()?, jobs: items.collect(), dormant })
    }

    /// JSON, which reads back as it was written whatever a job names its fields, with a line for each manifest.
    pub fn to_text(&self) -> String {
        let lines = |manifests: Vec<&Manifest>| {
            manifests.iter().map(|one| format!("\n{}", one.0)).collect::<Vec<_>>().join(",")
        };
        let items = lines(std::iter::once(&self.pipeline).chain(&self.jobs).collect());
        let dormant = lines(self.dormant.iter().collect());
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{items}\n], \"dormant\": [{dormant}\n]}}\n")
    }
}
