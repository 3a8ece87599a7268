//! One set of connections, for as long as nothing fails.

use std::time::{Duration, Instant};

use super::lot::Lot;
use super::partition::MAX_BATCH_BYTES;
use super::retry::Ending;
use super::tuning::Tuning;
use super::worker::Worker;
use crate::record::Arena;
use crate::server::Trouble;
use crate::source::streams::{Collector, Fetched, Reader, Streams};
use crate::spec::status::Reason;
use crate::target::Target;

/// How long one read waits for an entry. It bounds how late a signal or a new stream is noticed, and not the lag.
const READ_WAIT: Duration = Duration::from_millis(250);
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// An arena that one huge batch made larger than this is not kept.
const KEPT_ARENA_BYTES: usize = 32 << 20;

pub(super) struct Session<'s, 'w> {
    pub worker: &'s mut Worker<'w>,
    pub tuning: Tuning,
    pub streams: Streams,
    pub reader: Reader,
    /// Those that some job uses.
    pub targets: Vec<Target>,
}

impl<'s, 'w> Session<'s, 'w> {
    pub fn open(worker: &'s mut Worker<'w>) -> Result<Self, Trouble> {
        let post = worker.post;
        let tuning = Tuning::resolve(&post.engine.settings.processors, &post.options.secrets)?;
        let mut streams = post.connect_state()?;
        streams.check_fitness(worker.sources.iter().map(|(discovery, _)| discovery.glob.as_str()))?;
        let process = *worker.process.get_or_insert(streams.time_in_microseconds()?);
        for (source, (discovery, _)) in worker.sources.iter().enumerate() {
            discovery
                .remembered(&mut streams)?
                .into_iter()
                .for_each(|(stream, job)| worker.partitions.add(stream, source, job));
        }
        let mut readable = streams.are_readable(worker.partitions.by_stream.keys().cloned())?.into_iter();
        worker.partitions.by_stream.retain(|_, _| readable.next() == Some(true));
        Ok(Session { worker, tuning, streams, reader: Reader::new(process), targets: Vec::new() })
    }

    pub fn run(&mut self) -> Result<Ending, Trouble> {
        let mut arena = Arena::new();
        // The backlog is reported first, so that it is known even while a target is down.
        self.read(&arena, None)?;
        self.survey()?;
        let post = self.worker.post;
        self.targets = post.connect_targets(self.tuning.replica_wait)?;
        self.claim_known()?;
        let (mut last_survey, mut wait) = (Instant::now(), None);
        let ending = loop {
            if arena.allocated_bytes() > KEPT_ARENA_BYTES {
                arena = Arena::new();
            }
            arena.reset();
            let is_idle = self.round(&arena, wait)?;
            if is_idle && self.worker.post.options.until_idle {
                break Ending::Idle(self.worker.left_undone());
            }
            if last_survey.elapsed() >= SURVEY_INTERVAL {
                if post.is_outdated(&mut self.streams, &mut self.targets) {
                    break Ending::Outdated;
                }
                self.survey()?;
                last_survey = Instant::now();
            }
            if post.is_stopped(Duration::ZERO) {
                break Ending::Stopped;
            }
            wait = Some(READ_WAIT).filter(|_| self.has_found_all() && !self.worker.partitions.any_busy());
        };
        self.survey()?;
        self.streams.leave(&self.reader).map(|()| ending)
    }

    /// Reads one batch and settles it. Gives true if there is nothing more to do for now.
    fn round(&mut self, arena: &Arena, wait: Option<Duration>) -> Result<bool, Trouble> {
        let mut lots = self.read(arena, wait)?;
        let (started, has_read) = (Instant::now(), !lots.is_empty());
        let is_unclaimed =
            |lot: &mut Lot| lot.needs_claim() && self.worker.partitions.get(&lot.stream).claimed.is_none();
        // What was read before a claim may have been overtaken by the last reader, so it is read again.
        let unclaimed: Vec<Lot> = lots.extract_if(.., is_unclaimed).collect();
        unclaimed.iter().try_for_each(|lot| self.claim_or_park(lot))?;
        if !lots.is_empty() {
            self.settle(lots, arena)?;
            self.worker.post.metrics.time_batch(started.elapsed());
        }
        if unclaimed.is_empty() {
            self.worker.post.report_flowing("streaming");
        }
        let partitions = &self.worker.partitions;
        let is_with_another = |why: &Trouble| why.reason == Reason::Superseded;
        let is_pending =
            partitions.any_busy() || partitions.by_stream.values().flat_map(|one| &one.parked).any(is_with_another);
        Ok(!has_read && !is_pending && self.has_found_all())
    }

    fn read<'a>(&mut self, arena: &'a Arena, wait: Option<Duration>) -> Result<Vec<Lot<'a>>, Trouble> {
        let Worker { sources, partitions, post, .. } = &mut *self.worker;
        let engine = post.engine;
        for (source, (discovery, _)) in sources.iter_mut().enumerate() {
            discovery
                .advance(&mut self.streams)?
                .into_iter()
                .for_each(|stream| partitions.add(stream, source, String::new()));
        }
        let schedule = partitions.schedule(self.tuning.batch_size);
        if let Some(wait) = wait.filter(|_| schedule.quiet.is_empty()) {
            std::thread::sleep(wait);
        }
        let max_event_bytes = engine.settings.max_event_bytes();
        let mut collector = Collector { arena, room: MAX_BATCH_BYTES, max_event_bytes, fetched: Vec::new() };
        self.streams.read(&schedule.busy, &schedule.quiet, wait, &mut collector)?;
        let sort = |Fetched { stream, entries, first, count, bytes }: Fetched<'a>| {
            let partition = partitions.get(&stream);
            partition.note_read(first, count, bytes);
            let lot = sources[partition.source].1.sort(stream, entries, engine, arena);
            match (lot.items.iter().rev().find_map(|item| item.job), &lot.park) {
                (Some(job), _) => engine.name_of(job).clone_into(&mut partition.job),
                (None, Some(_)) => partition.job.clear(),
                (None, None) => {}
            }
            lot
        };
        Ok(collector.fetched.into_iter().map(sort).collect())
    }

    pub fn claim_or_park(&mut self, lot: &Lot) -> Result<(), Trouble> {
        let Some(mut why) = self.claim(&lot.stream)? else { return Ok(()) };
        if why.reason == Reason::OwnedByAnother && !lot.needs_claim() {
            why = Trouble::new(Reason::NoJob, "another pipeline reads it");
        }
        self.park(&lot.stream, lot.items.first().map(|item| item.position).unwrap_or_default(), why);
        Ok(())
    }

    fn has_found_all(&self) -> bool {
        self.worker.sources.iter().all(|(discovery, _)| discovery.has_finished_once)
    }
}
