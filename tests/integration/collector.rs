//! A processor runs the real Debezium Server, and so does a user.

use crate::support::debezium::{DEBEZIUM, JAVA_OPTIONS, MongoDb, ODD_PASSWORD, start_by_hand, start_processor};
use crate::support::mysql::{self, Flavor, MySql};
use crate::support::pipeline::{Folder, Processor, output};
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::{Json, assert_has, free_port, json, overlay, read, suite, wait_for, yaml};

suite!(DEBEZIUM;
    postgres_13_is_followed_through_ddl_and_a_lost_slot,
    mysql_is_followed_through_ddl_and_a_purged_binlog,
    documents_are_replaced_whole,
    oracle_and_sql_server_get_as_far_as_connecting,
    printed_settings_run,
    the_guide_runs,
);

fn collected(more: &Json) -> Json {
    let mut source = json!({"collector": "debezium", "advanced": {"java_options": JAVA_OPTIONS}});
    overlay(&mut source, more);
    source
}

fn wait_until_loaded(folder: &Folder, processor: &Processor) {
    let waited = folder.command("wait", &["--timeout", &format!("{}s", crate::support::patience().as_secs())]).run();
    assert_eq!(waited.status, 0, "{}{}{}", waited.stdout, waited.stderr, processor.process.log());
}

fn postgres_13_is_followed_through_ddl_and_a_lost_slot() {
    let (database, redis) = (Postgres::start_version(13), Redis::start());
    database.sql(&(table_of("t", 300) + &table_of("\"a+b, c$\"", 2) + &table_of("other", 2)));
    database.sql("CREATE TABLE keyless (id int); CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED)");
    database.sql("CREATE TABLE parts (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (9)");
    database.sql("INSERT INTO computed VALUES (1); INSERT INTO parts VALUES (1, 'a')");
    let logged = json!([{"uses": "redis.write"}, output("'log'", json!({"data_type": "stream", "mapping": ["id"]}))]);
    let jobs =
        [json!({"source": {"table": "t"}, "output": logged}), json!({"source": {"table": "*", "exclude": ["other"]}})];
    let folder = database.folder(&redis, &collected(&json!({})), &jobs);
    let mut processor = start_processor(&folder, &[]);
    wait_until_loaded(&folder, &processor);
    ["t", "a+b, c$", "parts"].iter().for_each(|table| database.assert_equal(&redis, table));
    assert_eq!(redis.content("computed:id:1"), json!({"hash": {"id": "1"}}));
    processor.wait_until_parked("TableUnfit");
    assert_eq!(
        database.sql("SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables"),
        "a+b, c$ computed parts t"
    );

    database.sql("INSERT INTO parts VALUES (2, 'b'); TRUNCATE \"a+b, c$\"; UPDATE t SET id = 1000 WHERE id = 1");
    ["t", "a+b, c$", "parts"].iter().for_each(|table| database.wait_until_equal(&redis, table));
    database
        .sql(&(table_of("later", 20) + "ALTER TABLE t ADD w int DEFAULT 7; ALTER TABLE parts DETACH PARTITION low"));
    ["t", "later", "parts", "low"].iter().for_each(|table| database.wait_until_equal(&redis, table));
    assert_eq!(redis.length("log"), 302, "a second snapshot appends nothing");

    processor.process.signal("TERM");
    assert_eq!(processor.process.wait(), 0);
    database.sql("UPDATE t SET w = 5 WHERE id = 3");
    database.sql("ALTER TABLE t ALTER w TYPE int USING w * 100");
    let mut processor = start_processor(&folder, &[]);
    database.wait_until_equal(&redis, "t");
    // Once this has arrived, so has the update from before the DDL.
    database.sql("UPDATE t SET v = 'last' WHERE id = 5");
    database.wait_until_equal(&redis, "t");

    processor.process.signal("TERM");
    assert_eq!(processor.process.wait(), 0);
    database.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    database.sql("DELETE FROM t WHERE id % 2 = 0; DELETE FROM later; UPDATE low SET v = 'c'");
    let mut processor = start_processor(&folder, &[]);
    ["t", "later", "low"].iter().for_each(|table| database.wait_until_equal(&redis, table));

    processor.process.signal("TERM");
    assert_eq!(processor.process.wait(), 0);
    folder.command("release", &[]).run().ok();
    assert_eq!(database.sql("SELECT (SELECT count(*) FROM pg_replication_slots) + count(*) FROM pg_publication"), "0");
    assert_eq!(redis.names("rdi:*"), [""; 0]);
}

