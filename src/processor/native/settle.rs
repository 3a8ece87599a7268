//! Takes captured rows to the targets, and only then records them as dealt with.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::progress::Changes;
use super::session::Session;
use super::tables::Live;
use crate::engine::{self, Action, Engine, JobId, Outcome, Processed, Rejection, Write};
use crate::expr::EvalError;
use crate::processor::report::Counted;
use crate::processor::tuning::OnRejection;
use crate::record::{Arena, Change, Op, Position, Value, spell};
use crate::server::{Trouble, keys};
use crate::source::postgres::{Captured, Source};
use crate::source::streams::MAX_REASON_BYTES;
use crate::spec::status::Reason;
use crate::target::{Fence, Record, Target, look_up};
use crate::wording::clipped;

/// How many rows have their left-out values read at once. Each may be large.
const FILLED_AT_ONCE: usize = 32;
/// After this long the session ends, and the next one starts from the catalog.
const PATIENCE: Duration = Duration::from_secs(3);

impl Session<'_, '_> {
    /// Reads one batch from the log and settles it. Gives true if the catalog must be read before the next.
    pub(super) fn follow_log(&mut self, wait: Duration, arena: &Arena) -> Result<bool, Trouble> {
        let Some(log) = &mut self.log else {
            self.worker.post.is_stopped(wait);
            return Ok(false);
        };
        let source = Source {
            database: &self.database,
            capture: &self.worker.capture,
            tracked: |relation| Some(&self.tables.get(self.roots.get(&relation)?)?.tracked),
            batch_size: self.tuning.batch_size,
            max_event_bytes: self.worker.post.engine.settings.max_event_bytes(),
        };
        let (mut batch, started) = (log.read(&source, wait, arena)?, Instant::now());
        self.waiting_since = Some(log.commit_time).filter(|time| !batch.is_drained && *time > 0);
        if let Some((table, chunk)) = &mut self.backfill.held
            && let Some(live) = self.tables.get(table)
        {
            for row in batch.rows.iter().filter(|row| row.table == *table) {
                std::iter::once(&row.id)
                    .chain(&row.former_id)
                    .for_each(|id| chunk.overtake(&live.tracked, row.xid, Some(id)));
            }
            batch
                .truncates
                .iter()
                .filter(|(oid, ..)| oid == table)
                .for_each(|(_, xid, _)| chunk.overtake(&live.tracked, *xid, None));
        }
        // After a restart the log gives some changes again, which matter to a chunk but have been written.
        let done = self.progress.log.position();
        batch.rows.retain(|row| row.change.position > done);
        batch.truncates.retain(|(.., position)| *position > done);
        let last = batch
            .rows
            .last()
            .map(|row| row.change.position)
            .max(batch.truncates.last().map(|(.., position)| *position));
        let Some(last) = last else { return Ok(batch.wants_catalog) };

        let mut changes = Changes::default();
        let mut rest = batch.rows.as_slice();
        while !rest.is_empty() {
            let end = rest.iter().enumerate().filter(|(_, row)| lacks_values(row)).nth(FILLED_AT_ONCE);
            let (part, later) = rest.split_at(end.map_or(rest.len(), |(index, _)| index));
            self.fill_in_and_settle(part, &mut changes)?;
            rest = later;
        }
        for live in batch.truncates.iter().filter_map(|(table, ..)| self.tables.get(table)) {
            let job = self.worker.post.engine.name_of(live.job);
            tracing::warn!(job, table = %live.tracked.table, "the table was truncated, and its keys are stale");
            self.count(&mut changes, job, &live.tracked.table.name, Counted::Truncated, 1);
        }
        self.progress.log.position = (last.offset, last.sequence);
        self.save(changes)?;
        self.worker.post.metrics.time_batch(started.elapsed());
        Ok(batch.wants_catalog)
    }

    fn fill_in_and_settle(&mut self, rows: &[Captured], changes: &mut Changes) -> Result<(), Trouble> {
        if !rows.iter().any(lacks_values) {
            return self.settle(rows, changes);
        }
        let (arena, mut rows) = (Arena::new(), rows.to_vec());
        let mut by_table: BTreeMap<u32, Vec<&mut Captured>> = BTreeMap::new();
        rows.iter_mut()
            .filter(|row| lacks_values(row))
            .for_each(|row| by_table.entry(row.table).or_default().push(row));
        for (table, mut lacking) in by_table {
            self.until_seen(|session| {
                let (Some(live), Some(log)) = (session.tables.get(&table), &mut session.log) else { return Ok(true) };
                let max_bytes = session.worker.post.engine.settings.max_event_bytes();
                session
                    .database
                    .fill_in(&live.tracked, &mut lacking, max_bytes, &arena, |snapshot| log.is_seen_by(snapshot))
            })?;
        }
        self.settle(&rows, changes)
    }

