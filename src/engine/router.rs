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
    /// RDI names the server of a pipeline's only database `rdi`.
    pub answers_to_rdi: bool,
}

impl Router {
    pub fn route(&self, table: &Table) -> Route {
        let in_tier = |default_jobs| {
            let reserves = |selector: &Selector| selector.is_default == default_jobs && self.matches(selector, table);
            self.among(default_jobs, table).or_else(|| self.reserved.iter().any(reserves).then_some(Route::Reserved))
        };
        in_tier(false).or_else(|| in_tier(true)).unwrap_or(Route::Unmatched)
    }

    fn matches(&self, selector: &Selector, table: &Table) -> bool {
        selector.matches(table) || self.answers_to_rdi && selector.matches(&Table { server: Some("rdi"), ..*table })
    }

    fn among(&self, default_jobs: bool, table: &Table) -> Option<Route> {
        let tier = self.jobs.iter().filter(|(selector, _)| selector.is_default == default_jobs);
        let mut matching = tier.filter(|(selector, _)| self.matches(selector, table)).map(|(_, job)| *job);
        let first = matching.next()?;
        Some(match matching.next() {
            Some(second) if !self.oldest_wins => Route::Ambiguous(first, second),
            _ => Route::To(first),
        })
    }
}
