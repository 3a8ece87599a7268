//! Finds the job for a table.

use super::selector::Selector;
use crate::record::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    To(JobId),
    Unmatched,
    /// The table's own job cannot run.
    Reserved,
    /// Two patterns that are spelled differently turned out to match one table.
    Ambiguous(JobId, JobId),
}

#[derive(Default)]
pub(super) struct Router {
    /// In a cluster, oldest first.
    pub jobs: Vec<(Selector, JobId)>,
    pub reserved: Vec<Selector>,
    pub oldest_wins: bool,
}

impl Router {
    pub fn route(&self, table: &Table) -> Route {
        let is_reserved = || self.reserved.iter().any(|selector| !selector.is_default && selector.matches(table));
        let own = self.among(false, table).or_else(|| is_reserved().then_some(Route::Reserved));
        own.or_else(|| self.among(true, table)).unwrap_or(Route::Unmatched)
    }

    fn among(&self, default_jobs: bool, table: &Table) -> Option<Route> {
        let tier = self.jobs.iter().filter(|(selector, _)| selector.is_default == default_jobs);
        let mut matching = tier.filter(|(selector, _)| selector.matches(table)).map(|(_, job)| *job);
        let first = matching.next()?;
        Some(match matching.next() {
            Some(second) if !self.oldest_wins => Route::Ambiguous(first, second),
            _ => Route::To(first),
        })
    }
}
