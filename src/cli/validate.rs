use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;

use super::{Finding, problems};
use crate::spec::{self, CONFIG_MOUNT, Severity};

#[derive(clap::Args)]
pub(super) struct Args {
    /// RDI folders, job files, and files or folders of manifests
    #[arg(value_name = "PATH", default_value = CONFIG_MOUNT)]
    paths: Vec<PathBuf>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Finding> {
    let loaded = spec::load(&args.paths)?;
    let pipelines = loaded.definitions.len();
    let jobs =
        loaded.definitions.iter().map(|definition| definition.jobs.len()).sum::<usize>() + loaded.lone_jobs.len();
    ensure!(pipelines + jobs > 0, "found no pipeline and no job to check");
    let mut out = io::stdout().lock();
    let totals = problems::report(&loaded, Severity::Note, &mut out)?;
    let counts = [(pipelines, "pipeline"), (jobs, "job"), (totals.errors, "error"), (totals.warnings, "warning")];
    let [pipelines, jobs, errors, warnings] = counts.map(|(count, noun)| crate::wording::counted(count as u64, noun));
    writeln!(out, "{pipelines} and {jobs}: {errors}, {warnings}")?;
    Ok(Finding::wrong_if(totals.errors > 0))
}
