//! Prints problems as a compiler does.

use std::io::{self, Write};

use crate::engine;
use crate::spec::{Declared, Loaded, Problems, Severity};

/// Finding a line means reading the file again, which would take long for a file that is wrong all over.
const MAX_SHOWN_PER_DOCUMENT: usize = 100;

#[derive(Default)]
pub(super) struct Totals {
    pub errors: usize,
    pub warnings: usize,
}

/// Compiles everything, and prints the problems that are at least as grave as `least`.
pub(super) fn report(loaded: &Loaded, least: Severity, out: &mut impl Write) -> io::Result<Totals> {
    let mut totals = Totals::default();
    for definition in &loaded.definitions {
        let (_, verdict) = engine::compile(definition);
        totals.print(&definition.pipeline, &verdict.pipeline, least, out)?;
        definition
            .jobs
            .iter()
            .zip(&verdict.jobs)
            .try_for_each(|(job, problems)| totals.print(job, problems, least, out))?;
    }
    loaded.lone_jobs.iter().try_for_each(|job| totals.print(job, &engine::compile_lone(job).1, least, out))?;
    Ok(totals)
}

impl Totals {
    pub fn print<T>(
        &mut self,
        of: &Declared<T>,
        problems: &Problems,
        least: Severity,
        out: &mut impl Write,
    ) -> io::Result<()> {
        self.errors += problems.of(Severity::Error).count();
        self.warnings += problems.of(Severity::Warning).count();
        let file = of.origin.as_ref().map_or(of.name.clone(), |origin| origin.file.display().to_string());
        let mut shown: Vec<_> = problems.iter().filter(|problem| problem.severity <= least).collect();
        shown.sort_by_key(|problem| problem.severity);
        let hidden = shown.split_off(shown.len().min(MAX_SHOWN_PER_DOCUMENT)).len();
        let mut located: Vec<_> = shown.into_iter().map(|problem| (of.line_of(problem), problem)).collect();
        located.sort_by_key(|(line, _)| *line);
        for (line, problem) in located {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            writeln!(out, "{file}{line}: {}: {problem}", problem.severity)?;
            problem
                .excerpt
                .iter()
                .flat_map(|excerpt| excerpt.lines())
                .try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        if hidden > 0 { writeln!(out, "{file}: and {hidden} more") } else { Ok(()) }
    }
}
