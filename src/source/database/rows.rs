//! Makes changes of the log's tuples.

use super::{
    Captured, Cell, Converter, Field, Invalidation, LogBatch, RowVersion, Tracked, Tuple, Watch, check_size, object,
};
use crate::record::{Arena, Change, Object, OldRow, Op, Position, Table};

/// How a table's tuples are read, with the columns that they were written with.
pub struct Layout {
    fields: Vec<Field>,
    /// For each field: its place in a tuple, unless it is not sent, and whether it is part of the row's identity.
    places: Vec<(Option<usize>, bool)>,
    key: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct OldTuple<'m> {
    pub cells: Vec<Cell<'m>>,
    /// If not, only the cells of the row's identity mean anything.
    pub is_full: bool,
}

impl Layout {
    /// `sent` are a tuple's columns, each with whether it is part of the row's identity. Fields come out in the table's
    /// order, which a partition's need not be.
    pub fn new(sent: Vec<(Field, bool)>, unsent: Vec<Field>, tracked: &Tracked) -> Layout {
        // Rows that were written before a key column was renamed have it under its old name.
        let has_key = tracked.key.iter().all(|name| sent.iter().any(|(field, _)| field.name == *name));
        let identity: Vec<_> = sent.iter().filter(|(_, is_in)| *is_in).map(|(field, _)| field.name.clone()).collect();
        let key = if has_key || identity.len() != tracked.key.len() { tracked.key.clone() } else { identity };
        let sent = sent.into_iter().enumerate().map(|(place, (field, is_in))| (field, (Some(place), is_in)));
        let mut columns: Vec<_> = sent.chain(unsent.into_iter().map(|field| (field, (None, false)))).collect();
        columns.sort_by_cached_key(|(field, _)| {
            tracked.columns.iter().position(|column| column.name == field.name).unwrap_or(usize::MAX)
        });
        let (fields, places) = columns.into_iter().unzip();
        Layout { fields, places, key }
    }

    /// A cell that was not sent counts as unchanged.
    fn arrange<'t>(&self, sent: &[Cell<'t>], is_full: bool) -> Vec<Cell<'t>> {
        let cell = |&(place, is_identity): &(Option<usize>, bool)| {
            sent.get(place.filter(|_| is_full || is_identity)?).copied()
        };
        self.places.iter().map(|place| cell(place).unwrap_or(Cell::Unchanged)).collect()
    }
}

/// Returns the delete of a row of which only the ID is known. `id` has the text of each of its columns.
pub fn vanished_row<'a>(tracked: &Tracked, id: &[&str], arena: &'a Arena) -> Captured<'a> {
    let cell = |field: &Field| {
        tracked
            .id
            .iter()
            .zip(id)
            .find(|(name, _)| **name == field.name)
            .map_or(Cell::Unchanged, |(_, text)| Cell::Text(text))
    };
    let (cells, layout): (Vec<_>, _) = (
        tracked.fields.iter().map(cell).collect(),
        Layout { fields: Vec::new(), places: Vec::new(), key: tracked.key.clone() },
    );
    let row =
        Row { layout: &layout, tracked, transaction: 0, position: Position::default(), max_bytes: usize::MAX, arena };
    row.change(Op::Delete, Some(Tuple { fields: &tracked.fields, cells: &cells }), None, Position::default(), None)
}

/// One changed row in the log.
pub struct Row<'r, 'a> {
    pub layout: &'r Layout,
    pub tracked: &'r Tracked,
    pub transaction: u64,
    pub position: Position,
    pub max_bytes: usize,
    pub arena: &'a Arena,
}

