//! The names of the keys that a pipeline keeps for itself. They are a stored format: see docs/architecture.md.

use crate::spec::OWN_KEY_PREFIX;

#[derive(Clone, Debug)]
pub struct Keys {
    pub identity: String,
}

impl Keys {
    /// All of the pipeline's keys but the owner records start with this. An identity holds no colon.
    pub fn prefix(&self) -> String {
        format!("{OWN_KEY_PREFIX}{}:", self.identity)
    }

    /// In `state`, a hash: each stream of a source that was ever read, with the job that it last fed.
    pub fn streams(&self, glob: &str) -> String {
        format!("{}streams:{glob}", self.prefix())
    }

    /// In `state`, a hash from `<outcome>:<job>` to a count.
    pub fn counters(&self) -> String {
        format!("{}counters", self.prefix())
    }

    /// In `state`, there for as long as the process lives.
    pub fn alive(&self, process: u64) -> String {
        format!("{}alive:{process}", self.prefix())
    }

    /// In `state`, a hash: how far a database's log and each of its tables have been read.
    pub fn progress(&self, source: &str) -> String {
        format!("{}source:{source}", self.prefix())
    }

    /// In `state`, a set: the tables of a database that someone has asked to be read again.
    pub fn backfills(&self, source: &str) -> String {
        format!("{}backfills:{source}", self.prefix())
    }

    /// No such stream exists. A table's dead-letter stream is named for it.
    pub fn table_stream(&self, source: &str, schema: &str, table: &str) -> String {
        format!("data:{{{}}}:{source}.{schema}.{table}", self.identity)
    }

    /// In a target, a hash: the `token` of the one session that may write this stream's rows, and its `position`.
    pub fn fence(&self, target: &str, stream: &str) -> String {
        format!("{}fence:{target}:{stream}", self.prefix())
    }
}

/// In `state`, a hash: the `pipeline` that owns the stream, and the `token` of its reader. All pipelines must find it,
/// so its name has an empty identity.
pub fn owner(stream: &str) -> String {
    format!("{OWN_KEY_PREFIX}:owner:{stream}")
}

pub fn dead_letters(stream: &str) -> String {
    format!("dlq:{stream}")
}

pub fn is_own(key: &str) -> bool {
    key.starts_with("rdi:") || key.starts_with("dlq:")
}
