//! `rdi import`.

use crate::support::kube::ApiServer;
use crate::support::pipeline::{Folder, send};
use crate::support::process::{Run, rdi};
use crate::support::redis::Redis;
use crate::support::{API_SERVER, assert_has, json, suite, yaml, yaml_documents};

suite!(API_SERVER; imported_manifests_give_the_keys_of_the_folder, names_and_passwords_are_made_fit_for_a_cluster, sources_with_a_collector_are_imported, a_broken_job_stops_the_import);

const MAP_JOB: &str = "source: {table: Users, case_insensitive: false}
transform:
  - uses: map
    with:
      language: jmespath
      expression: {zip: id, no: name | upper(@), inner: {y: id, n: 5}, '010': '`x`'}
";
const SQL_JOB: &str = "source: {table: [orders, 'regex:log_[0-9]+']}
transform: [{uses: map, with: {language: sql, expression: {z: id * 2, a: {on: name, b: \"'1_000'\"}}}}]
output: [{uses: redis.write, with: {mapping: [z: off, a], expire: 1000}}]
";

fn imported_manifests_give_the_keys_of_the_folder() {
    let (state, target, kube) = (Redis::start(), Redis::start(), ApiServer::namespace());
    target.set_password("literal");
    let connection = json!({"password": "literal", "port": "${PORT}"});
    let folder = Folder::new(&state, &target, &json!({"targets": {"target": {"connection": connection}}}), &[]);
    folder.write("jobs/Map Job.yaml", MAP_JOB);
    folder.write("jobs/sql.yml", SQL_JOB);
    folder.write("secrets/PORT", target.port.to_string());
    let keys_from = |folder: &Folder| {
        [&state, &target].iter().for_each(|server| server.run(&["FLUSHALL"]));
        send(
            &state,
            ["Users", "users", "orders", "log_1", "rest"]
                .map(|table| json!({"table": table, "c": {"id": 1, "name": "ada"}})),
        );
        folder.drain().expect(0);
        // As lists, since the order of fields is to be kept.
        target
            .names("*:id:*")
            .into_iter()
            .map(|key| (target.call::<Vec<String>>(&["HGETALL", &key]), key))
            .collect::<Vec<_>>()
    };
    let expected = keys_from(&folder);
    assert_eq!(expected.len(), 5);
    assert_eq!(expected[0].0, ["zip", "1", "no", "ADA", "inner", r#"{"y":1,"n":5}"#, "010", "x"]);

    let _operator = kube.start_operator(&[]);
    kube.kubectl(&["apply", "-f", "-"]).run_with(rdi(&["import", folder.path(), "--name", "shop"]).run().ok()).ok();
    for job in ["shop-map-job", "shop-sql", "shop-default"] {
        kube.wait_until_only_pods_lack(&format!("rdijob/{job}"));
    }
    let mounted = Folder::empty();
    mounted.write("pipeline.json", kube.config());
    mounted.write("secrets/PORT", target.port.to_string());
    let template = "go-template={{.data.TARGETS_TARGET_CONNECTION_PASSWORD | base64decode}}";
    mounted.write(
        "secrets/TARGETS_TARGET_CONNECTION_PASSWORD",
        kube.kubectl(&["get", "secret/shop-passwords", "-o", template]).run().ok(),
    );
    assert_eq!(keys_from(&mounted), expected);
}

fn names_and_passwords_are_made_fit_for_a_cluster() {
    let folder = Folder::empty();
    let config = "{sources: {s: {type: external}}, targets: {target: {connection: {host: '${HOST}', password: \
                  'a${B}c'}}}, state: {connection: {host: b, password: 1234}}}";
    folder.write("My_Shop/config.yaml", config);
    for (file, table) in [("a_b.yaml", "one"), ("a-b.yaml", "two"), ("日本.yaml", "three")] {
        folder.write(&format!("My_Shop/jobs/{file}"), format!("source: {{table: {table}}}"));
    }
    let run = rdi(&["import", &format!("{}/My_Shop", folder.path()), "--namespace", "team"]).run().expect(0);
    let manifests = yaml_documents(&run.stdout);
    let names: Vec<_> = manifests.iter().map(|manifest| &manifest["metadata"]["name"]).collect();
    assert_eq!(names, ["my-shop-passwords", "my-shop", "my-shop-a-b", "my-shop-a-b-2", "my-shop", "my-shop-default"]);
    assert!(manifests.iter().all(|manifest| manifest["metadata"]["namespace"] == "team"));
    let secret = "{TARGETS_TARGET_CONNECTION_PASSWORD: a, TARGETS_TARGET_CONNECTION_PASSWORD_2: c, \
                  STATE_CONNECTION_PASSWORD: '1234'}";
    assert_eq!(manifests[0]["stringData"], yaml(secret));
    let target = "{host: '${HOST}', password: \
                  '${TARGETS_TARGET_CONNECTION_PASSWORD}${B}${TARGETS_TARGET_CONNECTION_PASSWORD_2}'}";
    assert_eq!(manifests[1]["spec"]["targets"]["target"]["connection"], yaml(target));
    assert_eq!(manifests[1]["spec"]["secrets"], json!(["my-shop-credentials", "my-shop-passwords"]));
    assert_eq!(manifests[5]["spec"]["source"], json!({"table": "*", "exclude": ["two", "one", "three"]}));
    assert_has(&run.stderr, "create the Secret my-shop-credentials, with the keys B, HOST");
    ApiServer::namespace().kubectl(&["apply", "-f", "-"]).run_with(run.stdout.replace("  namespace: team\n", "")).ok();
}

fn sources_with_a_collector_are_imported() {
    let login = "user: '${SOURCE_DB_USERNAME}', password: '${SOURCE_DB_PASSWORD}'";
    for source in [
        format!("connection: {{type: oracle, host: a, {login}}}, advanced: {{source: {{database.dbname: CDB, database.pdb.name: PDB, lob.enabled: true}}}}"),
        format!("connection: {{type: sqlserver, host: a, database: b, {login}}}, schemas: [dbo], tables: {{t: {{columns: [id], keys: [id]}}}}"),
        "connection: {type: mongodb, connection_string: 'mongodb://a/?replicaSet=rs0', user: a, password: b, database: 'c,d'}".to_owned(),
    ] {
        let folder = Folder::empty();
        folder.write("config.yaml", format!("{{sources: {{s: {{type: cdc, {source}}}}}, targets: {{target: {{connection: {{host: a}}}}}}}}"));
        let manifests = Folder::empty();
        manifests.write("all.yaml", rdi(&["import", folder.path()]).run().ok());
        [folder, manifests].iter().for_each(|one| _ = rdi(&["validate", one.path()]).run().ok());
    }
}

fn a_broken_job_stops_the_import() {
    let folder = Folder::empty();
    folder.write(
        "config.yaml",
        "{sources: {s: {type: cdc, connection: {type: oracle}}}, targets: {target: {connection: {host: a}}}}",
    );
    assert_has(
        &rdi(&["import", folder.path()]).run().expect(0).stderr,
        "will not run until the errors above are fixed",
    );
    folder.write("jobs/a.yaml", "{source: {table: t}, transfrom: []}");
    assert_eq!(rdi(&["import", folder.path()]).run().expect(1).stdout, "");
}
