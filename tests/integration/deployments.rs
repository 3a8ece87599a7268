//! Cluster, Sentinel, Valkey, the oldest Redis, and secured servers, as targets and as `state`.

use std::collections::BTreeMap;

use crate::support::enterprise::EnterpriseProxy;
use crate::support::pipeline::{Folder, assert_ledger, ledger_job, output, send, send_ledger, stream_of};
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::{Run, program};
use crate::support::redis::Redis;
use crate::support::topology::{RedisCluster, Watched};
use crate::support::{
    Json, Need, assert_has, certificates, free_port, json, overlay, suite, wait_for, wait_until, yaml,
};

suite!(Need::Programs(&["redis-server", "redis-cli", "redis-server-6.2", "valkey-server", "initdb", "postgres", "psql", "openssl"]);
    a_cluster_is_resharded_and_fails_over_under_load,
    a_cluster_node_that_dies_or_is_flushed_is_made_good,
    streams_and_dead_letters_on_a_cluster,
    sentinel_fails_over_under_load,
    everything_works_on_valkey_and_the_oldest_redis,
    a_limited_user_on_tls_with_an_encrypted_key,
    a_lookup_across_slots_is_rejected,
    shards_behind_a_proxy_are_detected_and_each_ones_loss_is_made_good,
    streams_and_dead_letters_behind_a_proxy,
    a_limited_user_may_ask_the_oldest_redis_for_its_slots,
);

type Hashes = BTreeMap<String, BTreeMap<String, String>>;

fn wait_until_equal(database: &Postgres, cluster: &RedisCluster) {
    let rows = database.sql("SELECT json_object_agg('t:id:' || id, json_build_object('id', id::text, 'v', v)) FROM t");
    let rows: Hashes = serde_json::from_str(&rows).unwrap();
    wait_until("the Cluster to equal the table", || cluster.hashes("t:id:*") == rows);
}

/// The server is both `state` and the target.
fn folder_on(server: &Json, mut config: Json, jobs: &[Json]) -> Folder {
    let unused = Redis::start();
    overlay(&mut config, &json!({"state": server, "targets": {"target": server}}));
    Folder::new(&unused, &unused, &config, jobs)
}

fn a_cluster_is_resharded_and_fails_over_under_load() {
    let (database, cluster) = (Postgres::start(), RedisCluster::start());
    database.sql(&(table_of("t", 300) + "UPDATE t SET v = 0; CREATE TABLE history (id int, v int)"));
    let outputs = [
        json!({"uses": "redis.write", "with": {"on_update": "replace"}}),
        output("'log:' || (id % 50)", json!({"data_type": "stream", "mapping": ["v"]})),
    ];
    let jobs = [json!({"source": {"table": "t"}, "output": outputs})];
    let folder = folder_on(&cluster.connection(), database.config(&json!({"tables": {"t": null}})), &jobs);
    folder.drain().expect(0);
    let processor = folder.start(&[]);
    let _writer = database.churn("UPDATE t SET v = step WHERE id = pick; INSERT INTO history VALUES (pick, step)");
    let written = || processor.report()["jobs"]["job0"]["counts"]["written"].as_u64();
    let moves: [&dyn Fn(); 4] =
        [&|| cluster.reshard(0, 1, 1200), &|| cluster.hand_over(1), &|| cluster.reshard(2, 0, 600), &|| {
            cluster.hand_over(0)
        }];
    for change in moves {
        change();
        let before = wait_for("a count", written, Option::is_some);
        wait_until("more writes", || written() > before.map(|count| count + 100));
    }
    database.stop_churning();
    wait_until_equal(&database, &cluster);
    folder.verify(&[], 0);

    // An entry may come twice. None is lost, and none comes ahead of an earlier one.
    for log in 0..50 {
        let entries: Vec<redis::Value> = cluster.call(&["XRANGE", &format!("log:{log}"), "-", "+"]);
        let (mut seen, fields) =
            (vec!["0".to_owned()], |entry| redis::from_redis_value::<(String, BTreeMap<String, String>)>(entry));
        for value in entries.into_iter().map(|entry| fields(entry).unwrap().1.remove("v").unwrap()) {
            seen.extend((!seen.contains(&value)).then_some(value));
        }
        assert_eq!(
            seen[1..].join(","),
            database.sql(&format!("SELECT string_agg(v::text, ',' ORDER BY v) FROM history WHERE id % 50 = {log}"))
        );
    }
}

