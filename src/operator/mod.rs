//! The controllers. A reconcile is accept, build, apply, observe and report, and only apply and observe do I/O.

mod accept;
mod apply;
mod build;
mod cache;
mod config;
mod context;
mod controllers;
mod custom;
mod finalize;
mod findings;
mod health;
mod lease;
mod metrics;
mod mounts;
mod observe;
mod options;
mod plan;
mod pod;
mod publish;
mod reconcile;
mod shutdown;
mod status;

use std::sync::Arc;

use anyhow::Context;
use kube::{Client, Config};
use lease::Lease;
use metrics::Metrics;
pub use options::Options;

use crate::monitoring;

/// Runs until `termination`. Every step can be repeated, so a reconcile in hand is simply dropped.
pub async fn run(options: Options, termination: impl Future<Output = ()>) -> anyhow::Result<()> {
    let config = Config::infer().await.context("cannot find a cluster")?;
    let client = Client::try_from(config.clone())?;
    let metrics = Arc::new(Metrics::default());
    if let Some(address) = options.listen {
        let metrics = Arc::clone(&metrics);
        monitoring::serve(address, axum::Router::new(), move || metrics.render()).await?;
    }
    let lead = || controllers::run(client.clone(), options.clone(), Arc::clone(&metrics));
    let Some(lease) = &options.lease else {
        tokio::select! { () = lead() => {}, () = termination => {} }
        return Ok(());
    };
    let mut termination = std::pin::pin!(termination);
    let lease = tokio::select! {
        lease = Lease::create(config, lease, &options.lease_holder) => lease?,
        () = &mut termination => return Ok(()),
    };
    let terms = async {
        loop {
            lease.serve_term(lead(), || metrics.step_down()).await;
        }
    };
    tokio::select! { () = terms => {}, () = termination => {} }
    lease.give_up().await
}
