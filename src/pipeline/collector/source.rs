//! Decides when a collector follows the log, and when it takes a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::postgres::{self, PostgresTables};
use super::report;
use super::run::{Run, Snapshot};
use super::store::Store;
use crate::collector::checkpoint::{CollectorCheckpoint, is_resumable};
use crate::collector::entry::Sweep;
use crate::collector::jobs::Jobs;
use crate::collector::patterns::{self, Patterns};
use crate::collector::settings::{Selection, Settings};
use crate::error::{PipelineError, Reason};
use crate::pipeline::config::Config;
use crate::pipeline::context::WorkerContext;
use crate::pipeline::session::Session;
use crate::pipeline::worker::{ChangeSource, Connector, Polled};
use crate::source::postgres::{CollectedPostgres, lsn_of};
use crate::spec::{DatabaseType, Snapshots};
use crate::state::{BackfillRequest, CollectorWrites};
use crate::status::SourceReport;
use crate::tables::checkpoint::Checkpoint;

const CATALOG_INTERVAL: Duration = Duration::from_secs(3);
/// After a snapshot has failed, the log is followed for this long, and for twice as long after the next failure.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// A collector that follows the log writes its offset every second.
const SILENCE_WARNING: Duration = Duration::from_secs(120);
const STOP_POLL: Duration = Duration::from_millis(20);

pub struct CollectorConnector {
    source: String,
    worker_start: Option<u64>,
    last_serial: u64,
}

struct CollectorSource<'s> {
    /// First, so that the process ends before all else.
    run: Option<Run>,
    store: Store<'s>,
    settings: Settings,
    jobs: Jobs,
    follows_log: bool,
    /// What the offsets are offsets in, once there are any.
    origin: String,
    postgres: Option<(CollectedPostgres, PostgresTables, Instant)>,
    /// Whether a process has got as far as writing.
    is_alive: bool,
    may_take_snapshot: bool,
    failed_snapshot: Option<(PipelineError, Instant, Duration)>,
    /// The last snapshot's sweep entries that are still in their streams.
    sweeps: Vec<(String, String)>,
    /// Until those are gone: its jobs, each with whether it was their first.
    swept_jobs: Vec<(String, bool)>,
}

impl CollectorConnector {
    pub fn new(source: String) -> CollectorConnector {
        CollectorConnector { source, worker_start: None, last_serial: 0 }
    }
}

impl Connector for CollectorConnector {
    fn open<'s>(
        &'s mut self,
        context: &'s WorkerContext,
        config: Arc<Config>,
    ) -> Result<Box<dyn ChangeSource + 's>, PipelineError> {
        let (source, pipeline, secrets) = (self.source.as_str(), &config.definition.pipeline, &context.options.secrets);
        let mut session = Session::open(context, Arc::clone(&config), &mut self.worker_start)?;
        let fed = session.state.owners().known_streams(&(pipeline.collected_prefix(source) + "*"))?;
        context.status.lock().saved_jobs = fed.into_iter().map(|(_, job)| job).collect();
        let (settings, snapshots) =
            (Settings::resolve(pipeline, source, secrets)?, Snapshots::of(&pipeline.spec.sources[source]));
        let capture = pipeline.capture_of(source).filter(|_| settings.kind == DatabaseType::PostgreSQL);
        let database = capture.map(|capture| CollectedPostgres::connect(&capture, secrets)).transpose()?;
        let partition = database.as_ref().map_or_else(|| session.keys.collector(source), CollectedPostgres::partition);
        let is_first_session = self.last_serial == 0;
        let mut collector = CollectorSource {
            run: None,
            store: Store::take_over(session, source, &partition, &mut self.last_serial)?,
            origin: settings.origin.clone(),
            settings,
            jobs: Jobs::of(&config.definition, &config.engine, source),
            follows_log: snapshots != Snapshots::Only,
            postgres: database.map(|database| (database, PostgresTables::default(), Instant::now())),
            is_alive: false,
            may_take_snapshot: false,
            failed_snapshot: None,
            sweeps: Vec::new(),
            swept_jobs: Vec::new(),
        };
        collector.store.checkpoint.update_jobs(collector.jobs.states.clone());
        if is_first_session && snapshots == Snapshots::AtEachStart {
            collector.store.checkpoint.note_gap();
        }
        if collector.follows_log {
            collector.check_offsets()?;
        }
        collector.refresh_tables()?;
        collector.heartbeat()?;
        Ok(Box::new(collector))
    }
}

