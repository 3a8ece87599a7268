//! One set of connections to a database, `state` and the targets, for as long as nothing fails.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::Worker;
use super::backfill::Backfill;
use super::inspect::Inspector;
use super::progress::{Changes, Progress};
use super::tables::{Blocked, Live};
use crate::processor::retry::Ending;
use crate::processor::tuning::Tuning;
use crate::record::{Arena, Position};
use crate::server::Trouble;
use crate::source::postgres::{Database, Fault, Log, Lsn, Names, Server, Slot};
use crate::source::streams::{Claim, Reader, Streams};
use crate::spec::Snapshots;
use crate::spec::status::Reason;
use crate::target::Target;

const READ_WAIT: Duration = Duration::from_millis(250);
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const CATALOG_INTERVAL: Duration = Duration::from_secs(3);
const KEPT_ARENA_BYTES: usize = 32 << 20;

pub(super) struct Session<'s, 'w> {
    pub worker: &'s mut Worker<'w>,
    pub tuning: Tuning,
    /// Dropped ahead of the database, whose thread it runs on. `None` under `snapshot.mode: initial_only`.
    pub log: Option<Log>,
    pub database: Database,
    pub server: Server,
    pub server_warnings: Vec<Fault>,
    pub names: Names,
    pub state: Streams,
    pub reader: Reader,
    /// The name under which the slot is owned, and its writes are fenced.
    pub partition: String,
    pub targets: Vec<Target>,
    /// For each target, the last change that it has had.
    pub applied: Vec<Option<Position>>,
    pub progress: Progress,
    saved: Progress,
    /// By OID.
    pub tables: BTreeMap<u32, Live>,
    /// From each table and each of its partitions to the table.
    pub roots: HashMap<u32, u32>,
    pub blocked: Vec<Blocked>,
    pub backfill: Backfill,
    /// When the oldest change that is waiting was committed.
    pub waiting_since: Option<u64>,
}

impl<'s, 'w> Session<'s, 'w> {
    pub fn open(worker: &'s mut Worker<'w>) -> Result<Self, Trouble> {
        let (post, capture) = (worker.post, &worker.capture);
        let tuning = Tuning::resolve(&post.engine.settings.processors, &post.options.secrets)?;
        let database = Database::connect(worker.source, capture, &post.options.secrets)?;
        let names = Names::of(&post.keys().identity, worker.source, capture);
        let found = Inspector { database: &database, capture, names: &names, engine: post.engine }.server()?;
        super::survey::report_stopped(worker, &names, found.slot.as_ref());
        if !found.faults.errors.is_empty() {
            let faults: Vec<_> = found.faults.errors.iter().map(ToString::to_string).collect();
            return Err(database.complain(Reason::SourceUnfit, &faults.join(" | ")));
        }
        let mut state = post.connect_state()?;
        let mut session = Session {
            reader: Reader::new(*worker.process.get_or_insert(state.time_in_microseconds()?)),
            partition: format!("slot:{}:{}", found.server.identifier, names.slot),
            targets: post.connect_targets(tuning.replica_wait)?,
            server: found.server,
            server_warnings: found.faults.warnings,
            backfill: Backfill::new(tuning.batch_size),
            log: None,
            applied: Vec::new(),
            progress: Progress::default(),
            saved: Progress::default(),
            tables: BTreeMap::new(),
            roots: HashMap::new(),
            blocked: Vec::new(),
            waiting_since: None,
            worker,
            tuning,
            database,
            names,
            state,
        };
        session.claim()?;
        if session.worker.capture.snapshots != Snapshots::Only {
            // Looked at again, now that no earlier reader can move it.
            let slot: Option<Slot> = session.database.slot(&session.names.slot)?;
            session.log = Some(session.attach(slot)?);
        }
        Ok(session)
    }

