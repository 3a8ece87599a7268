//! Removes what a pipeline keeps for itself: slots, publications and keys. Synced data, incoming streams and dead letters stay.

use std::time::Duration;

use crate::connect;
use crate::error::PipelineError;
use crate::secrets::Secrets;
use crate::source::database::LogCheckpoint;
use crate::source::postgres::{Postgres, drop_made, has_unused_slot};
use crate::spec::{Capture, Declared, PipelineSpec, RemovedSource};
use crate::state::StateStore;
use crate::state::keys::Keys;
use crate::tables::checkpoint::Checkpoint;

pub struct Released {
    pub keys: u64,
    /// Slots and publications.
    pub in_databases: u64,
}

/// A server that is down does not keep the others from being cleaned.
pub fn release(pipeline: &Declared<PipelineSpec>, secrets: &Secrets) -> Result<Released, PipelineError> {
    // First, since what says which of them are ours is among the keys.
    let present = postgres_sources(pipeline).map(|capture| {
        drop_made(&Postgres::connect(&capture, secrets)?, load_checkpoint(pipeline, &capture.source, secrets), &[])
    });
    let removed = pipeline.removed_sources().iter().map(|source| match drop_removed(pipeline, source, &[], secrets)? {
        Removal::Dropped(count) => Ok(count),
        Removal::NoSlotKnown => Ok(0),
    });
    let in_databases = sum_all(present.chain(removed))?;
    let in_state = StateStore::connect(pipeline, secrets).and_then(|mut state| state.release());
    let in_targets = pipeline.spec.targets.iter().filter_map(|(name, target)| {
        let connected =
            connect::redis(&format!("the target named {name}"), target.connection.as_ref()?, secrets, Duration::ZERO);
        Some(connected.and_then(|mut client| Keys::of(pipeline).remove_all(&mut client)))
    });
    Ok(Released { keys: sum_all(std::iter::once(in_state).chain(in_targets))?, in_databases })
}

/// Goes on after an error, and returns the first.
fn sum_all(counts: impl Iterator<Item = Result<u64, PipelineError>>) -> Result<u64, PipelineError> {
    let all: Vec<_> = counts.collect();
    all.into_iter().sum()
}

pub enum Removal {
    /// With the number of slots and publications.
    Dropped(u64),
    /// The server cannot be reached, and may never have been, as when an edit has corrected its address.
    NoSlotKnown,
}

/// Its checkpoint stays, so that the source finds the keys of deleted rows if it comes back.
pub fn release_removed(
    pipeline: &Declared<PipelineSpec>,
    removed: &RemovedSource,
    secrets: &Secrets,
) -> Result<Removal, PipelineError> {
    // Only the servers can tell whether a new address or a new source leads to the same slot or publication.
    let may_share =
        |other: &Capture| other.source == removed.name || other.slot.is_some() || other.publication.is_some();
    let running = postgres_sources(pipeline).filter(may_share).map(|capture| Postgres::connect(&capture, secrets));
    drop_removed(pipeline, removed, &running.collect::<Result<Vec<_>, _>>()?, secrets)
}

fn drop_removed(
    pipeline: &Declared<PipelineSpec>,
    removed: &RemovedSource,
    running: &[Postgres],
    secrets: &Secrets,
) -> Result<Removal, PipelineError> {
    let checkpoint = load_checkpoint(pipeline, &removed.name, secrets);
    match Postgres::connect(&removed.capture(pipeline), &secrets.preferring(&removed.secrets)) {
        Ok(database) => drop_made(&database, checkpoint, running).map(Removal::Dropped),
        Err(_) if checkpoint.is_ok_and(|checkpoint| !has_unused_slot(&checkpoint, running)) => Ok(Removal::NoSlotKnown),
        Err(error) => Err(error),
    }
}

fn postgres_sources(pipeline: &Declared<PipelineSpec>) -> impl Iterator<Item = Capture> {
    let postgres = pipeline.spec.sources.iter().filter(|(_, source)| source.has_slot());
    postgres.filter_map(|(name, _)| pipeline.capture_of(name))
}

fn load_checkpoint(
    pipeline: &Declared<PipelineSpec>,
    source: &str,
    secrets: &Secrets,
) -> Result<LogCheckpoint, PipelineError> {
    Ok(Checkpoint::load(&mut StateStore::connect(pipeline, secrets)?, source)?.log)
}
