//! A pipeline: RDI's `config.yaml`, and what running it in a cluster adds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Capture, JsonMap, NoEffect, PodSettings, Problems, Processors, RedisConnection, Source, SourceType};

pub const DEFAULT_TARGET: &str = "target";

/// Where changes come from, and the Redis servers that they go to.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct PipelineSpec {
    /// The name under which the pipeline keeps its state in Redis. Default `<namespace>.<name>`, or `rdi` for a folder.
    pub id: Option<String>,
    /// Where changes come from, by name.
    #[serde(default)]
    pub sources: BTreeMap<String, Source>,
    /// The Redis servers that jobs write to, by name. An output that names none uses `target`.
    #[serde(default)]
    pub targets: BTreeMap<String, Target>,
    /// The Redis for incoming streams, progress and rejected records. Default: the target named `target`.
    pub state: Option<Target>,
    /// Defaults for jobs, and how failures are handled.
    pub processors: Option<Processors>,
    /// The background check, which compares Redis with the databases and mends what differs.
    #[serde(default)]
    pub verify: super::VerifySettings,
    /// Secrets in this namespace whose keys fill in `${NAME}`. One that only `${SECRET/KEY}` names need not be listed.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// The number of processor pods. Each stream is read by one of them. Default 1.
    #[schemars(range(max = 256))]
    pub replicas: Option<u16>,
    /// Stops the processor pods. Events wait in their streams.
    pub suspend: Option<bool>,
    /// Whether deleting the pipeline removes its own `rdi:` keys, slots and publications (`Delete`, the default) or not (`Retain`). Synced data always stays.
    #[serde(rename = "reclaimPolicy")]
    pub reclaim_policy: Option<ReclaimPolicy>,
    /// Settings for the processor pods.
    pub pod: Option<PodSettings>,
    /// Not supported: list Kubernetes Secrets under `secrets`.
    #[serde(rename = "secret-providers", default)]
    pub secret_providers: JsonMap,
    pub metadata: Option<NoEffect<Metadata>>,
}

impl super::Declared<PipelineSpec> {
    pub fn capture_of(&self, source: &str) -> Option<Capture> {
        let mut capture = Capture::read(source, self.spec.sources.get(source)?, &mut Problems::default());
        capture.pipeline = self.identity();
        Some(capture)
    }
}

impl PipelineSpec {
    pub fn state_connection(&self) -> Option<&RedisConnection> {
        self.state.as_ref().or(self.targets.get(DEFAULT_TARGET))?.connection.as_ref()
    }

    /// The active sources that the processor reads by itself.
    pub fn native_sources(&self) -> impl Iterator<Item = (&String, &Source)> {
        self.sources.iter().filter(|(_, source)| source.active != Some(false) && source.family().is_some())
    }

    pub fn has_external_source(&self) -> bool {
        self.sources.values().any(|source| source.r#type == Some(SourceType::External))
    }

    /// Whether old rows need no general warning. A source that reads a database itself looks at each table.
    pub fn has_full_rows(&self) -> bool {
        self.sources.values().all(|source| source.full_rows == Some(true) || source.family().is_some())
    }

    /// The glob for the streams of the named source.
    pub fn streams_of(&self, name: &str) -> String {
        match self.sources.get(name).and_then(|source| source.streams.clone()) {
            Some(glob) => glob,
            None if self.sources.len() == 1 => "data:{rdi}:*".to_owned(),
            None => format!("data:{{rdi}}:{name}.*"),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Target {
    /// How to reach the server. Any value may hold `${NAME}`, which is filled in from a Secret's key or the environment.
    #[schemars(required)]
    pub connection: Option<RedisConnection>,
    /// A title for people to read.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ReclaimPolicy {
    Delete,
    Retain,
}

#[derive(Clone, Debug, JsonSchema)]
pub struct Metadata {
    /// A title.
    pub name: Option<String>,
    /// What the pipeline is for.
    pub description: Option<String>,
    /// A revision number.
    pub revision: Option<u32>,
    /// Tags.
    pub tags: Option<Vec<String>>,
}
