//! A table that a job selects, or includes, with how its columns fit that use. No I/O.

use std::sync::Arc;

use serde_json::json;

use super::columns::{self, ColumnView, MissingColumn, RenameHistory};
use super::saved::{CapturedColumn, TableDefinition};
use crate::engine::{Engine, JobId, Needs};
use crate::record::{Arena, same_but_for_case};
use crate::source::database::{Captured, Chunk, Fault, Faults, ForeignKey, TableDescription, Tracked};
use crate::spec::{Capture, PipelineSpec};

pub struct Selected {
    pub tracked: Tracked,
    pub job: JobId,
    pub needs: Needs,
    pub view: ColumnView,
    pub faults: Faults,
    pub missing: Vec<MissingColumn>,
    /// Why the job's includes do not fit the tables.
    pub include_errors: Vec<String>,
}

impl Selected {
    /// Applies the renames of the table's columns, and finds those that the job misses.
    pub fn new(description: TableDescription, job: JobId, history: &RenameHistory, capture: &Capture) -> Selected {
        let TableDescription { mut tracked, needs, faults } = description;
        tracked.follow_renames(columns::renames(history, &tracked, &needs, capture), capture);
        let view = ColumnView::new(&tracked, &needs);
        let missing = columns::missing(&tracked, &view, &needs, capture);
        Selected { tracked, job, needs, view, faults, missing, include_errors: Vec::new() }
    }

    /// Returns a chunk's rows as the job sees them.
    pub fn rows_of<'a>(&self, chunk: &Chunk, engine: &Engine, arena: &'a Arena) -> Vec<Captured<'a>> {
        let rows = chunk.capture(&self.tracked, engine.settings.max_event_bytes(), arena);
        if self.view.is_plain() { rows } else { rows.into_iter().map(|row| self.view.show(row, arena)).collect() }
    }

    /// `foreign_keys` are those of its source that cascade unlogged.
    pub fn definition(
        &self,
        engine: &Engine,
        pipeline: &PipelineSpec,
        foreign_keys: &[Arc<ForeignKey>],
    ) -> TableDefinition {
        let (Selected { tracked, view, .. }, job) = (self, self.job);
        let captured =
            tracked.columns.iter().filter(|column| tracked.captured().any(|field| field.name == column.name));
        let columns = captured.filter_map(|column| {
            let name = view.name_of(&column.name, tracked)?.to_owned();
            Some(CapturedColumn { number: column.number, name, type_name: column.type_name.clone() })
        });
        let targets = pipeline.targets.values().enumerate().filter(|(index, _)| engine.writes_to(job, *index));
        let addresses: Vec<_> = targets
            .filter_map(|(_, target)| target.connection.as_ref())
            .map(|one| json!([one.host_and_port(), one.database()]))
            .collect();
        let mut settings =
            json!({"spelling": tracked.value_format, "snapshot_sql": tracked.snapshot_sql, "targets": addresses});
        let conversions = tracked.conversions();
        if !conversions.is_empty() {
            settings["conversions"] = conversions.into();
        }
        if engine.merges_for_children(job, &tracked.table.name, &view.key(tracked)) {
            settings["has_children"] = true.into();
        }
        // Its documents come from queries, and one may have been run just after a rename.
        if !tracked.includes.is_empty() {
            settings["columns"] = tracked.fields.iter().map(|field| field.name.as_str()).collect();
        }
        let parents: Vec<_> =
            foreign_keys.iter().filter(|key| key.child == tracked.table.id).map(|key| key.id()).collect();
        if !parents.is_empty() {
            settings["parents"] = parents.into();
        }
        let (job, shape) = (engine.name_of(job).to_owned(), engine.shape_of(job).clone());
        TableDefinition { job, shape, columns: columns.collect(), key: view.key(tracked), settings }
    }

    /// Returns what keeps its rows from being read, whatever its columns are.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.faults.errors.iter().map(Fault::to_string).chain(self.include_errors.iter().cloned())
    }

    /// Why its rows cannot be compared, or written again.
    pub fn obstacle(&self) -> Option<String> {
        self.errors().next().or_else(|| Some(self.missing.first()?.message.clone()))
    }

    /// Returns the table's name for a column that the job names, whether or not it is captured.
    pub fn column_named(&self, given: &str) -> Option<&str> {
        let columns = || self.tracked.columns.iter().map(|column| column.name.as_str());
        let is_shown_as = |name: &str, is_same: fn(&str, &str) -> bool| {
            self.view.name_of(name, &self.tracked).is_some_and(|shown| is_same(shown, given))
        };
        let exact = columns().find(|name| is_shown_as(name, |a, b| a == b));
        exact.or_else(|| columns().find(|name| is_shown_as(name, same_but_for_case)))
    }

    /// Returns whether the job keeps some captured column, or a part of one, out of Redis.
    pub fn withholds_columns(&self) -> bool {
        let (needs, shown) = (&self.needs, self.view.captured(&self.tracked));
        !needs.passes_row || needs.removed.iter().chain(&needs.replaced).any(|read| read.is_among(&shown))
    }
}
