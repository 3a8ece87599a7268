//! The one loop that every source runs in.
//!
//! Any error ends the session, and the next one starts from the last checkpoint. So there is one way to recover, and
//! it is the way that a crash takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::config::Config;
use super::context::WorkerContext;
use crate::error::{PipelineError, Retry};

/// How long one poll waits for a change. It bounds how late a signal or an edit is noticed, and not the lag.
const POLL_WAIT: Duration = Duration::from_millis(250);
/// Under `until_idle`, how often a worker looks whether it and the others are done.
const IDLE_WAIT: Duration = Duration::from_millis(10);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// Opens the sessions of a source, and holds what outlasts them.
pub(super) trait Connector {
    fn open<'s>(
        &'s mut self,
        context: &'s WorkerContext,
        config: Arc<Config>,
    ) -> Result<Box<dyn ChangeSource + 's>, PipelineError>;
}

/// One session of a source. Its checkpoint, and how it acknowledges a batch, are its own.
pub(super) trait ChangeSource {
    /// Reads, writes and acknowledges a batch, and in a backlog some more. It waits up to `wait` for the first change.
    fn poll(&mut self, wait: Duration) -> Result<Polled, PipelineError>;

    /// Does the periodic work: shows that it is alive, takes requests, checks its fences, and reports.
    fn heartbeat(&mut self) -> Result<(), PipelineError>;

    /// Takes up other jobs, with the same connections.
    fn reconfigure(&mut self, config: Arc<Config>) -> Result<(), PipelineError>;

    /// Returns whether a Secret, a certificate or a primary has changed since it connected.
    fn is_outdated(&mut self) -> bool;

    /// Returns whether all that the source held at the start is dealt with, as far as it can be.
    fn is_drained(&mut self) -> Result<bool, PipelineError>;

    /// Returns why some stream or table cannot be finished.
    fn unfinished(&self) -> Option<PipelineError>;

    fn close(self: Box<Self>) -> Result<(), PipelineError>;
}

#[derive(PartialEq)]
pub(super) enum Polled {
    /// Changes flow, or would if there were any.
    Flowing,
    /// Also, its last backfill has just ended, which the status should show at once.
    Loaded,
    /// It is still taking over.
    Claiming,
}

enum Ending {
    Stopped,
    Outdated,
    Drained { unfinished: Option<PipelineError> },
}

pub(super) fn run(context: &WorkerContext, mut connector: impl Connector) -> Result<(), PipelineError> {
    let mut delays = BACKOFF.build();
    while !context.is_stopped() {
        if let Some(config) = context.take_new_config() {
            let mut status = context.status.lock();
            (status.config, status.has_started) = (config, false);
            status.warnings.clear();
        }
        let config = Arc::clone(&context.status.lock().config);
        let opened = connector.open(context, Arc::clone(&config));
        let error = match opened.and_then(|source| run_session(context, source)) {
            Ok(Ending::Drained { unfinished }) => return unfinished.map_or(Ok(()), Err),
            Ok(Ending::Stopped | Ending::Outdated) => continue,
            Err(error) if error.reason.policy().retry != Retry::Transient && may_give_up(context, &config) => {
                return Err(error);
            }
            Err(error) => error,
        };
        if context.status.lock().error.is_none() {
            delays = BACKOFF.build();
        }
        context.report_error(&error);
        context.is_interrupted(delays.next().unwrap_or_default());
    }
    Ok(())
}

/// Not while someone reads the report, nor while other sources could go on.
fn may_give_up(context: &WorkerContext, config: &Config) -> bool {
    !context.options.is_observed && (context.options.until_idle || config.definition.pipeline.spec.sources.len() == 1)
}

fn run_session(context: &WorkerContext, mut source: Box<dyn ChangeSource + '_>) -> Result<Ending, PipelineError> {
    let ending = serve(context, &mut *source).inspect_err(|_| context.status.lock().note_outage())?;
    source.close().map(|()| ending)
}

fn serve(context: &WorkerContext, source: &mut dyn ChangeSource) -> Result<Ending, PipelineError> {
    let (mut last_heartbeat, mut wait) = (Instant::now(), Duration::ZERO);
    let usual_wait = if context.options.until_idle { IDLE_WAIT } else { POLL_WAIT };
    let ending = loop {
        if let Some(config) = context.take_new_config() {
            context.status.lock().warnings.clear();
            let applied = source.reconfigure(Arc::clone(&config)).and_then(|()| source.heartbeat());
            // After an error too, so that the next session opens with it.
            let mut status = context.status.lock();
            (status.config, status.has_started) = (config, status.has_started && applied.is_ok());
            applied?;
        }
        let polled = source.poll(std::mem::replace(&mut wait, usual_wait))?;
        if polled != Polled::Claiming {
            context.report_flowing();
        }
        if polled == Polled::Loaded || last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
            if source.is_outdated() {
                break Ending::Outdated;
            }
            source.heartbeat()?;
            context.status.lock().heartbeats += 1;
            last_heartbeat = Instant::now();
        }
        let round = context.idle_workers.round();
        if context.options.until_idle && source.is_drained()? {
            let name = context.status.lock().source.clone();
            // External sources are never asked to read rows again.
            if context.idle_workers.note_idle(&name, round) || name.is_none() {
                break Ending::Drained { unfinished: source.unfinished() };
            }
        }
        if context.is_stopped() {
            break Ending::Stopped;
        }
    };
    if !matches!(ending, Ending::Outdated) {
        source.heartbeat()?;
    }
    Ok(ending)
}
