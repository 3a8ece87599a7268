use anyhow::Result;

use crate::command::queue;
use crate::command::session::{CommandSession, Source};
use crate::engine::{Action, Outcome, Processed, Route, Write};
use crate::index::{Cause, IndexedRow, Record, Refresh, Replay, Work, join_id};
use crate::pipeline::batch::{Delivery, Unfenced};
use crate::pipeline::{event_id, indexed_table_of};
use crate::record::{Arena, Position};
use crate::source::debezium::{Decoder, Event};
use crate::spec::DEAD_LETTER_PREFIX;
use crate::state::keys::{self, Keys};
use crate::state::{BackfillRequest, Counter, DeadLetter, DeadLetterFilter};
use crate::tables::checkpoint::Checkpoint;
use crate::tables::selected::Selected;

pub enum Replayed {
    /// It has been removed from its stream.
    Done,
    /// It stays, for this reason.
    Failed(String),
    /// It is an external source's event, which may be out of date.
    NeedsForce,
}

/// Tells of each dead letter that stays, and returns the number of the others. The processor reads a database's rows
/// again, and removes the dead letters of those that pass.
pub fn replay(
    session: &mut CommandSession,
    filter: DeadLetterFilter,
    is_forced: bool,
    mut tell: impl FnMut(&DeadLetter, Replayed) -> Result<()>,
) -> Result<u64> {
    let mut cursor = session.state.dead_letters().open(&session.definition.pipeline.spec, filter)?;
    let (mut again, sources, mut done) = (cursor.clone(), session.sources, 0_u64);
    let source_of = |letters: &[DeadLetter]| sources.iter().find(|source| source.name == letters[0].source);
    while let Some(letters) = session.state.dead_letters().next_page(&mut cursor)? {
        if let Some(source) = source_of(&letters) {
            let refreshes: Vec<_> = refreshes_for(session, source, &letters)?.into_iter().flatten().collect();
            session.state.dead_letters().take_replay_failures(&letters)?;
            queue::request(session, source, &refreshes)?;
            done += letters.len() as u64;
            continue;
        }
        for letter in &letters {
            match if is_forced { replay_event(session, letter)? } else { Replayed::NeedsForce } {
                Replayed::Done => done += 1,
                other => tell(letter, other)?,
            }
        }
    }
    again.retain_sources(|name| sources.iter().any(|source| source.name == name));
    if done > 0 {
        queue::wait_until_done(session, |_| Ok(()))?;
    }
    while let Some(letters) = session.state.dead_letters().next_page(&mut again)? {
        let Some(source) = source_of(&letters) else { continue };
        let failures = session.state.dead_letters().take_replay_failures(&letters)?;
        for ((letter, refresh), failure) in letters.iter().zip(refreshes_for(session, source, &letters)?).zip(failures)
        {
            let why = refresh.err().or(failure).unwrap_or_else(|| "the processor does not follow its table".to_owned());
            tell(letter, Replayed::Failed(why))?;
            done = done.saturating_sub(1);
        }
    }
    Ok(done)
}

/// What became of the rejected rows that did not fit in their dead-letter streams.
#[derive(Default)]
pub struct Reread {
    /// Each as `schema.table`.
    pub tables: Vec<String>,
    /// The jobs that still have such rows.
    pub unrepaired: Vec<String>,
}

/// Has the tables read again of those jobs that have had more rejected rows than were kept.
pub fn replay_evicted(session: &mut CommandSession, jobs: &[String]) -> Result<Reread> {
    let (engine, mut reread) = (session.engine, Reread::default());
    for evicted in session.state.counters().above_zero(&[Counter::Evicted])? {
        let Some(job) = engine.job_named(&evicted.job).filter(|_| jobs.is_empty() || jobs.contains(&evicted.job))
        else {
            continue;
        };
        let own = |source: &Source| {
            source.tables.iter().filter(|table| table.job == job).map(|table| table.tracked.clone()).collect::<Vec<_>>()
        };
        for source in session.sources {
            let checkpoint = Checkpoint::load(&mut session.state, &source.name)?;
            source
                .tables
                .iter()
                .filter(|table| table.job == job)
                .try_for_each(|table| session.require_followed(&checkpoint, table))?;
            session.state.source(&source.name).request(
                &own(source).iter().map(|table| BackfillRequest::Read(table.stored_name())).collect::<Vec<_>>(),
            )?;
            reread.tables.extend(own(source).iter().map(|tracked| tracked.table.to_string()));
        }
        queue::wait_until_done(session, |_| Ok(()))?;
        // The entries that a stream lacks cannot be told from those that it has.
        let mut is_repaired =
            session.sources.iter().any(|source| !own(source).is_empty()) && engine.needs_of(job).streams.is_empty();
        for source in session.sources {
            let checkpoint = Checkpoint::load(&mut session.state, &source.name)?;
            is_repaired &= own(source).iter().all(|table| {
                checkpoint
                    .tables
                    .get(&table.stored_name())
                    .is_some_and(|saved| !saved.has_rejections && !saved.state.is_due())
            });
        }
        if is_repaired { session.state.counters().clear(&evicted)? } else { reread.unrepaired.push(evicted.job) }
    }
    Ok(reread)
}

