//! A connection for SQL, with a time limit on every wait.

use std::time::Duration;

use mysql::prelude::{FromRow, Queryable};
use mysql::{Conn, DriverError, Error, OptsBuilder, Row};
use parking_lot::Mutex;

use super::tls::Tls;
use crate::error::{PipelineError, Reason};
use crate::redis::SILENCE_TIMEOUT;
use crate::secrets::Secrets;
use crate::source::database::{Login, TlsMode};
use crate::spec::Capture;

/// The server gives a query up first, so that none outlives our wait for it.
const QUERY_SECONDS: u64 = 25;
const MAX_PACKET_BYTES: usize = 1 << 30;
/// Values come as text, so this fixes all that decides how values are formatted, and which rows a query gives.
const SESSION: &str = "SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, sql_auto_is_null = 0, sql_big_selects \
                       = 1,
        sql_select_limit = 18446744073709551615, max_sort_length = 8192, sort_buffer_size = 8388608,
        lock_wait_timeout = 1, wait_timeout = 86400";

pub(super) struct Connection {
    connection: Mutex<Conn>,
    pub login: Login,
    tls: Tls,
    pub is_mariadb: bool,
}

/// The server refused a statement, and the connection is still good.
pub(super) struct Refusal {
    pub code: u16,
    pub message: String,
    pub is_about_value: bool,
}

impl Refusal {
    pub fn is_denial(&self) -> bool {
        matches!(self.code, 1044 | 1045 | 1142 | 1143 | 1227)
    }

    /// The table is locked, or has just been altered or dropped.
    pub fn is_busy(&self) -> bool {
        matches!(self.code, 1205 | 1412 | 1146 | 1049)
    }
}

impl Connection {
    pub fn open(capture: &Capture, secrets: &Secrets) -> Result<Connection, PipelineError> {
        let login = Login::resolve(capture, secrets)?;
        let tls = Tls::new(&login).map_err(|error| login.unusable(error))?;
        let prepare = |mut connection: Conn| {
            let is_mariadb = connection.query_first("SELECT VERSION() LIKE '%MariaDB%'")?.unwrap_or(false);
            let limit = if is_mariadb { "max_statement_time =" } else { "max_execution_time = 1000 *" };
            for statement in format!("{SESSION}, {limit} {QUERY_SECONDS}").split(';') {
                connection.query_drop(statement)?;
            }
            Ok((connection, is_mariadb))
        };
        let opened = dial(&login, &tls, Duration::from_secs(QUERY_SECONDS + 5)).and_then(prepare);
        let (connection, is_mariadb) = opened.map_err(|error| error_of(error).context(&login.label))?;
        Ok(Connection { connection: connection.into(), login, tls, is_mariadb })
    }

    /// For the log.
    pub fn another(&self) -> Result<Conn, PipelineError> {
        dial(&self.login, &self.tls, SILENCE_TIMEOUT).map_err(|error| self.error(error))
    }

    pub fn rows<T: FromRow>(&self, sql: &str) -> Result<Vec<T>, PipelineError> {
        self.try_rows(sql)?.map_err(|refusal| self.refused(&refusal))
    }

    pub fn first<T: FromRow>(&self, sql: &str) -> Result<T, PipelineError> {
        self.rows(sql)?.into_iter().next().ok_or_else(|| self.unexpected())
    }

    pub fn try_rows<T: FromRow>(&self, sql: &str) -> Result<Result<Vec<T>, Refusal>, PipelineError> {
        let mut rows = Vec::new();
        let read = self.each_row(sql, |row| rows.push(T::from_row_opt(row).ok()))?;
        let rows = rows.into_iter().collect::<Option<_>>().ok_or_else(|| self.unexpected())?;
        Ok(read.map(|_| rows))
    }

    /// Gives the names of the columns.
    pub fn each_row(
        &self,
        sql: &str,
        mut take: impl FnMut(Row),
    ) -> Result<Result<Vec<String>, Refusal>, PipelineError> {
        let mut connection = self.connection.lock();
        let read = connection.query_iter(sql).and_then(|mut rows| {
            let names = rows.columns().as_ref().iter().map(|column| column.name_str().into_owned()).collect();
            rows.try_for_each(|row| row.map(&mut take)).map(|()| names)
        });
        self.sort(read)
    }

