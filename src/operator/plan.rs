//! What was last decided for each pipeline. It spares an unchanged pipeline from being compiled and applied again.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::accept::Accepted;
use super::build::Desired;
use super::custom::Custom;
use crate::spec::{BACKFILL_ANNOTATION, Json, VERIFY_ANNOTATION};

/// By the pipeline's UID.
pub(super) type Plans = Mutex<HashMap<String, Plan>>;

/// It is also newer than the cached ConfigMap.
#[derive(Clone)]
pub(super) struct Plan {
    pub inputs: Inputs,
    pub accepted: Arc<Accepted>,
    pub applied: Vec<Applied>,
    /// What the API server has refused, it may admit once a policy has changed.
    pub is_vetoed: bool,
    /// See [`Proposal::unrecorded`](super::accept::Proposal).
    pub unrecorded: Vec<Json>,
    /// See [`Proposal::released`](super::accept::Proposal).
    pub released: Vec<String>,
    pub made: Timestamp,
    /// When the pipeline was last changed, or had all its pods.
    pub stable_since: Timestamp,
}

/// An object that has been applied, and the generation that it then had.
#[derive(Clone, PartialEq)]
pub(super) struct Applied {
    pub desired: Desired,
    pub generation: Option<i64>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Inputs {
    pipeline: Version,
    jobs: Vec<Version>,
    /// The jobs that name a pipeline which does not exist.
    strays: Vec<Version>,
}

#[derive(Clone, PartialEq)]
struct Version {
    uid: Option<String>,
    generation: Option<i64>,
    requests: [Option<String>; 2],
}

impl Inputs {
    pub fn of(pipeline: &Custom, jobs: &[Arc<Custom>], strays: &[Arc<Custom>]) -> Inputs {
        let version = |object: &Custom| Version {
            uid: object.uid(),
            generation: object.metadata.generation,
            requests: [BACKFILL_ANNOTATION, VERIFY_ANNOTATION].map(|name| object.annotations().get(name).cloned()),
        };
        let [jobs, strays] = [jobs, strays].map(|objects| objects.iter().map(|object| version(object)).collect());
        Inputs { pipeline: version(pipeline), jobs, strays }
    }
}
