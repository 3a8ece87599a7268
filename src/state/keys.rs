//! The names of the keys that a pipeline keeps for itself. They are a stored format: see docs/architecture.md.

use crate::error::PipelineError;
use crate::redis::{Client, Scan};
use crate::spec::{DEAD_LETTER_PREFIX, Declared, OWN_KEY_PREFIX, PipelineSpec};

const INDEX_PART: &str = "index:";

/// So many consecutive numeric IDs share a bucket, so that a batch of them takes few commands.
const IDS_PER_BUCKET: u32 = 64;
const HASHED_BUCKETS: u32 = 16384;

/// One of the small keys that a table's rows are spread over. It is negative for IDs that are not small numbers.
pub type Bucket = i32;

pub fn bucket_of(id: &str) -> Bucket {
    let hashed = |_| -1 - (xxhash_rust::xxh3::xxh3_64(id.as_bytes()) as u32 % HASHED_BUCKETS).cast_signed();
    id.parse::<u32>().map_or_else(hashed, |id| (id / IDS_PER_BUCKET).cast_signed())
}

#[derive(Clone, Debug)]
pub struct Keys {
    pub(super) identity: String,
}

impl Keys {
    pub fn of(pipeline: &Declared<PipelineSpec>) -> Keys {
        Keys { identity: pipeline.identity() }
    }

    /// Removes the pipeline's keys from a server, but for the owner records. Returns their number.
    pub fn remove_all(&self, client: &mut Client) -> Result<u64, PipelineError> {
        let (prefixes, mut scan, mut removed) = ([self.prefix(), self.in_target()], Scan::default(), 0);
        loop {
            let keys = client.scan(&mut scan, ("MATCH", format!("{OWN_KEY_PREFIX}*")))?.into_iter();
            let own = keys.filter(|key| prefixes.iter().any(|prefix| key.starts_with(prefix)));
            removed += client.query_all::<u64>(own.map(redis::Cmd::unlink))?.into_iter().sum::<u64>();
            if scan == Scan::default() {
                return Ok(removed);
            }
        }
    }

    /// For `state`. The braces put all in one slot of a Cluster, with the dead letters of the pipeline's tables.
    fn prefix(&self) -> String {
        format!("{OWN_KEY_PREFIX}{{{}}}:", self.identity)
    }

    fn in_target(&self) -> String {
        format!("{OWN_KEY_PREFIX}{}:", self.identity)
    }

    /// In `state`, a hash: each stream of a source that was ever read, with the job that it last fed.
    pub fn streams(&self, glob: &str) -> String {
        format!("{}streams:{glob}", self.prefix())
    }

    /// In `state`, a hash: what is known of each table of the external sources.
    pub fn stream_tables(&self) -> String {
        format!("{}tables", self.prefix())
    }

    /// In `state`, a hash from `<outcome>:<job>` to a count.
    pub fn counters(&self) -> String {
        format!("{}counters", self.prefix())
    }

    /// In `state`, there for as long as the process lives.
    pub fn alive(&self, process: u64) -> String {
        format!("{}{process}", self.alive_prefix())
    }

    pub fn alive_prefix(&self) -> String {
        format!("{}alive:", self.prefix())
    }

    /// In `state`, a hash: how far a database's log and each of its tables have been read.
    pub fn progress(&self, source: &str) -> String {
        format!("{}source:{source}", self.prefix())
    }

    /// In `state`, a hash: which session runs a source's collector, and which snapshots are due.
    pub fn collector(&self, source: &str) -> String {
        format!("{}collector:{source}", self.prefix())
    }

    /// In `state`, a hash: Debezium's offsets.
    pub fn offsets(&self, source: &str) -> String {
        format!("{}offsets:{source}", self.prefix())
    }

    /// In `state`, a stream: Debezium's schema history.
    pub fn schema_history(&self, source: &str) -> String {
        format!("{}history:{source}", self.prefix())
    }

    /// In `state`, a set: the tables of a database that someone has asked to be read again.
    pub fn backfills(&self, source: &str) -> String {
        format!("{}backfills:{source}", self.prefix())
    }

    /// In `state`, a list that is there while `rdi verify` runs: the places that databases' changes were written to.
    pub fn touched(&self) -> String {
        format!("{}touched", self.prefix())
    }

    /// In `state`, a hash: how far the background check of a database has got, and each job's last result.
    pub fn verification(&self, source: &str) -> String {
        format!("{}verify:{source}", self.prefix())
    }

    /// In a target, a hash that applications read: up to where a database's log has been applied.
    pub fn position(&self, source: &str) -> String {
        format!("{}position:{source}", self.in_target())
    }

    /// In `state`, two sorted sets: the rows of a database that wait to be read again, and those that are being read.
    pub fn refresh_queue(&self, source: &str) -> [String; 2] {
        ["refresh", "refreshing"].map(|name| format!("{}{name}:{source}", self.prefix()))
    }

    /// In `state`, a hash from the key of a fence to the items that its writer must queue after its write.
    pub fn pending(&self) -> String {
        format!("{}pending", self.prefix())
    }

    /// In `state`, a sorted set: the keys of fences, each with how often its writer has queued rows ahead of a write.
    pub fn queued(&self) -> String {
        format!("{}queued", self.prefix())
    }

    /// In `state`, a set: the tags of a database's join indexes.
    pub fn join_indexes(&self, source: &str) -> String {
        format!("{}joins:{source}", self.prefix())
    }

    /// In `state`, a hash: why each replayed dead letter of a table has failed again.
    pub fn replay_failures(&self, stream: &str) -> String {
        format!("{}replayed:{}", self.prefix(), stream.replace(['{', '}'], ""))
    }

    /// Starts the keys of a target's row index.
    pub fn index_prefix(&self, target: &str) -> String {
        format!("{}{INDEX_PART}{target}:", self.in_target())
    }

    /// No such stream exists. A table's dead-letter stream is named for it.
    pub fn table_stream(&self, source: &str, schema: &str, table: &str) -> String {
        format!("data:{{{}}}:{source}.{schema}.{table}", self.identity)
    }

    /// In a target, a hash: the `token` of the one session that may write this stream's rows, and how far it is.
    pub fn fence(&self, target: &str, stream: &str) -> String {
        format!("{}fence:{target}:{stream}", self.in_target())
    }
}

/// Matches the start of the keys of any pipeline's row indexes.
pub fn any_index() -> String {
    format!("{OWN_KEY_PREFIX}*:{INDEX_PART}*")
}

/// What a database is called in the key of its fence.
pub fn source_partition(source: &str) -> String {
    format!("source:{source}")
}

/// The prefix is matched here and not by the server, since an identity may hold signs of a glob.
pub(super) fn with_prefix(client: &mut Client, prefix: &str) -> Result<Vec<String>, PipelineError> {
    let all = client.scan_all(("MATCH", format!("{OWN_KEY_PREFIX}*")))?;
    Ok(all.into_iter().filter(|key| key.starts_with(prefix)).collect())
}

/// In `state`, a hash: the `pipeline` that owns the stream, and the `token` of its reader. All pipelines must find it,
/// so its name has an empty identity.
pub fn owner(stream: &str) -> String {
    format!("{OWN_KEY_PREFIX}:owner:{stream}")
}

pub fn dead_letters(stream: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{stream}")
}
