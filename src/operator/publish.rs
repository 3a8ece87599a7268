//! Writes statuses when they change, and Events when conditions do.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::build::FIELD_MANAGER;
use super::cache::resource;
use super::custom::Custom;
use crate::error::Reason;
use crate::spec::status::{Condition, JobStatus, Phase, PipelineStatus, Summary};
use crate::spec::{API_VERSION, JOB_KIND, Json, PIPELINE_KIND};
use crate::wording::clipped;

/// Figures alone are written no more often than this.
const FIGURES_INTERVAL: Duration = Duration::from_secs(10);
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

pub(super) trait Status: Serialize + DeserializeOwned + Default + Clone + PartialEq {
    const KIND: &'static str;

    fn summary(&self) -> &Summary;

    /// Without what changes all the time while data flows.
    fn without_figures(&self) -> Self;

    /// Describes drift that is new since `previous`.
    fn new_drift(&self, _previous: &Self) -> Option<String> {
        None
    }
}

impl Status for PipelineStatus {
    const KIND: &'static str = PIPELINE_KIND;

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn without_figures(&self) -> Self {
        let mut status = self.clone();
        (status.summary.lag, status.summary.display_phase) = Default::default();
        status.sources.iter_mut().for_each(|source| source.retained_wal = None);
        status.parked_streams.iter_mut().for_each(|stream| stream.backlog = None);
        status
    }
}

impl Status for JobStatus {
    const KIND: &'static str = JOB_KIND;

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn without_figures(&self) -> Self {
        let summary = Summary { lag: None, display_phase: String::new(), ..self.summary.clone() };
        JobStatus { summary, written: None, filtered: None, rejected: None, queued_rows: None, ..self.clone() }
    }

    fn new_drift(&self, previous: &Self) -> Option<String> {
        let pass = self.verify.as_ref().filter(|pass| pass.drift_found > 0 && self.verify != previous.verify)?;
        let (found, mended) = (pass.drift_found, pass.drift_mended);
        Some(format!(
            "of the keys and members that the background check compared, {found} differed, and it mended {mended}"
        ))
    }
}

pub(super) struct Publisher {
    client: Client,
    recorder: Recorder,
    /// By UID: statuses written within the last [`FIGURES_INTERVAL`], which the cache may not have yet.
    recent: Mutex<HashMap<String, (Instant, String)>>,
}

impl Publisher {
    pub fn new(client: Client) -> Publisher {
        Publisher { recorder: Recorder::new(client.clone(), FIELD_MANAGER.into()), client, recent: Mutex::default() }
    }

    pub fn forget_old(&self) {
        self.recent.lock().retain(|_, (written, _)| written.elapsed() < FIGURES_INTERVAL);
    }

    pub fn previous<S: Status>(&self, object: &Custom) -> S {
        match self.recent_of(object) {
            Some(text) => serde_json::from_str(&text).unwrap_or_default(),
            None => S::deserialize(&object.data["status"]).unwrap_or_default(),
        }
    }

    fn recent_of(&self, object: &Custom) -> Option<String> {
        let recent = self.recent.lock();
        let (written, text) = recent.get(object.metadata.uid.as_ref()?)?;
        (written.elapsed() < FIGURES_INTERVAL).then(|| text.clone())
    }

