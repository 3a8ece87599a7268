//! What a processor is given to run.

use std::sync::Arc;

use sha1::{Digest, Sha1};

use crate::engine::{self, Engine};
use crate::secrets::Secrets;
use crate::spec::{Declared, Definition, JobSpec, Json};

#[derive(Clone)]
pub struct Options {
    pub secrets: Secrets,
    pub until_idle: bool,
    /// Whether someone reads the report. If not, an error that only a person can fix ends the run.
    pub is_observed: bool,
    /// For a command that needs a processor while none runs: the one database that is read.
    pub only_source: Option<String>,
    /// The folder with Debezium Server's `run.sh`.
    pub debezium_server: Option<std::path::PathBuf>,
}

/// One version of a pipeline and its jobs, compiled once for all workers.
pub struct Config {
    pub definition: Definition,
    pub engine: Arc<Engine>,
    pub share: Share,
    /// Of the files that it was read from.
    pub hash: String,
}

/// Which streams and databases this process reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub replica: u16,
    pub replicas: u16,
}

impl Share {
    /// All pods must agree on this, also across releases, or a stream would go unread while they roll.
    pub fn has(self, partition: &str) -> bool {
        let [high, low, ..]: [u8; 20] = Sha1::digest(partition).into();
        u16::from_be_bytes([high, low]) % self.replicas.max(1) == self.replica
    }
}

impl Config {
    pub fn new(definition: Definition, share: Share, hash: String) -> Config {
        Config { engine: engine::compile(&definition).0.into(), definition, share, hash }
    }

    /// A collector's streams are read where it runs, so that a snapshot meets the jobs that it was taken for.
    pub fn has_stream(&self, stream: &str) -> bool {
        self.share.has(self.definition.pipeline.collector_of(stream).unwrap_or(stream))
    }

    /// `None` for the `*` job that a folder has without saying so.
    pub fn job(&self, name: &str) -> Option<&Declared<JobSpec>> {
        self.definition.jobs.iter().find(|job| job.name == name)
    }

    /// Returns whether running workers can take this one up in place of `other`, with the connections that they have.
    pub fn differs_only_in_jobs(&self, other: &Config) -> bool {
        let settings = |config: &Config| {
            let mut body = config.definition.pipeline.body.as_object().cloned().unwrap_or_default();
            body.retain(|field, _| {
                !["pod", "replicas", "suspend", "reclaimPolicy", "verify"].contains(&field.as_str())
            });
            let targets: Vec<_> = config.definition.pipeline.spec.targets.keys().cloned().collect();
            (Json::from(body), targets, config.definition.pipeline.identity(), config.share)
        };
        settings(self) == settings(other)
    }
}
