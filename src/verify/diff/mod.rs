//! `rdi diff`: what Redis would come to hold if a processor took up these jobs now. It writes nothing.

mod removals;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use removals::{OldTable, RemovalPass};
pub use report::Diff;
use report::{Effect, KeyChange};

use super::compare::TargetPass;
use super::diff_store::Listing;
use super::gather::gather_tables;
use super::judge::Kind;
use super::run::Run;
use super::scope::CheckedTable;
use super::spill_set::SpillSet;
use super::summary::Sample;
use crate::command::session::{CommandSession, Source};
use crate::engine::JobId;
use crate::index::TableStatus;
use crate::pipeline::row_id;
use crate::spec::{DataType, JobSource};
use crate::tables::checkpoint::Checkpoint;
use crate::tables::deselection::{Deselection, RunningTable};

/// With `limit`, only so many rows of each table are read.
pub fn diff(session: &mut CommandSession, limit: Option<usize>) -> Result<Diff> {
    // The targets that no job uses any more may have keys to remove.
    (0..session.engine.settings.targets.len()).try_for_each(|target| session.server(target).map(drop))?;
    let (mut run, mut diff, mut tables) = (Run::new(session, &[])?, Diff::default(), Vec::new());
    run.retaining_rows = Some(SpillSet::default());
    let mut edited = BTreeSet::new();
    for source in run.session.sources {
        tables.extend(affected_tables(&mut run, source, &mut edited)?);
    }
    let mut samples = vec![Vec::new(); tables.len()];
    gather_tables(&mut run, &tables, limit.unwrap_or(usize::MAX), |table, rows| {
        let ids = rows.iter().map(|row| row_id(&tables[table].selected.tracked, &row.id).into_owned());
        samples[table].extend(ids.filter(|_| limit.is_some()));
    })?;
    TargetPass::new(&mut run)?.look_through(Listing::Claims)?;
    add_writes(&run, &mut diff)?;
    let samples = tables.iter().zip(samples).filter(|(_, ids)| Some(ids.len()) == limit);
    let samples =
        samples.map(|(table, ids)| ((&table.source.name, table.selected.tracked.stored_name()), ids)).collect();
    let mut old_tables = Vec::new();
    for source in run.session.sources {
        old_tables.extend(old_tables_of(&mut run, source, &tables, &samples)?);
    }
    for table in &old_tables {
        let limit = limit.filter(|_| table.sample.is_some() || run.scope.table_for(&table.record).is_none());
        RemovalPass { run: &mut run, diff: &mut diff, tables: &old_tables }.find(table, limit.unwrap_or(usize::MAX))?;
    }
    add_uncounted(&run, &edited, &mut diff);
    add_notes(run, &tables, limit, &mut diff).map(|()| diff)
}

/// A running processor keeps the tables whose definitions stay the same as they are. With none, all would catch up.
/// `edited` gets the jobs that would read a table again.
fn affected_tables<'v>(
    run: &mut Run<'_, 'v>,
    source: &Source,
    edited: &mut BTreeSet<JobId>,
) -> Result<Vec<CheckedTable<'v>>> {
    let (checkpoint, is_running) =
        (Checkpoint::load(&mut run.session.state, &source.name)?, run.session.is_running(source)?);
    let (keys, spec) = (source.database.cascading_keys(), &run.session.definition.pipeline.spec);
    let is_affected = |table: &&CheckedTable| {
        let saved = checkpoint
            .tables
            .get(&table.selected.tracked.stored_name())
            .filter(|saved| saved.membership.is_some() && !saved.is_outdated);
        let is_edited =
            saved.is_none_or(|saved| saved.definition != table.selected.definition(run.session.engine, spec, &keys));
        edited.extend(is_edited.then_some(table.selected.job));
        is_edited || !is_running
    };
    Ok(run.scope.tables.iter().filter(|table| table.source.name == source.name).filter(is_affected).cloned().collect())
}

fn add_writes(run: &Run, diff: &mut Diff) -> Result<()> {
    let (engine, mut result) = (run.session.engine, Ok(()));
    run.store.each_difference(|place, difference, _| {
        if difference.kind != Kind::Unexplained && result.is_ok() {
            let job = engine.name_of(run.scope.outputs[difference.output].job);
            let effect = if difference.has_key { Effect::Changed } else { Effect::Added };
            result = diff.add(job, KeyChange::of(effect, Sample::of(place, difference, engine)));
        }
    })?;
    result
}