    /// Repeats a read of the database until it has seen all that the log has given.
    pub(super) fn until_seen(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<bool, Trouble>,
    ) -> Result<(), Trouble> {
        let started = Instant::now();
        while !read(self)? {
            if started.elapsed() > PATIENCE || self.worker.post.is_stopped(Duration::from_millis(5)) {
                let message = "a changed row cannot be read, because its table is locked or being altered, or its commit waits for a standby";
                return Err(self.database.complain(Reason::ServerRefuses, message));
            }
        }
        Ok(())
    }

    /// Writes the rows, and adds their counts and dead letters to `changes`.
    pub(super) fn settle(&mut self, mut rows: &[Captured], changes: &mut Changes) -> Result<(), Trouble> {
        let (post, tables) = (self.worker.post, std::mem::take(&mut self.tables));
        while !rows.is_empty() {
            let arena = Arena::new();
            let lives: Vec<(&Captured, &Live)> =
                rows.iter().map_while(|row| Some((row, tables.get(&row.table)?))).collect();
            let mut outcomes = self.transform(&lives, &arena)?;
            self.write(&lives, &mut outcomes)?;
            let mut tally: BTreeMap<(u32, Counted), u64> = BTreeMap::new();
            for ((row, live), outcome) in lives.iter().zip(&outcomes) {
                let counted = match outcome {
                    Ok(processed) if processed.filtered_by.is_some() => Counted::Filtered,
                    Ok(_) => Counted::Written,
                    // The row was gone when its values were to be read, so a later change has the last word.
                    Err(rejection) if lacks_values(row) && rejection.reason == EvalError::Unavailable.to_string() => {
                        Counted::Filtered
                    }
                    Err(rejection) => self.keep_rejected(row, live, rejection, changes),
                };
                *tally.entry((row.table, counted)).or_default() += 1;
            }
            for (live, counted, count) in
                tally.into_iter().filter_map(|((table, counted), count)| Some((tables.get(&table)?, counted, count)))
            {
                self.count(changes, post.engine.name_of(live.job), &live.tracked.table.name, counted, count);
                if counted == Counted::Rejected {
                    self.count_evictions(live, count, changes)?;
                }
            }
            rows = &rows[outcomes.len().max(1)..];
        }
        self.tables = tables;
        Ok(())
    }

