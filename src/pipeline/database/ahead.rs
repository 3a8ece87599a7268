//! Makes the next batch ready on another thread while this one is being written, so that the target is seldom idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::followed::Tables;
use super::held::Held;
use crate::cores;
use crate::engine::{Engine, JobId, Outcome};
use crate::record::Arena;
use crate::source::database::{Captured, Chunk, Tracked};

/// `read` can ask whether `write` is still at work. If not, reading is the bottleneck, and should do no more than it must.
pub(super) fn while_writing<A, B: Send>(
    write: impl FnOnce() -> A,
    read: impl FnOnce(&dyn Fn() -> bool) -> B + Send,
) -> (A, B) {
    let is_writing = AtomicBool::new(true);
    cores::read_ahead(
        || (write(), is_writing.store(false, Ordering::Relaxed)).0,
        || read(&|| is_writing.load(Ordering::Relaxed)),
    )
}

/// Returns an outcome for each row, or `None` if any needs more than its job's steps: a lookup, a value that the log
/// left out, or other column names.
pub(super) fn transform_ahead<'a>(
    rows: &[Captured<'a>],
    tables: &Tables,
    engine: &'a Engine,
    arena: &'a Arena,
) -> Option<Vec<Outcome<'a>>> {
    let mut changes = Vec::with_capacity(rows.len());
    for row in rows {
        let is_whole = row.fault.is_none() && !row.lacks_values();
        let table = tables.followed.get(&row.reader).filter(|table| is_whole && table.view.is_plain())?;
        changes.push((table.job, row.change));
    }
    engine.process_alone(&changes, arena).filter(|outcomes| outcomes.len() == rows.len())
}

/// Where a chunk can be decoded, so that it outlasts the step that reads it.
pub(super) struct Room<'n> {
    pub engine: &'n Engine,
    pub arena: &'n mut Arena,
}

pub(super) struct DecodedChunk<'a> {
    rows: Vec<Captured<'a>>,
    outcomes: Option<Vec<Outcome<'a>>>,
    engine: &'a Engine,
    job: JobId,
    /// Tells the held chunk that it was made of.
    read_at: Option<Instant>,
}

impl<'n> Room<'n> {
    pub fn decode(self, chunk: &Chunk, tracked: &Tracked, tables: &Tables) -> Option<DecodedChunk<'n>> {
        let (Room { engine, arena }, job) = (self, tables.followed.get(&tracked.reader)?.job);
        arena.reset();
        let arena = &*arena;
        is_in_use(engine, tables).then(|| {
            let rows = chunk.capture(tracked, engine.settings.max_event_bytes(), arena);
            DecodedChunk { outcomes: transform_ahead(&rows, tables, engine, arena), rows, engine, job, read_at: None }
        })
    }
}

impl<'a> DecodedChunk<'a> {
    pub fn held_as(self, held: &Held) -> DecodedChunk<'a> {
        DecodedChunk { read_at: Some(held.read_at), ..self }
    }

    /// `None` if the chunk has been read again since, or its job has changed.
    pub fn into_rows_of(self, held: &Held, tables: &Tables) -> Option<(Vec<Captured<'a>>, Option<Vec<Outcome<'a>>>)> {
        let has_same_job = is_in_use(self.engine, tables) && held.table(tables)?.job == self.job;
        (has_same_job && self.read_at == Some(held.read_at)).then_some((self.rows, self.outcomes))
    }
}

fn is_in_use(engine: &Engine, tables: &Tables) -> bool {
    std::ptr::eq(engine, Arc::as_ptr(&tables.engine))
}
