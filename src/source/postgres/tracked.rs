//! A table that is captured: which of its columns are read, and how a row of text becomes a row of values.

use super::catalog::Table;
use super::database::Failure;
use super::kinds::Kind;
use super::values::Converter;
use super::{Database, Server};
use crate::record::{self, Arena, Object, Value, same_but_for_case};
use crate::server::Trouble;
use crate::spec::{Capture, Spelling};

/// The text of the columns that tell one row from another.
pub type RowId = Vec<Option<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Tracked {
    pub table: Table,
    pub server_name: String,
    pub database: String,
    pub spelling: Spelling,
    /// The columns of a change's key.
    pub key: Vec<String>,
    /// The columns of a [`RowId`].
    pub id: Vec<String>,
    /// The columns that a chunk reads.
    pub fields: Vec<Field>,
    pub snapshot_sql: Option<String>,
    /// Why `snapshot_sql` cannot be used.
    pub bad_sql: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// Whether it is part of the row, and not just read for the key.
    pub is_captured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell<'t> {
    Null,
    /// The log leaves out a large value that did not change.
    Unchanged,
    Text(&'t str),
}

/// A row as text, with a cell for each field.
#[derive(Clone, Copy)]
pub(super) struct Tuple<'t> {
    pub fields: &'t [Field],
    pub cells: &'t [Cell<'t>],
}

impl Database {
    pub fn track(&self, table: Table, capture: &Capture, server: &Server) -> Result<Tracked, Trouble> {
        let settings = capture.settings_of(&table.schema, &table.name).cloned().unwrap_or_default();
        let spelled = |given: &String| {
            let mut names = table.columns.iter().map(|column| &column.name);
            names
                .clone()
                .find(|name| *name == given)
                .or_else(|| names.find(|name| same_but_for_case(name, given)))
                .unwrap_or(given)
                .clone()
        };
        let key = settings
            .keys
            .filter(|keys| !keys.is_empty())
            .map_or_else(|| table.unique_key.clone(), |keys| keys.iter().map(spelled).collect());
        let identity = table.leaves.first().map(|leaf| leaf.identity.clone()).filter(|identity| !identity.is_empty());
        let mut id = identity.unwrap_or_else(|| table.unique_key.clone());
        let mut fields = Vec::new();
        // With nothing to find its row by, a generated column could not be read for a change.
        for column in table.columns.iter().filter(|column| !column.is_generated || !id.is_empty()) {
            let field = self.field(&table, capture, &column.name, column.type_oid, column.type_modifier)?;
            if field.is_captured || [&key, &id, &table.unique_key].iter().any(|names| names.contains(&field.name)) {
                fields.push(field);
            }
        }
        if id.is_empty() {
            id = fields.iter().map(|field| field.name.clone()).collect();
        }
        let snapshot_sql = settings
            .snapshot_sql
            .map(|sql| sql.trim_end_matches([';', ' ', '\n', '\r']).to_owned())
            .filter(|sql| !sql.is_empty());
        let (server_name, database) = (capture.server_name.clone(), server.database.clone());
        let mut tracked = Tracked {
            table,
            server_name,
            database,
            spelling: capture.spelling,
            key,
            id,
            fields,
            snapshot_sql,
            bad_sql: None,
        };
        match tracked.snapshot_sql.as_ref().map(|_| self.describe(&format!("SELECT * FROM {}", tracked.origin()))) {
            Some(Ok(given)) => {
                let missing = tracked.fields.iter().find(|field| !given.contains(&field.name));
                tracked.bad_sql = missing.map(|field| {
                    format!("it does not give the column {}; select it, or list the others under `columns`", field.name)
                });
            }
            Some(Err(failure)) if failure.is_lock_timeout() => {}
            Some(Err(Failure::Refused { message, .. })) => tracked.bad_sql = Some(message),
            Some(Err(broken)) => return Err(self.trouble(broken)),
            None => {}
        }
        Ok(tracked)
    }

    pub(super) fn field(
        &self,
        table: &Table,
        capture: &Capture,
        name: &str,
        type_oid: u32,
        modifier: i32,
    ) -> Result<Field, Trouble> {
        let kind = self.kind_of(type_oid, modifier)?;
        let is_captured = kind != Kind::Dropped && capture.takes_column(&table.schema, &table.name, name);
        Ok(Field { name: name.to_owned(), kind, is_captured })
    }
}

impl Tracked {
    /// What a chunk selects from. The line break ends a comment in the user's query.
    pub(super) fn origin(&self) -> String {
        self.snapshot_sql.as_ref().map_or_else(|| self.table.alone(), |sql| format!("({sql}\n) AS given"))
    }

    pub fn captured(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.is_captured)
    }

    pub fn name_in<'a>(&self, arena: &'a Arena) -> record::Table<'a> {
        let [server, db, schema, name] = [&self.server_name, &self.database, &self.table.schema, &self.table.name]
            .map(|text| &*arena.alloc_str(text));
        record::Table { server: Some(server), db: Some(db), schema: Some(schema), name }
    }
}

impl<'t> Tuple<'t> {
    pub fn find(self, name: &str) -> Option<(&'t Field, Cell<'t>)> {
        self.pairs().find(|(field, _)| field.name == name)
    }

    pub fn pairs(self) -> impl Iterator<Item = (&'t Field, Cell<'t>)> {
        self.fields.iter().zip(self.cells.iter().copied())
    }

    pub fn bytes(self) -> usize {
        self.cells.iter().map(|cell| if let Cell::Text(text) = cell { text.len() } else { 1 }).sum()
    }

    pub fn id(self, columns: &[String]) -> RowId {
        columns
            .iter()
            .map(|name| if let Some((_, Cell::Text(text))) = self.find(name) { Some(text.to_owned()) } else { None })
            .collect()
    }

    /// `None` if there are no such columns, or one is missing.
    pub fn key<'a>(self, columns: &[String], converter: Converter<'a>) -> Result<Option<Object<'a>>, String> {
        let pairs: Option<Vec<_>> = columns.iter().map(|name| self.find(name)).collect();
        pairs.filter(|pairs| !pairs.is_empty()).map(|pairs| object(pairs.into_iter(), converter)).transpose()
    }
}

pub(super) fn object<'a, 't>(
    pairs: impl Iterator<Item = (&'t Field, Cell<'t>)>,
    converter: Converter<'a>,
) -> Result<Object<'a>, String> {
    let mut members =
        bumpalo::collections::Vec::with_capacity_in(pairs.size_hint().1.unwrap_or_default(), converter.arena);
    for (field, cell) in pairs {
        let value = match cell {
            Cell::Null => Value::Null,
            Cell::Unchanged => Value::Unavailable,
            Cell::Text(text) => converter
                .convert(text, &field.kind)
                .map_err(|error| format!("the column {} cannot be read: {error}", field.name))?,
        };
        members.push((&*converter.arena.alloc_str(&field.name), value));
    }
    Ok(Object::new(members.into_bump_slice()))
}
