//! Runs a batch of changes step by step, so that the lookups of all its records go out together.

use bumpalo::collections::Vec as ArenaVec;

use super::lookup::{LookedUp, LookupReply, LookupRequest};
use super::old_row;
use super::render::Finished;
use super::run::Run;
use crate::engine::{Engine, JobId, Rejection, Write};
use crate::expr::Context;
use crate::record::{Arena, Change, Op};

pub type Outcome<'a> = Result<Processed<'a>, Rejection>;

#[derive(Clone, Debug, Default)]
pub struct Processed<'a> {
    /// In order. A row that was filtered out may still be taken from its old place.
    pub writes: &'a [Write<'a>],
    /// The filter that dropped the row.
    pub filtered_by: Option<&'a str>,
    pub retained: Retained<'a>,
    /// Why a delete does not tell where its row is. It is rejected, unless the row index can tell.
    pub unplaced: Option<Box<Rejection>>,
    pub lookups: &'a [LookedUp<'a>],
}

/// What stays of a row's earlier writes, besides the places that this change writes.
#[derive(Clone, Copy, Debug, Default)]
pub enum Retained<'a> {
    #[default]
    Nothing,
    /// What is at these keys and members.
    At(&'a [(&'a str, &'a str)]),
    Everything,
}

impl Retained<'_> {
    pub fn has(self, key: &str, member: &str) -> bool {
        match self {
            Retained::Nothing => false,
            Retained::At(places) => places.contains(&(key, member)),
            Retained::Everything => true,
        }
    }
}

impl Engine {
    fn context<'a>(&self, arena: &'a Arena) -> Context<'a> {
        Context { max_bytes: self.settings.max_event_bytes(), ..Context::new(arena) }
    }

    /// `None` if it needs a lookup.
    #[inline]
    pub(super) fn process_one<'a>(&'a self, job: JobId, change: &Change<'a>, arena: &'a Arena) -> Option<Outcome<'a>> {
        Task::new(0, Run::new(&self.jobs[job.0], *change, self.context(arena))).advance(self, &mut Vec::new())
    }

    /// [`Engine::process`] on this thread, until the steps have built `room` bytes.
    pub(crate) fn process_here<'a, E>(
        &'a self,
        changes: &[(JobId, Change<'a>)],
        arena: &'a Arena,
        room: usize,
        mut ask: impl FnMut(&[LookupRequest<'a>]) -> Result<Vec<LookupReply<'a>>, E>,
    ) -> Result<Vec<Outcome<'a>>, E> {
        let context = self.context(arena);
        let most_bytes = arena.allocated_bytes() + room;
        let mut outcomes: Vec<Option<Outcome>> = Vec::with_capacity(changes.len());
        let mut waiting = Vec::new();
        for (index, (job, change)) in changes.iter().enumerate() {
            outcomes.push(Task::new(index, Run::new(&self.jobs[job.0], *change, context)).advance(self, &mut waiting));
            if arena.allocated_bytes() > most_bytes {
                break;
            }
        }
        while !waiting.is_empty() {
            let requests: Vec<_> = waiting.iter().flat_map(Task::requests).collect();
            let mut replies = ask(&requests)?.into_iter();
            for mut task in std::mem::take(&mut waiting) {
                let index = task.index;
                task.resume(&mut replies);
                outcomes[index] = task.advance(self, &mut waiting);
                if arena.allocated_bytes() > most_bytes {
                    outcomes.truncate(index + 1);
                    break;
                }
            }
        }
        Ok(outcomes.into_iter().map_while(|outcome| outcome).collect())
    }
}

/// One change: the row as it is, and the row as it was if it may have moved.
struct Task<'a> {
    index: usize,
    new: Lane<'a>,
    old: Option<Box<Lane<'a>>>,
}

struct Lane<'a> {
    run: Run<'a>,
    /// The request that the run waits on, or why it has failed.
    state: Result<Option<LookupRequest<'a>>, Rejection>,
}

