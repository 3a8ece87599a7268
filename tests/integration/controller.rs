//! The CRDs and the operator on a real API server. No pod runs here, so a valid job is Starting, then PodNotCreated.

use crate::support::kube::{ApiServer, Kube, Operator, argo_health, condition, job, job_adding, message, pipeline};
use crate::support::pipeline::{Folder, send};
use crate::support::process::{Run, rdi};
use crate::support::redis::Redis;
use crate::support::{API_SERVER, Json, assert_has, json, overlay, suite, wait_for, wait_until, yaml};

suite!(API_SERVER;
    // First, because it waits longest.
    pods_that_are_stuck_or_silent_are_told,
    nonsense_is_refused_when_it_is_applied,
    every_field_is_explained,
    conditions_are_as_kstatus_reads_them,
    a_misspelt_field_is_refused_and_not_pruned,
    status_has_the_words_of_validate,
    the_older_job_keeps_its_table,
    last_good_versions_outlive_the_operator,
    configuration_that_outgrows_a_config_map_is_told,
    what_it_made_is_restored_and_what_others_made_is_left,
an_own_object_that_is_no_longer_wanted_is_pruned,
    a_pod_edit_that_kubernetes_refuses_is_an_invalid_edit,
    no_edit_makes_a_table_fall_to_the_default_job,
    odd_jobs_harm_no_other,
    pipelines_share_a_namespace_and_get_the_operators_pull_secrets,
    a_pod_names_no_user_and_cannot_reach_into_its_node,
    applying_again_shows_no_difference,
    a_list_of_tables_that_kubectl_has_emptied_is_refused,
);

pub fn shop(more: &Json) -> Json {
    let mut spec = yaml(
        "{sources: {shop: {type: external}}, targets: {target: {connection: {host: cache}}}, state: {connection: \
         {host: state}}}",
    );
    overlay(&mut spec, more);
    pipeline("shop", spec)
}

fn with_shop() -> (Kube, Operator) {
    let kube = ApiServer::namespace();
    kube.apply(&[shop(&json!({}))]);
    let operator = kube.start_operator(&[]);
    (kube, operator)
}

fn nonsense_is_refused_when_it_is_applied() {
    let kube = ApiServer::namespace();
    let output = |with: &str| job("j", json!({"source": {}, "output": [{"uses": "redis.write", "with": yaml(with)}]}));
    let target = |connection: Json| shop(&json!({"targets": {"target": {"connection": connection}}}));
    let nest = "nest: {parent: {table: p}, parent_key: id, nesting_key: id, path: $.x}";
    let cases = [
        (job("j", yaml("{source: {}, transform: [{uses: add_feld, with: {}}]}")), r#"Unsupported value: "add_feld""#),
        (job("j", yaml("{sorce: {table: t}}")), "spec.source: Required value"),
        (output("{data_type: set}"), "data_type set needs args.member"),
        (output("{data_type: sorted_set, args: {member: a}}"), "needs args.score"),
        (output(&format!("{{{nest}, key: {{expression: a, language: sql}}}}")), "nest cannot be used with key"),
        (output(&format!("{{{nest}, data_type: hash}}")), "nest needs data_type json"),
        (target(json!({"password": "hunter2"})), "must not hold a password"),
        (target(json!({"password": "x${NAME}"})), "must not hold a password"),
        (target(json!({"key": "-----BEGIN PRIVATE KEY-----"})), "must not hold a private key"),
        (shop(&json!({"sources": {"shop": {"connection": {"password": "hunter2"}}}})), "must not hold a password"),
        (pipeline(&"x".repeat(43), shop(&json!({}))["spec"].take()), "at most 42 characters"),
    ];
    for (manifest, words) in cases {
        assert_has(&kube.try_apply(&[manifest], &["--validate=false"]).expect(1).stderr, words);
    }
    kube.apply(&[target(json!({"password": "${NAME}", "port": "${PORT}"})), output(&format!("{{{nest}}}"))]);
    assert_has(&kube.try_apply(&[shop(&json!({"id": "other"}))], &[]).expect(1).stderr, "id cannot be changed");
}

fn every_field_is_explained() {
    fn undescribed(schema: &Json, path: &str) -> Vec<String> {
        let fields = schema["properties"].as_object().into_iter().flatten().flat_map(|(name, field)| {
            let own = field.get("description").is_none().then(|| format!("{path}.{name}"));
            own.into_iter().chain(undescribed(field, &format!("{path}.{name}")))
        });
        let inner = ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword));
        fields.chain(inner.flat_map(|inner| undescribed(inner, path))).collect()
    }
    let kube = ApiServer::namespace();
    for crd in kube.list("crds") {
        assert_eq!(undescribed(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], ""), [""; 0]);
    }
    let explain = || kube.kubectl(&["explain", "rdij.spec.output.with.on_delete"]).run().stdout;
    wait_for("the explanation", explain, |text| text.contains("remove_fields"));
    kube.apply(&[shop(&json!({})), job_adding("t", "id")]);
    let header = |args: &[&str]| {
        kube.kubectl(args).run().ok().lines().next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(header(&["get", "rdip"]), "NAME READY PHASE JOBS LAG AGE");
    assert_eq!(
        header(&["get", "rdij", "-o", "wide"]),
        "NAME PIPELINE TABLE READY PHASE WRITTEN REJECTED LAG VERIFIED DRIFT MENDED DEGRADED AGE MESSAGE"
    );
    assert_eq!(kube.list("rdi").len(), 2);
}

