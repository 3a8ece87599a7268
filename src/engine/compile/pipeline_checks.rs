//! What a pipeline must satisfy beyond its schema.

use crate::engine::Settings;
use crate::spec::{
    DEFAULT_TARGET, DatabaseType, FieldPath, NumberSetting, PipelineSpec, Problems, RedisConnection, RedisUrl,
    Severity, Source, SourceConnection, SourceType, Switch, check_address, check_collected, only_tunes_debezium,
    read_capture, secrets,
};

const FEED_IT_YOURSELF: &str =
    "use type: external, and write change events to its streams, as docs/debezium-server.md shows";

pub(crate) fn check(spec: &PipelineSpec, settings: &Settings, problems: &mut Problems) {
    if let Some(id) = &spec.id {
        check_name(id, &FieldPath::of("id"), problems);
    }
    problems.require(spec.sources.keys().next(), &FieldPath::of("sources"), "and needs an entry");
    problems.require(spec.targets.keys().next(), &FieldPath::of("targets"), "and needs an entry");
    for (name, source) in &spec.sources {
        let path = FieldPath::of("sources").key(name);
        check_name(name, &path, problems);
        if source.advanced.as_ref().is_some_and(|advanced| advanced.java_options.is_some())
            && !source.has_managed_collector()
        {
            problems.note(&path.key("advanced").key("java_options"), "this is for a collector, and has no effect here");
        }
        if source.family().is_some() {
            read_capture(name, source, problems);
            continue;
        }
        if let Some(kind) = source.collected_by().and(source.kind()) {
            if source.active != Some(false) {
                check_collected(source, kind, &path, problems);
            }
            continue;
        }
        check_source(source, &path, problems);
        let earlier = spec.sources.keys().take_while(|other| *other != name);
        if let Some(other) = earlier.into_iter().find(|other| spec.streams_of(other) == spec.streams_of(name)) {
            problems.error(&path.key("streams"), format!("the source {other} reads the same streams"));
        }
    }
    let targets = spec.targets.iter().map(|(name, target)| (FieldPath::of("targets").key(name), target));
    for (path, target) in targets.chain(spec.state.iter().map(|state| (FieldPath::of("state"), state))) {
        target.connection.iter().for_each(|connection| check_connection(connection, &path.key("connection"), problems));
    }
    check_state(spec, problems);
    spec.verify.check(problems);
    spec.pod.iter().for_each(|pod| pod.check(problems));
    let (processors, path) = (&settings.processors, FieldPath::of("processors"));
    NumberSetting::BATCH_SIZE.check(processors.read_batch_size.as_ref(), &path, problems);
    NumberSetting::DEAD_LETTERS.check(processors.dlq_max_messages.as_ref(), &path, problems);
    NumberSetting::REPLICA_WAIT.check(processors.wait_timeout.as_ref(), &path, problems);
    if !spec.secret_providers.is_empty() {
        let problem = problems.error(&FieldPath::of("secret-providers"), "secret providers are not supported");
        problem.help("put the values in a Kubernetes Secret, list it under `secrets`, and write ${NAME}");
    }
}

/// Such names become parts of keys and of globs.
fn check_name(name: &str, path: &FieldPath, problems: &mut Problems) {
    if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter)) {
        problems.error(path, "a name may hold only letters, digits, and the signs - _ and .");
    }
}

fn check_source(source: &Source, path: &FieldPath, problems: &mut Problems) {
    let connection = source.connection.as_ref().filter(|connection| **connection != SourceConnection::default());
    let database = connection.and_then(SourceConnection::kind);
    match source.r#type.unwrap_or(SourceType::Cdc) {
        SourceType::External => check_external(source, connection.is_some(), path, problems),
        _ if source.active == Some(false) || problems.any_at(Severity::Error, &path.key("type")) => {}
        _ if problems.any_at(Severity::Error, &path.key("connection").key("type")) => {}
        SourceType::Cdc if database.is_none() => {
            let why = "for a cdc source: postgresql, mysql, mariadb, oracle, sqlserver or mongodb";
            problems.require(database, &path.key("connection").key("type"), why);
        }
        _ => {
            let message = match database {
                Some(DatabaseType::Snowflake) => "Snowflake cannot be read, since Debezium has no connector for it",
                Some(DatabaseType::Spanner) => {
                    "Spanner cannot be read, since Debezium's connector for it needs Kafka, and takes no snapshot"
                }
                _ => {
                    "RDI's Flink and RIOT-X collectors are not available; for a database that Debezium reads, use type: cdc"
                }
            };
            problems.error(&path.key("type"), message).help(FEED_IT_YOURSELF);
        }
    }
}

