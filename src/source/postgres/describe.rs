//! Decides how each selected table is read, and finds what stands in the way.

use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::{Catalog, Table};
use super::checks::Check;
use super::failure::Failure;
use super::handle::Postgres;
use super::kinds::Types;
use super::publication::Publication;
use crate::engine::Needs;
use crate::error::PipelineError;
use crate::source::database::{
    self, AttachedPartition, Column, Database, Faults, TableDescription, Tracked, ValueVersion,
};
use crate::spec::{Publishing, Snapshots};

/// Describes the selected tables.
pub(super) struct Describer<'a>(pub &'a Postgres);

impl Describer<'_> {
    pub fn describe_tables(
        &self,
        needs_of: &dyn Fn(&database::Table) -> Vec<Needs>,
    ) -> Result<Vec<TableDescription>, PipelineError> {
        let selected = self.0.list_tables()?.into_iter().filter(|table| !needs_of(table).is_empty());
        let (oids, publication): (Vec<_>, _) = (selected.map(|table| table.id as u32).collect(), self.0.publication()?);
        let (mut described, mut tables) = (Vec::new(), HashMap::new());
        for table in Catalog(&self.0.connection).tables(&oids)? {
            let mut tracked = self.track(&table)?;
            tracked.continuity = publication.iter().flat_map(|publication| publication.continuity(&table)).collect();
            let files = table.leaves.iter().flat_map(|leaf| leaf.file).map(u64::from).sum();
            tracked.value_version =
                ValueVersion { files, columns: table.column_versions, type_parts: table.type_parts.clone() };
            for needs in needs_of(&tracked.table) {
                let faults = self.check(&table, &tracked, &needs, publication.as_ref())?;
                described.push(TableDescription { tracked: tracked.clone(), needs, faults });
            }
            tables.insert(tracked.table.id, Arc::new(table));
        }
        *self.0.tables.lock() = tables;
        Ok(described)
    }

    /// Whether tables may be added to the publication, once it is there.
    pub fn may_alter(&self, publication: Option<&Publication>) -> bool {
        self.0.capture.publishing == Publishing::Managed && publication.is_none_or(|publication| publication.is_owned)
    }

    fn track(&self, table: &Table) -> Result<Tracked, PipelineError> {
        let identity = table.leaves.first().map(|leaf| leaf.identity.clone()).filter(|identity| !identity.is_empty());
        let (id, mut columns) = (identity.unwrap_or_else(|| table.unique_key.clone()), Vec::new());
        for column in &table.columns {
            let type_name = format!("{}({})", column.type_oid, column.type_modifier);
            let kind = Types(&self.0.connection).kind_of(column.type_oid, column.type_modifier)?;
            // With nothing to find its row by, a generated column could not be read for a change.
            let kind = Some(kind).filter(|_| !column.is_generated || !id.is_empty());
            columns.push(Column { number: column.number, name: column.name.clone(), type_name, kind });
        }
        let type_of = |name: &String| {
            table.columns.iter().find(|column| column.name == *name).map(|column| (column.number, column.type_oid))
        };
        let cursor_basis = match table.unique_key.as_slice() {
            [] => format!("{:?}", table.leaves.iter().map(|leaf| leaf.file).collect::<Vec<_>>()),
            key => format!("{:?}", key.iter().filter_map(type_of).collect::<Vec<_>>()),
        };
        let partitions = table
            .leaves
            .iter()
            .filter(|_| table.is_partitioned)
            .map(|leaf| AttachedPartition { oid: leaf.oid, attach_xid: leaf.attachment });
        let name = database::Table { id: table.oid.into(), ..self.0.table_named(&table.schema, &table.name) };
        let tracked = Tracked::new(name, columns, table.unique_key.clone(), id, &self.0.capture);
        let has_generated_columns = tracked.fields.iter().any(|field| table.is_generated(&field.name));
        Ok(Tracked {
            is_key_deferrable: table.is_key_deferrable,
            has_generated_columns,
            cursor_basis,
            partitions: partitions.collect(),
            ..tracked
        })
    }

    fn check(
        &self,
        table: &Table,
        tracked: &Tracked,
        needs: &Needs,
        publication: Option<&Publication>,
    ) -> Result<Faults, PipelineError> {
        let mut faults = Faults::default();
        let mut check = Check {
            table,
            tracked,
            server: &self.0.server,
            has_streams: !needs.streams.is_empty(),
            faults: &mut faults,
        };
        check.reading(self.0.capture.snapshots == Snapshots::Only);
        match tracked.given_origin().map(|origin| self.0.connection.describe(&format!("SELECT * FROM {origin}"))) {
            Some(Ok(given)) => check.faults.check_snapshot_sql(tracked, Ok(given)),
            Some(Err(failure)) if failure.is_lock_timeout() => {}
            Some(Err(Failure::Refused { message, .. })) => check.faults.check_snapshot_sql(tracked, Err(message)),
            Some(Err(broken)) => return Err(self.0.connection.error_of(broken)),
            None => {}
        }
        check.faults.check_key(tracked, needs);
        if self.0.capture.snapshots != Snapshots::Only {
            check.identity();
            if check.is_safe_to_publish() {
                check.publishing(publication, &self.0.names, self.may_alter(publication));
            }
        }
        Ok(faults)
    }
}