    /// The outcomes of the first rows, each with what is to be taken back ahead of its writes.
    fn transform<'a>(
        &mut self,
        rows: &[(&Captured<'a>, &'a Live)],
        arena: &'a Arena,
    ) -> Result<Vec<Outcome<'a>>, Trouble>
    where
        Self: 'a,
    {
        let post = self.worker.post;
        let sound: Vec<_> =
            rows.iter().filter(|(row, _)| row.fault.is_none()).map(|(row, live)| (live.job, row.change)).collect();
        for run in sound.chunk_by(|(_, a), (_, b)| a.table.name == b.table.name) {
            post.engine
                .misspelt_parents(&run[0].1)
                .into_iter()
                .for_each(|(job, warning)| post.warn(post.engine.name_of(job), warning));
        }
        let mut processed = process(post.engine, &sound, &mut self.targets, arena)?.into_iter();
        let outcome = |(row, _): &(&Captured, _)| {
            row.fault.as_ref().map(|fault| Err(Rejection::new("decode", fault))).or_else(|| processed.next())
        };
        let mut outcomes: Vec<Outcome> = rows.iter().map_while(outcome).collect();

        let mut start = 0;
        for run in rows[..outcomes.len()].chunk_by(|(a, _), (b, _)| a.table == b.table) {
            let (live, outcomes) = (run[0].1, &mut outcomes[start..start + run.len()]);
            start += run.len();
            let Some(known) = self.progress.tables.get_mut(&live.name) else { continue };
            let mut retractions: Vec<Vec<Write>> =
                vec![Vec::new(); if live.formers.1.is_empty() { 0 } else { run.len() }];
            for former in &live.formers.1 {
                let then: Vec<_> =
                    run.iter().map(|(row, _)| (former.job, former.as_it_was(&row.change, arena))).collect();
                let mut old = Vec::new();
                while old.len() < then.len() {
                    old.extend(process(&former.engine, &then[old.len()..], &mut self.targets, arena)?);
                }
                for ((old, new), retractions) in old.iter().zip(outcomes.iter()).zip(&mut retractions) {
                    let (Ok(old), Ok(new)) = (old, new) else { continue };
                    let retracted = engine::retract(old.writes, new.writes, arena);
                    known.has_displaced |= retracted.displaces;
                    retractions.extend(retracted.writes);
                }
            }
            let is_appended =
                |(_, stream): &&(String, String)| known.pass.as_ref().is_some_and(|pass| pass.appends.contains(stream));
            let muted: Vec<_> = live
                .needs
                .streams
                .iter()
                .filter(|output| run[0].0.change.op == Op::Snapshot && !is_appended(output))
                .collect();
            for (index, processed) in
                outcomes.iter_mut().enumerate().filter(|_| !muted.is_empty() || !retractions.is_empty())
            {
                let Ok(Processed { writes, .. }) = processed else { continue };
                let is_muted = |write: &&Write| {
                    matches!(write.action, Action::Append { .. }) && muted.iter().any(|(label, _)| label == write.step)
                };
                let all: Vec<_> = retractions
                    .get(index)
                    .into_iter()
                    .flatten()
                    .chain(writes.iter().filter(|write| !is_muted(write)))
                    .copied()
                    .collect();
                *writes = arena.alloc_slice_copy(&all);
            }
        }
        Ok(outcomes)
    }

    fn write(&mut self, rows: &[(&Captured, &Live)], outcomes: &mut [Outcome]) -> Result<(), Trouble> {
        let positions = || {
            rows.iter().map(|(row, _)| Some(row.change.position).filter(|position| *position != Position::default()))
        };
        let (last, mut refused) = (positions().take(outcomes.len()).max().flatten(), Vec::new());
        for (target, applied) in self.targets.iter_mut().zip(&mut self.applied) {
            let records = outcomes.iter().zip(positions()).map(|(outcome, position)| Record {
                writes: outcome.as_ref().map_or(&[], |processed| processed.writes),
                is_repeat: position.is_some() && position <= *applied,
            });
            let records: Vec<_> = records.collect();
            if records.iter().flat_map(|record| record.writes).any(|write| write.target == target.index) {
                *applied = last.max(*applied);
                let fence = Fence {
                    key: self.worker.post.fence(target, &self.partition),
                    position: applied.unwrap_or_default(),
                };
                refused.extend(target.write(&records, &[fence], &self.reader.token)?);
            }
        }
        for (index, rejection) in refused.into_iter().rev() {
            outcomes[index] = match self
                .progress
                .tables
                .get_mut(&rows[index].1.name)
                .filter(|known| known.is_due() && !known.formers.is_empty())
            {
                // The key may still hold what another row once wrote. The pass after the taking back has the last word.
                Some(known) => {
                    known.has_displaced = true;
                    Ok(Processed { writes: &[], filtered_by: Some("backfill") })
                }
                None => Err(rejection),
            };
        }
        Ok(())
    }

    /// Only the key is kept, since the row can be read again.
    fn keep_rejected(&self, row: &Captured, live: &Live, rejection: &Rejection, changes: &mut Changes) -> Counted {
        tracing::debug!(table = live.name, step = rejection.step, "rejected: {}", rejection.reason);
        if self.tuning.on_rejection != OnRejection::OnlyCount {
            let table = &live.tracked.table;
            let stream =
                keys::dead_letters(&self.state.keys.table_stream(self.worker.source, &table.schema, &table.name));
            let letter = [
                ("format", "1".to_owned()),
                ("id", row.change.position.to_string()),
                ("time", format!("{:.3}", jiff::Timestamp::now())),
                ("job", self.worker.post.engine.name_of(live.job).to_owned()),
                ("step", rejection.step.clone()),
                ("reason", clipped(&rejection.reason, MAX_REASON_BYTES).to_owned()),
                ("event:op", row.change.op.code().to_owned()),
                ("event:key", spell::json(row.change.key.into())),
            ];
            let command = changes.add(["XADD", &stream, "MAXLEN", &self.tuning.max_dead_letters.to_string(), "*"]);
            command.extend(letter.into_iter().flat_map(|(name, value)| [name.to_owned(), value]));
        }
        Counted::Rejected
    }

    fn count_evictions(&mut self, live: &Live, added: u64, changes: &mut Changes) -> Result<(), Trouble> {
        let (table, job) = (&live.tracked.table, self.worker.post.engine.name_of(live.job));
        tracing::warn!(job, %table, count = added, "rejected records");
        let stored = self.state.dead_letter_count(&self.state.keys.table_stream(
            self.worker.source,
            &table.schema,
            &table.name,
        ))?;
        let evicted = (stored + added).saturating_sub(self.tuning.max_dead_letters);
        if evicted > 0 && self.tuning.on_rejection != OnRejection::OnlyCount {
            self.count(changes, job, &table.name, Counted::Evicted, evicted);
        }
        Ok(())
    }

    pub(super) fn count(&self, changes: &mut Changes, job: &str, table: &str, counted: Counted, count: u64) {
        self.worker.post.metrics.count(job, table, counted, count);
        changes.add(["HINCRBY", &self.state.keys.counters(), &format!("{}:{job}", counted.name()), &count.to_string()]);
    }
}

fn lacks_values(row: &Captured) -> bool {
    row.fault.is_none()
        && row.change.after.is_some_and(|after| after.values().any(|value| matches!(value, Value::Unavailable)))
}

fn process<'a>(
    engine: &'a Engine,
    changes: &[(JobId, Change<'a>)],
    targets: &mut [Target],
    arena: &'a Arena,
) -> Result<Vec<Outcome<'a>>, Trouble> {
    engine.process(changes, arena, |requests| {
        look_up(requests, targets.iter_mut().map(|target| (target.index, &mut target.server)), arena)
    })
}
