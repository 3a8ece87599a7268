//! A table that is captured, which of its columns are read, and what its rows include.

use std::fmt;
use std::sync::Arc;

use super::{ForeignKey, KeyType, Kind, ReaderId, Renames, RowId, TableId};
use crate::engine::ColumnPair;
use crate::record::{self, Arena, same_but_for_case};
use crate::spec::{Capture, Family, ValueFormat, stored_as_tuple};

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub id: TableId,
    /// On a server that has no schemas, the database.
    pub schema: String,
    pub name: String,
    /// On one that has them.
    pub database: Option<String>,
}

/// A table as one job, or one include, reads it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tracked {
    pub table: Table,
    pub reader: ReaderId,
    /// Tells the jobs of one table apart in what is stored. The first has 0.
    pub job_number: u32,
    pub server_name: String,
    pub value_format: ValueFormat,
    pub columns: Vec<Column>,
    /// The columns in whose order a backfill goes, or none.
    pub unique_key: Vec<String>,
    /// The columns of a change's key.
    pub key: Vec<String>,
    /// The columns of a [`RowId`].
    pub id: Vec<String>,
    /// The columns that a chunk reads.
    pub fields: Vec<Field>,
    pub snapshot_sql: Option<String>,
    /// A cursor holds only for as long as this stays the same.
    pub cursor_basis: String,
    pub partitions: Vec<AttachedPartition>,
    /// Of the table, or of each partition.
    pub continuity: Vec<StorageVersion>,
    pub value_version: ValueVersion,
    /// Those that the source's settings or the job have not caught up with.
    pub renames: Renames,
    /// If so, two rows can have the same key in the middle of a transaction.
    pub is_key_deferrable: bool,
    /// Whether the log leaves out some values even when they have changed.
    pub has_generated_columns: bool,
    /// For each foreign key that changes its rows unlogged, that key's columns.
    pub referring_columns: Vec<Vec<String>>,
    /// They are read even if they are not captured.
    pub join_columns: Vec<String>,
    pub includes: Vec<Include>,
    /// A *document* is a row with all that it includes.
    pub max_document_bytes: usize,
    /// For a table whose rows are parts of documents. Its changes only tell which documents to read again.
    pub watch: Option<Watch>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Watch {
    /// The columns whose changes matter, or `None` if every change does.
    pub columns: Option<Vec<String>>,
    /// The columns by which a row is included. A job's own table has none.
    pub join: Vec<String>,
}

/// Rows of one table that are added to each row of another. Its SQL is in the server's dialect.
#[derive(Clone, Debug, PartialEq)]
pub struct Include {
    /// The fields that lead to it from the job's row, such as `invoices.lines`.
    pub path: String,
    pub field: String,
    pub tracked: Arc<Tracked>,
    pub join: Vec<ColumnPair>,
    pub form: Form,
    pub values: Vec<IncludedValue>,
    pub condition: Option<String>,
    pub order: Vec<String>,
    pub limit: Option<u32>,
    /// Whether the database has an index that finds its rows.
    pub is_indexed: bool,
    /// Whether the log may leave out a row's old join values, so that they must be remembered.
    pub needs_join_index: bool,
    /// If its join values are, as they stand, the ID of the job's row: the types of that ID's columns.
    pub id_types: Option<Vec<KeyType>>,
    /// Those that change its rows without that being logged, unless the including row changes too.
    pub cascades: Vec<IncludedCascade>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Form {
    Object,
    List,
    Aggregates,
}

/// One expression that is selected. Unless its field is captured, it is read only to find other rows.
#[derive(Clone, Debug, PartialEq)]
pub struct IncludedValue {
    pub sql: String,
    pub field: Field,
    /// The column that it is, or whose type it has.
    pub column: Option<String>,
    pub is_count: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IncludedCascade {
    pub key: Arc<ForeignKey>,
    /// Whether the delete of a parent can change only documents that have one of its children.
    pub traces_deletes: bool,
    /// The same for a change of a parent's key.
    pub traces_updates: bool,
}

stored_as_tuple! {
    pub struct AttachedPartition {
        pub oid: u32,
        /// The transaction that attached it, so that a second attachment can be told from the first.
        pub attach_xid: u64,
    }
}

stored_as_tuple! {
    pub struct StorageVersion {
        pub oid: u32,
        /// Changes whenever the table may have been out of the log for a while.
        pub version: u64,
    }
}

/// Tells when DDL may have changed values without changing a column's type. The log has no rows for that.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ValueVersion {
    /// Changes when the table is rewritten.
    pub files: u64,
    /// Changes when any column is altered.
    pub columns: u64,
    /// Sorted hashes of each label of the columns' enums, and of the fields of each composite type.
    pub type_parts: Vec<i32>,
}

impl ValueVersion {
    /// A rewrite alone, as by `VACUUM FULL`, changes no value. Nor does a new label.
    pub fn has_changed_since(&self, earlier: &ValueVersion) -> bool {
        self.files != earlier.files && self.columns != earlier.columns
            || earlier.type_parts.iter().any(|part| self.type_parts.binary_search(part).is_err())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// It outlasts a change of name. Zero on a server that has no such number.
    pub number: i16,
    pub name: String,
    pub type_name: String,
    /// `None` if it cannot be read.
    pub kind: Option<Kind>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// Whether it is part of the row, and not just read for the key.
    pub is_captured: bool,
}

impl Table {
    /// Its name in what is stored.
    pub fn quoted(&self) -> String {
        [&self.schema, &self.name].map(|name| format!("\"{}\"", name.replace('"', "\"\""))).join(".")
    }

