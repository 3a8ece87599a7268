//! The ways to give a server's address and login, and what a server cannot take.

use crate::support::mysql::{self, Flavor, MySql};
use crate::support::pipeline::{Folder, send};
use crate::support::postgres::{Postgres, table_of};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::{Need, assert_has, certificates, free_port, json, suite};

suite!(Need::Programs(&["initdb", "postgres", "mysqld-8.4", "redis-server", "kvrocks", "openssl"]);
    each_secret_gives_its_own_password,
    a_url_takes_references_and_fields_override_it,
    a_mysql_url_has_tls_options,
    other_spellings_of_a_reference_are_refused,
    a_password_keeps_the_text_that_was_typed,
    a_renewed_password_file_is_taken_up,
    the_unspecified_ipv6_address_takes_both_families,
    replacing_json_needs_no_merge_command,
    a_value_that_the_server_cannot_take_rejects_its_record,
);

fn postgres_with_password(password: &str) -> Postgres {
    let mut database = Postgres::start();
    database.sql(&format!("{} CREATE ROLE cdc LOGIN SUPERUSER PASSWORD '{password}'", table_of("t", 2)));
    database.write("pg_hba.conf", "host all postgres all trust\nhost all cdc all scram-sha-256");
    database.restart();
    database
}

fn each_secret_gives_its_own_password() {
    let (database, redis) = (postgres_with_password("of the database"), Redis::start());
    redis.set_password("of redis");
    let source = json!({"connection": {"user": "cdc", "password": "${db-app/password}"}, "advanced": {"source": {"slot.name": "shop_${STAGE}"}}});
    let mut config = database.config(&source);
    let server = json!({"connection": {"password": "${password}", "tls": "${cache/tls}"}});
    (config["state"], config["targets"], config["secrets"]) =
        (server.clone(), json!({"target": server}), json!(["db-app", "cache"]));
    let folder = Folder::new(&redis, &redis, &config, &[]);
    for (name, value) in
        [("cache/password", "of redis\n"), ("password", "of redis"), ("cache/tls", "false"), ("STAGE", "Test")]
    {
        folder.write(&format!("secrets/{name}"), value);
    }
    let processor = folder.start(&[]);
    assert_has(&processor.wait_for_error("SecretMissing"), "there is no Secret db-app with the key password");
    folder.write("secrets/db-app/password", "\n");
    crate::support::wait_until("the empty key to be named", || {
        processor.wait_for_error("SecretMissing").ends_with("is empty")
    });
    folder.write("secrets/db-app/password", "of the database");
    assert_has(&processor.wait_for_error("BadSetting"), "lower-case letters");
    folder.write("secrets/STAGE", "test");
    database.wait_until_equal(&redis, "t");
    assert_eq!(database.sql("SELECT slot_name FROM pg_replication_slots"), "shop_test");
    let warning = "the Secrets db-app and cache give ${password} different values, and that of cache is used";
    assert_has(processor.report()["warnings"][0].as_str().unwrap(), warning);
    assert_has(&folder.command("validate", &["--connect"]).run().ok(), warning);
    folder.write("secrets/cache/password", "of the database");
    assert_eq!(processor.report()["warnings"], json!([]));
}

