use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;

use super::cache::Cache;
use super::metrics::Metrics;
use super::observe::Observer;
use super::options::Options;
use super::plan::Plans;
use super::publish::Publisher;

/// What all reconciles of one term as the leader share.
pub(super) struct Context {
    pub client: Client,
    pub options: Options,
    pub cache: Cache,
    pub publisher: Publisher,
    pub observer: Observer,
    pub metrics: Arc<Metrics>,
    /// When it began to lead.
    pub started: Timestamp,
    pub plans: Plans,
    /// By a pipeline's UID, how its release went when its namespace's deletion ended its pods.
    pub early_releases: parking_lot::Mutex<std::collections::HashMap<String, Result<(), String>>>,
}
