//! From a source to the settings of its connector, with every `${NAME}` filled in.

use std::path::Path;

use serde_json::json;

use super::patterns::{self, Patterns, any_of, escape};
use super::properties::Properties;
use crate::error::{PipelineError, bad_setting};
use crate::secrets::Secrets;
use crate::source::database::{Login, TlsMode};
use crate::source::postgres::Names;
use crate::spec::{
    DatabaseType, Declared, NumberSetting, PipelineSpec, Source, any_of_list, is_ignored_by_collector, short_hash,
};
use crate::state::keys::Keys;

/// Events name these types, so that the processor knows which strings are decimals, and which of SQL Server's
/// columns are large objects.
const DECIMAL_TYPES: &str = "numeric|decimal|fixed|number|float|(small)?money";
const LARGE_TYPES: &str = "|n?text|image|xml|n?varchar|varbinary";

/// What makes events complete and exact. A source's own properties are laid over these.
const DEFAULTS: [(&str, &str); 7] = [
    ("decimal.handling.mode", "string"),
    ("interval.handling.mode", "string"),
    ("skipped.operations", "none"),
    ("tombstones.on.delete", "false"),
    ("event.converting.failure.handling.mode", "fail"),
    ("max.queue.size.in.bytes", "67108864"),
    ("poll.interval.ms", "50"),
];

/// Holds secrets, so it cannot be printed.
#[derive(Clone, PartialEq)]
pub struct Settings {
    pub kind: DatabaseType,
    /// All but the list of tables, the snapshot mode and the sink.
    properties: Properties,
    /// Each with the property that names its path.
    files: Vec<(&'static str, Vec<u8>)>,
    /// See [`Patterns::limits_of`].
    pub limits: String,
    /// Matches the tables whose snapshots leave out rows.
    pub partly_read: String,
    /// Changes with the log that offsets are offsets in.
    pub origin: String,
    /// How many offsets and snapshots the connector has, which is one for each database of SQL Server's.
    pub partitions: usize,
    /// The values that no message may show.
    pub secrets: Vec<String>,
    pub java_options: String,
}

/// What one run of the connector captures.
#[derive(Clone, Default, PartialEq)]
pub struct Selection {
    /// A pattern.
    pub tables: String,
    /// Each as `schema.table.column`.
    pub hidden_columns: Vec<String>,
}

impl Settings {
    pub fn resolve(
        pipeline: &Declared<PipelineSpec>,
        name: &str,
        secrets: &Secrets,
    ) -> Result<Settings, PipelineError> {
        let source = pipeline.spec.sources.get(name).cloned().unwrap_or_default();
        let kind = source.kind().ok_or_else(|| bad_setting(format!("the source {name} has no type of database")))?;
        let mut builder =
            Builder { pipeline, name, source: &source, secrets, properties: Properties::default(), files: Vec::new() };
        builder.add_basics(kind);
        let databases = builder.add_connection(kind)?;
        builder.add_dependent_defaults();
        builder.add_given(kind)?;
        builder.add_tables(kind);
        let Builder { properties, files, .. } = builder;
        let given = |name| properties.of_source(name);
        let address = [
            "database.hostname",
            "database.port",
            "database.dbname",
            "database.pdb.name",
            "database.names",
            "database.url",
            "slot.name",
            "topic.prefix",
            "capture.scope",
            "capture.target",
        ];
        let cluster = given("mongodb.connection.string").map(crate::spec::without_login);
        let overrides = [given("snapshot.select.statement.overrides"), given("snapshot.collection.filter.overrides")];
        let overridden = overrides.into_iter().flatten().flat_map(|list| list.split(','));
        let mut hidden =
            Vec::from_iter(["database.password", "mongodb.password"].into_iter().filter_map(given).map(str::to_owned));
        for reference in crate::spec::secrets::names_in_pipeline(&pipeline.body["sources"][name]) {
            hidden.extend(secrets.fill(&format!("${{{reference}}}")).ok());
        }
        Ok(Settings {
            kind,
            limits: Patterns(kind).limits_of(&source, &databases),
            partly_read: any_of(
                overridden.map(|table| Patterns(kind).of_name(&table.trim().replace(['"', '`', '[', ']'], ""))),
            ),
            origin: short_hash(json!([kind.title(), address.map(given), cluster]).to_string()),
            partitions: given("database.names").map_or(1, |names| names.split(',').count()),
            secrets: hidden.into_iter().filter(|value| !value.is_empty()).collect(),
            java_options: source.advanced.and_then(|advanced| advanced.java_options).unwrap_or_default(),
            properties,
            files,
        })
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.of_source(name)
    }

