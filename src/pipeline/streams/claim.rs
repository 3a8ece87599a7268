//! Takes a stream over, and finds out whether a server has lost what was written of it.

use std::sync::Arc;

use super::batch::StreamBatch;
use super::partitions::{Claimed, Delivered, Partition};
use crate::collector;
use crate::error::{PipelineError, Reason};
use crate::pipeline::session::{Fences, Session};
use crate::sink::TargetDataLoss;
use crate::state::{BackfillRequest, Claim, Counter, Serials};

/// Returns why not, if the stream is another's.
pub(super) fn claim(
    session: &mut Session,
    stream: &str,
    glob: &str,
    partition: &mut Partition,
) -> Result<Option<PipelineError>, PipelineError> {
    Ok(match session.state.owners().claim(stream, glob, &session.id)? {
        Claim::Granted => take_fences(session, stream, partition).map(|()| None)?,
        Claim::Yielded => {
            Some(PipelineError::new(Reason::Superseded, "a newer processor of this pipeline is reading it"))
        }
        Claim::OwnedBy(owner) => {
            Some(PipelineError::new(Reason::OwnedByAnother, format!("it belongs to the pipeline {owner}")))
        }
    })
}

pub(super) fn claim_or_park(
    session: &mut Session,
    batch: &StreamBatch,
    glob: &str,
    partition: &mut Partition,
) -> Result<(), PipelineError> {
    let Some(mut why) = claim(session, &batch.stream, glob, partition)? else { return Ok(()) };
    if why.reason == Reason::OwnedByAnother && !batch.needs_claim() {
        why = PipelineError::new(Reason::NoJob, "another pipeline reads it");
    }
    partition.park(&batch.stream, batch.items.first().map(|item| item.position).unwrap_or_default(), why);
    Ok(())
}

/// Takes those of a claimed stream's fences that the session does not have yet.
pub(super) fn take_fences(session: &mut Session, stream: &str, partition: &mut Partition) -> Result<(), PipelineError> {
    let mut recorded = session.state.owners().owner_of(stream)?.serials;
    // When `state` is on the target, one flush takes both records, and only this process still knows.
    let has_forgotten = partition.serials.iter().any(|(target, serial)| recorded.get(target) < Some(serial));
    let Claimed { mut fences, mut delivered } = partition.claimed.take().unwrap_or_default();
    let taken = session.take_fences(stream, stream, &recorded, &mut fences)?;
    for (target, fence) in taken.iter().map(|taken| (taken.target, &fences.0[&taken.target])) {
        // A position whose entry is gone was acknowledged, or belongs to an earlier stream of this name.
        let through = match fence.position {
            Some(position) if session.state.streams().has_entry(stream, position)? => Some(position),
            _ => None,
        };
        delivered.insert(target, Delivered::new(through, &fence.note));
    }
    if let Some(loss) =
        has_forgotten.then_some(TargetDataLoss::StateWentBack).or(taken.iter().find_map(|taken| taken.loss))
    {
        let config = Arc::clone(&session.config);
        let is_automatic = |source: &&str| collector::jobs::is_automatic(&config.definition, source, &partition.job);
        if let Some(source) = config.definition.pipeline.collector_of(stream).filter(is_automatic) {
            tracing::warn!(stream, job = partition.job, "{loss}, so the job's tables are read again");
            session.state.source(source).request(&[BackfillRequest::Job(partition.job.clone())])?;
        } else {
            tracing::warn!(stream, job = partition.job, "{loss}, so keys may be missing or out of date");
            let mut transaction = session.state.transaction();
            session.count_one(&mut transaction, &partition.job, "", Counter::Lost);
            session.state.commit(&transaction)?;
        }
        if loss != TargetDataLoss::StateWentBack {
            record_new_serials(session, stream, &mut fences, &mut recorded)?;
        }
        session.commit_fences(&mut fences, |_, _| true)?;
    }
    (partition.claimed, partition.serials) = (Some(Claimed { fences, delivered }), recorded);
    Ok(())
}

/// The fences then show it if `state` goes back to before the loss was reported.
fn record_new_serials(
    session: &mut Session,
    stream: &str,
    fences: &mut Fences,
    serials: &mut Serials,
) -> Result<(), PipelineError> {
    fences.0.values_mut().for_each(|fence| fence.skip_serial());
    session.note_serials(fences, serials);
    if !session.state.owners().set_serials(stream, &session.id, serials)? {
        return Err(session.superseded(stream));
    }
    fences.note_recorded();
    Ok(())
}
