//! The Helm chart and the kustomize base.

use crate::support::kube::{ApiServer, Kube};
use crate::support::pipeline::Folder;
use crate::support::process::{Run, program};
use crate::support::{API_SERVER, Json, assert_has, json, read, suite, wait_until, yaml, yaml_documents};

suite!(API_SERVER;
    it_passes_lint_and_renders_the_same_bytes,
    its_schema_refuses_wrong_values,
    crds_are_upgraded_and_outlive_the_release,
    for_one_namespace_it_works_with_no_rights_elsewhere,
    its_network_policies_select_the_operator_and_its_processors,
    the_kustomize_base_takes_an_image,
    the_dockerfile_copies_all_that_cargo_needs,
);

const CHART: &str = "charts/rdi-operator";
const EVERYTHING: &str = "podMonitor.enabled=true,podMonitor.labels.release=x,prometheusRule.enabled=true,dashboard.\
                          enabled=true,imagePullSecrets[0].name=pull,nodeSelector.disk=ssd,priorityClassName=high,\
                          podLabels.team=a,image.tag=20260101";

fn it_passes_lint_and_renders_the_same_bytes() {
    program("helm", &["lint", "--strict", CHART, "--set", EVERYTHING]).run().ok();
    let render = || program("helm", &["template", "rdi", CHART, "--set", EVERYTHING]).run().ok();
    assert_eq!(render(), render());
    let objects = yaml_documents(&render());
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("PodMonitor")["metadata"]["labels"]["release"], "x");
    assert_eq!(of_kind("PrometheusRule")["spec"], yaml(&read("charts/rdi-operator/files/alerts.yaml")));
    assert_eq!(of_kind("ConfigMap")["data"]["rdi-operator.json"], read("charts/rdi-operator/files/dashboard.json"));
    let pod = &of_kind("Deployment")["spec"]["template"]["spec"];
    assert_eq!(
        (&pod["imagePullSecrets"], &pod["containers"][0]["image"]),
        (&json!([{"name": "pull"}]), &json!("rdi-operator:20260101"))
    );
    assert_has(&pod["containers"][0]["args"].to_string(), "--image-pull-secret=pull");
}

fn its_schema_refuses_wrong_values() {
    for (value, words) in [("image.pullPolicy=Sometimes", "pullPolicy"), ("replicas=3", "replicas")] {
        assert_has(&program("helm", &["template", CHART, "--set", value]).run().expect(1).stderr, words);
    }
}

fn may(kube: &Kube, account: &str, args: &[&str]) -> bool {
    let answer = kube.kubectl(&["auth", "can-i", "--as", &format!("system:serviceaccount:{account}")]).args(args).run();
    assert!(["yes", "no"].contains(&answer.stdout.trim()), "{}", answer.stderr);
    answer.status == 0
}

fn crds_are_upgraded_and_outlive_the_release() {
    let server = ApiServer::start();
    let (kube, older) = (&server.kube, Folder::empty());
    program("cp", &["-R", &format!("{CHART}/."), older.path()]).run().ok();
    older.write("files/crds.yaml", read("crds/rdi-operator.yaml").replace("- rdij\n", "- old\n"));
    let short_names = || kube.get("crd/rdijobs.rdi-operator.dev")["spec"]["names"]["shortNames"].take();
    kube.helm(&["install", "rdi-operator", older.path()]).run().ok();
    assert_eq!(short_names(), json!(["old"]));
    kube.helm(&["upgrade", "rdi-operator", CHART]).run().ok();
    assert_eq!(short_names(), json!(["rdij"]));

    wait_until("the operator's rights", || may(kube, "default:rdi-operator", &["list", "pods", "--all-namespaces"]));
    for (verb, resource) in [
        ("get", "secrets"),
        ("list", "secrets"),
        ("watch", "secrets"),
        ("delete", "rdipipelines"),
        ("patch", "rdijobs"),
    ] {
        assert!(!may(kube, "default:rdi-operator", &[verb, resource]), "it may {verb} {resource}");
    }
    kube.wait_for_crds();
    kube.kubectl(&["apply", "-f", "config/examples"]).run().ok();
    kube.helm(&["uninstall", "rdi-operator"]).run().ok();
    assert_eq!((kube.list("rdi").len(), kube.list("deployments").len()), (3, 0));
}