impl<'a> Task<'a> {
    fn new(index: usize, mut run: Run<'a>) -> Task<'a> {
        let (job, change) = (run.job, run.change);
        run.wants_place = job.movable().any(|output| old_row::may_move(&change, &job.places[output]));
        let lane = |run| Lane { run, state: Ok(None) };
        let old = || Box::new(lane(Run::new(job, old_row::as_delete(&change, run.arena()), run.context)));
        Task { index, old: run.wants_place.then(old), new: lane(run) }
    }

    fn lanes(&mut self) -> impl Iterator<Item = &mut Lane<'a>> {
        std::iter::once(&mut self.new).chain(self.old.as_deref_mut())
    }

    fn requests(&self) -> impl Iterator<Item = LookupRequest<'a>> {
        std::iter::once(&self.new).chain(self.old.as_deref()).filter_map(|lane| *lane.state.as_ref().ok()?)
    }

    fn resume(&mut self, replies: &mut impl Iterator<Item = LookupReply<'a>>) {
        for lane in self.lanes() {
            if let Ok(Some(request)) = lane.state {
                let reply = replies.next().unwrap_or_else(|| Err("the lookup got no reply".to_owned()));
                lane.state = lane.run.resume(&request, reply).map(|()| None);
            }
        }
    }

    /// Gives the outcome, or else joins those that wait for replies.
    fn advance(mut self, engine: &'a Engine, waiting: &mut Vec<Task<'a>>) -> Option<Outcome<'a>> {
        self.lanes().filter(|lane| lane.state.is_ok()).for_each(|lane| lane.state = lane.run.advance());
        if self.requests().next().is_none() {
            return Some(self.finish(engine));
        }
        waiting.push(self);
        None
    }

    fn finish(&self, engine: &'a Engine) -> Outcome<'a> {
        let run = &self.new.run;
        let lookups = || run.lookups.iter().map(|one| (one.target, one.key.to_owned())).collect();
        let processed = self.render(engine).map_err(|rejection| Rejection { lookups: lookups(), ..rejection })?;
        Ok(Processed { lookups: run.arena().alloc_slice_copy(&run.lookups), ..processed })
    }

    fn render(&self, engine: &'a Engine) -> Outcome<'a> {
        let Run { job, filtered_by, op, is_kept, .. } = self.new.run;
        let new = self.new.state.clone().and_then(|_| Finished::new(&self.new.run, engine));
        // An old row that is filtered out, or that fails, was never written.
        let old = self.old.as_ref().filter(|old| old.state.is_ok() && old.run.filtered_by.is_none());
        let old = old.and_then(|old| Finished::new(&old.run, engine).ok());
        let mut writes = ArenaVec::with_capacity_in(job.outputs.len(), self.new.run.arena());
        let mut moved = Vec::new();
        for (old, index) in old.iter().flat_map(|old| job.movable().map(move |index| (old, index))) {
            let Ok(Some(old_place)) = old.place(index) else { continue };
            if new.as_ref().ok().and_then(|new| new.place(index).ok()?) != Some(old_place) {
                writes.extend(old.write(index, old_place, false).map(|write| Write { is_removal: true, ..write }));
                moved.push(index);
            }
        }
        let mut processed = Processed { filtered_by, ..Processed::default() };
        for (index, output) in job.outputs.iter().enumerate().filter(|_| filtered_by.is_none()) {
            let write = new.as_ref().map_err(Rejection::clone).and_then(|new| {
                new.place(index)?.map(|place| new.write(index, place, moved.contains(&index))).transpose()
            });
            match write {
                Ok(write) => writes.extend(write),
                Err(rejection) if op == Op::Delete && !output.is_stream() => {
                    processed.unplaced.get_or_insert(rejection.into());
                }
                Err(rejection) => return Err(rejection),
            }
        }
        if is_kept {
            let new = new.as_ref().ok().filter(|_| self.new.run.wants_place && op != Op::Delete);
            let places =
                new.and_then(|new| job.movable().map(|index| new.place(index)).collect::<Result<Vec<_>, _>>().ok());
            processed.retained = places.map_or(Retained::Everything, |places| {
                let places: Vec<_> = places.into_iter().flatten().map(|place| (place.key, place.member)).collect();
                Retained::At(self.new.run.arena().alloc_slice_copy(&places))
            });
        }
        Ok(Processed { writes: writes.into_bump_slice(), ..processed })
    }
}