fn conditions_are_as_kstatus_reads_them() {
    let kube = ApiServer::namespace();
    let flags = |object: &Json| {
        ["Ready", "Reconciling", "Stalled", "Degraded"].map(|name| condition(object, name)["status"] == "True")
    };
    kube.apply(&[job_adding("good", "id"), job_adding("bad", "id(")]);
    let unseen = kube.get("rdijob/good");
    assert_eq!((&unseen["status"]["observedGeneration"], argo_health(&unseen)), (&json!(-1), "Progressing".into()));

    let _operator = kube.start_operator(&[]);
    let waiting = kube.wait_for_reason("rdijob/good", "PipelineNotFound");
    assert_eq!((flags(&waiting), argo_health(&waiting)), ([false, true, false, false], "Progressing".into()));
    let invalid = kube.wait_for_reason("rdijob/bad", "InvalidSpec");
    assert_eq!((flags(&invalid), argo_health(&invalid)), ([false, false, true, false], "Degraded".into()));

    kube.apply(&[shop(&json!({"processors": {"read_batch_size": 0}}))]);
    assert_eq!(flags(&kube.wait_for_reason("rdijob/good", "PipelineInvalid")), [false, false, true, false]);
    kube.apply(&[shop(&json!({}))]);
    let starting = kube.wait_for_reason("rdijob/good", "Starting");
    assert_eq!((flags(&starting), &starting["status"]["phase"]), ([false, true, false, false], &json!("Pending")));
    let pipeline = kube.wait_for_reason("rdipipeline/shop", "Starting");
    assert_eq!((flags(&pipeline), &pipeline["status"]["jobs"]), ([false, true, false, true], &json!("0/2")));
    assert_eq!(pipeline["status"]["observedGeneration"], 2);
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "PodNotCreated")), "cannot create a pod");
}

fn a_misspelt_field_is_refused_and_not_pruned() {
    let (kube, _operator) = with_shop();
    let hide = yaml("[{uses: remove_field, with: {field: password}}]");
    let mut outdented = job("outdented", json!({"source": {"table": "b"}}));
    outdented["transform"] = hide.clone();
    let deep = job("deep", yaml("{source: {table: c}, output: [{uses: redis.write, with: {maping: [id]}}]}"));
    let rest = job("rest", json!({"source": {"table": "*"}}));
    kube.try_apply(
        &[job("typo", json!({"source": {"table": "a"}, "transfrom": hide})), outdented, deep, rest],
        &["--validate=false"],
    )
    .ok();
    let expected = [
        ("typo", "spec.transfrom: unknown field; did you mean transform?"),
        ("outdented", "transform: unknown field; indent it"),
        ("deep", "spec.output[0].with.maping: unknown field; did you mean mapping?"),
    ];
    for (name, words) in expected {
        assert_has(message(&kube.wait_for_reason(&format!("rdijob/{name}"), "InvalidSpec")), words);
        kube.wait_for_event(name, "InvalidSpec", words);
    }
    kube.wait_until_only_pods_lack("rdijob/rest");
    let config = Folder::empty();
    let file = config.write("pipeline.json", kube.config());
    let events = ["a", "b", "c", "d"]
        .map(|table| json!({"op": "c", "after": {"id": 1}, "source": {"table": table}}).to_string());
    assert_eq!(
        rdi(&["dry-run", &file]).run_with(events.join("\n")).ok(),
        "HSET d:id:1 id 1\n",
        "only d may fall to the * job"
    );
}

