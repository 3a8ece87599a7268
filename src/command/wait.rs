//! `rdi wait`: waits until what the sources have now is in Redis.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::session::{CommandSession, Source};
use crate::collector::checkpoint::CollectorCheckpoint;
use crate::collector::jobs::Jobs;
use crate::redis::Scan;
use crate::spec::Snapshots;
use crate::state::keys::Keys;

const INTERVAL: Duration = Duration::from_millis(10);

#[derive(Serialize)]
pub struct Waited {
    pub arrived: bool,
    pub seconds: f64,
    /// For each source that is behind, why.
    pub behind: BTreeMap<String, String>,
    #[serde(skip)]
    has_collector: bool,
}

/// Returns up to where all targets have had a database's log. `None` while one of its tables is not up to date.
pub fn applied_position(session: &mut CommandSession, source: &Source) -> Result<Option<u64>> {
    let read = redis::Cmd::hget(Keys::of(&session.definition.pipeline).position(&source.name), "number");
    let writers = session.processor.writers.iter_mut().filter(|writer| session.engine.uses_target(writer.index));
    let positions = writers.map(|writer| writer.client().query::<Option<u64>>(&read));
    Ok(positions.collect::<Result<Vec<_>, _>>()?.into_iter().min().flatten())
}

/// `meanwhile` is called between two looks.
pub fn wait(session: &mut CommandSession, timeout: Duration, mut meanwhile: impl FnMut()) -> Result<Waited> {
    let (started, spec, engine) = (Instant::now(), &session.definition.pipeline.spec, session.engine);
    let end_of = |source: &Source| {
        if source.capture.snapshots == Snapshots::Only { Ok(0) } else { source.database.end_of_log() }
    };
    let ends = session.sources.iter().map(end_of).collect::<Result<Vec<_>, _>>()?;
    let (mut entries, mut had_snapshots) = (last_entries(session)?, false);
    let collectors: Vec<_> =
        spec.managed_sources().map(|(name, _)| (name, Jobs::of(session.definition, engine, name))).collect();
    let has_collector = spec.sources.values().any(|source| source.collected_by().is_some());
    // A change from one source can make another's rows wait to be written again.
    let has_crossings =
        spec.sources.len() > 1 && engine.job_ids().any(|job| engine.lookup_targets(job).next().is_some());
    loop {
        let (mut behind, mut waiting) = (BTreeMap::new(), Vec::new());
        for (name, jobs) in &collectors {
            behind.extend(
                has_snapshot_due(session, name, jobs)?
                    .then(|| (name.to_string(), "its collector has yet to finish a snapshot".to_owned())),
            );
        }
        if std::mem::replace(&mut had_snapshots, !behind.is_empty()) && behind.is_empty() {
            entries = last_entries(session)?;
        }
        for (source, stream, last) in entries {
            if session.state.streams().has_entries_up_to(&stream, &last)? {
                behind.insert(source.clone(), format!("{stream} still has entries"));
                waiting.push((source, stream, last));
            }
        }
        entries = waiting;
        for (source, end) in session.sources.iter().zip(&ends) {
            behind.extend(why_behind(session, source, *end)?.map(|why| (source.name.clone(), why.to_owned())));
        }
        for source in session.sources.iter().filter(|_| has_crossings) {
            if session.state.refresh_queue(&source.name).count("")? > 0 {
                behind.entry(source.name.clone()).or_insert("rows wait to be written again".to_owned());
            }
        }
        if behind.is_empty() || started.elapsed() >= timeout {
            return Ok(Waited {
                arrived: behind.is_empty(),
                seconds: started.elapsed().as_secs_f64(),
                behind,
                has_collector,
            });
        }
        meanwhile();
        std::thread::sleep(INTERVAL);
    }
}

fn why_behind(session: &mut CommandSession, source: &Source, end: u64) -> Result<Option<&'static str>> {
    let has_requests = !session.state.source(&source.name).requests()?.is_empty();
    let position = applied_position(session, source)?.filter(|_| !has_requests);
    Ok(match position {
        Some(position) if position >= end => None,
        _ if !session.is_running(source)? => Some("no processor is reading it"),
        Some(_) => Some("its processor has not got that far"),
        None => Some("one of its tables is being read, or cannot be followed; see the jobs' statuses"),
    })
}

/// Also counts the jobs that the collector has not taken up yet.
fn has_snapshot_due(session: &mut CommandSession, source: &str, jobs: &Jobs) -> Result<bool> {
    let has_requests = !session.state.source(source).requests()?.is_empty();
    let text = session.state.collector(source).checkpoint()?;
    let mut checkpoint: CollectorCheckpoint = serde_json::from_str(text.as_deref().unwrap_or("{}"))?;
    checkpoint.update_jobs(jobs.states.clone());
    Ok(has_requests || !checkpoint.due().is_empty())
}

/// Returns each stream of the sources that has entries: its source, its name and its last ID.
fn last_entries(session: &mut CommandSession) -> Result<Vec<(String, String, String)>> {
    let mut found = Vec::new();
    for (name, _, glob) in session.definition.pipeline.stream_sources() {
        let mut scan = Scan::default();
        loop {
            for stream in session.state.streams().scan(&mut scan, &glob)? {
                found.extend(session.state.streams().last_id(&stream)?.map(|last| (name.clone(), stream, last)));
            }
            if scan == Scan::default() {
                break;
            }
        }
    }
    Ok(found)
}

impl std::fmt::Display for Waited {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.behind.iter().try_for_each(|(source, why)| writeln!(out, "{source} is behind: {why}"))?;
        let what = if self.has_collector { "its sources had read" } else { "was committed" };
        if self.arrived { writeln!(out, "Redis has all that {what} before the call") } else { Ok(()) }
    }
}
