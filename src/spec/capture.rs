//! What a database source is to capture, from RDI's fields and Debezium's properties.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::secrets::has_reference;
use super::{
    DatabaseUrl, FieldPath, Json, JsonMap, NumberSetting, Problems, Source, SourceConnection, SourceTable,
    check_address,
};
use crate::record::same_but_for_case;

#[derive(Clone, Debug)]
pub struct Capture {
    /// The pipeline's identity.
    pub pipeline: String,
    pub source: String,
    pub family: Family,
    pub connection: SourceConnection,
    /// What a job's `server_name` is held against.
    pub server_name: String,
    pub slot: Option<String>,
    pub publication: Option<String>,
    pub publishing: Publishing,
    /// As which replica a binlog is asked for.
    pub server_id: Option<u32>,
    pub snapshots: Snapshots,
    pub value_format: ValueFormat,
    pub tls: Tls,
    pub pace: Pace,
    /// For MySQL, databases.
    pub schemas: Vec<String>,
    /// For MySQL: the one database is the connection's, whose name may be known only once `${NAME}` is filled in.
    pub follows_login: bool,
    pub tables: BTreeMap<String, SourceTable>,
    schema_list: NameList,
    table_list: NameList,
    column_list: NameList,
}

/// How fast tables may be read.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub rows_per_second: Option<u32>,
}

impl Pace {
    /// A quarter of a second's rows, so that the load is even.
    pub fn max_chunk_rows(self) -> usize {
        self.rows_per_second.map_or(usize::MAX, |rate| (rate as usize).div_ceil(4))
    }

    pub fn pause_after(self, rows: usize) -> Duration {
        self.rows_per_second.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rows as f64 / f64::from(rate)))
    }
}

/// MariaDB is read as MySQL is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Postgres,
    MySql,
}

impl Family {
    pub fn port(self) -> NumberSetting {
        if self == Family::Postgres { NumberSetting::POSTGRES_PORT } else { NumberSetting::MYSQL_PORT }
    }