    /// As jobs select it.
    pub fn on<'a>(&'a self, server: &'a str) -> record::Table<'a> {
        let (db, schema) = self.database.as_deref().map_or((&*self.schema, None), |db| (db, Some(&*self.schema)));
        record::Table { server: Some(server), db: Some(db), schema, name: &self.name }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.schema, self.name)
    }
}

impl Tracked {
    /// `id` is empty if only its whole content names a row.
    pub fn new(
        table: Table,
        columns: Vec<Column>,
        unique_key: Vec<String>,
        id: Vec<String>,
        capture: &Capture,
    ) -> Tracked {
        let settings = capture.settings_of(&table.schema, &table.name).cloned().unwrap_or_default();
        let spelled = |given: &String| {
            let mut names = columns.iter().map(|column| &column.name);
            let exact = names.clone().find(|name| *name == given);
            exact.or_else(|| names.find(|name| same_but_for_case(name, given))).unwrap_or(given).clone()
        };
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let key = settings
            .keys
            .filter(|keys| !keys.is_empty())
            .unwrap_or_else(|| capture.columns.key_of(&table.to_string(), &names));
        let key = Some(key).filter(|keys| !keys.is_empty());
        let key = key.map_or_else(|| unique_key.clone(), |keys| keys.iter().map(spelled).collect());
        let snapshot_sql = capture
            .snapshot_sql_of(&table.schema, &table.name)
            .map(|sql| sql.trim_end_matches([';', ' ', '\n', '\r']).to_owned());
        let mut tracked = Tracked {
            reader: table.id,
            job_number: 0,
            table,
            server_name: capture.server_name.clone(),
            value_format: capture.value_format,
            columns,
            unique_key,
            key,
            id,
            fields: Vec::new(),
            snapshot_sql: snapshot_sql.filter(|sql| !sql.is_empty()),
            cursor_basis: String::new(),
            partitions: Vec::new(),
            continuity: Vec::new(),
            value_version: ValueVersion::default(),
            renames: Renames::default(),
            is_key_deferrable: false,
            has_generated_columns: false,
            referring_columns: Vec::new(),
            join_columns: Vec::new(),
            includes: Vec::new(),
            max_document_bytes: usize::MAX,
            watch: None,
        };
        tracked.follow_renames(Renames::default(), capture);
        if tracked.id.is_empty() {
            tracked.id = tracked.fields.iter().map(|field| field.name.clone()).collect();
        }
        tracked
    }

    /// A renamed column is captured, or kept out, as it was under its old name.
    pub fn follow_renames(&mut self, renames: Renames, capture: &Capture) {
        self.renames = renames;
        let fields =
            self.columns.iter().filter_map(|column| Some(self.field(&column.name, column.kind.clone()?, capture)));
        let is_in_key = |field: &Field| {
            [&self.key, &self.id, &self.unique_key, &self.join_columns]
                .into_iter()
                .chain(&self.referring_columns)
                .any(|key| key.contains(&field.name))
        };
        self.fields = fields.filter(|field| field.is_captured || is_in_key(field)).collect();
    }

    pub fn field(&self, name: &str, kind: Kind, capture: &Capture) -> Field {
        let (schema, table) = (&self.table.schema, &self.table.name);
        let old_names = || self.renames.iter().filter(|rename| rename.to == name).map(|rename| rename.from.as_str());
        let is_excluded = old_names().chain([name]).any(|name| capture.excludes_column(schema, table, name));
        let is_taken = old_names()
            .filter(|old| !self.has_column(old))
            .chain([name])
            .any(|name| capture.takes_column(schema, table, name));
        let wholes = || old_names().chain([name]).map(|name| format!("{}.{name}", self.table));
        let declared = || self.column(name).map_or("", |column| &column.type_name);
        let kind = match kind {
            _ if capture.columns.is_empty() => kind,
            Kind::Text if let Some(mask) = wholes().find_map(|whole| capture.columns.mask_of(&whole)) => {
                Kind::Masked(mask.for_length(declared_length(declared(), capture.family)).into())
            }
            Kind::Integer if wholes().any(|whole| capture.columns.is_boolean(&whole, declared())) => Kind::IsPositive,
            kind => kind,
        };
        Field { name: name.to_owned(), is_captured: kind != Kind::Hidden && is_taken && !is_excluded, kind }
    }

    /// Its name in the checkpoint, the row index and the refresh queue.
    pub fn stored_name(&self) -> String {
        numbered(self.table.quoted(), self.job_number)
    }

