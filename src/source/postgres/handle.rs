//! A connection to a database, with what is known of its server and its tables.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::catalog::Catalog;
use super::connection::Connection;
use super::publication::Publications;
use super::reader::Reader;
use super::slot::{Names, Slots};
use crate::error::{PipelineError, Reason};
use crate::secrets::Secrets;
use crate::source::database::{Database, TableId, Tracked};
use crate::spec::Capture;

pub struct Postgres {
    pub(super) connection: Connection,
    pub(super) capture: Capture,
    pub(super) names: Names,
    pub(super) server: super::catalog::Server,
    pub(super) encoding: super::encoding::Encoding,
    /// As they were last described.
    pub(super) tables: Mutex<HashMap<TableId, Arc<super::catalog::Table>>>,
    /// As it was last read.
    pub(super) catalog_version: Mutex<String>,
}

impl Postgres {
    pub fn connect(capture: &Capture, secrets: &Secrets) -> Result<Postgres, PipelineError> {
        let connection = Connection::open(capture, secrets)?;
        let (server, names) = (Catalog(&connection).server()?, Names::resolve(capture, secrets)?);
        Ok(Postgres {
            encoding: super::encoding::Encoding::new(&server.encoding),
            connection,
            capture: capture.clone(),
            names,
            server,
            tables: Mutex::default(),
            catalog_version: Mutex::default(),
        })
    }

    /// The name under which its slot is owned.
    pub(super) fn partition(&self) -> String {
        format!("slot:{}:{}", self.server.identifier, self.names.slot)
    }

    pub(super) fn table_of(&self, tracked: &Tracked) -> Result<Arc<super::catalog::Table>, PipelineError> {
        let gone = || self.error(Reason::ServerRefuses, &format!("{} is gone", tracked.table));
        self.tables.lock().get(&tracked.table.id).cloned().ok_or_else(gone)
    }

    pub(super) fn reader<'r>(&'r self, tracked: &'r Tracked) -> Result<Reader<'r>, PipelineError> {
        Ok(Reader { connection: &self.connection, encoding: &self.encoding, table: self.table_of(tracked)?, tracked })
    }

    pub(super) fn slot(&self) -> Result<Option<super::slot::Slot>, PipelineError> {
        let is_usable = self.server.version >= 140_000 && !self.server.is_standby;
        if is_usable { Slots(&self.connection).slot(&self.names.slot) } else { Ok(None) }
    }

    pub(super) fn publication(&self) -> Result<Option<super::publication::Publication>, PipelineError> {
        Publications(&self.connection).publication(&self.names.publication, &self.server)
    }
}
