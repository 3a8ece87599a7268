//! The cluster with a node that `RDI_TEST_CONTEXT` names, with the chart installed once for all tests.

use std::sync::OnceLock;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::kube::{Kube, pipeline};
use super::pipeline::pipeline_spec;
use super::process::Run;
use super::redis::Redis;
use super::{Json, env, json};

static OPERATOR: OnceLock<Kube> = OnceLock::new();
static TURN: RwLock<()> = RwLock::new(());

/// The operator's namespace.
pub fn operator() -> &'static Kube {
    OPERATOR.get_or_init(|| {
        let kube = Kube { kubeconfig: None, context: env("RDI_TEST_CONTEXT").unwrap(), namespace: "default".into() }
            .new_namespace();
        let image = env("RDI_TEST_IMAGE").unwrap();
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let values =
            format!("image.repository={repository},image.tag={tag},image.pullPolicy=Never,releaseTimeoutSeconds=90");
        let values = env("RDI_TEST_COLLECTOR_IMAGE")
            .iter()
            .fold(values, |values, image| format!("{values},collector.image={image}"));
        kube.helm(&["install", "rdi-operator", "charts/rdi-operator", "--wait", "--take-ownership", "--set", &values])
            .run()
            .ok();
        kube.wait_for_crds();
        kube
    })
}

pub fn uninstall() {
    if let Some(kube) = OPERATOR.get() {
        kube.helm(&["uninstall", "rdi-operator"]).run();
        kube.kubectl(&["delete", "namespace", &kube.namespace, "--wait=false"]).run();
    }
}

/// For a test that leaves the operator alone.
pub fn share_operator() -> RwLockReadGuard<'static, ()> {
    TURN.read()
}

/// For a test that stops the operator, or counts its work.
pub fn own_operator() -> RwLockWriteGuard<'static, ()> {
    TURN.write()
}

pub fn server(has_json: bool) -> Redis {
    Redis::start_with(&env("RDI_TEST_HOST_IP").unwrap(), has_json, &[])
}

/// A namespace that is deleted afterwards.
pub struct Tenant(Kube);

impl Tenant {
    pub fn new() -> Tenant {
        Tenant(operator().new_namespace())
    }

    /// Applies the pipeline `shop`. It asks for little CPU, so that many fit on a small node.
    pub fn apply_pipeline(&self, state: &Redis, target: &Redis, more: &Json) {
        let mut spec = pipeline_spec(state, target, &json!({"pod": {"resources": {"requests": {"cpu": "5m"}}}}));
        super::overlay(&mut spec, more);
        self.apply(&[pipeline("shop", spec)]);
    }

    pub fn apply_secret(&self, name: &str, data: &Json) {
        self.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})]);
    }

    /// The cluster is gone by the time that anyone reads of a failure.
    fn print_state(&self) {
        let logs = ["logs", "--selector=rdi-operator.dev/pipeline", "--prefix", "--tail=20"];
        for args in [&["get", "rdi,pods", "-o", "wide"][..], &["events"], &logs] {
            let said = self.kubectl(args).run();
            eprintln!("$ kubectl {}\n{}{}", args.join(" "), said.stdout, said.stderr);
        }
    }
}

impl std::ops::Deref for Tenant {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.0
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_state();
        }
        // The test's servers are going too, so there is nothing to release.
        self.kubectl(&[
            "patch",
            "rdipipeline/shop",
            "--type",
            "merge",
            "--patch",
            r#"{"spec":{"reclaimPolicy":"Retain"}}"#,
        ])
        .run();
        self.patiently(&["delete", "rdipipelines", "--all"]);
        self.kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]).run();
    }
}