impl<'a> Row<'_, 'a> {
    pub fn capture(&self, old: Option<&OldTuple>, new: Option<&[Cell]>, is_insert: bool, batch: &mut LogBatch<'a>) {
        let is_full = old.is_some_and(|old| old.is_full);
        let old = old.map(|old| self.layout.arrange(&old.cells, old.is_full));
        let mut new = new.map(|cells| self.layout.arrange(cells, true));
        for (new, old) in new.iter_mut().flatten().zip(old.iter().flatten()).filter(|(new, _)| **new == Cell::Unchanged)
        {
            *new = *old;
        }
        let [old, new] = [&old, &new].map(|cells| Some(Tuple { fields: &self.layout.fields, cells: cells.as_ref()? }));
        let differs = |columns: &[String]| old.zip(new).is_some_and(|(old, new)| old.id(columns) != new.id(columns));
        let out = &mut batch.rows;
        let last = out
            .last()
            .filter(|last| last.reader == self.tracked.reader)
            .map(|last| (last.change.table, last.change.after));
        let change = |op, old, new, position| self.change(op, old, new, position, last);
        match (old, new, &self.tracked.watch) {
            (Some(_), Some(_), Some(watch)) if watch.join.is_empty() && differs(&self.layout.key) => {
                out.push(change(Op::Delete, old, None, self.position));
                batch.invalidations.extend(self.invalidation(watch, None, new, true));
            }
            // A document needs no read to be deleted.
            (_, _, Some(watch)) if new.is_some() || !watch.join.is_empty() => {
                batch.invalidations.extend(self.invalidation(watch, old, new, is_insert))
            }
            // As from Debezium, a change of key is a delete and a create.
            (Some(_), Some(_), _) if differs(&self.layout.key) => {
                out.push(change(Op::Delete, old, None, self.position));
                out.push(change(Op::Create, None, new, self.position.next()));
            }
            (_, Some(_), _) => {
                let op = if is_insert { Op::Create } else { Op::Update };
                let mut captured = change(op, old.filter(|_| is_full), new, self.position);
                captured.old_id = old.filter(|_| differs(&self.tracked.id)).map(|old| old.id(&self.tracked.id));
                out.push(captured);
            }
            (Some(_), None, _) => out.push(change(Op::Delete, old, None, self.position)),
            (None, None, _) => {}
        }
    }

    /// Returns `None` for an update that is known to change none of the columns that matter.
    fn invalidation(
        &self,
        watch: &Watch,
        old: Option<Tuple>,
        new: Option<Tuple>,
        is_insert: bool,
    ) -> Option<Invalidation> {
        if let (Some(old), Some(new), Some(columns)) = (old, new, &watch.columns)
            && columns.iter().all(|name| old.known(name).is_some_and(|cell| new.known(name) == Some(cell)))
        {
            return None;
        }
        let version = |tuple: Tuple| RowVersion {
            id: tuple.id(&self.tracked.id),
            join: watch.join.iter().map(|name| tuple.known(name).map(Cell::id_text)).collect(),
        };
        // An update with no old row has left the row's ID as it was.
        let implied = || {
            let RowVersion { id, join } = new.filter(|_| !is_insert).map(version)?;
            Some(RowVersion { id, join: join.filter(|_| watch.join.iter().all(|name| self.tracked.id.contains(name))) })
        };
        let (old, new) = (old.map(version).or_else(implied), new.map(version));
        Some(Invalidation { reader: self.tracked.reader, position: self.position, old, new })
    }

    /// `last` is the table and the row of this reader's last change, whose names it shares.
    fn change(
        &self,
        op: Op,
        old: Option<Tuple>,
        new: Option<Tuple>,
        position: Position,
        last: Option<(Table<'a>, Option<Object<'a>>)>,
    ) -> Captured<'a> {
        let (tracked, arena) = (self.tracked, self.arena);
        let converter = Converter { value_format: tracked.value_format, arena };
        let row = new.or(old).unwrap_or(Tuple { fields: &[], cells: &[] });
        let (table, earlier) = last.unwrap_or_else(|| (tracked.name_in(arena), None));
        let mut change = Change::empty(op, table, position);
        let mut fill = || {
            change.key = row.key(&self.layout.key, converter)?;
            check_size(row.bytes(), self.max_bytes)?;
            change.after = new
                .map(|new| object(new.pairs().filter(|(field, _)| field.is_captured), earlier, converter))
                .transpose()?;
            let Some(old) = old else { return Ok(()) };
            // Bad bytes in the old row must not reject the change that fixes or deletes it.
            let is_known = |(_, cell): &(&Field, Cell)| matches!(cell, Cell::Null | Cell::Text(_));
            let (sent, unsent): (Vec<_>, Vec<_>) =
                old.pairs().filter(|(field, _)| field.is_captured).partition(is_known);
            change.before = Some(object(sent.into_iter(), change.after, converter)?);
            if !unsent.is_empty() || !tracked.includes.is_empty() {
                change.old_row = OldRow::KeyOnly;
            }
            if op == Op::Delete {
                let names =
                    unsent.iter().map(|(field, _)| &field.name).chain(tracked.includes.iter().map(|one| &one.field));
                change.vanished =
                    arena.alloc_slice_copy(&names.map(|name| &*arena.alloc_str(name)).collect::<Vec<_>>());
            }
            Ok(())
        };
        let fault = fill().err();

        let references = tracked.referring_columns.iter().map(|columns| row.id(columns)).collect();
        Captured {
            reader: tracked.reader,
            transaction: self.transaction,
            included_parents: Vec::new(),
            change,
            fault,
            id: row.id(&tracked.id),
            old_id: None,
            is_unreadable: false,
            references,
        }
    }
}
