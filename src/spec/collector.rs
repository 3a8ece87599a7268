//! What a source that Debezium Server reads must satisfy.

use super::properties::check_connection;
use super::{DatabaseType, FieldPath, NumberSetting, Problems, Snapshots, Source, SourceConnection, secrets};

/// Properties that the collector's guarantees rest on. A name that ends in a dot stands for all that start with it.
const RESERVED: &[(&str, &[&str])] = &[
    (
        "set it under `connection`",
        &[
            "connector.class",
            "database.hostname",
            "database.port",
            "database.user",
            "database.password",
            "mongodb.connection.string",
            "mongodb.user",
            "mongodb.password",
        ],
    ),
    (
        "offsets and the schema history are kept in `state`",
        &[
            "offset.storage",
            "offset.storage.",
            "offset.commit.policy",
            "schema.history.internal",
            "schema.history.internal.redis.",
            "slot.drop.on.stop",
            "lsn.flush.mode",
            "flush.lsn.source",
            "offset.mismatch.strategy",
            "log.position.check.enable",
        ],
    ),
    (
        "the processor must find each table's events, in their order and in Debezium's envelope",
        &[
            "topic.naming.strategy",
            "topic.heartbeat.prefix",
            "transforms",
            "transforms.",
            "predicates",
            "predicates.",
            "key.converter",
            "key.converter.",
            "value.converter",
            "value.converter.",
            "record.processing.order",
            "sourceinfo.struct.maker",
            "tasks.max",
            "skip.messages.without.change",
        ],
    ),
    (
        "the processor decides when tables are read, and removes the keys of rows that a snapshot lacks",
        &[
            "snapshot.include.collection.list",
            "snapshot.mode.",
            "snapshot.query.mode",
            "notification.",
            "signal.",
            "include.schema.changes",
        ],
    ),
];

/// Properties that may have only one of these values.
const LIMITED: &[(&str, &[&str])] = &[
    ("event.processing.failure.handling.mode", &["fail"]),
    ("event.converting.failure.handling.mode", &["fail"]),
    ("event.deserialization.failure.handling.mode", &["fail"]),
    ("inconsistent.schema.handling.mode", &["fail"]),
    ("capture.mode", &["change_streams_update_full", "change_streams_update_full_with_pre_image"]),
    ("filters.match.mode", &["regex"]),
    ("cursor.oversize.handling.mode", &["fail", "split"]),
    ("publication.autocreate.mode", &["filtered", "all_tables", "disabled"]),
];

/// The collector has its own values for these, as RDI has.
const IGNORED: &[&str] = &[
    "topic.delimiter",
    "unavailable.value.placeholder",
    "offset.storage.redis.key",
    "schema.history.internal.redis.key",
    "heartbeat.interval.ms",
    "offset.flush.interval.ms",
    "errors.max.retries",
];

pub fn is_ignored_by_collector(property: &str) -> bool {
    IGNORED.contains(&property)
}

pub fn check_collected(source: &Source, kind: DatabaseType, path: &FieldPath, problems: &mut Problems) {
    let connection = source.connection.clone().unwrap_or_default();
    match connection.family() {
        Some(family) => check_connection(&connection, family, &path.key("connection"), problems),
        None => check_other_connection(source, &connection, kind, &path.key("connection"), problems),
    }
    check_tables(source, kind, path, problems);
    let unused = [
        ("streams", source.streams.is_some()),
        ("unmatched", source.unmatched.is_some() && source.has_managed_collector()),
        ("backfill_rows_per_second", source.backfill_rows_per_second.is_some()),
    ];
    for (field, _) in unused.into_iter().filter(|(_, is_given)| *is_given) {
        problems.note(&path.key(field), "this has no effect on a source with a collector");
    }
    for (name, value) in source.advanced.iter().flat_map(|advanced| &advanced.source) {
        let (path, text) = (path.key("advanced").key("source").key(name), source.property(name).unwrap_or_default());
        let covers = |given: &&str| given == name || given.ends_with('.') && name.starts_with(given);
        if value.is_object() || value.is_array() {
            problems.error(&path, "expected text").help("write a property's whole name, with its dots");
        } else if is_ignored_by_collector(name) {
            problems.note(&path, "the collector has its own value for this");
        } else if let Some((why, _)) = RESERVED.iter().find(|(_, names)| names.iter().any(covers)) {
            problems.error(&path, format!("this property cannot be set; {why}"));
        } else if let Some((_, allowed)) =
            LIMITED.iter().find(|(limited, allowed)| limited == name && !allowed.contains(&&*text.to_lowercase()))
        {
            problems.error(&path, format!("{text:?} could lose changes")).choose_from(&text, allowed);
        } else if name == "snapshot.mode" && Snapshots::named(&text).is_none() {
            problems
                .error(&path, format!("{text:?} is not supported"))
                .choose_from(&text, &Snapshots::MODES.map(|(name, _)| name));
        } else if kind.family().is_some() && ["database.dbname", "database.url"].contains(&name.as_str()) {
            problems.error(&path, "this property cannot be set; set it under `connection`");
        } else if name.ends_with("clude.list") && secrets::has_reference(&text) {
            problems.error(&path, "a list cannot hold a reference");
        } else if name.ends_with("clude.list") && fancy_regex::Regex::new(&super::any_of_list(&text)).is_err() {
            problems.error(&path, "expected regular expressions, with commas between them");
        } else if ["database.sslrootcert", "database.sslcert", "database.sslkey"].contains(&name.as_str())
            && kind != DatabaseType::PostgreSQL
        {
            problems
                .error(&path, "this connector takes a Java key store instead")
                .help("docs/collector.md shows how to give it one");
        }
    }
}

