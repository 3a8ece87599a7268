//! Removes the rows of a truncated table, and those that a collector's snapshot has not found.

use std::sync::Arc;

use super::indexing::{described, name_of, table_of};
use crate::collector::entry::Sweep;
use crate::collector::patterns;
use crate::engine::{JobId, Outcome, Route};
use crate::error::PipelineError;
use crate::index::{
    Cause, Coverage, IndexScan, IndexedRow, IndexedTable, Record, TableRecord, TableStatus, TableTag, split_id,
};
use crate::pipeline::batch::Fencing;
use crate::pipeline::session::Session;
use crate::record::{Arena, Change, Object, OldRow, Op, Position, Table, Value};

/// A table's entries in the index of one target.
struct Entries {
    target: usize,
    tag: TableTag,
    record: TableRecord,
}

fn find(session: &Session, is_wanted: impl Fn(&TableRecord) -> bool) -> Vec<Entries> {
    let mut found = Vec::new();
    for (target, index) in session.processor.indexes() {
        let active =
            index.tables().filter(|(_, record)| record.source.is_empty() && record.status == TableStatus::Active);
        found.extend(active.filter(|(_, record)| is_wanted(record)).map(|(tag, record)| Entries {
            target,
            tag,
            record: record.clone(),
        }));
    }
    found
}

/// Returns whether the index had all rows.
pub(super) fn truncate(
    session: &mut Session,
    table: &Table,
    job: JobId,
    has_history: bool,
    fencing: &mut impl Fencing,
) -> Result<bool, PipelineError> {
    let name = name_of(table);
    let found = find(session, |record| record.name == name);
    found.iter().try_for_each(|entries| entries.remove(session, table, job, None, fencing))?;
    Ok(if found.is_empty() { !has_history } else { found.iter().all(|entries| !entries.record.has_older_rows) })
}

pub(super) fn sweep(
    session: &mut Session,
    stream: &str,
    sweep: &Sweep,
    fencing: &mut impl Fencing,
) -> Result<(), PipelineError> {
    let (found, arena) = (find(session, |record| record.stream == stream), Arena::new());
    for entries in &found {
        let table = table_of(&entries.record, &arena);
        if let Some(table) = table.filter(|table| patterns::matcher(sweep.tables)(&patterns::name_of(table)))
            && let Route::To(job) = session.config.engine.route(&table)
        {
            entries.remove(session, &table, job, Some(sweep.epoch), fencing)?;
        }
    }
    Ok(())
}

impl Entries {
    /// Gives the job each row as a delete that has only its key, but for the rows that were written in `epoch`.
    fn remove(
        &self,
        session: &mut Session,
        table: &Table,
        job: JobId,
        epoch: Option<u32>,
        fencing: &mut impl Fencing,
    ) -> Result<(), PipelineError> {
        let (config, Entries { target, tag, record }) = (Arc::clone(&session.config), self);
        let engine = &*config.engine;
        let indexed =
            IndexedTable { coverage: Coverage::Complete, ..described(record, table, job, engine, &config.definition) };
        let Some(mut scan) = session.processor.target(*target).map(|(_, index)| IndexScan::new(index, *tag)) else {
            return Ok(());
        };
        while let Some(ids) = session
            .processor
            .target(*target)
            .map_or(Ok(None), |(writer, index)| scan.next(index, writer.client(), epoch))?
        {
            let arena = Arena::new();
            let deletes: Vec<_> =
                ids.iter().map(|id| (job, delete_of(id, table, &record.key_columns, &arena))).collect();
            let mut outcomes: Vec<Outcome> = Vec::new();
            while outcomes.len() < deletes.len() {
                outcomes.extend(session.processor.transform(engine, &deletes[outcomes.len()..], &arena)?);
            }
            let row = |id| {
                Some(IndexedRow {
                    table: &indexed,
                    id,
                    old_id: None,
                    op: Op::Delete,
                    cause: &Cause::Sweep,
                    parents: &[],
                })
            };
            let mut records: Vec<_> =
                outcomes.iter_mut().zip(&ids).map(|(outcome, id)| Record { outcome, row: row(id) }).collect();
            session.write(engine, &mut records, fencing, &arena)?;
        }
        Ok(())
    }
}

/// The index has only the text of a key, so a whole number is taken for one.
fn delete_of<'a>(id: &'a str, table: &Table<'a>, columns: &'a [String], arena: &'a Arena) -> Change<'a> {
    let value = |text: &'a str| {
        text.parse().ok().filter(|number: &i64| number.to_string() == text).map_or(Value::Text(text), Value::Int)
    };
    let key = Some(Object::collect(
        columns.iter().map(String::as_str).zip(split_id(id, columns.len()).into_iter().map(value)),
        arena,
    ));
    Change { key, before: key, old_row: OldRow::KeyOnly, ..Change::empty(Op::Delete, *table, Position::default()) }
}