fn a_cluster_node_that_dies_or_is_flushed_is_made_good() {
    let (database, mut cluster, state) = (Postgres::start(), RedisCluster::start(), Redis::start());
    database.sql(&table_of("t", 300));
    let mut config = database.config(&json!({}));
    config["targets"] = json!({"target": cluster.connection()});
    let folder = Folder::new(&state, &state, &config, &[]);
    let processor = folder.start(&[]);
    wait_until_equal(&database, &cluster);
    for node in &cluster.nodes[..3] {
        node.run(&["FLUSHALL"]);
        wait_until_equal(&database, &cluster);
    }

    // The replica falls behind, and then takes over.
    processor.wait_until_streaming();
    wait_until("the replica to have all", || {
        cluster.nodes[0].call::<u64>(&["DBSIZE"]) == cluster.nodes[3].call::<u64>(&["DBSIZE"])
    });
    cluster.nodes[0].run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    cluster.nodes[0].run(&["CLIENT", "KILL", "TYPE", "replica"]);
    database.sql("UPDATE t SET v = 'lost'; DELETE FROM t WHERE id > 200");
    wait_until_equal(&database, &cluster);
    folder.verify(&[], 0);
    cluster.kill(0);
    processor.process.wait_for_log("a target has gone back in time");
    wait_until_equal(&database, &cluster);
    folder.verify(&[], 0);
    drop(processor);
    wait_for("the keys to be released", || folder.command("release", &[]).run().status, |status| *status == 0);
    assert_eq!(cluster.hashes("rdi:*"), Hashes::new());
}

fn streams_and_dead_letters_on_a_cluster() {
    let cluster = RedisCluster::start();
    let node =
        cluster.nodes.iter().position(|node| node.try_call::<usize>(&["XLEN", &stream_of("t")]).is_ok()).unwrap();
    let lookup = "{source: {table: t}, transform: [{uses: redis.lookup, with: {cmd: GET, args: [\"'name:' || id\"], \
                  language: sql, field: name}}]}";
    let folder = folder_on(&cluster.connection(), json!({"id": "other"}), &[yaml(lookup)]);
    (1..=20).for_each(|id| cluster.call(&["SET", &format!("name:{id}"), &format!("n{id}")]));
    cluster.call::<()>(&["SET", "t:id:7", "in the way"]);
    let processor = folder.start(&[]);
    send(&cluster.nodes[node], (1..=10).map(|id| json!({"c": {"id": id}})));
    cluster.nodes[node].wait_until_drained();
    cluster.hand_over(node);
    send(&cluster.nodes[node + 3], (11..=20).map(|id| json!({"c": {"id": id}})));
    cluster.nodes[node + 3].wait_until_drained();
    wait_until("the counts", || processor.report()["jobs"]["job0"]["counts"] == json!({"written": 19, "rejected": 1}));

    cluster.call::<()>(&["DEL", "t:id:7"]);
    assert_eq!(folder.command("dlq replay", &["--force"]).run().ok(), "replayed 1 record, and 0 failed again\n");
    let hashes = cluster.hashes("t:id:*");
    assert!(hashes.len() == 20 && hashes.values().all(|row| row["name"] == format!("n{}", row["id"])), "{hashes:?}");
    let untagged = folder_on(&cluster.connection(), json!({"sources": {"shop": {"streams": "data:*"}}}), &[]);
    assert_has(&untagged.drain().expect(1).stderr, "`streams` must have one hash tag");
}

fn sentinel_fails_over_under_load() {
    let (database, mut watched) = (Postgres::start(), Watched::start());
    database.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT n, 0 FROM generate_series(0, 49) n");
    let mut config = database.config(&json!({"advanced": {"source": {"snapshot.mode": "no_data"}}}));
    config["processors"] = json!({"wait_enabled": true, "retry_on_replica_failure": false, "wait_timeout": 500});
    let folder = folder_on(&watched.connection(), config, &[ledger_job("t")]);
    folder.drain().expect(0);
    let _processor = folder.start(&[]);
    let _writer = database.churn("UPDATE t SET n = step - 1 WHERE id = (step - 1) % 50");
    wait_until("some writes", || watched.servers[1].length("log:t") > 300);
    watched.kill_primary();
    let successor = &watched.servers[1];
    let before = successor.length("log:t");
    wait_until("writes to the new primary", || successor.length("log:t") > before + 300);
    database.stop_churning();
    database.wait_until_equal(successor, "t");
    assert_ledger(successor, "t", database.sql("SELECT max(n) + 1 FROM t").parse().unwrap());

    let mut stranger = watched.connection();
    stranger["connection"]["sentinel_master"] = "typo".into();
    stranger["connection"]["port"] = watched.sentinels[0].port.into();
    assert_has(&folder_on(&stranger, json!({}), &[]).drain().expect(1).stderr, "knows no primary of the name");
}

