//! An operator that is frozen, down or turned away by the API server.

use crate::controller::shop;
use crate::support::kube::{ApiServer, Kube, Operator, job_adding, message};
use crate::support::pipeline::Folder;
use crate::support::process::{Run, http_get};
use crate::support::proxy::Proxy;
use crate::support::{API_SERVER, Json, assert_has, free_port, json, suite, wait_for, wait_until, yaml};

suite!(API_SERVER;
    a_standby_takes_over_from_a_frozen_leader,
    a_leader_that_cannot_renew_steps_down,
    a_lease_that_cannot_be_created_yet_is_waited_for,
    a_webhook_that_is_down_shows_in_the_status,
    a_deletion_that_has_waited_for_the_operator_is_still_carried_out,
);

fn leads(operator: &Operator) -> bool {
    let metrics = wait_for("metrics", || http_get(operator.port, "/metrics"), |metrics| !metrics.is_empty());
    metrics.contains("\nrdi_operator_leader 1")
}

/// While `work` runs, writes of such a resource fail, in this namespace or under its name.
fn with_dead_webhook(kube: &Kube, resource: &str, work: impl FnOnce()) {
    let name = &kube.namespace;
    let webhook = json!({
        "name": "dead.example.com",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}],
        "matchConditions": [{"name": "own", "expression": format!("'{name}' in [request.namespace, request.name]")}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let kind = "ValidatingWebhookConfiguration";
    kube.apply(&[json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": [webhook]})]);
    work();
    kube.kubectl(&["delete", kind, name]).run().ok();
}

fn a_standby_takes_over_from_a_frozen_leader() {
    let kube = ApiServer::namespace();
    let start = || kube.start_operator(&["--lease", &kube.namespace]);
    let first = start();
    wait_until("the first to lead", || leads(&first));
    let mut second = start();
    kube.apply(&[shop(&json!({}))]);
    kube.wait_until_only_pods_lack("rdipipeline/shop");
    assert!(!leads(&second));

    first.process.signal("STOP");
    kube.apply(&[job_adding("t", "id")]);
    kube.wait_until_only_pods_lack("rdijob/t");
    assert!(leads(&second));
    first.process.signal("CONT");
    wait_until("the first to step down", || !leads(&first));
    drop(first);
    second.process.signal("TERM");
    assert_eq!(second.process.wait(), 0);
    let lease = Kube { namespace: "default".into(), ..kube.clone() }.get(&format!("lease/{}", kube.namespace));
    assert_eq!((&lease["kind"], &lease["spec"]["holderIdentity"]), (&json!("Lease"), &Json::Null));
}

fn a_leader_that_cannot_renew_steps_down() {
    let kube = ApiServer::namespace();
    let operator = kube.start_operator(&["--lease", &kube.namespace]);
    wait_until("it to lead", || leads(&operator));
    with_dead_webhook(&kube, "leases", || wait_until("it to step down", || !leads(&operator)));
    kube.apply(&[shop(&json!({}))]);
    kube.wait_until_only_pods_lack("rdipipeline/shop");
}

fn a_lease_that_cannot_be_created_yet_is_waited_for() {
    let (kube, folder) = (ApiServer::namespace(), Folder::empty());
    let mut kubeconfig = yaml(&std::fs::read_to_string(kube.kubeconfig.as_ref().unwrap()).unwrap());
    let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, proxy) = (
        server.as_str().unwrap().rsplit_once(':').unwrap().1.parse().unwrap(),
        Proxy::to(silent.local_addr().unwrap().port()),
    );
    *server = format!("https://127.0.0.1:{}", proxy.port).into();
    let behind_proxy = Kube { kubeconfig: Some(folder.write("kubeconfig", kubeconfig.to_string())), ..kube.clone() };
    let operator = behind_proxy.start_operator(&["--lease", &kube.namespace]);
    operator.process.wait_for_log("cannot create the Lease");
    proxy.lead_to(port);
    wait_until("it to lead", || leads(&operator));
}

fn a_webhook_that_is_down_shows_in_the_status() {
    let kube = ApiServer::namespace();
    let _operator = kube.start_operator(&[]);
    with_dead_webhook(&kube, "configmaps", || {
        let probe = || kube.kubectl(&["create", "configmap", "probe", "--dry-run=server"]).run().stderr;
        wait_for("the webhook to be called", probe, |said| said.contains("dead.example.com"));
        kube.apply(&[shop(&json!({}))]);
        assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "ApplyFailed")), "failed calling webhook");
    });
    wait_until("the ConfigMap", || !kube.config().is_empty());
    with_dead_webhook(&kube, "statefulsets", || {
        let probe = ["annotate", "statefulset/shop-processor", "probe=1", "--dry-run=server"];
        wait_for("the webhook to be called", || kube.kubectl(&probe).run().stderr, |said| said.contains("dead."));
        kube.apply(&[shop(&json!({"pod": {"labels": {"team": "unchecked"}}}))]);
        assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "InvalidSpec")), "cannot check it now");
        assert!(!kube.config().contains("unchecked"));
    });
    wait_until("the edit", || kube.config().contains("unchecked"));
}

fn a_deletion_that_has_waited_for_the_operator_is_still_carried_out() {
    let kube = ApiServer::namespace();
    let operator = kube.start_operator(&[]);
    kube.apply(&[shop(&json!({}))]);
    kube.wait_until_only_pods_lack("rdipipeline/shop");
    drop(operator);
    kube.kubectl(&["delete", "rdipipeline/shop", "--wait=false"]).run().ok();
    let since: jiff::Timestamp =
        kube.get("rdipipeline/shop")["metadata"]["deletionTimestamp"].as_str().unwrap().parse().unwrap();
    wait_until("the timeout to pass", || jiff::Timestamp::now().duration_since(since).as_secs() > 15);
    let _operator = kube.start_operator(&["--release-timeout=15"]);
    kube.wait_for("statefulset/shop-processor", "the processors to be stopped", Json::is_null);
}
