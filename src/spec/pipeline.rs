//! A pipeline: RDI's `config.yaml`, and what running it in a cluster adds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Capture, JsonMap, NoEffect, PodSettings, Problems, Processors, RedisConnection, Source, read_capture};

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
        let mut capture = read_capture(source, self.spec.sources.get(source)?, &mut Problems::default());
        capture.pipeline = self.identity();
        Some(capture)
    }

    /// Starts the name of each stream that a source's collector writes.
    pub fn collected_prefix(&self, source: &str) -> String {
        format!("data:{{{}}}:{source}.", self.identity())
    }

    /// Returns the source whose managed collector writes this stream.
    pub fn collector_of(&self, stream: &str) -> Option<&str> {
        let sources = self.spec.managed_sources().map(|(name, _)| name.as_str());
        sources.filter(|name| stream.starts_with(&self.collected_prefix(name))).last()
    }

    /// The active sources whose changes arrive in streams, each with the glob for those.
    pub fn stream_sources(&self) -> impl Iterator<Item = (&String, &Source, String)> {
        let active =
            self.spec.sources.iter().filter(|(_, source)| source.has_streams() && source.active != Some(false));
        active.map(|(name, source)| match source.collected_by() {
            Some(_) => (name, source, self.collected_prefix(name) + "*"),
            None => (name, source, self.spec.streams_of(name)),
        })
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

    /// The active sources for which the processor runs Debezium Server.
    pub fn managed_sources(&self) -> impl Iterator<Item = (&String, &Source)> {
        self.sources.iter().filter(|(_, source)| source.active != Some(false) && source.has_managed_collector())
    }

    pub fn has_stream_source(&self) -> bool {
        self.sources.values().any(Source::has_streams)
    }

    /// Whether some source's tables cannot be read again.
    pub fn has_external_source(&self) -> bool {
        self.sources.values().any(|source| source.has_streams() && !source.has_managed_collector())
    }

    /// Whether old rows need no general warning. A source that reads a database itself looks at each table.
    pub fn has_full_rows(&self) -> bool {
        self.sources
            .values()
            .all(|source| source.full_rows == Some(true) || source.family().is_some() || source.has_managed_collector())
    }

    /// The glob for the streams of an external source.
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
