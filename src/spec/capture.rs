//! What a database source is to capture.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;

use super::columns::ColumnRules;
use super::{NumberSetting, Source, SourceConnection, SourceTable};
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
    pub columns: ColumnRules,
    /// From Debezium's properties, by `schema.table`.
    pub(super) snapshot_queries: BTreeMap<String, String>,
    pub(super) schema_list: NameList,
    pub(super) table_list: NameList,
    pub(super) column_list: NameList,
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

impl Snapshots {
    /// The values of `snapshot.mode`. The first is the default.
    pub const MODES: [(&str, Snapshots); 7] = [
        ("initial", Snapshots::WhenNeeded),
        ("when_needed", Snapshots::WhenNeeded),
        ("always", Snapshots::AtEachStart),
        ("no_data", Snapshots::OnRequest),
        ("never", Snapshots::OnRequest),
        ("schema_only", Snapshots::OnRequest),
        ("initial_only", Snapshots::Only),
    ];

    pub fn named(mode: &str) -> Option<Snapshots> {
        Snapshots::MODES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(mode)).map(|(_, snapshots)| snapshots)
    }

    pub fn of(source: &Source) -> Snapshots {
        source.property("snapshot.mode").and_then(|mode| Snapshots::named(&mode)).unwrap_or(Snapshots::WhenNeeded)
    }
}

/// How values are encoded where Debezium offers a choice.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct ValueFormat {
    pub decimals_as_floats: bool,
    pub binary: Binary,
    // These two are stored only when they are given, so that no older table looks edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times: Option<Times>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub money_places: Option<u8>,
}

/// Unless one is chosen, a column's declared precision decides between milliseconds and microseconds.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Times {
    MicrosecondsOfDay,
    Milliseconds,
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
pub(super) struct NameList {
    pub include: Option<Regex>,
    pub exclude: Option<Regex>,
}

impl Capture {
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

    pub fn snapshot_sql_of(&self, schema: &str, table: &str) -> Option<&String> {
        let name = format!("{schema}.{table}");
        let any_case =
            || self.snapshot_queries.iter().find(|(given, _)| same_but_for_case(given, &name)).map(|(_, sql)| sql);
        let own = self.settings_of(schema, table).and_then(|settings| settings.snapshot_sql.as_ref());
        own.or(self.snapshot_queries.get(&name)).or_else(any_case)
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
