//! Races that are brought about on purpose, by holding a process at a failpoint.

use crate::support::failpoint::Failpoints;
use crate::support::mysql::{Flavor, MySql};
use crate::support::pipeline::{Folder, assert_ledger, ledger_job, output, send_ledger};
use crate::support::postgres::{POSTGRES, Postgres, table_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::topology::RedisCluster;
use crate::support::{json, suite, wait_until, yaml};

suite!(POSTGRES;
    a_chunk_loses_the_rows_that_change_after_it_was_read,
    a_chunk_is_void_after_a_truncate,
    a_batch_that_is_overtaken_by_another_processor_is_not_written,
    a_crash_between_write_and_checkpoint_repeats_no_append,
    no_batch_follows_one_whose_checkpoint_is_refused,
    a_crash_in_a_first_load_repeats_no_append,
    a_claim_that_is_overtaken_before_its_fences_loses_nothing,
    a_command_ends_although_its_own_processor_is_overtaken,
    a_change_after_verify_has_read_the_row_is_no_drift,
    a_document_that_only_verify_has_seen_is_no_drift,
    a_batch_on_a_cluster_stops_once_it_is_overtaken,
    a_second_loss_during_a_clusters_recovery_is_noticed,
    a_crash_in_a_cascade_loses_no_grandchild,
    a_crash_after_a_replacement_loses_no_grandchild,
    a_cascade_reaches_a_chunk_that_only_one_target_has_had,
    a_filtered_row_with_the_id_of_one_that_a_cascade_has_deleted_clears_each_target,
    the_first_lookup_of_a_key_that_is_being_written_is_made_again,
    a_row_that_is_read_before_the_write_that_queued_it_is_read_again,
    rows_that_state_loses_from_another_sources_queue_are_read_again,
);

const THREE_LEVELS: &str = "CREATE TABLE a (id int PRIMARY KEY);
    CREATE TABLE b (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
    CREATE TABLE c (id int PRIMARY KEY, b int, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE);
    INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1, 1); INSERT INTO c VALUES (1, 1)";

/// An empty table for [`ledger_job`], whose pipeline has started once.
fn ledger() -> (Postgres, Redis, Folder) {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql("CREATE TABLE t (id int PRIMARY KEY, n int)");
    let folder = database.folder(&redis, &json!({}), &[ledger_job("t")]);
    folder.drain().expect(0);
    (database, redis, folder)
}

fn change(database: &Postgres, numbers: std::ops::Range<usize>) {
    let upsert = |n| format!("INSERT INTO t VALUES ({}, {n}) ON CONFLICT (id) DO UPDATE SET n = {n};", n % 50);
    database.sql(&numbers.map(upsert).collect::<String>());
}

fn load_with_a_change_after_the_read(sql: &str) {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql(&table_of("t", 5));
    let folder = database.folder(&redis, &json!({}), &[]);
    let mut process = points.hold_at("after-chunk-read", || points.start(folder.command("run", &["--until-idle"])));
    database.sql(sql);
    points.release("after-chunk-read");
    assert_eq!(process.wait(), 0, "{}", process.log());
    if !sql.contains("TRUNCATE") {
        database.assert_equal(&redis, "t");
    }
    assert_eq!(redis.content("t:id:1"), json!({"hash": {"id": "1", "v": "new"}}));
}

fn a_chunk_loses_the_rows_that_change_after_it_was_read() {
    load_with_a_change_after_the_read(
        "UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET id = 9 WHERE id = 3",
    );
}

fn a_chunk_is_void_after_a_truncate() {
    load_with_a_change_after_the_read("TRUNCATE t; INSERT INTO t VALUES (1, 'new')");
}

fn a_batch_that_is_overtaken_by_another_processor_is_not_written() {
    let (state, target, points) = (Redis::start(), Redis::start(), Failpoints::new());
    let folder = Folder::new(&state, &target, &json!({}), &[ledger_job("t")]);
    send_ledger(&state, "t", 0..50);
    let old = points.hold_at("before-write", || points.start(folder.command("run", &[])));
    send_ledger(&state, "t", 50..100);
    let _new = folder.start(&[]);
    state.wait_until_drained();
    points.release("before-write");
    old.wait_for_log("Superseded");
    assert_ledger(&target, "t", 100);
}

fn a_crash_between_write_and_checkpoint_repeats_no_append() {
    let ((database, redis, folder), points) = (ledger(), Failpoints::new());
    change(&database, 0..60);
    drop(points.hold_at("after-write", || points.start(folder.command("run", &[]))));
    assert_eq!(redis.length("log:t"), 60);
    change(&database, 60..80);
    folder.drain().expect(0);
    assert_ledger(&redis, "t", 80);
}

fn no_batch_follows_one_whose_checkpoint_is_refused() {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql("CREATE TABLE t (id int PRIMARY KEY, n int)");
    let mut config = database.config(&json!({}));
    config["processors"] = json!({"read_batch_size": 10});
    let folder = Folder::new(&redis, &redis, &config, &[ledger_job("t")]);
    folder.drain().expect(0);
    change(&database, 0..60);
    let processor = points.hold_at("after-write", || points.start(folder.command("run", &[])));
    let written = redis.length("log:t");
    redis.run(&["HSET", &redis.names("rdi:v1:{*}:source:*")[0], "token", "another"]);
    points.hold_at("before-fences", || points.release("after-write"));
    assert_eq!(redis.length("log:t"), written);
    assert!(processor.log().contains("another processor has taken over"));
    drop(processor);
    folder.drain().expect(0);
    assert_ledger(&redis, "t", 60);
}

fn a_crash_in_a_first_load_repeats_no_append() {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql("CREATE TABLE t (id int PRIMARY KEY, n int)");
    change(&database, 0..50);
    let folder = database.folder(&redis, &json!({}), &[ledger_job("t")]);
    drop(points.hold_at("after-write", || points.start(folder.command("run", &[]))));
    folder.drain().expect(0);
    assert_ledger(&redis, "t", 50);
}

fn a_claim_that_is_overtaken_before_its_fences_loses_nothing() {
    let (state, target, points) = (Redis::start(), Redis::start(), Failpoints::new());
    let folder = Folder::new(&state, &target, &json!({}), &[ledger_job("t")]);
    send_ledger(&state, "t", 0..50);
    let old = points.hold_at("before-fences", || points.start(folder.command("run", &[])));
    let _new = folder.start(&[]);
    state.wait_until_drained();
    points.release("before-fences");
    old.wait_for_log("Superseded");
    send_ledger(&state, "t", 50..100);
    state.wait_until_drained();
    assert_ledger(&target, "t", 100);
}

fn a_command_ends_although_its_own_processor_is_overtaken() {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql(&table_of("t", 3));
    let folder = database.folder(&redis, &json!({}), &[]);
    redis.run(&["SET", "t:id:2", "in the way"]);
    folder.drain().expect(0);
    redis.run(&["DEL", "t:id:2"]);
    let mut replay = points.hold_at("before-fences", || points.start(folder.command("dlq replay", &[])));
    let token = || redis.call::<String>(&["HGET", "rdi:v1:{rdi}:source:shop", "token"]);
    let (first, _processor) = (token(), folder.start(&[]));
    wait_until("the takeover", || token() != first);
    points.release("before-fences");
    assert_eq!(replay.wait(), 0, "{}", replay.log());
    database.assert_equal(&redis, "t");
}

fn a_change_after_verify_has_read_the_row_is_no_drift() {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql(&table_of("t", 5));
    let folder = database.folder(&redis, &json!({}), &[]);
    let _processor = folder.start(&[]);
    database.wait_until_equal(&redis, "t");
    let mut verify = points.hold_at("after-verify-read", || points.start(folder.command("verify", &["--prune"])));
    database.sql("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (9, 'new')");
    wait_until("the changes", || !redis.content("t:id:9").is_null());
    points.release("after-verify-read");
    assert_eq!(verify.wait(), 0, "{}", verify.log());
    database.assert_equal(&redis, "t");
    folder.verify(&[], 0);
}

fn a_document_that_only_verify_has_seen_is_no_drift() {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql(&format!("{}; {}", table_of("t", 1), table_of("u", 1)));
    let job = yaml("source: {table: t, include: [{table: u, join: {id: id}}]}");
    let folder = database.folder(&redis, &json!({}), &[job]);
    let (processor, wait) = (folder.start(&[]), || folder.command("wait", &["--timeout", "5m"]).run().ok());
    wait();
    let mut verify = points.hold_at("before-verify-read", || points.start(folder.command("verify", &[])));
    processor.process.signal("STOP");
    database.sql("INSERT INTO t VALUES (2, 'new')");
    points.hold_at("after-verify-read", || points.release("before-verify-read"));
    database.sql("DELETE FROM t WHERE id = 2");
    processor.process.signal("CONT");
    wait();
    points.release("after-verify-read");
    assert_eq!(verify.wait(), 0, "{}", verify.log());
}

fn a_batch_on_a_cluster_stops_once_it_is_overtaken() {
    let (database, state, cluster) = (MySql::start(Flavor::MySql), Redis::start(), RedisCluster::start());
    database.sql("CREATE TABLE t (id int PRIMARY KEY)");
    let mut config = database.config(&json!({}));
    config["targets"] = json!({"target": cluster.connection()});
    let (folder, points) = (Folder::new(&state, &state, &config, &[]), Failpoints::new());
    let old = points.start(folder.command("run", &[]));
    let wait = || folder.command("wait", &["--timeout", "5m"]).run().ok();
    wait();
    points.hold_at("between-cluster-steps", || database.sql("INSERT INTO t VALUES (1)"));
    database.sql("DELETE FROM t");
    let _new = folder.start(&[]);
    wait();
    points.release("between-cluster-steps");
    old.wait_for_log("Superseded");
    assert_eq!(cluster.hashes("t:*").len(), 0);
}

fn a_second_loss_during_a_clusters_recovery_is_noticed() {
    let (database, state, cluster) = (Postgres::start(), Redis::start(), RedisCluster::start());
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT 100 * n, n FROM generate_series(1, 50) n",
    );
    let mut config = database.config(&json!({}));
    config["targets"] = json!({"target": cluster.connection()});
    let job = json!({"source": {"table": "t"}, "output": [output("'s:' || v", json!({"mapping": ["id"]}))]});
    let (folder, points, mut primaries) =
        (Folder::new(&state, &state, &config, &[job]), Failpoints::new(), cluster.primaries());
    folder.drain().expect(0);
    // The first has the fence that lists the others.
    primaries.sort_by_key(|primary| primary.names("rdi:v1:rdi:fence:target:*").is_empty());
    primaries[0].run(&["FLUSHALL"]);
    database.sql("DELETE FROM t");
    let _processor = points.hold_at("after-index-recovery", || points.start(folder.command("run", &[])));
    primaries[1].run(&["FLUSHALL"]);
    points.release("after-index-recovery");
    folder.command("wait", &["--timeout", "5m"]).run().ok();
    wait_until("the keys to go", || cluster.hashes("s:*").is_empty());
}

