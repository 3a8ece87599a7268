//! Finds all that writes to the targets, and which of it can be compared.

use anyhow::{Result, ensure};

use super::key_form::TableShape;
use super::output::CheckedOutput;
use super::summary::Summary;
use crate::command::session::{CommandSession, Source};
use crate::engine::{Engine, JobId, Write};
use crate::index::{TableRecord, TableStatus};
use crate::source::database::{Column, KeyType};
use crate::state::StateStore;
use crate::tables::checkpoint::Checkpoint;
use crate::tables::selected::Selected;
use crate::tables::selection;

const EXTERNAL: &str = "an external source feeds it";
const NOT_CHOSEN: &str = "its job is not among those chosen";
const OTHER_SOURCE: &str = "its database is not among those that are read";

pub(super) struct Scope<'v> {
    engine: &'v Engine,
    /// The names of the jobs, or none for all.
    chosen: Vec<String>,
    /// Those that are read.
    pub tables: Vec<CheckedTable<'v>>,
    pub outputs: Vec<CheckedOutput>,
    /// Of each target.
    addresses: Vec<String>,
}

#[derive(Clone)]
pub(super) struct CheckedTable<'v> {
    pub source: &'v Source,
    pub selected: &'v Selected,
    /// Its part of [`Scope::outputs`].
    pub outputs: std::ops::Range<usize>,
}

impl<'v> Scope<'v> {
    pub fn find(session: &mut CommandSession<'v>, chosen: &[String], summary: &mut Summary) -> Result<Scope<'v>> {
        let connections = session
            .definition
            .pipeline
            .spec
            .targets
            .values()
            .map(|target| target.connection.clone().unwrap_or_default());
        let addresses = connections.map(|one| {
            format!("{} {}", one.host_and_port(), one.database().map_or("0".to_owned(), |db| db.to_string()))
        });
        let mut scope = Scope {
            engine: session.engine,
            chosen: chosen.to_vec(),
            tables: Vec::new(),
            outputs: Vec::new(),
            addresses: addresses.collect(),
        };
        scope.add_all(session, summary).map(|()| scope)
    }

    /// `None` for an output that is not compared.
    pub fn output_of(&self, table: &CheckedTable, write: &Write) -> Option<usize> {
        table
            .outputs
            .clone()
            .find(|index| self.outputs[*index].footprint.label == write.step && self.outputs[*index].is_read)
    }

    pub fn table_of(&self, output: usize) -> Option<&CheckedTable<'v>> {
        self.tables.iter().find(|table| table.outputs.contains(&output))
    }

    /// `None` for a table of the row index that is not read.
    pub fn table_for(&self, record: &TableRecord) -> Option<usize> {
        self.tables.iter().position(|CheckedTable { source, selected, .. }| {
            (&source.name, selected.tracked.id_basis()) == (&record.source, record.id_basis)
                && record.status == TableStatus::Active
                && selected.tracked.stored_name() == record.name
        })
    }

    /// With no connection to its database, only its checkpoint tells what it writes.
    fn add_unconnected(&mut self, source: &str, state: &mut StateStore) -> Result<()> {
        for known in Checkpoint::load(state, source)?.tables.values() {
            let Some(job) = self.engine.job_named(&known.definition.job) else { continue };
            let (name, key) = (known.name.clone(), known.definition.key.clone());
            let columns = known.definition.columns.iter().map(|column| (column.name.clone(), KeyType::Other)).collect();
            self.add_outputs(job, &TableShape { source: source.to_owned(), name, key, columns }, Some(OTHER_SOURCE));
        }
        Ok(())
    }

    fn add_all(&mut self, session: &mut CommandSession<'v>, summary: &mut Summary) -> Result<()> {
        let (engine, spec) = (self.engine, &session.definition.pipeline.spec);
        for name in &self.chosen {
            ensure!(engine.job_named(name).is_some(), "the pipeline has no job named {name}");
        }
        ensure!(
            spec.native_sources().next().is_some(),
            "the pipeline reads no database itself, so there is nothing to compare Redis with"
        );
        session.sources.iter().try_for_each(|source| self.add_source(source, &mut session.state, summary))?;
        for (name, _) in
            spec.native_sources().filter(|(name, _)| session.sources.iter().all(|source| source.name != **name))
        {
            self.add_unconnected(name, &mut session.state)?;
        }
        for (.., glob) in session.definition.pipeline.stream_sources() {
            for (stream, job) in session.state.owners().known_streams(&glob)? {
                let table = stream.rsplit(['.', ':']).next().unwrap_or_default();
                let why = Some(EXTERNAL);
                engine.job_named(&job).map(|job| {
                    self.add_outputs(job, &TableShape { name: table.to_owned(), ..TableShape::default() }, why)
                });
            }
        }
        for job in session.definition.jobs.iter().filter_map(|job| engine.job_named(&job.name)) {
            if self.is_chosen(job) && self.outputs.iter().all(|output| output.job != job) {
                summary
                    .job(self.engine.name_of(job))
                    .notes
                    .insert("no database has a table that it selects".to_owned());
            }
            if !self.chosen.is_empty()
                && self.is_chosen(job)
                && !self.outputs.iter().any(|one| one.job == job && one.is_read)
            {
                summary.complete = false;
            }
        }
        Ok(())
    }

