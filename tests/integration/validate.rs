//! `rdi validate`: what it says, and that files as people save them mean the same as clean ones.

use crate::support::pipeline::Folder;
use crate::support::process::{Finished, Run, rdi};
use crate::support::{Json, NOTHING, assert_has, suite, yaml};

suite!(NOTHING;
    each_setting_of_rdi_is_honoured_noted_or_refused,
    a_file_as_people_save_it_means_the_same,
    a_file_that_cannot_be_read_names_the_cause,
    input_past_a_limit_is_refused,
    a_bad_call_exits_2,
);

const CONFIG: &str =
    "sources: {shop: {type: external}}\ntargets: {target: {connection: {host: a}}}\nstate: {connection: {host: b}}\n";

fn validate_job(content: impl AsRef<[u8]>) -> Finished {
    let folder = Folder::empty();
    rdi(&["validate", &folder.write("job.yaml", content)]).run()
}

fn each_setting_of_rdi_is_honoured_noted_or_refused() {
    let cases = [
        ("processors: {dedup: true}", "note: processors.dedup: this setting only tunes"),
        ("processors: {type: classic, advanced: {dlq: {max.len: 5}}}", "note: processors.advanced.dlq.max.len"),
        (
            "processors: {type: flink, advanced: {dlq: {max.len: 0}}}",
            "error: processors.dlq_max_messages: must be a whole number from 1",
        ),
        ("processors: {type: flink, advanced: {source: {stream.name.pattern: x*}}}", "set `streams` on the source"),
        ("processors: {read_batch_size: '${SIZE}'}", "0 errors"),
        (
            "sources: {shop: {advanced: {quarkus: {a: 1}, java_options: -Xmx1g}}}",
            "note: sources.shop.advanced.java_options",
        ),
        (
            "sources: {shop: {advanced: {source: {max.batch.size: 1}}}}",
            "note: sources.shop.advanced.source.max.batch.size",
        ),
        (
            "sources: {shop: {advanced: {source: {column.exclude.list: a}}}}",
            "error: sources.shop.advanced.source.column.exclude.list",
        ),
        ("sources: {shop: {tables: {users: null}}}", "error: sources.shop.tables: an external source cannot honour"),
        (
            "sources: {shop: {type: cdc, connection: {type: oracle}}}",
            "error: sources.shop.connection.database: this field is required for Oracle",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: mongodb, connection_string: 'http://a'}}}",
            "must start with mongodb://",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: sqlserver}, advanced: {source: {transforms: a}}}}",
            "transforms: this property cannot be set",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: mongodb}, advanced: {source: {capture.mode: change_streams}}}}",
            "could lose changes",
        ),
        ("sources: {shop: {type: riotx, connection: {type: snowflake}}}", "Debezium has no connector for it"),
        ("sources: {shop: {type: flink, connection: {type: spanner}}}", "needs Kafka"),
        (
            "sources: {shop: {type: cdc, connection: {type: mysql}, advanced: {source: {skipped.operations: d}}}}",
            "collector: debezium",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: mysql}, advanced: {source: {gtid.source.includes: a}}}}",
            "collector: debezium",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: mysql}, advanced: {source: {column.mask.hash.MD2.with.salt.a: b}}}}",
            "collector: debezium",
        ),
        (
            "targets: {target: {connection: {key_password: c}}}",
            "error: targets.target.connection.key: this field is required with key_password",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: postgresql}}}",
            "sources.shop.connection.database: this field is required",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: postgresql}, advanced: {source: {interval.handling.mode: \
             numeric}}}}",
            "interval.handling.mode: this property is not supported",
        ),
        (
            "sources: {shop: {type: cdc, connection: {type: postgresql}, advanced: {source: {slot.name: a-b}}}}",
            "lower-case letters",
        ),
        ("secret-providers: {vault: {type: vault}}", "error: secret-providers"),
    ];
    for (settings, words) in cases {
        let (folder, mut config) = (Folder::empty(), yaml(CONFIG));
        crate::support::overlay(&mut config, &yaml(settings));
        folder.write("config.yaml", yaml_serde::to_string(&config).unwrap());
        assert_has(&rdi(&["validate", folder.path()]).run().stdout, words);
    }
}

