//! A running processor takes up edits, and keeps one source's error from the jobs of the others.

use crate::support::failpoint::Failpoints;
use crate::support::pipeline::{Folder, pipeline_spec, send, stream_of};
use crate::support::postgres::{POSTGRES, Postgres, counter, table_of};
use crate::support::redis::Redis;
use crate::support::{Json, json, suite, wait_for, yaml};

suite!(POSTGRES;
    an_edit_of_a_job_keeps_the_connections,
    an_edit_of_a_target_moves_the_keys,
    a_move_to_a_restored_copy_drops_the_old_slot_with_the_old_secret,
    an_edit_drops_only_the_slots_that_it_leaves_unused,
a_worker_that_hangs_delays_no_other_in_an_edit,
a_parent_is_read_again_when_it_gets_children,
    an_error_of_one_source_is_reported_for_its_own_jobs,
);

fn adding(table: &str, value: &str) -> String {
    let with = json!({"field": "x", "language": "sql", "expression": format!("'{value}'")});
    json!({"source": {"table": table}, "transform": [{"uses": "add_field", "with": with}]}).to_string()
}

fn an_edit_of_a_job_keeps_the_connections() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&(table_of("t", 1) + &table_of("u", 3) + &table_of("w", 1)));
    let folder = database.folder(&redis, &json!({}), &[yaml("source: {table: u}")]);
    let expect = |table: &str, x: &str| {
        redis.wait_for_content(&format!("{table}:id:1"), &json!({"hash": {"id": "1", "v": "v1", "x": x}}));
    };
    folder.write("jobs/rest.yaml", "source: {table: '*', exclude: [t, w]}");
    folder.write("jobs/t.yaml", adding("t", "first"));
    let _processor = folder.start(&["--watch"]);
    expect("t", "first");
    database.wait_until_equal(&redis, "u");
    let connections = || {
        let token: String = redis.call(&["HGET", "rdi:v1:{rdi}:source:shop", "token"]);
        (token, database.sql("SELECT active_pid FROM pg_replication_slots"))
    };
    let before = connections();
    folder.write("jobs/t.yaml", adding("t", "second"));
    expect("t", "second");
    folder.write("jobs/w.yaml", adding("w", "new"));
    expect("w", "new");
    assert_eq!((connections(), counter(&redis, "written:job0")), (before, 3));
}

fn an_edit_drops_only_the_slots_that_it_leaves_unused() {
    let ([first, second], redis) = ([Postgres::start(), Postgres::start()], Redis::start());
    let slots = |database: &Postgres| {
        database.sql("SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots")
    };
    first.sql(&table_of("t", 3));
    second.sql(&table_of("t", 5));
    let folder = first.folder(&redis, &json!({"connection": {"port": 1}}), &[]);
    let processor = folder.start(&["--watch"]);
    processor.wait_for_error("Unreachable");
    // Waits for `removals` sources to be done with, counted since the start.
    let edit = |database: &Postgres, name: &str, (host, slot): (&str, &str), policy: &str, removals: usize| {
        let source = json!({"connection": {"host": host}, "advanced": {"source": {"slot.name": slot}}});
        let mut spec = pipeline_spec(&redis, &redis, &json!({"reclaimPolicy": policy}));
        spec["sources"] = json!({name: database.config(&source)["sources"]["shop"]});
        folder.write("config.yaml", spec.to_string());
        let is_done = |report: &Json| {
            let all = report["removed_sources"].as_object().cloned().unwrap_or_default();
            report["sources"][name]["slot"] == slot
                && all.len() == removals
                && all.values().all(|one| one["warning"].is_null())
                // The first address never answers.
                && all.values().filter(|one| one["has_ended"] == true).count() == removals.saturating_sub(1)
        };
        wait_for("the edit", || processor.report(), is_done);
        database.sql("UPDATE t SET v = v || '!'");
        database.wait_until_equal(&redis, "t");
    };
    edit(&first, "shop", ("127.0.0.1", "a"), "Delete", 1);
    edit(&first, "shop", ("localhost", "a"), "Delete", 2);
    assert!(slots(&first) == "a" && !processor.process.log().contains("changes were missed"));
    edit(&first, "shop", ("localhost", "b"), "Delete", 3);
    assert_eq!(slots(&first), "b");
    edit(&second, "shop", ("localhost", "c"), "Delete", 4);
    assert_eq!([slots(&first), first.sql("SELECT count(*) FROM pg_publication")], ["", "0"]);
    edit(&second, "renamed", ("localhost", "c"), "Delete", 5);
    edit(&second, "renamed", ("localhost", "d"), "Retain", 0);
    assert_eq!(slots(&second), "c d");
}