fn mysql_is_followed_through_ddl_and_a_purged_binlog() {
    let (database, redis) = (MySql::start(Flavor::MySql), Redis::start());
    database.sql(&mysql::table_of("t", 300));
    database.sql("GRANT RELOAD, SHOW DATABASES ON *.* TO cdc");
    database.sql(&(mysql::table_of("mine", 1) + &mysql::table_of("moved", 1) + "CREATE DATABASE archive"));
    let manual = json!({"source": {"table": "mine"}, "backfill": "manual"});
    let folder = database.folder(&redis, &collected(&json!({"databases": ["shop"]})), &[manual]);
    let processor = start_processor(&folder, &[]);
    wait_until_loaded(&folder, &processor);
    database.assert_equal(&redis, "t");
    assert_eq!(redis.names("m*:id:*"), ["moved:id:1"]);
    database.sql("RENAME TABLE moved TO archive.moved; DELETE FROM t WHERE id < 10; ALTER TABLE t ADD w int DEFAULT 7; UPDATE t SET w = 8 WHERE id = 20");
    database.wait_until_equal(&redis, "t");
    wait_for("the keys of the moved table to go", || redis.names("moved:*"), Vec::is_empty);
    drop(processor);
    database.sql("DELETE FROM t WHERE id % 2 = 0");
    database.purge_binlog();
    let _processor = start_processor(&folder, &[]);
    database.wait_until_equal(&redis, "t");
}

fn documents_are_replaced_whole() {
    let (database, redis, state) = (MongoDb::start("127.0.0.1"), Redis::start(), Redis::start());
    database.set_password(ODD_PASSWORD);
    database.run("db.t.insert_many({'_id': n, 'a': 'x', 'b': n} for n in range(9)); db['u.v'].insert_one({'_id': bson.ObjectId('0' * 24), 'a': 1})");
    database.run("client.other.t.insert_one({'_id': 99})");
    let merged = json!({"source": {"table": "t"}, "output": [{"uses": "redis.write", "with": {"on_update": "merge"}}]});
    let folder = Folder::new(&state, &redis, &database.config(&json!({})), &[merged]);
    folder.write("secrets/PASSWORD", ODD_PASSWORD);
    let processor = start_processor(&folder, &[]);
    wait_until_loaded(&folder, &processor);
    ["t", "u.v"].iter().for_each(|collection| database.wait_until_equal(&redis, collection));
    database.run(
        "db.t.update_one({'_id': 1}, {'$unset': {'a': 1}}); db['u.v'].replace_one({}, {'c': 3})\n\
         db.t.update_one({'_id': 3}, {'$set': {'a': 'y'}}); db.t.delete_one({'_id': 3})",
    );
    ["t", "u.v"].iter().for_each(|collection| database.wait_until_equal(&redis, collection));
    database.run("db.t.aggregate([{'$match': {'_id': {'$gt': 2}}}, {'$out': 't'}]); db['u.v'].rename('w')");
    ["t", "u.v", "w"].iter().for_each(|collection| database.wait_until_equal(&redis, collection));
    assert_eq!(state.dead_letters(), []);

    // With nothing left in `state`, only the row index knows of the collection that is gone.
    drop(processor);
    database.run("db.w.drop(); db.t.delete_one({'_id': 4})");
    state.run(&["FLUSHALL"]);
    let _processor = start_processor(&folder, &[]);
    ["t", "w"].iter().for_each(|collection| database.wait_until_equal(&redis, collection));
}

