//! Reads MySQL and MariaDB: their tables in chunks, and their row-based binlog.

mod attach;
mod catalog;
mod cells;
mod charset;
mod charset_lookup;
mod checks;
mod columns;
mod connection;
mod decimal;
mod dump;
mod event;
mod foreign_keys;
mod gtid;
mod handle;
mod includes;
mod json;
mod log;
mod parents;
mod prefetch;
mod read_position;
mod reader;
mod relations;
mod server;
mod spool;
mod statement;
mod table_checks;
mod table_map;
mod times;
mod tls;
mod tuples;
mod types;
mod visibility;

use std::sync::Arc;

use attach::Attacher;
use catalog::Catalog;
use checks::ServerChecks;
pub use handle::MySql;
use includes::Includes;
#[cfg(any(test, fuzzing))]
pub use tuples::fuzz;
use visibility::VisibilityProbe;

use super::database::{
    ChunkRequest, Database, ForeignKey, Include, KeyType, Log, LogCheckpointer, Login, Read, Relations, Retention,
    ServerState, Snapshot, Table, TableDescription, Tracked,
};
use crate::engine::Needs;
use crate::error::PipelineError;
use crate::expr::remote::Dialect;
use crate::spec::Family;

impl Database for MySql {
    fn login(&self) -> &Login {
        &self.connection.login
    }

    fn inspect(&self) -> Result<ServerState, PipelineError> {
        // Any number of readers can share a binlog.
        let partition = format!("binlog:{}:{}", self.capture.pipeline, self.capture.source);
        Ok(ServerState { partition, faults: ServerChecks(self).check_server()? })
    }

    fn retention(&self) -> Result<Option<Retention>, PipelineError> {
        Ok(None)
    }

    fn list_tables(&self) -> Result<Vec<Table>, PipelineError> {
        Ok(Catalog(self).list()?.into_iter().map(|(table, _)| table).collect())
    }

    fn list_views(&self) -> Result<Vec<Table>, PipelineError> {
        Catalog(self).list_views()
    }

    fn table_named(&self, schema: &str, name: &str) -> Table {
        Table { id: self.id_of(schema, name), schema: schema.to_owned(), name: name.to_owned(), database: None }
    }

    fn describe(&self, needs_of: &dyn Fn(&Table) -> Vec<Needs>) -> Result<Vec<TableDescription>, PipelineError> {
        Catalog(self).describe_tables(needs_of)
    }

    fn relations(&self, tracked: &Tracked) -> Result<Relations, PipelineError> {
        relations::read(self, &tracked.table)
    }

    fn dialect(&self) -> Dialect {
        Dialect { family: Family::MySql, identifier: connection::identifier, text: connection::literal }
    }

    fn check_include(&self, including: &Tracked, include: &Include) -> Result<Option<String>, PipelineError> {
        Includes(self).check(including, include)
    }

    fn including_condition(
        &self,
        including: &Tracked,
        include: &Include,
        values: &[Vec<String>],
    ) -> Result<String, PipelineError> {
        Includes(self).including_condition(including, include, values)
    }

    fn catalog_version(&self) -> Result<Option<String>, PipelineError> {
        Ok(None)
    }

    fn estimate_rows(&self, tracked: &Tracked) -> Result<u64, PipelineError> {
        Catalog(self).estimate(&tracked.table)
    }

    fn read_chunk(&self, request: &ChunkRequest) -> Read {
        reader::Reader::new(self, request.tracked)?
            .read_chunk(request, |read| Includes(self).complete(request.tracked, read))
    }

    fn read_rows(&self, tracked: &Tracked, ids: &[Vec<&str>]) -> Read {
        Includes(self).complete(tracked, reader::Reader::new(self, tracked)?.read_by_ids(ids))
    }

    fn cascading_keys(&self) -> Vec<Arc<ForeignKey>> {
        self.cascading_keys.lock().clone()
    }

    fn snapshot(&self) -> Result<Snapshot, PipelineError> {
        Ok(Snapshot { visibility: VisibilityProbe(self).visibility()?, end: self.end_of_log()? })
    }

    fn end_of_log(&self) -> Result<u64, PipelineError> {
        if self.reads_log() { Ok(self.log_status()?.log_offset()) } else { Ok(0) }
    }

    fn follow(self: Arc<Self>, checkpointer: &mut dyn LogCheckpointer) -> Result<Box<dyn Log>, PipelineError> {
        let (dump, checkpoint) = Attacher(&self).attach(checkpointer)?;
        Ok(Box::new(log::Binlog::start(self, dump, checkpoint, checkpointer.log().position())?))
    }

    fn key_type(&self, type_name: &str) -> KeyType {
        types::key_type(type_name)
    }
}