    /// Writes the certificates to `folder`, and returns the properties for one run.
    pub fn for_tables(&self, selection: &Selection, snapshot_mode: &str, folder: &Path) -> std::io::Result<Properties> {
        let (mut properties, [_, (list, _)]) = (self.properties.clone(), Patterns(self.kind).lists());
        properties
            .source(&format!("{list}.include.list"), patterns::as_list(&selection.tables))
            .source("snapshot.mode", snapshot_mode);
        properties.extend("column.exclude.list", ",", selection.hidden_columns.iter().map(|column| escape(column)));
        for (property, content) in &self.files {
            let path = folder.join(property.trim_start_matches("database."));
            std::fs::write(&path, content)?;
            properties.source(property, path.display());
        }
        Ok(properties)
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }
}

struct Builder<'b> {
    pipeline: &'b Declared<PipelineSpec>,
    name: &'b str,
    source: &'b Source,
    secrets: &'b Secrets,
    properties: Properties,
    files: Vec<(&'static str, Vec<u8>)>,
}

impl Builder<'_> {
    fn add_basics(&mut self, kind: DatabaseType) {
        let (keys, server, properties) =
            (Keys::of(self.pipeline), self.source.server_name(self.name), &mut self.properties);
        let class = match kind {
            DatabaseType::PostgreSQL => "postgresql.Postgres",
            DatabaseType::MySQL => "mysql.MySql",
            DatabaseType::MariaDB => "mariadb.MariaDb",
            DatabaseType::SQLServer => "sqlserver.SqlServer",
            DatabaseType::MongoDB => "mongodb.MongoDb",
            _ => "oracle.Oracle",
        };
        DEFAULTS.iter().for_each(|(name, value)| _ = properties.source(name, value));
        properties
            .source("connector.class", format!("io.debezium.connector.{class}Connector"))
            .source("topic.prefix", &server)
            .source("heartbeat.interval.ms", 1000)
            .source("offset.flush.interval.ms", 0)
            .source("offset.storage", "io.debezium.storage.redis.offset.RedisOffsetBackingStore")
            .source("offset.storage.redis.key", keys.offsets(self.name))
            .source("schema.history.internal", "io.debezium.storage.redis.history.RedisSchemaHistory")
            .source("schema.history.internal.redis.key", keys.schema_history(self.name))
            .set("debezium.format.schemas.enable", true)
            .set("debezium.format.value.replace.null.with.default", false)
            .set("debezium.format.key.replace.null.with.default", false)
            .set("debezium.transforms", "streams")
            .set("debezium.transforms.streams.type", "org.apache.kafka.connect.transforms.RegexRouter")
            .set("debezium.transforms.streams.regex", format!(r"{}\.(.+)", escape(&server)))
            .set("debezium.transforms.streams.replacement", format!("{}$1", self.pipeline.collected_prefix(self.name)))
            .set("debezium.sink.type", "redis")
            .sink("message.format", "extended")
            // With the default, one large row can make the sink wait for ever.
            .sink("buffer.fill.rate", 0);
    }

