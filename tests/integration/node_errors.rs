//! On a real node: whatever goes wrong reaches the status and an Event, and clears when it is mended.

use crate::support::cluster::{Tenant, server, share_operator};
use crate::support::kube::{argo_health, condition, job, job_adding, message};
use crate::support::pipeline::{send, stream_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::{Need, assert_has, env, json, suite, wait_until};

suite!(Need::Node;
    trouble_with_secrets_and_servers_is_told_and_mends_itself,
    rejections_and_stale_keys_degrade_a_job,
    trouble_with_pods_is_told,
    deletion_is_not_held_up_for_ever,
);

/// The pipeline's status, its job's status and an Event all say `words`.
#[track_caller]
fn assert_told(kube: &Tenant, reason: &str, words: &str) {
    let pipeline = kube.wait_for_reason("rdipipeline/shop", reason);
    assert_has(message(&pipeline), words);
    assert_eq!(argo_health(&pipeline), if reason == "SecretMissing" { "Progressing" } else { "Degraded" });
    kube.wait_for_event("shop", reason, words);
    assert_has(message(&kube.wait_for_reason("rdijob/t", reason)), words);
}

fn trouble_with_secrets_and_servers_is_told_and_mends_itself() {
    let (_turn, state, mut target, kube) = (share_operator(), server(false), server(false), Tenant::new());
    state.set_password("first-password");
    kube.apply(&[job_adding("t", "id")]);
    kube.apply_pipeline(
        &state,
        &target,
        &json!({"secrets": ["redis"], "state": {"connection": {"password": "${PASSWORD}"}}}),
    );
    assert_told(&kube, "SecretMissing", "${PASSWORD} is not set");
    kube.apply_secret("redis", &json!({"PASSWORD": "first-password\n"}));
    kube.wait_for_reason("rdijob/t", "Streaming");

    state.set_password("second-password");
    assert_told(&kube, "AuthFailed", "the password is wrong");
    kube.apply_secret("redis", &json!({"PASSWORD": "second-password"}));
    kube.wait_for_reason("rdijob/t", "Streaming");
    let pod = kube.get("pod/shop-processor-0");
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
    let visible = kube.kubectl(&["get", "rdi,configmaps,events", "-o", "yaml"]).run().ok()
        + &kube.kubectl(&["logs", "shop-processor-0"]).run().ok();
    assert!(!visible.contains("-password"), "{visible}");

    target.stop();
    send(&state, [json!({"c": {"id": 1}})]);
    assert_told(&kube, "Unreachable", "the target named target");
    kube.wait_for("rdijob/t", "some lag", |job| job["status"]["lag"].as_str().is_some_and(|lag| lag != "0s"));
    target.restart();
    kube.wait_for("rdijob/t", "the change that waited", |job| {
        job["status"]["written"] == 1 && job["status"]["rejected"] == 0
    });

    kube.apply(&[job(
        "t",
        json!({"source": {"table": "t"}, "output": [{"uses": "redis.write", "with": {"data_type": "json"}}]}),
    )]);
    assert_told(&kube, "NoJsonCommands", "no JSON.SET command");
    assert_eq!(condition(&kube.get("rdijob/t"), "Stalled")["status"], "True");
}

fn rejections_and_stale_keys_degrade_a_job() {
    let (_turn, state, target, kube) = (share_operator(), server(false), server(false), Tenant::new());
    kube.apply(&[job_adding("t", "upper(name)")]);
    kube.apply_pipeline(&state, &target, &json!({"processors": {"dlq_max_messages": 1}}));
    let bad = json!({"c": {"id": 1, "name": ["a private value"]}});
    let wait_until_degraded =
        |reason: &str| kube.wait_for("rdijob/t", reason, |job| condition(job, "Degraded")["reason"] == reason);
    send(&state, [bad.clone()]);
    let job = wait_until_degraded("RecordsRejected");
    assert_eq!((&condition(&job, "Ready")["status"], argo_health(&job)), (&json!("True"), "Degraded".into()));
    kube.wait_for_event("t", "RecordsRejected", &format!("dlq:{}", stream_of("t")));

    send(&state, [bad]);
    assert_eq!(kube.wait_for_reason("rdijob/t", "DeadLettersFull")["status"]["phase"], "Parked");
    kube.wait_for_event("t", "DeadLettersFull", "is full");
    let empty_dead_letters = || state.run(&["DEL", &format!("dlq:{}", stream_of("t"))]);
    empty_dead_letters();
    kube.wait_for("rdijob/t", "the second rejection", |job| {
        job["status"]["rejected"] == 2 && job["status"]["phase"] == "Streaming"
    });
    empty_dead_letters();
    kube.wait_for("rdijob/t", "health", |job| condition(job, "Degraded")["status"] == "False");

    send(&state, [json!({"c": {"id": 2, "name": "a private value"}})]);
    wait_until("the row", || target.names("t:*").len() == 1);
    send(&state, [json!({"t": {}})]);
    wait_until("the truncated row to go", || target.names("t:*").is_empty());
    state.run(&["HSET", &state.names("rdi:v1:*:counters")[0], "missed:t", "1"]);
    assert_has(message(&wait_until_degraded("StaleKeys")), "were not followed");
    let visible = kube.kubectl(&["get", "rdi,events", "-o", "yaml"]).run().ok()
        + &kube.kubectl(&["logs", "shop-processor-0"]).run().ok();
    assert!(!visible.contains("private value"), "{visible}");
}

/// Spelt as text, since millions of JSON values take an unoptimised test many seconds.
fn send_numbers(state: &Redis, id: usize, count: usize) {
    let value = json!({"op": "c", "after": {"id": id, "numbers": "@"}, "source": {"table": "t"}});
    let value = value.to_string().replace(r#""@""#, &format!("[{}0]", "0,".repeat(count - 1)));
    send(state, [json!({"fields": {"key": {"id": id}, "value": value}})]);
}

fn trouble_with_pods_is_told() {
    let (_turn, state, target, kube) = (share_operator(), server(false), server(false), Tenant::new());
    kube.apply(&[job_adding("t", "id")]);
    kube.apply_pipeline(&state, &target, &json!({"pod": {"nodeSelector": {"no-such": "label"}}}));
    assert_told(&kube, "Unschedulable", "node affinity/selector");
    kube.apply_pipeline(&state, &target, &json!({}));
    kube.wait_for_reason("rdijob/t", "Streaming");

    let set_image =
        |image: &str| kube.kubectl(&["set", "image", "pod/shop-processor-0", &format!("processor={image}")]).run().ok();
    set_image("localhost/missing:1");
    assert_told(&kube, "ImagePullFailed", "cannot get its image");
    // The label becomes an argument, which the next container cannot read.
    kube.kubectl(&["label", "--overwrite", "pod/shop-processor-0", "apps.kubernetes.io/pod-index=none"]).run().ok();
    set_image(&env("RDI_TEST_IMAGE").unwrap());
    assert_told(&kube, "Crashing", "exited with status 2: invalid value 'none'");

    // It fills a batch, so the next event gets one of its own.
    send_numbers(&state, 1, 2 << 20);
    kube.apply_pipeline(&state, &target, &json!({"pod": {"resources": {"limits": {"memory": "48Mi"}}}}));
    assert_told(&kube, "OutOfMemory", "raise spec.pod.resources.limits.memory");

    // The default pod must survive the largest event, in the shape that takes the most memory.
    send_numbers(&state, 2, (8 << 20) - 200);
    kube.patch("rdipipeline/shop", &json!({"spec": {"pod": null}}));
    wait_until("the event that ended the small pod", || !target.names("t:id:1").is_empty());
    wait_until("the largest event", || !target.names("t:id:2").is_empty());
    assert_eq!(kube.get("pod/shop-processor-0")["status"]["containerStatuses"][0]["restartCount"], 0);
}

fn deletion_is_not_held_up_for_ever() {
    let (_turn, mut redis, unreachable, terminating) = (share_operator(), server(false), Tenant::new(), Tenant::new());
    for kube in [&unreachable, &terminating] {
        kube.apply_pipeline(&redis, &redis, &json!({}));
        kube.wait_for_reason("rdipipeline/shop", "Streaming");
    }
    terminating.patiently(&["delete", "namespace", &terminating.namespace]).ok();

    redis.stop();
    unreachable.kubectl(&["delete", "rdipipeline/shop", "--wait=false"]).run().ok();
    unreachable.wait_for_reason("rdipipeline/shop", "Releasing");
    unreachable.wait_for_event("shop", "ReleaseFailed", "cannot be reached");
    wait_until("the pipeline and its pods to go", || unreachable.list("pods,rdipipelines").is_empty());
}
