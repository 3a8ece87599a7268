//! A server that loses data, or goes back in time, is noticed.

use crate::support::failpoint::Failpoints;
use crate::support::pipeline::{Folder, ledger_job, output, send_ledger};
use crate::support::postgres::{POSTGRES, Postgres, counter, table_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::{assert_has, json, suite, wait_until};

suite!(POSTGRES;
    an_emptied_target_is_filled_again,
    a_target_that_is_also_the_state_is_filled_again,
    a_restored_target_loses_the_rows_that_came_back,
    a_target_that_loses_a_sweep_is_swept_again,
    an_emptied_state_does_not_take_the_index_with_it,
    a_target_is_filled_although_the_state_forgets_its_loss,
    lost_data_is_reported_although_the_state_forgets_it,
    the_delete_of_a_row_that_was_never_nested_leaves_its_parent_alone,
    an_external_source_says_that_data_was_lost,
    a_first_load_that_is_killed_appends_each_row_once,
);

fn an_emptied_target_is_filled_again() {
    let (database, state, mut target) = (Postgres::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 500));
    let folder = Folder::new(&state, &target, &database.config(&json!({})), &[]);
    folder.drain().expect(0);
    target.run(&["FLUSHALL"]);
    folder.drain().expect(0);
    database.assert_equal(&target, "t");

    let processor = folder.start(&[]);
    processor.wait_until_streaming();
    target.run(&["FLUSHALL"]);
    database.wait_until_equal(&target, "t");
    let _writer = database.churn("UPDATE t SET v = step WHERE id = pick");
    target.restart();
    database.stop_churning();
    database.wait_until_equal(&target, "t");
    assert_eq!(counter(&state, "missed:default"), 0, "no deleted row can be back");
}

fn a_target_that_is_also_the_state_is_filled_again() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&table_of("t", 50));
    let folder = database.folder(&redis, &json!({}), &[]);
    let _processor = folder.start(&[]);
    for _ in 0..2 {
        database.wait_until_equal(&redis, "t");
        redis.run(&["FLUSHALL"]);
    }
    database.sql("DELETE FROM t WHERE id = 1");
    database.wait_until_equal(&redis, "t");
}

fn a_restored_target_loses_the_rows_that_came_back() {
    for is_also_state in [false, true] {
        let (database, apart, mut target) = (Postgres::start(), Redis::start(), Redis::start());
        database.sql(&table_of("t", 5));
        let folder =
            Folder::new(if is_also_state { &target } else { &apart }, &target, &database.config(&json!({})), &[]);
        folder.drain().expect(0);
        target.run(&["SAVE"]);
        database.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new'");
        let end = database.sql("SELECT pg_current_wal_flush_lsn()");
        folder.drain().expect(0);
        let _processor = folder.start(&[]);
        // Until then the log can give the changes again, and nothing is stale.
        wait_until("the slot to move", || {
            database.sql(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots")) == "t"
        });
        target.restart();
        target.wait_for_content("t:id:2", &json!({"hash": {"id": "2", "v": "new"}}));

        database.wait_until_equal(&target, "t");
        wait_until("the warning to go", || {
            counter(if is_also_state { &target } else { &apart }, "missed:default") == 0
        });
    }
}

fn a_target_that_loses_a_sweep_is_swept_again() {
    let (database, state, mut target) = (Postgres::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 2));
    let folder = Folder::new(&state, &target, &database.config(&json!({})), &[]);
    folder.drain().expect(0);
    target.run(&["SAVE"]);
    database.sql("TRUNCATE t");
    folder.drain().expect(0);
    target.restart();
    assert_eq!(target.names("t:*").len(), 2);
    folder.drain().expect(0);
    assert_eq!(target.names("t:*").len(), 0);
}

fn an_emptied_state_does_not_take_the_index_with_it() {
    let (database, state, target) = (Postgres::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 2));
    let folder = Folder::new(&state, &target, &database.config(&json!({})), &[]);
    folder.drain().expect(0);
    database.sql("UPDATE t SET v = 'changed'");
    folder.drain().expect(0);
    database.sql("TRUNCATE t; INSERT INTO t VALUES (2, 'new')");
    state.run(&["FLUSHALL"]);
    assert_has(&folder.drain().expect(0).stderr, "the state server has lost data");

    database.assert_equal(&target, "t");
    assert_eq!(counter(&state, "missed:default"), 0);
}