fn a_crash_in_a_cascade_loses_no_grandchild() {
    let (database, redis, points) = (MySql::start(Flavor::MySql), Redis::start(), Failpoints::new());
    database.sql(THREE_LEVELS);
    let folder = Folder::new(&redis, &redis, &database.config(&json!({"tables": {"b": null, "c": null}})), &[]);
    folder.drain().expect(0);
    database.sql("DELETE FROM a WHERE id = 1");
    drop(points.hold_at("after-write", || points.start(folder.command("run", &[]))));
    database.sql("INSERT INTO b VALUES (1, 2)");
    folder.drain().expect(0);
    assert_eq!(redis.names("[bc]:*"), ["b:id:1"]);
}

fn a_crash_after_a_replacement_loses_no_grandchild() {
    let (database, redis, points) = (MySql::start(Flavor::MySql), Redis::start(), Failpoints::new());
    database.sql(THREE_LEVELS);
    let b = yaml("{source: {table: b}, transform: [{uses: filter, with: {language: sql, expression: a = 1}}]}");
    let folder = Folder::new(&redis, &redis, &database.config(&json!({})), &[b, yaml("source: {table: c}")]);
    folder.drain().expect(0);
    database.sql("BEGIN; DELETE FROM a WHERE id = 1; INSERT INTO b VALUES (1, NULL); COMMIT");
    drop(points.hold_at("after-write", || points.start(folder.command("run", &[]))));
    folder.drain().expect(0);
    assert_eq!(redis.names("[bc]:*"), [""; 0]);
}

