//! Lets one operator work at a time.

use std::time::Duration;

use anyhow::Context;
use kube::{Client, Config};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};

const LEASE_SECONDS: u64 = 15;
/// The leader renews its lease this long before it ends.
const RENEW_AHEAD_SECONDS: u64 = 10;
/// A renewal that hangs must fail before the lease ends.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Lease(LeaseManager);

impl Lease {
    pub async fn create(mut config: Config, name: &str, holder: &str) -> anyhow::Result<Lease> {
        let (namespace, timeout) = (config.default_namespace.clone(), Some(REQUEST_TIMEOUT));
        (config.connect_timeout, config.read_timeout) = (timeout, timeout);
        // A pod that restarts must not take itself for the holder that it was.
        let (client, identity) = (Client::try_from(config)?, format!("{holder}_{}", uuid::Uuid::new_v4().simple()));
        loop {
            let lease =
                LeaseManagerBuilder::new(client.clone(), name).with_namespace(&namespace).with_identity(&identity);
            match lease.with_duration(LEASE_SECONDS).with_grace(RENEW_AHEAD_SECONDS).build().await {
                Ok(lease) => return Ok(Lease(lease)),
                Err(error) => tracing::warn!("cannot create the Lease, and will try again: {error}"),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Waits for the lease, and does the work until the lease is lost or cannot be renewed. The library's own `watch`
    /// would go on leading for as long as it cannot reach the API server.
    pub async fn serve_term(&self, work: impl Future<Output = ()>, step_down: impl FnOnce()) {
        let mut result = self.0.changed().await;
        if let Ok(true) = result {
            result = tokio::select! { () = work => Ok(false), result = self.0.changed() => result };
            step_down();
            tracing::warn!("lost the lease");
        }
        let Err(error) = result else { return };
        tracing::warn!("cannot hold the lease: {error}");
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            if self.give_up().await.is_ok() {
                return;
            }
        }
    }

    pub async fn give_up(&self) -> anyhow::Result<()> {
        self.0.release().await.context("cannot give up the Lease")
    }
}
