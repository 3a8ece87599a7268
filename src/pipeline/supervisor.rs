//! Runs a worker for each database of this process's share, and one for all external sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::collector::CollectorConnector;
use super::config::{Config, Options};
use super::context::WorkerContext;
use super::database::DatabaseConnector;
use super::removed::RemovedSources;
use super::streams::StreamConnector;
use super::worker;
use super::worker_status::{WorkerStatus, empty_report};
use crate::error::{PipelineError, Reason};
use crate::status::{Metrics, Report};

/// By the database that a worker reads, or `None` for the external sources.
type Threads = BTreeMap<Option<String>, JoinHandle<()>>;

pub struct Supervisor {
    options: Options,
    metrics: Arc<Metrics>,
    shared: Arc<Shared>,
    removed_sources: RemovedSources,
}

/// What a worker shows of a database that it follows with no error.
pub struct FlowingSource {
    pub config: Arc<Config>,
    pub heartbeats: u64,
    /// The jobs that have tables in it.
    pub jobs: BTreeSet<String>,
}

struct Shared {
    running: Mutex<Running>,
    has_ended: Condvar,
}

struct Running {
    config: Arc<Config>,
    workers: Vec<Arc<WorkerContext>>,
    threads: Threads,
    /// Also counts the workers that have been replaced, and have yet to end.
    live_threads: usize,
    first_error: Option<PipelineError>,
    is_stopped: bool,
}

impl Supervisor {
    pub fn start(config: Config, options: Options) -> Supervisor {
        let (metrics, config) = (Arc::new(Metrics::new(&config.definition.pipeline.name)), Arc::new(config));
        options.secrets.conflicts(&config.definition.pipeline).iter().for_each(|warning| tracing::warn!("{warning}"));
        let ((workers, threads), removed_sources) =
            (Default::default(), RemovedSources::start(Arc::clone(&config), &options.secrets));
        let running =
            Running { config, workers, threads, live_threads: 0, first_error: None, is_stopped: false }.into();
        let supervisor = Supervisor {
            options,
            metrics,
            shared: Shared { running, has_ended: Condvar::new() }.into(),
            removed_sources,
        };
        supervisor.replace_workers(&mut supervisor.shared.running.lock());
        supervisor
    }

    /// Returns once the workers have been stopped, have given up, or are idle under `until_idle`.
    pub fn wait(&self) -> Result<(), PipelineError> {
        let mut running = self.shared.running.lock();
        self.shared.has_ended.wait_while(&mut running, |running| running.live_threads > 0);
        running.first_error.take().map_or(Ok(()), Err)
    }

    pub fn has_ended(&self) -> bool {
        self.shared.running.lock().live_threads == 0
    }

    /// Workers take up other jobs between two batches. For other sources, targets or settings they are replaced.
    pub fn reconfigure(&self, config: Config) {
        let (config, mut running) = (Arc::new(config), self.shared.running.lock());
        let old = std::mem::replace(&mut running.config, Arc::clone(&config));
        self.removed_sources.reconfigure(Arc::clone(&config));
        if config.differs_only_in_jobs(&old) {
            running.workers.iter().for_each(|worker| worker.reconfigure(Arc::clone(&config)));
        } else if !running.is_stopped {
            self.replace_workers(&mut running);
        }
    }

    pub fn stop(&self) {
        self.shared.running.lock().stop();
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.shared.running.lock().config)
    }

    pub fn report(&self) -> Report {
        let running = self.shared.running.lock();
        let mut report = empty_report(&running.config);
        self.removed_sources.add_to(&mut report);
        report.warnings = self.options.secrets.conflicts(&running.config.definition.pipeline);
        running.workers.iter().for_each(|worker| worker.status.lock().add_to(&mut report, &running.config));
        report
    }

    /// `None` unless a worker of this process follows the database, with the latest configuration.
    pub fn flowing(&self, source: &str) -> Option<FlowingSource> {
        let running = self.shared.running.lock();
        let status = running
            .workers
            .iter()
            .map(|worker| worker.status.lock())
            .find(|status| status.source.as_deref() == Some(source))?;
        let is_flowing = status.has_started && status.error.is_none() && Arc::ptr_eq(&status.config, &running.config);
        (is_flowing && !running.is_stopped).then(|| FlowingSource {
            config: Arc::clone(&status.config),
            heartbeats: status.heartbeats,
            jobs: status.streams.iter().map(|stream| stream.job.clone()).collect(),
        })
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// A new worker waits only for the old one of its own source, so that a source which hangs delays no other.
    fn replace_workers(&self, running: &mut Running) {
        running.workers.iter().for_each(|worker| worker.stop());
        running.workers = workers_for(&running.config, &self.options, &self.metrics);
        for context in running.workers.clone() {
            let (source, shared) = (context.status.lock().source.clone(), Arc::clone(&self.shared));
            let predecessor = running.threads.remove(&source);
            let work = move || {
                predecessor.map(JoinHandle::join);
                shared.note_end(&context, run_worker(&context));
            };
            match std::thread::Builder::new().stack_size(crate::cores::STACK_BYTES).spawn(work) {
                Ok(thread) => {
                    running.threads.insert(source, thread);
                    running.live_threads += 1;
                }
                Err(error) => {
                    running.first_error =
                        Some(PipelineError::new(Reason::Crashing, format!("a worker cannot be started: {error}")));
                    running.stop();
                }
            }
        }
    }
}

impl Shared {
    fn note_end(&self, context: &Arc<WorkerContext>, result: Result<(), PipelineError>) {
        context.idle_workers.leave(&context.status.lock().source.clone());
        let mut running = self.running.lock();
        if let Err(error) = result
            && running.workers.iter().any(|worker| Arc::ptr_eq(worker, context))
        {
            // The process must not go on for ever with one worker less.
            if !context.options.until_idle || error.reason == Reason::Crashing {
                running.stop();
            }
            running.first_error.get_or_insert(error);
        }
        running.live_threads -= 1;
        self.has_ended.notify_all();
    }
}

impl Running {
    fn stop(&mut self) {
        self.is_stopped = true;
        self.workers.iter().for_each(|worker| worker.stop());
    }
}

fn run_worker(context: &WorkerContext) -> Result<(), PipelineError> {
    let source = context.status.lock().source.clone();
    let config = Arc::clone(&context.status.lock().config);
    let work = std::panic::AssertUnwindSafe(|| match source {
        Some(source) if config.definition.pipeline.spec.sources[&source].has_managed_collector() => {
            worker::run(context, CollectorConnector::new(source))
        }
        Some(source) => worker::run(context, DatabaseConnector::new(source)),
        None => worker::run(context, StreamConnector::default()),
    });
    std::panic::catch_unwind(work).unwrap_or_else(|_| Err(PipelineError::new(Reason::Crashing, "a worker has crashed")))
}

fn workers_for(config: &Arc<Config>, options: &Options, metrics: &Arc<Metrics>) -> Vec<Arc<WorkerContext>> {
    let spec = &config.definition.pipeline.spec;
    let databases =
        spec.native_sources().chain(spec.managed_sources()).map(|(name, _)| name).filter(|name| config.share.has(name));
    let idle_workers = Arc::default();
    let context = |source| {
        WorkerContext::new(
            WorkerStatus::new(source, Arc::clone(config)),
            options.clone(),
            Arc::clone(metrics),
            Arc::clone(&idle_workers),
        )
    };
    let sources = std::iter::once(None).chain(databases.cloned().map(Some));
    sources
        .filter(|source| options.only_source.is_none() || *source == options.only_source)
        .map(context)
        .map(Arc::new)
        .collect()
}