    pub fn schemes(self) -> &'static [&'static str] {
        if self == Family::Postgres { &["postgresql", "postgres"] } else { &["mysql", "mariadb"] }
    }

    /// The property, and its values.
    pub fn tls_modes(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Family::Postgres => {
                ("database.sslmode", &["prefer", "disable", "allow", "require", "verify-ca", "verify-full"])
            }
            // The last three are those of Debezium's connector for MariaDB.
            Family::MySql => (
                "database.ssl.mode",
                &[
                    "preferred",
                    "disabled",
                    "required",
                    "verify_ca",
                    "verify_identity",
                    "disable",
                    "verify-ca",
                    "verify-full",
                ],
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Publishing {
    /// The publication is made, and tables are added to it.
    Managed,
    CreateEmpty,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Snapshots {
    WhenNeeded,
    AtEachStart,
    OnRequest,
    /// Tables are loaded, and the log is not read.
    Only,
}

/// How values are encoded where Debezium offers a choice.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct ValueFormat {
    pub decimals_as_floats: bool,
    pub binary: Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Binary {
    Base64,
    Base64Url,
    Hex,
}

/// Each may hold `${NAME}`.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub mode: Option<String>,
    pub root: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    pub key_password: Option<String>,
}

#[derive(Clone, Debug)]
struct NameList {
    include: Option<Regex>,
    exclude: Option<Regex>,
}

impl Capture {
    pub fn read(name: &str, source: &Source, problems: &mut Problems) -> Capture {
        let path = FieldPath::of("sources").key(name);
        let connection = source.connection.clone().unwrap_or_default();
        let family = source.family().unwrap_or(Family::Postgres);
        check_connection(&connection, family, &path.key("connection"), problems);
        let only_database =
            connection.database.as_ref().or(source.databases.first().filter(|_| connection.url.is_some()));
        if family == Family::Postgres && source.databases.iter().any(|database| Some(database) != only_database) {
            problems
                .error(&path.key("databases"), "a PostgreSQL source reads one database")
                .help("add a source for each");
        }
        for (field, is_given) in [
            ("streams", source.streams.is_some()),
            ("unmatched", source.unmatched.is_some()),
            ("full_rows", source.full_rows.is_some()),
        ] {
            if is_given {
                problems.note(&path.key(field), "this is for external sources, and has no effect here");
            }
        }
        let left = source.advanced.as_ref().map(|advanced| advanced.source.clone()).unwrap_or_default();
        let mut properties = Properties { family, left, path: path.key("advanced").key("source"), problems };
        let mut capture = properties.capture(name, source, connection);
        match family {
            Family::Postgres => properties.add_postgres(&mut capture),
            Family::MySql => properties.add_mysql(source, &mut capture),
        }
        properties.refuse_the_rest();
        capture
    }

    pub fn takes_schema(&self, schema: &str) -> bool {
        self.schemas.is_empty() || self.schemas.iter().any(|given| same_but_for_case(given, schema))
    }

    pub fn takes_table(&self, schema: &str, table: &str) -> bool {
        self.takes_schema(schema)
            && (self.tables.is_empty() || self.settings_of(schema, table).is_some())
            && self.schema_list.allows(schema)
            && self.table_list.allows(&format!("{schema}.{table}"))
    }

    /// The entry under `tables`, which is named `schema.table` or `table`.
    pub fn settings_of(&self, schema: &str, table: &str) -> Option<&SourceTable> {
        let names = [&format!("{schema}.{table}"), table];
        let any_case = |name: &str| {
            self.tables.iter().find(|(given, _)| same_but_for_case(given, name)).map(|(_, settings)| settings)
        };
        names.iter().find_map(|name| self.tables.get(*name)).or_else(|| names.into_iter().find_map(any_case))
    }

    pub fn takes_column(&self, schema: &str, table: &str, column: &str) -> bool {
        let listed = self.settings_of(schema, table).and_then(|table| table.columns.as_ref());
        listed.is_none_or(|names| names.is_empty() || lists(names, column))
            && self.column_list.allows(&format!("{schema}.{table}.{column}"))
            && !self.excludes_column(schema, table, column)
    }

    /// Whether the column is kept out by name, and not just left out of a list.
    pub fn excludes_column(&self, schema: &str, table: &str, column: &str) -> bool {
        let excluded = self.settings_of(schema, table).and_then(|table| table.exclude_columns.as_ref());
        excluded.is_some_and(|names| lists(names, column))
            || self
                .column_list
                .exclude
                .as_ref()
                .is_some_and(|list| list.is_match(&format!("{schema}.{table}.{column}")))
    }

    /// The entries under `tables` that name none of these, each a schema and a table.
    pub fn unmatched_tables<'t>(&self, tables: impl Iterator<Item = (&'t str, &'t str)>) -> Vec<&str> {
        let captured = tables.filter(|(schema, table)| !self.tables.is_empty() && self.takes_table(schema, table));
        let names: BTreeSet<_> = captured
            .flat_map(|(schema, table)| [format!("{schema}.{table}").to_lowercase(), table.to_lowercase()])
            .collect();
        self.tables.keys().map(String::as_str).filter(|given| !names.contains(&given.to_lowercase())).collect()
    }
}

fn check_connection(connection: &SourceConnection, family: Family, path: &FieldPath, problems: &mut Problems) {
    let url = check_address((&connection.host, &connection.url), |url| DatabaseUrl::parse(url, family), path, problems);
    if url.is_some() || connection.url.is_none() {
        let (url, why) = (
            url.unwrap_or_default(),
            format!("for {}", connection.kind().map_or("a database", super::DatabaseType::title)),
        );
        if family == Family::Postgres {
            problems.require(connection.database.clone().or(url.database), &path.key("database"), &why);
        }
        problems.require(connection.user.clone().or(url.user), &path.key("user"), &why);
    }
    family.port().check(connection.port.as_ref(), path, problems);
    if connection.password.is_some() && connection.password_file.is_some() {
        problems.error(&path.key("password_file"), "give either password or password_file");
    }
}

pub fn check_slot_name(name: &str) -> Result<(), &'static str> {
    let is_fit =
        (1..=63).contains(&name.len()) && name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'));
    if is_fit { Ok(()) } else { Err("the name may have up to 63 lower-case letters, digits and _") }
}

