//! The names of one index's keys. Entries and records are spread over many small keys, which Redis stores compactly.

use super::row::TableTag;

use crate::redis::{SLOT_COUNT, slot_of, tag_for};
use crate::state::keys::Bucket;

/// A Cluster's primaries lose data one by one, so the registry is kept in slots that are far apart.
const REGISTRY_COPIES: u16 = 16;

#[derive(Clone)]
pub(super) struct IndexKeys {
    pub prefix: String,
    pub is_on_cluster: bool,
}

impl IndexKeys {
    /// Returns the prefix of the index whose registry this key is.
    pub fn prefix_of_registry(key: &str) -> Option<&str> {
        key.strip_suffix("registry")
    }

    /// A hash from `table:<tag>` and `layout:<id>` to JSON, and its copies.
    pub fn registries(&self) -> Vec<String> {
        let copies = (1..REGISTRY_COPIES).filter(|_| self.is_on_cluster);
        let copy = |number| format!("{}registry:{{{}}}", self.prefix, tag_for(number * (SLOT_COUNT / REGISTRY_COPIES)));
        std::iter::once(format!("{}registry", self.prefix)).chain(copies.map(copy)).collect()
    }

    /// A hash from a row's ID to its entry.
    pub fn entries(&self, table: TableTag, bucket: Bucket) -> String {
        format!("{}{table:x}:{bucket}", self.prefix)
    }

    /// A set of the buckets that a table has.
    pub fn buckets(&self, table: TableTag) -> String {
        format!("{}{table:x}", self.prefix)
    }

    /// A sorted set of the reverse records of one slot's keys. It is in that slot, so that a failover takes both back together.
    pub fn records(&self, slot: u16) -> String {
        [&self.prefix, "{", itoa::Buffer::new().format(tag_for(slot)), "}"].concat()
    }

    pub fn records_of(&self, key: &str) -> String {
        self.records(slot_of(key.as_bytes()))
    }

    pub fn lock(&self) -> String {
        format!("{}lock", self.prefix)
    }
}
