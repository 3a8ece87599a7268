//! Lets a command write between two of a processor's batches, so that it cannot put old data over new.
//!
//! The processors are asked to pause. Safety rests on their fences: a write fails if one of them has written since.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::visit::{PATIENCE, Source, Visit};
use crate::engine::Rejection;
use crate::processor::native::inspect::Selected;
use crate::processor::native::progress::Progress;
use crate::server::Trouble;
use crate::spec::status::Reason;
use crate::target::{Fence, Record};

/// For how long a command that dies keeps the pipeline paused.
const HOLD_MILLISECONDS: u32 = 10_000;
const ATTEMPTS: usize = 5;
const TAKE: &str = "if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) return 1";
const RELEASE: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/// For each target, the fence of each database. The default guards nothing.
#[derive(Default)]
pub(super) struct Hold(Vec<Vec<Fence>>);

/// Whatever has a [`Visit`].
pub(super) trait Visitor<'v>: Sized {
    fn visit(&mut self) -> &mut Visit<'v>;

    /// `work` reads what it will write, and writes it. It is run again if a processor got in between.
    fn holding<T>(&mut self, mut work: impl FnMut(&mut Self, &mut Hold) -> Result<T>) -> Result<T> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let token = uuid::Uuid::new_v4().simple().to_string();
            let result = self.visit().take_hold(&token).and_then(|mut hold| work(self, &mut hold));
            let state = &mut self.visit().state;
            let released = state.server.query::<()>(redis::cmd("EVAL").arg((RELEASE, 1, state.keys.hold(), &token)));
            let trouble = result.as_ref().err().and_then(|error| error.downcast_ref::<Trouble>());
            if trouble.is_none_or(|trouble| trouble.reason != Reason::Superseded) || attempts.next().is_none() {
                return result.and_then(|done| Ok(released.map(|()| done)?));
            }
        }
    }
}

impl<'v> Visitor<'v> for Visit<'v> {
    fn visit(&mut self) -> &mut Visit<'v> {
        self
    }
}

impl Visit<'_> {
    fn take_hold(&mut self, token: &str) -> Result<Hold> {
        let (started, key) = (Instant::now(), self.state.keys.hold());
        let take = redis::cmd("EVAL").arg((TAKE, 1, &key, token, HOLD_MILLISECONDS)).take();
        while !(self.state.server.query(&take)? && self.have_paused(token)?) {
            ensure!(started.elapsed() < PATIENCE, "the processor does not pause for this command; see its status");
            std::thread::sleep(Duration::from_millis(5));
        }
        let mut hold = Hold::default();
        for target in &mut self.targets {
            let fences = hold.0.push_mut(Vec::new());
            for source in self.sources {
                let fence =
                    fences.push_mut(target.borrow_fence(self.state.keys.source_fence(&target.name, &source.name))?);
                let recorded = Progress::load(&mut self.state, &source.name)?.log.serials;
                if fence.serial > recorded.get(&target.name).copied().unwrap_or_default() {
                    let message = "the processor is in the middle of a batch, or stopped there; let it run first";
                    return Err(Trouble::new(Reason::Superseded, message).into());
                }
            }
        }
        Ok(hold)
    }

    fn have_paused(&mut self, token: &str) -> Result<bool> {
        for source in self.sources {
            let held: Option<String> =
                self.state.server.query(&redis::Cmd::hget(self.state.keys.progress(&source.name), "held"))?;
            if held.as_deref() != Some(token) && self.is_running(source)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a processor was seen to read the source within the last seconds.
    pub(super) fn is_running(&mut self, source: &Source) -> Result<bool> {
        let token: Option<String> =
            self.state.server.query(&redis::Cmd::hget(self.state.keys.progress(&source.name), "token"))?;
        Ok(token.map_or(Ok(false), |token| self.state.is_alive(&token))?)
    }

    /// What is written by another definition than the processor's would never be kept up to date.
    pub(super) fn require_followed(&mut self, source: &Source, table: &Selected) -> Result<()> {
        let progress = Progress::load(&mut self.state, &source.name)?;
        let known = progress.tables.get(&table.tracked.table.quoted()).filter(|known| known.membership.is_some());
        ensure!(
            known.is_some_and(|known| known.recipe.shape == *self.engine.shape_of(table.job)),
            "no processor has run this version of the job {} on {}; run it first",
            self.engine.name_of(table.job),
            table.tracked.table
        );
        Ok(())
    }

    /// Gives each record's refusal, if there is one.
    pub(super) fn write(&mut self, records: &[Record], hold: &mut Hold) -> Result<Vec<Option<Rejection>>> {
        let mut refusals = vec![None; records.len()];
        for (slot, target) in self.targets.iter_mut().enumerate() {
            if records.iter().flat_map(|record| record.writes).any(|write| write.target == target.index) {
                let mut fences: Vec<_> = hold.0.get_mut(slot).into_iter().flatten().collect();
                target.write(records, &mut fences)?.into_iter().for_each(|(index, why)| refusals[index] = Some(why));
            }
        }
        Ok(refusals)
    }
}
