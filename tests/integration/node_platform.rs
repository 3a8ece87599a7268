//! Pods as a platform team runs them: with other tools' Secrets, their own pod settings, and namespaces that come and go.

use std::io::{Read, Write};

use crate::support::cluster::{Tenant, operator, server, share_operator};
use crate::support::kube::{job, message};
use crate::support::pipeline::Folder;
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::{Run, program};
use crate::support::redis::Redis;
use crate::support::{
    Json, Need, assert_has, certificates, env, free_port, json, overlay, suite, wait_for, wait_until, yaml,
};

suite!(Need::Node;
    secrets_of_cloudnativepg_and_cert_manager,
    a_pod_takes_an_account_a_sidecar_and_any_user_id,
    deleting_the_namespace_drops_the_slots,
    a_slot_that_outlives_its_namespace_is_named_in_the_operators,
    a_removed_source_is_released_with_a_secret_that_is_no_longer_listed,
);

const SLOTS: &str = "SELECT (SELECT count(*) FROM pg_replication_slots) + count(*) FROM pg_publication";

fn host() -> String {
    env("RDI_TEST_HOST_IP").unwrap()
}

/// With the table `t`, and the user `app`, whose password is `secret`.
fn postgres() -> Postgres {
    let mut database = Postgres::start_with(&host(), "UTF8", &[]);
    database.sql(&(table_of("t", 50) + "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'secret'"));
    database.write("pg_hba.conf", "host all postgres all trust\nhost all app all scram-sha-256");
    database.restart();
    database
}

fn start_copying(kube: &Tenant, redis: &Redis, config: &Json) {
    kube.apply_pipeline(redis, redis, config);
    kube.apply(&[job("t", json!({"source": {"table": "t"}}))]);
}

/// `own.crt` is for the address at which pods reach this machine.
fn node_certificates() -> Folder {
    let files = certificates("app");
    let request =
        "req -x509 -config /dev/null -key own.key -out own.crt -subj /CN=app -CA ca.crt -CAkey ca.key -addext";
    program("openssl", &Vec::from_iter(request.split(' ')))
        .arg(format!("subjectAltName=IP:{}", host()))
        .current_dir(files.path())
        .run()
        .ok();
    files
}