    /// The table's name in the name of its dead-letter stream.
    pub fn stream_name(&self) -> String {
        numbered(self.table.name.clone(), self.job_number)
    }

    /// Names what a read of it reads, for messages.
    pub fn label(&self) -> String {
        format!("{}{}", self.table, if self.includes.is_empty() { "" } else { ", or a table that it includes," })
    }

    /// Tells the masks and converters apart that apply to it and to what it includes. Empty if there are none.
    pub fn conversions(&self) -> Vec<String> {
        let of_field = |field: &Field| match &field.kind {
            Kind::Masked(mask) => Some(crate::spec::short_hash(serde_json::json!([field.name, **mask]).to_string())),
            Kind::IsPositive => Some(field.name.clone()),
            _ => None,
        };
        self.readers().flat_map(Tracked::captured).filter_map(of_field).collect()
    }

    /// Returns the includes of all levels, each ahead of its own.
    pub fn all_includes(&self) -> Vec<&Include> {
        self.includes
            .iter()
            .flat_map(|include| std::iter::once(include).chain(include.tracked.all_includes()))
            .collect()
    }

    /// Returns how many levels of includes it has.
    pub fn include_depth(&self) -> usize {
        self.includes.iter().map(|include| 1 + include.tracked.include_depth()).max().unwrap_or(0)
    }

    /// Returns it and the tables that it includes.
    pub fn readers(&self) -> impl Iterator<Item = &Tracked> {
        std::iter::once(self).chain(self.all_includes().into_iter().map(|include| &*include.tracked))
    }

    /// Returns the same table, for reading just its key and these columns.
    pub fn narrowed(&self, columns: &[String]) -> Tracked {
        let is_kept = |field: &&Field| self.unique_key.contains(&field.name) || columns.contains(&field.name);
        let fields = self.fields.iter().filter(is_kept).cloned().collect();
        Tracked { fields, includes: Vec::new(), watch: None, snapshot_sql: None, ..self.clone() }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Such as `; did you mean ssn?`.
    pub fn suggestion(&self, name: &str) -> String {
        let nearest = crate::wording::most_alike(name, self.columns.iter().map(|column| column.name.as_str()));
        nearest.map(|near| format!("; did you mean {near}?")).unwrap_or_default()
    }

    /// What a chunk selects from, if not the table. The line break ends a comment in the user's query.
    pub fn given_origin(&self) -> Option<String> {
        self.snapshot_sql.as_ref().map(|sql| format!("({sql}\n) AS given"))
    }

    pub fn captured(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.is_captured)
    }

    pub fn name_in<'a>(&self, arena: &'a Arena) -> record::Table<'a> {
        let (record::Table { server, db, schema, name }, keep) =
            (self.table.on(&self.server_name), |text| &*arena.alloc_str(text));
        record::Table { server: server.map(keep), db: db.map(keep), schema: schema.map(keep), name: keep(name) }
    }

    /// Returns whether a row can be read by its ID. If not, only its whole content names it.
    pub fn has_row_ids(&self) -> bool {
        !self.unique_key.is_empty()
    }

    /// Changes with the meaning of a row's ID.
    pub fn id_basis(&self) -> u32 {
        let type_of = |name: &String| Some(self.columns.iter().find(|column| column.name == *name)?.type_name.as_str());
        let types: Vec<_> = self.id.iter().filter(|_| self.has_row_ids()).filter_map(type_of).collect();
        xxhash_rust::xxh3::xxh3_64(types.join("\0").as_bytes()) as u32
    }

    /// The columns by which a row can be found again, with their text. `None` if only its whole content names it.
    pub fn locator(&self, id: &RowId) -> Option<Vec<(String, String)>> {
        let columns = self.id.iter().cloned().zip(id).map(|(name, text)| Some((name, text.clone()?)));
        columns.collect::<Option<_>>().filter(|_| !self.unique_key.is_empty())
    }
}

impl Include {
    pub fn own_columns(&self) -> Vec<String> {
        self.join.iter().map(|pair| pair.own.clone()).collect()
    }

    /// Changes with the meaning of its join values.
    pub fn join_basis(&self) -> u32 {
        let typed = self.join.iter().map(|pair| (pair, self.tracked.column(&pair.own).map(|column| &column.type_name)));
        xxhash_rust::xxh3::xxh3_64(serde_json::json!(typed.collect::<Vec<_>>()).to_string().as_bytes()) as u32
    }
}

/// The `n` of `varchar(n)`. PostgreSQL's modifier, which stands in its place, is greater by 4.
fn declared_length(type_name: &str, family: Family) -> Option<usize> {
    let number: usize = type_name.split(['(', ')']).nth(1)?.parse().ok()?;
    number.checked_sub(if family == Family::Postgres { 4 } else { 0 })
}

pub fn numbered(name: String, job_number: u32) -> String {
    if job_number == 0 { name } else { format!("{name}#{job_number}") }
}

/// Returns the ID of a reader that belongs to another one, or to the table with this ID.
pub fn reader_id(owner: ReaderId, name: &str) -> ReaderId {
    xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), owner)
}
