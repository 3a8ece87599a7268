use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use super::finding::Finding;
use super::input::PipelineArgs;
use crate::collector::jobs::Jobs;
use crate::collector::properties::Properties;
use crate::collector::settings::{Selection, Settings};
use crate::connect;
use crate::spec::Collector;
use crate::stderr::remark;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Which source, if several have a collector
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Where to save the database's certificates, which the properties then name
    #[arg(long, value_name = "FOLDER")]
    certificates: Option<PathBuf>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Finding> {
    let Some(definition) = args.pipeline.load_valid(&mut io::stderr())? else { return Ok(Finding::Wrong) };
    let (pipeline, secrets) = (&definition.pipeline, args.pipeline.secrets());
    let is_chosen = |name: &String| args.source.as_ref().is_none_or(|chosen| chosen == name);
    let sources =
        pipeline.spec.sources.iter().filter(|(name, source)| source.collected_by().is_some() && is_chosen(name));
    let (name, source) = match Vec::from_iter(sources)[..] {
        [only] => only,
        [] => bail!("no such source has a collector; give one `collector: external`"),
        _ => bail!("several sources have a collector; choose one with --source"),
    };
    let settings = Settings::resolve(pipeline, name, &secrets)?;
    ensure!(
        !settings.has_files() || args.certificates.is_some(),
        "the source has certificates; name a folder for them with --certificates"
    );
    let tables =
        settings.limits.clone() + &Jobs::of(&definition, &crate::engine::compile(&definition).0, name).pattern();
    let (mode, folder) =
        (source.property("snapshot.mode"), std::path::absolute(args.certificates.as_deref().unwrap_or(".".as_ref()))?);
    let mut properties = settings.for_tables(
        &Selection { tables, ..Selection::default() },
        mode.as_deref().unwrap_or("initial"),
        &folder,
    )?;
    let state = connect::resolve(pipeline.spec.state_connection().context("the pipeline has no `state`")?, &secrets)?;
    add_sink(&mut properties, &state)?;
    if source.collected_by() != Some(Collector::External) {
        remark(format!("note: set `collector: external` on {name}, or the processor runs a collector too"));
    }
    write!(io::stdout(), "{properties}")?;
    Ok(Finding::Fine)
}

fn add_sink(properties: &mut Properties, state: &crate::redis::Options) -> anyhow::Result<()> {
    ensure!(
        state.sentinel.is_none(),
        "Debezium's own client cannot follow a Sentinel; let the processor run the collector"
    );
    let ((host, port), login) = (&state.addresses[0], &state.credentials);
    properties.sink("address", format!("{host}:{port}")).sink("db.index", login.db);
    for (name, value) in [("user", &login.user), ("password", &login.password)] {
        value.iter().for_each(|value| _ = properties.sink(name, value));
    }
    if let Some(tls) = &state.tls {
        properties.sink("ssl.enabled", true).sink("ssl.hostname.verification.enabled", true);
        if tls.roots.is_some() || tls.own.is_some() {
            remark(
                "note: put the certificates of `state` in key stores, and add debezium.sink.redis.ssl.truststore.* and keystore.*",
            );
        }
    }
    // No one would read or trim their stream.
    properties.source("include.schema.changes", false);
    Ok(())
}
