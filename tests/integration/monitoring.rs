//! The dashboard and the alerts, on a real Prometheus that scrapes a real operator and processor.

use crate::support::kube::ApiServer;
use crate::support::pipeline::{Folder, send};
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::{Run, http_get, program};
use crate::support::redis::Redis;
use crate::support::{Json, Need, assert_has, free_port, in_repo, json, read, suite, wait_for, yaml};

suite!(Need::Programs(&["prometheus", "redis-server", "postgres", "etcd", "kube-apiserver", "kubectl"]);
    every_query_finds_real_metrics,
    logs_can_be_json,
);

fn every_query_finds_real_metrics() {
    let (kube, redis) = (ApiServer::namespace(), Redis::start());
    let operator = kube.start_operator(&[]);
    kube.kubectl(&["apply", "-f", "config/examples"]).run().ok();
    let twins = ["regex:a.", "regex:.b"].map(|table| json!({"source": {"table": table}}));
    let database = Postgres::start();
    database.sql(&table_of("slow", 10_000));
    let source = database.config(&json!({"backfill_rows_per_second": 1}))["sources"]["shop"].take();
    let folder = Folder::new(&redis, &redis, &json!({"sources": {"db": source}}), &twins);
    let processor = folder.start(&[]);
    send(&redis, [json!({"table": "odd \"name\"\\", "c": {"id": 1}}), json!({"table": "ab", "c": {"id": 1}})]);

    let (port, targets) = (free_port(), [operator.port, processor.port].map(|port| format!("127.0.0.1:{port}")));
    let mut scrape = json!({"scrape_configs": [{"job_name": "rdi", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}]});
    // Prometheus does not start with a rule that it cannot read.
    scrape["rule_files"] = json!([in_repo("charts/rdi-operator/files/alerts.yaml")]);
    let config = folder.write("prometheus/config.yml", scrape.to_string());
    let (storage, address) = (format!("{}/prometheus/data", folder.path()), format!("127.0.0.1:{port}"));
    let _prometheus = program(
        "prometheus",
        &["--config.file", &config, "--storage.tsdb.path", &storage, "--web.listen-address", &address],
    )
    .start();

    let dashboard: Json = serde_json::from_str(&read("charts/rdi-operator/files/dashboard.json")).unwrap();
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| panel["targets"][0]["expr"].as_str().unwrap().to_owned());
    // Without its threshold and its fallback, an alert's expression has a result when all is well too.
    let alerts = yaml(&read("charts/rdi-operator/files/alerts.yaml"))["groups"][0]["rules"].take();
    let alerts = alerts
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| rule["expr"].as_str().unwrap().rsplitn(3, ' ').last().unwrap().replace(" or vector(0)", ""));
    for query in panels.chain(alerts) {
        let query = query.replace("$pipeline", ".*").replace("$__rate_interval", "1m");
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let ask = || http_get(port, &format!("/api/v1/query?query={encoded}"));
        wait_for(&query, ask, |result| result.contains(r#""value":"#));
    }
    let metrics = http_get(processor.port, "/metrics");
    assert_has(
        &metrics,
        r#"rdi_records_total{pipeline="config",rdi_job="default",table="odd \"name\"\\",outcome="written"} 1"#,
    );

    let manual = read("docs/monitoring.md");
    let all = metrics + &http_get(operator.port, "/metrics");
    all.lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .for_each(|name| assert_has(&manual, &format!("`{name}")));
}

fn logs_can_be_json() {
    let redis = Redis::start();
    let mut target = Redis::start();
    target.stop();
    let doubtful =
        yaml("{source: {table: t}, output: [{uses: redis.write, with: {key: {language: sql, expression: email}}}]}");
    let folder = Folder::new(&redis, &target, &json!({}), &[doubtful]);
    let log = folder.command("run", &["--log-format=json"]).start();
    log.wait_for_log("waiting for");
    let line = log
        .log()
        .lines()
        .find(|line| line.contains("waiting for"))
        .map(|line| serde_json::from_str::<Json>(line).unwrap());
    assert_eq!(
        line.map(|line| (line["level"].clone(), line["reason"].clone())),
        Some((json!("WARN"), json!("Unreachable")))
    );
    log.log().lines().for_each(|line| drop(serde_json::from_str::<Json>(line).unwrap()));
}
