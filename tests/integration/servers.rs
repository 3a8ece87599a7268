//! A bad server rejects nothing: the processor says why it waits, and goes on when it can.

use crate::support::pipeline::{Folder, Processor, assert_ledger, ledger_job, send, send_ledger};
use crate::support::process::Run;
use crate::support::redis::Redis;
use crate::support::{REDIS, assert_has, certificates, free_port, json, suite, wait_until, yaml};

suite!(REDIS;
    a_target_that_is_down_is_waited_for,
    a_silent_target_is_waited_for,
    a_full_or_read_only_target_is_waited_for,
    a_full_state_server_is_still_drained,
    a_state_server_that_restarts_is_waited_for,
    a_state_server_that_evicts_is_refused,
    state_may_be_on_a_json_target,
    nothing_is_written_without_a_transaction,
    a_lookup_waits_for_its_server,
    references_are_filled_in_and_read_again,
    tls_with_a_client_certificate,
    a_replica_is_waited_for_when_asked,
);

struct Running {
    state: Redis,
    target: Redis,
    processor: Processor,
    _folder: Folder,
}

impl Running {
    /// With ten changes written.
    fn start(config: &serde_json::Value) -> Running {
        let (state, target) = (Redis::start(), Redis::start());
        let folder = Folder::new(&state, &target, config, &[ledger_job("t")]);
        send_ledger(&state, "t", 0..10);
        Running { processor: folder.start(&[]), state, target, _folder: folder }
    }

    fn settled() -> Running {
        let running = Running::start(&json!({}));
        running.state.wait_until_drained();
        running
    }

    #[track_caller]
    fn assert_waits(&self, reason: &str, words: &str) {
        send_ledger(&self.state, "t", 10..20);
        assert_has(&self.processor.wait_for_error(reason), words);
        assert_eq!(self.state.backlog(), 10);
    }

    #[track_caller]
    fn assert_catches_up(&self, count: usize) {
        self.state.wait_until_drained();
        self.processor.wait_until_streaming();
        assert_ledger(&self.target, "t", count);
        assert_eq!(self.state.dead_letters(), []);
    }
}

fn a_target_that_is_down_is_waited_for() {
    let mut running = Running::settled();
    running.target.run(&["SAVE"]);
    running.target.stop();
    running.assert_waits("Unreachable", "the target named target (127.0.0.1:");
    wait_until("the backlog to be reported", || running.processor.report()["streams"][0]["backlog"] == 10);
    running.target.restart();
    running.assert_catches_up(20);
}

fn a_silent_target_is_waited_for() {
    let running = Running::settled();
    running.target.signal("STOP");
    running.assert_waits("Unreachable", "does not answer");
    running.target.signal("CONT");
    running.assert_catches_up(20);
}

fn a_full_or_read_only_target_is_waited_for() {
    let primary = Redis::start_with("127.0.0.1", false, &["--repl-diskless-sync-delay", "3600"]);
    let port = primary.port.to_string();
    let faults = [
        (["CONFIG", "SET", "maxmemory", "1"].as_slice(), ["CONFIG", "SET", "maxmemory", "0"].as_slice(), "OOM"),
        (&["REPLICAOF", "127.0.0.1", &port], &["REPLICAOF", "NO", "ONE"], "READONLY"),
    ];
    for (cause, cure, words) in faults {
        let running = Running::settled();
        running.target.run(cause);
        running.assert_waits("ServerRefuses", words);
        running.target.run(cure);
        running.assert_catches_up(20);
    }
}

fn a_full_state_server_is_still_drained() {
    let (state, target) = (Redis::start(), Redis::start());
    send_ledger(&state, "t", 0..100);
    send(&state, [json!({"fields": {"value": "{bad"}})]);
    state.run(&["CONFIG", "SET", "maxmemory", "1"]);
    Folder::new(&state, &target, &json!({}), &[ledger_job("t")]).drain().expect(0);
    assert_ledger(&target, "t", 100);
    assert_eq!((state.backlog(), state.dead_letters().len()), (0, 1));
}

fn a_state_server_that_restarts_is_waited_for() {
    let mut running = Running::settled();
    running.state.stop();
    assert_has(&running.processor.wait_for_error("Unreachable"), "the state server");
    running.state.restart();
    send_ledger(&running.state, "t", 10..20);
    running.assert_catches_up(20);
}

fn a_state_server_that_evicts_is_refused() {
    let (state, target) =
        (Redis::start_with("127.0.0.1", false, &["--maxmemory-policy", "allkeys-lru"]), Redis::start());
    send_ledger(&state, "t", 0..1);
    assert_has(
        &Folder::new(&state, &target, &json!({}), &[]).drain().expect(1).stderr,
        "allkeys-lru can evict streams",
    );
    assert_eq!(state.backlog(), 1);
}

fn state_may_be_on_a_json_target() {
    let redis = Redis::with_json();
    send(&redis, [json!({"c": {"id": 1}}), json!({"c": {"id": null}})]);
    let run = Folder::new(&redis, &redis, &json!({"state": null, "processors": {"target_data_type": "json"}}), &[])
        .drain()
        .expect(0);
    assert_has(&run.stderr, "a server that is also a target");
    assert_eq!(
        (redis.keyspace(), redis.backlog(), redis.dead_letters().len()),
        (json!({"t:id:1": {"json": {"id": 1}}}), 0, 1)
    );
}