fn status_has_the_words_of_validate() {
    let (kube, _operator) = with_shop();
    let output = yaml("[{uses: redis.write, with: {data_type: stream, on_update: merge}}]");
    let jobs = [job("doubtful", json!({"source": {"table": "a"}, "output": output})), job_adding("wrong", "left(a)")];
    kube.apply(&jobs);
    let folder = Folder::empty();
    let said =
        rdi(&["validate", &folder.write("a.json", jobs[0].to_string()), &folder.write("b.json", jobs[1].to_string())])
            .run()
            .stdout;
    let warning = kube.wait_until_only_pods_lack("rdijob/doubtful")["status"]["warnings"][0].take();
    assert_has(&said, &format!("warning: {}\n", warning.as_str().unwrap()));
    assert_has(&said, &format!("error: {}\n", message(&kube.wait_for_reason("rdijob/wrong", "InvalidSpec"))));
}

fn the_older_job_keeps_its_table() {
    let (kube, _operator) = with_shop();
    kube.apply(&[
        job("a-older", json!({"source": {"table": "users"}})),
        job("other", json!({"source": {"table": "orders"}})),
    ]);
    kube.apply(&[job("younger", json!({"source": {"table": ["Users", "more"]}}))]);
    assert_has(
        message(&kube.wait_for_reason("rdijob/younger", "InvalidSpec")),
        "a-older selects the table Users already",
    );

    // An edit that will not run takes no table from a younger job.
    kube.apply(&[job(
        "a-older",
        yaml("{source: {table: orders}, output: [{uses: redis.write, with: {connection: nowhere}}]}"),
    )]);
    kube.wait_for_reason("rdijob/a-older", "InvalidSpec");
    assert_eq!(kube.get("rdijob/other")["status"]["phase"], "Pending");
    kube.kubectl(&["delete", "rdijob/a-older"]).run().ok();
    kube.wait_until_only_pods_lack("rdijob/younger");
}

fn last_good_versions_outlive_the_operator() {
    let (kube, operator) = with_shop();
    kube.apply(&[job_adding("t", "first_good")]);
    kube.wait_until_only_pods_lack("rdijob/t");
    kube.apply(&[job_adding("t", "second_good")]);
    assert_eq!(kube.wait_until_only_pods_lack("rdijob/t")["status"]["reshapedGeneration"], 2);
    drop(operator);

    kube.apply(&[
        job_adding("t", "third("),
        shop(&json!({"targets": {"target": {"connection": {"host": "new", "prot": 1}}}})),
    ]);
    kube.apply(&[job_adding("new", "id")]);
    let _operator = kube.start_operator(&[]);
    let job = kube.wait_for_reason("rdijob/t", "InvalidSpec");
    assert_has(message(&job), "generation 2, the last good one, keeps running");
    assert_eq!(job["status"]["reshapedGeneration"], 2);
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "InvalidSpec")), "generation 1, the last good one");
    kube.wait_until_only_pods_lack("rdijob/new");
    ["second_good", r#""host":"cache""#, r#""name":"new""#].iter().for_each(|part| assert_has(&kube.config(), part));

    kube.kubectl(&["delete", "rdijob/t"]).run().ok();
    kube.apply(&[job_adding("t", "third(")]);
    assert_eq!(kube.wait_for_reason("rdijob/t", "InvalidSpec")["status"]["acceptedGeneration"], Json::Null);
    assert!(!kube.config().contains("second_good"), "a new job has no last good version");
}

fn configuration_that_outgrows_a_config_map_is_told() {
    let (kube, _operator) = with_shop();
    let large = |name: &str| job(name, json!({"name": "x".repeat(600_000), "source": {"table": name}}));
    kube.try_apply(&[large("a")], &["--server-side"]).ok();
    kube.wait_until_only_pods_lack("rdijob/a");
    kube.try_apply(&[large("b")], &["--server-side"]).ok();
    assert_has(message(&kube.wait_for_reason("rdijob/b", "ConfigTooLarge")), "split them into several pipelines");
    kube.wait_for_reason("rdipipeline/shop", "ConfigTooLarge");
    assert_eq!(kube.get("rdijob/a")["status"]["acceptedGeneration"], 1);
    kube.kubectl(&["delete", "rdijob/a"]).run().ok();
    kube.wait_until_only_pods_lack("rdijob/b");
}