fn replay_event(session: &mut CommandSession, letter: &DeadLetter) -> Result<Replayed> {
    let (arena, engine) = (Arena::new(), session.engine);
    let source = session.definition.pipeline.spec.sources.get(&letter.source);
    let full_rows = source.is_some_and(|source| source.full_rows == Some(true));
    let decoder = Decoder { max_event_bytes: engine.settings.max_event_bytes(), full_rows, full_documents: false };
    let listed: Vec<String> = serde_json::from_str(&letter.text("event:")).unwrap_or_default();
    let fields: Vec<&[u8]> = match listed.is_empty() {
        true => letter.event().flat_map(<[_; 2]>::from).collect(),
        false => listed.iter().map(String::as_bytes).collect(),
    };
    let change = match decoder.decode_entry(&fields, Position::default(), &mut Default::default(), &arena) {
        Ok(Event::Change(change)) => change,
        Ok(Event::NoChange) => return remove(session, letter),
        Ok(Event::Truncate(_)) => return Ok(failed("it is a TRUNCATE, which would remove rows that came after it")),
        Err(undecodable) => return Ok(failed(format!("decode: {}", undecodable.reason))),
    };
    let Route::To(job) = engine.route(&change.table) else { return Ok(failed("no job selects its table")) };
    // The job that rejected it may have removed columns.
    if engine.router.is_default(job) && !["", engine.name_of(job)].contains(&letter.text("job").as_str()) {
        return Ok(failed("its job is gone, and it does not pass to the `*` job"));
    }
    let table = indexed_table_of(
        &change,
        job,
        engine,
        session.definition,
        letter.stream.strip_prefix(DEAD_LETTER_PREFIX).unwrap_or_default(),
    );
    let row = event_id(change.key, None, &arena).map(|id| IndexedRow {
        table: &table,
        id,
        old_id: None,
        op: change.op,
        cause: &Cause::Change,
        parents: &[],
    });
    let (mut outcomes, applied) = (session.transform(&[(job, change)], &arena)?, letter.applied_appends());
    let is_owed = |write: &&Write| matches!(write.action, Action::Append { .. }) && !applied.has(write, engine);
    let owed: Vec<_> =
        outcomes.iter().flatten().flat_map(|processed| processed.writes).filter(is_owed).copied().collect();
    // Appends are only tried out at first, so that a record that fails again has added nothing to a stream.
    outcomes.push(Ok(Processed { writes: &owed, ..Processed::default() }));
    for (outcome, (row, delivery)) in
        outcomes.iter_mut().zip([(row, (|| Delivery::Repeat) as fn() -> Delivery), (None, || Delivery::First)])
    {
        if Outcome::is_ok(outcome) {
            session.processor.write(
                engine,
                &mut [Record { outcome, row }],
                &mut Unfenced(delivery),
                &mut session.state,
                &arena,
            )?;
        }
        if let Err(rejection) = outcome {
            return Ok(failed(format!("{}: {}", rejection.step, rejection.reason)));
        }
    }
    remove(session, letter)
}

/// For the dead letters of one table: returns what has each row read again, or why nothing can.
fn refreshes_for(
    session: &mut CommandSession,
    source: &Source,
    letters: &[DeadLetter],
) -> Result<Vec<Result<Refresh, String>>> {
    let (own_keys, all_fail) =
        (Keys::of(&session.definition.pipeline), |why: &str| Ok(vec![Err(why.to_owned()); letters.len()]));
    let stream_of = |table: &Selected| {
        keys::dead_letters(&own_keys.table_stream(
            &source.name,
            &table.tracked.table.schema,
            &table.tracked.stream_name(),
        ))
    };
    let Some(table) = source.tables.iter().find(|table| stream_of(table) == letters[0].stream) else {
        return all_fail("its table is gone, or is not followed");
    };
    if let Some(obstacle) = table.obstacle() {
        return all_fail(&obstacle);
    }
    let checkpoint = Checkpoint::load(&mut session.state, &source.name)?;
    session.require_followed(&checkpoint, table)?;
    let (tracked, id_basis) = (&table.tracked, table.tracked.id_basis());
    let refresh_of = |letter: &DeadLetter| {
        let locator: Vec<(String, String)> = serde_json::from_str(&letter.text("event:where")).ok()?;
        let id = locator
            .iter()
            .map(|(name, _)| name)
            .eq(&tracked.id)
            .then(|| join_id(locator.iter().map(|(_, text)| text.as_str())))?;
        let replay = Replay {
            dead_letter: letter.id.to_string(),
            op: letter.text("event:op"),
            applied_appends: letter.applied_appends().to_string(),
        };
        Some(Refresh { work: Work::Row { table: tracked.stored_name(), id, id_basis }, cause: Cause::Replay(replay) })
    };
    let no_key = || "no key finds its row; run `rdi backfill`, and then purge it".to_owned();
    Ok(letters.iter().map(|letter| refresh_of(letter).ok_or_else(no_key)).collect())
}

fn remove(session: &mut CommandSession, letter: &DeadLetter) -> Result<Replayed> {
    Ok(session.state.dead_letters().remove(letter).map(|()| Replayed::Done)?)
}

fn failed(reason: impl Into<String>) -> Replayed {
    Replayed::Failed(reason.into())
}