fn lists(names: &[String], column: &str) -> bool {
    names.iter().any(|name| same_but_for_case(name, column))
}

impl NameList {
    fn allows(&self, name: &str) -> bool {
        self.include.as_ref().is_none_or(|list| list.is_match(name))
            && !self.exclude.as_ref().is_some_and(|list| list.is_match(name))
    }
}

/// Whether a property of Debezium's leaves the data as it is.
pub fn only_tunes_debezium(property: &str) -> bool {
    const ENDINGS: &[&str] = &[".ms", ".size", ".bytes", ".threads", ".retries"];
    const NAMES: &[&str] =
        &["plugin.name", "tombstones.on.delete", "heartbeat.action.query", "lsn.flush.mode", "database.tcpKeepAlive"];
    ENDINGS.iter().any(|ending| property.ends_with(ending)) || NAMES.contains(&property)
}

/// `advanced.source`, from which each property is taken as it is read.
struct Properties<'p> {
    family: Family,
    left: JsonMap,
    path: FieldPath,
    problems: &'p mut Problems,
}

impl Properties<'_> {
    fn capture(&mut self, name: &str, source: &Source, connection: SourceConnection) -> Capture {
        use Binary::*;
        use Snapshots::*;
        let snapshots = [
            ("initial", WhenNeeded),
            ("when_needed", WhenNeeded),
            ("always", AtEachStart),
            ("no_data", OnRequest),
            ("never", OnRequest),
            ("schema_only", OnRequest),
            ("initial_only", Only),
        ];
        let binary = [("bytes", Base64), ("base64", Base64), ("base64-url-safe", Base64Url), ("hex", Hex)];
        let (property, modes) = self.family.tls_modes();
        let mode = self.text(property);
        let is_known =
            |mode: &String| modes.iter().any(|known| known.eq_ignore_ascii_case(mode)) || has_reference(mode);
        if let Some(mode) = mode.as_ref().filter(|mode| !is_known(mode)) {
            self.problems.error(&self.path.key(property), format!("unknown value {mode:?}")).choose_from(mode, modes);
        }
        Capture {
            pipeline: String::new(),
            source: name.to_owned(),
            connection,
            server_name: self.text("topic.prefix").unwrap_or_else(|| name.to_owned()),
            family: self.family,
            slot: None,
            publication: None,
            publishing: Publishing::Disabled,
            server_id: None,
            snapshots: self.choice("snapshot.mode", &snapshots),
            value_format: ValueFormat {
                decimals_as_floats: self
                    .choice("decimal.handling.mode", &[("string", false), ("precise", false), ("double", true)]),
                binary: self.choice("binary.handling.mode", &binary),
            },
            tls: Tls {
                mode,
                root: self.text("database.sslrootcert"),
                cert: self.text("database.sslcert"),
                key: self.text("database.sslkey"),
                key_password: self.text("database.sslpassword"),
            },
            pace: Pace { rows_per_second: source.backfill_rows_per_second },
            schemas: source.schemas.clone(),
            follows_login: false,
            tables: source.tables.clone(),
            schema_list: self.list(if self.family == Family::Postgres { "schema" } else { "database" }),
            table_list: self.list("table"),
            column_list: self.list("column"),
        }
    }

    fn add_postgres(&mut self, capture: &mut Capture) {
        use Publishing::*;
        // `all_tables` would make UPDATE fail on any table that has no key, and gives the same data as `filtered`.
        let publishing =
            [("filtered", Managed), ("all_tables", Managed), ("no_tables", CreateEmpty), ("disabled", Disabled)];
        capture.slot = self.name("slot.name", |name| if has_reference(name) { Ok(()) } else { check_slot_name(name) });
        capture.publication = self.name("publication.name", |name| match name {
            _ if has_reference(name) => Err("the name cannot be a reference"),
            _ if name.len() > 63 || name.contains('\0') => Err("the name may have up to 63 bytes"),
            _ => Ok(()),
        });
        capture.publishing = self.choice("publication.autocreate.mode", &publishing);
    }

    fn add_mysql(&mut self, source: &Source, capture: &mut Capture) {
        let id = self.text(NumberSetting::SERVER_ID.name).map(|text| NumberSetting::SERVER_ID.parse(&text)).transpose();
        capture.server_id = id.unwrap_or_else(|why| {
            self.problems.error(&self.path.key(NumberSetting::SERVER_ID.name), why);
            None
        });
        capture.schemas.extend(source.databases.iter().cloned());
        let names_databases = capture.schema_list.include.is_some()
            || capture.table_list.include.is_some()
            || source.tables.keys().any(|name| name.contains('.'));
        let may_name_one = capture.connection.database.is_some() || capture.connection.url.is_some();
        capture.follows_login = capture.schemas.is_empty() && !names_databases && may_name_one;
    }

    fn text(&mut self, property: &str) -> Option<String> {
        match self.left.shift_remove(property)? {
            Json::Null => None,
            Json::String(text) => Some(text).filter(|text| !text.is_empty()),
            Json::Number(number) => Some(number.to_string()),
            _ => {
                self.problems.error(&self.path.key(property), "expected text");
                None
            }
        }
    }

    fn name(&mut self, property: &str, check: fn(&str) -> Result<(), &'static str>) -> Option<String> {
        let name = self.text(property)?;
        if let Err(rule) = check(&name) {
            self.problems.error(&self.path.key(property), rule);
        }
        Some(name)
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, property: &str, choices: &[(&str, T)]) -> T {
        let given = self.text(property).unwrap_or_else(|| choices[0].0.to_owned());
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        if chosen.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.problems
                .error(&self.path.key(property), format!("{given:?} is not supported"))
                .choose_from(&given, &names);
        }
        chosen.unwrap_or(&choices[0]).1
    }

    fn list(&mut self, kind: &str) -> NameList {
        // A comma separates patterns, unless it is in a count such as {1,3}.
        static PATTERN: std::sync::LazyLock<Regex> =
            std::sync::LazyLock::new(|| Regex::new(r"(?:\\.|\{[\d,]*\}|[^,])+").expect("a valid pattern"));
        let [include, exclude] = ["include", "exclude"].map(|sense| {
            let property = format!("{kind}.{sense}.list");
            let text = self.text(&property)?;
            let patterns: Vec<_> =
                PATTERN.find_iter(&text).map(|pattern| format!("(?:{})", pattern.as_str().trim())).collect();
            let list = RegexBuilder::new(&format!("^(?:{})$", patterns.join("|"))).case_insensitive(true).build();
            if list.is_err() {
                self.problems
                    .error(&self.path.key(&property), "expected regular expressions, with commas between them");
            }
            list.ok()
        });
        NameList { include, exclude }
    }

    fn refuse_the_rest(self) {
        let page = if self.family == Family::Postgres { "postgresql" } else { "mysql" };
        for property in self.left.keys() {
            let path = self.path.key(property);
            // No lock is taken and no schema history is kept, whatever these say.
            let is_moot = ["snapshot.locking.mode", "include.schema.changes", "database.allowPublicKeyRetrieval"]
                .contains(&property.as_str())
                || property.starts_with("schema.history.");
            if only_tunes_debezium(property) || self.family == Family::MySql && is_moot {
                self.problems.note(&path, "this setting only tunes Debezium, and has no effect here");
            } else {
                self.problems
                    .error(&path, "this property is not supported")
                    .help(format!("docs/{page}.md lists those that are"));
            }
        }
    }
}
