use std::io::{self, Write};

use super::Finding;
use super::input::PipelineArgs;
use crate::{processor, wording};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    pipeline: PipelineArgs,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Finding> {
    let Some(definition) = args.pipeline.load_valid(&mut io::stderr())? else { return Ok(Finding::Wrong) };
    let removed = processor::release(&definition.pipeline, &args.pipeline.secrets())?;
    writeln!(io::stdout(), "removed {}", wording::counted(removed, "key"))?;
    Ok(Finding::Fine)
}
