//! A pipeline's sources, with every field of RDI's `config.yaml`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Family, Json, JsonMap, Logging, NoEffect, Setting};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Source {
    /// `cdc` (default): the processor reads the database under `connection`. `external`: Debezium Server, or another program, appends change events to Redis streams in `state`.
    pub r#type: Option<SourceType>,
    /// For a `cdc` source. `debezium`: the processor runs Debezium Server for it, which is the default for Oracle, SQL Server and MongoDB. `external`: you run that yourself, with the output of `rdi collector-config`.
    pub collector: Option<Collector>,
    /// A title for people to read.
    pub name: Option<String>,
    /// False leaves the source unread. Default true.
    pub active: Option<bool>,
    /// A glob for the streams to read. Default `data:{rdi}:*`, or `data:{rdi}:<source>.*` with several sources.
    pub streams: Option<String>,
    /// What happens at an entry that no job selects: `park` (default) leaves its stream alone, `discard` drops the entry.
    pub unmatched: Option<Unmatched>,
    /// Says that deletes carry the whole old row, as under PostgreSQL's REPLICA IDENTITY FULL. Default false.
    pub full_rows: Option<bool>,
    /// The database. An external source has none.
    pub connection: Option<SourceConnection>,
    /// The schemas to capture. For an external source, set this in Debezium.
    #[serde(default)]
    pub schemas: Vec<String>,
    /// The databases to capture. For an external source, set this in Debezium.
    #[serde(default)]
    pub databases: Vec<String>,
    /// The tables to capture, by name. For an external source, set this in Debezium.
    #[serde(default)]
    pub tables: BTreeMap<String, SourceTable>,
    /// For a `cdc` source: the most rows that backfills read in a second. By default there is no limit.
    #[schemars(range(min = 1))]
    pub backfill_rows_per_second: Option<u32>,
    /// Settings for RDI's collector.
    pub advanced: Option<SourceAdvanced>,
    pub logging: Option<NoEffect<Logging>>,
}

