//! Asks processor pods how they are.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::Request;
use axum::http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::status::{HTTP_PORT, Report, StopRequest};

const TIMEOUT: Duration = Duration::from_secs(2);
/// A pod's grace period.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// One lost answer does not change a status: the last one stands in for this long.
const REPORT_LIFETIME: Duration = Duration::from_secs(10);
const MAX_REPORT_BYTES: usize = 16 << 20;

pub(super) struct SeenPod {
    pub pod: Arc<Pod>,
    pub report: Option<Arc<Report>>,
}

pub(super) struct Observer {
    client: Client<HttpConnector, Full<Bytes>>,
    /// By the pod's UID.
    recent: Mutex<HashMap<String, (Instant, Arc<Report>)>>,
}

impl Observer {
    pub fn new() -> Observer {
        // An address may pass to another pod, so no connection is kept.
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Observer { client, recent: Mutex::default() }
    }

    pub async fn observe(&self, pods: Vec<Arc<Pod>>) -> Vec<SeenPod> {
        self.recent.lock().retain(|_, (taken, _)| taken.elapsed() < REPORT_LIFETIME);
        futures::future::join_all(pods.into_iter().map(async |pod| SeenPod { report: self.report_of(&pod).await, pod }))
            .await
    }

    /// Returns the pod's report, if it has released its pipeline or has tried to.
    pub async fn request_stop(&self, pod: &Pod, stop: &StopRequest) -> Option<Report> {
        let request =
            Request::post(format!("http://{}/stop", address_of(pod)?)).header(CONTENT_TYPE, "application/json");
        self.fetch(request.body(serde_json::to_vec(stop).ok()?.into()).ok()?, STOP_TIMEOUT).await
    }

    async fn report_of(&self, pod: &Pod) -> Option<Arc<Report>> {
        let address = address_of(pod).filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        let fetched =
            self.fetch(Request::get(format!("http://{address}/status")).body(Full::default()).ok()?, TIMEOUT).await;
        let (mut recent, uid) = (self.recent.lock(), pod.uid()?);
        recent.extend(fetched.map(|report| (uid.clone(), (Instant::now(), Arc::new(report)))));
        recent.get(&uid).map(|(_, report)| Arc::clone(report))
    }

    async fn fetch(&self, request: Request<Full<Bytes>>, timeout: Duration) -> Option<Report> {
        let exchange = async {
            let response = self.client.request(request).await.ok()?;
            Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await.ok()
        };
        serde_json::from_slice(&tokio::time::timeout(timeout, exchange).await.ok()??.to_bytes()).ok()
    }
}

/// `None` unless a container of the pod runs.
fn address_of(pod: &Pod) -> Option<SocketAddr> {
    let status = pod.status.as_ref()?;
    let mut states = status.container_statuses.iter().flatten().filter_map(|container| container.state.as_ref());
    let ip = status.pod_ip.as_ref().filter(|_| states.any(|state| state.running.is_some()))?;
    Some(SocketAddr::new(ip.parse().ok()?, HTTP_PORT))
}
