//! A connection for SQL, with a time limit on every wait.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow, SimpleQueryStream};

use super::dialer::Dialer;
use super::failure::Failure;
use crate::error::{PipelineError, Reason};
use crate::redis::SILENCE_TIMEOUT;
use crate::secrets::Secrets;
use crate::source::database::{Kind, Login};
use crate::spec::Capture;

/// Values come as text, so both connections fix all that decides how values are formatted. With row security off, a policy
/// fails a query instead of hiding rows that the log would show.
pub(super) const SESSION: &str = "-c DateStyle=ISO -c TimeZone=UTC -c IntervalStyle=iso_8601 -c extra_float_digits=3 \
                                  -c bytea_output=hex -c standard_conforming_strings=on -c row_security=off";

/// The server gives up first, so that no query outlives our wait for it. We never queue behind a lock for long, since
/// the application would queue behind us.
const LIMITS: &str = "-c statement_timeout=60s -c lock_timeout=2s -c jit=off";
pub(super) const SLOW_QUERY_TIMEOUT: Duration = Duration::from_secs(65);

pub(super) struct Connection {
    client: Client,
    pub(super) login: Login,
    pub(super) dialer: Dialer,
    /// By a type's OID and modifier, as far as they have been looked up.
    pub(super) kinds: Mutex<HashMap<(u32, i32), Kind>>,
    /// The decimal places of `money` in the database's own locale.
    pub(super) money_places: u8,
    /// The furthest place in the log whose effects have been read, from a table or from the log.
    pub(super) read_horizon: Arc<AtomicU64>,
    /// Its thread keeps the log's connection alive while we wait for Redis.
    pub(super) runtime: Runtime,
}

impl Connection {
    pub fn open(capture: &Capture, secrets: &Secrets) -> Result<Connection, PipelineError> {
        Connection::to(Login::resolve(capture, secrets)?)
    }

    pub fn to(login: Login) -> Result<Connection, PipelineError> {
        let dialer = Dialer::new(&login).map_err(|error| login.unusable(error))?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| login.unusable(error))?;
        let connect = dialer.connect(async |stream| {
            let mut config = tokio_postgres::Config::new();
            config.user(&login.user).password(&login.password).dbname(&login.database).application_name("rdi");
            config.options(format!("{SESSION} {LIMITS}")).ssl_mode(tokio_postgres::config::SslMode::Disable);
            let (client, connection) = config.connect_raw(stream, NoTls).await?;
            let major = connection
                .parameter("server_version")
                .and_then(|version| version.split(['.', ' ', 'b', 'r', 'd']).next()?.parse().ok());
            tokio::spawn(connection);
            // First, so that the timeout cuts no query. Older servers would refuse it as an option.
            if major >= Some(17_u32) {
                client.batch_execute("SET transaction_timeout = 0").await?;
            }
            if major >= Some(14) {
                client.batch_execute("SET idle_session_timeout = 0").await?;
            }
            Ok(client)
        });
        let client =
            within(&runtime, SILENCE_TIMEOUT, connect).map_err(|failure| failure.into_error().context(&login.label))?;
        let connection = Connection {
            client,
            login,
            dialer,
            kinds: Mutex::default(),
            read_horizon: Arc::default(),
            money_places: 0,
            runtime,
        };
        let money_places = connection.ask("SELECT scale(0::money::numeric)::text", &[])?;
        connection.execute("SET lc_monetary = 'C'", SILENCE_TIMEOUT).map_err(|failure| connection.error_of(failure))?;
        Ok(Connection { money_places, ..connection })
    }

    /// Runs a query whose one value is JSON text.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<T, PipelineError> {
        let query = async {
            Ok(self
                .client
                .query_opt(sql, parameters)
                .await?
                .map(|row| row.try_get::<_, Option<String>>(0))
                .transpose()?)
        };
        let text = within(&self.runtime, SILENCE_TIMEOUT, query).map_err(|failure| self.error_of(failure))?.flatten();
        let unexpected = |error| self.error(Reason::ServerRefuses, &format!("it gave an unexpected reply: {error}"));
        serde_json::from_str(text.as_deref().unwrap_or("null")).map_err(unexpected)
    }

    pub(super) fn execute(&self, sql: &str, timeout: Duration) -> Result<(), Failure> {
        within(&self.runtime, timeout, async { Ok(self.client.batch_execute(sql).await?) })
    }

    /// The names of the columns that a query gives.
    pub(super) fn describe(&self, sql: &str) -> Result<Vec<String>, Failure> {
        let statement = within(&self.runtime, SILENCE_TIMEOUT, async { Ok(self.client.prepare(sql).await?) })?;
        Ok(statement.columns().iter().map(|column| column.name().to_owned()).collect())
    }

    /// Runs statements as one transaction, and hands over each row as text, which is how the log has it too.
    pub(super) fn each_row(&self, sql: &str, take: impl FnMut(SimpleQueryRow)) -> Result<(), Failure> {
        within(&self.runtime, SLOW_QUERY_TIMEOUT, async {
            for_each_row(self.client.simple_query_raw(sql).await?, take).await
        })
    }

    /// The same for many rows. `take` runs on the connection's thread, which spares a switch of threads every few rows.
    pub(super) fn fold_rows<T: Send + 'static>(
        &self,
        sql: &str,
        mut taken: T,
        mut take: impl FnMut(&mut T, SimpleQueryRow) + Send + 'static,
    ) -> Result<T, Failure> {
        within(&self.runtime, SLOW_QUERY_TIMEOUT, async {
            let messages = self.client.simple_query_raw(sql).await?;
            let task =
                tokio::spawn(async move { for_each_row(messages, |row| take(&mut taken, row)).await.map(|()| taken) });
            task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
        })
    }

    pub(super) fn error_of(&self, failure: Failure) -> PipelineError {
        failure.into_error().context(&self.login.label)
    }

    pub fn error(&self, reason: Reason, message: &str) -> PipelineError {
        PipelineError::new(reason, message).context(&self.login.label)
    }
}

async fn for_each_row(messages: SimpleQueryStream, mut take: impl FnMut(SimpleQueryRow)) -> Result<(), Failure> {
    let mut messages = pin!(messages);
    while let Some(message) = messages.try_next().await? {
        if let SimpleQueryMessage::Row(row) = message {
            take(row);
        }
    }
    Ok(())
}

pub(super) fn within<T>(
    runtime: &Runtime,
    timeout: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let silent = |_| Failure::Broken(PipelineError::new(Reason::Unreachable, "it does not answer"));
    runtime.block_on(async { tokio::time::timeout(timeout, work).await.map_err(silent)? })
}
