use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;

use super::finding::Finding;
use super::input::PipelineArgs;
use super::runtime;
use super::stop::Stop;
use super::watched::{Next, Watched};
use crate::command::release::release;
use crate::monitoring;
use crate::pipeline::{Config, Options, Share, Supervisor};
use crate::secrets::Secrets;
use crate::spec::{Definition, ReclaimPolicy};
use crate::status::Report;
use crate::verify::BackgroundCheck;

const RELEASE_INTERVAL: Duration = Duration::from_secs(2);
/// How long a terminating pod goes on trying to release its pipeline.
const LAST_RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Exits once all that the sources held is written or rejected
    #[arg(long)]
    until_idle: bool,
    /// Serves /status, /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Reads only this pod's share of the streams, counting from 0
    #[arg(long, value_name = "INDEX", env = "RDI_REPLICA", default_value = "0")]
    replica: u16,
    /// The number of processes that share the streams
    #[arg(long, value_name = "COUNT", default_value = "1")]
    replicas: u16,
    /// Takes that number from the pipeline's `replicas`
    #[arg(long, conflicts_with = "replicas")]
    replicas_from_spec: bool,
    /// Takes up valid changes of PATH while running
    #[arg(long, conflicts_with = "until_idle")]
    watch: bool,
    /// The folder with Debezium Server's run.sh, for sources that have a collector
    #[arg(long, value_name = "FOLDER", env = "RDI_DEBEZIUM_SERVER")]
    debezium_server: Option<std::path::PathBuf>,
    /// Set by the operator, which then tells a terminating pod whether to release its pipeline
    #[arg(long, env = "RDI_POD_UID", hide = true)]
    pod_uid: Option<String>,
    #[command(flatten)]
    log: runtime::LogArgs,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Finding> {
    anyhow::ensure!(args.replicas_from_spec || args.replica < args.replicas, "--replica must be less than --replicas");
    args.log.start();
    runtime::block_on(async {
        let termination = runtime::termination()?;
        let mut watched = Watched::new(&args.pipeline);
        let Some(definition) = watched.load()? else { return Ok(Finding::Wrong) };
        anyhow::ensure!(
            !args.until_idle || definition.pipeline.spec.managed_sources().next().is_none(),
            "--until-idle cannot be used with a collector, which does not tell when it has caught up"
        );
        let options = Options {
            debezium_server: args.debezium_server.clone(),
            secrets: args.pipeline.secrets(),
            until_idle: args.until_idle,
            is_observed: args.listen.is_some(),
            only_source: None,
        };
        let (secrets, supervisor) =
            (options.secrets.for_release(), Arc::new(Supervisor::start(args.config(definition, &watched), options)));
        let (release_report, check) = (Arc::default(), BackgroundCheck::default());
        if !args.until_idle {
            check.start(Arc::clone(&supervisor), args.pipeline.secrets())?;
        }
        let (stop, pod_uid) = (Stop::default(), args.pod_uid.clone().filter(|_| args.listen.is_some()));
        if let Some(address) = args.listen {
            let routes =
                pod_uid.iter().fold(Router::new(), |routes, uid| routes.route("/stop", stop.route(uid.clone())));
            serve(address, routes, Arc::clone(&supervisor), check, Arc::clone(&release_report)).await?;
        }
        let mut termination = pin!(async {
            termination.await;
            let is_retained =
                supervisor.config().definition.pipeline.spec.reclaim_policy == Some(ReclaimPolicy::Retain);
            pod_uid.is_some() && !is_retained && stop.wait_for_operator().await
        });
        let running = Arc::clone(&supervisor);
        let mut result = tokio::task::spawn_blocking(move || running.wait());
        let end = loop {
            tokio::select! {
            result = &mut result => return Ok(finding(result?)),
            release = &mut termination => break if release { End::ReleaseAndExit } else { End::Exit },
            next = watched.next(), if args.watch => match next {
            Next::Run(definition) => supervisor.reconfigure(args.config(*definition, &watched)),
            Next::Release => break End::Release,
            },
            }
            tracing::info!("the configuration has changed");
        };
        supervisor.stop();
        match result.await? {
            Ok(()) if end != End::Exit => tracing::info!("releasing the pipeline"),
            Ok(()) if args.until_idle => return Ok(finding(Err("it was stopped before all was written"))),
            result => return Ok(finding(result)),
        }
        let releaser = Releaser { config: supervisor.config(), secrets, report: &release_report };
        let is_wanted_last = end == End::ReleaseAndExit
            || tokio::select! { result = releaser.keep_trying(|_| false) => result.map(|_| false)?, release = termination => release };
        if is_wanted_last {
            let deadline = Instant::now() + LAST_RELEASE_TIMEOUT;
            stop.answer(releaser.keep_trying(|report| report.is_released || Instant::now() > deadline).await?).await;
        }
        Ok(Finding::Fine)
    })
}

#[derive(PartialEq)]
enum End {
    Exit,
    /// The pipeline is being deleted, and the operator will stop the pod.
    Release,
    /// The namespace is being deleted.
    ReleaseAndExit,
}

/// `release_report` takes the place of the workers' report once they have ended.
async fn serve(
    address: SocketAddr,
    routes: Router,
    supervisor: Arc<Supervisor>,
    check: BackgroundCheck,
    release_report: Arc<Mutex<Option<Report>>>,
) -> anyhow::Result<()> {
    let for_metrics = Arc::clone(&supervisor);
    let report = move || {
        let mut report = release_report.lock().clone().unwrap_or_else(|| supervisor.report());
        check.add_to(&mut report);
        report
    };
    let for_status = report.clone();
    let routes = routes.route("/status", get(move || std::future::ready(Json(for_status()))));
    monitoring::serve(address, routes, move || for_metrics.metrics().render(&report())).await
}

struct Releaser<'r> {
    config: Arc<Config>,
    secrets: Secrets,
    report: &'r Mutex<Option<Report>>,
}

impl Releaser<'_> {
    /// One success may not be enough, since another pod may still have been writing.
    async fn keep_trying(&self, is_enough: impl Fn(&Report) -> bool) -> anyhow::Result<Report> {
        loop {
            let (config, secrets) = (Arc::clone(&self.config), self.secrets.clone());
            let result = tokio::task::spawn_blocking(move || release(&config.definition.pipeline, &secrets)).await?;
            let report = Report { is_released: result.is_ok(), error: result.err(), ..Report::default() };
            *self.report.lock() = Some(report.clone());
            if is_enough(&report) {
                return Ok(report);
            }
            tokio::time::sleep(RELEASE_INTERVAL).await;
        }
    }
}

fn finding(result: Result<(), impl std::fmt::Display>) -> Finding {
    Finding::wrong_if(result.inspect_err(|error| tracing::error!("{error}")).is_err())
}

impl Args {
    fn config(&self, definition: Definition, watched: &Watched) -> Config {
        let replicas = definition.pipeline.spec.replicas.filter(|_| self.replicas_from_spec).unwrap_or(self.replicas);
        Config::new(definition, Share { replica: self.replica, replicas }, watched.hash.clone())
    }
}
