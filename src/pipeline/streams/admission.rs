//! Decides which of the entries that were read must stay in their stream.

use std::collections::HashMap;

use super::batch::{EntryDecoder, StreamBatch};
use super::partitions::{Partition, PassedOver};
use crate::engine::{Engine, JobId, Needs};
use crate::error::PipelineError;
use crate::record::{Arena, Position};
use crate::source::streams::Collector;
use crate::state::StateStore;
use crate::tables::external::StreamTables;

/// How many of a stream's last entries are searched for a whole row. Deletes and tombstones have none.
const NEWEST_ENTRIES: usize = 16;

#[derive(Default)]
pub(super) struct Admission {
    tables: StreamTables,
    /// Of the jobs that have had events.
    needs: HashMap<JobId, Needs>,
}

impl Admission {
    pub fn reload(&mut self, state: &mut StateStore, engine: &Engine) -> Result<(), PipelineError> {
        self.needs.clear();
        self.tables.reload(state, engine)
    }

    /// Stops the batch at the first entry that its job must not be given, and returns that job.
    pub fn admit(
        &mut self,
        batch: &mut StreamBatch,
        partition: &mut Partition,
        decoder: EntryDecoder,
        engine: &Engine,
        state: &mut StateStore,
    ) -> Result<Option<JobId>, PipelineError> {
        let mut stopped_job = None;
        for (position, sample) in std::mem::take(&mut batch.samples) {
            let mut refusal = self.tables.check_job(&sample, &batch.stream, &partition.job, engine).err();
            partition.is_withheld = refusal.is_some();
            if refusal.is_none() && !sample.columns.is_empty() && position >= partition.fits_job_from {
                let needs = self.needs.entry(sample.job).or_insert_with(|| engine.needs_of(sample.job));
                match self.tables.check_columns(&sample, needs) {
                    Ok(messages) => partition.missing_columns = messages,
                    Err(why) if sample.missing(needs).iter().any(|read| needs.removed.contains(read)) => {
                        refusal = Some(why)
                    }
                    // A job that is edited for a new column finds older events in the backlog.
                    Err(why) => match newest_fit(&batch.stream, sample.job, needs, decoder, engine, state)? {
                        Some(newest) => partition.fits_job_from = newest,
                        None => refusal = Some(why),
                    },
                }
            }
            if let Some(why) = refusal {
                batch.stop_at(position, why);
                stopped_job = Some(sample.job);
                break;
            }
        }
        self.tables.save(state).map(|()| stopped_job)
    }
}

/// A stream with no change events is only read past. With its first one, it is read from its start again.
pub(super) fn is_ours(batch: &StreamBatch, partition: &mut Partition) -> bool {
    if partition.has_change_events {
        return true;
    }
    partition.has_change_events = batch.has_change_events();
    let earlier = partition.passed_over.take();
    if partition.has_change_events {
        return earlier.is_none();
    }
    let through = batch.items.last().map(|item| item.position).or(earlier.as_ref().map(|passed| passed.through));
    let error = earlier.and_then(|passed| passed.error).or_else(|| {
        let error = batch.rejected().next()?.1.reason.clone();
        tracing::warn!(stream = batch.stream, "left alone, since it holds no change events: {error}");
        Some(error)
    });
    partition.passed_over = through.map(|through| PassedOver { through, error });
    false
}

/// Returns the position of the stream's newest row, if that has all that the job reads.
fn newest_fit(
    stream: &str,
    job: JobId,
    needs: &Needs,
    decoder: EntryDecoder,
    engine: &Engine,
    state: &mut StateStore,
) -> Result<Option<Position>, PipelineError> {
    let (arena, max_event_bytes) = (Arena::new(), engine.settings.max_event_bytes());
    let mut collector = Collector { arena: &arena, room: max_event_bytes, max_event_bytes, fetched: Vec::new() };
    let entries = state.streams().read_newest(stream, NEWEST_ENTRIES, &mut collector)?;
    let samples = decoder.decode(stream.to_owned(), entries, engine, None, &arena).samples;
    let newest = samples.into_iter().find(|(_, sample)| sample.job == job && !sample.columns.is_empty());
    Ok(newest.filter(|(_, sample)| sample.missing(needs).is_empty()).map(|(position, _)| position))
}
