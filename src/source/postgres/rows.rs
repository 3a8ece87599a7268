//! Makes changes of the log's tuples.

use super::pgoutput::{OldTuple, Relation};
use super::tracked::{Cell, Field, Tuple, object};
use super::values::Converter;
use super::{Captured, Database, Tracked};
use crate::record::{Arena, Change, OldRow, Op, Position};
use crate::server::Trouble;
use crate::spec::Capture;

/// How the tuples of one relation are read. The columns are in the table's order, which a partition's need not be.
pub(super) struct Layout {
    fields: Vec<Field>,
    /// For each field: its place in a tuple, unless it is generated, and whether it is part of the replica identity.
    places: Vec<(Option<usize>, bool)>,
    key: Vec<String>,
}

impl Layout {
    pub fn is_current(relation: &Relation, tracked: &Tracked) -> bool {
        let stored = tracked.table.columns.iter().filter(|column| !column.is_generated);
        let is_sent =
            |name: &str, type_oid| relation.columns.iter().any(|sent| sent.name == name && sent.type_oid == type_oid);
        // From PostgreSQL 18 on, the log can have generated columns too.
        let is_generated =
            |name: &str| tracked.table.columns.iter().any(|column| column.is_generated && column.name == name);
        stored.clone().count() == relation.columns.iter().filter(|sent| !is_generated(&sent.name)).count()
            && stored.into_iter().all(|column| is_sent(&column.name, column.type_oid))
    }

    pub fn new(
        relation: &Relation,
        tracked: &Tracked,
        database: &Database,
        capture: &Capture,
    ) -> Result<Layout, Trouble> {
        let table = &tracked.table;
        let mut columns = Vec::new();
        for (place, sent) in relation.columns.iter().enumerate() {
            columns.push((
                database.field(table, capture, &sent.name, sent.type_oid, sent.type_modifier)?,
                (Some(place), sent.is_identity),
            ));
        }
        let is_unsent = |field: &&Field| {
            table.columns.iter().any(|column| column.is_generated && column.name == field.name)
                && relation.columns.iter().all(|sent| sent.name != field.name)
        };
        columns.extend(tracked.fields.iter().filter(is_unsent).map(|field| (field.clone(), (None, false))));
        columns.sort_by_key(|(field, _)| {
            table.columns.iter().position(|column| column.name == field.name).unwrap_or(usize::MAX)
        });
        // Rows that were written before a key column was renamed have it under its old name.
        let has_key = tracked.key.iter().all(|name| relation.columns.iter().any(|sent| sent.name == *name));
        let identity = relation.columns.iter().filter(|sent| sent.is_identity).map(|sent| sent.name.clone());
        let key = if has_key || identity.clone().count() != tracked.key.len() {
            tracked.key.clone()
        } else {
            identity.collect()
        };
        let (fields, places) = columns.into_iter().unzip();
        Ok(Layout { fields, places, key })
    }

    /// A cell that was not sent counts as unchanged.
    fn arrange<'t>(&self, sent: &[Cell<'t>], is_full: bool) -> Vec<Cell<'t>> {
        let cell = |&(place, is_identity): &(Option<usize>, bool)| {
            sent.get(place.filter(|_| is_full || is_identity)?).copied()
        };
        self.places.iter().map(|place| cell(place).unwrap_or(Cell::Unchanged)).collect()
    }
}

/// One message of the log.
pub(super) struct Row<'r, 'a> {
    pub layout: &'r Layout,
    pub tracked: &'r Tracked,
    pub xid: u32,
    pub position: Position,
    pub max_bytes: usize,
    pub arena: &'a Arena,
}

impl<'a> Row<'_, 'a> {
    pub fn capture(&self, old: Option<OldTuple>, new: Option<Vec<Cell>>, is_insert: bool, out: &mut Vec<Captured<'a>>) {
        let is_full = old.as_ref().is_some_and(|old| old.is_full);
        let old = old.map(|old| self.layout.arrange(&old.cells, old.is_full));
        let mut new = new.map(|cells| self.layout.arrange(&cells, true));
        for (new, old) in new.iter_mut().flatten().zip(old.iter().flatten()).filter(|(new, _)| **new == Cell::Unchanged)
        {
            *new = *old;
        }
        let [old, new] = [&old, &new].map(|cells| Some(Tuple { fields: &self.layout.fields, cells: cells.as_ref()? }));
        let differs = |columns: &[String]| old.zip(new).is_some_and(|(old, new)| old.id(columns) != new.id(columns));
        match (old, new) {
            // As from Debezium, a change of key is a delete and a create.
            (Some(_), Some(_)) if differs(&self.layout.key) => {
                out.push(self.change(Op::Delete, old, None, self.position));
                out.push(self.change(Op::Create, None, new, self.position.next()));
            }
            (_, Some(_)) => {
                let op = if is_insert { Op::Create } else { Op::Update };
                let mut captured = self.change(op, old.filter(|_| is_full), new, self.position);
                captured.former_id = old.filter(|_| differs(&self.tracked.id)).map(|old| old.id(&self.tracked.id));
                out.push(captured);
            }
            (Some(_), None) => out.push(self.change(Op::Delete, old, None, self.position)),
            (None, None) => {}
        }
    }

    fn change(&self, op: Op, old: Option<Tuple>, new: Option<Tuple>, position: Position) -> Captured<'a> {
        let (tracked, arena) = (self.tracked, self.arena);
        let converter = Converter { spelling: tracked.spelling, arena };
        let row = new.or(old).unwrap_or(Tuple { fields: &[], cells: &[] });
        let mut change = Change::empty(op, tracked.name_in(arena), position);
        let mut fill = || {
            change.key = row.key(&self.layout.key, converter)?;
            check_size(row.bytes(), self.max_bytes)?;
            change.after =
                new.map(|new| object(new.pairs().filter(|(field, _)| field.is_captured), converter)).transpose()?;
            let Some(old) = old else { return Ok(()) };
            let (sent, unsent): (Vec<_>, Vec<_>) =
                old.pairs().filter(|(field, _)| field.is_captured).partition(|(_, cell)| *cell != Cell::Unchanged);
            change.before = Some(object(sent.into_iter(), converter)?);
            if !unsent.is_empty() {
                change.old_row = OldRow::KeyOnly;
            }
            if op == Op::Delete {
                change.vanished =
                    arena.alloc_slice_fill_iter(unsent.iter().map(|(field, _)| &*arena.alloc_str(&field.name)));
            }
            Ok(())
        };
        let fault = fill().err();
        Captured { table: tracked.table.oid, xid: self.xid, change, fault, id: row.id(&tracked.id), former_id: None }
    }
}

pub(super) fn check_size(bytes: usize, max_bytes: usize) -> Result<(), String> {
    if bytes > max_bytes {
        Err(format!("the row has {bytes} bytes, and processors.max_event_bytes is {max_bytes}"))
    } else {
        Ok(())
    }
}