fn a_target_is_filled_although_the_state_forgets_its_loss() {
    let (database, mut state, mut target) = (Postgres::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 2));
    let folder = Folder::new(&state, &target, &database.config(&json!({})), &[]);
    folder.drain().expect(0);
    for (is_emptied, value) in [(false, "first"), (true, "second")] {
        target.run(&["SAVE"]);
        database.sql(&format!("UPDATE t SET v = '{value}'"));
        folder.drain().expect(0);
        state.run(&["SAVE"]);
        if is_emptied {
            target.run(&["FLUSHALL"])
        } else {
            target.restart()
        }
        let points = Failpoints::new();
        drop(points.hold_at("before-write", || points.start(folder.command("run", &[]))));
        state.restart();
        folder.drain().expect(0);
        database.assert_equal(&target, "t");
    }
}

fn lost_data_is_reported_although_the_state_forgets_it() {
    let (mut state, target) = (Redis::start(), Redis::start());
    let folder = Folder::new(&state, &target, &json!({}), &[ledger_job("t")]);
    send_ledger(&state, "t", 0..10);
    folder.drain().expect(0);
    state.run(&["SAVE"]);
    target.run(&["FLUSHALL"]);
    folder.drain().expect(0);
    state.restart();
    assert_eq!(counter(&state, "lost:job0"), 0);
    for _ in 0..2 {
        folder.drain().expect(0);
        assert_eq!(counter(&state, "lost:job0"), 1);
    }
}

fn the_delete_of_a_row_that_was_never_nested_leaves_its_parent_alone() {
    let (database, state, target) = (Postgres::start(), Redis::start(), Redis::with_json());
    database.sql(
        "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int, p int, n int, PRIMARY KEY (id, p));
        INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1, 0)",
    );
    let nest =
        json!({"parent": {"table": "p"}, "parent_key": "id", "child_key": "p", "nesting_key": "id", "path": "$.c"});
    let jobs = [
        json!({"source": {"table": "p"}, "output": [{"uses": "redis.write", "with": {"data_type": "json"}}]}),
        json!({"source": {"table": "c"}, "transform": [{"uses": "filter", "with": {"language": "sql", "expression": "n > 0"}}],
            "output": [{"uses": "redis.write", "with": {"nest": nest}}]}),
    ];
    let folder = Folder::new(&state, &target, &database.config(&json!({})), &jobs);
    folder.drain().expect(0);
    // Until the table has been read again, the index is not known to have every row.
    state.run(&["FLUSHALL"]);
    database.sql("DELETE FROM c");
    folder.drain().expect(0);
    assert_eq!(target.content("p:id:1"), json!({"json": {"id": 1}}));
}

fn an_external_source_says_that_data_was_lost() {
    let (state, mut target) = (Redis::start(), Redis::start());
    let folder = Folder::new(&state, &target, &json!({}), &[ledger_job("t")]);
    let processor = folder.start(&[]);
    let lost = || processor.report()["jobs"]["job0"]["counts"]["lost"].as_u64().unwrap_or_default();
    for numbers in [0..10, 10..20] {
        target.run(&["SAVE"]);
        send_ledger(&state, "t", numbers);
        state.wait_until_drained();
    }
    assert_eq!(counter(&state, "lost:job0"), 0);
    target.restart();
    wait_until("the step back to be reported", || lost() > 0);
    processor.process.wait_for_log("a target has gone back in time");
    assert_has(&folder.command("dismiss", &[]).run().ok(), "job0: dismissed");
    wait_until("the warning to go", || lost() == 0);

    drop(processor);
    folder.drain().expect(0);
    assert_eq!(counter(&state, "lost:job0"), 0, "one loss is reported once");
    target.run(&["FLUSHALL"]);
    assert_has(&folder.drain().expect(0).stderr, "a target has lost its data");
    assert_eq!(counter(&state, "lost:job0"), 1);
}

fn a_first_load_that_is_killed_appends_each_row_once() {
    let (database, state, target) = (Postgres::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 3000));
    let job = json!({"source": {"table": "t"}, "output": [output("'log'", json!({"data_type": "stream"}))]});
    let folder = Folder::new(&state, &target, &database.config(&json!({"backfill_rows_per_second": 400})), &[job]);
    for _ in 0..3 {
        // It is killed when a chunk is in the target, and not yet recorded.
        let (before, _processor) = (target.length("log"), folder.start(&[]));
        wait_until("a chunk", || target.length("log") > before);
        target.run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
        wait_until("a chunk to be held", || target.has_info("blocked_clients:1"));
        state.run(&["ACL", "SETUSER", "default", "-eval"]);
        target.run(&["CLIENT", "UNPAUSE"]);
        _processor.wait_for_error("AuthFailed");
        drop(_processor);
        assert!(target.length("log") > counter(&state, "written:job0"));
        state.run(&["ACL", "SETUSER", "default", "+eval"]);
    }
    folder.drain().expect(0);
    let mut ids: Vec<usize> = target.entries("log").iter().map(|entry| entry["id"].parse().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=3000));
}
