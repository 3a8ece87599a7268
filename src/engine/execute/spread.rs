//! Shares a batch of slow transforms among the cores. The outcomes keep their order.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::batch::Outcome;
use crate::cores;
use crate::engine::compile::step::StepKind;
use crate::engine::{Engine, JobId, LookupReply, LookupRequest};
use crate::record::{Arena, Change};

/// When the steps have built this much, the rest of the batch is left for the next one.
const MAX_BUILT_BYTES: usize = 32 << 20;
/// So many changes are timed.
const SAMPLE: usize = 16;
/// For quicker ones, Redis is the bottleneck.
const SLOW_CHANGE: Duration = Duration::from_micros(10);

type Changes<'c, 'a> = &'c [(JobId, Change<'a>)];

/// Transforms each change as soon as it is decoded, while the CPU's cache still has it. It leaves to
/// [`Engine::process`] the jobs with lookups, and the rest of a batch that is slow or builds much.
pub struct EagerTransformer<'a> {
    engine: &'a Engine,
    arena: &'a Arena,
    most_bytes: usize,
    /// How many changes have been timed, and how long they took.
    sample: (usize, Duration),
}

impl<'a> EagerTransformer<'a> {
    pub fn new(engine: &'a Engine, arena: &'a Arena) -> EagerTransformer<'a> {
        let most_bytes = arena.allocated_bytes() + MAX_BUILT_BYTES / 4;
        EagerTransformer { engine, arena, most_bytes, sample: Default::default() }
    }

    #[inline]
    pub fn process(&mut self, job: JobId, change: &Change<'a>) -> Option<Outcome<'a>> {
        let (count, took) = self.sample;
        if is_slow(took) || self.arena.allocated_bytes() > self.most_bytes || self.engine.looks_up(job) {
            return None;
        }
        let started = (count < SAMPLE).then(Instant::now);
        let outcome = self.engine.process_one(job, change, self.arena);
        self.sample = started.map_or(self.sample, |started| (count + 1, took + started.elapsed()));
        outcome
    }
}

fn is_slow(sample: Duration) -> bool {
    sample >= SLOW_CHANGE * SAMPLE as u32
}

impl Engine {
    fn looks_up(&self, job: JobId) -> bool {
        self.jobs[job.0].steps.iter().any(|step| matches!(step.kind, StepKind::Lookup(_)))
    }

    /// Gives the outcomes of the first changes, and of at least one. `ask` gives one reply for each request.
    pub fn process<'a, E>(
        &'a self,
        changes: Changes<'_, 'a>,
        arena: &'a Arena,
        ask: impl FnMut(&[LookupRequest<'a>]) -> Result<Vec<LookupReply<'a>>, E>,
    ) -> Result<Vec<Outcome<'a>>, E> {
        match self.process_alone(changes, arena) {
            Some(outcomes) => Ok(outcomes),
            None => self.process_here(changes, arena, MAX_BUILT_BYTES, ask),
        }
    }

    /// The same, or `None` if a job has a lookup.
    pub fn process_alone<'a>(&'a self, changes: Changes<'_, 'a>, arena: &'a Arena) -> Option<Vec<Outcome<'a>>> {
        if changes.chunk_by(|a, b| a.0 == b.0).any(|run| self.looks_up(run[0].0)) {
            return None;
        }
        if changes.len() < 4 * SAMPLE {
            return Some(self.process_on(1, changes, arena, MAX_BUILT_BYTES));
        }
        let ((sample, rest), started) = (changes.split_at(SAMPLE), Instant::now());
        let mut outcomes = self.process_on(1, sample, arena, MAX_BUILT_BYTES / 4);
        if outcomes.len() == SAMPLE {
            let cores = if is_slow(started.elapsed()) { cores::count() } else { 1 };
            outcomes.append(&mut self.process_on(cores, rest, arena, MAX_BUILT_BYTES / cores));
        }
        Some(outcomes)
    }

    /// `room` is for each core.
    fn process_on<'a>(
        &'a self,
        cores: usize,
        changes: Changes<'_, 'a>,
        arena: &'a Arena,
        room: usize,
    ) -> Vec<Outcome<'a>> {
        if cores == 1 {
            let Ok(outcomes) = self.process_here::<Infallible>(changes, arena, room, |_| Ok(Vec::new()));
            return outcomes;
        }
        let ((first, second), branch) = (changes.split_at(changes.len() * (cores / 2) / cores), arena.branch());
        let (mut outcomes, later) = cores::both(
            || self.process_on(cores / 2, first, arena, room),
            move || self.process_on(cores - cores / 2, second, branch, room),
        );
        if outcomes.len() == first.len() {
            outcomes.extend(later);
        }
        outcomes
    }
}
