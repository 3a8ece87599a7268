//! The external sources of a pipeline, as one [`ChangeSource`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::admission::{self, Admission};
use super::batch::{EntryDecoder, StreamBatch};
use super::delivery::BatchDelivery;
use super::indexing::{self, IndexedTables};
use super::intake::{Intake, Received};
use super::partitions::Partitions;
use super::{claim, report};
use crate::cores;
use crate::engine::Engine;
use crate::error::{PipelineError, Reason};
use crate::index::TableRecord;
use crate::pipeline::config::Config;
use crate::pipeline::context::WorkerContext;
use crate::pipeline::reclaim::Reclaimer;
use crate::pipeline::session::Fences;
use crate::pipeline::session::Session;
use crate::pipeline::worker::{ChangeSource, Connector, Polled};
use crate::record::{Arena, Position};
use crate::source::debezium::Decoder;
use crate::source::streams::Discovery;
use crate::spec::Unmatched;
use crate::state::StateStore;

/// A smaller batch is no sign of a backlog.
const LEAST_ENTRIES: usize = 128;
/// How long one poll works on a backlog.
const BACKLOG_TURN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct StreamConnector {
    streams: Option<Streams>,
    worker_start: Option<u64>,
}

/// What is known of the streams. It outlasts a session.
struct Streams {
    discoveries: Vec<Discovery>,
    decoders: Vec<EntryDecoder>,
    partitions: Partitions,
    admission: Admission,
}

struct StreamSource<'s> {
    session: Session<'s>,
    streams: &'s mut Streams,
    /// For reading ahead. It is not left open while unused, since it could die unnoticed.
    second_connection: Option<StateStore>,
    /// One holds the batch in hand, one the batch that is read ahead, and one what the jobs build.
    arenas: [Arena; 3],
    was_last_read_empty: bool,
    tables: IndexedTables,
    reclaimer: Reclaimer,
    /// Whether a deleted job may have keys left to remove.
    may_reclaim: bool,
}

impl Streams {
    fn new(config: &Config) -> Streams {
        let (max_event_bytes, mut discoveries, mut decoders) =
            (config.engine.settings.max_event_bytes(), Vec::new(), Vec::new());
        let mut partitions = Partitions::new(config.share);
        for (name, source, glob) in config.definition.pipeline.stream_sources() {
            let (full_rows, is_managed) = (source.full_rows == Some(true), source.has_managed_collector());
            let decoder = Decoder { max_event_bytes, full_rows, full_documents: source.collected_by().is_some() };
            // A collector reads the table again once it has a job.
            let discards_unmatched = is_managed || source.unmatched == Some(Unmatched::Discard);
            partitions.collectors.extend(is_managed.then(|| (discoveries.len(), name.clone())));
            discoveries.push(Discovery::new(glob));
            decoders.push(EntryDecoder { decoder, discards_unmatched, is_managed });
        }
        Streams { discoveries, decoders, partitions, admission: Admission::default() }
    }

    fn add_known(&mut self, state: &mut StateStore, source: usize) -> Result<(), PipelineError> {
        let known = state.owners().known_streams(&self.discoveries[source].glob)?;
        known.into_iter().for_each(|(stream, job)| self.partitions.add(stream, source, job));
        Ok(())
    }

    /// Starts from the streams that were read before, so that a restart need not wait for a scan.
    fn load(&mut self, state: &mut StateStore, engine: &Engine) -> Result<(), PipelineError> {
        state.streams().check_server(self.discoveries.iter().map(|discovery| discovery.glob.as_str()))?;
        self.partitions.reset();
        (0..self.discoveries.len()).try_for_each(|source| self.add_known(state, source))?;
        let mut readable = state.streams().are_readable(self.partitions.by_stream.keys())?.into_iter();
        self.partitions.by_stream.retain(|_, _| readable.next() == Some(true));
        self.admission.reload(state, engine)
    }

    fn has_found_all(&self) -> bool {
        self.discoveries.iter().all(|discovery| discovery.has_finished_once)
    }
}