    pub async fn publish<S: Status>(&self, object: &Custom, status: &S) -> Result<(), kube::Error> {
        let previous: S = self.previous(object);
        if *status == previous
            || self.recent_of(object).is_some() && status.without_figures() == previous.without_figures()
        {
            return Ok(());
        }
        let api = Api::<Custom>::namespaced_with(
            self.client.clone(),
            &object.namespace().unwrap_or_default(),
            &resource(S::KIND),
        );
        let body: Json =
            json!({"apiVersion": API_VERSION, "kind": S::KIND, "metadata": {"uid": object.uid()}, "status": status});
        match api
            .patch_status(&object.name_any(), &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&body))
            .await
        {
            // It is gone, or another of its name has taken its place.
            Err(kube::Error::Api(refusal)) if refusal.is_not_found() || refusal.is_conflict() => return Ok(()),
            result => result?,
        };
        self.recent.lock().insert(object.uid().unwrap_or_default(), (Instant::now(), body["status"].to_string()));
        for (kind, condition) in news(previous.summary(), status.summary(), S::KIND) {
            self.announce(object, S::KIND, kind, &condition.reason, &condition.message).await;
        }
        if let Some(message) = status.new_drift(&previous) {
            self.announce(object, S::KIND, EventType::Warning, Reason::Drift.name(), &message).await;
        }
        Ok(())
    }

    /// The pipeline's namespace may be going too, so the operator's own gets the Event as well.
    pub async fn warn_of_leftovers(&self, pipeline: &Custom, message: &str) {
        let (reason, namespace) = (Reason::ReleaseFailed.name(), pipeline.namespace().unwrap_or_default());
        tracing::warn!(kind = PIPELINE_KIND, namespace, name = pipeline.name_any(), reason, "{message}");
        self.record(pipeline, PIPELINE_KIND, EventType::Warning, reason, message).await;
        if namespace != self.client.default_namespace() {
            let mut at_home = pipeline.clone();
            at_home.metadata.namespace = Some(self.client.default_namespace().to_owned());
            self.record(
                &at_home,
                PIPELINE_KIND,
                EventType::Warning,
                reason,
                &format!("in the namespace {namespace}, {message}"),
            )
            .await;
        }
    }

    async fn announce(&self, object: &Custom, kind: &str, type_: EventType, reason: &str, message: &str) {
        tracing::info!(kind, namespace = object.namespace(), name = object.name_any(), reason, "{message}");
        self.record(object, kind, type_, reason, message).await;
    }

    /// An Event is a courtesy, so one that cannot be written is only logged.
    async fn record(&self, object: &Custom, kind: &str, type_: EventType, reason: &str, message: &str) {
        let (name, namespace) = (object.name_any(), object.namespace());
        let note = Some(clipped(message, MAX_NOTE_BYTES).to_owned());
        // The recorder folds Events of one reason and action into a series, which keeps the first one's note.
        let action = format!("Reconcile{}", uuid::Uuid::new_v4().as_fields().0);
        let event = Event { type_, reason: reason.to_owned(), note, action, secondary: None };
        if let Err(error) = self.recorder.publish(&event, &object.object_ref(&resource(kind))).await {
            tracing::debug!(kind, namespace, name, "cannot write an Event: {error}");
        }
    }
}

/// The conditions that are worth an Event. What befalls a whole pipeline is not repeated for each of its jobs.
fn news<'s>(old: &Summary, new: &'s Summary, kind: &str) -> Vec<(EventType, &'s Condition)> {
    let changed = |name| {
        let is_same = |old: &Condition, new: &Condition| {
            (&old.status, &old.reason, &old.message) == (&new.status, &new.reason, &new.message)
        };
        new.condition(name).filter(|new| !old.condition(name).is_some_and(|old| is_same(old, new)))
    };
    let ready = changed("Ready").filter(|ready| match new.phase {
        Phase::Invalid | Phase::Parked => true,
        _ => kind == PIPELINE_KIND && ready.reason != Reason::Starting.name(),
    });
    let is_routine = [Reason::Streaming, Reason::Backfilling, Reason::Suspended, Reason::Releasing]
        .iter()
        .any(|one| one.name() == new.reason());
    let type_ = if is_routine { EventType::Normal } else { EventType::Warning };
    let degraded = changed("Degraded").filter(|degraded| degraded.status == "True");
    ready
        .map(|ready| (type_, ready))
        .into_iter()
        .chain(degraded.map(|degraded| (EventType::Warning, degraded)))
        .collect()
}
