//! The error that stops a source or a table, and the one map from its reason to a retry policy and a remedy.

use serde::{Deserialize, Serialize};

use crate::redis::{self, ErrorKind};
use crate::spec::status::Phase;

/// Why data is not flowing. The message holds no secret and no value of a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct PipelineError {
    pub reason: Reason,
    pub message: String,
    /// A server did not answer in time, or ran out of memory, so it may take a smaller batch.
    #[serde(skip)]
    pub is_overload: bool,
}

impl PipelineError {
    pub fn new(reason: Reason, message: impl Into<String>) -> PipelineError {
        PipelineError { reason, message: message.into(), is_overload: false }
    }

    /// Says which server the error is about.
    pub fn context(self, server: &str) -> PipelineError {
        PipelineError { message: format!("{server}: {}", self.message), ..self }
    }
}

pub fn bad_setting(message: impl Into<String>) -> PipelineError {
    PipelineError::new(Reason::BadSetting, message)
}

impl From<redis::Error> for PipelineError {
    fn from(error: redis::Error) -> PipelineError {
        let reason = match error.kind {
            ErrorKind::Unreachable | ErrorKind::Timeout => Reason::Unreachable,
            ErrorKind::Auth => Reason::AuthFailed,
            ErrorKind::Refused | ErrorKind::OutOfMemory => Reason::ServerRefuses,
            ErrorKind::Conflict => Reason::Superseded,
            ErrorKind::Options => Reason::BadSetting,
        };
        PipelineError {
            reason,
            message: error.message,
            is_overload: matches!(error.kind, ErrorKind::Timeout | ErrorKind::OutOfMemory),
        }
    }
}

/// Whether trying again can help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// The cause may pass by itself.
    Transient,
    /// It passes once another resource is applied. Outside a cluster, no one will do that.
    AfterApply,
    /// Someone must change the set-up.
    AfterFix,
}

pub struct Policy {
    pub phase: Phase,
    pub retry: Retry,
    pub meaning: &'static str,
    pub remedy: &'static str,
}

macro_rules! reasons {
    ($($name:ident: $phase:ident, $retry:ident, $meaning:literal, $remedy:literal;)*) => {
        /// The `reason` of a condition, an Event or a log line.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Reason { $($name),* }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Reason::$name => stringify!($name)),* }
            }

            pub fn policy(self) -> Policy {
                match self {
                    $(Reason::$name => {
                        Policy { phase: Phase::$phase, retry: Retry::$retry, meaning: $meaning, remedy: $remedy }
                    })*
                }
            }
        }
    };
}

