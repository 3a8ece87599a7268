//! The one reader of tables. Each read is a short transaction of its own, which also tells its snapshot.

use std::collections::{HashMap, HashSet};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};
use tokio_postgres::SimpleQueryRow;

use super::database::Failure;
use super::rows::check_size;
use super::tracked::{Cell, Field, Tuple, object};
use super::values::Converter;
use super::{Captured, Database, RowId, Snapshot, Tracked, snapshot};
use crate::record::{Arena, Change, Op, Position, Value};
use crate::server::Trouble;

const CHUNK_BYTES: usize = 4 << 20;
/// No page has more rows than this.
const ROWS_PER_PAGE: usize = 291;

/// Where the next chunk of a table starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    After(Vec<String>),
    /// For a table with no key.
    Page(u64),
}

pub struct Chunk {
    pub snapshot: Snapshot,
    /// `None` after the last chunk.
    pub next: Option<Cursor>,
    rows: Vec<SimpleQueryRow>,
    bytes: usize,
    /// The rows that are left, once the log has overtaken some.
    left: Option<HashSet<RowId>>,
}

impl Tracked {
    /// A cursor holds only for as long as this stays the same.
    pub fn cursor_basis(&self) -> String {
        let type_of = |name: &String| {
            self.table.columns.iter().find(|column| column.name == *name).map(|column| (column.number, column.type_oid))
        };
        match self.table.unique_key.as_slice() {
            [] => format!("{:?}", self.table.leaves.iter().map(|leaf| leaf.file).collect::<Vec<_>>()),
            key => format!("{:?}", key.iter().filter_map(type_of).collect::<Vec<_>>()),
        }
    }
}

fn list<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    names.into_iter().map(|name| escape_identifier(name)).collect::<Vec<_>>().join(", ")
}

fn literals<'t>(texts: impl IntoIterator<Item = &'t String>) -> String {
    texts.into_iter().map(|text| escape_literal(text)).collect::<Vec<_>>().join(", ")
}

fn cells(row: &SimpleQueryRow) -> Vec<Cell<'_>> {
    (0..row.len()).map(|index| row.get(index).map_or(Cell::Null, Cell::Text)).collect()
}

