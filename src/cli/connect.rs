//! `validate --connect`: looks at a pipeline's servers and tables, and changes nothing.

use std::io::{self, Write};

use super::problems::Totals;
use crate::collector::settings::Settings;
use crate::engine::{self, Engine, JobId};
use crate::error::PipelineError;
use crate::secrets::Secrets;
use crate::sink::FencedWriter;
use crate::source::database::{Fault, Faults};
use crate::spec::{Definition, JobSource, Severity};
use crate::state::StateStore;
use crate::tables::checkpoint::Checkpoint;
use crate::tables::include_tables::view_message;
use crate::tables::selection::{self, Selection};

pub(super) struct Check<'c, W> {
    pub secrets: &'c Secrets,
    pub totals: &'c mut Totals,
    pub out: &'c mut W,
}

impl<W: Write> Check<'_, W> {
    pub fn pipeline(&mut self, definition: &Definition) -> io::Result<()> {
        let (engine, verdict) = engine::compile(definition);
        if verdict.pipeline.has_errors() {
            return Ok(());
        }
        let (pipeline, spec) = (&definition.pipeline, &definition.pipeline.spec);
        self.secrets
            .conflicts(pipeline)
            .iter()
            .try_for_each(|warning| self.say(Severity::Warning, "secrets", warning))?;
        let globs: Vec<_> = pipeline.stream_sources().map(|(.., glob)| glob).collect();
        let state = StateStore::connect(pipeline, self.secrets);
        self.error(state.and_then(|mut state| state.streams().check_server(globs.iter().map(String::as_str))))?;
        for target in (0..spec.targets.len()).map(|index| FencedWriter::connect(spec, index, self.secrets, None)) {
            self.error(target.and_then(|mut target| target.require_commands(&engine)))?;
        }
        for (source, _) in spec.managed_sources() {
            self.error(Settings::resolve(pipeline, source, self.secrets))?;
            writeln!(self.out, "sources.{source}: note: only its collector can log in, so the database was not tried")?;
        }
        let mut fed = Some(Vec::new()).filter(|_| !spec.has_stream_source());
        for (source, _) in spec.native_sources() {
            let found = self.source(definition, &engine, source)?;
            fed = fed.zip(found).map(|(fed, found)| [fed, found].concat());
        }
        for job in
            definition.jobs.iter().filter(|job| !job.spec.source.as_ref().is_some_and(JobSource::selects_the_rest))
        {
            if engine.job_named(&job.name).zip(fed.as_ref()).is_some_and(|(job, fed)| !fed.contains(&job)) {
                self.say(Severity::Error, &job.label(), "no source has a table that this job selects")?;
            }
        }
        Ok(())
    }

    /// Gives the jobs that have a table in it, if it could be looked at.
    fn source(&mut self, definition: &Definition, engine: &Engine, source: &str) -> io::Result<Option<Vec<JobId>>> {
        let Some(capture) = &definition.pipeline.capture_of(source) else { return Ok(None) };
        // With no `state`, the tables are checked as for a first start.
        let progress = StateStore::connect(&definition.pipeline, self.secrets)
            .and_then(|mut state| Checkpoint::load(&mut state, source));
        let inspected = crate::source::connect(capture, self.secrets).and_then(|database| {
            Ok((
                selection::select(&*database, capture, engine, &progress.unwrap_or_default())?,
                database.inspect()?.faults,
            ))
        });
        let Some((Selection { tables, waiting, views, warnings, .. }, mut faults)) = self.error(inspected)? else {
            return Ok(None);
        };
        faults.warnings.extend(warnings.into_iter().chain(waiting.iter().map(|one| Fault::new(one.message(), None))));
        self.faults(&format!("sources.{source}"), &faults)?;
        let label_of = |job| {
            let name = engine.name_of(job);
            definition.jobs.iter().find(|job| job.name == name).map_or(name.to_owned(), |job| job.label())
        };
        views.iter().try_for_each(|(view, job)| self.say(Severity::Error, &label_of(*job), &view_message(view)))?;
        for table in &tables {
            let label = label_of(table.job);
            table.include_errors.iter().try_for_each(|why| self.say(Severity::Error, &label, why))?;
            table.missing.iter().try_for_each(|column| self.say(Severity::Error, &label, &column.message))?;
            self.faults(&label, &table.faults)?;
            table.view.notes(&table.tracked).iter().try_for_each(|note| self.say(Severity::Warning, &label, note))?;
        }
        Ok(Some(tables.iter().map(|table| table.job).chain(views.iter().map(|(_, job)| *job)).collect()))
    }

    fn faults(&mut self, place: &str, faults: &Faults) -> io::Result<()> {
        let errors = faults.errors.iter().map(|fault| (Severity::Error, fault));
        for (severity, Fault { message, sql }) in
            errors.chain(faults.warnings.iter().map(|fault| (Severity::Warning, fault)))
        {
            self.say(severity, place, message)?;
            sql.iter().try_for_each(|sql| writeln!(self.out, "    {sql};"))?;
        }
        Ok(())
    }

    fn error<T>(&mut self, result: Result<T, PipelineError>) -> io::Result<Option<T>> {
        result.map(Some).or_else(|error| self.say(Severity::Error, "connect", &error.message).map(|()| None))
    }

    fn say(&mut self, severity: Severity, place: &str, message: &str) -> io::Result<()> {
        *if severity == Severity::Error { &mut self.totals.errors } else { &mut self.totals.warnings } += 1;
        writeln!(self.out, "{place}: {severity}: {message}")
    }
}