fn a_url_takes_references_and_fields_override_it() {
    const ODD: &str = "p@:/?#%41 +&é";
    let (database, redis) = (postgres_with_password(ODD), Redis::start());
    redis.set_password(ODD);
    let (port, closed) = (database.port, free_port());
    let whole =
        format!("jdbc:postgresql://127.0.0.1:{port}/postgres?user=cdc&password=p%40%3A%2F%3F%23%2541%20%2B%26%C3%A9");
    for connection in [
        json!({"url": format!("postgres://cdc:${{ODD}}@127.0.0.1:{port}/postgres?application_name=x")}),
        json!({"url": "postgresql://cdc@${ADDRESS}/postgres?password=${ODD}"}),
        json!({"type": "postgresql", "url": "${db-app/jdbc-uri}"}),
        json!({"url": format!("postgresql://nobody@[::1]:{closed}/none"), "host": "127.0.0.1", "port": port, "user": "cdc", "database": "postgres", "password": ODD}),
    ] {
        let server = json!({"connection": {"url": format!("redis://:${{ODD}}@127.0.0.1:{}/0", redis.port)}});
        let folder = Folder::empty();
        folder.write(
            "config.yaml",
            json!({"sources": {"shop": {"connection": connection}}, "targets": {"target": server}}).to_string(),
        );
        for (name, value) in [("ODD", ODD), ("ADDRESS", &format!("127.0.0.1:{port}")), ("db-app/jdbc-uri", &whole)] {
            folder.write(&format!("secrets/{name}"), value);
        }
        database.sql("UPDATE t SET v = v || '!'");
        let log = folder.drain().expect(0).stderr;
        assert!(!log.contains("p@") && !log.contains("p%40"), "{log}");
        database.assert_equal(&redis, "t");
    }

    let files = certificates("own");
    let [ca, cert, key] = ["ca.crt", "own.crt", "own.key"].map(|name| format!("{}/{name}", files.path()));
    let port = free_port().to_string();
    let secure = Redis::start_as(
        "redis-server",
        &["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca],
    );
    let url = format!("rediss://127.0.0.1:{port}/3?ssl_ca_certs={ca}&cert={cert}&key={key}");
    send(&secure, [json!({"c": {"id": 1}})]);
    Folder::new(&secure, &secure, &json!({"targets": {"target": {"connection": {"url": url, "port": null}}}}), &[])
        .drain()
        .expect(0);
    assert!(secure.has_info("db3:keys="));
}

fn a_mysql_url_has_tls_options() {
    let files = certificates("cdc");
    let file = |name: &str| format!("{}/{name}", files.path());
    let tls = [("cert", "own.crt"), ("key", "own.key"), ("ca", "ca.crt")]
        .map(|(kind, name)| format!("--ssl-{kind}={}", file(name)));
    let (database, redis) =
        (MySql::start_with(Flavor::MySql, "127.0.0.1", &tls.each_ref().map(String::as_str)), Redis::start());
    database.sql(&mysql::table_of("t", 2));
    let with = |mode: &str, root: &str| {
        let url = format!("mysql://cdc:secret@localhost:{}/shop?ssl-mode={mode}&ssl-ca={}", database.port, file(root));
        Folder::new(&redis, &redis, &json!({"sources": {"shop": {"type": "cdc", "connection": {"url": url}}}}), &[])
    };
    for (mode, root) in [("VERIFY_IDENTITY", "ca.crt"), ("VERIFY_CA", "stranger.crt"), ("REQUIRED", "stranger.crt")] {
        assert_has(&with(mode, root).command("validate", &["--connect"]).run().expect(1).stdout, "certificate");
    }
    with("VERIFY_CA", "ca.crt").drain().expect(0);
    database.assert_equal(&redis, "t");
}

fn other_spellings_of_a_reference_are_refused() {
    for (fields, words) in [
        ("host: h, password: '${DB_PASS:-hunter2}'", "write ${DB_PASS} or"),
        ("host: h, password: $DB_PASS", "write ${DB_PASS} or"),
        ("host: h, password: $hunter2", "write ${NAME} or"),
        ("host: $(HOST)", "write ${HOST} or"),
        ("url: 'redis://:$PASS@h'", "write ${PASS} or"),
        ("host: 'redis://:hunter2@h:6379'", "host holds a URL; put that in url"),
        ("url: 'redis://:hunter2#@h'", "the URL cannot be read"),
        ("url: 'redis://u:1?hunter2@h'", "the URL has an option"),
        ("url: 'http://h'", "must start with redis:// or rediss://"),
        ("url: 'rediss://h?ssl_cert_reqs=none'", "the option ssl_cert_reqs"),
        ("host: h, tls: maybe", "expected true or false"),
        ("port: 1", "required unless there is a url"),
    ] {
        let folder = Folder::empty();
        folder.write(
            "config.yaml",
            format!("{{sources: {{s: {{type: external}}}}, targets: {{target: {{connection: {{{fields}}}}}}}}}"),
        );
        let said = folder.command("validate", &[]).run().expect(1).stdout;
        assert_has(&said, words);
        assert!(!said.contains("hunter2"), "{said}");
    }
}

fn a_password_keeps_the_text_that_was_typed() {
    let redis = Redis::start();
    for typed in ["0123", "0x1F", "1e5", "1.50", "+7", "True", "pa$$word", ".inf"] {
        redis.set_password(typed);
        let own = format!("{{host: 127.0.0.1, port: {}, password: {typed}}}", redis.port);
        let folder = Folder::empty();
        let servers = format!("state: {{connection: &own {own}}}\ntargets: {{target: {{connection: {{<<: *own}}}}}}");
        folder.write("config.yaml", format!("sources: {{s: {{type: external}}}}\n{servers}"));
        folder.command("validate", &["--connect"]).run().ok();
    }
}

fn a_renewed_password_file_is_taken_up() {
    let (database, redis, tokens) = (postgres_with_password("first"), Redis::start(), Folder::empty());
    let file = format!("{}/token", tokens.path());
    let mut config = database.config(&json!({"connection": {"user": "cdc", "password_file": file}}));
    let server = json!({"connection": {"password_file": file}});
    (config["state"], config["targets"]) = (server.clone(), json!({"target": server}));
    let folder = Folder::new(&redis, &redis, &config, &[]);
    let processor = folder.start(&[]);
    assert_has(&processor.wait_for_error("SecretMissing"), "password_file cannot be read");
    for token in ["first", "second"] {
        redis.set_password(token);
        database.sql(&format!("ALTER ROLE cdc PASSWORD '{token}'; UPDATE t SET v = '{token}'"));
        database.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'cdc'");
        tokens.write("token", format!("{token}\n"));
        database.sql("UPDATE t SET v = v || '!'");
        database.wait_until_equal(&redis, "t");
    }
}

fn the_unspecified_ipv6_address_takes_both_families() {
    let (redis, port) = (Redis::start(), free_port());
    let folder = Folder::new(&redis, &redis, &json!({}), &[]);
    let _processor = folder.command("run", &[&format!("--listen=[::]:{port}")]).start();
    crate::support::wait_until("IPv4", || crate::support::process::http_get(port, "/healthz") == "ok");
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    assert_eq!(std::net::TcpStream::connect(("::1", port)).is_ok(), has_ipv6);
}

fn replacing_json_needs_no_merge_command() {
    let (state, target) =
        (Redis::start(), Redis::start_with("127.0.0.1", true, &["--rename-command", "JSON.MERGE JSON.HIDDEN"]));
    assert!(target.try_call::<()>(&["JSON.MERGE", "k", "$", "{}"]).is_err());
    let job = json!({"source": {"table": "t"}, "output": [{"uses": "redis.write", "with": {"data_type": "json"}}]});
    send(
        &state,
        [
            json!({"c": {"id": 1, "a": 1}}),
            json!({"c": {"id": 2}}),
            json!({"u": {"id": 1, "b": 2}}),
            json!({"d": {"id": 2}}),
        ],
    );
    Folder::new(&state, &target, &json!({}), std::slice::from_ref(&job)).drain().expect(0);
    assert_eq!(target.keyspace(), json!({"t:id:1": {"json": {"id": 1, "b": 2}}}));

    for (strategy, words) in
        [("replace", "no JSON.SET command"), ("merge", "no JSON.MERGE command, which outputs that merge")]
    {
        let folder = Folder::new(
            &state,
            &state,
            &json!({"processors": {"json_update_strategy": strategy}}),
            std::slice::from_ref(&job),
        );
        assert_has(&folder.command("validate", &["--connect"]).run().expect(1).stdout, words);
    }
}

fn a_value_that_the_server_cannot_take_rejects_its_record() {
    let (state, target) = (Redis::start(), Redis::start_as("redis-server", &["--proto-max-bulk-len", "1mb"]));
    send(
        &state,
        [json!({"c": {"id": 1, "v": "x".repeat(2 << 20)}}), json!({"c": {"id": 2, "v": "x".repeat(1 << 20)}})],
    );
    Folder::new(&state, &target, &json!({}), &[]).drain().expect(0);
    assert_eq!(target.names("t:*"), ["t:id:2"]);
    assert_has(&state.dead_letters()[0]["reason"], "too large for proto-max-bulk-len");
}
