//! A failover to a standby that keeps a copy of the slot, which PostgreSQL 17 added.

use crate::support::pipeline::Folder;
use crate::support::postgres::{Postgres, counter, table_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::topology::RedisCluster;
use crate::support::{Need, assert_has, json, suite, wait_for};

suite!(Need::Programs(&["postgres-18", "psql", "redis-server"]);
    a_switchover_costs_no_backfill,
    a_failover_that_loses_what_was_written_is_a_gap,
    half_a_batch_on_a_cluster_counts_as_written,
);

/// A primary with the table `t`, and a standby that copies its slots.
fn primary_and_standby() -> (Postgres, Postgres) {
    let mut primary = Postgres::start_18();
    primary.sql(&table_of("t", 100));
    primary.shut_down();
    let mut standby = primary.copy();
    primary.restart();
    primary.sql("SELECT pg_create_physical_replication_slot('standby', true)");
    let upstream = format!("primary_conninfo = 'host=127.0.0.1 port={} user=postgres dbname=postgres'", primary.port);
    let settings =
        [&upstream, "primary_slot_name = standby", "hot_standby_feedback = on", "sync_replication_slots = on"];
    standby.write("postgresql.auto.conf", settings.join("\n"));
    standby.write("standby.signal", "");
    standby.restart();
    (primary, standby)
}

fn wait_for_copy_of_slot(primary: &Postgres, standby: &Postgres) {
    let look = || {
        // A copy is kept only once the slot has moved past what the standby had when it first saw it.
        primary.sql("SELECT pg_log_standby_snapshot()");
        standby.sql("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary")
    };
    wait_for("the standby to keep the slot", look, |count| count == "1");
}

/// It takes the primary's address.
fn promote(standby: &mut Postgres, primary: &Postgres) {
    standby.sql("SELECT pg_promote()");
    standby.shut_down();
    standby.port = primary.port;
    standby.restart();
}

fn a_switchover_costs_no_backfill() {
    let ((mut primary, mut standby), redis) = (primary_and_standby(), Redis::start());
    let folder = primary.folder(&redis, &json!({}), &[]);
    let processor = folder.start(&[]);
    primary.wait_until_equal(&redis, "t");
    wait_for_copy_of_slot(&primary, &standby);
    primary.sql("UPDATE t SET v = 'before' WHERE id = 1");
    primary.shut_down();
    promote(&mut standby, &primary);
    standby.sql("UPDATE t SET v = 'after' WHERE id = 2; DELETE FROM t WHERE id = 3");
    standby.wait_until_equal(&redis, "t");
    folder.verify(&[], 0);
    assert!(!processor.process.log().contains("changes were missed"), "{}", processor.process.log());
    assert_eq!(counter(&redis, "written:default"), 103);
}

fn half_a_batch_on_a_cluster_counts_as_written() {
    let ((mut primary, mut standby), state, cluster) = (primary_and_standby(), Redis::start(), RedisCluster::start());
    let mut config = primary.config(&json!({}));
    config["targets"] = json!({"target": cluster.connection()});
    let folder = Folder::new(&state, &state, &config, &[]);
    let processor = folder.start(&[]);
    folder.command("wait", &[]).run().ok();
    wait_for_copy_of_slot(&primary, &standby);
    // Whether it was inside a batch cannot be told afterwards, so any crash must count as that.
    drop(processor);
    primary.shut_down();
    promote(&mut standby, &primary);
    assert_has(&folder.drain().expect(0).stderr, "the server has been promoted");
}

fn a_failover_that_loses_what_was_written_is_a_gap() {
    let ((mut primary, mut standby), redis) = (primary_and_standby(), Redis::start());
    let folder = primary.folder(&redis, &json!({}), &[]);
    let processor = folder.start(&[]);
    primary.wait_until_equal(&redis, "t");
    wait_for_copy_of_slot(&primary, &standby);
    standby.shut_down();
    primary.sql("UPDATE t SET v = 'lost' WHERE id = 1; INSERT INTO t VALUES (500, 'lost')");
    primary.wait_until_equal(&redis, "t");
    primary.stop();
    standby.restart();
    promote(&mut standby, &primary);
    standby.sql("INSERT INTO t SELECT generate_series(1000, 3000)");
    standby.wait_until_equal(&redis, "t");
    assert_has(&processor.process.log(), "the server has been promoted");
}
