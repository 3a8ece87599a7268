//! Tells up to where the log has been applied: in a key of each target, and in the checkpoint.

use std::time::{Duration, Instant};

use super::checkpointer::Checkpointer;
use super::followed::Tables;
use super::refresher::Refresher;
use crate::error::PipelineError;
use crate::pipeline::pending::PendingItems;
use crate::source::database::{Database, Log, LogOffset, LogPosition};
use crate::tables::checkpoint::Applied;

const LEAST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3);
/// The interval is so many times as long as an update takes, so that slow round trips do not slow the changes.
const INTERVAL_FACTOR: u32 = 100;
/// The position waits for a longer queue to shrink.
const MAX_PENDING: usize = 10_000;

#[derive(Default)]
pub(super) struct PositionKey {
    stored: Stored,
    next: Option<Goal>,
    not_before: Option<Instant>,
}

/// A position that is stored once the items that were then in the refresh queue are done.
///
/// A query for the rows that include a changed row misses those whose link has gone since. That was a later change,
/// one level nearer to the job's table, so for each level the log and the queue are waited for once more.
struct Goal {
    position: LogPosition,
    rounds_left: usize,
    /// The queue is looked at once the log has got here.
    awaited: Option<LogOffset>,
}

#[derive(Default, PartialEq)]
enum Stored {
    #[default]
    Unknown,
    Nothing,
    Position(u64),
}

fn are_settled(tables: &Tables, checkpointer: &Checkpointer) -> bool {
    let saved = |name| checkpointer.checkpoint.tables.get(name);
    tables.blocked.is_empty()
        && tables.followed.values().all(|table| saved(&table.name).is_some_and(|saved| saved.is_settled()))
}

impl PositionKey {
    /// Returns how long it is until the next update.
    pub fn delay(&self) -> Option<Duration> {
        self.not_before?.checked_duration_since(Instant::now())
    }

    /// Removes the key while a table is being read, or cannot be followed.
    pub fn withdraw_if_unsettled(
        &mut self,
        tables: &Tables,
        checkpointer: &mut Checkpointer,
    ) -> Result<(), PipelineError> {
        if self.stored == Stored::Nothing || are_settled(tables, checkpointer) {
            return Ok(());
        }
        self.store(None, checkpointer)
    }

    /// Returns whether `position` should be given to [`PositionKey::aim_at`].
    pub fn is_behind(&self, position: &LogPosition, tables: &Tables, checkpointer: &Checkpointer) -> bool {
        let is_noted = checkpointer.checkpoint.applied == Some(Applied::for_all_tables(position.number));
        let is_stored = self.stored == Stored::Position(position.number);
        self.next.is_none() && !(is_noted && (is_stored || !are_settled(tables, checkpointer)))
    }

    pub fn is_waiting(&self) -> bool {
        self.next.is_some()
    }

    /// The catalog must have been looked at since the log gave `position`.
    pub fn aim_at(&mut self, position: LogPosition, tables: &Tables) {
        let rounds_left = tables.followed.values().map(|table| table.tracked.include_depth()).max().unwrap_or(0);
        self.next = Some(Goal { position, rounds_left, awaited: Some(0) });
    }

    pub fn store_if_reached(
        &mut self,
        (log, database): (Option<&dyn Log>, &dyn Database),
        refresher: &mut Refresher,
        tables: &Tables,
        checkpointer: &mut Checkpointer,
    ) -> Result<(), PipelineError> {
        let (Some(goal), Checkpointer { session, source, .. }) = (&mut self.next, &mut *checkpointer) else {
            return Ok(());
        };
        let behind = loop {
            if let Some(end) = goal.awaited {
                if log.is_some_and(|log| !log.has_reached(end)) {
                    return Ok(());
                }
                let Some((waiting, are_taken)) = session.state.refresh_queue(source).snapshot(MAX_PENDING)? else {
                    return Ok(());
                };
                (goal.awaited, session.pending) = (None, PendingItems::new(waiting, are_taken));
            }
            let Some(behind) = session.pending.only_left_for(&refresher.unreadable(tables)) else { return Ok(()) };
            if goal.rounds_left == 0 || !std::mem::take(&mut refresher.has_queried_links) {
                break behind;
            }
            (goal.rounds_left, goal.awaited) = (goal.rounds_left - 1, Some(database.snapshot()?.end));
        };
        let Some(Goal { position, .. }) = self.next.take() else { return Ok(()) };
        let is_whole = behind.is_empty() && are_settled(tables, checkpointer);
        checkpointer.session.pending = PendingItems::default();
        checkpointer.checkpoint.applied = Some(Applied { position: position.number, behind });
        if is_whole {
            // A target that has lost writes must not be told that it has them.
            checkpointer.session.check_fences(vec![&mut checkpointer.fences])?;
            self.store(Some(position), checkpointer)?;
        }
        Ok(())
    }

    /// Returns how long the pause is.
    pub fn pause_after(&mut self, work: Duration) -> Duration {
        let interval = (work * INTERVAL_FACTOR).clamp(LEAST_INTERVAL, LONGEST_INTERVAL);
        self.not_before = Some(Instant::now() + interval);
        interval
    }

    fn store(&mut self, position: Option<LogPosition>, checkpointer: &mut Checkpointer) -> Result<(), PipelineError> {
        checkpointer.session.state.await_deferred()?;
        let key = checkpointer.session.keys.position(checkpointer.source);
        let command = match &position {
            Some(position) => redis::cmd("HSET").arg((key, "number", position.number, &position.fields)).take(),
            None => redis::Cmd::del(key),
        };
        checkpointer
            .session
            .processor
            .writers
            .iter_mut()
            .try_for_each(|writer| writer.client().query::<()>(&command))?;
        self.stored = position.map_or(Stored::Nothing, |position| Stored::Position(position.number));
        Ok(())
    }
}
