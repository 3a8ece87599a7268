//! A terminating processor pod's side of `POST /stop`, by which the operator says whether to release the pipeline.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::status::{Report, StopRequest};

/// With the release, it must fit in a pod's grace period of 30 s. The workers go on meanwhile.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(15);
/// The operator may hear of a pod's deletion before the kubelet does.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
enum Stage {
    #[default]
    Running,
    Terminating,
    Told {
        release: bool,
    },
    Released(Box<Report>),
}

#[derive(Clone, Default)]
pub(super) struct Stop(watch::Sender<Stage>);

impl Stop {
    /// A request counts only after SIGTERM, so that no one can stop a running pipeline with it.
    pub fn route(&self, pod_uid: String) -> MethodRouter {
        let stage = self.0.clone();
        post(async move |Json(request): Json<StopRequest>| {
            let mut changes = stage.subscribe();
            let is_terminating = async { changes.wait_for(|stage| !matches!(stage, Stage::Running)).await.is_ok() };
            if request.pod_uid != pod_uid || timeout(SIGNAL_TIMEOUT, is_terminating).await != Ok(true) {
                return Err(StatusCode::CONFLICT);
            }
            stage.send_modify(|stage| {
                if matches!(stage, Stage::Terminating) {
                    *stage = Stage::Told { release: request.release };
                }
            });
            let has_ended = |stage: &Stage| !matches!(stage, Stage::Told { release: true });
            match changes.wait_for(has_ended).await.as_deref() {
                Ok(Stage::Released(report)) => Ok(Json(report.clone())),
                _ => Err(StatusCode::NO_CONTENT),
            }
        })
    }

    /// For after SIGTERM. Returns whether the operator wants the pipeline released.
    pub async fn wait_for_operator(&self) -> bool {
        self.0.send_replace(Stage::Terminating);
        let mut changes = self.0.subscribe();
        let told = timeout(OPERATOR_TIMEOUT, changes.wait_for(|stage| matches!(stage, Stage::Told { .. }))).await;
        matches!(told.ok().and_then(Result::ok).as_deref(), Some(Stage::Told { release: true }))
    }

    /// Returns once the operator has had time to read the answer.
    pub async fn answer(&self, report: Report) {
        self.0.send_replace(Stage::Released(report.into()));
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
