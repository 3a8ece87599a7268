//! One run of Debezium Server, as a child process.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::log::{LogSummary, without_secrets};
use super::news::mongo_pipeline;
use super::relay::Relay;
use super::settings::{Selection, Settings};
use crate::error::{PipelineError, Reason};
use crate::spec::DatabaseType;

/// A line on stdin asks the server to stop. The end of stdin kills it, so it cannot outlive a processor that is killed.
const LAUNCHER: &str = r#"./run.sh </dev/null 2>&1 & server=$!
{ read -r _ && kill -TERM $server && read -r _; kill -KILL $server; } <&0 >/dev/null 2>&1 & watcher=$!
wait $server; status=$?; kill $watcher 2>/dev/null; wait; exit $status"#;
const JAVA_OPTIONS: &str = "-Xmx512m -XX:+UseSerialGC -XX:+ExitOnOutOfMemoryError -XX:-UsePerfData";

/// The stream's name under which the relay is told of a snapshot's progress.
pub const NOTIFICATIONS: &str = "__notifications";

/// Dropping it kills the process.
pub struct Server {
    child: Child,
    pub relay: Relay,
    pub log: Arc<Mutex<LogSummary>>,
    log_reader: Option<JoinHandle<()>>,
    secrets: Vec<String>,
    /// Only its owner can read it.
    _folder: TempDir,
}

impl Server {
    /// `home` has Debezium Server's `run.sh`.
    pub fn start(home: &Path, settings: &Settings, selection: &Selection, snapshot_mode: &str) -> io::Result<Server> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let (folder, relay) = (tempfile::Builder::new().permissions(private).tempdir()?, Relay::listen()?);
        let mut properties = settings.for_tables(selection, snapshot_mode, folder.path())?;
        properties
            .sink("address", relay.address)
            .sink("password", &relay.password)
            // The relay answers only once `state` has room.
            .sink("socket.timeout.ms", i32::MAX)
            .sink("skip.heartbeat.messages", false)
            // The processor starts it again, and reports why.
            .source("errors.max.retries", 0)
            .set("quarkus.http.host-enabled", false)
            .set("quarkus.banner.enabled", false)
            .set("quarkus.log.console.json.enabled", true);
        // Only here, since a notification would replace the stored offset with an empty one.
        if snapshot_mode == "initial_only" {
            properties.source("schema.history.internal.store.only.captured.tables.ddl", true);
            properties
                .source("notification.enabled.channels", "sink")
                .source("notification.sink.topic.name", NOTIFICATIONS);
        }
        if settings.kind == DatabaseType::MongoDB && settings.property("cursor.pipeline").is_none() {
            properties
                .source("cursor.pipeline", mongo_pipeline(&selection.tables))
                .source("cursor.pipeline.order", "user_first");
        }
        let file = folder.path().join("application.properties");
        std::fs::write(&file, properties.to_string())?;
        let java_options =
            format!("{JAVA_OPTIONS} -Djava.io.tmpdir={} {}", folder.path().display(), settings.java_options);
        let mut command = Command::new("bash");
        command
            .args(["-c", LAUNCHER])
            .current_dir(home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command.env("QUARKUS_CONFIG_LOCATIONS", &file).env("JAVA_OPTS", java_options).env("OTEL_ENABLED", "false");
        // The server fails to start if it finds a kubeconfig.
        command.env("KUBECONFIG", folder.path().join("none"));
        // So that Ctrl-C reaches only the processor, which stops it in order.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let (mut child, log) = (command.spawn()?, Arc::<Mutex<LogSummary>>::default());
        let (output, summary, secrets) = (child.stdout.take(), Arc::clone(&log), settings.secrets.clone());
        let log_reader = std::thread::spawn(move || {
            for line in output.into_iter().flat_map(|output| BufReader::new(output).split(b'\n').map_while(Result::ok))
            {
                let text = summary.lock().take(&String::from_utf8_lossy(&line));
                // Its lines may show the values of rows.
                tracing::debug!("Debezium: {}", without_secrets(&text, &secrets));
            }
        });
        Ok(Server {
            child,
            relay,
            log,
            log_reader: Some(log_reader),
            secrets: settings.secrets.clone(),
            _folder: folder,
        })
    }

    /// It saves its offsets before it ends.
    pub fn ask_to_stop(&mut self) {
        let _ = self.child.stdin.as_mut().map(|stdin| stdin.write_all(b"\n"));
    }

    /// Returns why it has ended, or must not go on.
    pub fn failure(&mut self) -> Option<PipelineError> {
        if let Some(why) = &self.log.lock().unfit {
            return Some(PipelineError::new(Reason::SourceUnfit, why));
        }
        let status = self.child.try_wait().ok()??;
        self.log_reader.take().map(JoinHandle::join);
        Some(self.log.lock().failure(&status.to_string(), &self.secrets))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes stdin first.
        let _ = self.child.wait();
    }
}