// The table of reasons in docs/monitoring.md is made from this one.
reasons! {
    Streaming: Streaming, Transient, "All is well.", "";
    Backfilling: Backfilling, Transient, "A table is being read.", "Wait.";
    Starting: Pending, Transient, "The processors are taking up a new configuration.", "Wait.";
    Suspended: Suspended, Transient, "`suspend` is set, or `replicas` is 0.", "Undo that.";
    InvalidSpec: Invalid, AfterFix, "This generation has an error. The last good one, if any, keeps running.",
        "Fix the field that the message names.";
    PipelineNotFound: Pending, AfterApply, "The namespace has no such pipeline.", "Apply it, or fix `spec.pipeline`.";
    PipelineInvalid: Pending, AfterFix, "The job's pipeline has never been valid.", "See the pipeline's status.";
    ConfigTooLarge: Pending, AfterFix,
        "The pipeline and its jobs outgrow a ConfigMap. No edit is applied, and the tables of new jobs wait.",
        "Split the jobs over several pipelines.";
    ApplyFailed: Pending, AfterFix, "The finalizer, the ConfigMap or the StatefulSet is refused, or a name is taken.",
        "See the message. If the name is taken, rename one of the two.";
    PodNotCreated: Pending, Transient, "A quota or an admission policy refuses the pod.",
        "Run `kubectl describe statefulset <pipeline>-processor`.";
    PodStuck: Pending, Transient, "A pod does not start its container, or does not end.",
        "Run `kubectl describe pod`. If its node is lost, delete the pod with `--force`, which is safe here.";
    Unschedulable: Pending, Transient, "No node fits the pod.", "Change `spec.pod`, or add a node.";
    ImagePullFailed: Pending, Transient, "The node cannot pull the image.",
        "Check the chart's `image`, and that the pull secret is in this namespace.";
    OutOfMemory: Pending, Transient, "A pod was killed for its memory.",
        "Raise `spec.pod.resources.limits.memory`, or lower `read_batch_size`.";
    Crashing: Pending, Transient, "A pod exited, or cannot start.",
        "The message has the cause. If it does not, see `kubectl logs --previous`, and report it.";
    ProcessorSilent: Pending, Transient, "The operator cannot reach a pod. Data may still flow.",
        "Allow port 8080 from the operator in your NetworkPolicy.";
    SecretMissing: Pending, AfterApply, "A `${NAME}` is not set.", "Add the key to a Secret that `spec.secrets` lists.";
    BadSetting: Pending, AfterFix, "A value, often from a Secret, is no valid number, address or certificate.",
        "Fix the value that the message names.";
    AuthFailed: Pending, Transient, "The password is wrong, or the user lacks a right.", "Fix the Secret or the ACL.";
    Unreachable: Pending, Transient, "A server is down or silent, or TLS fails.",
        "Check the server, the address and the certificates.";
    ServerRefuses: Pending, Transient, "A server is out of memory, read-only or loading, or a Cluster is down.",
        "The message quotes the server.";
    NoJsonCommands: Pending, AfterFix, "A job writes JSON to a server without `JSON.SET`, or merges it on one without `JSON.MERGE`.",
        "Use Redis 8 or Kvrocks, or write hashes.";
    EvictionPolicy: Pending, AfterFix, "`state` may evict streams.", "Set its `maxmemory-policy` to `noeviction`.";
    ReplicaBehind: Pending, Transient, "With `wait_enabled`, no replica confirmed a batch.",
        "Fix the replica, or raise `wait_timeout`.";
    SourceUnfit: Pending, AfterFix, "The database is not prepared.", "Run the SQL in the message.";
    CollectorFailed: Pending, Transient, "Debezium Server has stopped with an error, and is started again.",
        "The message quotes it. The log level `debug` shows its whole log.";
    TableUnfit: Parked, AfterFix, "A table cannot be followed. The others are.",
        "Run the SQL in the message, or fix the job.";
    TableNotFound: Pending, Transient, "No source has the job's table.",
        "Create it, or fix the selector or the source's `tables`.";
    ColumnMissing: Pending, Transient, "A column that the job reads was dropped, so rows that change get null.",
        "Fix the job.";
    DeadLettersFull: Parked, AfterFix, "A stream is parked at a rejected record that does not fit.",
        "Fix the job, and run `rdi dlq replay` or `purge`.";
    OwnedByAnother: Parked, AfterFix, "Another pipeline owns the stream or the slot.",
        "Narrow `streams`, change `slot.name`, or delete or `rdi release` the other pipeline.";
    RecordsRejected: Pending, Transient, "A dead-letter stream has entries, or some did not fit.",
        "Fix the job, and run `rdi dlq replay`. With `error_handling: ignore`, run `rdi dismiss`.";
    StaleKeys: Pending, Transient,
        "A table was truncated or dropped, changes were missed, or a server lost data, and the table has not been read again since.",
        "Wait for the backfill. Under `backfill: manual` or `no_data`, run `rdi backfill`. If the warning stays, run \
         `rdi verify --prune`, or `rdi dismiss` for a source with a collector.";
    Drift: Pending, Transient, "The background check has found keys that differ from the database, and has not mended them all. As an Event, it also tells of those that it has.",
        "Run `rdi verify` to see examples, and `rdi verify --prune` to mend them.";
    IndexEvicted: Pending, Transient, "The server that holds the row index or the refresh queue has evicted keys.",
        "Give the pipeline a separate `state` server with `maxmemory-policy noeviction`.";
    DataLost: Pending, Transient, "A Redis server lost data of an external source.",
        "Have Debezium take a new snapshot, and run `rdi dismiss`.";
    JobsNotReady: Pending, AfterFix, "A pipeline has invalid or parked jobs, or none that works.",
        "See `kubectl get rdijobs -o wide`.";
    Releasing: Pending, Transient, "The pipeline is being deleted.", "Wait, or set `reclaimPolicy: Retain` to skip it.";
    ReleaseFailed: Pending, Transient, "Only as an Event: a deleted pipeline's slots or keys may be left.",
        "Run `rdi release`.";
    NoJob: Pending, Transient,
        "Only in logs and metrics: no valid job takes a stream's next entry, or the stream holds no change events.",
        "Add a job, or set `unmatched: discard`.";
    AmbiguousTable: Parked, AfterFix, "Only in logs and metrics: in a folder, the patterns of two jobs match one table.",
        "Narrow one of them.";
    Superseded: Pending, Transient, "Only in logs and metrics: another processor has taken over, as while pods roll.",
        "None, unless it lasts. Then two pipelines have the same `id`.";
}

impl Reason {
    /// Whether someone must act.
    pub fn stalls(self) -> bool {
        self.policy().retry == Retry::AfterFix
    }
}
