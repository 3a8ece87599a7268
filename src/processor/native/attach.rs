//! Gets the publication and the slot ready, and finds out whether the saved progress still holds.

use super::progress::Origin;
use super::session::Session;
use crate::server::Trouble;
use crate::source::postgres::{Log, Lsn, Names, Slot};
use crate::spec::status::Reason;

impl Session<'_, '_> {
    /// The publication comes first: a slot cannot decode what was logged before it existed.
    pub(super) fn attach(&mut self, slot: Option<Slot>) -> Result<Log, Trouble> {
        let (names, database) = (self.names.clone(), self.server.identifier.clone());
        let is_new_publication = self.database.publication(&names.publication, &self.server)?.is_none();
        if is_new_publication {
            remember(&mut self.progress.log.made_publications, &database, &names.publication);
            self.save(Default::default())?;
            self.database.create_publication(&names.publication, &self.server)?;
        }
        let publication =
            self.database.publication(&names.publication, &self.server)?.map_or(0, |publication| publication.oid);
        let origin = Origin { database, slot: names.slot.clone(), publication };

        let (loss, resumed) =
            (self.loss(&origin, slot.as_ref())?, slot.as_ref().map_or(0, |slot| slot.confirmed().as_u64()));
        let is_ahead = self.progress.log.origin.is_some() && resumed > self.progress.log.confirmed;
        if let Some(cause) = loss.or(is_ahead.then_some("the slot is ahead of the saved progress")) {
            tracing::warn!(
                source = self.worker.source,
                "changes were missed, so every table needs a backfill: {cause}"
            );
            // Recorded before the slot is touched, so that a crash cannot hide the gap.
            self.progress.tables.values_mut().for_each(|table| table.membership = None);
            self.progress.log.origin.take_if(|_| loss.is_some());
            self.progress.log.confirmed = resumed;
            self.save(Default::default())?;
        }
        if self.progress.log.origin.is_none() {
            match slot {
                Some(slot) if slot.is_lost => {
                    self.database.drop_slot(&names.slot).and_then(|()| self.database.create_slot(&names.slot))?
                }
                Some(_) if is_new_publication || self.has_missed_changes() => {
                    self.database.advance_slot(&names.slot)?
                }
                Some(_) => {}
                None => self.create_slot(&names)?,
            }
            let log = &mut self.progress.log;
            log.confirmed = self.database.slot(&names.slot)?.map_or(0, |slot| slot.confirmed().as_u64());
            (log.origin, log.position) = (Some(origin), (0, 0));
            // The fences may hold positions in another log.
            for (target, fence) in self.targets.iter_mut().zip(&mut self.fences) {
                if fence.position.take().is_some() {
                    target.write_fence(fence)?;
                }
            }
            self.save(Default::default())?;
        }
        Log::start(&self.database, &names, Lsn(self.progress.log.confirmed))
    }

    fn has_missed_changes(&self) -> bool {
        !self.progress.tables.is_empty()
    }

    fn create_slot(&mut self, names: &Names) -> Result<(), Trouble> {
        remember(&mut self.progress.log.made_slots, &self.server.identifier, &names.slot);
        self.save(Default::default())?;
        tracing::info!(slot = names.slot, "creating the slot, which waits for open transactions to end");
        self.database.create_slot(&names.slot)
    }

    /// Why the log cannot be read on from where it was left.
    fn loss(&self, origin: &Origin, slot: Option<&Slot>) -> Result<Option<&'static str>, Trouble> {
        let Some(saved) = &self.progress.log.origin else { return Ok(None) };
        let confirmed = Lsn(self.progress.log.confirmed);
        Ok(Some(match slot {
            _ if saved.database != origin.database => "the saved progress is that of another server",
            _ if saved.slot != origin.slot => "the saved progress is that of another slot",
            None => "the slot is gone",
            Some(slot) if slot.is_lost => "the server has dropped log that the slot needed",
            Some(slot) if slot.is_active => {
                return Err(self.database.complain(Reason::Superseded, "its slot is in use"));
            }
            _ if saved.publication != origin.publication => "the publication was made anew",
            _ if self.database.snapshot()?.lsn < confirmed => "the server has gone back in time",
            _ => return Ok(None),
        }))
    }
}

fn remember(made: &mut Vec<(String, String)>, database: &str, name: &str) {
    let entry = (database.to_owned(), name.to_owned());
    if !made.contains(&entry) {
        made.push(entry);
    }
}
