//! Drops the slots and publications that a source has made.

use super::attach::Attacher;
use super::handle::Postgres;
use super::publication::Publications;
use super::slot::{Names, Slots};
use crate::error::PipelineError;
use crate::source::database::LogCheckpoint;

/// Whether the checkpoint knows of a slot that none of the `running` sources uses.
pub fn has_unused_slot(checkpoint: &LogCheckpoint, running: &[Postgres]) -> bool {
    let followed = checkpoint.origin.iter().map(|origin| (&origin.database, &origin.slot));
    let mut known = followed.chain(checkpoint.made_slots.iter().map(|(database, slot)| (database, slot)));
    known.any(|slot| running.iter().all(|other| (&other.server.identifier, &other.names.slot) != slot))
}

/// Spares what the `running` sources use. Returns the number of things dropped.
pub fn drop_made(
    source: &Postgres,
    mut checkpoint: Result<LogCheckpoint, PipelineError>,
    running: &[Postgres],
) -> Result<u64, PipelineError> {
    let Postgres { connection, capture, server, .. } = source;
    // A standby's slots and publications follow those of its primary.
    let is_same = |other: &&Postgres| {
        other.server.identifier == server.identifier && (other.server.started == server.started || server.is_standby)
    };
    let in_use = || running.iter().filter(is_same).map(|other| &other.names);
    // The slot with the pipeline's own name goes even while `state` is down: one that stays would fill the disk.
    let (mut slots, mut dropped) = (vec![Names::own(capture)], 0);
    if let Ok(checkpoint) = &mut checkpoint {
        Attacher(source).mark_listed_publications(checkpoint)?;
        let made_here = checkpoint.made_slots.iter().filter(|(database, _)| *database == server.identifier);
        slots.extend(made_here.map(|(_, slot)| slot.clone()));
    }
    for slot in slots.iter().filter(|slot| in_use().all(|names| names.slot != **slot)) {
        dropped += Slots(connection).drop_slot(slot)?;
    }
    let publications = Publications(connection).publications_made_by(capture)?;
    for name in publications.iter().filter(|name| in_use().all(|names| names.publication != **name)) {
        Publications(connection).drop_publication(name)?;
        dropped += 1;
    }
    checkpoint.map(|_| dropped)
}
