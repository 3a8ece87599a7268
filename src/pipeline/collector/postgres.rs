//! Which tables of a PostgreSQL database a collector captures. Each is named, since each must be published first.

use std::collections::BTreeMap;

use super::store::Store;
use crate::collector::patterns::{self, Patterns, any_of, escape};
use crate::collector::settings::{Selection, Settings};
use crate::engine::Route;
use crate::error::{PipelineError, Reason};
use crate::record::Table;
use crate::source::postgres::{CollectedPostgres, CollectedTable};
use crate::spec::short_hash;
use crate::status::StreamReport;

#[derive(Default)]
pub(super) struct PostgresTables {
    pub selection: Selection,
    /// Those that a job selects, and that cannot be captured as they should.
    pub reports: Vec<StreamReport>,
}

/// Brings the publication in step with the jobs. A table that is new in it, or has been altered, becomes due.
pub(super) fn refresh(
    database: &mut CollectedPostgres,
    store: &mut Store,
    settings: &Settings,
    follows_log: bool,
) -> Result<PostgresTables, PipelineError> {
    let (config, database_name) = (std::sync::Arc::clone(&store.session.config), database.database().to_owned());
    let (engine, is_within_limits) = (&config.engine, patterns::matcher(&format!("{}.*", settings.limits)));
    let rules = settings.property("message.key.columns").into_iter().flat_map(|rules| rules.split(';'));
    let has_keys = patterns::matcher(&any_of(rules.filter_map(|rule| Some(rule.split_once(':')?.0.trim().to_owned()))));
    let name_of = |table: &CollectedTable| format!("{}.{}", table.schema, table.name);
    let job_of = |table: &CollectedTable| {
        let (server, db) = (settings.property("topic.prefix"), Some(database_name.as_str()));
        match engine.route(&Table { server, db, schema: Some(&table.schema), name: &table.name }) {
            Route::To(job) if is_within_limits(&name_of(table)) => Some(engine.name_of(job)),
            _ => None,
        }
    };
    let mut tables = database.tables()?;
    let (wanted, spare): (Vec<_>, Vec<_>) =
        tables.iter().partition(|table| job_of(table).is_some() && table.obstacle(has_keys(&name_of(table))).is_none());
    if follows_log && database.publish(&wanted, &spare)? {
        tables = database.tables()?;
    }
    let (mut found, mut published) = (PostgresTables::default(), BTreeMap::new());
    for (table, job) in tables.iter().filter_map(|table| Some((table, job_of(table)?))) {
        let name = name_of(table);
        let report = StreamReport {
            name: format!("{}/{name}", store.source),
            job: job.to_owned(),
            table: Some(name.clone()),
            ..StreamReport::default()
        };
        let unpublished = || (follows_log && !table.is_published).then(|| database.unpublished_message(table));
        if let Some(why) = table.obstacle(has_keys(&name)).or_else(unpublished) {
            found.reports.push(StreamReport { parked: Some(PipelineError::new(Reason::TableUnfit, why)), ..report });
            continue;
        }
        if !table.generated.is_empty() {
            let warning =
                format!("the generated columns of {name} are left out, since a collector gets no changes of them");
            found.reports.push(StreamReport { warnings: vec![warning], ..report });
            found.selection.hidden_columns.extend(table.generated.iter().map(|column| format!("{name}.{column}")));
        }
        published.insert(name, (short_hash(format!("{} {job}", table.version)), job));
    }
    let (checkpoint, mut has_news) = (&mut store.checkpoint, false);
    for (name, (_, job)) in
        published.iter().filter(|(name, (version, _))| checkpoint.published.get(*name) != Some(version))
    {
        checkpoint.due_tables.extend(checkpoint.jobs.get(*job).filter(|job| job.is_automatic).map(|_| name.clone()));
        has_news = true;
    }
    // The sweep after a snapshot removes the keys of a table that is gone.
    let is_gone = |name: &&String| tables.iter().all(|table| name_of(table) != **name);
    checkpoint
        .due_tables
        .extend(checkpoint.published.keys().filter(|name| !published.contains_key(*name)).filter(is_gone).cloned());
    if follows_log && (has_news || !checkpoint.due_tables.is_empty()) {
        checkpoint.snapshot_after = database.end_of_log()?;
    }
    checkpoint.published = published.into_iter().map(|(name, (version, _))| (name, version)).collect();
    found.selection.tables = format!("(?-i:{})", any_of(checkpoint.published.keys().map(|name| escape(name))));
    if has_news { database.note_published().map(|()| found) } else { Ok(found) }
}

impl PostgresTables {
    /// Matches the tables that exist and that no snapshot reads.
    pub fn left_out(&self, patterns: Patterns) -> String {
        let unfit = self.reports.iter().filter(|report| report.parked.is_some());
        any_of(unfit.filter_map(|report| Some(patterns.of_name(report.table.as_ref()?))))
    }
}
