//! What a server must be like to be captured, and the statement that fixes each fault.

use super::connection::identifier;
use super::dump::{DumpOpener, Start};
use super::handle::MySql;
use super::server::{LogStatus, Settings};
use crate::error::PipelineError;
use crate::source::database::{Fault, Faults};

/// Each with the value that it needs, and why.
const REQUIRED: [(&str, &str, &str); 4] = [
    ("binlog_format", "ROW", "so that the binlog has rows; sessions that are open keep their format"),
    ("binlog_row_image", "FULL", "so that each row has all its columns; sessions that are open keep their value"),
    ("binlog_row_metadata", "FULL", "so that each row comes with the columns that it had when it was written"),
    (
        "binlog_row_value_options",
        "",
        "since partial JSON updates are not read; sessions that are open keep their value",
    ),
];
const LEAST_RETENTION_SECONDS: u64 = 24 * 3600;

/// Checks the server's settings and the user's rights.
pub(super) struct ServerChecks<'a>(pub &'a MySql);

impl ServerChecks<'_> {
    pub fn check_server(&self) -> Result<Faults, PipelineError> {
        let (mut faults, is_mariadb) = (Faults::default(), self.0.connection.is_mariadb);
        if self.0.server.version < if is_mariadb { (10, 5) } else { (8, 0) } {
            faults.refuse(
                "MySQL 8.0 or MariaDB 10.5, or a later one, is needed, or else `collector: debezium`".to_owned(),
            );
            return Ok(faults);
        }
        self.check_reading(&mut faults)?;
        if !self.0.reads_log() {
            return Ok(faults);
        }
        let settings = self.0.settings()?;
        faults.errors.extend(self.check_settings(&settings)?);
        let seconds = settings.get("binlog_expire_logs_seconds").parse().unwrap_or(0);
        if (1..LEAST_RETENTION_SECONDS).contains(&seconds) {
            let message =
                format!("the binlog is kept for {seconds} s, so a pipeline that is stopped for longer misses changes");
            faults.warnings.push(self.setting_fault(message, "binlog_expire_logs_seconds", "604800"));
        }
        let status = self.0.try_log_status()?;
        if status.as_ref().is_ok_and(|status| status.as_ref().is_some_and(LogStatus::is_filtered)) {
            let message = "binlog-do-db or binlog-ignore-db is set, so a TRUNCATE or other DDL goes unnoticed if its \
                           session uses a database that is not logged";
            faults.warnings.push(Fault::new(message, None));
        }
        let lacking = match status {
            Err(refusal) if refusal.is_denial() => true,
            Err(refusal) => return Err(self.0.connection.refused(&refusal)),
            Ok(None) => false,
            Ok(Some(status)) => {
                DumpOpener(self.0).dump(&Start::At(&status.file, 4))?.is_err_and(|refusal| refusal.is_denial())
            }
        };
        if lacking {
            let rights =
                if is_mariadb { "REPLICATION SLAVE, BINLOG MONITOR" } else { "REPLICATION SLAVE, REPLICATION CLIENT" };
            let user = &self.0.server.user;
            faults.errors.push(Fault::new(
                format!("the user {user} may not read the binlog"),
                format!("GRANT {rights} ON *.* TO {user}"),
            ));
        }
        Ok(faults)
    }

    pub fn check_settings(&self, settings: &Settings) -> Result<Vec<Fault>, PipelineError> {
        let mut faults = Vec::new();
        if settings.get("log_bin") != "ON" {
            faults
                .push(Fault::new("the binlog is off; add log_bin to the server's configuration, and restart it", None));
        }
        for (name, value, why) in REQUIRED.into_iter().filter(|(name, value, _)| settings.get(name) != *value) {
            let message = format!("{name} is {}, and must be '{value}', {why}", settings.get(name));
            faults.push(self.setting_fault(message, name, &format!("'{value}'")));
        }
        if [settings.get("log_replica_updates"), settings.get("log_slave_updates")].contains(&"OFF")
            && self.is_replica()?
        {
            let message = "it is a replica that does not log what it applies; add log_slave_updates to its \
                           configuration, and restart it";
            faults.push(Fault::new(message, None));
        }
        Ok(faults)
    }

    fn is_replica(&self) -> Result<bool, PipelineError> {
        // MariaDB has a right of its own for the status of a replica.
        let sql = match self.0.connection.is_mariadb {
            true => "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0",
            false if self.0.server.version < (8, 2) => "SHOW SLAVE STATUS",
            false => "SHOW REPLICA STATUS",
        };
        Ok(self.0.connection.try_rows::<mysql::Row>(sql)?.is_ok_and(|rows| !rows.is_empty()))
    }

    fn setting_fault(&self, message: String, name: &str, value: &str) -> Fault {
        match self.0.connection.is_mariadb {
            true => Fault::new(
                format!("{message}; set it in the server's configuration too"),
                format!("SET GLOBAL {name} = {value}"),
            ),
            false => Fault::new(message, format!("SET PERSIST {name} = {value}")),
        }
    }

    /// A user does not see what it may not read, so all that the source names is tried.
    fn check_reading(&self, faults: &mut Faults) -> Result<(), PipelineError> {
        let is_denied = |sql: String| {
            Ok::<_, PipelineError>(self.0.connection.each_row(&sql, drop)?.is_err_and(|refusal| refusal.is_denial()))
        };
        for database in &self.0.capture.schemas {
            match self.0.connection.each_row(&format!("SHOW TABLES FROM {} LIKE ''", identifier(database)), drop)? {
                Err(refusal) if refusal.is_denial() => {
                    faults.errors.push(self.denial(database, &format!("{}.*", identifier(database))))
                }
                // It may not exist yet.
                Err(refusal) => faults.warnings.push(Fault::new(refusal.message, None)),
                Ok(_) => {}
            }
        }
        for name in self.0.capture.tables.keys() {
            let in_only = || {
                Some((
                    self.0.capture.schemas.first().filter(|_| self.0.capture.schemas.len() == 1)?.as_str(),
                    name.as_str(),
                ))
            };
            let Some((database, table)) = name.split_once('.').or_else(in_only) else { continue };
            let quoted = format!("{}.{}", identifier(database), identifier(table));
            // It may not exist yet, which must not stop the others.
            if is_denied(format!("SELECT 1 FROM {quoted} LIMIT 0"))? {
                faults.warnings.push(self.denial(name, &quoted));
            }
        }
        Ok(())
    }

    pub fn denial(&self, what: impl std::fmt::Display, quoted: &str) -> Fault {
        let user = &self.0.server.user;
        Fault::new(format!("the user {user} may not read {what}"), format!("GRANT SELECT ON {quoted} TO {user}"))
    }
}
