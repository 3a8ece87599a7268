//! Has the processors do work for a command, through their refresh queues, and waits for it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::session::{CommandSession, Source, WAIT_LIMIT};
use crate::index::Refresh;
use crate::pipeline::{Config, Options, Share, Supervisor};
use crate::tables::checkpoint::Checkpoint;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn request(session: &mut CommandSession, source: &Source, refreshes: &[Refresh]) -> Result<()> {
    let mut transaction = session.state.transaction();
    transaction.queue_refreshes(&source.name, &refreshes.iter().map(Refresh::to_text).collect::<Vec<_>>());
    Ok(session.state.commit(&transaction)?)
}

/// Waits until all that commands have asked for is done, backfills included. Where no processor runs, it runs one.
pub fn wait_until_done<'v>(
    session: &mut CommandSession<'v>,
    mut meanwhile: impl FnMut(&mut CommandSession<'v>) -> Result<()>,
) -> Result<()> {
    for source in session.sources {
        let (mut last_seen, mut last_moved) = (None, Instant::now());
        while let Some(work) = outstanding(session, source)? {
            if last_seen.replace(work) != Some(work) {
                last_moved = Instant::now();
            }
            ensure!(
                last_moved.elapsed() < WAIT_LIMIT,
                "the processor of {} gets no further with the rows to read again; see its status",
                source.name
            );
            if session.may_run_processor && !session.is_running(source)? {
                run_processor(session, source)?;
            }
            meanwhile(session)?;
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

/// Returns a number that changes as the work goes on, or `None` once it is done.
fn outstanding(session: &mut CommandSession, source: &Source) -> Result<Option<u64>> {
    let items = session.state.refresh_queue(&source.name).count(Refresh::REQUESTED)?
        + session.state.source(&source.name).requests()?.len() as u64;
    if items > 0 {
        return Ok(Some(items));
    }
    let checkpoint = Checkpoint::load(&mut session.state, &source.name)?;
    let readable = source
        .tables
        .iter()
        .filter(|table| table.obstacle().is_none())
        .filter_map(|table| checkpoint.tables.get(&table.tracked.stored_name()));
    let busy = readable.filter(|saved| saved.membership.is_some() && (saved.state.is_due() || saved.is_sweep_due));
    let serials: u64 = checkpoint.log.serials.values().sum();
    Ok(busy.map(|saved| if saved.state.is_due() { saved.rows_read() } else { serials }).reduce(u64::wrapping_add))
}

/// With other jobs than the last processor's, it would take those up as an edit.
fn run_processor(session: &mut CommandSession, source: &Source) -> Result<()> {
    let checkpoint = Checkpoint::load(&mut session.state, &source.name)?;
    source
        .tables
        .iter()
        .filter(|table| table.obstacle().is_none())
        .try_for_each(|table| session.require_followed(&checkpoint, table))?;
    let is_selected = |name: &String| source.tables.iter().any(|table| table.tracked.stored_name() == *name);
    let lacking = checkpoint.tables.iter().find(|(name, saved)| {
        saved.membership.is_some() && !is_selected(name) && session.engine.job_named(&saved.definition.job).is_none()
    });
    if let Some((_, saved)) = lacking {
        anyhow::bail!(
            "the last processor ran the job {}, which is not among these; run the pipeline first",
            saved.definition.job
        );
    }
    let options = Options {
        secrets: session.secrets.clone(),
        until_idle: true,
        is_observed: false,
        debezium_server: None,
        only_source: Some(source.name.clone()),
    };
    let config = Config::new(session.definition.clone(), Share { replica: 0, replicas: 1 }, String::new());
    let (processor, mut last_without_error) = (Supervisor::start(config, options), Instant::now());
    // Left alone, it would wait for ever: for a server that is down, or behind a processor that has started since.
    while !processor.has_ended() {
        if processor.report().error.is_none() {
            last_without_error = Instant::now();
        } else if last_without_error.elapsed() >= WAIT_LIMIT
            || !outstanding(session, source).is_ok_and(|work| work.is_some())
        {
            processor.stop();
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let result = processor.wait();
    // A table that cannot be read matters only if it is one with work.
    if outstanding(session, source)?.is_some() { Ok(result?) } else { Ok(()) }
}
