//! What the long-running commands need: a log, an async runtime and signals.

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub(super) struct LogArgs {
    /// The form of the log on stderr
    #[arg(long, env = "RDI_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// error, warn, info or debug. Only debug shows the values of rows
    #[arg(long, env = "RDI_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogArgs {
    pub fn as_env(&self) -> Vec<(&'static str, String)> {
        let format = if matches!(self.log_format, LogFormat::Json) { "json" } else { "text" };
        vec![("RDI_LOG_FORMAT", format.to_owned()), ("RDI_LOG_LEVEL", self.log_level.to_string().to_lowercase())]
    }

    pub fn start(&self) {
        // The Kubernetes client logs errors that it also returns, with all that the server said.
        let filter = EnvFilter::new(format!("warn,kube_client=off,rdi_operator={}", self.log_level));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
    }
}

pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Ends on SIGTERM or Ctrl-C. They are caught from the call on, and not just from the first poll.
pub(super) fn termination() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
