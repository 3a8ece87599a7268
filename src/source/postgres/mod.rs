//! Reads PostgreSQL: its tables in chunks, and its log through pgoutput.

mod attach;
mod catalog;
mod checks;
mod collected;
mod connection;
mod decoder;
mod describe;
mod dialer;
mod encoding;
mod event;
mod failure;
mod handle;
mod includes;
mod kinds;
mod later;
mod log;
mod pgoutput;
mod prefetch;
mod publication;
mod publish;
mod reader;
mod release;
mod replication;
mod slot;
mod snapshot;
mod timeline;
mod verifier;

use std::sync::Arc;

use attach::Attacher;
use catalog::Catalog;
pub use collected::{CollectedPostgres, CollectedTable, lsn_of};
use describe::Describer;
#[cfg(any(test, fuzzing))]
pub use event::fuzz;
pub use handle::Postgres;
use includes::Includes;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use publication::Publications;
pub use release::{drop_made, has_unused_slot};
pub use slot::Names;
use snapshot::Transactions;

use super::database::{
    ChunkRequest, Database, Include, KeyType, Log, LogCheckpointer, Login, Read, Relations, Retention, ServerState,
    Snapshot, Table, TableDescription, Tracked,
};
use crate::engine::Needs;
use crate::error::PipelineError;
use crate::expr::remote::Dialect;
use crate::spec::Family;

impl Postgres {
    fn tables_of(&self, listed: Vec<catalog::Listed>) -> Vec<Table> {
        listed.into_iter().map(|one| Table { id: one.oid.into(), ..self.table_named(&one.schema, &one.name) }).collect()
    }
}

impl Database for Postgres {
    fn login(&self) -> &Login {
        &self.connection.login
    }

    fn inspect(&self) -> Result<ServerState, PipelineError> {
        let Postgres { server, capture, names, .. } = self;
        let (slot, publication, may_create) =
            (self.slot()?, self.publication()?, Publications(&self.connection).may_create_publication()?);
        let faults = checks::of_server(server, capture, names, slot.as_ref(), publication.as_ref(), may_create);
        Ok(ServerState { partition: self.partition(), faults })
    }

    fn retention(&self) -> Result<Option<Retention>, PipelineError> {
        Ok(Some(Retention { slot: self.names.slot.clone(), bytes: self.slot()?.map(|slot| slot.retained_bytes) }))
    }

    fn list_tables(&self) -> Result<Vec<Table>, PipelineError> {
        Ok(self.tables_of(Catalog(&self.connection).list_tables()?))
    }

    fn list_views(&self) -> Result<Vec<Table>, PipelineError> {
        Ok(self.tables_of(Catalog(&self.connection).list_views()?))
    }

    fn table_named(&self, schema: &str, name: &str) -> Table {
        Table { id: 0, schema: schema.to_owned(), name: name.to_owned(), database: Some(self.server.database.clone()) }
    }

    fn describe(&self, needs_of: &dyn Fn(&Table) -> Vec<Needs>) -> Result<Vec<TableDescription>, PipelineError> {
        Describer(self).describe_tables(needs_of)
    }

    fn relations(&self, tracked: &Tracked) -> Result<Relations, PipelineError> {
        Catalog(&self.connection).relations(self.table_of(tracked)?.oid)
    }

    fn dialect(&self) -> Dialect {
        Dialect { family: Family::Postgres, identifier: escape_identifier, text: escape_literal }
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
        let mut known = self.catalog_version.lock();
        if let Some(version) = Catalog(&self.connection).catalog_version(&self.server)? {
            *known = version;
        }
        Ok(Some(known.clone()))
    }

    fn estimate_rows(&self, tracked: &Tracked) -> Result<u64, PipelineError> {
        self.reader(tracked)?.estimate_rows()
    }

    fn read_chunk(&self, request: &ChunkRequest) -> Read {
        self.reader(request.tracked)?.read_chunk(request, |read| Includes(self).complete(request.tracked, read))
    }

    fn read_rows(&self, tracked: &Tracked, ids: &[Vec<&str>]) -> Read {
        Includes(self).complete(tracked, self.reader(tracked)?.read_by_ids(ids))
    }

    fn snapshot(&self) -> Result<Snapshot, PipelineError> {
        Transactions(&self.connection).snapshot()
    }

    fn end_of_log(&self) -> Result<u64, PipelineError> {
        Transactions(&self.connection).end_of_log()
    }

    fn follow(self: Arc<Self>, checkpointer: &mut dyn LogCheckpointer) -> Result<Box<dyn Log>, PipelineError> {
        Attacher(&self).attach(checkpointer)?;
        Ok(Box::new(log::Wal::start(self, checkpointer.log().confirmed)?))
    }

    fn oldest_transaction(&self) -> Result<Option<String>, PipelineError> {
        Transactions(&self.connection).oldest_transaction()
    }

    fn key_type(&self, type_name: &str) -> KeyType {
        kinds::key_type(&self.connection, type_name).unwrap_or(KeyType::Other)
    }
}