fn what_it_made_is_restored_and_what_others_made_is_left() {
    let kube = ApiServer::namespace();
    kube.kubectl(&["create", "configmap", "shop-processor", "--from-literal", "mine=yes"]).run().ok();
    kube.apply(&[shop(&json!({}))]);
    let _operator = kube.start_operator(&[]);
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "ApplyFailed")), "belongs to something else");
    assert_eq!(kube.get("configmap/shop-processor")["data"], json!({"mine": "yes"}));
    kube.kubectl(&["delete", "configmap/shop-processor"]).run().ok();
    kube.wait_until_only_pods_lack("rdipipeline/shop");

    let config = kube.config();
    kube.kubectl(&["delete", "configmap/shop-processor"]).run().ok();
    kube.kubectl(&["scale", "statefulset/shop-processor", "--replicas=5"]).run().ok();
    wait_until("the ConfigMap to be back", || kube.config() == config);
    let set = kube.wait_for("statefulset/shop-processor", "one replica", |set| set["spec"]["replicas"] == 1);
    let container = &set["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&container["image"], &container["args"][0], &container["command"]),
        (&json!("rdi:test"), &json!("run"), &Json::Null)
    );
}

fn a_pod_edit_that_kubernetes_refuses_is_an_invalid_edit() {
    let (kube, _operator) = with_shop();
    kube.wait_until_only_pods_lack("rdipipeline/shop");
    let edits = [
        (json!({"resources": {"limits": {"memory": "2GB"}}}), "2GB is not a quantity"),
        (json!({"labels": {"team": "a b"}}), "a valid label"),
    ];
    for (pod, words) in edits {
        kube.apply(&[shop(&json!({"pod": pod, "replicas": 3, "suspend": true}))]);
        let pipeline = kube.wait_for_reason("rdipipeline/shop", "InvalidSpec");
        assert_has(message(&pipeline), words);
        assert_eq!(
            (
                &pipeline["status"]["acceptedGeneration"],
                kube.get("statefulset/shop-processor")["spec"]["replicas"].take()
            ),
            (&json!(1), json!(0))
        );
    }
}