fn for_one_namespace_it_works_with_no_rights_elsewhere() {
    let (home, watched) = (ApiServer::namespace(), ApiServer::namespace());
    home.helm(&[
        "install",
        "rdi-operator",
        CHART,
        "--set",
        &format!("crds.install=false,watchNamespace={}", watched.namespace),
    ])
    .run()
    .ok();
    assert!(!may(&home, &format!("{}:rdi-operator", home.namespace), &["list", "configmaps"]));

    let mut kubeconfig = yaml(&std::fs::read_to_string(home.kubeconfig.as_ref().unwrap()).unwrap());
    kubeconfig["users"][0]["user"]["token"] =
        home.kubectl(&["create", "token", "rdi-operator"]).run().ok().trim().into();
    kubeconfig["contexts"][0]["context"]["namespace"] = home.namespace.as_str().into();
    let folder = Folder::empty();
    let as_operator = Kube { kubeconfig: Some(folder.write("kubeconfig", kubeconfig.to_string())), ..watched.clone() };
    let _operator = as_operator.start_operator(&["--lease", "rdi-operator"]);
    watched.kubectl(&["apply", "-f", "config/examples"]).run().ok();
    watched.wait_until_only_pods_lack("rdijob/orders");
    assert_eq!(watched.get("statefulset/shop-processor")["spec"]["replicas"], 1);
}

fn its_network_policies_select_the_operator_and_its_processors() {
    let (home, shop) = (ApiServer::namespace(), ApiServer::namespace());
    let policy = json!({"enabled": true, "pipelineNamespaces": [shop.namespace], "metricsFrom": [{"podSelector": {}}]});
    home.helm(&[
        "install",
        "rdi-operator",
        CHART,
        "--set=crds.install=false",
        &format!("--set-json=networkPolicy={policy}"),
    ])
    .run()
    .ok();
    let _operator = shop.start_operator(&[]);
    shop.kubectl(&["apply", "-f", "config/examples"]).run().ok();
    let operator = home.get("deployment/rdi-operator");
    let processor = shop.wait_for("statefulset/shop-processor", "it to be made", Json::is_object);
    let [own, theirs] = [&home, &shop].map(|kube| kube.list("networkpolicies")[0]["spec"].take());
    for (selector, ports, workload) in [
        (&own["podSelector"], &own["ingress"][0]["ports"], &operator),
        (&own["egress"][1]["to"][0]["podSelector"], &own["egress"][1]["ports"], &processor),
        (&theirs["podSelector"], &theirs["ingress"][0]["ports"], &processor),
        (&theirs["ingress"][0]["from"][0]["podSelector"], &theirs["ingress"][0]["ports"], &operator),
    ] {
        let pod = &workload["spec"]["template"];
        assert!(
            selector["matchLabels"]
                .as_object()
                .unwrap()
                .iter()
                .all(|(name, value)| pod["metadata"]["labels"][name] == *value)
        );
        assert_eq!(ports[0]["port"], pod["spec"]["containers"][0]["ports"][0]["containerPort"]);
    }
    assert_eq!(
        theirs["ingress"][0]["from"][0]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"],
        home.namespace
    );
}

fn the_kustomize_base_takes_an_image() {
    let (server, folder) = (ApiServer::start(), Folder::empty());
    program("cp", &["-R", "config", "crds", folder.path()]).run().ok();
    folder.write(
        "overlay/kustomization.yaml",
        "{resources: [../config/base], images: [{name: rdi-operator, newName: example.com/rdi, newTag: v7}]}",
    );
    let applied = server
        .kube
        .kubectl(&["apply", "-k", &format!("{}/overlay", folder.path()), "--namespace", "rdi-system"])
        .run()
        .expect(0);
    assert_eq!(applied.stderr, "", "the restricted level has no warning");
    let deployment: Json =
        Kube { namespace: "rdi-system".into(), ..server.kube.clone() }.get("deployment/rdi-operator");
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!([&container["image"], &container["env"][0]["value"]], [&json!("example.com/rdi:v7"); 2]);
}

/// No base image can be counted on here, so the build stage is followed as far as Cargo's reading of the project.
fn the_dockerfile_copies_all_that_cargo_needs() {
    let (folder, dockerfile) = (Folder::empty(), read("Dockerfile"));
    for line in
        dockerfile.lines().filter_map(|line| line.strip_prefix("COPY ")).filter(|line| !line.starts_with("--from"))
    {
        let sources: Vec<_> = line.split(' ').rev().skip(1).collect();
        sources.iter().for_each(|source| assert_has(&read(".dockerignore"), &format!("!{source}\n")));
        program("cp", &["-R"]).args(sources).arg(folder.path()).run().ok();
    }
    program(env!("CARGO"), &["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(folder.path())
        .run()
        .ok();
}
