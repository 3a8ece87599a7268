//! Drops the slots of sources that edits have removed, while the other sources run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::config::Config;
use crate::command::release::{Removal, release_removed};
use crate::secrets::Secrets;
use crate::source::postgres::Names;
use crate::spec::{ReclaimPolicy, RemovedSource};
use crate::status::{RemovalReport, Report};

/// Doubles after each failure, up to the longest.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// The server may have been taken away for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);

/// For a server on which no slot is known.
const GIVE_UP_UNKNOWN_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(super) struct RemovedSources {
    secrets: Secrets,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    config: Arc<Config>,
    /// By the source's ID. Its thread ends when its entry goes or is replaced.
    removals: BTreeMap<String, Arc<Mutex<RemovalReport>>>,
}

impl RemovedSources {
    pub fn start(config: Arc<Config>, secrets: &Secrets) -> RemovedSources {
        let shared = Arc::new(Shared { config: Arc::clone(&config), removals: BTreeMap::new() }.into());
        let removed = RemovedSources { secrets: secrets.for_release(), shared };
        removed.reconfigure(config);
        removed
    }

    /// In a cluster the operator lists them, so that they outlast a pod. Elsewhere they are found by comparing.
    pub fn reconfigure(&self, config: Arc<Config>) {
        let mut shared = self.shared.lock();
        let old = std::mem::replace(&mut shared.config, Arc::clone(&config));
        let (old, new) = (&old.definition.pipeline, &config.definition.pipeline);
        let is_deleting = new.spec.reclaim_policy != Some(ReclaimPolicy::Retain) && old.identity() == new.identity();
        let present: Vec<_> = RemovedSource::all_of(new).map(|source| source.id()).collect();
        shared.removals.retain(|id, _| is_deleting && !present.contains(id));
        let found = RemovedSource::between(old, new).into_iter().filter(|_| !new.is_from_cluster());
        for source in
            found.chain(new.removed_sources().to_vec()).filter(|source| is_deleting && config.share.has(&source.name))
        {
            if let std::collections::btree_map::Entry::Vacant(entry) = shared.removals.entry(source.id()) {
                let (report, this) = (Arc::clone(entry.insert(Arc::default())), self.clone());
                std::thread::spawn(move || this.keep_trying(&source, &report));
            }
        }
    }

    pub fn add_to(&self, report: &mut Report) {
        report.removed_sources =
            self.shared.lock().removals.iter().map(|(id, one)| (id.clone(), one.lock().clone())).collect();
    }

    fn keep_trying(&self, source: &RemovedSource, report: &Arc<Mutex<RemovalReport>>) {
        let (started, mut interval, mut had_no_slot) = (Instant::now(), FIRST_INTERVAL, false);
        while !report.lock().has_ended {
            // Also first, since the source's worker needs a moment to let go of the slot.
            std::thread::sleep(interval);
            interval = (2 * interval).min(LONGEST_INTERVAL);
            let config = {
                let shared = self.shared.lock();
                let is_wanted = shared.removals.get(&source.id()).is_some_and(|known| Arc::ptr_eq(known, report));
                if !is_wanted {
                    return;
                }
                Arc::clone(&shared.config)
            };
            let pipeline = &config.definition.pipeline;
            // Slots that are made later are not this source's.
            let removal = release_removed(pipeline, source, &self.secrets)
                .or_else(|error| if had_no_slot { Ok(Removal::NoSlotKnown) } else { Err(error) });
            had_no_slot = matches!(removal, Ok(Removal::NoSlotKnown));
            let has_ended = match &removal {
                Ok(Removal::Dropped(_)) => true,
                Ok(Removal::NoSlotKnown) => started.elapsed() > GIVE_UP_UNKNOWN_AFTER,
                Err(_) => started.elapsed() > GIVE_UP_AFTER,
            };
            let warning = removal.err().map(|error| {
                let slot = Names::of(&source.capture(pipeline)).slot;
                format!("the replication slot {slot}, which an edit has left unused, makes its database keep WAL and cannot be dropped: {error}")
            });
            if let Some(warning) = warning.as_ref().filter(|_| warning != report.lock().warning) {
                tracing::warn!("{warning}");
            }
            *report.lock() = RemovalReport { has_ended, warning };
        }
    }
}
