//! PostgreSQL sources that an edit has taken out of a pipeline or led elsewhere, and whose slots are still to be dropped.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Capture, Declared, Json, PipelineSpec, Problems, Source, read_capture, short_hash};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedSource {
    pub name: String,
    /// With only what it takes to log in and to find the slot.
    pub source: Json,
    /// The pipeline's `secrets` at that time.
    pub secrets: Vec<String>,
}

impl RemovedSource {
    /// Returns those of `old`, with the ones that it lists as removed, that `new` does not have.
    pub fn between(old: &Declared<PipelineSpec>, new: &Declared<PipelineSpec>) -> Vec<RemovedSource> {
        let mut ids: std::collections::BTreeSet<_> = RemovedSource::all_of(new).map(|source| source.id()).collect();
        let candidates = RemovedSource::all_of(old).chain(old.removed_sources().iter().cloned());
        candidates.filter(|source| ids.insert(source.id())).collect()
    }

    pub fn all_of(pipeline: &Declared<PipelineSpec>) -> impl Iterator<Item = RemovedSource> {
        let postgres = pipeline.spec.sources.iter().filter(|(_, source)| source.has_slot());
        postgres.map(|(name, _)| {
            let body = &pipeline.body["sources"][name];
            let mut properties = body["advanced"]["source"].as_object().cloned().unwrap_or_default();
            properties.retain(|name, _| name.starts_with("database.ssl") || name.ends_with(".name"));
            let source = json!({"connection": body["connection"], "advanced": {"source": properties}});
            RemovedSource { name: name.clone(), source, secrets: pipeline.spec.secrets.clone() }
        })
    }

    /// Changes with anything that may lead to another slot.
    pub fn id(&self) -> String {
        let address = ["url", "host", "port", "database"].map(|field| &self.source["connection"][field]);
        short_hash(json!([self.name, address, self.source["advanced"]["source"]["slot.name"]]).to_string())
    }

    pub fn capture(&self, pipeline: &Declared<PipelineSpec>) -> Capture {
        let source = Source::deserialize(&self.source).unwrap_or_default();
        let mut capture = read_capture(&self.name, &source, &mut Problems::default());
        capture.pipeline = pipeline.identity();
        capture
    }
}