/// Both kinds of source, every type but JSON, a rejection, and each command that talks to Redis.
fn exercise(redis: &Redis, connection: &Json) {
    let database = Postgres::start();
    database.sql(&table_of("t", 3));
    let outputs = [
        json!({"uses": "redis.write", "with": {"expire": 9000}}),
        output("'name:' || id", json!({"data_type": "string", "args": {"value": "v"}})),
        output("'all'", json!({"data_type": "set", "args": {"member": "id"}})),
        output("'rank'", json!({"data_type": "sorted_set", "args": {"member": "id", "score": "id"}})),
        output("'log'", json!({"data_type": "stream", "maxlen": 100})),
    ];
    let mut config = database.config(&json!({}));
    config["sources"]["events"] = json!({"type": "external", "streams": "data:{rdi}:shop.public.e"});
    let folder =
        folder_on(connection, config, &[json!({"source": {"table": "t"}, "output": outputs}), ledger_job("e")]);
    redis.run(&["SET", "t:id:2", "in the way"]);
    send_ledger(redis, "e", 0..100);
    folder.drain().expect(0);
    assert_ledger(redis, "e", 100);

    let _processor = folder.start(&[]);
    redis.run(&["DEL", "t:id:2"]);
    folder.command("dlq replay", &[]).run().ok();
    database.sql("DELETE FROM t WHERE id = 1");
    database.wait_until_equal(redis, "t");
    [&["SADD", "all", "9"][..], &["ZADD", "rank", "7", "3"], &["DEL", "name:2"]]
        .iter()
        .for_each(|command| redis.run(command));
    let found = &folder.verify(&["--prune"], 0)["jobs"]["job0"];
    assert_eq!(["missing", "wrong", "unexplained", "left"].map(|count| found[count].clone()), [1, 1, 1, 0]);
    assert_eq!((redis.content("rank"), redis.length("log")), (json!({"sorted_set": {"2": 2.0, "3": 3.0}}), 4));
    drop(_processor);
    wait_for("the keys to be released", || folder.command("release", &[]).run().status, |status| *status == 0);
    assert_eq!(redis.names("rdi:*"), [""; 0]);
}

fn everything_works_on_valkey_and_the_oldest_redis() {
    for (name, version) in [("redis-server-6.2", "redis_version:6.2."), ("valkey-server", "valkey_version:")] {
        let redis = Redis::start_as(name, &[]);
        assert!(redis.has_info(version));
        exercise(&redis, &redis.connection());
    }
}

fn add_the_manuals_user(server: &Redis) {
    let page = crate::support::read("docs/redis.md");
    server.run(&page.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap().split(' ').collect::<Vec<_>>());
}

