//! Runs sessions until told to stop. Any failure ends the session, and the next one starts from what is still in the
//! streams, so there is one way to recover and it is the way that a crash takes.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::lot::Sorter;
use super::partition::Partitions;
use super::session::Session;
use super::{Observed, Options};
use crate::engine::Engine;
use crate::server::Trouble;
use crate::server::keys::Keys;
use crate::source::debezium::Decoder;
use crate::source::streams::Discovery;
use crate::spec::status::Reason;
use crate::spec::{Definition, PipelineSpec, SourceType, Unmatched};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// What lasts from one session to the next.
pub(super) struct Worker<'w> {
    pub spec: &'w PipelineSpec,
    pub engine: &'w Engine,
    pub options: &'w Options,
    pub observed: &'w Observed,
    pub keys: Keys,
    pub sources: Vec<(Discovery, Sorter)>,
    pub partitions: Partitions,
    /// See [`Reader::process`](crate::source::streams::Reader).
    pub process: Option<u64>,
}

impl<'w> Worker<'w> {
    pub fn new(definition: &'w Definition, engine: &'w Engine, options: &'w Options, observed: &'w Observed) -> Self {
        let spec = &definition.pipeline.spec;
        let external = spec.sources.iter().filter(|(_, source)| source.r#type == Some(SourceType::External));
        let sources = external.filter(|(_, source)| source.active != Some(false)).map(|(name, source)| {
            let decoder = Decoder {
                max_event_bytes: engine.settings.max_event_bytes(),
                full_rows: source.full_rows == Some(true),
            };
            let sorter = Sorter { decoder, discards_unmatched: source.unmatched == Some(Unmatched::Discard) };
            (Discovery::new(spec.streams_of(name)), sorter)
        });
        Worker {
            spec,
            engine,
            options,
            observed,
            keys: Keys { identity: definition.pipeline.identity() },
            sources: sources.collect(),
            partitions: Partitions::new(options.share),
            process: None,
        }
    }

    pub fn run(mut self, stop: &Receiver<()>) -> Result<(), Trouble> {
        let mut delays = BACKOFF.build();
        while !is_stopped(stop, Duration::ZERO) {
            self.partitions.reset();
            let trouble = match Session::open(&mut self).and_then(|mut session| session.run(stop)) {
                Ok(Ending::Idle) => return self.left_undone().map_or(Ok(()), Err),
                Ok(Ending::Stopped | Ending::Outdated) => continue,
                Err(trouble) if trouble.needs_a_person() && !self.options.is_observed => return Err(trouble),
                Err(trouble) => trouble,
            };
            let earlier = self.observed.report.lock().trouble.replace(trouble.clone());
            if earlier.is_none() {
                delays = BACKOFF.build();
            }
            if earlier.as_ref() != Some(&trouble) {
                tracing::warn!(reason = trouble.reason.name(), "waiting for {trouble}");
            }
            is_stopped(stop, delays.next().unwrap_or_default());
        }
        Ok(())
    }

    /// A stream that is meant for this pipeline, and that it could not finish.
    fn left_undone(&self) -> Option<Trouble> {
        self.partitions.by_stream.iter().find_map(|(stream, partition)| {
            let why = partition.parked.as_ref().filter(|why| why.reason != Reason::NoJob)?;
            Some(Trouble::new(why.reason, format!("{stream} is parked: {why}")))
        })
    }
}

pub(super) enum Ending {
    Stopped,
    Idle,
    /// A Secret has changed.
    Outdated,
}

/// Waits up to `timeout` to be told to stop.
pub(super) fn is_stopped(stop: &Receiver<()>, timeout: Duration) -> bool {
    stop.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout)
}
