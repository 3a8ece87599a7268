//! What includes do beside a running database: the queries that they cause, fan-outs, crashes and streams.

use crate::support::pipeline::{Folder, Processor, output};
use crate::support::postgres::{POSTGRES, Postgres, counter, table_of};
use crate::support::process::{Run, http_get, rdi};
use crate::support::redis::Redis;
use crate::support::{Json, assert_has, json, suite, wait_for, wait_until, yaml};

suite!(POSTGRES;
    a_fan_out_is_paced_shows_as_lag_and_survives_a_crash,
    changes_that_no_job_uses_cause_no_read,
    a_document_never_mixes_two_moments_or_goes_back,
    a_huge_document_is_not_read_whole,
    a_lost_join_index_is_loaded_again,
    two_jobs_append_each_change_once,
    validate_names_the_missing_indexes,
    includes_are_checked_with_no_database,
);

fn shop(orders: usize) -> String {
    format!(
        "CREATE TABLE buyer (id int PRIMARY KEY, name text, visits int);
        CREATE TABLE orders (id int PRIMARY KEY, buyer_id int REFERENCES buyer, total int, note text);
        CREATE TABLE line (id int PRIMARY KEY, order_id int REFERENCES orders, price int);
        CREATE INDEX ON line (order_id);
        INSERT INTO buyer VALUES (1, 'Ada', 0);
        INSERT INTO orders SELECT n, 1, 0 FROM generate_series(1, {orders}) n;
        INSERT INTO line SELECT n, n, 0 FROM generate_series(1, {orders}) n;"
    )
}

fn order_job() -> Json {
    yaml(
        "{source: {table: orders, include: [{table: buyer, columns: [name]}, {field: lines, table: line, columns: [price]}]},
        output: [{uses: redis.write, with: {mapping: [total, buyer, lines]}}]}",
    )
}

fn field(redis: &Redis, id: usize, name: &str) -> String {
    redis.call::<Option<String>>(&["HGET", &format!("orders:id:{id}"), name]).unwrap_or_default()
}

fn metric(processor: &Processor, name: &str) -> f64 {
    let metrics = http_get(processor.port, "/metrics");
    let line = metrics.lines().find(|line| line.starts_with(name) && line.contains("job0"));
    line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or_default()
}

fn a_fan_out_is_paced_shows_as_lag_and_survives_a_crash() {
    let (database, redis, orders) = (Postgres::start(), Redis::start(), 9000);
    database.sql(&shop(orders));
    let [fast, slow] = [json!({}), json!({"backfill_rows_per_second": 4})]
        .map(|source| database.folder(&redis, &source, &[order_job()]));
    fast.drain().expect(0);
    let processor = slow.start(&[]);
    database.sql("UPDATE buyer SET name = 'Bo'");
    wait_until("the rows to wait", || {
        metric(&processor, "rdi_queued_rows") > 8000.0 && metric(&processor, "rdi_lag_seconds") > 0.0
    });
    database.sql("UPDATE line SET price = 7 WHERE id = 999");
    wait_until("a change to pass them", || field(&redis, 999, "lines") == r#"[{"price":7}]"#);
    database.wait_until_equal(&redis, "buyer");
    assert_eq!(field(&redis, 998, "buyer"), r#"{"name":"Ada"}"#);
    drop(processor);
    fast.drain().expect(0);
    assert_eq!(field(&redis, 998, "buyer"), r#"{"name":"Bo"}"#);
    fast.verify(&[], 0);
}

fn changes_that_no_job_uses_cause_no_read() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&(shop(3) + "ALTER TABLE buyer REPLICA IDENTITY FULL; ALTER TABLE orders REPLICA IDENTITY FULL"));
    let folder = database.folder(&redis, &json!({}), &[order_job()]);
    let written_after = |sql: &str| {
        database.sql(sql);
        folder.drain().expect(0);
        counter(&redis, "written:job0")
    };
    assert_eq!(written_after("SELECT 1"), 3);
    assert_eq!(written_after("UPDATE buyer SET visits = 1; UPDATE orders SET note = 'x'"), 3);
    assert_eq!(
        written_after(
            "INSERT INTO line SELECT n, 1, 1 FROM generate_series(10, 60) n; UPDATE orders SET total = 1 WHERE id = 1"
        ),
        4
    );
    assert_eq!(written_after("UPDATE buyer SET name = 'Bo'"), 7);
}

fn a_document_never_mixes_two_moments_or_goes_back() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&shop(3));
    let folder = database.folder(&redis, &json!({}), &[order_job()]);
    let _writer = database.churn("UPDATE line SET price = step; UPDATE orders SET total = step");
    let (_processor, mut last) = (folder.start(&[]), 0);
    wait_until("the first load", || !field(&redis, 1, "total").is_empty());
    while last < 1500 {
        folder.command("backfill", &[]).run().ok();
        for _ in 0..200 {
            let (total, lines): (usize, String) = redis.call(&["HMGET", "orders:id:1", "total", "lines"]);
            assert!(lines == format!(r#"[{{"price":{total}}}]"#) && total >= last, "{total} and {lines} after {last}");
            last = total;
        }
        wait_until("a newer document", || field(&redis, 1, "total") != last.to_string());
    }
}

fn a_huge_document_is_not_read_whole() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&(shop(300) + "INSERT INTO line SELECT n, 150, 0 FROM generate_series(1000, 400000) n; ALTER TABLE line REPLICA IDENTITY FULL; ALTER TABLE line ADD note text DEFAULT repeat('x', 1000)"));
    let mut config = database.config(&json!({}));
    config["processors"] = json!({"max_event_bytes": 1_000_000});
    let jobs = [
        yaml("{source: {table: orders, include: [{table: line}]}}"),
        yaml("{source: {table: line}, backfill: manual}"),
    ];
    let (status, peak) =
        Folder::new(&redis, &redis, &config, &jobs).command("run", &["--until-idle"]).start().wait_and_measure();
    assert_eq!((status, redis.names("orders:*").len(), redis.dead_letters().len()), (0, 299, 1));
    assert!(peak < 150, "{peak} MB");
}