fn a_move_to_a_restored_copy_drops_the_old_slot_with_the_old_secret() {
    let (mut old, redis) = (Postgres::start(), Redis::start());
    old.sql(&(table_of("t", 3) + "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'old'"));
    old.write("pg_hba.conf", "host all postgres all trust\nhost all app all scram-sha-256");
    old.stop();
    let mut new = old.copy();
    [&mut old, &mut new].into_iter().for_each(Postgres::restart);
    new.sql("ALTER ROLE app PASSWORD 'new'; UPDATE t SET v = 'restored'");
    let folder = Folder::empty();
    let lead_to = |database: &Postgres, secret: &str| {
        let mut config = database.config(&json!({"connection": {"user": "app", "password": "${password}"}}));
        config["secrets"] = json!([secret]);
        ["secrets/password", &format!("secrets/{secret}/password")]
            .iter()
            .for_each(|file| drop(folder.write(file, secret)));
        folder.write("config.yaml", pipeline_spec(&redis, &redis, &config).to_string());
    };
    lead_to(&old, "old");
    let _processor = folder.start(&["--watch"]);
    old.wait_until_equal(&redis, "t");
    lead_to(&new, "new");
    new.wait_until_equal(&redis, "t");
    wait_for("the old slot to go", || old.sql("SELECT count(*) FROM pg_replication_slots"), |count| count == "0");
}

fn an_edit_of_a_target_moves_the_keys() {
    let (database, state, old, new) = (Postgres::start(), Redis::start(), Redis::start(), Redis::start());
    database.sql(&table_of("t", 3));
    let config = database.config(&json!({}));
    let folder = Folder::new(&state, &old, &config, &[]);
    let _processor = folder.start(&["--watch"]);
    database.wait_until_equal(&old, "t");
    folder.write("config.yaml", pipeline_spec(&state, &new, &config).to_string());
    database.wait_until_equal(&new, "t");
}

fn an_error_of_one_source_is_reported_for_its_own_jobs() {
    let (mut failing, working, redis) = (Postgres::start(), Postgres::start(), Redis::start());
    failing.sql(&table_of("a", 1));
    working.sql(&table_of("b", 1));
    let mut config = failing.config(&json!({}));
    config["sources"]["stock"] = working.config(&json!({}))["sources"]["shop"].take();
    config["sources"]["events"] = json!({"type": "external", "streams": "events:*"});
    let jobs = ["a", "b", "c"].map(|table| json!({"source": {"table": table}}));
    let folder = Folder::new(&redis, &redis, &config, &jobs);
    let processor = folder.start(&[]);
    send(&redis, [json!({"stream": "events:c", "table": "c", "c": {"id": 1}})]);
    failing.wait_until_equal(&redis, "a");
    processor.wait_until_streaming();
    failing.stop();

    let errors =
        |report: &Json| ["job0", "job1", "job2"].map(|job| report["jobs"][job]["source_error"]["reason"].clone());
    let expected = [json!("Unreachable"), Json::Null, Json::Null];
    wait_for("the error", || errors(&processor.report()), |errors| *errors == expected);
    working.sql("UPDATE b SET v = 'new'");
    working.wait_until_equal(&redis, "b");
    drop(processor);
    let processor = folder.start(&[]);
    wait_for("the error after a restart", || errors(&processor.report()), |errors| *errors == expected);
}

fn a_worker_that_hangs_delays_no_other_in_an_edit() {
    let (database, redis, points) = (Postgres::start(), Redis::start(), Failpoints::new());
    database.sql(&table_of("a", 1));
    let mut config = database.config(&json!({}));
    config["sources"]["events"] = json!({"type": "external", "streams": stream_of("t")});
    let folder = Folder::new(&redis, &redis, &config, &[]);
    let process = points.hold_at("after-chunk-read", || points.start(folder.command("run", &["--watch"])));
    config["processors"] = json!({"target_data_type": "hash", "read_batch_size": 7});
    folder.write("config.yaml", pipeline_spec(&redis, &redis, &config).to_string());
    wait_for("a second start", || process.log(), |log| log.matches("streaming").count() == 2);
    send(&redis, [json!({"c": {"id": 1}})]);
    redis.wait_for_content("t:id:1", &json!({"hash": {"id": "1"}}));
}

fn a_parent_is_read_again_when_it_gets_children() {
    let (database, state, target) = (Postgres::start(), Redis::start(), Redis::with_json());
    database.sql(&(table_of("c", 0) + "CREATE TABLE p (id int PRIMARY KEY, n int); INSERT INTO p VALUES (1, NULL)"));
    let parent = yaml("{source: {table: p}, output: [{uses: redis.write, with: {data_type: json}}]}");
    let folder = Folder::new(&state, &target, &database.config(&json!({})), &[parent]);
    folder.drain().expect(0);
    let nest = "{parent: {table: p}, parent_key: id, nesting_key: v, path: $.c}";
    folder.write(
        "jobs/c.yaml",
        format!("{{source: {{table: c}}, output: [{{uses: redis.write, with: {{nest: {nest}}}}}]}}"),
    );
    folder.drain().expect(0);
    assert_eq!(target.content("p:id:1"), json!({"json": {"id": 1}}));
}
