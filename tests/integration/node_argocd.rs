//! Argo CD's own controller and repository server install the chart and a pipeline from a Git repository.

use crate::support::cluster::{operator, own_operator, server};
use crate::support::kube::{Kube, job_adding, pipeline};
use crate::support::pipeline::{Folder, pipeline_spec};
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::{Background, Run, program};
use crate::support::redis::Redis;
use crate::support::{Json, Need, assert_has, env, free_port, json, read, suite, wait_for, yaml};

suite!(Need::Node; argo_cd_syncs_edits_reverts_and_prunes);

struct ArgoCd {
    kube: Kube,
    repository: Folder,
    processes: Vec<Background>,
    _cache: Redis,
    _files: Folder,
}

impl ArgoCd {
    fn start(kube: Kube) -> ArgoCd {
        // The binary holds no CRDs, and needs no schema in them.
        let definition = |kind: &str| {
            let (plural, schema) =
                (kind.to_lowercase() + "s", json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.argoproj.io")}, "spec": {
                "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            }})
        };
        kube.apply(&["Application", "AppProject"].map(definition));
        let mut settings = yaml(&read("config/argocd/argocd-cm.yaml"));
        settings["metadata"] = json!({"name": "argocd-cm", "labels": {"app.kubernetes.io/part-of": "argocd"}});
        let secret = yaml(
            "{apiVersion: v1, kind: Secret, metadata: {name: argocd-secret}, stringData: {server.secretkey: test}}",
        );
        let project = yaml(
            "{apiVersion: argoproj.io/v1alpha1, kind: AppProject, metadata: {name: default}, spec: {sourceRepos: ['*'], \
             destinations: [{server: '*', namespace: '*'}], clusterResourceWhitelist: [{group: '*', kind: '*'}]}}",
        );
        let basics = [settings, secret, project];
        wait_for("the CRDs", || kube.try_apply(&basics, &[]).stderr, String::is_empty);

        let (cache, files, port) = (Redis::start(), Folder::empty(), free_port().to_string());
        let kubeconfig =
            files.write("kubeconfig", kube.kubectl(&["config", "view", "--minify", "--flatten"]).run().ok());
        let component = |name: &str, args: &[&str]| {
            let mut command = program(
                "argocd",
                &["--redis", &format!("127.0.0.1:{}", cache.port), "--metrics-port", &free_port().to_string()],
            );
            let environment = [
                ("ARGOCD_BINARY_NAME", name),
                ("ARGOCD_FAKE_IN_CLUSTER", "true"),
                ("ARGOCD_GPG_ENABLED", "false"),
                ("KUBECONFIG", &kubeconfig),
                ("TMPDIR", files.path()),
            ];
            command.args(args).args(["--loglevel", "warn"]).envs(environment).start()
        };
        let address = format!("127.0.0.1:{port}");
        let processes = vec![
            component(
                "argocd-repo-server",
                &["--address", "127.0.0.1", "--metrics-address", "127.0.0.1", "--port", &port, "--disable-tls"],
            ),
            component(
                "argocd-application-controller",
                &[
                    "--namespace",
                    &kube.namespace,
                    "--repo-server",
                    &address,
                    "--repo-server-plaintext",
                    "--persist-resource-health",
                ],
            ),
        ];
        let argo = ArgoCd { kube, repository: Folder::empty(), processes, _cache: cache, _files: files };
        argo.git(&["init", "--initial-branch=main"]);
        argo
    }

    fn git(&self, args: &[&str]) -> String {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-C", self.repository.path()];
        program("git", &identity).args(args).run().ok()
    }

    fn commit(&self) {
        self.git(&["add", "."]);
        self.git(&["commit", "--message=edit"]);
    }

    /// The manual's example, with `source` laid over its own.
    fn add_application(&self, name: &str, namespace: &str, source: &Json) {
        let mut application = yaml(&read("config/argocd/application.yaml"));
        (application["metadata"]["name"], application["metadata"]["namespace"]) =
            (name.into(), self.kube.namespace.as_str().into());
        application["spec"]["source"]["repoURL"] = format!("file://{}", self.repository.path()).into();
        application["spec"]["destination"]["namespace"] = namespace.into();
        // So that a difference which arises by itself stays, and fails the next wait.
        application["spec"]["syncPolicy"]["automated"]["selfHeal"] = false.into();
        crate::support::overlay(&mut application["spec"]["source"], source);
        self.kube.apply(&[application]);
    }

    /// Has it compare again, as a webhook does. Returns its status once the last commit is synced and has this health.
    #[track_caller]
    fn wait_for(&self, name: &str, health: &str) -> Json {
        let (name, head) = (format!("application/{name}"), self.git(&["rev-parse", "HEAD"]));
        self.kube.kubectl(&["annotate", "--overwrite", &name, "argocd.argoproj.io/refresh=normal"]).run().ok();
        let is_there = |application: &Json| {
            let status = &application["status"];
            application["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null()
                && status["operationState"]["phase"] == "Succeeded"
                && [&status["sync"]["revision"], &status["sync"]["status"], &status["health"]["status"]]
                    == [head.trim(), "Synced", health]
        };
        self.kube.wait_for(&name, health, is_there)["status"].take()
    }
}

impl Drop for ArgoCd {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.processes.iter().for_each(|process| eprintln!("{}", process.log()));
        }
    }
}