impl Connector for StreamConnector {
    fn open<'s>(
        &'s mut self,
        context: &'s WorkerContext,
        config: Arc<Config>,
    ) -> Result<Box<dyn ChangeSource + 's>, PipelineError> {
        let (streams, engine) = (self.streams.get_or_insert_with(|| Streams::new(&config)), Arc::clone(&config.engine));
        let opened = Session::open(context, config, &mut self.worker_start)
            .and_then(|mut session| streams.load(&mut session.state, &engine).map(|()| session));
        let session = opened.inspect_err(|_| context.status.lock().note_outage())?;
        let mut source = StreamSource {
            session,
            streams,
            second_connection: None,
            arenas: Default::default(),
            was_last_read_empty: false,
            tables: IndexedTables::default(),
            reclaimer: Reclaimer::default(),
            may_reclaim: false,
        };
        // The backlog is reported first, so that it is known even while a target is down.
        source.read(&engine, None, &Arena::new())?;
        source.heartbeat()?;
        source.use_targets(&engine)?;
        source.claim_known()?;
        Ok(Box::new(source))
    }
}

impl ChangeSource for StreamSource<'_> {
    fn poll(&mut self, wait: Duration) -> Result<Polled, PipelineError> {
        let (engine, mut arenas) = (Arc::clone(&self.session.config.engine), std::mem::take(&mut self.arenas));
        let wait = if self.reclaim(&engine)? { Duration::ZERO } else { wait };
        let polled = self.poll_with(&engine, wait, &mut arenas);
        self.arenas = arenas;
        polled
    }

    fn heartbeat(&mut self) -> Result<(), PipelineError> {
        for source in Vec::from_iter(self.streams.partitions.collectors.keys().copied()) {
            self.streams.add_known(&mut self.session.state, source)?;
        }
        let (session, Streams { partitions, admission, .. }) = (&mut self.session, &mut *self.streams);
        session.state.owners().stay_alive(&session.id)?;
        if partitions.by_stream.values().any(|partition| partition.is_withheld) {
            admission.reload(&mut session.state, &session.config.engine)?;
        }
        self.second_connection.take_if(|_| self.was_last_read_empty);
        report::refresh(session, partitions)?;
        let claimed = partitions.by_stream.values_mut().flat_map(|partition| &mut partition.claimed);
        session.check_fences(claimed.map(|claimed| &mut claimed.fences).collect())?;
        session.check_indexes()
    }

    fn reconfigure(&mut self, config: Arc<Config>) -> Result<(), PipelineError> {
        let (session, engine) = (&mut self.session, Arc::clone(&config.engine));
        session.config = config;
        self.streams.partitions.by_stream.values_mut().for_each(|partition| partition.forget_job_checks());
        self.streams.admission.reload(&mut session.state, &engine)?;
        self.use_targets(&engine)?;
        let session = &mut self.session;
        let targets: std::collections::BTreeSet<_> =
            session.processor.writers.iter().map(|writer| writer.index).collect();
        for (stream, partition) in &mut self.streams.partitions.by_stream {
            if partition.claimed.as_ref().is_some_and(|claimed| !claimed.fences.0.keys().eq(&targets)) {
                claim::take_fences(session, stream, partition)?;
            }
        }
        Ok(())
    }

    fn is_outdated(&mut self) -> bool {
        self.session.is_outdated()
    }

    fn is_drained(&mut self) -> Result<bool, PipelineError> {
        let partitions = &self.streams.partitions;
        let mut parked = partitions.by_stream.values().flat_map(|one| &one.parked);
        Ok(self.was_last_read_empty
            && !self.may_reclaim
            && !partitions.any_busy()
            && parked.all(|why| why.reason != Reason::Superseded)
            && self.streams.has_found_all())
    }

    fn unfinished(&self) -> Option<PipelineError> {
        self.streams.partitions.by_stream.iter().find_map(|(stream, partition)| {
            let why = partition.parked.as_ref().filter(|why| why.reason != Reason::NoJob)?;
            Some(PipelineError::new(why.reason, format!("{stream} is parked: {why}")))
        })
    }

    fn close(mut self: Box<Self>) -> Result<(), PipelineError> {
        self.session.state.owners().leave(&self.session.id)
    }
}

