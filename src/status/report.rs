//! What a processor answers on `/status`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::error::PipelineError;
use crate::record::Table;
use crate::state::Counter;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Of the pipeline that is running.
    pub generation: i64,
    /// The [`short_hash`](crate::spec::short_hash) of the files that were last loaded.
    pub config_hash: String,
    /// Whether all servers have been reached since the start.
    pub has_started: bool,
    /// Whether `state` has been reached, so that the counts and the streams are known.
    pub has_counts: bool,
    /// That of any one source. Scripts read it by this name.
    #[serde(rename = "trouble")]
    pub error: Option<PipelineError>,
    /// The entry with an empty name has the rejected events whose table could not be read.
    pub jobs: BTreeMap<String, JobReport>,
    /// The streams of this pod, and the tables of its databases.
    pub streams: Vec<StreamReport>,
    /// The databases of this pod.
    pub sources: BTreeMap<String, SourceReport>,
    /// By the ID of a [`RemovedSource`](crate::spec::RemovedSource).
    pub removed_sources: BTreeMap<String, RemovalReport>,
    /// Of the pipeline as a whole.
    pub warnings: Vec<String>,
    /// Whether it has stopped for good, and removed the pipeline's keys, slots and publications.
    pub is_released: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceReport {
    pub slot: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_wal_bytes: Option<u64>,
    pub warnings: Vec<String>,
    /// Tables that have had a job of their own, as only `state` knows. The operator records them too.
    pub unrecorded: Vec<TableSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemovalReport {
    /// Whether the slot has been dropped, or has been given up on.
    pub has_ended: bool,
    /// Why the last attempt failed.
    pub warning: Option<String>,
}

/// What the operator posts to `/stop` of a terminating processor.
#[derive(Serialize, Deserialize)]
pub struct StopRequest {
    pub pod_uid: String,
    pub release: bool,
}

/// A job's `source` that selects exactly one table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableSelector {
    server_name: Option<String>,
    db: Option<String>,
    schema: Option<String>,
    table: Option<String>,
    case_insensitive: bool,
}

impl TableSelector {
    pub fn of(table: &Table) -> TableSelector {
        let [server_name, db, schema, table] = [table.server, table.db, table.schema, Some(table.name)]
            .map(|name| Some(format!("regex:{}", regex::escape(name?))));
        TableSelector { server_name, db, schema, table, case_insensitive: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackfillReport {
    pub percent: u8,
    pub is_first: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobReport {
    pub uid: Option<String>,
    pub generation: i64,
    /// Of all pods, since the pipeline was made.
    pub counts: BTreeMap<String, u64>,
    pub warnings: BTreeSet<String>,
    /// Why this generation is not taken up, so that an earlier one runs.
    pub refusal: Option<String>,
    /// Whether a source that may feed it has yet to take up this generation.
    pub is_starting: bool,
    /// That of a source which has a table for it.
    pub source_error: Option<PipelineError>,
    /// That of a source which may have a table for it, and is not known to.
    pub possible_source_error: Option<PipelineError>,
    /// The last whole pass of the background check, on this pod's databases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<CheckReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckReport {
    pub ended: jiff::Timestamp,
    pub rows: u64,
    pub found: u64,
    pub mended: u64,
}

impl CheckReport {
    /// For a job that has tables in several databases.
    pub fn sum(all: impl IntoIterator<Item = CheckReport>) -> Option<CheckReport> {
        all.into_iter().reduce(|a, b| CheckReport {
            ended: a.ended.min(b.ended),
            rows: a.rows + b.rows,
            found: a.found + b.found,
            mended: a.mended + b.mended,
        })
    }

    pub fn has_left_drift(&self) -> bool {
        self.found > self.mended
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamReport {
    pub name: String,
    /// The job that it last fed, or nothing.
    pub job: String,
    /// `None` while it is not known, as for any table of a database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<u64>,
    /// When its first entry was added, in milliseconds since 1970.
    pub waiting_since: Option<u64>,
    pub dead_letters: u64,
    /// Why it is left alone.
    pub parked: Option<PipelineError>,
    /// Whether that is because its table must not pass to the `*` job.
    pub is_withheld: bool,
    /// The rest is for a table of a database, whose name this is.
    pub table: Option<String>,
    pub backfill: Option<BackfillReport>,
    /// How many of its rows are in the refresh queue.
    pub queued_rows: u64,
    pub warnings: Vec<String>,
    pub missing_columns: Vec<String>,
    /// Why the row index or the refresh queue may have lost entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_loss: Option<String>,
}

impl JobReport {
    pub fn count(&self, outcome: Counter) -> u64 {
        self.counts.get(outcome.name()).copied().unwrap_or_default()
    }
}

impl StreamReport {
    /// A stream that no job takes is not behind. `None` for a table whose changes are not followed.
    pub fn lag_in_milliseconds(&self, now: jiff::Timestamp) -> Option<u64> {
        let since = self.waiting_since.filter(|_| !self.job.is_empty() && !self.is_withheld);
        let lag = since.map_or(0, |since| now.as_millisecond().unsigned_abs().saturating_sub(since));
        Some(lag).filter(|_| self.table.is_none() || self.parked.is_none())
    }
}
