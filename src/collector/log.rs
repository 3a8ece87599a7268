//! What matters in Debezium Server's log, whose lines are JSON. No I/O.

use serde_json::Value;

use crate::error::{PipelineError, Reason};
use crate::wording::clipped;

const MAX_CAUSE_BYTES: usize = 600;
/// How the connectors say that the log no longer has the saved offset, or that the schema history does not fit it.
const GAP_SIGNS: &[&str] = &[
    "offset is no longer available",
    "history topic is missing",
    "None of the log files contain",
    "do not contain the offset scn",
    "ChangeStreamHistoryLost",
    "resume point may no longer be in the oplog",
    "Could not find first log file",
    "purged binary logs",
    "whose schema isn't known to this connector",
];
/// Warnings after which Debezium would send nulls for unchanged columns, or no changes at all.
const UNFIT_SIGNS: &[&str] = &[
    "not configured with supplemental logging",
    "No table has enabled CDC",
    "database; SQL Server Agent is not running",
];
const LOGIN_SIGNS: &[&str] = &[
    "password authentication failed",
    "Access denied for user",
    "Login failed for user",
    "ORA-01017",
    "Exception authenticating",
];

#[derive(Default)]
pub struct LogSummary {
    /// The first error, with its causes.
    error: Option<String>,
    /// That of the line with which the connector ends.
    final_error: Option<String>,
    /// That is neither JSON nor a frame of a stack trace.
    last_line: String,
    pub has_gap: bool,
    /// Why the database must be prepared before the connector may go on.
    pub unfit: Option<String>,
    pub completed_snapshots: usize,
}

impl LogSummary {
    /// Returns the line as text for people.
    pub fn take(&mut self, line: &str) -> String {
        let Ok(record @ Value::Object(_)) = serde_json::from_str(line) else {
            if !line.starts_with(char::is_whitespace) && !line.is_empty() {
                line.clone_into(&mut self.last_line);
            }
            return line.to_owned();
        };
        let message = record["message"].as_str().unwrap_or_default();
        let causes = std::iter::successors(record.get("exception"), |error| error["causedBy"].get("exception"));
        let mut causes: Vec<_> = causes.filter_map(|error| error["message"].as_str()).collect();
        causes.dedup_by(|inner, outer| outer.contains(*inner));
        // The outer ones tell only where it was noticed, and may quote a row.
        let cause = causes[causes.len().saturating_sub(2)..].join(": ");
        let text = format!("{message} {}", causes.join(": "));
        self.has_gap |= record["level"] != "INFO" && GAP_SIGNS.iter().any(|sign| text.contains(sign));
        self.unfit = self
            .unfit
            .take()
            .or_else(|| UNFIT_SIGNS.iter().any(|sign| message.contains(sign)).then(|| message.to_owned()));
        self.completed_snapshots +=
            usize::from(message.starts_with("Snapshot ended with SnapshotResult [status=COMPLETED"));
        if record["level"] == "ERROR" && !message.starts_with("Failed to properly convert") {
            let slot = if message.starts_with("Connector completed") { &mut self.final_error } else { &mut self.error };
            slot.get_or_insert(if cause.is_empty() { message.to_owned() } else { cause });
        }
        text
    }

    /// For when the process has ended.
    pub fn failure(&self, status: &str, secrets: &[String]) -> PipelineError {
        // A login that fails is logged with its cause, and then reported without it.
        let cause = match (&self.final_error, &self.error) {
            (Some(last), Some(first)) if last.contains("Unable to connect") && !last.contains(first) => {
                Some(format!("{last}: {first}"))
            }
            (last, first) => last.clone().or(first.clone()),
        };
        let cause = cause.unwrap_or_else(|| format!("it ended with {status} {}", self.last_line));
        let reason = if LOGIN_SIGNS.iter().any(|sign| cause.contains(sign)) {
            Reason::AuthFailed
        } else {
            Reason::CollectorFailed
        };
        PipelineError::new(reason, clipped(without_secrets(&cause, secrets).trim(), MAX_CAUSE_BYTES))
    }
}

pub fn without_secrets(text: &str, secrets: &[String]) -> String {
    static LOGIN: std::sync::LazyLock<regex::Regex> =
        std::sync::LazyLock::new(|| regex::Regex::new(r"://[^/\s]*@").expect("a valid pattern"));
    secrets.iter().fold(LOGIN.replace_all(text, "://***@").into_owned(), |text, secret| text.replace(secret, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_of_incomplete_rows_counts() {
        let mut summary = LogSummary::default();
        summary.take(
            r#"{"level": "WARN", "message": "Database table 'HR.EMP' not configured with supplemental logging"}"#,
        );
        summary.take("later");
        assert!(summary.unfit.is_some_and(|why| why.contains("HR.EMP")));
    }
}