impl Database {
    /// Gives `None` if the table is locked, or is no longer stored as the catalog had it. A table that has been
    /// rewritten can look empty, and has its rows on other pages.
    fn read(
        &self,
        tracked: &Tracked,
        query: &str,
        mut take: impl FnMut(SimpleQueryRow),
    ) -> Result<Option<Snapshot>, Trouble> {
        let table = &tracked.table;
        let files = table
            .leaves
            .iter()
            .map(|leaf| format!(" AND pg_relation_filenode({}) = {}", leaf.oid, leaf.file.unwrap_or_default()));
        let is_same = format!(
            "SELECT to_regclass({})::oid = {}{}",
            escape_literal(&table.quoted()),
            table.oid,
            files.collect::<String>()
        );
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {}; {query}; {is_same}",
            snapshot::QUERY
        );
        let (mut snapshot, mut last) = (None, None);
        let result = self.each_row(&sql, |row| match snapshot {
            None => snapshot = row.get(0).map(str::to_owned),
            Some(_) => last.replace(row).into_iter().for_each(&mut take),
        });
        match result {
            Err(failure) if failure.is_lock_timeout() => Ok(None),
            Err(failure) => Err(self.trouble(failure)),
            Ok(()) if last.as_ref().and_then(|row| row.get(0)) != Some("t") => Ok(None),
            Ok(()) => self.read_snapshot(&snapshot.unwrap_or_default()).map(Some),
        }
    }

    /// The planner's guess, or 0.
    pub fn estimate_rows(&self, tracked: &Tracked) -> Result<u64, Trouble> {
        let mut plan = serde_json::Value::Null;
        let sql = format!("EXPLAIN (FORMAT JSON) SELECT FROM {}", tracked.origin());
        match self.each_row(&sql, |row| {
            plan = row.get(0).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
        }) {
            Err(broken @ Failure::Broken(_)) => Err(self.trouble(broken)),
            _ => Ok(plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or_default() as u64),
        }
    }

    /// Up to about `limit` rows, in the order of the table's key. Gives `None` if the table is locked.
    pub fn read_chunk(
        &self,
        tracked: &Tracked,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<Option<Chunk>, Trouble> {
        let select =
            format!("SELECT {} FROM {}", list(tracked.fields.iter().map(|field| &field.name)), tracked.origin());
        let (key, mut rows, mut bytes) = (list(&tracked.table.unique_key), Vec::new(), 0);
        if key.is_empty() {
            return self.read_pages(tracked, &select, cursor, limit);
        }
        let start = if let Some(Cursor::After(last)) = cursor {
            format!("WHERE ({key}) > ({})", literals(last))
        } else {
            String::new()
        };
        let snapshot = self.read(tracked, &format!("{select} {start} ORDER BY {key} LIMIT {limit}"), |row| {
            if bytes < CHUNK_BYTES {
                bytes += cells_bytes(&row);
                rows.push(row);
            }
        })?;
        let last = rows.last().filter(|_| rows.len() == limit || bytes >= CHUNK_BYTES);
        let next = last.map(|row| Tuple { fields: &tracked.fields, cells: &cells(row) }.id(&tracked.table.unique_key));
        let next = next.map(|id| Cursor::After(id.into_iter().flatten().collect()));
        Ok(snapshot.map(|snapshot| Chunk { snapshot, next, rows, bytes, left: None }))
    }

    /// A row that moves to another page meanwhile has been updated, and so comes through the log.
    fn read_pages(
        &self,
        tracked: &Tracked,
        select: &str,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<Option<Chunk>, Trouble> {
        let first = if let Some(Cursor::Page(page)) = cursor { *page } else { 0 };
        let end = first + (limit / ROWS_PER_PAGE).max(1) as u64;
        let sizes: Vec<_> = tracked.table.leaves.iter().map(|leaf| format!("pg_relation_size({})", leaf.oid)).collect();
        let has_more =
            format!("SELECT greatest(0, {}) > {end} * current_setting('block_size')::int8", sizes.join(", "));
        let mut rows = Vec::new();
        let snapshot = self.read(
            tracked,
            &format!("{select} WHERE ctid >= '({first},0)' AND ctid < '({end},0)'; {has_more}"),
            |row| rows.push(row),
        )?;
        let next = rows.pop().filter(|row| row.get(0) == Some("t")).map(|_| Cursor::Page(end));
        Ok(snapshot.map(|snapshot| Chunk {
            snapshot,
            next,
            bytes: rows.iter().map(cells_bytes).sum(),
            rows,
            left: None,
        }))
    }

    /// Fills in the values that the log left out of `rows`, from the table as it is now; a row that is gone stays as it
    /// is. Fills in nothing, and gives false, if the table is locked or the read's snapshot is not `is_recent`.
    pub fn fill_in<'a>(
        &self,
        tracked: &Tracked,
        rows: &mut [&mut Captured<'a>],
        max_bytes: usize,
        arena: &'a Arena,
        is_recent: impl FnOnce(&Snapshot) -> bool,
    ) -> Result<bool, Trouble> {
        let lacks =
            |row: &Captured, name: &str| row.change.after.and_then(|after| after.get(name)) == Some(Value::Unavailable);
        let is_needed =
            |field: &&Field| tracked.id.contains(&field.name) || rows.iter().any(|row| lacks(row, &field.name));
        let fields: Vec<Field> = tracked.fields.iter().filter(is_needed).cloned().collect();
        let ids = rows.iter().filter(|row| row.id.iter().all(Option::is_some));
        let ids: HashSet<_> = ids.map(|row| format!("({})", literals(row.id.iter().flatten()))).collect();
        if ids.is_empty() {
            return Ok(true);
        }
        let (names, ids) = (list(fields.iter().map(|field| &field.name)), Vec::from_iter(ids).join(", "));
        let mut found = HashMap::new();
        let snapshot = self.read(
            tracked,
            &format!("SELECT {names} FROM {} WHERE ({}) IN ({ids})", tracked.table.alone(), list(&tracked.id)),
            |row| {
                found.insert(Tuple { fields: &fields, cells: &cells(&row) }.id(&tracked.id), row);
            },
        )?;
        if !snapshot.as_ref().is_some_and(is_recent) {
            return Ok(false);
        }
        for row in rows {
            let (Some(stored), Some(after)) = (found.get(&row.id), row.change.after) else { continue };
            let tuple = Tuple { fields: &fields, cells: &cells(stored) };
            let lacking = tuple.pairs().filter(|(field, _)| lacks(row, &field.name));
            match check_size(tuple.bytes(), max_bytes)
                .and_then(|()| object(lacking, Converter { spelling: tracked.spelling, arena }))
            {
                Ok(values) => {
                    row.change.after = Some(after.filter_map(arena, |name, value| values.get(name).or(Some(value))))
                }
                Err(fault) => row.fault = Some(fault),
            }
        }
        Ok(true)
    }
}

fn cells_bytes(row: &SimpleQueryRow) -> usize {
    (0..row.len()).map(|index| row.get(index).map_or(1, str::len)).sum()
}

impl Chunk {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// How many rows like these fill a chunk.
    pub fn fitting_rows(&self) -> usize {
        (CHUNK_BYTES * self.rows.len().max(1) / self.bytes.max(1)).max(1)
    }

    /// Takes out a row that a transaction has changed which this chunk did not see. `None` stands for all rows.
    pub fn overtake(&mut self, tracked: &Tracked, xid: u32, id: Option<&RowId>) {
        if self.snapshot.sees(xid) {
            return;
        }
        let all = || {
            self.rows.iter().map(|row| Tuple { fields: &tracked.fields, cells: &cells(row) }.id(&tracked.id)).collect()
        };
        let left = self.left.get_or_insert_with(all);
        match id {
            Some(id) => drop(left.remove(id)),
            None => left.clear(),
        }
    }

    /// `tracked` must be what the chunk was read by.
    pub fn capture<'a>(&self, tracked: &Tracked, max_bytes: usize, arena: &'a Arena) -> Vec<Captured<'a>> {
        let (converter, table) = (Converter { spelling: tracked.spelling, arena }, tracked.name_in(arena));
        let capture = |row| {
            let tuple = Tuple { fields: &tracked.fields, cells: &cells(row) };
            if self.left.as_ref().is_some_and(|left| !left.contains(&tuple.id(&tracked.id))) {
                return None;
            }
            let mut change = Change::empty(Op::Snapshot, table, Position::default());
            let mut fill = || {
                change.key = tuple.key(&tracked.key, converter)?;
                check_size(tuple.bytes(), max_bytes)?;
                object(tuple.pairs().filter(|(field, _)| field.is_captured), converter)
                    .map(|row| change.after = Some(row))
            };
            let fault = fill().err();
            Some(Captured { table: tracked.table.oid, xid: 0, change, fault, id: RowId::new(), former_id: None })
        };
        self.rows.iter().filter_map(capture).collect()
    }
}