    /// Returns the databases to capture.
    fn add_connection(&mut self, kind: DatabaseType) -> Result<Vec<String>, PipelineError> {
        let (connection, secrets) = (self.source.connection.clone().unwrap_or_default(), self.secrets);
        if connection.family().is_some() {
            return self.add_login(kind);
        }
        let named = secrets.text(&connection.database)?.unwrap_or_default();
        let mut databases =
            Vec::from_iter(named.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned));
        databases
            .extend(self.source.databases.iter().filter(|name| !databases.contains(name)).cloned().collect::<Vec<_>>());
        let prefix = if kind == DatabaseType::MongoDB { "mongodb" } else { "database" };
        let login = [
            ("user", secrets.text(&connection.user)?),
            ("password", secrets.password(&connection.password, &connection.password_file)?),
        ];
        for (name, value) in login.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            self.properties.source(&format!("{prefix}.{name}"), value);
        }
        if kind == DatabaseType::MongoDB {
            let url = secrets.fill_url(
                connection.connection_string.as_ref().or(connection.url.as_ref()).map_or("", String::as_str),
            )?;
            // The connector would otherwise look for a separate `user` in `admin`.
            let auth_source =
                url.split(['?', '&']).find_map(|option| option.strip_prefix("authSource=")).map(str::to_owned);
            auth_source.into_iter().for_each(|name| _ = self.properties.source("mongodb.authsource", name));
            self.properties
                .source("mongodb.connection.string", url)
                .source("capture.mode", "change_streams_update_full");
            return Ok(databases);
        }
        let port =
            if kind == DatabaseType::Oracle { NumberSetting::ORACLE_PORT } else { NumberSetting::SQL_SERVER_PORT };
        secrets
            .text(&connection.host)?
            .into_iter()
            .for_each(|host| _ = self.properties.source("database.hostname", host));
        self.properties.source("database.port", secrets.number(&port, connection.port.as_ref())?);
        match kind {
            DatabaseType::Oracle => {
                // Without it, large objects are missing from every event. The hybrid strategy cannot read them.
                let reads_lobs =
                    self.source.property("log.mining.strategy").is_none_or(|name| !name.eq_ignore_ascii_case("hybrid"));
                // By default, a transaction that is open at the first offset loses the changes that it has made so far.
                self.properties
                    .source("internal.log.mining.transaction.snapshot.boundary.mode", "transaction_view_only");
                self.properties.source("database.dbname", named).source("lob.enabled", reads_lobs)
            }
            _ => self.properties.source("database.names", databases.join(",")),
        };
        Ok(databases)
    }

    fn add_login(&mut self, kind: DatabaseType) -> Result<Vec<String>, PipelineError> {
        let mut capture = self.pipeline.capture_of(self.name).ok_or_else(|| bad_setting("there is no such source"))?;
        // MySQL's own property is passed on as it is, and its roots are in a key store.
        capture.tls.mode.take_if(|_| kind != DatabaseType::PostgreSQL);
        let login = Login::resolve(&capture, self.secrets)?;
        let properties = self.properties.source("database.hostname", &login.host).source("database.port", login.port);
        properties.source("database.user", &login.user).source("database.password", &login.password);
        let [postgres, mysql, mariadb] = match login.mode {
            TlsMode::Disable => ["disable", "disabled", "disable"],
            TlsMode::Allow => ["allow", "preferred", "disable"],
            TlsMode::Prefer => ["prefer", "preferred", "disable"],
            TlsMode::Require => ["require", "required", "trust"],
            TlsMode::VerifyCa => ["verify-ca", "verify_ca", "verify-ca"],
            TlsMode::VerifyFull => ["verify-full", "verify_identity", "verify-full"],
        };
        let identity = login.identity().map_err(|error| login.unusable(error))?;
        if kind != DatabaseType::PostgreSQL {
            if login.roots.is_some() || identity.is_some() {
                return Err(login.unusable("this connector takes a Java key store, and no certificates in a URL"));
            }
            let id = xxhash_rust::xxh3::xxh3_64(self.pipeline.collected_prefix(self.name).as_bytes()) as u32 >> 2;
            properties.source("database.ssl.mode", if kind == DatabaseType::MySQL { mysql } else { mariadb });
            properties.source("database.server.id", id | 1 << 30);
            let own = Some(login.database).filter(|name| capture.follows_login && !name.is_empty());
            return Ok(self.source.databases.iter().cloned().chain(own).collect());
        }
        let Names { slot, publication } = Names::resolve(&capture, self.secrets)?;
        let is_managed = capture.publishing != crate::spec::Publishing::Disabled;
        properties
            .source("database.dbname", &login.database)
            .source("database.sslmode", postgres)
            .source("plugin.name", "pgoutput")
            .source("slot.name", slot)
            .source("publication.name", publication)
            .source("publication.autocreate.mode", if is_managed { "filtered" } else { "disabled" })
            .source("include.unknown.datatypes", true)
            // The slot moves on only with a transaction that it is sent. Without one, the server would keep all its WAL.
            .source("heartbeat.action.query", "SELECT pg_logical_emit_message(true, 'rdi', '')")
            .source("message.prefix.exclude.list", ".*");
        let system = || crate::tls::pem(&crate::tls::system_roots());
        let given =
            login.roots.as_deref().map(crate::tls::certificates).transpose().map_err(|error| login.unusable(error))?;
        let roots =
            given.map(|roots| crate::tls::pem(&roots)).or_else(|| (login.mode == TlsMode::VerifyFull).then(system));
        self.files.extend(roots.map(|roots| ("database.sslrootcert", roots)));
        if let Some((chain, key)) = identity {
            let key = crate::tls::as_pkcs8(&key).map_err(|error| login.unusable(error))?;
            self.files.extend([("database.sslcert", crate::tls::pem(&chain)), ("database.sslkey", key)]);
        }
        Ok(Vec::new())
    }

    /// These depend on what the source asks for.
    fn add_dependent_defaults(&mut self) {
        // Debezium applies only one rule to a column, and would prefer this one to a hash.
        let has_hashes = self.source.properties().any(|(name, _)| name.starts_with("column.mask.hash."));
        let texts = if self.source.kind() == Some(DatabaseType::SQLServer) && !has_hashes { LARGE_TYPES } else { "" };
        self.properties.source("datatype.propagate.source.type", format!(r"(?i).*\.({DECIMAL_TYPES}{texts})\b[^.]*"));
        if self.source.property("money.fraction.digits").is_some() {
            self.properties.source("decimal.handling.mode", "precise");
        }
    }

    fn add_given(&mut self, kind: DatabaseType) -> Result<(), PipelineError> {
        let is_table_list = |name: &str| {
            Patterns(kind)
                .lists()
                .iter()
                .any(|(list, _)| name.strip_prefix(list).is_some_and(|rest| rest.ends_with("clude.list")))
        };
        let is_in_login = |name: &str| {
            kind == DatabaseType::PostgreSQL
                && (name.starts_with("database.ssl") || name == "publication.autocreate.mode")
        };
        for (name, value) in self.source.properties() {
            match name {
                // Debezium takes only one of the two lists.
                "column.include.list" => self.properties.extend(
                    "column.exclude.list",
                    ",",
                    [format!("(?!({})$).*", any_of_list(&value).replace(',', r"\,"))],
                ),
                "column.exclude.list" => self.properties.extend(name, ",", [value]),
                _ if is_ignored_by_collector(name) || is_table_list(name) || is_in_login(name) => {}
                _ => _ = self.properties.source(name, self.secrets.fill(&value)?),
            }
        }
        Ok(())
    }

    fn add_tables(&mut self, kind: DatabaseType) {
        for (name, table) in &self.source.tables {
            let pattern = Patterns(kind).of_name(name);
            let listed = |names: &Option<Vec<String>>| names.clone().filter(|names| !names.is_empty());
            let escaped = |names: Vec<String>| names.iter().map(|name| escape(name)).collect::<Vec<_>>();
            if kind == DatabaseType::MongoDB {
                let fields = table.exclude_columns.iter().flatten().map(|field| format!("{name}.{field}"));
                self.properties.extend("field.exclude.list", ",", fields);
                continue;
            }
            let others = listed(&table.columns).map(|names| format!(r"{pattern}\.(?!{}$).*", any_of(escaped(names))));
            let excluded =
                listed(&table.exclude_columns).map(|names| format!(r"{pattern}\.{}", any_of(escaped(names))));
            self.properties.extend("column.exclude.list", ",", others.into_iter().chain(excluded));
            let keys = listed(&table.keys).map(|names| format!("{pattern}:{}", escaped(names).join(",")));
            self.properties.extend("message.key.columns", ";", keys);
            if let Some(sql) = &table.snapshot_sql {
                let quoted = |part: &str| match kind {
                    _ if part.chars().all(|letter| letter.is_alphanumeric() || "_#$".contains(letter)) => {
                        part.to_owned()
                    }
                    DatabaseType::SQLServer => format!("[{part}]"),
                    _ => format!("\"{part}\""),
                };
                let name = Vec::from_iter(name.split('.').map(quoted)).join(".");
                self.properties.extend("snapshot.select.statement.overrides", ",", [name.clone()]);
                self.properties.source(&format!("snapshot.select.statement.overrides.{name}"), sql);
            }
        }
    }
}
