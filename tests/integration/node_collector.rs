//! A pod on a real node runs Debezium Server.

use crate::support::cluster::{Tenant, server, share_operator};
use crate::support::debezium::{JAVA_OPTIONS, MongoDb, PROGRAMS};
use crate::support::kube::{job, message};
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::{Json, Need, assert_has, env, json, suite, wait_until, yaml};

suite!(Need::CollectorNode(PROGRAMS); a_collector_follows_mongodb, a_collector_follows_postgres);

/// Has the table `t`, with the rows 1 to 300.
trait Database {
    /// Deletes the row `id`, and changes the next.
    fn change(&self, id: u32);
    fn set_password(&self, password: &str);
    fn wait_until_equal(&self, redis: &Redis);
}

impl Database for MongoDb {
    fn change(&self, id: u32) {
        self.run(&format!(
            "db.t.delete_one({{'_id': {id}}}); db.t.update_one({{'_id': {id} + 1}}, {{'$set': {{'v': 'new'}}}})"
        ));
    }

    fn set_password(&self, password: &str) {
        self.set_password(password);
    }

    fn wait_until_equal(&self, redis: &Redis) {
        self.wait_until_equal(redis, "t");
    }
}

impl Database for Postgres {
    fn change(&self, id: u32) {
        self.sql(&format!("DELETE FROM t WHERE id = {id}; UPDATE t SET v = 'new' WHERE id = {id} + 1"));
    }

    fn set_password(&self, password: &str) {
        self.sql(&format!("ALTER ROLE cdc PASSWORD '{password}'"));
    }

    fn wait_until_equal(&self, redis: &Redis) {
        self.wait_until_equal(redis, "t");
    }
}

fn a_collector_follows_mongodb() {
    let database = MongoDb::start(&env("RDI_TEST_HOST_IP").unwrap());
    database.run("db.t.insert_many({'_id': n, 'v': 'old'} for n in range(1, 301))");
    converges(&database, database.config(&json!({})));
}

fn a_collector_follows_postgres() {
    let database = Postgres::start_with(&env("RDI_TEST_HOST_IP").unwrap(), "UTF8", &[]);
    database.write("pg_hba.conf", "host all cdc all scram-sha-256\nhost all all all trust");
    database.sql(&(table_of("t", 300) + "CREATE ROLE cdc LOGIN REPLICATION; ALTER TABLE t OWNER TO cdc"));
    database.sql("GRANT CREATE ON DATABASE postgres TO cdc; SELECT pg_reload_conf()");
    let source = json!({"collector": "debezium", "connection": {"user": "cdc", "password": "${PASSWORD}"}, "advanced": {"java_options": JAVA_OPTIONS}});
    converges(&database, database.config(&source));
    assert_eq!(database.sql("SELECT (SELECT count(*) FROM pg_replication_slots) + count(*) FROM pg_publication"), "0");
}

fn converges(database: &impl Database, mut config: Json) {
    let (_turn, state, target, kube) = (share_operator(), server(false), server(false), Tenant::new());
    let kill_collector = || {
        let script =
            r#"for p in /proc/[0-9]*; do [[ $(cat $p/comm) == java ]] && kill -KILL ${p#/proc/} && exit; done; exit 1"#;
        wait_until("a collector to kill", || {
            kube.kubectl(&["exec", "shop-processor-0", "--", "bash", "-c", script]).run().status == 0
        });
    };
    let follows = |id| {
        database.change(id);
        database.wait_until_equal(&target);
        kube.wait_for_reason("rdijob/t", "Streaming");
    };
    database.set_password("first-password");
    kube.apply_secret("db", &json!({"PASSWORD": "first-password"}));
    config["secrets"] = json!(["db"]);
    kube.apply_pipeline(&state, &target, &config);
    kube.apply(&[job("t", yaml("{source: {table: t}, output: [{uses: redis.write, with: {key: {language: sql, expression: \"'old:' || coalesce(v, '')\"}}}]}"))]);
    kube.wait_for_reason("rdijob/t", "Backfilling");
    kube.wait_for_reason("rdijob/t", "Streaming");
    assert!(!target.names("old:*").is_empty());
    assert!(!(kube.config() + &kube.get("pod/shop-processor-0")["spec"].to_string()).contains("first-password"));

    kube.apply(&[job("t", json!({"source": {"table": "t"}}))]);
    database.wait_until_equal(&target);
    wait_until("the old keys to go", || target.names("old:*").is_empty());
    follows(10);

    kill_collector();
    follows(20);

    state.run(&["CONFIG", "SET", "maxmemory", "1"]);
    database.change(30);
    assert_has(message(&kube.wait_for_reason("rdipipeline/shop", "ServerRefuses")), "out of memory");
    state.run(&["CONFIG", "SET", "maxmemory", "0"]);
    follows(40);

    target.run(&["FLUSHALL"]);
    follows(50);

    database.set_password("changed");
    kill_collector();
    kube.wait_for_reason("rdipipeline/shop", "AuthFailed");
    kube.apply_secret("db", &json!({"PASSWORD": "changed"}));
    follows(60);

    kube.patch("rdipipeline/shop", &json!({"spec": {"suspend": true}}));
    wait_until("no pod to be left", || kube.list("pods").is_empty());
    database.change(70);
    kube.patch("rdipipeline/shop", &json!({"spec": {"suspend": false}}));
    follows(80);

    target.run(&["DEL", "t:id:1"]);
    kube.kubectl(&["exec", "shop-processor-0", "--", "rdi", "backfill", "--table=t"]).run().ok();
    database.wait_until_equal(&target);

    kube.patiently(&["delete", "rdipipeline/shop"]).ok();
    wait_until("no pod to be left", || kube.list("pods").is_empty());
    assert_eq!([state.names("rdi:*"), target.names("rdi:*")].concat(), [""; 0]);
    database.wait_until_equal(&target);
}
