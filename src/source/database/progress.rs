//! How far a log has been read. It is a stored format: see docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::TableId;
use crate::record::Position;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogCheckpoint {
    /// For PostgreSQL, what the positions are positions in.
    pub origin: Option<Origin>,
    /// The same for MySQL and MariaDB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binlog: Option<BinlogCheckpoint>,
    /// The log offset at which reading starts. A slot is never told more than this.
    pub confirmed: u64,
    /// The last change that is dealt with.
    pub position: (u64, u64),
    /// For PostgreSQL, no write reflects the log past this offset. `None` if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_horizon: Option<u64>,
    /// For each target by name, the serial of the last batch that it has had.
    pub serials: BTreeMap<String, u64>,
    /// Changes whenever the publication's options do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publication_version: Option<u64>,
    /// What the source has made, each with the identifier of its database. A publication is listed only until it has
    /// been given the comment that says so.
    pub made_slots: Vec<(String, String)>,
    pub made_publications: Vec<(String, String)>,
    /// The tables that it has added to its publication, by OID.
    pub published: BTreeSet<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub database: String,
    #[serde(default)]
    pub timeline: String,
    pub slot: String,
    pub publication: u32,
}

/// A place between two transactions of a binlog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BinlogCheckpoint {
    pub server: String,
    pub file: String,
    /// When the file was begun, in seconds since 1970.
    pub birth: u32,
    pub offset: u64,
    /// How far the file has been read, which is further in the middle of a transaction.
    pub read_to: u64,
    /// Of all transactions before it, if each has one.
    pub gtids: Option<String>,
    /// How many have been read from this server.
    pub transactions: u64,
    /// The XA transactions that wait for their second phase, each with the tables that it has changed.
    pub prepared: BTreeMap<String, BTreeSet<TableId>>,
}

impl LogCheckpoint {
    pub fn position(&self) -> Position {
        Position { offset: self.position.0, sequence: self.position.1 }
    }
}
