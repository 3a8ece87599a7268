//! One stream's part of a batch, and what becomes of each of its entries. No I/O.

use crate::collector::entry::{SnapshotRow, Sweep};
use crate::engine::{AppliedAppends, EagerTransformer, Engine, JobId, Outcome, Rejection, Route};
use crate::error::{PipelineError, Reason};
use crate::pipeline::tally::{Tally, counter_of};
use crate::record::{Arena, Change, Object, Position, RowSchema, Table};
use crate::source::debezium::{Decoder, Earlier, Event, Undecodable};
use crate::source::streams::Entry;
use crate::state::Counter;
use crate::tables::external::Sample;

pub(super) struct StreamBatch<'a> {
    pub stream: String,
    pub items: Vec<Item<'a>>,
    /// The entry after the last item, if the stream must stop there.
    pub park: Option<(Position, PipelineError)>,
    /// Whether the engine had no room for all of it.
    pub is_cut: bool,
    pub warnings: Vec<(JobId, String)>,
    /// Each with the position of its entry.
    pub samples: Vec<(Position, Sample<'a>)>,
}

pub(super) struct Item<'a> {
    pub position: Position,
    pub job: Option<JobId>,
    pub table: &'a str,
    pub change: Option<&'a Change<'a>>,
    pub outcome: EntryOutcome<'a>,
    pub snapshot: SnapshotRow,
}

pub(super) enum EntryOutcome<'a> {
    NoChange,
    Discarded,
    /// Its rows have yet to be removed, or are not all known.
    Truncated(Table<'a>),
    /// The same, and all its rows have been removed.
    Emptied,
    /// A collector's snapshot has ended.
    Sweep(Sweep<'a>),
    /// The engine has not had it yet.
    Open(&'a Change<'a>),
    Processed(Outcome<'a>),
}

/// How one source's entries are read.
#[derive(Clone, Copy)]
pub(super) struct EntryDecoder {
    pub decoder: Decoder,
    pub discards_unmatched: bool,
    /// Whether they come from a collector that the processor runs.
    pub is_managed: bool,
}

impl EntryDecoder {
    /// Decodes and routes entries, up to the first that must be left in the stream.
    pub fn decode<'a>(
        &self,
        stream: String,
        entries: Vec<Entry<'a>>,
        engine: &Engine,
        mut transformer: Option<&mut EagerTransformer<'a>>,
        arena: &'a Arena,
    ) -> StreamBatch<'a> {
        let items = Vec::with_capacity(entries.len());
        let mut batch =
            StreamBatch { stream, items, park: None, is_cut: false, warnings: Vec::new(), samples: Vec::new() };
        let (mut last_route, mut last_changed, mut earlier) = (None, None, Earlier::default());
        for Entry { position, fields, bytes } in entries {
            let own_fields = if self.is_managed { fields } else { &[] };
            let snapshot = SnapshotRow::read(own_fields);
            if let Some(outcome) = Sweep::read(own_fields).map(EntryOutcome::Sweep) {
                batch.items.push(Item { position, job: None, table: "", change: None, outcome, snapshot });
                continue;
            }
            let event = self
                .decoder
                .check_size(bytes)
                .and_then(|()| self.decoder.decode_entry(fields, position, &mut earlier, arena));
            let (table, outcome) = match event {
                Ok(Event::NoChange) => (None, EntryOutcome::NoChange),
                Ok(Event::Truncate(table)) => (Some(table), EntryOutcome::Truncated(table)),
                Ok(Event::Change(change)) => (Some(change.table), EntryOutcome::Open(arena.alloc(change))),
                Err(Undecodable { table, reason }) => {
                    (table, EntryOutcome::Processed(Err(Rejection::new("decode", reason))))
                }
            };
            let Some(table) = table else {
                batch.items.push(Item { position, job: None, table: "", change: None, outcome, snapshot });
                continue;
            };
            let known = last_route.filter(|(last, _)| *last == table);
            let (job, outcome) = match last_route.insert(known.unwrap_or_else(|| (table, engine.route(&table)))).1 {
                Route::To(job) => (Some(job), outcome),
                Route::Unmatched if self.discards_unmatched => (None, EntryOutcome::Discarded),
                route => {
                    batch.park = Some((position, why_parked(route, &table, engine)));
                    break;
                }
            };
            if let EntryOutcome::Open(change) = outcome
                && last_changed.replace(table) != Some(table)
            {
                batch.warnings.extend(engine.misspelt_parents(change));
            }
            let change = if let EntryOutcome::Open(change) = outcome { Some(change) } else { None };
            job.inspect(|job| batch.note_sample(position, table, *job, change));
            let processed = job.zip(change).and_then(|(job, change)| transformer.as_mut()?.process(job, change));
            let outcome = processed.map_or(outcome, EntryOutcome::Processed);
            batch.items.push(Item { position, job, table: table.name, change, outcome, snapshot });
        }
        batch
    }
}

/// Gives each open change its outcome. If those run out, the rest is left in the streams.
pub(super) fn assign_outcomes<'l, 'a: 'l>(
    outcomes: Vec<Outcome<'a>>,
    batches: impl Iterator<Item = &'l mut StreamBatch<'a>>,
) {
    let mut outcomes = outcomes.into_iter();
    for batch in batches {
        for (index, item) in
            batch.items.iter_mut().enumerate().filter(|(_, item)| matches!(item.outcome, EntryOutcome::Open(_)))
        {
            let Some(outcome) = outcomes.next() else {
                batch.items.truncate(index);
                (batch.park, batch.is_cut) = (None, true);
                break;
            };
            item.outcome = EntryOutcome::Processed(outcome);
        }
    }
}

