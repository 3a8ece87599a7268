//! Which of a collector's tables are due for a snapshot. It is a stored format: see docs/architecture.md. No I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

const REMEMBERED_STATEMENTS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectorCheckpoint {
    /// What the offsets are offsets in.
    pub origin: String,
    pub jobs: BTreeMap<String, CollectedJob>,
    /// Tables that are due, whatever their jobs are, each as `table` or `schema.table`.
    pub due_tables: BTreeSet<String>,
    /// On PostgreSQL: the tables that are known to be in the publication, each with a hash of its definition.
    pub published: BTreeMap<String, String>,
    /// On PostgreSQL: the log must be read this far before a snapshot, or rows from before some DDL would follow it.
    pub snapshot_after: u64,
    /// Hashes of the last DDL statements, which the log gives again after a restart.
    pub statements: VecDeque<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectedJob {
    /// A hash of all that decides what it writes.
    pub version: String,
    /// The values of its own and its pipeline's backfill annotations.
    pub requests: [Option<String>; 2],
    pub is_automatic: bool,
    pub is_due: bool,
    /// Whether a snapshot for it has ever ended.
    pub is_loaded: bool,
}

impl CollectorCheckpoint {
    /// Takes up the jobs as they are now. Their `is_due` and `is_loaded` are not looked at.
    pub fn update_jobs(&mut self, mut jobs: BTreeMap<String, CollectedJob>) {
        for (name, job) in &mut jobs {
            let old = self.jobs.remove(name).unwrap_or_default();
            let is_requested = job.requests.iter().zip(&old.requests).any(|(new, old)| new.is_some() && new != old);
            job.is_due = old.is_due || is_requested || job.is_automatic && job.version != old.version;
            job.is_loaded = old.is_loaded;
        }
        self.jobs = jobs;
    }

    /// For when changes may have been missed. Returns the jobs that are read only on request.
    pub fn note_gap(&mut self) -> Vec<String> {
        let (automatic, manual): (Vec<_>, Vec<_>) = self.jobs.iter_mut().partition(|(_, job)| job.is_automatic);
        automatic.into_iter().for_each(|(_, job)| job.is_due = true);
        manual.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// Returns whether the statement is new.
    pub fn note_statement(&mut self, hash: String) -> bool {
        let is_new = !self.statements.contains(&hash);
        self.statements.extend(is_new.then_some(hash));
        self.statements.drain(..self.statements.len().saturating_sub(REMEMBERED_STATEMENTS));
        is_new
    }

    pub fn due(&self) -> Due {
        let jobs = self.jobs.iter().filter(|(_, job)| job.is_due).map(|(name, _)| name.clone());
        Due { jobs: jobs.collect(), tables: self.due_tables.clone() }
    }

    /// `done` is what a snapshot has covered, less all that has become due again since it began.
    pub fn note_done(&mut self, done: &Due) {
        self.due_tables.retain(|table| !done.tables.contains(table));
        for (_, job) in self.jobs.iter_mut().filter(|(name, _)| done.jobs.contains(*name)) {
            (job.is_due, job.is_loaded) = (false, true);
        }
    }
}

#[derive(Clone, Default)]
pub struct Due {
    pub jobs: BTreeSet<String>,
    pub tables: BTreeSet<String>,
}

impl Due {
    pub fn remove(&mut self, other: &Due) {
        (self.jobs, self.tables) = (&self.jobs - &other.jobs, &self.tables - &other.tables);
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.tables.is_empty()
    }
}

/// Returns whether Debezium would go on from this offset, and not start its first steps again at a later place.
pub fn is_resumable(offset: &[u8]) -> bool {
    let Ok(offset) = serde_json::from_slice::<serde_json::Value>(offset) else { return false };
    let is_in_snapshot =
        ["snapshot", "initsync"].iter().any(|field| offset.get(field).is_some_and(|value| *value != false));
    offset.as_object().is_some_and(|fields| !fields.is_empty())
        && (!is_in_snapshot || offset["snapshot_completed"] == true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_is_reverted_still_costs_a_snapshot() {
        let jobs = |version: &str| {
            let job =
                |is_automatic| CollectedJob { version: version.to_owned(), is_automatic, ..CollectedJob::default() };
            BTreeMap::from([("auto".to_owned(), job(true)), ("manual".to_owned(), job(false))])
        };
        let mut checkpoint = CollectorCheckpoint::default();
        checkpoint.update_jobs(jobs("a"));
        checkpoint.note_done(&checkpoint.due());
        checkpoint.update_jobs(jobs("a"));
        assert!(checkpoint.due().is_empty());
        ["b", "a"].iter().for_each(|version| checkpoint.update_jobs(jobs(version)));
        assert_eq!(Vec::from_iter(checkpoint.due().jobs), ["auto"]);
    }
}