fn check_other_connection(
    source: &Source,
    connection: &SourceConnection,
    kind: DatabaseType,
    path: &FieldPath,
    problems: &mut Problems,
) {
    let why = format!("for {}", kind.title());
    if kind == DatabaseType::MongoDB {
        let given = connection.connection_string.as_ref().or(connection.url.as_ref());
        let is_wrong = |text: &&String| {
            !text.starts_with("mongodb://")
                && !text.starts_with("mongodb+srv://")
                && (text.contains("://") || !secrets::has_reference(text))
        };
        if problems.require(given, &path.key("connection_string"), &why).filter(is_wrong).is_some() {
            problems.error(&path.key("connection_string"), "it must start with mongodb:// or mongodb+srv://");
        }
        return;
    }
    if connection.url.is_some() {
        problems.error(&path.key("url"), format!("{} takes host and port", kind.title()));
    }
    // Oracle RAC is given as a JDBC URL.
    if source.property("database.url").is_none() {
        problems.require(connection.host.as_ref(), &path.key("host"), &why);
    }
    if let Some(Err(why)) = connection.host.as_deref().map(super::plain_host) {
        problems.error(&path.key("host"), why);
    }
    NumberSetting::PORT.check(connection.port.as_ref(), path, problems);
    problems.require(connection.user.as_ref(), &path.key("user"), &why);
    let property = if kind == DatabaseType::Oracle { "database.dbname" } else { "database.names" };
    let listed = source.databases.first().cloned().filter(|_| kind == DatabaseType::SQLServer);
    problems.require(connection.database.clone().or(source.property(property)).or(listed), &path.key("database"), &why);
}

fn check_tables(source: &Source, kind: DatabaseType, path: &FieldPath, problems: &mut Problems) {
    for (name, table) in &source.tables {
        let path = path.key("tables").key(name);
        let for_rows = [
            ("columns", table.columns.is_some()),
            ("keys", table.keys.is_some()),
            ("snapshot_sql", table.snapshot_sql.is_some()),
        ];
        for (field, _) in for_rows.into_iter().filter(|(_, is_given)| *is_given && kind == DatabaseType::MongoDB) {
            problems
                .error(&path.key(field), "MongoDB's connector has no such setting")
                .help("use exclude_columns, or a job's mapping, key or filter");
        }
        if kind == DatabaseType::MongoDB && table.exclude_columns.is_some() && name.matches('.').count() > 1 {
            let problem = problems
                .error(&path.key("exclude_columns"), "Debezium cannot do this for a collection with a dot in its name");
            problem.help("have the job remove the fields");
        }
        if table.snapshot_sql.is_some() && name.contains([',', '"', ']']) {
            problems.error(
                &path.key("snapshot_sql"),
                "Debezium cannot do this for a table with a comma, a quote or a bracket in its name",
            );
        }
        let needs_exact_name =
            table.snapshot_sql.is_some() || kind == DatabaseType::MongoDB && table.exclude_columns.is_some();
        if needs_exact_name && !name.contains('.') {
            problems
                .error(&path, "Debezium needs this table's whole name for its settings")
                .help("write it as schema.table, or database.collection");
        }
    }
    if kind == DatabaseType::Oracle && !source.databases.is_empty() {
        problems
            .error(&path.key("databases"), "an Oracle source reads one database")
            .help("name a pluggable one in database.pdb.name");
    }
}