/// What the configuration in the ConfigMap makes of one row of each table.
fn keys_of(kube: &Kube, tables: &[&str]) -> (Json, usize) {
    let (redis, folder) = (Redis::start(), Folder::empty());
    let config = kube.config().replace(r#""host":"cache""#, r#""host":"state""#);
    folder.write(
        "pipeline.json",
        config.replace(r#""host":"state""#, &format!(r#""host":"127.0.0.1","port":{}"#, redis.port)),
    );
    send(&redis, tables.iter().map(|table| json!({"table": table, "c": {"id": 1, "password": "x"}})));
    folder.drain().expect(0);
    (redis.keyspace(), redis.backlog())
}

fn no_edit_makes_a_table_fall_to_the_default_job() {
    let (kube, _operator) = with_shop();
    let hiding = |name: &str, more: &Json| {
        let mut spec =
            json!({"source": {"table": name}, "transform": yaml("[{uses: remove_field, with: {field: password}}]")});
        overlay(&mut spec, more);
        job(name, spec)
    };
    let with_second = shop(&json!({"targets": {"second": {"connection": {"host": "cache"}}}}));
    let to_second = json!({"output": [{"uses": "redis.write", "with": {"connection": "second"}}]});
    kube.apply(&[
        with_second.clone(),
        job("rest", json!({"source": {"table": "*"}})),
        hiding("a", &json!({})),
        hiding("b", &to_second),
    ]);
    ["rest", "a", "b"].iter().for_each(|name| drop(kube.wait_until_only_pods_lack(&format!("rdijob/{name}"))));

    kube.apply(&[hiding("a", &json!({"pipeline": "shpo"})), hiding("b", &json!({"outptu": []}))]);
    kube.wait_for_reason("rdijob/a", "PipelineNotFound");
    kube.apply(&[shop(&json!({}))]);
    kube.wait_for("rdijob/b", "no version that can run", |job| job["status"]["acceptedGeneration"].is_null());
    let hidden = json!({"hash": {"id": "1"}});
    assert_eq!(keys_of(&kube, &["a", "b"]), (json!({"a:id:1": hidden}), 1));
    kube.apply(&[with_second]);
    kube.wait_for("rdijob/b", "its last good version", |job| job["status"]["acceptedGeneration"] == 1);

    let large = |name| hiding(name, &json!({"name": "x".repeat(600_000)}));
    kube.try_apply(&[large("c"), large("d")], &["--server-side"]).ok();
    kube.wait_for_reason("rdijob/d", "ConfigTooLarge");
    assert_eq!(keys_of(&kube, &["a", "b", "d"]), (json!({"a:id:1": hidden, "b:id:1": hidden}), 1));
}

fn odd_jobs_harm_no_other() {
    let kube = ApiServer::namespace();
    let map = |name: &str, expression: Json| {
        job(
            name,
            json!({"source": {"table": name}, "transform": [{"uses": "map", "with": {"language": "jmespath", "expression": expression}}]}),
        )
    };
    let deep = (0..200).fold(json!("id"), |inner, _| json!({"a": inner}));
    let discarding = shop(&json!({"sources": {"shop": {"unmatched": "discard"}}}));
    kube.apply(&[
        discarding,
        map("deep", deep),
        map("merge", json!({"<<": "id"})),
        job("rest", json!({"source": {"table": "*"}, "transfrom": []})),
    ]);
    let _operator = kube.start_operator(&[]);
    let status_of_deep = || kube.kubectl(&["get", "rdijob/deep", "-o", "jsonpath={.status.message}"]).run().ok();
    wait_for("the limit to be named", status_of_deep, |message| {
        message.contains("spec.transform: this field is nested more than 100 deep")
    });
    kube.wait_until_only_pods_lack("rdijob/merge");
    assert_eq!(keys_of(&kube, &["merge", "deep", "other"]), (json!({"merge:id:1": {"hash": {"<<": "1"}}}), 2));

    kube.apply(&[shop(&json!({"processors": {"target_data_type": "json"}}))]);
    kube.wait_for("rdijob/merge", "news of its shape", |job| {
        job["status"]["warnings"].to_string().contains("keep the old shape")
    });
}

/// There is no kubelet here, so a pod stays as it is made.
fn pods_that_are_stuck_or_silent_are_told() {
    let (kube, _operator) = with_shop();
    kube.wait_until_only_pods_lack("rdipipeline/shop");
    let mut pod = kube.get("statefulset/shop-processor")["spec"]["template"].take();
    overlay(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shop-processor-0", "finalizers": ["example.com/held"]}}),
    );
    kube.apply(&[pod]);
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "PodStuck")), "has not started");

    let running = json!({"name": "processor", "image": "rdi:test", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}});
    let status = json!({"status": {"containerStatuses": [running]}}).to_string();
    kube.kubectl(&["patch", "pod/shop-processor-0", "--subresource=status", "--type=merge", "--patch", &status])
        .run()
        .ok();
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "ProcessorSilent")), "does not answer on port 8080");
    kube.kubectl(&["delete", "pod/shop-processor-0", "--wait=false"]).run().ok();
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "PodStuck")), "does not end");
}

