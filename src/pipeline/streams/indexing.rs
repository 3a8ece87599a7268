//! Describes the tables and rows of external sources to the row index.

use std::collections::HashMap;

use crate::engine::{Engine, JobId, Route};
use crate::error::PipelineError;
use crate::index::{Coverage, IndexedTable, TableRecord, TableStatus, join_id};
use crate::pipeline::session::Session;
use crate::record::{Arena, Change, Object, Op, Position, Table, Value, encode};
use crate::spec::Definition;

/// The tables that this session has registered, by name.
#[derive(Default)]
pub(super) struct IndexedTables(HashMap<String, IndexedTable>);

pub(super) fn name_of(table: &Table) -> String {
    serde_json::json!((table.server, table.db, table.schema, table.name)).to_string()
}

/// Reads what [`name_of`] wrote.
pub(super) fn table_of<'a>(record: &TableRecord, arena: &'a Arena) -> Option<Table<'a>> {
    let parts: [Option<String>; 4] = serde_json::from_str(&record.name).ok()?;
    let [server, db, schema, name] = parts.map(|part| part.map(|part| &*arena.alloc_str(&part)));
    Some(Table { server, db, schema, name: name? })
}

pub fn indexed_table_of(
    change: &Change,
    job: JobId,
    engine: &Engine,
    definition: &Definition,
    stream: &str,
) -> IndexedTable {
    let (columns, declared) =
        (change.key.unwrap_or_default().names(), definition.jobs.iter().find(|one| one.name == engine.name_of(job)));
    let table = IndexedTable::new(engine, job, declared, change.table.name, columns.map(str::to_owned).collect());
    let basis = table.key_columns.join("\0");
    let label: Vec<_> = [change.table.db, change.table.schema, Some(change.table.name)].into_iter().flatten().collect();
    IndexedTable { name: name_of(&change.table), label: label.join("."), stream: stream.to_owned(), ..table }
        .with_id_basis(&basis)
}

/// Returns the ID of an event's row, from its key or from those columns of `row`. `None` if it has no key.
pub fn event_id<'a>(key: Option<Object<'a>>, row: Option<Object<'a>>, arena: &'a Arena) -> Option<&'a str> {
    let text = |(name, value): (&str, Value<'a>)| {
        let value = row.and_then(|row| row.get(name)).unwrap_or(value);
        (!value.is_null() && !value.holds_unavailable()).then(|| encode::field_in(value, arena))
    };
    match key?.members() {
        [] => None,
        [only] => text(*only),
        columns => {
            Some(arena.alloc_str(&join_id(columns.iter().copied().map(text).collect::<Option<Vec<_>>>()?.into_iter())))
        }
    }
}

impl IndexedTables {
    /// Returns the name by which [`IndexedTables::get`] finds the table. `has_history` says whether the stream has been written before.
    pub fn register(
        &mut self,
        session: &mut Session,
        change: &Change,
        job: JobId,
        stream: &str,
        has_history: bool,
        epoch: u32,
    ) -> String {
        let (name, config) = (name_of(&change.table), &session.config);
        let name =
            change.key.unwrap_or_default().names().fold(format!("{epoch}{name}"), |name, column| name + "\0" + column);
        self.0.entry(name.clone()).or_insert_with(|| {
            let table = indexed_table_of(change, job, &config.engine, &config.definition, stream);
            let coverage = if has_history { Coverage::Incomplete } else { Coverage::Written };
            if table.lookup_targets.iter().any(|target| config.engine.is_written(*target)) {
                session.context.warn(
                    &table.job,
                    "rows of an external source are not written again when a key that they looked up changes"
                        .to_owned(),
                );
            }
            let mut has_older_rows = false;
            for (_, index) in session.processor.targets().filter(|(writer, _)| table.uses(writer.index)) {
                index.register(&IndexedTable { coverage, ..table.clone() }, &config.engine);
                has_older_rows |= index.record_of(&table, &config.engine).is_none_or(|record| record.has_older_rows);
            }
            // The delete of an unknown row is a sign of lost events, unless the job may have written nothing for it.
            let has_every_row = table.outputs.iter().all(|output| output.has_every_row || !output.is_indexed);
            // A collector may give the delete of a row that no snapshot has found.
            let is_strict = has_every_row && config.definition.pipeline.collector_of(stream).is_none();
            IndexedTable {
                epoch,
                coverage: if has_older_rows || is_strict { Coverage::Incomplete } else { Coverage::Written },
                ..table
            }
        });
        name
    }

    pub fn get(&self, name: &str) -> Option<&IndexedTable> {
        self.0.get(name)
    }
}

/// For an event that names no row, and that may take one from its place.
pub(super) fn warn_of_missing_key(session: &Session, change: &Change, job: JobId) {
    let (engine, table) = (&session.config.engine, change.table.name);
    let has_places = || engine.footprints_of(job, table, &[]).iter().any(|output| output.is_indexed);
    if matches!(change.op, Op::Update | Op::Delete) && has_places() {
        let message = format!("the events of {table} have no key, so a row that leaves a shared key takes it along");
        session.context.warn(engine.name_of(job), message);
    }
}

/// Brings this pod's tables in step with the jobs, also those that get no events.
pub(super) fn review(session: &mut Session) -> Result<(), PipelineError> {
    let (config, engine, arena) = (&session.config, &session.config.engine, Arena::new());
    for (writer, index) in session.processor.targets() {
        let own = index.tables().filter(|(_, record)| {
            record.source.is_empty() && config.has_stream(&record.stream) && record.status != TableStatus::Retired
        });
        for (tag, record) in own.map(|(tag, record)| (tag, record.clone())).collect::<Vec<_>>() {
            let Some(table) = table_of(&record, &arena) else { continue };
            let (route, is_deleted) =
                (engine.route(&table), engine.job_named(&record.job).is_none() && config.job(&record.job).is_none());
            // After a change of `topic.prefix`, deleting the old stream hands the table's keys to the new one.
            let has_namesake = index.tables().any(|(other, one)| other != tag && one.label == record.label);
            let is_replaced = has_namesake && !session.state.streams().exists(&record.stream)?;
            // The snapshot of a job that is back must find the rows that were deleted while it was away.
            let is_collected = config.definition.pipeline.collector_of(&record.stream).is_some();
            let is_active = record.status == TableStatus::Active || is_collected && !has_namesake && !is_deleted;
            if let (Route::To(job), true, false) = (route, is_active, is_replaced) {
                let now = described(&record, &table, job, engine, &config.definition);
                if now.uses(writer.index) && (!is_deleted || now.shape == record.shape) {
                    index.register(&now, engine);
                    continue;
                }
            }
            let is_removed = is_deleted && record.is_reclaimed && route != Route::Reserved;
            index.set_status(tag, if is_removed { TableStatus::Retired } else { TableStatus::Dormant });
        }
        index.save(writer.client())?;
    }
    Ok(())
}

pub(super) fn described(
    record: &TableRecord,
    table: &Table,
    job: JobId,
    engine: &Engine,
    definition: &Definition,
) -> IndexedTable {
    let arena = Arena::new();
    let key = Some(Object::collect(record.key_columns.iter().map(|name| (name.as_str(), Value::Null)), &arena));
    indexed_table_of(
        &Change { key, ..Change::empty(Op::Delete, *table, Position::default()) },
        job,
        engine,
        definition,
        &record.stream,
    )
}
