//! Gets the publication and the slot ready, and finds out whether the saved progress still holds.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::connection::Connection;
use super::handle::Postgres;
use super::publication::Publications;
use super::slot::{Slot, Slots};
use super::snapshot::Transactions;
use super::timeline;
use crate::error::{PipelineError, Reason};
use crate::source::database::{Database, LogCheckpoint, LogCheckpointer, Origin};

const DELAY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PROMOTED: &str = "the server has been promoted or restored";

/// Prepares the source for reading its log.
pub(super) struct Attacher<'a>(pub &'a Postgres);

impl Attacher<'_> {
    /// The publication comes first: a slot cannot decode what was logged before it existed.
    pub fn attach(&self, checkpointer: &mut dyn LogCheckpointer) -> Result<(), PipelineError> {
        let (connection, names, database) = (&self.0.connection, &self.0.names, self.0.server.identifier.clone());
        let (slot, is_new_publication) = (self.0.slot()?, self.0.publication()?.is_none());
        self.mark_listed_publications(checkpointer.log())?;
        if is_new_publication {
            Publications(connection).create_publication(&names.publication, &self.0.capture, &self.0.server)?;
        }
        let publication = self.0.publication()?.map_or(0, |publication| publication.oid);
        let origin =
            Origin { database, timeline: self.0.server.timeline.clone(), slot: names.slot.clone(), publication };

        let (loss, resumed) =
            (self.loss(checkpointer.log(), &origin, slot.as_ref())?, slot.as_ref().map_or(0, Slot::confirmed));
        let is_ahead = checkpointer.log().origin.is_some() && resumed > checkpointer.log().confirmed;
        if let Some(cause) = loss.or(is_ahead.then_some("the slot is ahead of the saved progress")) {
            // Recorded before the slot is touched, so that a crash cannot hide the gap.
            checkpointer.note_gap(cause);
            checkpointer.log().origin.take_if(|_| loss.is_some());
            (checkpointer.log().binlog, checkpointer.log().confirmed) = (None, resumed);
            checkpointer.save()?;
        }
        if checkpointer.log().origin.is_none() {
            checkpointer.log().read_horizon = None;
            match slot {
                Some(slot) if slot.is_lost => {
                    Slots(connection).drop_slot(&names.slot).and_then(|_| self.create_slot(checkpointer))?
                }
                // What it still holds is true, and has deletes and appends that no backfill gives.
                Some(_) if loss == Some(PROMOTED) => {}
                Some(_) if is_new_publication || checkpointer.has_tables() => {
                    Slots(connection).advance_slot(&names.slot)?
                }
                Some(_) => {}
                None => {
                    remember(&mut checkpointer.log().made_slots, &self.0.server.identifier, &names.slot);
                    checkpointer.save()?;
                    self.create_slot(checkpointer)?
                }
            }
            (checkpointer.log().origin, checkpointer.log().confirmed) =
                (Some(origin.clone()), self.0.slot()?.map_or(0, |slot| slot.confirmed()));
            checkpointer.log().publication_version = None;
            checkpointer.forget_positions()?;
        }
        // After a failover that has lost nothing, only the timeline is new.
        checkpointer.log().origin = Some(origin);
        self.0.snapshot()?;
        checkpointer.track_read_horizon(std::sync::Arc::clone(&connection.read_horizon));
        let is_own = checkpointer.log().made_slots.contains(&(self.0.server.identifier.clone(), names.slot.clone()));
        if is_own && self.0.slot()?.is_some_and(|slot| slot.fails_over == Some(false)) {
            Slots(connection).enable_failover(&names.slot)?;
        }
        Ok(())
    }

    fn create_slot(&self, checkpointer: &mut dyn LogCheckpointer) -> Result<(), PipelineError> {
        tracing::info!(slot = self.0.names.slot, "creating the slot, which waits for open transactions to end");
        let (done, creation) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || done.send(Slots(&self.0.connection).create_slot(&self.0.names.slot)));
            let mut watcher = None;
            loop {
                match creation.recv_timeout(DELAY_CHECK_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => {
                        watcher = watcher.or_else(|| Connection::to(self.0.login().clone()).ok())
                    }
                    result => return result.unwrap_or_else(|error| Err(self.0.login().unusable(error))),
                }
                if let Some(oldest) =
                    watcher.as_ref().and_then(|watcher| Transactions(watcher).oldest_transaction().ok()?)
                {
                    let message = format!("the slot cannot be created until {oldest} has ended");
                    checkpointer.report_delay(self.0.error(Reason::Starting, &message));
                }
            }
        })
    }

    /// Format 1 lists the source's publications in `state`. Each gets the comment instead, unless it was made anew.
    pub fn mark_listed_publications(&self, log: &mut LogCheckpoint) -> Result<(), PipelineError> {
        let is_here = |(database, _): &mut (String, String)| *database == self.0.server.identifier;
        for (_, name) in log.made_publications.extract_if(.., is_here) {
            let is_same = |oid| {
                name != self.0.names.publication || log.origin.as_ref().is_none_or(|origin| origin.publication == oid)
            };
            if Publications(&self.0.connection)
                .publication(&name, &self.0.server)?
                .is_some_and(|found| found.is_owned && is_same(found.oid))
            {
                Publications(&self.0.connection).mark_publication(&name, &self.0.capture)?;
            }
        }
        Ok(())
    }

    /// Whether this server left the saved timeline only after all that the targets reflect.
    fn has_all_that_was_read(&self, log: &LogCheckpoint, saved: &Origin) -> Result<bool, PipelineError> {
        let Some(horizon) = log.read_horizon else { return Ok(false) };
        let fork = timeline::end_of(&self.0.connection, &saved.timeline, &self.0.server.timeline)?;
        Ok(fork.is_some_and(|fork| fork >= horizon.max(log.confirmed)))
    }

    /// Why the log cannot be read on from where it was left.
    fn loss(
        &self,
        log: &LogCheckpoint,
        origin: &Origin,
        slot: Option<&Slot>,
    ) -> Result<Option<&'static str>, PipelineError> {
        let Some(saved) = &log.origin else {
            return Ok(log.binlog.as_ref().map(|_| "the saved progress is that of another server"));
        };
        Ok(Some(match slot {
            _ if saved.database != origin.database => "the saved progress is that of another server",
            _ if saved.slot != origin.slot => "the saved progress is that of another slot",
            None => "the slot is gone",
            Some(slot) if slot.is_lost => "the server has dropped log that the slot needed",
            Some(slot) if slot.is_active => return Err(self.0.error(Reason::Superseded, "its slot is in use")),
            _ if saved.publication != origin.publication => "the publication was made anew",
            // A standby that was behind has used our last positions for other commits.
            _ if saved.timeline != origin.timeline && !self.has_all_that_was_read(log, saved)? => PROMOTED,
            _ if self.0.snapshot()?.end < log.confirmed => "the server has gone back in time",
            _ => return Ok(None),
        }))
    }
}

pub(super) fn remember(made: &mut Vec<(String, String)>, database: &str, name: &str) {
    let entry = (database.to_owned(), name.to_owned());
    if !made.contains(&entry) {
        made.push(entry);
    }
}
