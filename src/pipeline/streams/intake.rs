//! Reads and decodes a batch of entries. In a backlog, another thread does that while the last batch is being written.

use std::collections::HashMap;
use std::time::Duration;

use super::batch::{EntryDecoder, StreamBatch, assign_outcomes};
use super::partitions::{MAX_BATCH_BYTES, Schedule};
use crate::engine::{EagerTransformer, Engine};
use crate::error::PipelineError;
use crate::record::{Arena, Position};
use crate::source::streams::{Collector, Fetched};
use crate::state::StateStore;

/// One read of some streams. It holds nothing of the session, so that another thread can make it.
pub(super) struct Intake<'e> {
    pub schedule: Schedule,
    /// By source.
    pub decoders: Vec<EntryDecoder>,
    pub engine: &'e Engine,
}

/// A stream's batch, with figures on all the entries that the server sent of it.
pub(super) struct Received<'a> {
    pub batch: StreamBatch<'a>,
    pub first: Position,
    pub count: usize,
    pub bytes: usize,
}

impl<'e> Intake<'e> {
    pub fn read<'a>(
        &self,
        state: &mut StateStore,
        wait: Option<Duration>,
        mut transformer: Option<EagerTransformer<'a>>,
        arena: &'a Arena,
    ) -> Result<Vec<Received<'a>>, PipelineError> {
        let Schedule { busy, quiet } = &self.schedule;
        let max_event_bytes = self.engine.settings.max_event_bytes();
        let mut collector = Collector { arena, room: MAX_BATCH_BYTES, max_event_bytes, fetched: Vec::new() };
        state.streams().read(busy, quiet, wait, &mut collector)?;
        let wanted = busy.iter().chain(quiet).filter(|_| !collector.fetched.is_empty());
        let decoders: HashMap<_, _> = wanted.map(|one| (one.stream.as_str(), self.decoders[one.source])).collect();
        let decode = |Fetched { stream, entries, first, count, bytes }: Fetched<'a>| {
            Some(Received {
                batch: decoders.get(stream.as_str())?.decode(stream, entries, self.engine, transformer.as_mut(), arena),
                first,
                count,
                bytes,
            })
        };
        Ok(collector.fetched.into_iter().filter_map(decode).collect())
    }

    /// Also transforms the changes, unless a lookup must see what is being written.
    pub fn read_ahead<'a>(&self, state: &mut StateStore, arena: &'a Arena) -> Result<Vec<Received<'a>>, PipelineError>
    where
        'e: 'a,
    {
        let mut received = self.read(state, None, Some(EagerTransformer::new(self.engine, arena)), arena)?;
        let changes: Vec<_> = received.iter().flat_map(|one| one.batch.changes()).collect();
        if let Some(outcomes) = self.engine.process_alone(&changes, arena) {
            assign_outcomes(outcomes, received.iter_mut().map(|one| &mut one.batch));
        }
        Ok(received)
    }
}