    /// Tells a refusal from a connection that is lost.
    pub fn sort<T>(&self, result: mysql::Result<T>) -> Result<Result<T, Refusal>, PipelineError> {
        match result {
            Err(Error::MySqlError(refusal)) if !is_farewell(refusal.code) => {
                // Errors of these classes quote the values that they are about.
                let quotes_values = refusal.state.starts_with("22") || matches!(refusal.code, 1366 | 1525 | 3854);
                let plain = format!("a value cannot be read (error {})", refusal.code);
                Ok(Err(Refusal {
                    code: refusal.code,
                    is_about_value: quotes_values,
                    message: if quotes_values { plain } else { refusal.message },
                }))
            }
            result => result.map(Ok).map_err(|error| self.error(error)),
        }
    }

    pub fn error(&self, error: Error) -> PipelineError {
        error_of(error).context(&self.login.label)
    }

    pub fn refused(&self, refusal: &Refusal) -> PipelineError {
        PipelineError::new(Reason::ServerRefuses, format!("it refuses: {}", refusal.message)).context(&self.login.label)
    }

    pub fn unexpected(&self) -> PipelineError {
        PipelineError::new(Reason::ServerRefuses, "it gave an unexpected reply").context(&self.login.label)
    }
}

fn dial(login: &Login, tls: &Tls, patience: Duration) -> mysql::Result<Conn> {
    let plain = OptsBuilder::new()
        .ip_or_hostname(Some(&login.host))
        .tcp_port(login.port)
        .user(Some(&login.user))
        .pass(Some(&login.password))
        .prefer_socket(false)
        // Cloud logins send a token as it is, so only a server that has been verified may ask for that.
        .enable_cleartext_plugin(matches!(login.mode, TlsMode::VerifyCa | TlsMode::VerifyFull))
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        .tcp_connect_timeout(Some(SILENCE_TIMEOUT))
        .read_timeout(Some(patience))
        .write_timeout(Some(SILENCE_TIMEOUT));
    match tls.connect(plain.clone()) {
        Err(Error::DriverError(DriverError::TlsNotSupported))
            if matches!(login.mode, TlsMode::Allow | TlsMode::Prefer) =>
        {
            Conn::new(plain)
        }
        connected => connected,
    }
}

/// The server is shutting down, or has been told to end the connection.
fn is_farewell(code: u16) -> bool {
    matches!(code, 1053 | 1317 | 1927 | 3169 | 4031)
}

pub(super) fn error_of(error: Error) -> PipelineError {
    let unreachable = |cause: &dyn std::fmt::Display| {
        PipelineError::new(Reason::Unreachable, format!("it cannot be reached: {cause}"))
    };
    match error {
        // The server's own words name the user, which may come from a Secret.
        Error::MySqlError(refusal) if matches!(refusal.code, 1045 | 1698) => PipelineError::new(
            Reason::AuthFailed,
            "the user name or the password is wrong, or the user needs TLS or a client certificate",
        ),
        Error::MySqlError(refusal) if is_farewell(refusal.code) => unreachable(&refusal.message),
        Error::MySqlError(refusal) => {
            PipelineError::new(Reason::ServerRefuses, format!("it refuses: {}", refusal.message))
        }
        Error::IoError(error) | Error::CodecError(mysql_common::proto::codec::error::PacketCodecError::Io(error)) => {
            crate::redis::Error::from(error).into()
        }
        Error::DriverError(DriverError::UnknownAuthPlugin(name)) => unsupported_login(&name),
        Error::DriverError(DriverError::CleartextPluginDisabled) => PipelineError::new(
            Reason::SourceUnfit,
            "the user logs in with mysql_clear_password, which needs database.ssl.mode verify_ca or verify_identity",
        ),
        Error::DriverError(DriverError::OldMysqlPasswordDisabled) => unsupported_login("mysql_old_password"),
        Error::DriverError(error) => unreachable(&error),
        Error::TlsError(error) => unreachable(&error),
        _ => PipelineError::new(Reason::ServerRefuses, "it gave an unexpected reply"),
    }
}

fn unsupported_login(method: &str) -> PipelineError {
    let supported = "caching_sha2_password or mysql_native_password, or on MariaDB ed25519 or parsec";
    let message = format!("the user logs in with {method}, which is not supported; change it to {supported}");
    PipelineError::new(Reason::SourceUnfit, message)
}

pub(super) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// In hex, so that no text can end it, whatever the server's modes are.
pub(super) fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}

pub(super) fn quoted(table: &crate::source::database::Table) -> String {
    format!("{}.{}", identifier(&table.schema), identifier(&table.name))
}
