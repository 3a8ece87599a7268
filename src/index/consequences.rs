//! What a batch leaves to be done or reported, besides its writes.

use std::collections::BTreeSet;

use super::refresh::{Cause, Refresh, Work};
use super::registry::{TableRecord, TableStatus};

/// Something that a job's status must say.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub job: String,
    pub kind: NoticeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoticeKind {
    /// Rows with different content have the same place.
    SharedPlace,
    /// A row of an external source should be written again, and cannot be read.
    Unrestorable,
    LookupCycle,
}

#[derive(Default)]
pub struct Consequences {
    /// Each with its source.
    pub refreshes: BTreeSet<(String, Refresh)>,
    pub notices: BTreeSet<Notice>,
    /// Whether a key has changed that some job may look up.
    pub has_changed_lookups: bool,
    /// The records that take an ID which the index still has. The row that had it has gone without being logged.
    pub replacements: Vec<usize>,
}

impl Consequences {
    pub fn refresh(&mut self, table: &TableRecord, id: &str, cause: Cause) {
        self.add(
            table,
            Refresh {
                work: Work::Row { table: table.name.clone(), id: id.to_owned(), id_basis: table.id_basis },
                cause,
            },
        );
    }

    pub(super) fn note(&mut self, job: &str, kind: NoticeKind) {
        self.notices.insert(Notice { job: job.to_owned(), kind });
    }

    pub(super) fn add(&mut self, table: &TableRecord, refresh: Refresh) {
        match table.status {
            TableStatus::Active if table.source.is_empty() => self.note(&table.job, NoticeKind::Unrestorable),
            TableStatus::Active => _ = self.refreshes.insert((table.source.clone(), refresh)),
            TableStatus::Dormant | TableStatus::Retired => {}
        }
    }
}
