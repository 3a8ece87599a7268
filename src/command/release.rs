//! Removes what a pipeline keeps for itself: slots, publications and keys. Synced data, incoming streams and dead letters stay.

use std::time::Duration;

use crate::connect;
use crate::error::PipelineError;
use crate::secrets::Secrets;
use crate::source::database::LogCheckpoint;
use crate::source::postgres::{Postgres, drop_made, has_unused_slot};
use crate::spec::{Capture, Declared, Family, PipelineSpec, RemovedSource};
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
    let captures =
        postgres_sources(pipeline).chain(pipeline.removed_sources().iter().map(|source| source.capture(pipeline)));
    let in_databases = sum_all(captures.map(|capture| {
        drop_made(&Postgres::connect(&capture, secrets)?, load_checkpoint(pipeline, &capture.source, secrets), &[])
    }))?;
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

/// Its checkpoint stays, so that the source finds the keys of deleted rows if it comes back.
pub fn release_removed(
    pipeline: &Declared<PipelineSpec>,
    removed: &RemovedSource,
    secrets: &Secrets,
) -> Result<u64, PipelineError> {
    // Only the servers can tell whether a new address or a new source leads to the same slot or publication.
    let may_share =
        |other: &Capture| other.source == removed.name || other.slot.is_some() || other.publication.is_some();
    let running = postgres_sources(pipeline).filter(may_share).map(|capture| Postgres::connect(&capture, secrets));
    let running = running.collect::<Result<Vec<_>, _>>()?;
    let checkpoint = load_checkpoint(pipeline, &removed.name, secrets);
    match Postgres::connect(&removed.capture(pipeline), secrets) {
        Ok(database) => drop_made(&database, checkpoint, &running),
        // As when the edit has corrected an address that never worked.
        Err(_) if checkpoint.is_ok_and(|checkpoint| !has_unused_slot(&checkpoint, &running)) => Ok(0),
        Err(error) => Err(error),
    }
}

fn postgres_sources(pipeline: &Declared<PipelineSpec>) -> impl Iterator<Item = Capture> {
    let postgres = pipeline.spec.sources.iter().filter(|(_, source)| source.family() == Some(Family::Postgres));
    postgres.filter_map(|(name, _)| pipeline.capture_of(name))
}

fn load_checkpoint(
    pipeline: &Declared<PipelineSpec>,
    source: &str,
    secrets: &Secrets,
) -> Result<LogCheckpoint, PipelineError> {
    Ok(Checkpoint::load(&mut StateStore::connect(pipeline, secrets)?, source)?.log)
}