fn nothing_is_written_without_a_transaction() {
    let (state, target) = (Redis::start(), Redis::start());
    target.run(&["ACL", "SETUSER", "default", "-multi"]);
    let folder = Folder::new(&state, &target, &json!({}), &[yaml("{source: {table: t}}")]);
    send(&state, [json!({"c": {"id": 1}})]);
    let processor = folder.start(&[]);
    assert_has(&processor.wait_for_error("AuthFailed").to_lowercase(), "multi");
    assert_eq!(target.keyspace(), json!({}));
    target.run(&["ACL", "SETUSER", "default", "+multi"]);
    target.wait_for_content("t:id:1", &json!({"hash": {"id": "1"}}));
}

fn a_lookup_waits_for_its_server() {
    let (redis, other) = (Redis::start(), Redis::start());
    other.run(&["SET", "1", "found"]);
    other.run(&["ACL", "SETUSER", "default", "-get"]);
    let job = yaml(
        "{source: {table: t}, transform: [{uses: redis.lookup, with: {connection: other, cmd: get, args: [id], \
         language: sql, field: x}}]}",
    );
    let folder = Folder::new(&redis, &redis, &json!({"targets": {"other": other.connection()}}), &[job]);
    let processor = folder.start(&[]);
    send(&redis, [json!({"c": {"id": 1}})]);
    assert_has(&processor.wait_for_error("AuthFailed"), "the target named other");
    other.run(&["ACL", "SETUSER", "default", "+get"]);
    redis.wait_for_content("t:id:1", &json!({"hash": {"id": "1", "x": "found"}}));
}

fn references_are_filled_in_and_read_again() {
    let (state, target, next) = (Redis::start(), Redis::start(), Redis::start());
    [&target, &next]
        .iter()
        .for_each(|server| server.run(&["ACL", "SETUSER", "writer", "on", ">p@ss ${X}", "~*", "+@all"]));
    let connection = json!({"port": "${PORT}", "user": "wri${SUFFIX}", "password": "${PASSWORD}"});
    let folder = Folder::new(&state, &target, &json!({"targets": {"target": {"connection": connection}}}), &[]);
    folder.write("secrets/PORT", format!("{}\r\n", target.port));
    folder.write("secrets/SUFFIX", "ter");
    assert_has(&folder.drain().expect(1).stderr, "${PASSWORD} is not set");

    let process = folder.command("run", &[]).env("PASSWORD", "p@ss ${X}").env("PORT", "the file wins").start();
    send(&state, [json!({"c": {"id": 1}})]);
    target.wait_for_content("t:id:1", &json!({"hash": {"id": "1"}}));
    folder.write("secrets/PORT", next.port.to_string());
    wait_until("a connection to the next server", || next.call::<String>(&["CLIENT", "LIST"]).contains("user=writer"));
    send(&state, [json!({"c": {"id": 2}})]);
    next.wait_for_content("t:id:2", &json!({"hash": {"id": "2"}}));
    assert!(!process.log().contains("p@ss"));
}

fn tls_with_a_client_certificate() {
    let certificates = certificates("own");
    let file = |name: &str| format!("{}/{name}", certificates.path());
    let (ca, port) = (file("ca.crt"), free_port().to_string());
    let settings = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &file("own.crt"),
        "--tls-key-file",
        &file("own.key"),
        "--tls-ca-cert-file",
        &ca,
    ];
    let (state, target) = (Redis::start(), Redis::start_with("127.0.0.1", false, &settings));

    let connection = json!({"port": port, "db": 3, "cacert": "${CA}", "cert": file("own.crt"), "key": "${KEY}"});
    let folder = Folder::new(&state, &target, &json!({"targets": {"target": {"connection": connection}}}), &[]);
    folder.write("secrets/KEY", std::fs::read(file("own.key")).unwrap());
    folder.write("secrets/CA", file("stranger.crt"));
    let processor = folder.start(&[]);
    assert_has(&processor.wait_for_error("Unreachable"), "certificate");
    folder.write("secrets/CA", std::fs::read(ca).unwrap());
    send(&state, [json!({"c": {"id": 1}})]);
    state.wait_until_drained();
    assert_has(&target.call::<String>(&["INFO", "keyspace"]), "db3:keys=5,");
}

fn a_replica_is_waited_for_when_asked() {
    let running = Running::start(&json!({"processors": {"wait_enabled": true, "wait_timeout": 200}}));
    running.processor.wait_for_error("ReplicaBehind");
    assert_eq!(running.state.backlog(), 10);
    running.target.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let replica =
        Redis::start_with("127.0.0.1", false, &["--replicaof", "127.0.0.1", &running.target.port.to_string()]);
    running.assert_catches_up(10);
    assert_ledger(&replica, "t", 10);

    let lenient = json!({"processors": {"wait_enabled": true, "wait_timeout": 1, "retry_on_replica_failure": false}});
    Running::start(&lenient).assert_catches_up(10);
}
