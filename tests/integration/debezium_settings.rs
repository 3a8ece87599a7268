//! Debezium's properties on the sources that the processor reads itself. The real Debezium is the judge.

use crate::support::debezium::{DEBEZIUM, JAVA_OPTIONS, start_processor};
use crate::support::mysql::{Flavor, MySql};
use crate::support::pipeline::Folder;
use crate::support::postgres::Postgres;
use crate::support::redis::Redis;
use crate::support::{Json, json, overlay, suite, wait_for, yaml};

suite!(DEBEZIUM; postgres_gives_what_debezium_gives, mysql_gives_what_debezium_gives);

/// Compares the first load, and then the rows that `insert` adds. Each gives two keys.
fn compare(config: impl Fn(&Json) -> Json, properties: &Json, insert: impl Fn(u32)) -> Json {
    let (own, judged) = (Redis::with_json(), Redis::with_json());
    let source = json!({"advanced": {"source": properties}});
    let mut collected = json!({"collector": "debezium", "advanced": {"java_options": JAVA_OPTIONS}});
    overlay(&mut collected, &source);
    let folder = |redis, source, id| {
        let mut config = config(source);
        overlay(&mut config, &json!({"id": id, "processors": {"target_data_type": "json"}}));
        Folder::new(redis, redis, &config, &[])
    };
    let folders = [folder(&own, &source, "own"), folder(&judged, &collected, "judged")];
    insert(10);
    let _processors = folders.each_ref().map(|folder| start_processor(folder, &[]));
    let keys = |count| {
        [&own, &judged]
            .map(|redis| wait_for("the rows", || redis.keyspace(), |keys| keys.as_object().unwrap().len() == count))
    };
    let [loaded, expected] = keys(2);
    assert_eq!(loaded, expected);
    insert(20);
    let [streamed, expected] = keys(4);
    assert_eq!(streamed, expected);
    streamed
}

fn postgres_gives_what_debezium_gives() {
    let database = Postgres::start();
    database.sql(
        "CREATE EXTENSION hstore; CREATE TABLE t (id int PRIMARY KEY, code text, part int, stars text, old varchar(20), new text,
           number int, price money, pairs hstore, day date, clock time, short_clock time(2), moment timestamp);
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t (id, code, part) VALUES (1, 'left out', 0)",
    );
    let properties = yaml(
        r"{snapshot.select.statement.overrides: public.t, snapshot.select.statement.overrides.public.t: SELECT * FROM t WHERE id > 1,
          message.key.columns: 'public.other:a;(.*).t:part,co.e', time.precision.mode: connect, hstore.handling.mode: map,
          money.fraction.digits: 1, unavailable.value.placeholder: gone, skipped.operations: none,
          column.mask.with.5.chars: 'public.t.stars,public.t.number', column.mask.hash.SHA-256.with.salt.pepper: public.t.old,
          column.mask.hash.v2.MD5.with.salt.s: 'public\.t\.(new|code)'}",
    );
    let keys = compare(
        |source| database.config(source),
        &properties,
        |id| {
            database.sql(&format!(
            "INSERT INTO t VALUES ({id}, 'a', {id}, 'secret', 'é€😀', 'é€😀', 5, -12.35, 'a=>1', '2020-02-29', '01:02:03.456789', '01:02:03.45',
               '1969-12-31 23:59:59.999999'); INSERT INTO t (id, code, part) VALUES ({id} + 1, 'b', {id})"
        ));
        },
    );
    let row = &keys["t:part:20:code:a"]["json"];
    assert_eq!(
        [&row["stars"], &row["price"], &row["clock"]],
        [&json!("*****"), &json!("-12.4"), &json!(3_723_456)],
        "{keys}"
    );
}

fn mysql_gives_what_debezium_gives() {
    let database = MySql::start(Flavor::MySql);
    database.sql("GRANT RELOAD, SHOW DATABASES ON *.* TO cdc");
    database.sql("CREATE TABLE money (id int PRIMARY KEY, flag tinyint(1), other tinyint(1), small tinyint, name varchar(9), moment datetime(6))");
    let properties = yaml(
        r"{converters: flags, flags.type: io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter, flags.selector: '.*\.(flag|small)',
          time.precision.mode: connect, column.mask.hash.v2.SHA-512.with.salt.s: shop.money.name,
          gtid.source.includes: '.*', gtid.source.filter.dml.events: false}",
    );
    let keys = compare(
        |source| database.config(source),
        &properties,
        |id| {
            database.sql(&format!("INSERT INTO money VALUES ({id}, 2, 1, 1, 'Ada', '2020-02-29 01:02:03.456789'), ({id} + 1, -1, 0, 0, NULL, NULL)"));
        },
    );
    assert_eq!([&keys["money:id:20"]["json"]["flag"], &keys["money:id:21"]["json"]["flag"]], [true, false]);
}