fn secrets_of_cloudnativepg_and_cert_manager() {
    let (_turn, mut database, files, kube) = (share_operator(), postgres(), node_certificates(), Tenant::new());
    let [ca, cert, key] = ["ca.crt", "own.crt", "own.key"].map(|name| format!("{}/{name}", files.path()));
    let text = |path: &str| std::fs::read_to_string(path).unwrap();
    database.write("postgresql.auto.conf", format!("ssl = on\nssl_cert_file = '{cert}'\nssl_key_file = '{key}'"));
    database.write("pg_hba.conf", "host all postgres all trust\nhostssl all app all scram-sha-256");
    database.restart();
    let port = free_port().to_string();
    let redis = Redis::start_with(
        &host(),
        false,
        &["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca],
    );
    redis.set_password("other");

    let uri = format!("postgresql://app:secret@{}:{}/postgres", host(), database.port);
    let app = json!({"username": "app", "user": "app", "password": "secret", "dbname": "postgres", "host": host(), "port": database.port.to_string(), "uri": uri});
    let typed = |name: &str, kind: &str, data| json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": {"name": name}, "stringData": data});
    kube.apply(&[
        typed("db-app", "kubernetes.io/basic-auth", app),
        typed("db-ca", "Opaque", json!({"ca.crt": text(&ca), "ca.key": "must stay out of the pod"})),
        typed(
            "cache-tls",
            "kubernetes.io/tls",
            json!({"ca.crt": text(&ca), "tls.crt": text(&cert), "tls.key": text(&key)}),
        ),
        typed("cache", "Opaque", json!({"password": "other"})),
    ]);
    let cache = json!({"connection": {
        "port": port, "password": "${cache/password}", "cacert": "${cache-tls/ca.crt}", "cert": "${cache-tls/tls.crt}", "key": "${cache-tls/tls.key}",
    }});
    let source = yaml(
        "{type: cdc, connection: {type: postgresql, url: '${db-app/uri}'}, advanced: {source: {database.sslrootcert: '${db-ca/ca.crt}'}}}",
    );
    start_copying(&kube, &redis, &json!({"sources": {"shop": source}, "state": cache, "targets": {"target": cache}}));
    database.wait_until_equal(&redis, "t");
    let exec = |args: &[&str]| kube.kubectl(&["exec", "shop-processor-0", "--", "rdi"]).args(args).run();
    exec(&["verify"]).ok();
    assert_has(&exec(&["validate", "/etc/rdi/named-secrets/db-ca/ca.key"]).expect(2).stderr, "No such file");

    let bare = json!({"secrets": ["db-app", "cache"], "state": {"connection": {"password": "${password}"}}});
    kube.patch("rdipipeline/shop", &json!({"spec": bare}));
    let is_warned = |pipeline: &Json| {
        pipeline["status"]["warnings"].to_string().contains("the Secrets db-app and cache give ${password}")
    };
    kube.wait_for("rdipipeline/shop", "the warning", is_warned);
}

fn a_pod_takes_an_account_a_sidecar_and_any_user_id() {
    let (_turn, database, redis, kube) = (share_operator(), postgres(), server(false), Tenant::new());
    let idle = "{sources: {s: {type: external}}, targets: {target: {connection: {host: 127.0.0.1, port: 1}}}}";
    kube.apply(&[
        yaml("{apiVersion: v1, kind: ServiceAccount, metadata: {name: cdc}}"),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "sidecar"}, "data": {"config.yaml": idle}}),
    ]);
    kube.apply_secret("token", &json!({"token": "secret"}));
    let mut config = database.config(&json!({"connection": {"user": "${DB_USER}", "password_file": "/run/db/token"}}));
    config["pod"] = yaml(
        "serviceAccountName: cdc\n\
         annotations: {config.linkerd.io/skip-inbound-ports: '9090'}\n\
         env: [{name: DB_USER, value: app}]\n\
         securityContext: {runAsUser: 1000720000, fsGroup: 1000720000}\n\
         topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]\n\
         volumes: [{name: config, configMap: {name: sidecar}}, {name: token, secret: {secretName: token}}]\n\
         volumeMounts: [{name: token, mountPath: /run/db}]\n\
         initContainers:\n\
         - {name: proxy, image: absent, imagePullPolicy: Never, restartPolicy: Always, args: [run, /c], volumeMounts: [{name: config, mountPath: /c}]}",
    );
    start_copying(&kube, &redis, &config);
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "ImagePullFailed")), "the container proxy");
    config["pod"]["initContainers"][0]["image"] = env("RDI_TEST_IMAGE").into();
    kube.apply_pipeline(&redis, &redis, &config);
    kube.wait_for("statefulset/shop-processor", "the edit", |set| !set.to_string().contains("absent"));
    kube.kubectl(&["delete", "pod/shop-processor-0", "--wait=false"]).run();
    database.wait_until_equal(&redis, "t");
    kube.wait_for_reason("rdipipeline/shop", "Streaming");

    let pod = kube.get("pod/shop-processor-0");
    assert_eq!(
        (&pod["spec"]["serviceAccountName"], &pod["spec"]["topologySpreadConstraints"][0]["maxSkew"]),
        (&json!("cdc"), &json!(1))
    );
    assert!(pod["status"]["initContainerStatuses"][0]["state"]["running"].is_object());
    let bypassed = ["traffic.sidecar.istio.io/excludeInboundPorts", "config.linkerd.io/skip-inbound-ports"];
    assert_eq!(bypassed.map(|name| &pod["metadata"]["annotations"][name]), ["8080", "9090,8080"]);

    // Not even its own UID stops a pod that is not terminating.
    let body = json!({"pod_uid": pod["metadata"]["uid"], "release": true}).to_string();
    let (mut socket, mut answer) =
        (std::net::TcpStream::connect((pod["status"]["podIP"].as_str().unwrap(), 8080)).unwrap(), String::new());
    write!(
        socket,
        "POST /stop HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert_has(&answer, " 409 ");

    database.sql("ALTER ROLE app PASSWORD 'renewed'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'");
    kube.apply_secret("token", &json!({"token": "renewed"}));
    database.sql("UPDATE t SET v = 'later'");
    database.wait_until_equal(&redis, "t");
}