impl StreamSource<'_> {
    fn use_targets(&mut self, engine: &Engine) -> Result<(), PipelineError> {
        // A deleted job may have been the last to use its target.
        for (stream, partition) in &self.streams.partitions.by_stream {
            if !partition.job.is_empty() && engine.job_named(&partition.job).is_none() {
                let serials = self.session.state.owners().owner_of(stream)?.serials;
                self.session.connect_former_targets(serials.keys(), engine);
            }
        }
        self.session.connect_targets(engine)?;
        (self.tables, self.may_reclaim) = (IndexedTables::default(), true);
        indexing::review(&mut self.session)
    }

    /// Removes some keys of a deleted job. Returns whether there were any.
    fn reclaim(&mut self, engine: &Engine) -> Result<bool, PipelineError> {
        let config = Arc::clone(&self.session.config);
        let is_own = |record: &TableRecord| record.source.is_empty() && config.has_stream(&record.stream);
        // No job writes those rows any more, so there is nothing to be fenced against.
        if self.may_reclaim && !self.reclaimer.step(&mut self.session, engine, &mut Fences::default(), &is_own)? {
            self.may_reclaim = false;
            for target in self.session.drop_former_targets("", engine)? {
                let claimed =
                    self.streams.partitions.by_stream.values_mut().flat_map(|partition| &mut partition.claimed);
                claimed.for_each(|claimed| drop(claimed.fences.0.remove(&target)));
            }
        }
        Ok(self.may_reclaim)
    }

    /// Streams that were fed before are claimed at once, so that a loss shows while they are quiet too.
    fn claim_known(&mut self) -> Result<(), PipelineError> {
        for (stream, partition) in
            self.streams.partitions.by_stream.iter_mut().filter(|(_, partition)| !partition.job.is_empty())
        {
            if !partition.serials.is_empty() || self.session.state.owners().owner_of(stream)?.token.is_some() {
                claim::claim(&mut self.session, stream, &self.streams.discoveries[partition.source].glob, partition)?;
            }
        }
        Ok(())
    }

    fn poll_with(
        &mut self,
        engine: &Engine,
        wait: Duration,
        [even, odd, scratch]: &mut [Arena; 3],
    ) -> Result<Polled, PipelineError> {
        even.reset();
        let is_quiet = self.was_last_read_empty && self.streams.has_found_all() && !self.streams.partitions.any_busy();
        let wait = Some(wait).filter(|wait| is_quiet && !wait.is_zero());
        let (mut batches, until) = (self.read(engine, wait, even)?, Instant::now() + BACKLOG_TURN);
        self.was_last_read_empty = batches.is_empty();
        let polled =
            if batches.iter().any(|batch| self.is_unclaimed(batch)) { Polled::Claiming } else { Polled::Flowing };
        while !batches.is_empty() {
            let next = self.deliver_and_read_on(batches, engine, scratch, odd, until)?;
            batches = self.deliver_and_read_on(next, engine, scratch, even, until)?;
        }
        Ok(polled)
    }

    fn is_unclaimed(&self, batch: &StreamBatch) -> bool {
        batch.needs_claim()
            && self.streams.partitions.by_stream.get(&batch.stream).is_none_or(|partition| partition.claimed.is_none())
    }

    /// Returns the first entries of the streams whose turn it is.
    fn read<'a>(
        &mut self,
        engine: &Engine,
        wait: Option<Duration>,
        arena: &'a Arena,
    ) -> Result<Vec<StreamBatch<'a>>, PipelineError> {
        let intake = self.intake(engine, &HashMap::new())?;
        if let Some(wait) = wait.filter(|_| intake.schedule.quiet.is_empty()) {
            self.session.context.is_interrupted(wait);
        }
        let received = intake.read(&mut self.session.state, wait, None, arena)?;
        received.into_iter().filter_map(|received| self.admit(received, engine).transpose()).collect()
    }

    /// Returns the batches that come next, if they were read meanwhile.
    fn deliver_and_read_on<'n>(
        &mut self,
        mut batches: Vec<StreamBatch>,
        engine: &'n Engine,
        scratch: &mut Arena,
        next: &'n mut Arena,
        until: Instant,
    ) -> Result<Vec<StreamBatch<'n>>, PipelineError> {
        // What was read before a claim may have been overtaken by the last reader, so it is read again.
        for batch in batches.extract_if(.., |batch| self.is_unclaimed(batch)).collect::<Vec<_>>() {
            let partition = self.streams.partitions.get(&batch.stream);
            claim::claim_or_park(
                &mut self.session,
                &batch,
                &self.streams.discoveries[partition.source].glob,
                partition,
            )?;
        }
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        scratch.reset();
        if Instant::now() >= until
            || !self.is_in_backlog(&batches)
            || self.session.context.is_interrupted(Duration::ZERO)
        {
            return self.deliver(batches, engine, scratch).map(|()| Vec::new());
        }
        next.reset();
        let ends: HashMap<_, _> =
            batches.iter().filter_map(|batch| Some((batch.stream.clone(), batch.items.last()?.position))).collect();
        let intake = self.intake(engine, &ends)?;
        let connect =
            || StateStore::connect(&self.session.config.definition.pipeline, &self.session.context.options.secrets);
        let mut connection = self.second_connection.take().map_or_else(connect, Ok)?;
        let reader = &mut connection;
        let (delivered, received) =
            cores::read_ahead(|| self.deliver(batches, engine, scratch), move || intake.read_ahead(reader, next));
        let (received, mut batches) = (delivered.and(received)?, Vec::new());
        self.second_connection = Some(connection);
        // A stream whose batch was not acknowledged to its end is read from its start again.
        for received in received {
            let partition = self.streams.partitions.get(&received.batch.stream);
            if partition.parked.is_none() && partition.head == ends.get(&received.batch.stream).copied() {
                batches.extend(self.admit(received, engine)?);
            }
        }
        Ok(if self.session.context.is_stopped() { Vec::new() } else { batches })
    }

    /// Two batches of huge entries are not held at once.
    fn is_in_backlog(&self, batches: &[StreamBatch]) -> bool {
        let (entries, partitions) =
            (batches.iter().map(|batch| batch.items.len()).sum::<usize>(), &self.streams.partitions);
        entries >= LEAST_ENTRIES.min(self.session.batch_size())
            && !partitions.any_due()
            && !partitions.any_huge()
            && !batches.iter().any(|batch| batch.is_cut)
    }

    fn deliver(&mut self, batches: Vec<StreamBatch>, engine: &Engine, scratch: &Arena) -> Result<(), PipelineError> {
        let (started, globs) =
            (Instant::now(), self.streams.discoveries.iter().map(|discovery| discovery.glob.as_str()).collect());
        BatchDelivery {
            session: &mut self.session,
            partitions: &mut self.streams.partitions,
            tables: &mut self.tables,
            globs,
        }
        .deliver(batches, engine, scratch)?;
        self.session.context.metrics.time_batch(started.elapsed());
        Ok(())
    }

    /// `ends` has the last entry in hand of each stream.
    fn intake<'e>(
        &mut self,
        engine: &'e Engine,
        ends: &HashMap<String, Position>,
    ) -> Result<Intake<'e>, PipelineError> {
        let Streams { discoveries, decoders, partitions, .. } = &mut *self.streams;
        for (source, discovery) in discoveries.iter_mut().enumerate() {
            let found = discovery.advance(&mut self.session.state.streams())?;
            found.into_iter().for_each(|stream| partitions.add(stream, source, String::new()));
        }
        Ok(Intake {
            schedule: partitions.schedule(self.session.batch_size(), self.session.batch_bytes(), ends),
            decoders: decoders.clone(),
            engine,
        })
    }

    /// Returns as much of the batch as may be dealt with.
    fn admit<'a>(
        &mut self,
        Received { mut batch, first, count, bytes }: Received<'a>,
        engine: &Engine,
    ) -> Result<Option<StreamBatch<'a>>, PipelineError> {
        let partition = self.streams.partitions.get(&batch.stream);
        partition.note_read(first, count, bytes);
        if !admission::is_ours(&batch, partition) {
            return Ok(None);
        }
        let decoder = self.streams.decoders[partition.source];
        let stopped_job =
            self.streams.admission.admit(&mut batch, partition, decoder, engine, &mut self.session.state)?;
        batch
            .warnings
            .iter()
            .for_each(|(job, warning)| self.session.context.warn(engine.name_of(*job), warning.clone()));
        match (stopped_job.or_else(|| batch.items.iter().rev().find_map(|item| item.job)), &batch.park) {
            (Some(job), _) => engine.name_of(job).clone_into(&mut partition.job),
            (None, Some(_)) => partition.job.clear(),
            (None, None) => {}
        }
        Ok(Some(batch))
    }
}
