use std::io::{self, Write};

use anyhow::ensure;

use super::finding::Finding;
use super::input::PipelineArgs;
use crate::command::backfill::{Requested, is_named, request_backfill};
use crate::stderr::remark;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// As `table` or `schema.table`; may be repeated. Lets a table that waits pass to the `*` job [default: all]
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Finding> {
    let Some(definition) = args.pipeline.load_valid(&mut io::stderr())? else { return Ok(Finding::Wrong) };
    let spec = &definition.pipeline.spec;
    ensure!(
        spec.native_sources().chain(spec.managed_sources()).next().is_some() || !args.tables.is_empty(),
        "the pipeline reads no database itself; have Debezium take a snapshot"
    );
    let Requested { backfills, releases } = request_backfill(&definition, &args.pipeline.secrets(), &args.tables)?;
    backfills.iter().try_for_each(|table| writeln!(io::stdout(), "{table} will be read again"))?;
    for table in &releases {
        writeln!(io::stdout(), "{table} may now pass to the `*` job; to read it again, have Debezium take a snapshot")?;
    }
    let requested: Vec<_> = backfills.union(&releases).collect();
    let unknown: Vec<_> =
        args.tables.iter().filter(|given| !requested.iter().any(|table| is_named(given, table))).collect();
    unknown.iter().for_each(|table| remark(format!("error: the pipeline follows no table named {table}")));
    if requested.is_empty() && unknown.is_empty() {
        remark("error: the pipeline follows no table yet; run it first");
    }
    Ok(Finding::wrong_if(requested.is_empty() || !unknown.is_empty()))
}
