//! The controllers. A reconcile is accept, build, apply, observe and report, and only apply and observe do I/O.

mod accept;
mod apply;
mod build;
mod cache;
mod config;
mod custom;
mod finalize;
mod findings;
mod health;
mod metrics;
mod observe;
mod publish;
mod reconcile;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;

use crate::monitoring;
use metrics::Metrics;

const LEASE_SECONDS: u64 = 15;
/// The leader renews its lease this long before it ends.
const RENEW_AHEAD_SECONDS: u64 = 10;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The image of processor pods
    #[arg(long, env = "RDI_IMAGE")]
    image: String,
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: String,
    /// A pull secret for processor pods, which must be in each pipeline's namespace
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    image_pull_secrets: Vec<String>,
    /// The only namespace to watch [default: all]
    #[arg(long)]
    namespace: Option<String>,
    /// Works only while it holds this Lease, in its own namespace
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
    /// The name under which it holds the Lease
    #[arg(long, value_name = "NAME", env = "HOSTNAME", default_value = "rdi")]
    lease_holder: String,
    /// How long the deletion of a pipeline waits for its keys to be removed
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    release_timeout: u32,
    /// Serves /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The log settings that processor pods are given.
    #[arg(skip)]
    pub processor_env: Vec<(&'static str, String)>,
}

/// Runs until `termination`. Every step can be repeated, so a reconcile in hand is simply dropped.
pub async fn run(options: Options, termination: impl Future<Output = ()>) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    let metrics = Arc::new(Metrics::default());
    if let Some(address) = options.listen {
        let metrics = Arc::clone(&metrics);
        monitoring::serve(address, axum::Router::new(), move || metrics.render()).await?;
    }
    let lead = || reconcile::run_controllers(client.clone(), options.clone(), Arc::clone(&metrics));
    let Some(lease) = &options.lease else {
        tokio::select! { () = lead() => {}, () = termination => {} }
        return Ok(());
    };
    // A pod that restarts must not take itself for the holder that it was.
    let holder = format!("{}_{}", options.lease_holder, uuid::Uuid::new_v4().simple());
    let lease = LeaseManagerBuilder::new(client.clone(), lease).with_namespace(client.default_namespace());
    let lease = lease.with_identity(holder).with_duration(LEASE_SECONDS).with_grace(RENEW_AHEAD_SECONDS);
    let (mut is_leader, renewing) = lease.build().await.context("cannot create the Lease")?.watch().await;
    let terms = async {
        while is_leader.wait_for(|leads| *leads).await.is_ok() {
            tokio::select! { () = lead() => {}, _ = is_leader.wait_for(|leads| !*leads) => {} }
            metrics.step_down();
            tracing::warn!("lost the lease");
        }
    };
    tokio::select! { () = terms => {}, () = termination => {} }
    drop(is_leader);
    renewing.await?.map(drop).context("cannot give up the Lease")
}
