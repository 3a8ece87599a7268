//! A connection to a server, with what is known of the server and its tables.

use std::collections::HashMap;
use std::sync::Arc;

use mysql::Row;
use parking_lot::Mutex;

use super::connection::{Connection, Refusal};
use super::server::{LogStatus, Settings};
use crate::error::{PipelineError, Reason};
use crate::secrets::Secrets;
use crate::source::database::{Database, ForeignKey, TableId, Tracked};
use crate::spec::{Capture, Snapshots};

pub struct MySql {
    pub(super) connection: Connection,
    pub(super) capture: Capture,
    pub(super) server: super::server::Server,
    /// As they were last described.
    pub(super) tables: Mutex<HashMap<TableId, Arc<super::columns::Columns>>>,
    pub(super) cascading_keys: Mutex<Vec<Arc<ForeignKey>>>,
    pub(super) charsets: super::charset::Charsets,
    pub(super) read_position: Arc<super::read_position::ReadPosition>,
}

impl MySql {
    pub fn connect(capture: &Capture, secrets: &Secrets) -> Result<MySql, PipelineError> {
        let connection = Connection::open(capture, secrets)?;
        let server = super::server::Server::read(&connection)?;
        let (tables, cascading_keys, charsets, read_position) = Default::default();
        let mut capture = capture.clone();
        capture
            .schemas
            .extend(Some(connection.login.database.clone()).filter(|name| capture.follows_login && !name.is_empty()));
        Ok(MySql { connection, capture, server, tables, cascading_keys, charsets, read_position })
    }

    pub(super) fn columns_of(&self, tracked: &Tracked) -> Result<Arc<super::columns::Columns>, PipelineError> {
        let gone = || self.error(Reason::ServerRefuses, &format!("{} is gone", tracked.table));
        self.tables.lock().get(&tracked.table.id).cloned().ok_or_else(gone)
    }

    /// The server has no lasting number for a table, so this is a hash of its name.
    pub(super) fn id_of(&self, database: &str, name: &str) -> TableId {
        let whole = format!("{database}\0{name}");
        xxhash_rust::xxh3::xxh3_64(if self.server.folds_case { whole.to_lowercase() } else { whole }.as_bytes())
    }

    pub(super) fn reads_log(&self) -> bool {
        self.capture.snapshots != Snapshots::Only
    }

    pub(super) fn settings(&self) -> Result<Settings, PipelineError> {
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image',
            'binlog_row_metadata', 'binlog_row_value_options', 'binlog_expire_logs_seconds', 'log_replica_updates',
            'log_slave_updates', 'gtid_mode', 'innodb_native_foreign_keys')";
        Ok(Settings(self.connection.rows(sql)?.into_iter().collect()))
    }

    pub(super) fn log_status(&self) -> Result<LogStatus, PipelineError> {
        let status = self.try_log_status()?.map_err(|refusal| self.connection.refused(&refusal))?;
        status.ok_or_else(|| self.connection.unexpected())
    }

    /// `None` if it keeps no binlog.
    pub(super) fn try_log_status(&self) -> Result<Result<Option<LogStatus>, Refusal>, PipelineError> {
        let is_renamed = !self.connection.is_mariadb && self.server.version >= (8, 2);
        let rows = self.connection.try_rows::<Row>(if is_renamed {
            "SHOW BINARY LOG STATUS"
        } else {
            "SHOW MASTER STATUS"
        })?;
        Ok(rows.map(|rows| {
            let text = |index| rows.first()?.get_opt::<String, _>(index)?.ok();
            let filters = [2, 3].map(|index| text(index).unwrap_or_default());
            Some(LogStatus {
                file: text(0)?,
                offset: text(1)?.parse().ok()?,
                gtids: text(4).unwrap_or_default(),
                filters,
            })
        }))
    }

    /// The name and the size of each file of the binlog, oldest first.
    pub(super) fn log_files(&self) -> Result<Vec<(String, u64)>, PipelineError> {
        let file = |row: Row| row.get_opt(0)?.ok().zip(row.get_opt(1)?.ok());
        Ok(self.connection.rows("SHOW BINARY LOGS")?.into_iter().filter_map(file).collect())
    }
}