/// Returns the tables of the row indexes whose rows would be written again, or removed.
fn old_tables_of(
    run: &mut Run,
    source: &Source,
    affected: &[CheckedTable],
    samples: &BTreeMap<(&String, String), Vec<String>>,
) -> Result<Vec<OldTable>> {
    let (engine, checkpoint) = (run.session.engine, &Checkpoint::load(&mut run.session.state, &source.name)?);
    let names: Vec<_> = source
        .tables
        .iter()
        .map(|table| (table.tracked.stored_name(), table.tracked.table.to_string(), table))
        .collect();
    let running =
        names.iter().map(|(name, label, table)| RunningTable { name, label, job: engine.name_of(table.job) }).collect();
    let deselection = Deselection {
        running,
        definition: run.session.definition,
        engine,
        checkpoint,
        database: &*source.database,
        capture: &source.capture,
    };
    let affected: BTreeSet<_> = affected
        .iter()
        .filter(|table| table.source.name == source.name)
        .map(|table| table.selected.tracked.stored_name())
        .collect();
    let mut tables = Vec::new();
    for (target, index) in run.session.processor.indexes() {
        for (tag, record) in
            index.tables().filter(|(_, record)| record.source == source.name && record.status != TableStatus::Retired)
        {
            let job = match names.iter().find(|(name, ..)| *name == record.name) {
                Some((name, _, table)) => {
                    let outputs =
                        engine.footprints_of(table.job, &table.tracked.table.name, &table.view.key(&table.tracked));
                    let is_heir = record.outputs.iter().all(|(data_type, prefix)| {
                        outputs.iter().any(|new| (new.data_type, &new.prefix()) == (*data_type, prefix))
                    });
                    match engine.job_named(&record.job) {
                        _ if !affected.contains(name) => continue,
                        None if !is_heir && record.is_reclaimed => &record.job,
                        None if !is_heir => continue,
                        _ => engine.name_of(table.job),
                    }
                }
                None if deselection.removes_keys(record) => &record.job,
                None => continue,
            };
            let sample = samples.get(&(&source.name, record.name.clone())).cloned();
            tables.push(OldTable { target, tag, record: record.clone(), job: job.to_owned(), sample });
        }
    }
    Ok(tables)
}

fn add_uncounted(run: &Run, edited: &BTreeSet<JobId>, diff: &mut Diff) {
    for output in run.scope.outputs.iter().filter(|output| output.is_read && edited.contains(&output.job)) {
        let (job, label) = (diff.job(run.session.engine.name_of(output.job)), &output.footprint.label);
        let volatile = output.fields.iter().filter(|(_, is_volatile)| **is_volatile);
        let values = volatile
            .map(|(path, _)| if path.is_empty() { "value".to_owned() } else { format!("field {}", path.join(".")) });
        for what in values.chain(output.footprint.expires.then(|| "expiry".to_owned())) {
            job.uncounted = true;
            job.notes.insert(format!("{label} would set the {what} of its keys anew, which is not counted"));
        }
    }
}

fn add_notes(run: Run, affected: &[CheckedTable], limit: Option<usize>, diff: &mut Diff) -> Result<()> {
    let (engine, affected): (_, BTreeSet<_>) =
        (run.session.engine, affected.iter().map(|table| table.selected.job).collect());
    for output in &run.scope.outputs {
        let (name, label) = (engine.name_of(output.job), &output.footprint.label);
        let is_noted =
            !output.is_read && (affected.contains(&output.job) || output.footprint.data_type != DataType::Stream);
        let is_manual =
            run.session.definition.jobs.iter().any(|job| job.name == name && job.body["backfill"] == "manual");
        let notes = &mut diff.job(name).notes;
        notes.extend(output.doubt.filter(|_| is_noted).map(|why| format!("{label} is not compared, since {why}")));
        if affected.contains(&output.job) {
            notes.extend(
                is_manual.then(|| "under `backfill: manual`, rows stay as they are until a backfill".to_owned()),
            );
        }
        let is_written = |target| affected.iter().any(|job| engine.writes_to(*job, target));
        if engine.lookup_targets(output.job).any(|target| affected.contains(&output.job) || is_written(target)) {
            notes.insert(
                "its lookups see Redis as it is now, so what follows from other changes is not counted".to_owned(),
            );
        }
    }
    diff.complete = run.summary.complete && every_job_has_a_table(run.session);
    for (name, summary) in run.summary.jobs {
        for sample in summary.samples {
            diff.add(&name, KeyChange::of(Effect::Rejected, sample))?;
        }
        let job = diff.job(&name);
        (job.rows, job.rejected) = (summary.rows, summary.rejected);
        job.notes.extend(summary.notes);
        job.notes.extend(
            limit
                .filter(|limit| job.rows >= *limit as u64)
                .map(|limit| format!("only the first {limit} rows of a table were read")),
        );
    }
    Ok(())
}

/// A misspelt table would otherwise pass for a change with no effect. An external source's tables are not known.
fn every_job_has_a_table(session: &CommandSession) -> bool {
    let tables = session.sources.iter().flat_map(|source| &source.tables);
    let fed: BTreeSet<_> = tables.map(|table| session.engine.name_of(table.job)).collect();
    let mut jobs = session.definition.jobs.iter();
    session.definition.pipeline.spec.has_stream_source()
        || jobs.all(|job| {
            fed.contains(job.name.as_str()) || job.spec.source.as_ref().is_some_and(JobSource::selects_the_rest)
        })
}