/// The other tests' operator would serve the namespace too.
fn scale_shared_operator(replicas: usize) {
    operator().kubectl(&["scale", "deployment/rdi-operator", &format!("--replicas={replicas}")]).run().ok();
    wait_for("the operator's pods", || operator().list("pods").len(), |count| *count == replicas);
}

fn argo_cd_syncs_edits_reverts_and_prunes() {
    struct Restore;
    impl Drop for Restore {
        fn drop(&mut self) {
            scale_shared_operator(2);
        }
    }
    let (_turn, _restore, redis) = (own_operator(), Restore, server(false));
    scale_shared_operator(0);
    let database = Postgres::start_with(&redis.host, "UTF8", &[]);
    database.sql(&table_of("t", 3));
    let (home, shop, argo) =
        (operator().new_namespace(), operator().new_namespace(), ArgoCd::start(operator().new_namespace()));
    let write = |name: &str, manifest: Json| {
        argo.repository.write(&format!("shop/cache/{name}.yaml"), yaml_serde::to_string(&manifest).unwrap())
    };
    let wait_for_field =
        |value: &str| wait_for("the field", || redis.content("t:id:1")["hash"]["x"].take(), |x| x == value);

    program("cp", &["-R", "charts", argo.repository.path()]).run().ok();
    write("pipeline", pipeline("shop", pipeline_spec(&redis, &redis, &database.config(&json!({})))));
    write("job", job_adding("t", "'first'"));
    argo.commit();
    let image = env("RDI_TEST_IMAGE").unwrap();
    let (repository, tag) = image.rsplit_once(':').unwrap();
    let values = json!({
        "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"}, "replicaCount": 1,
        "watchNamespace": shop.namespace, "networkPolicy": {"enabled": true},
    });
    argo.add_application(
        "operator",
        &home.namespace,
        &json!({"path": "charts/rdi-operator", "helm": {"valuesObject": values}}),
    );
    argo.wait_for("operator", "Healthy");
    argo.add_application("shop", &shop.namespace, &json!({}));
    argo.wait_for("shop", "Healthy");
    assert_eq!(redis.content("t:id:1")["hash"]["x"], "first");

    write("job", job_adding("t", "'second'"));
    argo.commit();
    argo.wait_for("shop", "Healthy");
    wait_for_field("second");

    write("job", job_adding("t", "no_such_function(v)"));
    argo.commit();
    assert_has(&argo.wait_for("shop", "Degraded")["resources"].to_string(), "no_such_function");
    database.sql("UPDATE t SET v = 'while broken' WHERE id = 1");
    redis.wait_for_content("t:id:1", &json!({"hash": {"id": "1", "v": "while broken", "x": "second"}}));
    argo.git(&["revert", "--no-edit", "HEAD"]);
    argo.wait_for("shop", "Healthy");

    for (name, syncs) in [("shop", 4), ("operator", 1)] {
        let status = argo.wait_for(name, "Healthy");
        assert_eq!(status["history"].as_array().unwrap().len(), syncs, "{status}");
    }

    assert_eq!(database.sql("SELECT count(*) FROM pg_replication_slots"), "1");
    argo.kube.patiently(&["delete", "application/shop"]).ok();
    assert_eq!((database.sql("SELECT count(*) FROM pg_replication_slots").as_str(), shop.list("rdi").len()), ("0", 0));
    argo.kube.patiently(&["delete", "application/operator"]).ok();
    home.kubectl(&["get", "crd/rdipipelines.rdi-operator.dev"]).run().ok();
    for kube in [&home, &shop, &argo.kube] {
        kube.kubectl(&["delete", "namespace", &kube.namespace, "--wait=false"]).run().ok();
    }
}