impl Source {
    /// `None` unless it is a `cdc` source.
    pub fn kind(&self) -> Option<DatabaseType> {
        self.connection.as_ref()?.kind().filter(|_| self.r#type.is_none_or(|kind| kind == SourceType::Cdc))
    }

    /// `None` unless the processor reads the database itself.
    pub fn family(&self) -> Option<Family> {
        self.kind().filter(|_| self.collector.is_none())?.family()
    }

    /// `None` unless Debezium Server reads the database, with settings that are made from this source.
    pub fn collected_by(&self) -> Option<Collector> {
        match self.kind()? {
            DatabaseType::Spanner | DatabaseType::Snowflake => None,
            kind => self.collector.or(kind.family().is_none().then_some(Collector::Debezium)),
        }
    }

    pub fn has_managed_collector(&self) -> bool {
        self.collected_by() == Some(Collector::Debezium)
    }

    /// Whether its changes arrive in streams.
    pub fn has_streams(&self) -> bool {
        self.r#type == Some(SourceType::External) || self.collected_by().is_some()
    }

    /// Whether the processor makes a replication slot for it.
    pub fn has_slot(&self) -> bool {
        self.kind() == Some(DatabaseType::PostgreSQL) && self.collector != Some(Collector::External)
    }

    /// What a job's `server_name` is held against. `name` is the source's own.
    pub fn server_name(&self, name: &str) -> String {
        self.property("topic.prefix").filter(|prefix| !prefix.is_empty()).unwrap_or_else(|| name.to_owned())
    }

    /// One of `advanced.source`, as text.
    pub fn property(&self, name: &str) -> Option<String> {
        match self.advanced.as_ref()?.source.get(name)? {
            Json::Null => None,
            Json::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }

    pub fn properties(&self) -> impl Iterator<Item = (&str, String)> {
        let names = self.advanced.iter().flat_map(|advanced| advanced.source.keys());
        names.filter_map(|name| Some((name.as_str(), self.property(name)?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Collector {
    Debezium,
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceType {
    Cdc,
    External,
    Flink,
    Riotx,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unmatched {
    Park,
    Discard,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct SourceConnection {
    /// The kind of database. By default, the one that `url` starts with.
    pub r#type: Option<DatabaseType>,
    /// The address, the login and TLS options as a `postgresql://` or `mysql://` URL. Other settings override it.
    pub url: Option<String>,
    /// The server's name or address.
    pub host: Option<String>,
    /// The server's port.
    pub port: Option<Setting>,
    /// The database's name.
    pub database: Option<String>,
    /// The user to log in as.
    pub user: Option<String>,
    /// In a resource, only `${NAME}`.
    pub password: Option<String>,
    /// A file with the password, which is read again when it changes.
    pub password_file: Option<String>,
    /// For MongoDB: the URI.
    pub connection_string: Option<String>,
    /// For Spanner: the project.
    pub project_id: Option<String>,
    /// For Spanner: the instance.
    pub instance_id: Option<String>,
    /// For Spanner: the database.
    pub database_id: Option<String>,
    /// For Spanner: the emulator's address.
    pub emulator_host: Option<String>,
    /// For Spanner: whether to log in with a credentials file.
    pub use_credentials_file: Option<bool>,
    /// For Spanner: the change streams.
    pub change_streams: Option<JsonMap>,
    /// For Snowflake: the warehouse.
    pub warehouse: Option<String>,
    /// For Snowflake: the role.
    pub role: Option<String>,
    /// For Snowflake: the database of the streams.
    #[serde(rename = "cdcDatabase")]
    pub cdc_database: Option<String>,
    /// For Snowflake: the schema of the streams.
    #[serde(rename = "cdcSchema")]
    pub cdc_schema: Option<String>,
}

impl SourceConnection {
    pub fn kind(&self) -> Option<DatabaseType> {
        self.r#type.or_else(|| {
            match self
                .url
                .as_ref()
                .or(self.connection_string.as_ref())?
                .trim()
                .trim_start_matches("jdbc:")
                .split_once("://")?
                .0
            {
                "postgresql" | "postgres" => Some(DatabaseType::PostgreSQL),
                "mysql" => Some(DatabaseType::MySQL),
                "mariadb" => Some(DatabaseType::MariaDB),
                "mongodb" | "mongodb+srv" => Some(DatabaseType::MongoDB),
                _ => None,
            }
        })
    }

    pub fn family(&self) -> Option<Family> {
        self.kind()?.family()
    }

    /// For messages, with its references not filled in.
    pub fn shown_host(&self) -> String {
        self.host.as_deref().or(self.url.as_deref().map(super::url::without_login)).unwrap_or_default().to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatabaseType {
    PostgreSQL,
    MySQL,
    MariaDB,
    Oracle,
    SQLServer,
    MongoDB,
    Spanner,
    Snowflake,
}

impl DatabaseType {
    pub(super) fn family(self) -> Option<Family> {
        match self {
            DatabaseType::PostgreSQL => Some(Family::Postgres),
            DatabaseType::MySQL | DatabaseType::MariaDB => Some(Family::MySql),
            _ => None,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            DatabaseType::PostgreSQL => "PostgreSQL",
            DatabaseType::MySQL => "MySQL",
            DatabaseType::MariaDB => "MariaDB",
            DatabaseType::Oracle => "Oracle",
            DatabaseType::SQLServer => "SQL Server",
            DatabaseType::MongoDB => "MongoDB",
            DatabaseType::Spanner => "Spanner",
            DatabaseType::Snowflake => "Snowflake",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct SourceTable {
    /// The only columns to capture.
    pub columns: Option<Vec<String>>,
    /// Columns not to capture.
    pub exclude_columns: Option<Vec<String>>,
    /// The columns that identify a row.
    pub keys: Option<Vec<String>>,
    /// The query for the first load.
    pub snapshot_sql: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct SourceAdvanced {
    /// Debezium's connector properties. For an external source, set them in Debezium.
    #[serde(default)]
    pub source: JsonMap,
    pub sink: Option<NoEffect<JsonMap>>,
    pub quarkus: Option<NoEffect<JsonMap>>,
    pub flink: Option<NoEffect<JsonMap>>,
    pub resources: Option<NoEffect<JsonMap>>,
    pub riotx: Option<NoEffect<JsonMap>>,
    /// For a collector: options of its Java process, such as `-Xmx2g`.
    pub java_options: Option<String>,
}