/// Whatever chooses or shapes the data is up to the program that writes the streams.
fn check_external(source: &Source, has_connection: bool, path: &FieldPath, problems: &mut Problems) {
    let mut refuse = |path: FieldPath| {
        let problem = problems.error(&path, "an external source cannot honour this setting");
        problem.help("set it in Debezium, as docs/debezium-server.md shows, and remove it here");
    };
    let given = [
        ("connection", has_connection),
        ("collector", source.collector.is_some()),
        ("schemas", !source.schemas.is_empty()),
        ("databases", !source.databases.is_empty()),
        ("tables", !source.tables.is_empty()),
        ("backfill_rows_per_second", source.backfill_rows_per_second.is_some()),
    ];
    given.into_iter().filter(|(_, is_given)| *is_given).for_each(|(field, _)| refuse(path.key(field)));
    let properties = source.advanced.iter().flat_map(|advanced| advanced.source.keys());
    let (tuning, shaping): (Vec<_>, Vec<_>) = properties.partition(|property| only_tunes_debezium(property));
    let advanced = path.key("advanced").key("source");
    shaping.into_iter().for_each(|property| refuse(advanced.key(property)));
    for property in tuning {
        problems.note(&advanced.key(property), "this setting only tunes Debezium, and has no effect here");
    }
    if source.streams.as_deref() == Some("") {
        problems.error(&path.key("streams"), "the glob is empty");
    }
}

fn check_connection(connection: &RedisConnection, path: &FieldPath, problems: &mut Problems) {
    check_address((&connection.host, &connection.url), RedisUrl::parse, path, problems);
    if connection.password.is_some() && connection.password_file.is_some() {
        problems.error(&path.key("password_file"), "give either password or password_file");
    }
    NumberSetting::PORT.check(connection.port.as_ref(), path, problems);
    NumberSetting::DATABASE.check(connection.db.as_ref(), path, problems);
    for (index, given) in connection.more_hosts.iter().enumerate() {
        if !secrets::has_reference(given) && RedisConnection::split_port(given).is_none() {
            problems.error(&path.key("more_hosts").index(index), "expected host:port");
        }
    }
    if connection.sentinel_user.is_some() || connection.sentinel_password.is_some() {
        problems.require(connection.sentinel_master.as_ref(), &path.key("sentinel_master"), "to log in to a Sentinel");
    }
    match (&connection.cert, &connection.key) {
        _ if connection.url.is_some() => {}
        (Some(_), key) => _ = problems.require(key.as_ref(), &path.key("key"), "with cert"),
        (cert, Some(_)) => _ = problems.require(cert.as_ref(), &path.key("cert"), "with key"),
        (_, key) if connection.key_password.is_some() => {
            problems.require(key.as_ref(), &path.key("key"), "with key_password");
        }
        (None, None) => {}
    }
    let has_certificates = connection.cacert.is_some() || connection.cert.is_some();
    match connection
        .tls
        .as_ref()
        .map(Switch::text)
        .filter(|text| !secrets::has_reference(text))
        .map(|text| Switch::parse(&text))
    {
        Some(None) => _ = problems.error(&path.key("tls"), "expected true or false, found text"),
        Some(Some(false)) if has_certificates => {
            _ = problems.error(&path.key("tls"), "certificates are given, and TLS is turned off")
        }
        _ => {}
    }
}

fn check_state(spec: &PipelineSpec, problems: &mut Problems) {
    let path = FieldPath::of("state");
    if spec.targets.is_empty() {
        return;
    }
    let why = format!("when no target is named {DEFAULT_TARGET}");
    problems.require(spec.state.as_ref().or(spec.targets.get(DEFAULT_TARGET)), &path, &why);
    let Some(state) = spec.state_connection().filter(|_| spec.has_external_source()) else { return };
    if spec
        .targets
        .values()
        .filter_map(|target| target.connection.as_ref())
        .any(|other| other.host_and_port() == state.host_and_port())
    {
        let message = "change events wait on a server that is also a target, so flushing that cache loses them";
        problems.warning(&path, message).help("give `state` a Redis of its own, with persistence");
    }
}