fn oracle_and_sql_server_get_as_far_as_connecting() {
    let oracle = "{connection: {type: oracle, database: ORCLCDB}, schemas: [C##DBZUSER], tables: {C##DBZUSER.EMP: {keys: [ID], columns: [ID, NAME]}},
        advanced: {source: {database.pdb.name: ORCLPDB1, lob.enabled: true}}}";
    let sql_server = "{connection: {type: sqlserver}, databases: [a, b], tables: {dbo.Order Lines: {snapshot_sql: 'SELECT * FROM [Order Lines]'}}}";
    for (source, refusal) in [(oracle, "ORA-12541"), (sql_server, "The TCP/IP connection to the host 127.0.0.1")] {
        let (redis, mut source) = (Redis::start(), collected(&yaml(source)));
        let connection = json!({"host": "127.0.0.1", "port": free_port(), "user": "cdc", "password": "${PASSWORD}"});
        overlay(
            &mut source,
            &json!({"type": "cdc", "connection": connection, "advanced": {"source": {"driver.loginTimeout": 1}}}),
        );
        let folder = Folder::new(&redis, &redis, &json!({"sources": {"shop": source}}), &[]);
        folder.write("secrets/PASSWORD", ODD_PASSWORD);
        let processor = start_processor(&folder, &["--log-level=debug"]);
        assert_has(&processor.wait_for_error("CollectorFailed"), refusal);
        assert!(!processor.process.log().contains(ODD_PASSWORD.trim()));
    }
}

fn printed_settings_run() {
    let (database, redis) = (Postgres::start(), Redis::start());
    database.write("pg_hba.conf", "host all cdc all scram-sha-256\nhost all all all trust");
    database.sql(&format!(
        "{} {} CREATE ROLE cdc LOGIN SUPERUSER PASSWORD '{ODD_PASSWORD}'; SELECT pg_reload_conf()",
        table_of("t", 50),
        table_of("other", 1)
    ));
    let source =
        json!({"collector": "external", "connection": {"user": "cdc", "password": "${PASSWORD}"}, "tables": {"t": {}}});
    let folder = database.folder(&redis, &source, &[]);
    folder.write("secrets/PASSWORD", ODD_PASSWORD);
    let (_debezium, _processor) =
        (start_by_hand(&folder, &folder.command("collector-config", &[]).run().ok()), folder.start(&[]));
    database.wait_until_equal(&redis, "t");
    database.sql("DELETE FROM t WHERE id < 9; UPDATE t SET v = NULL WHERE id = 9");
    database.wait_until_equal(&redis, "t");
    assert_eq!(redis.names("data:*"), ["data:{rdi}:shop.public.t"]);
}

fn the_guide_runs() {
    let (mut database, redis, guide) = (Postgres::start(), Redis::start(), read("docs/debezium-server.md"));
    let block = |start: &str| guide.split(start).nth(1).unwrap().split("```").next().unwrap().to_owned();
    database.use_new_database("");
    database.sql(&(table_of("customers", 20) + &table_of("orders", 20)));
    let properties = [
        ("redis-state:6379", format!("127.0.0.1:{}", redis.port)),
        ("hostname=db", format!("hostname=127.0.0.1\ndebezium.source.database.port={}", database.port)),
        ("dbname=shop", format!("dbname={}", database.sql("SELECT current_database()"))),
        ("user=cdc", "user=postgres".to_owned()),
        ("${STATE_PASSWORD}", String::new()),
        ("${DB_PASSWORD}", "unused".to_owned()),
    ];
    let properties =
        properties.iter().fold(block("```properties\n"), |text, (example, own)| text.replace(example, own));
    let folder = Folder::new(&redis, &redis, &yaml(&block("```yaml\n")), &[]);
    let (debezium, _processor) = (start_by_hand(&folder, &properties), folder.start(&[]));
    ["customers", "orders"].iter().for_each(|table| database.wait_until_equal(&redis, table));
    wait_for("the log to be read", || debezium.log(), |log| log.contains("Processing messages"));
    database.sql("DELETE FROM customers WHERE id < 9; UPDATE customers SET v = NULL WHERE id = 9; TRUNCATE orders");
    ["customers", "orders"].iter().for_each(|table| database.wait_until_equal(&redis, table));
}
