//! What the catalogs say. No query here takes a lock on a table, so a long `ALTER TABLE` holds up nothing.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

use super::connection::Connection;
use crate::error::PipelineError;
use crate::source::database::Relations;

#[derive(Clone, Debug, Deserialize)]
pub struct Server {
    pub version: u32,
    pub wal_level: String,
    pub is_standby: bool,
    /// Tells a server from a physical copy of it, which has the same identifier.
    pub started: String,
    /// Quoted as SQL needs it.
    pub user: String,
    pub may_replicate: bool,
    pub free_slots: i64,
    pub keeps_unlimited_wal: bool,
    /// Is new after each promotion or recovery from an archive.
    pub timeline: String,
    pub database: String,
    pub encoding: String,
    /// Tells this database from every other, also on a server that was made anew.
    pub identifier: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Listed {
    pub oid: u32,
    pub schema: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    pub has_full_identity: bool,
    pub may_use_schema: bool,
    pub has_row_security: bool,
    pub is_owned: bool,
    /// The primary key, or else the index that is the replica identity.
    pub unique_key: Vec<String>,
    pub is_key_deferrable: bool,
    /// Where the operators of that key's types are, other than in `pg_catalog`, and whether the user may use each.
    pub operator_schemas: Vec<(String, bool)>,
    pub columns: Vec<Column>,
    /// See [`ValueVersion`](crate::source::database::ValueVersion).
    pub column_versions: u64,
    pub type_parts: Vec<i32>,
    /// The partitions that hold rows, or else the table itself.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// As a cast names it.
    pub sql_type: String,
    /// Its collation, if different texts can be equal under that.
    pub loose_collation: Option<String>,
    pub is_generated: bool,
    pub is_virtual: bool,
    pub may_select: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Leaf {
    pub oid: u32,
    /// Quoted as SQL needs it.
    pub name: String,
    pub is_logged: bool,
    pub sends_full_rows: bool,
    /// The columns that a delete sends, unless it sends all.
    pub identity: Vec<String>,
    /// Changes when it is attached again.
    pub attachment: u64,
    /// Changes when the rows are rewritten.
    pub file: Option<u32>,
    /// Changes when it is made unlogged or logged. With no TOAST table, it also does when the rows are rewritten.
    pub storage: u32,
    /// Changes when its table is moved to another schema.
    pub placement: u32,
}

impl Server {
    pub fn has_transaction_timeout(&self) -> bool {
        self.version >= 170_000
    }

    /// If so, UPDATE fails on a published table whose replica identity has a generated column that is not published.
    pub fn publishes_generated_columns(&self) -> bool {
        self.version >= 180_000
    }
}

impl Table {
    pub fn is_generated(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.is_generated && column.name == name)
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", escape_identifier(&self.schema), escape_identifier(&self.name))
    }

    pub fn sql_type_of(&self, name: &str) -> &str {
        self.columns.iter().find(|column| column.name == name).map_or("text", |column| &column.sql_type)
    }

    pub(super) fn loose_collation_of(&self, name: &str) -> Option<&String> {
        self.columns.iter().find(|column| column.name == name)?.loose_collation.as_ref()
    }

    /// Returns a query for whether it is still stored as it was described. Once rewritten, it can look empty to an
    /// older snapshot, and has its rows on other pages.
    pub(super) fn unchanged_query(&self) -> String {
        let is_same =
            |leaf: &Leaf| format!(" AND pg_relation_filenode({}) = {}", leaf.oid, leaf.file.unwrap_or_default());
        let files: String = self.leaves.iter().map(is_same).collect();
        format!("SELECT to_regclass({})::oid = {}{files}", escape_literal(&self.quoted()), self.oid)
    }

    /// Returns a call that lets the transaction compare its keys. ORDER BY finds a type's own order wherever it is
    /// defined, but an operator is only looked for on the path.
    pub(super) fn path_setting(&self) -> String {
        let schemas: String =
            self.operator_schemas.iter().map(|(name, _)| format!(", {}", escape_identifier(name))).collect();
        format!("set_config('search_path', current_setting('search_path') || {}, true)", escape_literal(&schemas))
    }

    /// The table and its partitions.
    pub fn oids(&self) -> impl Iterator<Item = u32> {
        self.leaves.iter().map(|leaf| leaf.oid).chain([self.oid])
    }

    /// Without the tables that inherit from it, which the log keeps apart too.
    pub(super) fn alone(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.quoted())
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}.{}", self.schema, self.name)
    }
}

/// The database's catalog.
pub(super) struct Catalog<'a>(pub &'a Connection);

impl Catalog<'_> {
    pub fn server(&self) -> Result<Server, PipelineError> {
        self.0.ask(include_str!("server.sql"), &[])
    }

    /// Every table that is neither a partition, nor PostgreSQL's or an extension's own.
    pub fn list_tables(&self) -> Result<Vec<Listed>, PipelineError> {
        let sql = "SELECT coalesce(json_agg(json_build_object('oid', c.oid::int8, 'schema', nspname, 'name', \
                   relname)), '[]')::text
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
              AND nspname NOT IN ('pg_catalog', 'information_schema')
              AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype \
                   = 'e')";
        self.0.ask(sql, &[])
    }

    /// Also those that are materialized.
    pub fn list_views(&self) -> Result<Vec<Listed>, PipelineError> {
        let sql = "SELECT coalesce(json_agg(json_build_object('oid', c.oid::int8, 'schema', nspname, 'name', relname)), '[]')::text
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('v', 'm') AND nspname NOT IN ('pg_catalog', 'information_schema')";
        self.0.ask(sql, &[])
    }

    pub fn relations(&self, oid: u32) -> Result<Relations, PipelineError> {
        self.0.ask(include_str!("relations.sql"), &[&oid])
    }

    pub fn tables(&self, oids: &[u32]) -> Result<Vec<Table>, PipelineError> {
        self.0.ask(include_str!("tables.sql"), &[&oids])
    }

    /// A row of a catalog gets a new `xmin` when it changes. Returns `None` while a catalog is locked.
    pub fn catalog_version(&self, server: &Server) -> Result<Option<String>, PipelineError> {
        let catalogs = [
            "class WHERE relpersistence <> 't'",
            "attribute WHERE attrelid >= 16384 AND attnum > 0",
            "enum",
            "index",
            "inherits",
            "namespace",
            "publication",
            "publication_rel",
            "auth_members",
        ];
        let catalogs = catalogs.into_iter().chain((server.version >= 150_000).then_some("publication_namespace"));
        let sums: Vec<_> =
            catalogs.map(|catalog| format!("(SELECT sum(xmin::text::int8) FROM pg_{catalog})")).collect();
        let (sql, mut version) = (format!("SET LOCAL lock_timeout = '10ms'; SELECT ARRAY[{}]", sums.join(", ")), None);
        match self.0.each_row(&sql, |row| version = row.get(0).map(str::to_owned)) {
            Err(failure) if !failure.is_lock_timeout() => Err(self.0.error_of(failure)),
            _ => Ok(version),
        }
    }

    /// This one does take a lock. A table that is locked counts as having rows.
    pub fn has_rows(&self, oid: u32) -> bool {
        let mut is_empty = false;
        let sql = format!("SET LOCAL lock_timeout = '10ms'; SELECT pg_relation_size({oid}) = 0");
        self.0.each_row(&sql, |row| is_empty = row.get(0) == Some("t")).is_err() || !is_empty
    }
}