fn a_cascade_reaches_a_chunk_that_only_one_target_has_had() {
    let (database, redis, second, points) =
        (MySql::start(Flavor::MySql), Redis::start(), Redis::start(), Failpoints::new());
    database.sql(&format!("{THREE_LEVELS}; INSERT INTO b VALUES (2, 2), (3, 2)"));
    let mut config = database.config(&json!({"tables": {"b": null}}));
    (config["targets"], config["processors"]) = (json!({"second": second.connection()}), json!({"read_batch_size": 1}));
    let outputs = ["target", "second"].map(|name| json!({"uses": "redis.write", "with": {"connection": name}}));
    let folder = Folder::new(&redis, &redis, &config, &[json!({"source": {"table": "b"}, "output": outputs})]);
    let processor = points.hold_at("before-write", || points.start(folder.command("run", &[])));
    // The first chunk goes to both targets, and the second to one.
    for _ in 0..3 {
        points.hold_at("after-write", || points.release("before-write"));
        points.hold_at("before-write", || points.release("after-write"));
    }
    drop(processor);
    assert_eq!(redis.names("b:*").len() + second.names("b:*").len(), 3);
    database.sql("DELETE FROM a WHERE id = 2");
    folder.drain().expect(0);
    assert_eq!([redis.names("b:*"), second.names("b:*")], [["b:id:1"]; 2]);
}