fn why_parked(route: Route, table: &Table, engine: &Engine) -> PipelineError {
    match route {
        Route::Ambiguous(first, second) => {
            let (first, second) = (engine.name_of(first), engine.name_of(second));
            PipelineError::new(
                Reason::AmbiguousTable,
                format!("the jobs {first} and {second} both select the table {table}"),
            )
        }
        Route::HasIncludes(job) => PipelineError::new(
            Reason::InvalidSpec,
            format!(
                "the job {} includes related rows, which cannot be read for {table}, since its source is external",
                engine.name_of(job)
            ),
        ),
        Route::Reserved => PipelineError::new(Reason::NoJob, format!("the job for the table {table} is invalid")),
        _ => PipelineError::new(Reason::NoJob, format!("no job selects the table {table}")),
    }
}

impl<'a> Item<'a> {
    pub fn rejection(&self) -> Option<&Rejection> {
        if let EntryOutcome::Processed(Err(rejection)) = &self.outcome { Some(rejection) } else { None }
    }

    fn counter(&self) -> Option<Counter> {
        match &self.outcome {
            EntryOutcome::NoChange | EntryOutcome::Open(_) | EntryOutcome::Emptied | EntryOutcome::Sweep(_) => None,
            EntryOutcome::Discarded => Some(Counter::Discarded),
            EntryOutcome::Truncated(_) => Some(Counter::Truncated),
            EntryOutcome::Processed(outcome) => Some(counter_of(outcome)),
        }
    }
}

impl<'a> StreamBatch<'a> {
    fn note_sample(&mut self, position: Position, table: Table<'a>, job: JobId, change: Option<&Change<'a>>) {
        let row_schema = change.map_or(RowSchema::Free, |change| change.row_schema);
        let row: Object =
            change.and_then(|change| change.after).filter(|_| row_schema != RowSchema::Free).unwrap_or_default();
        let has_columns = |columns: &[&str]| {
            columns.len() == row.len() && row.names().zip(columns).all(|(a, b)| std::ptr::eq(a, *b) || a == *b)
        };
        let is_alike = |last: &Sample| last.table == table && (row.is_empty() || has_columns(&last.columns));
        if !self.samples.last().is_some_and(|(_, last)| is_alike(last)) {
            self.samples.push((position, Sample { table, job, row_schema, columns: row.names().collect() }));
        }
    }

    /// Whether some entry names a table.
    pub fn has_change_events(&self) -> bool {
        self.park.is_some() || self.items.iter().any(|item| !item.table.is_empty())
    }

    /// A `TRUNCATE` or a sweep is dealt with alone, so that a retry cannot remove rows that came after it.
    pub fn cut_at_removal(&mut self) {
        let first = self
            .items
            .iter()
            .position(|item| matches!(item.outcome, EntryOutcome::Truncated(_) | EntryOutcome::Sweep(_)));
        if let Some(end) = first.map(|first| first.max(1)).filter(|end| *end < self.items.len()) {
            self.items.truncate(end);
            self.park = None;
        }
    }

    /// Leaves the entry at `position`, and all after it, in the stream.
    pub fn stop_at(&mut self, position: Position, why: PipelineError) {
        self.items.retain(|item| item.position < position);
        self.park = Some((position, why));
    }

    /// Tombstones, heartbeats and discarded changes are no reason to take a stream from the pipeline that it is meant for.
    pub fn needs_claim(&self) -> bool {
        self.items.iter().any(|item| !matches!(item.outcome, EntryOutcome::NoChange | EntryOutcome::Discarded))
    }

    pub fn changes(&self) -> impl Iterator<Item = (JobId, Change<'a>)> {
        self.items.iter().filter_map(|item| {
            if let EntryOutcome::Open(change) = item.outcome { Some((item.job?, *change)) } else { None }
        })
    }

    pub fn rejected(&self) -> impl Iterator<Item = (&Item<'a>, &Rejection)> {
        self.items.iter().filter_map(|item| Some((item, item.rejection()?)))
    }

    /// Stops at the first rejected entry for which there is no room, and gives the rejected ones from there on.
    pub fn fit_rejections(&mut self, room: usize, dead_letters: &str) -> Vec<(Position, AppliedAppends)> {
        let left: Vec<_> =
            self.rejected().skip(room).map(|(item, why)| (item.position, why.applied_appends.clone())).collect();
        let Some(&(position, _)) = left.first() else { return left };
        let message = format!(
            "{dead_letters} is full, and the next record is rejected too; fix the job, and run `rdi dlq replay` or \
             `purge`"
        );
        self.stop_at(position, PipelineError::new(Reason::DeadLettersFull, message));
        left
    }

    /// An entry whose table is not known counts for `last_job`, which the stream last fed.
    pub fn tally<'t>(&'t self, engine: &'t Engine, last_job: &'t str) -> Tally<'t> {
        let mut tally = Tally::default();
        for run in self.items.chunk_by(|a, b| (a.job, a.table, a.counter()) == (b.job, b.table, b.counter())) {
            let job = run[0].job.map_or(last_job, |job| engine.name_of(job));
            run[0].counter().into_iter().for_each(|counter| tally.add(job, run[0].table, counter, run.len() as u64));
        }
        tally
    }
}