    fn add_source(&mut self, source: &'v Source, state: &mut StateStore, summary: &mut Summary) -> Result<()> {
        for selected in &source.tables {
            let (tracked, job) = (&selected.tracked, selected.job);
            let obstacle = selected.obstacle().filter(|_| self.is_chosen(job));
            if let Some(obstacle) = &obstacle {
                summary.complete = false;
                summary.job(self.engine.name_of(job)).notes.insert(obstacle.clone());
            }
            let column = |column: &Column| {
                let name = selected.view.name_of(&column.name, tracked)?.to_owned();
                Some((name, source.database.key_type(&column.type_name)))
            };
            let columns = tracked.columns.iter().filter_map(column).collect();
            let shape = TableShape {
                source: source.name.clone(),
                name: tracked.table.name.clone(),
                key: selected.view.key(tracked),
                columns,
            };
            let outputs =
                self.add_outputs(job, &shape, obstacle.as_ref().map(|_| "its table cannot be read as the job needs"));
            self.outputs[outputs.clone()].iter_mut().for_each(|output| output.is_stopped = obstacle.is_some());
            for output in self.outputs[outputs.clone()].iter_mut().filter(|_| tracked.snapshot_sql.is_some()) {
                output.doubt = output.doubt.or(Some("the log gives rows that `snapshot_sql` leaves out"));
            }
            if self.outputs[outputs.clone()].iter().any(|output| output.is_read) {
                self.tables.push(CheckedTable { source, selected, outputs });
            }
        }
        for waiting in source.waiting.iter().filter(|waiting| self.is_chosen(waiting.job)).collect::<Vec<_>>() {
            summary.job(self.engine.name_of(waiting.job)).notes.insert(waiting.message());
        }
        // A table that has been dropped or renamed has no rows, and may still have keys.
        let listed = source.database.list_tables()?;
        for known in Checkpoint::load(state, &source.name)?.tables.values() {
            let table = source.database.table_named(&known.schema, &known.name);
            let is_gone = !listed.iter().any(|one| one.schema == known.schema && one.name == known.name);
            let (jobs, definition) = (selection::routes(&table, &source.capture, self.engine).jobs, &known.definition);
            if let Some(job) = jobs.into_iter().find(|job| is_gone && self.engine.name_of(*job) == definition.job) {
                let columns = definition
                    .columns
                    .iter()
                    .map(|column| (column.name.clone(), source.database.key_type(&column.type_name)));
                let shape = TableShape {
                    source: source.name.clone(),
                    name: known.name.clone(),
                    key: definition.key.clone(),
                    columns: columns.collect(),
                };
                for output in self.add_outputs(job, &shape, None) {
                    self.outputs[output].guess_fields(definition.columns.iter().map(|column| &column.name));
                }
            }
        }
        Ok(())
    }

    fn add_outputs(&mut self, job: JobId, table: &TableShape, unread: Option<&'static str>) -> std::ops::Range<usize> {
        let (start, unread) = (self.outputs.len(), (!self.is_chosen(job)).then_some(NOT_CHOSEN).or(unread));
        let engine = self.engine;
        let reaches = engine.footprints_of(job, &table.name, &table.key).into_iter().enumerate();
        self.outputs.extend(
            reaches.map(|(output, footprint)| CheckedOutput::new(engine, job, output, footprint, table, unread)),
        );
        start..self.outputs.len()
    }

    pub fn is_chosen(&self, job: JobId) -> bool {
        self.chosen.is_empty() || self.chosen.iter().any(|name| name == self.engine.name_of(job))
    }

    /// Whether something whose rows are not known may write to a key. That includes what goes through another name
    /// for the same server.
    pub fn shield_of(&self, target: usize, key: &str) -> impl Iterator<Item = &CheckedOutput> {
        let is_unknown = move |output: &CheckedOutput| match output.footprint.target {
            same if same == target => output.doubt.is_some(),
            other => self.addresses[other] == self.addresses[target],
        };
        self.outputs.iter().filter(move |output| is_unknown(output) && output.may_write(key))
    }

    /// Says of each output what was left out.
    pub fn note_limits(&self, summary: &mut Summary) {
        for index in 0..self.outputs.len() {
            let output = &self.outputs[index];
            let (job, label) = (output.job, &output.footprint.label);
            let blindness = output.doubt.or((!output.has_prefix()).then_some("its keys start with no fixed text"));
            let mut notes = Vec::from_iter(blindness.map(|why| match output.is_read {
                true => format!("{label}: cannot tell which keys no row explains, since {why}"),
                false => format!("{label} is not compared, since {why}"),
            }));
            let volatile = output.fields.iter().filter(|(_, is_volatile)| **is_volatile);
            notes.extend(volatile.take(10).map(|(path, _)| {
                let field = if path.is_empty() { "the value".to_owned() } else { path.join(".") };
                format!("{label}: {field} is not compared, since it depends on chance, the clock or the old row")
            }));
            let is_blind = blindness.is_some() && output.footprint.data_type != crate::spec::DataType::Stream;
            let (is_read, is_external) = (output.is_read, output.doubt == Some(EXTERNAL));
            if self.is_chosen(job) {
                let summary = summary.job(self.engine.name_of(job));
                summary.has_unread_outputs |= !is_read;
                summary.has_database |= !is_external;
                summary.notes.extend(notes);
                summary.exhaustive &= !is_blind;
            }
        }
    }
}