fn delete_namespace(kube: &Tenant) {
    kube.patiently(&["delete", "namespace", &kube.namespace]).ok();
}

fn a_pipeline_streams(database: &Postgres, redis: &Redis, more: &Json) -> Tenant {
    let (kube, mut config) =
        (Tenant::new(), database.config(&json!({"connection": {"user": "app", "password": "${db/password}"}})));
    overlay(&mut config, more);
    kube.apply_secret("db", &json!({"password": "secret"}));
    start_copying(&kube, redis, &config);
    database.wait_until_equal(redis, "t");
    kube.wait_for("rdipipeline/shop", "its slot", |pipeline| pipeline["status"]["sources"][0]["slot"].is_string());
    kube.wait_for_reason("rdipipeline/shop", "Streaming");
    kube
}

fn deleting_the_namespace_drops_the_slots() {
    let (_turn, database, redis) = (share_operator(), postgres(), server(false));
    let kube = a_pipeline_streams(&database, &redis, &json!({"replicas": 2}));
    let slot = "SELECT slot_name FROM pg_replication_slots";
    let before = database.sql(slot);
    kube.kubectl(&["delete", "pods", "--all"]).run().ok();
    assert_eq!(database.sql(slot), before, "a pod that is only replaced releases nothing");
    database.sql("UPDATE t SET v = 'later'");
    database.wait_until_equal(&redis, "t");
    kube.wait_for("statefulset/shop-processor", "both pods", |set| set["status"]["readyReplicas"] == 2);
    delete_namespace(&kube);
    assert_eq!((database.sql(SLOTS).as_str(), redis.names("rdi:*").len(), redis.names("t:*").len()), ("0", 0, 50));
    assert!(!operator().get("events").to_string().contains(&kube.namespace));
}

fn a_slot_that_outlives_its_namespace_is_named_in_the_operators() {
    let (_turn, mut database, redis) = (share_operator(), postgres(), server(false));
    let kube = a_pipeline_streams(&database, &redis, &json!({}));
    let slot = database.sql("SELECT slot_name FROM pg_replication_slots");
    database.stop();
    delete_namespace(&kube);
    operator().wait_for_event(
        "shop",
        "ReleaseFailed",
        &format!("in the namespace {}, the replication slot {slot}", kube.namespace),
    );
}

fn a_removed_source_is_released_with_a_secret_that_is_no_longer_listed() {
    let (_turn, mut database, redis) = (share_operator(), postgres(), server(false));
    let kube = a_pipeline_streams(&database, &redis, &json!({}));
    database.stop();
    kube.patch("rdipipeline/shop", &json!({"spec": {"sources": {"shop": null, "events": {"type": "external"}}}}));
    let is_warned =
        |pipeline: &Json| pipeline["status"]["warnings"].to_string().contains("which an edit has left unused");
    kube.wait_for("rdipipeline/shop", "the warning", is_warned);
    kube.kubectl(&["delete", "pod/shop-processor-0"]).run().ok();
    database.restart();
    wait_for("the slot to go", || database.sql(SLOTS), |count| count == "0");
    wait_until("the Secret to leave the pod", || {
        !kube.get("statefulset/shop-processor").to_string().contains("named-secrets/db")
    });
    assert!(!is_warned(&kube.wait_for_reason("rdipipeline/shop", "Streaming")));
}