impl ChangeSource for CollectorSource<'_> {
    fn poll(&mut self, wait: Duration) -> Result<Polled, PipelineError> {
        let has_loaded = self.check_run()?;
        let Some(run) = &mut self.run else {
            if !self.start()? {
                self.store.session.context.is_interrupted(wait);
                self.is_alive = true;
            }
            return Ok(if has_loaded {
                Polled::Loaded
            } else if self.is_alive {
                Polled::Flowing
            } else {
                Polled::Claiming
            });
        };
        run.serve(&mut self.store, &self.settings, wait)?;
        self.is_alive |= run.last_heard.is_some();
        if run.is_held() {
            let message =
                format!("it is out of memory, so the changes of {} wait in the database's log", self.store.source);
            self.store.session.context.report_error(&self.store.session.state.error(Reason::ServerRefuses, &message));
        }
        Ok(if self.is_alive && !run.is_held() { Polled::Flowing } else { Polled::Claiming })
    }

    fn heartbeat(&mut self) -> Result<(), PipelineError> {
        let (source, mut transaction) = (self.store.source, self.store.transaction());
        self.store.session.state.owners().stay_alive(&self.store.session.id)?;
        if self.postgres.as_ref().is_some_and(|(.., last)| last.elapsed() >= CATALOG_INTERVAL) {
            self.refresh_tables()?;
        }
        for request in self.store.session.state.source(source).requests()? {
            self.edit(|checkpoint| match &request {
                BackfillRequest::Read(table) | BackfillRequest::Release(table) => {
                    _ = checkpoint.due_tables.insert(table.clone())
                }
                BackfillRequest::Job(job) if !job.is_empty() => {
                    checkpoint.jobs.get_mut(job).into_iter().for_each(|job| job.is_due = true)
                }
                _ => _ = checkpoint.note_gap(),
            });
            request.acknowledge(source, &mut transaction);
        }
        if self.store.checkpoint.origin.is_empty() && self.has_offsets()? {
            self.store.checkpoint.origin.clone_from(&self.origin);
        }
        self.store.commit(transaction)?;
        // With no offset from before the snapshot, the changes made during it would be missed.
        self.may_take_snapshot = (!self.follows_log || !self.store.checkpoint.origin.is_empty())
            && !self.store.checkpoint.due().is_empty()
            && self.has_read_past_ddl()?
            && self.failed_snapshot.as_ref().is_none_or(|(_, at, delay)| at.elapsed() >= *delay)
            && self.postgres.as_ref().map_or(Ok(true), |(database, ..)| database.is_settled())?;
        self.report()
    }

    fn reconfigure(&mut self, config: Arc<Config>) -> Result<(), PipelineError> {
        self.jobs = Jobs::of(&config.definition, &config.engine, self.store.source);
        self.store.session.config = config;
        let states = self.jobs.states.clone();
        self.edit(|checkpoint| checkpoint.update_jobs(states.clone()));
        self.refresh_tables()
    }

    fn is_outdated(&mut self) -> bool {
        let session = &mut self.store.session;
        let settings =
            Settings::resolve(&session.config.definition.pipeline, self.store.source, &session.context.options.secrets);
        // A token may change more often than a snapshot could end.
        let is_reading = self.run.as_ref().is_some_and(|run| run.snapshot.is_some() && run.last_heard.is_some());
        !is_reading && (session.is_outdated() || settings.is_ok_and(|settings| settings != self.settings))
    }

    fn is_drained(&mut self) -> Result<bool, PipelineError> {
        Ok(false)
    }

    fn unfinished(&self) -> Option<PipelineError> {
        None
    }

    fn close(mut self: Box<Self>) -> Result<(), PipelineError> {
        if let Some(mut run) = self.run.take().filter(|run| run.snapshot.is_none() && run.last_heard.is_some()) {
            run.ask_to_stop();
            while !run.has_stopped() && !run.is_held() {
                run.serve(&mut self.store, &self.settings, STOP_POLL)?;
            }
        }
        self.store.session.state.owners().leave(&self.store.session.id)
    }
}