fn a_lost_join_index_is_loaded_again() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&shop(3));
    let folder = database.folder(&redis, &json!({}), &[order_job()]);
    folder.drain().expect(0);
    redis.names("*:joins:shop:*:0").iter().for_each(|key| redis.run(&["DEL", key]));
    database.sql("DELETE FROM line WHERE id = 1");
    assert_has(&folder.drain().expect(0).stderr, "it is not known which rows include a changed one");
    database.sql("DELETE FROM line WHERE id = 2");
    let log = folder.drain().expect(0).stderr;
    assert!(!log.contains("read the table"), "{log}");
    assert_eq!([1, 2].map(|id| field(&redis, id, "lines")), ["[]"; 2]);

    folder.write("jobs/job0.yaml", "source: {table: orders}");
    folder.drain().expect(0);
    assert_eq!(redis.names("*:joins:*"), [""; 0]);
}

fn two_jobs_append_each_change_once() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&(table_of("t", 0) + &table_of("u", 0)));
    let logging = |key: &str| json!([output(&format!("'{key}'"), json!({"data_type": "stream", "mapping": ["id"]}))]);
    let jobs = [
        json!({"source": {"table": "t"}, "output": logging("a")}),
        json!({"source": {"table": "t"}, "output": logging("b")}),
        json!({"source": {"table": "t", "include": [{"table": "u", "join": {"id": "id"}}]}, "output": logging("c")}),
    ];
    let folder = database.folder(&redis, &json!({"tables": {"t": Json::Null, "u": Json::Null}}), &jobs);
    folder.drain().expect(0);
    for round in 0..8 {
        database.sql(&format!("INSERT INTO t SELECT n FROM generate_series({round} * 1000, {round} * 1000 + 999) n"));
        let (length, processor) = (|| redis.call::<usize>(&["XLEN", "c"]), folder.start(&[]));
        wait_for("some entries", length, |length| *length > round * 1000);
        drop(processor);
    }
    folder.drain().expect(0);
    assert_eq!(["a", "b", "c"].map(|key| redis.entries(key).len()), [8000; 3]);
}

fn validate_names_the_missing_indexes() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.sql(&shop(1));
    let folder = database.folder(&redis, &json!({}), &[order_job()]);
    let said = folder.command("validate", &["--connect"]).run().ok();
    let advice: Vec<_> = said.lines().filter(|line| line.contains("CREATE INDEX")).collect();
    assert_eq!(advice, [r#"    CREATE INDEX "orders_buyer_id_idx" ON "public"."orders" ("buyer_id");"#]);
    database.sql(advice[0]);
    assert_has(&folder.command("validate", &["--connect"]).run().ok(), "0 errors, 0 warnings");
    folder.write("jobs/job0.yaml", "source: {table: orders, include: [{table: buyer, where: name > 1}]}");
    let said = folder.command("validate", &["--connect"]).run().expect(1).stdout;
    assert_has(&said, "source.include[0]: the database refuses it: operator does not exist: text > integer");
}

fn includes_are_checked_with_no_database() {
    let folder = Folder::empty();
    let nested = |levels| (0..levels).fold(json!([]), |inner, _| json!([{"table": "u", "include": inner}]));
    let validate = |include: Json, status| {
        let file = folder.write("jobs/job.yaml", json!({"source": {"table": "t", "include": include}}).to_string());
        rdi(&["validate", &file]).run().expect(status).stdout
    };
    assert_has(&validate(nested(6), 1), "includes can be nested 5 levels deep");
    assert_has(&validate(yaml("[{table: u, limt: 1}]"), 1), "did you mean limit?");
    assert_has(&validate(yaml("[{table: u}, {table: other.u}]"), 1), "an earlier include goes to u too");
    assert_has(&validate(yaml("[{table: u, limit: 1, aggregate: {n: count(*)}}]"), 1), "cannot be used with aggregate");
    assert_has(&validate(yaml("[{table: u, order_by: random()}]"), 1), "include[0].order_by: random() is not allowed");
    validate(nested(5), 0);
    folder.write("config.yaml", "{sources: {s: {type: external}}, targets: {target: {connection: {host: h}}}}");
    assert_has(
        &rdi(&["validate", folder.path()]).run().expect(1).stdout,
        "which a collector or an external source gives no access to",
    );
}