fn pipelines_share_a_namespace_and_get_the_operators_pull_secrets() {
    let kube = ApiServer::namespace();
    let operator = kube.start_operator(&["--image-pull-secret=pull", "--log-format=json"]);
    let for_other = job("t", json!({"pipeline": "other", "source": {"table": "t"}}));
    kube.apply(&[
        shop(&json!({})),
        pipeline("other", shop(&json!({}))["spec"].take()),
        job("t", json!({"source": {"table": "t"}})),
    ]);
    kube.wait_for("rdipipeline/shop", "one job", |pipeline| pipeline["status"]["jobs"] == "0/1");
    kube.apply(&[for_other, job_adding("bad", "(")]);
    kube.wait_for("rdipipeline/other", "the job that moved", |pipeline| pipeline["status"]["jobs"] == "0/1");
    wait_until("the job to leave its old pipeline", || !kube.config().contains(r#""name":"t""#));
    assert_eq!(
        kube.get("statefulset/other-processor")["spec"]["template"]["spec"]["imagePullSecrets"],
        json!([{"name": "pull"}])
    );
    operator.process.wait_for_log(r#""reason":"InvalidSpec""#);
    operator.process.log().lines().for_each(|line| drop(serde_json::from_str::<Json>(line).unwrap()));
}

fn a_pod_names_no_user_and_cannot_reach_into_its_node() {
    let (kube, _operator) = with_shop();
    let set = kube.wait_for("statefulset/shop-processor", "it to be made", Json::is_object);
    let chart = crate::support::read("config/base/operator.yaml");
    assert!(
        ["runAsUser", "runAsGroup", "fsGroup"]
            .iter()
            .all(|field| !set.to_string().contains(field) && !chart.contains(field))
    );
    for (pod, words) in [
        ("volumes: [{name: v, hostPath: {path: /}}]", "may not mount its node's files"),
        ("hostNetwork: true", "hostNetwork: unknown field"),
        ("securityContext: {seLinuxOptions: {type: spc_t}}", "may not be unconfined"),
        ("hostPID: true", "hostPID: unknown field"),
        (
            "initContainers: [{name: c, image: i, securityContext: {privileged: true}}]",
            "privileged: a processor pod may have no",
        ),
        (
            "initContainers: [{name: c, image: i, securityContext: {capabilities: {add: [SYS_ADMIN]}}}]",
            "capabilities: a processor pod",
        ),
        ("initContainers: [{name: c, image: i, ports: [{containerPort: 1, hostPort: 1}]}]", "its node's ports"),
        ("initContainers: [{name: c, imgae: i}]", "did you mean image?"),
        ("volumeMounts: [{name: absent, mountPath: /x}]", "the API server refuses it"),
    ] {
        kube.apply(&[shop(&json!({"pod": yaml(pod)}))]);
        assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "InvalidSpec")), words);
    }
    assert_eq!(kube.get("statefulset/shop-processor")["spec"], set["spec"]);
    for url in ["redis://:literal@h", "redis://me@corp:literal@h", "redis://h?password=literal"] {
        let manifest = shop(&json!({"state": {"connection": {"url": url}}}));
        assert_has(&kube.try_apply(&[manifest], &[]).expect(1).stderr, "a resource must not hold a password");
    }
}

fn applying_again_shows_no_difference() {
    for mode in ["--server-side=false", "--server-side=true"] {
        let kube = ApiServer::namespace();
        let _operator = kube.start_operator(&[]);
        kube.kubectl(&["apply", mode, "-f", "config/examples"]).run().ok();
        kube.wait_until_only_pods_lack("rdijob/orders");
        kube.wait_until_only_pods_lack("rdipipeline/shop");
        kube.kubectl(&["diff", mode, "-f", "config/examples"]).run().ok();
        kube.kubectl(&["apply", mode, "-f", "config/examples"]).run().ok();
        assert!(kube.list("rdi").iter().all(|object| object["metadata"]["generation"] == 1));
    }
}

fn a_list_of_tables_that_kubectl_has_emptied_is_refused() {
    let (kube, _operator) = with_shop();
    let source =
        "{type: cdc, connection: {type: postgresql, host: h, user: u, database: d}, tables: {customers: null}}";
    let manifest = pipeline("listed", shop(&json!({"sources": {"shop": yaml(source)}}))["spec"].take());
    let file = Folder::empty();
    assert_has(&rdi(&["validate", &file.write("p.yaml", manifest.to_string())]).run().ok(), "write `customers: {}`");
    kube.apply(&[manifest]);
    assert_has(message(&kube.wait_for_reason("rdipipeline/listed", "InvalidSpec")), "this lists no table");
}

fn an_own_object_that_is_no_longer_wanted_is_pruned() {
    let (kube, _operator) = with_shop();
    let made = kube.wait_for("configmap/shop-processor", "the ConfigMap", Json::is_object)["metadata"].take();
    let map = |name: &str, owners: &Json| {
        let metadata = json!({"name": name, "labels": made["labels"], "ownerReferences": owners});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    };
    kube.apply(&[map("foreign", &json!([])), map("left-over", &made["ownerReferences"])]);
    kube.wait_for("configmap/left-over", "its removal", Json::is_null);
    assert!(kube.get("configmap/foreign").is_object() && kube.get("configmap/shop-processor").is_object());
}