fn a_filtered_row_with_the_id_of_one_that_a_cascade_has_deleted_clears_each_target() {
    let (database, redis, second) = (MySql::start(Flavor::MySql), Redis::start(), Redis::start());
    database.sql(THREE_LEVELS);
    let mut config = database.config(&json!({}));
    config["targets"] = json!({"second": second.connection()});
    let job = yaml(
        "source: {table: b}
transform: [{uses: filter, with: {language: sql, expression: a = 1}}]
output: [{uses: redis.write, with: {connection: target}}, {uses: redis.write, with: {connection: second}}]",
    );
    let (folder, keys) =
        (Folder::new(&redis, &redis, &config, &[job]), || [&redis, &second].map(|one| one.names("b:*").len()));
    folder.drain().expect(0);
    assert_eq!(keys(), [1, 1]);
    database.sql("DELETE FROM a WHERE id = 1; INSERT INTO b VALUES (1, 2)");
    folder.drain().expect(0);
    assert_eq!(keys(), [0, 0]);
}

/// The rows of `t` in the first database look up the keys of `u` in the second.
fn lookup_across([database, other]: [&Postgres; 2], state: &Redis, target: &Redis) -> Folder {
    let mut config = database.config(&json!({}));
    config["sources"]["other"] = other.config(&json!({}))["sources"]["shop"].take();
    let lookup = r#"{connection: target, cmd: HGET, args: ["'u:id:' || id", "'id'"], language: sql, field: found}"#;
    let job = yaml(&format!("{{source: {{table: t}}, transform: [{{uses: redis.lookup, with: {lookup}}}]}}"));
    Folder::new(state, target, &config, &[job, yaml("source: {table: u}")])
}

fn the_first_lookup_of_a_key_that_is_being_written_is_made_again() {
    let (database, other, redis, points) = (Postgres::start(), Postgres::start(), Redis::start(), Failpoints::new());
    database.sql(&table_of("t", 0));
    other.sql(&table_of("u", 0));
    let folder = lookup_across([&database, &other], &redis, &redis);
    folder.drain().expect(0);
    let _processor = points.start(folder.command("run", &[]));
    points.hold_first_at("before-write", || other.sql("INSERT INTO u VALUES (1, 'a')"));
    database.sql("INSERT INTO t VALUES (1, 'a')");
    wait_until("the lookups", || !redis.names("t:*").is_empty() && redis.names("*:refresh*").is_empty());
    points.release("before-write");
    redis.wait_for_content("t:id:1", &json!({"hash": {"id": "1", "v": "a", "found": "1"}}));
}

/// The processor is killed just after it has removed a key that was looked up. `mishap` then happens to `state`, which
/// was saved before.
fn crash_after_removing_a_looked_up_key(mishap: impl Fn(&mut Redis)) {
    let (mut database, other, mut state, target) =
        (Postgres::start(), Postgres::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 1));
    other.sql(&table_of("u", 1));
    let (folder, points) = (lookup_across([&database, &other], &state, &target), Failpoints::new());
    folder.drain().expect(0);
    assert_eq!(target.content("t:id:1")["hash"]["found"], "1");
    state.run(&["SAVE"]);
    database.stop();
    other.sql("DELETE FROM u");
    drop(points.hold_at("after-write", || points.start(folder.command("run", &[]))));
    mishap(&mut state);
    database.restart();
    folder.drain().expect(0);
    assert_eq!(target.content("t:id:1")["hash"].get("found"), None);
}

fn a_row_that_is_read_before_the_write_that_queued_it_is_read_again() {
    crash_after_removing_a_looked_up_key(|state| {
        assert_eq!(state.call::<u8>(&["DEL", "rdi:v1:{rdi}:refresh:shop"]), 1);
    });
}

fn rows_that_state_loses_from_another_sources_queue_are_read_again() {
    crash_after_removing_a_looked_up_key(Redis::restart);
}