fn a_limited_user_on_tls_with_an_encrypted_key() {
    let certificates = certificates("own");
    let [ca, cert, key, sealed] =
        ["ca.crt", "own.crt", "own.key", "sealed.key"].map(|name| format!("{}/{name}", certificates.path()));
    program("openssl", &["pkcs8", "-topk8", "-in", &key, "-out", &sealed, "-passout", "pass:sesame"]).run().ok();
    let port = free_port().to_string();
    let settings = ["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca];
    let redis = Redis::start_as("redis-server", &settings);
    add_the_manuals_user(&redis);
    let mut server = json!({"connection": {
        "port": port, "user": "rdi", "password": "PASSWORD", "cacert": ca, "cert": cert, "key": sealed, "key_password": "sesame",
    }});
    exercise(&redis, &server);

    server["connection"]["db"] = 5.into();
    let folder = folder_on(&server, json!({}), &[]);
    let processor = folder.start(&[]);
    processor.process.wait_for_log("streaming");
    assert!(redis.has_info("db5:keys="));
    drop(processor);
    for (password, words) in
        [(json!("wrong"), "key_password does not open it"), (Json::Null, "no key_password is given")]
    {
        server["connection"]["key_password"] = password;
        assert_has(&folder_on(&server, json!({}), &[]).drain().expect(1).stderr, words);
    }
}

fn a_lookup_across_slots_is_rejected() {
    let cluster = RedisCluster::start();
    for (command, words) in [("JSON.MGET", "must have one hash tag"), ("MGET", "CROSSSLOT")] {
        let state = Redis::start();
        let lookup = format!(r#"{{cmd: {command}, args: ["'a'", "'b'", "'$'"], language: sql, field: found}}"#);
        let job = yaml(&format!("{{source: {{table: t}}, transform: [{{uses: redis.lookup, with: {lookup}}}]}}"));
        send(&state, [json!({"c": {"id": 1}})]);
        let config = json!({"id": command, "targets": {"target": cluster.connection()}});
        Folder::new(&state, &state, &config, &[job]).drain().expect(0);
        assert_has(&state.dead_letters()[0]["reason"], words);
    }
}

fn shards_behind_a_proxy_are_detected_and_each_ones_loss_is_made_good() {
    let (database, mut cluster, state) = (Postgres::start(), RedisCluster::start(), Redis::start());
    database.sql(&table_of("t", 300));
    let mut config = database.config(&json!({}));
    config["targets"] = json!({"target": EnterpriseProxy::over(&cluster).connection()});
    let outputs = [json!({"uses": "redis.write", "with": {"expire": 9000}}), output("'by-value:' || v", json!({}))];
    let folder = Folder::new(&state, &state, &config, &[json!({"source": {"table": "t"}, "output": outputs})]);
    folder.command("validate", &["--connect"]).run().ok();
    let processor = folder.start(&[]);
    wait_until_equal(&database, &cluster);
    for node in &cluster.nodes[..3] {
        node.run(&["FLUSHALL"]);
        wait_until_equal(&database, &cluster);
    }
    for shard in 0..3 {
        folder.command("wait", &[]).run().ok();
        cluster.fail_over_losing(shard, || {
            database.sql(&format!("UPDATE t SET v = '{shard}-' || id; DELETE FROM t WHERE id > 250 - 50 * {shard}"));
            folder.command("wait", &[]).run().ok();
        });
        wait_until_equal(&database, &cluster);
    }
    folder.command("wait", &[]).run().ok();
    assert_eq!(cluster.hashes("by-value:*").len(), 150);
    folder.verify(&[], 0);
    drop(processor);
    wait_for("the keys to be released", || folder.command("release", &[]).run().status, |status| *status == 0);
    assert_eq!(cluster.hashes("rdi:*"), Hashes::new());
}

fn streams_and_dead_letters_behind_a_proxy() {
    let (database, cluster) = (Postgres::start(), RedisCluster::start());
    database.sql(&table_of("t", 3));
    let node = cluster.nodes.iter().find(|node| node.try_call::<usize>(&["XLEN", &stream_of("e")]).is_ok()).unwrap();
    let mut config = database.config(&json!({}));
    overlay(
        &mut config,
        &json!({"id": "other", "sources": {"events": {"type": "external", "streams": "data:{rdi}:*"}}}),
    );
    let folder = folder_on(&EnterpriseProxy::over(&cluster).connection(), config, &[]);
    ["t:id:2", "e:id:2"].iter().for_each(|key| cluster.call(&["SET", key, "in the way"]));
    send(node, (1..=3).map(|id| json!({"table": "e", "c": {"id": id}})));
    folder.drain().expect(0);
    let _processor = folder.start(&[]);
    assert_has(&folder.command("dlq replay", &["--force"]).run().stdout, "replayed 0 records, and 2 failed again\n");
    ["t:id:2", "e:id:2"].iter().for_each(|key| cluster.call(&["DEL", key]));
    assert_eq!(folder.command("dlq replay", &["--force"]).run().ok(), "replayed 2 records, and 0 failed again\n");
    wait_until_equal(&database, &cluster);
    assert_eq!(cluster.hashes("e:id:*").len(), 3);
    for primary in cluster.primaries() {
        assert_ne!(primary.names("rdi:v1:other:fence:{*shop.public.e"), [""; 0], "each shard has the stream's fence");
    }
}

fn a_limited_user_may_ask_the_oldest_redis_for_its_slots() {
    let redis = Redis::start_as("redis-server-6.2", &[]);
    add_the_manuals_user(&redis);
    let login = ["-p", &redis.port.to_string(), "--user", "rdi", "--pass", "PASSWORD"];
    assert_has(&program("redis-cli", &login).args(["CLUSTER", "SLOTS"]).run().stdout, "cluster support disabled");
}