impl CollectorSource<'_> {
    fn has_offsets(&mut self) -> Result<bool, PipelineError> {
        let offsets = self.store.session.state.collector(self.store.source).offsets()?;
        Ok(offsets.iter().filter(|(_, offset)| is_resumable(offset)).count() >= self.settings.partitions)
    }

    fn has_read_past_ddl(&mut self) -> Result<bool, PipelineError> {
        let offsets = self.store.session.state.collector(self.store.source).offsets()?;
        Ok(!self.follows_log
            || offsets.iter().all(|(_, offset)| lsn_of(offset) >= self.store.checkpoint.snapshot_after))
    }

    /// Finds out whether the log can be read on, and else prepares a new start.
    fn check_offsets(&mut self) -> Result<(), PipelineError> {
        let (source, mut gap) = (self.store.source, None);
        if let Some((database, ..)) = &mut self.postgres {
            self.origin = format!("{} {}", self.settings.origin, database.prepare_publication()?);
            let offsets = self.store.session.state.collector(source).offsets()?;
            gap = offsets.first().map_or(Ok(None), |(_, offset)| database.gap(offset))?;
        }
        let cause = match () {
            () if self.store.has_gone_back() => "the state server has lost writes",
            () if self.store.checkpoint.origin != self.origin => "the saved offsets are those of another log",
            () if !self.has_offsets()? => "the saved offsets are gone",
            () if let Some(cause) = gap => cause,
            () => return Ok(()),
        };
        self.store.forget_offsets(cause)?;
        let Some((database, ..)) = &self.postgres else { return Ok(()) };
        database.restart_slot(Checkpoint::load(&mut self.store.session.state, source)?.log, |log| {
            let mut transaction = self.store.transaction();
            transaction.set_checkpoint_field(source, "log", &serde_json::json!(log).to_string());
            self.store.commit(transaction).map(drop)
        })
    }

    fn refresh_tables(&mut self) -> Result<(), PipelineError> {
        let Some((database, tables, last)) = &mut self.postgres else { return Ok(()) };
        if self.follows_log && database.origin()?.is_none_or(|origin| !self.origin.ends_with(&origin)) {
            return Err(PipelineError::new(
                Reason::ServerRefuses,
                format!("the publication of {} has been changed or dropped", self.store.source),
            ));
        }
        let waiting = std::mem::take(&mut self.store.checkpoint.due_tables);
        (*tables, *last) =
            (postgres::refresh(database, &mut self.store, &self.settings, self.follows_log)?, Instant::now());
        let fresh = std::mem::replace(&mut self.store.checkpoint.due_tables, waiting);
        self.may_take_snapshot &= fresh.is_empty();
        self.edit(|checkpoint| checkpoint.due_tables.extend(fresh.iter().cloned()));
        Ok(())
    }

    /// What a change makes due is not covered by the snapshot that is under way, even if it was due before.
    fn edit(&mut self, change: impl Fn(&mut CollectorCheckpoint)) {
        if let Some(snapshot) = self.run.as_mut().and_then(|run| run.snapshot.as_mut()) {
            let mut afterwards = self.store.checkpoint.clone();
            afterwards.note_done(&snapshot.covers);
            change(&mut afterwards);
            snapshot.covers.remove(&afterwards.due());
        }
        change(&mut self.store.checkpoint);
    }

    /// What the process that follows the log should capture.
    fn selection(&self) -> Selection {
        match &self.postgres {
            Some((_, tables, _)) => tables.selection.clone(),
            None => Selection { tables: self.settings.limits.clone() + &self.jobs.pattern(), ..Selection::default() },
        }
    }

    /// Returns whether there was anything to start.
    fn start(&mut self) -> Result<bool, PipelineError> {
        let (mut selection, mut snapshot) = (self.selection(), None);
        if std::mem::take(&mut self.may_take_snapshot) {
            let (taken, patterns) = (Snapshot::new(&mut self.store)?, Patterns(self.settings.kind));
            let due = self.jobs.pattern_of(&taken.covers, patterns);
            let left_out = self
                .postgres
                .iter()
                .map(|(_, tables, _)| tables.left_out(patterns))
                .chain([self.settings.partly_read.clone()]);
            let swept = format!("(?!{}$){}{due}", patterns::any_of(left_out), self.settings.limits);
            selection.tables = format!("(?={}$){due}", selection.tables);
            tracing::info!(source = self.store.source, "taking a snapshot");
            snapshot = Some(Snapshot { swept, ..taken });
        } else if !self.follows_log {
            return Ok(false);
        }
        self.run = Some(Run::start(&self.store, &self.settings, selection, snapshot)?);
        Ok(true)
    }

    /// Ends the run, if that is due. Returns whether a snapshot is complete.
    fn check_run(&mut self) -> Result<bool, PipelineError> {
        let Some(mut run) = self.run.take() else { return Ok(false) };
        let failure = if run.is_stopping() { None } else { run.server.failure() };
        let failure = failure.map(|error| error.context(&format!("the collector of {}", self.store.source)));
        let (has_gap, logged) = {
            let log = run.server.log.lock();
            (log.has_gap, log.completed_snapshots)
        };
        match (&run.snapshot, failure) {
            (Some(snapshot), _) if snapshot.progress.completed.min(logged) >= self.settings.partitions => {
                return self.finish(snapshot).map(|()| true);
            }
            (Some(_), Some(error)) if self.is_alive && self.follows_log && error.reason != Reason::AuthFailed => {
                tracing::warn!("a snapshot has failed: {error}");
                let delay =
                    self.failed_snapshot.as_ref().map_or(FIRST_RETRY, |(.., delay)| (2 * *delay).min(LONGEST_RETRY));
                (self.failed_snapshot, self.may_take_snapshot) = (Some((error, Instant::now(), delay)), false);
            }
            (None, _) if has_gap => {
                self.store.forget_offsets("the database's log no longer has the saved offset")?;
                return Err(PipelineError::new(
                    Reason::CollectorFailed,
                    format!("the log of {} has a gap, so its tables are read again", self.store.source),
                ));
            }
            // What Oracle has logged so far lacks columns, and must not follow a snapshot.
            (None, Some(error))
                if error.reason == Reason::SourceUnfit && self.settings.kind == DatabaseType::Oracle =>
            {
                return self.store.forget_offsets("the log lacks columns").and(Err(error));
            }
            (_, Some(error)) => return Err(error),
            (Some(_), None) => self.run = Some(run),
            (None, None) => {
                if self.may_take_snapshot || run.selection != self.selection() {
                    run.ask_to_stop();
                }
                self.run = (!run.has_stopped()).then_some(run);
            }
        }
        Ok(false)
    }

    /// Has the rows removed that the snapshot did not find, also of tables that gave it none.
    fn finish(&mut self, snapshot: &Snapshot) -> Result<(), PipelineError> {
        let (glob, mut transaction) = (self.store.glob(), self.store.transaction());
        let Store { session, source, prefix, checkpoint, .. } = &mut self.store;
        let mut streams: BTreeSet<_> =
            session.state.owners().known_streams(&glob)?.into_iter().map(|(stream, _)| stream).collect();
        // Where `state` has been lost, only the row indexes still know a table that is empty.
        streams.extend(session.indexed_streams()?.into_iter().filter(|stream| stream.starts_with(&*prefix)));
        let mut writes = CollectorWrites { transaction: &mut transaction, source };
        for stream in &streams {
            writes.announce(&glob, stream);
            writes.append(stream, Sweep { epoch: snapshot.epoch, tables: &snapshot.swept }.fields());
        }
        let is_first = |job: &String| checkpoint.jobs.get(job).is_some_and(|job| !job.is_loaded);
        self.swept_jobs = snapshot.covers.jobs.iter().map(|job| (job.clone(), is_first(job))).collect();
        checkpoint.note_done(&snapshot.covers);
        self.store.commit(transaction)?;
        tracing::info!(source = self.store.source, "the snapshot is complete");
        let mut reader = self.store.session.state.streams();
        let ends =
            streams.into_iter().filter_map(|stream| Some(reader.last_id(&stream).transpose()?.map(|id| (stream, id))));
        (self.sweeps, self.failed_snapshot, self.may_take_snapshot) = (ends.collect::<Result<_, _>>()?, None, false);
        Ok(())
    }

    fn report(&mut self) -> Result<(), PipelineError> {
        let (Store { session, source, checkpoint, .. }, ends, jobs) =
            (&mut self.store, &mut self.sweeps, &mut self.swept_jobs);
        for (stream, id) in std::mem::take(ends) {
            ends.extend(session.state.streams().has_entries_up_to(&stream, &id)?.then_some((stream, id)));
        }
        jobs.retain(|_| !ends.is_empty());
        let (snapshot, failure) = (
            self.run.as_ref().and_then(|run| run.snapshot.as_ref()),
            self.failed_snapshot.as_ref().map(|(error, ..)| error),
        );
        let mut streams = report::of_snapshots(source, checkpoint, snapshot, jobs, failure, &session.config.engine);
        let heard =
            self.run.as_ref().filter(|run| run.snapshot.is_none() && !run.is_held()).and_then(|run| run.last_heard);
        let silence = heard
            .filter(|heard| heard.elapsed() > SILENCE_WARNING)
            .map(|_| format!("the collector of {source} has been silent for over two minutes"));
        let mut report = SourceReport { warnings: Vec::from_iter(silence), ..SourceReport::default() };
        if let Some((database, tables, _)) = &self.postgres {
            streams.extend(tables.reports.iter().cloned());
            (report.slot, report.retained_wal_bytes) = (database.slot_name().to_owned(), database.retained_bytes()?);
        }
        let mut status = session.context.status.lock();
        (status.streams, status.database) = (streams, Some(report));
        Ok(())
    }
}