fn a_file_as_people_save_it_means_the_same() {
    let clean = "source:\n  table: t\ntransform:\n  - uses: map\n    with:\n      language: sql\n      expression:\n        \
         'no': id\n        'on': |\n          'a' ||\n          'b'\noutput:\n  - uses: redis.write\n    with:\n      \
         expire: 60\n";
    let anchored = clean.replace("      language: sql\n", "      <<: &sql {language: sql}\n")
        + "      key: {<<: *sql, expression: \"'t:id:' || 1\"}\n";
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("---\n{clean}---\n# nothing more\n"),
        format!("name:\n{clean}      mapping:\n      key:\n"),
        clean.replace("'no'", "no").replace("'on'", "on").replace("60", "'60'"),
        anchored,
    ];
    let folder = Folder::empty();
    folder.write(
        "config.yaml",
        "\u{feff}sources:\r\n  shop: {type: external, connection: }\r\ntargets: {target: {connection: {host: a, port: \
         '6379'}}}\r\nprocessors:\r\n",
    );
    for job in variants.iter().map(String::as_str).chain([clean]) {
        let file = folder.write("jobs/job.yml", job);
        assert_has(&rdi(&["validate", folder.path()]).run().ok(), "1 pipeline and 1 job: 0 errors");
        assert_eq!(
            rdi(&["dry-run", &file]).run_with("\u{feff}{\"id\":1}\r\n\r\n").ok(),
            "HSET t:id:1 no 1 on ab\nEXPIRE t:id:1 60\n",
            "{job}"
        );
    }
    folder.write("jobs/job.yml", format!("{clean}---\n{}", clean.replace("table: t", "table: u")));
    assert_has(&rdi(&["validate", folder.path()]).run().ok(), "2 jobs: 0 errors");
}

fn a_file_that_cannot_be_read_names_the_cause() {
    let utf16: Vec<u8> = "\u{feff}source: {}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], &str); 5] = [
        (&utf16, "not UTF-8 text"),
        (b"source:\n\ttable: t\n", "line 2"),
        (b"source: {table: a}\nsource: {table: b}\n", "duplicate"),
        (b"source: {table: *}\n", "not valid YAML"),
        (b"- source: {table: t}\n", "expected a mapping, found a list"),
    ];
    for (content, words) in cases {
        assert_has(&validate_job(content).expect(1).stdout, words);
    }
}

fn input_past_a_limit_is_refused() {
    let filter = |language: &str, expression: String| {
        format!(
            "source: {{}}\ntransform: [{{uses: filter, with: {{language: {language}, expression: {}}}}}]",
            Json::from(expression)
        )
    };
    let laughs: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let cases = [
        (format!("# {}", "x".repeat(4 << 20)), "4 MiB"),
        (filter("jmespath", "a".repeat(65 << 10)), "64 KiB"),
        (filter("sql", "a".repeat(65 << 10)), "64 KiB"),
        (filter("jmespath", "(".repeat(30_000) + "a" + &")".repeat(30_000)), "deep"),
        (filter("jmespath", "!".repeat(60_000) + "a"), "limit"),
        (filter("jmespath", "a".to_owned() + &".a".repeat(30_000)), "limit"),
        (filter("sql", "(".repeat(30_000) + "a" + &")".repeat(30_000)), "deep"),
        (format!("source: {}", "[".repeat(10_000)), "not valid YAML"),
        (format!("a0: &a0 [x]\n{laughs}"), "limit"),
        (
            format!("source: {{}}\ntransform: [{{uses: remove_field, with: {{field: a{}}}}}]", ".a".repeat(100)),
            "100 deep",
        ),
    ];
    for (content, words) in cases {
        assert_has(&validate_job(content).expect(1).stdout, words);
    }
}

fn a_bad_call_exits_2() {
    assert_has(&rdi(&["validate", "no/such/file.yaml"]).run().expect(2).stderr, "cannot read no/such/file.yaml");
    assert_has(&rdi(&["validate", Folder::empty().path()]).run().expect(2).stderr, "found no pipeline and no job");
    rdi(&["validate", "--no-such-flag"]).run().expect(2);
}
