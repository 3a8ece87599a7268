//! What `rdi backfill` asks of processors. They take it up when they next look, also after a restart.

use std::collections::BTreeSet;

use crate::collector::jobs::Jobs;
use crate::engine::{self, Engine};
use crate::error::PipelineError;
use crate::record::same_but_for_case;
use crate::secrets::Secrets;
use crate::spec::Definition;
use crate::state::{BackfillRequest, StateStore};
use crate::tables::checkpoint::Checkpoint;
use crate::tables::external::StreamTables;

/// Each table is named as `schema.table`.
#[derive(Default)]
pub struct Requested {
    pub backfills: BTreeSet<String>,
    /// Tables of external sources, which cannot be read again, and now pass to the `*` job.
    pub releases: BTreeSet<String>,
}

/// `wanted` are names as `schema.table` or `table`, or none for all tables that are followed.
pub fn request_backfill(
    definition: &Definition,
    secrets: &Secrets,
    wanted: &[String],
) -> Result<Requested, PipelineError> {
    let (pipeline, engine): (_, Engine) = (&definition.pipeline, engine::compile(definition).0);
    let (mut state, mut requested) = (StateStore::connect(pipeline, secrets)?, Requested::default());
    let is_wanted = |name: &String| wanted.iter().any(|given| is_named(given, name));
    for (source, _) in pipeline.spec.native_sources() {
        let (progress, mut requests) = (Checkpoint::load(&mut state, source)?, Vec::new());
        for (quoted, table) in progress.tables.iter().filter(|(_, table)| table.membership.is_some()) {
            let name = format!("{}.{}", table.schema, table.name);
            if wanted.is_empty() || is_wanted(&name) {
                requests.push(BackfillRequest::Read(quoted.clone()));
                requested.backfills.insert(name);
            }
        }
        let dedicated = progress.dedicated_or_inferred(&engine);
        for name in dedicated.names().filter(|name| engine.router.has_default() && is_wanted(name)) {
            requests.push(BackfillRequest::Release(name.clone()));
            requested.backfills.insert(name.clone());
        }
        state.source(source).request(&requests)?;
    }
    let mut tables = StreamTables::default();
    tables.reload(&mut state, &engine)?;
    requested.releases.extend(tables.release(&engine, is_wanted));
    tables.save(&mut state)?;
    for (source, _) in pipeline.spec.managed_sources() {
        let (prefix, jobs) = (pipeline.collected_prefix(source), Jobs::of(definition, &engine, source).states);
        let mut requests = Vec::from_iter(jobs.keys().filter(|_| wanted.is_empty()).cloned().map(BackfillRequest::Job));
        let streams = state.owners().known_streams(&format!("{prefix}*"))?;
        let known = streams.iter().filter_map(|(stream, _)| stream.strip_prefix(&prefix));
        let own = jobs.keys().filter_map(|job| engine.job_named(job));
        requested.backfills.extend(known.clone().filter(|_| wanted.is_empty()).map(str::to_owned));
        for given in wanted {
            let is_known = |name: &str| {
                is_named(given, name) || name.split_once('.').is_some_and(|(_, rest)| is_named(given, rest))
            };
            if known.clone().any(is_known) || own.clone().any(|job| engine.router.names(job, given)) {
                requests.push(BackfillRequest::Read(given.clone()));
                requested.backfills.insert(given.clone());
                requested.releases.retain(|name| !is_named(given, name));
            }
        }
        state.source(source).request(&requests)?;
    }
    Ok(requested)
}

pub fn is_named(given: &str, schema_and_table: &str) -> bool {
    let table = schema_and_table.split_once('.').map_or("", |(_, table)| table);
    [schema_and_table, table].iter().any(|name| same_but_for_case(name, given))
}
