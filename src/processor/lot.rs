//! One stream's part of a batch, and what becomes of each of its entries. No I/O.

use std::collections::BTreeMap;

use super::report::Counted;
use crate::engine::{Engine, JobId, Outcome, Rejection, Route, Write};
use crate::record::{Arena, Change, Position, Table};
use crate::server::Trouble;
use crate::source::debezium::{Decoder, Event, Undecodable};
use crate::source::streams::Entry;
use crate::spec::status::Reason;

pub(super) struct Lot<'a> {
    pub stream: String,
    pub items: Vec<Item<'a>>,
    /// The entry after the last item, if the stream must stop there.
    pub park: Option<(Position, Trouble)>,
}

pub(super) struct Item<'a> {
    pub position: Position,
    pub job: Option<JobId>,
    pub table: &'a str,
    pub fate: Fate<'a>,
}

pub(super) enum Fate<'a> {
    NoChange,
    Discarded,
    Truncated,
    /// The engine has not had it yet.
    Open(&'a Change<'a>),
    Processed(Outcome<'a>),
}

/// How one source's entries are read.
#[derive(Clone, Copy)]
pub(super) struct Sorter {
    pub decoder: Decoder,
    pub discards_unmatched: bool,
}

impl Sorter {
    /// Decodes and routes entries, up to the first that must be left in the stream.
    pub fn sort<'a>(&self, stream: String, entries: Vec<Entry<'a>>, engine: &Engine, arena: &'a Arena) -> Lot<'a> {
        let mut lot = Lot { stream, items: Vec::with_capacity(entries.len()), park: None };
        let mut last_route = None;
        for Entry { position, fields, bytes } in entries {
            let event =
                self.decoder.check_size(bytes).and_then(|()| self.decoder.decode_entry(fields, position, arena));
            let (table, fate) = match event {
                Ok(Event::NoChange) => (None, Fate::NoChange),
                Ok(Event::Truncate(table)) => (Some(table), Fate::Truncated),
                Ok(Event::Change(change)) => (Some(change.table), Fate::Open(arena.alloc(change))),
                Err(Undecodable { table, reason }) => (table, Fate::Processed(Err(Rejection::new("decode", reason)))),
            };
            let Some(table) = table else {
                lot.items.push(Item { position, job: None, table: "", fate });
                continue;
            };
            let known = last_route.filter(|(last, _)| *last == table);
            let (job, fate) = match last_route.insert(known.unwrap_or_else(|| (table, engine.route(&table)))).1 {
                Route::To(job) => (Some(job), fate),
                Route::Unmatched if self.discards_unmatched => (None, Fate::Discarded),
                route => {
                    lot.park = Some((position, why_parked(route, &table, engine)));
                    break;
                }
            };
            lot.items.push(Item { position, job, table: table.name, fate });
        }
        lot
    }
}

fn why_parked(route: Route, table: &Table, engine: &Engine) -> Trouble {
    match route {
        Route::Ambiguous(first, second) => {
            let (first, second) = (engine.name_of(first), engine.name_of(second));
            Trouble::new(Reason::AmbiguousTable, format!("the jobs {first} and {second} both select the table {table}"))
        }
        Route::Reserved => Trouble::new(Reason::NoJob, format!("the job for the table {table} is invalid")),
        _ => Trouble::new(Reason::NoJob, format!("no job selects the table {table}")),
    }
}

impl<'a> Item<'a> {
    pub fn writes(&self) -> &'a [Write<'a>] {
        if let Fate::Processed(Ok(processed)) = &self.fate { processed.writes } else { &[] }
    }

    pub fn rejection(&self) -> Option<&Rejection> {
        if let Fate::Processed(Err(rejection)) = &self.fate { Some(rejection) } else { None }
    }

    fn counted(&self) -> Option<Counted> {
        match &self.fate {
            Fate::NoChange | Fate::Open(_) => None,
            Fate::Discarded => Some(Counted::Discarded),
            Fate::Truncated => Some(Counted::Truncated),
            Fate::Processed(Err(_)) => Some(Counted::Rejected),
            Fate::Processed(Ok(processed)) if processed.filtered_by.is_some() => Some(Counted::Filtered),
            Fate::Processed(Ok(_)) => Some(Counted::Written),
        }
    }
}

impl<'a> Lot<'a> {
    /// Tombstones, heartbeats and discarded changes are no reason to take a stream from the pipeline that it is meant for.
    pub fn needs_claim(&self) -> bool {
        self.items.iter().any(|item| !matches!(item.fate, Fate::NoChange | Fate::Discarded))
    }

    pub fn changes(&self) -> impl Iterator<Item = (JobId, Change<'a>)> {
        self.items
            .iter()
            .filter_map(|item| if let Fate::Open(change) = item.fate { Some((item.job?, *change)) } else { None })
    }

    /// Takes an outcome for each open change. If they run out, leaves the rest in the stream and gives false.
    pub fn take_outcomes(&mut self, outcomes: &mut impl Iterator<Item = Outcome<'a>>) -> bool {
        for (index, item) in self.items.iter_mut().enumerate().filter(|(_, item)| matches!(item.fate, Fate::Open(_))) {
            let Some(outcome) = outcomes.next() else {
                self.items.truncate(index);
                self.park = None;
                return false;
            };
            item.fate = Fate::Processed(outcome);
        }
        true
    }

    pub fn rejected(&self) -> impl Iterator<Item = (&Item<'a>, &Rejection)> {
        self.items.iter().filter_map(|item| Some((item, item.rejection()?)))
    }

    /// Stops at the first rejected entry for which there is no room, and gives the rejected ones from there on.
    pub fn fit_rejections(&mut self, room: usize, dead_letters: &str) -> Vec<Position> {
        let rejected = self.items.iter().enumerate().filter(|(_, item)| item.rejection().is_some());
        let (indices, positions): (Vec<_>, Vec<_>) = rejected.skip(room).map(|(at, item)| (at, item.position)).unzip();
        let Some((&index, &position)) = indices.first().zip(positions.first()) else { return positions };
        let message = format!(
            "{dead_letters} is full, and the next record is rejected too; mend the job, and run `rdi dlq replay` or `purge`"
        );
        self.items.truncate(index);
        self.park = Some((position, Trouble::new(Reason::DeadLettersFull, message)));
        positions
    }

    pub fn tally(&self) -> BTreeMap<(Option<JobId>, &'a str, Counted), u64> {
        let mut tally = BTreeMap::new();
        for (item, counted) in self.items.iter().filter_map(|item| Some((item, item.counted()?))) {
            *tally.entry((item.job, item.table, counted)).or_default() += 1;
        }
        tally
    }
}