    /// As for a stream: `state`, then each target, then `state` again.
    fn claim(&mut self) -> Result<(), Trouble> {
        let (post, slot) = (self.worker.post, &self.names.slot);
        self.state.stay_alive(&self.reader)?;
        match self.state.claim(&self.partition, &self.partition, &self.reader)? {
            Claim::Granted => {}
            Claim::Yielded => return Err(self.superseded()),
            Claim::OwnedBy(owner) => {
                return Err(self
                    .database
                    .complain(Reason::OwnedByAnother, &format!("the slot {slot} belongs to the pipeline {owner}")));
            }
        }
        for target in &mut self.targets {
            self.applied.push(target.take_fence(&post.fence(target, &self.partition), &self.reader.token)?);
        }
        self.progress = Progress::load(&mut self.state, self.worker.source)?;
        self.saved = self.progress.clone();
        if self.state.token_of(&self.partition)?.as_ref() == Some(&self.reader.token) {
            Ok(())
        } else {
            Err(self.superseded())
        }
    }

    pub fn run(&mut self) -> Result<Ending, Trouble> {
        let post = self.worker.post;
        self.refresh()?;
        self.survey()?;
        let (mut arena, mut last_survey, mut last_refresh) = (Arena::new(), Instant::now(), Instant::now());
        let mut end_of_log: Option<Lsn> = None;
        let ending = loop {
            if arena.allocated_bytes() > KEPT_ARENA_BYTES {
                arena = Arena::new();
            }
            arena.reset();
            let wait = self.read_chunk()?.min(READ_WAIT);
            let wants_catalog = self.follow_log(wait, &arena)?;
            let has_ended_pass = self.write_chunk(&arena)?;
            post.report_flowing(&format!("reading the source {}", self.worker.source));
            if wants_catalog || last_refresh.elapsed() >= CATALOG_INTERVAL {
                self.catch_up_with_catalog(wants_catalog)?;
                last_refresh = Instant::now();
            }
            if has_ended_pass && !self.has_backfills() || last_survey.elapsed() >= SURVEY_INTERVAL {
                if post.is_outdated(&self.state, &self.targets)
                    || self.database.is_outdated(&self.worker.capture, &post.options.secrets)
                {
                    break Ending::Outdated;
                }
                self.survey()?;
                last_survey = Instant::now();
            }
            if post.options.until_idle && !self.has_backfills() && !self.awaits_transactions() {
                let end =
                    if let Some(end) = end_of_log { end } else { *end_of_log.insert(self.database.snapshot()?.lsn) };
                if self.log.as_ref().is_none_or(|log| log.has_reached(end)) {
                    break Ending::Idle(self.blocked.first().map(|blocked| blocked.why.clone()));
                }
            }
            if post.is_stopped(Duration::ZERO) {
                break Ending::Stopped;
            }
        };
        self.survey()?;
        self.state.leave(&self.reader)?;
        self.log
            .take()
            .map_or(Ok(()), |log| log.close(&self.database, &self.names, Lsn(self.progress.log.confirmed)))
            .map(|()| ending)
    }

    /// The catalog must show the transaction that the log's news comes from.
    fn catch_up_with_catalog(&mut self, is_for_the_log: bool) -> Result<(), Trouble> {
        if is_for_the_log {
            self.until_seen(|session| {
                let snapshot = session.database.snapshot()?;
                Ok(session.log.as_mut().is_none_or(|log| log.is_seen_by(&snapshot)))
            })?;
        }
        self.refresh()
    }

    pub fn inspector(&self) -> Inspector<'_> {
        Inspector {
            database: &self.database,
            capture: &self.worker.capture,
            names: &self.names,
            engine: self.worker.post.engine,
        }
    }

    /// Stores the progress, together with `changes`.
    pub fn save(&mut self, mut changes: Changes) -> Result<(), Trouble> {
        changes.record(&self.progress, &mut self.saved, &self.state.keys.progress(self.worker.source));
        if changes.commit(&mut self.state, &self.partition, &self.reader.token)? {
            Ok(())
        } else {
            Err(self.superseded())
        }
    }

    fn superseded(&self) -> Trouble {
        self.database.complain(Reason::Superseded, "another processor has taken it over")
    }
}
