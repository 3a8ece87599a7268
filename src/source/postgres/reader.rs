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
/// Values that were left out of the log are read up to this size at once.
pub const FILL_BYTES: usize = 8 << 20;
/// A guess.
const ROWS_PER_PAGE: usize = 32;
/// The log waits for as long as a read does.
const IMPATIENCE: &str = "SET LOCAL lock_timeout = '10ms'";

/// Why a table cannot be read just now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unread {
    #[error("it is locked, or being rewritten")]
    Busy,
    #[error("{0}")]
    Refused(String),
}

/// Where the next chunk of a table starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    After(Vec<String>),
    /// For a table with no key: after this item of this page.
    Place(u64, u16),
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
    fn select(&self) -> String {
        format!("SELECT {}", list(self.fields.iter().map(|field| &field.name)))
    }

    /// The columns by which a row can be found again, with their text. `None` if only its whole content names it.
    pub fn locator(&self, id: &RowId) -> Option<Vec<(String, String)>> {
        let columns = self.id.iter().cloned().zip(id).map(|(name, text)| Some((name, text.clone()?)));
        columns.collect::<Option<_>>().filter(|_| !self.table.unique_key.is_empty())
    }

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
    /// A table that has been rewritten since the catalog was read can look empty, and has its rows on other pages.
    fn read(
        &self,
        tracked: &Tracked,
        query: &str,
        mut take: impl FnMut(SimpleQueryRow),
    ) -> Result<Result<Snapshot, Unread>, Trouble> {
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
        // ORDER BY finds a type's own order wherever it is defined, but an operator is only looked for on the path.
        let schemas: String =
            table.operator_schemas.iter().map(|(name, _)| format!(", {}", escape_identifier(name))).collect();
        let path =
            format!("set_config('search_path', current_setting('search_path') || {}, true)", escape_literal(&schemas));
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {IMPATIENCE}; {}, {path}; {query}; {is_same}",
            snapshot::QUERY
        );
        let (mut snapshot, mut last) = (None, None);
        let result = self.each_row(&sql, |row| match snapshot {
            None => snapshot = row.get(0).map(str::to_owned),
            Some(_) => last.replace(row).into_iter().for_each(&mut take),
        });
        match result {
            Err(failure) if failure.is_lock_timeout() => Ok(Err(Unread::Busy)),
            Err(Failure::Refused { code, message }) if !code.starts_with("57P") => Ok(Err(Unread::Refused(message))),
            Err(failure) => Err(self.trouble(failure)),
            Ok(()) if last.as_ref().and_then(|row| row.get(0)) != Some("t") => Ok(Err(Unread::Busy)),
            Ok(()) => self.read_snapshot(&snapshot.unwrap_or_default()).map(Ok),
        }
    }

    /// The planner's guess, or 0.
    pub fn estimate_rows(&self, tracked: &Tracked) -> Result<u64, Trouble> {
        let mut plan = serde_json::Value::Null;
        let sql = format!("{IMPATIENCE}; EXPLAIN (FORMAT JSON) SELECT FROM {}", tracked.origin());
        match self.each_row(&sql, |row| {
            plan = row.get(0).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
        }) {
            Err(broken @ Failure::Broken(_)) => Err(self.trouble(broken)),
            _ => Ok(plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or_default() as u64),
        }
    }

    /// Up to about `limit` rows, in the order of the table's key.
    pub fn read_chunk(
        &self,
        tracked: &Tracked,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<Result<Chunk, Unread>, Trouble> {
        let (select, key) = (tracked.select(), list(&tracked.table.unique_key));
        if key.is_empty() {
            return self.read_pages(tracked, cursor, limit);
        }
        let start = match cursor {
            Some(Cursor::After(last)) => format!("WHERE ({key}) > ({})", literals(last)),
            _ => String::new(),
        };
        let chunk = self
            .read_rows(tracked, &format!("{select} FROM {} {start} ORDER BY {key} LIMIT {limit}", tracked.origin()))?;
        Ok(chunk.map(|chunk| {
            let last = chunk.rows.last().filter(|_| chunk.rows.len() == limit || chunk.bytes >= CHUNK_BYTES);
            let id =
                last.map(|row| Tuple { fields: &tracked.fields, cells: &cells(row) }.id(&tracked.table.unique_key));
            Chunk { next: id.map(|id| Cursor::After(id.into_iter().flatten().collect())), ..chunk }
        }))
    }

    /// The row that [`Tracked::locator`] gave these columns for, if it is still there.
    pub fn read_row(&self, tracked: &Tracked, locator: &[(String, String)]) -> Result<Result<Chunk, Unread>, Trouble> {
        let (names, texts) =
            (list(locator.iter().map(|(name, _)| name)), literals(locator.iter().map(|(_, text)| text)));
        self.read_rows(
            tracked,
            &format!("{} FROM {} WHERE ({names}) = ({texts})", tracked.select(), tracked.table.alone()),
        )
    }

    /// A row that moves to another page meanwhile has been updated, and so comes through the log.
    fn read_pages(
        &self,
        tracked: &Tracked,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<Result<Chunk, Unread>, Trouble> {
        let (page, item) = if let Some(&Cursor::Place(page, item)) = cursor { (page, item) } else { (0, 0) };
        let end = page + (limit / ROWS_PER_PAGE).max(1) as u64;
        let (select, origin) = (tracked.select(), tracked.origin());
        let sizes: Vec<_> = tracked.table.leaves.iter().map(|leaf| format!("pg_relation_size({})", leaf.oid)).collect();
        let query = format!(
            "{select}, ctid FROM {origin} WHERE ctid > '({page},{item})' AND ctid < '({end},0)' ORDER BY ctid;
            SELECT greatest(0, {}) > {end} * current_setting('block_size')::int8",
            sizes.join(", ")
        );
        Ok(self.read_rows(tracked, &query)?.map(|mut chunk| {
            // Only the answer on the table's size has a single column.
            let has_more = chunk.rows.pop_if(|row| row.len() == 1).map(|row| row.get(0) == Some("t"));
            let place = |row: &SimpleQueryRow| {
                let (page, item) = row.get(row.len() - 1)?.trim_matches(['(', ')']).split_once(',')?;
                Some(Cursor::Place(page.parse().ok()?, item.parse().ok()?))
            };
            let next = has_more.map_or_else(|| place(chunk.rows.last()?), |more| more.then_some(Cursor::Place(end, 0)));
            Chunk { next, ..chunk }
        }))
    }

    /// Drops the rows that do not fit in a chunk.
    fn read_rows(&self, tracked: &Tracked, query: &str) -> Result<Result<Chunk, Unread>, Trouble> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let snapshot = self.read(tracked, query, |row| {
            if bytes < CHUNK_BYTES {
                bytes += cells_bytes(&row);
                rows.push(row);
            }
        })?;
        Ok(snapshot.map(|snapshot| Chunk { snapshot, next: None, rows, bytes, left: None }))
    }

    /// Fills in the values that the log left out of `rows`, from the table as it is now; a row that is gone stays as it
    /// is. Gives their size; past [`FILL_BYTES`] some may be left out. Fills in nothing, and gives `None`, if the table
    /// cannot be read or the read's snapshot is not `is_recent`.
    pub fn fill_in<'a>(
        &self,
        tracked: &Tracked,
        rows: &mut [&mut Captured<'a>],
        max_bytes: usize,
        arena: &'a Arena,
        is_recent: impl FnOnce(&Snapshot) -> bool,
    ) -> Result<Option<usize>, Trouble> {
        let lacks =
            |row: &Captured, name: &str| row.change.after.and_then(|after| after.get(name)) == Some(Value::Unavailable);
        let is_needed =
            |field: &&Field| tracked.id.contains(&field.name) || rows.iter().any(|row| lacks(row, &field.name));
        let fields: Vec<Field> = tracked.fields.iter().filter(is_needed).cloned().collect();
        let ids = rows.iter().filter(|row| row.id.iter().all(Option::is_some));
        let ids: HashSet<_> = ids.map(|row| format!("({})", literals(row.id.iter().flatten()))).collect();
        if ids.is_empty() {
            return Ok(Some(0));
        }
        let (names, ids) = (list(fields.iter().map(|field| &field.name)), Vec::from_iter(ids).join(", "));
        let (mut found, mut bytes) = (HashMap::new(), 0);
        let snapshot = self.read(
            tracked,
            &format!("SELECT {names} FROM {} WHERE ({}) IN ({ids})", tracked.table.alone(), list(&tracked.id)),
            |row| {
                bytes += cells_bytes(&row);
                if found.is_empty() || bytes <= FILL_BYTES {
                    found.insert(Tuple { fields: &fields, cells: &cells(&row) }.id(&tracked.id), row);
                }
            },
        )?;
        if !snapshot.as_ref().is_ok_and(is_recent) {
            return Ok(None);
        }
        // Many changes of one row each get a copy of its values.
        let copies: usize = rows.iter().filter_map(|row| found.get(&row.id)).map(cells_bytes).sum();
        let (bytes, is_one) = (bytes.max(copies), rows.len() == 1);
        for row in rows.iter_mut().filter(|_| is_one || bytes <= FILL_BYTES) {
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
        Ok(Some(bytes))
    }
}

fn cells_bytes(row: &SimpleQueryRow) -> usize {
    (0..row.len()).map(|index| row.get(index).map_or(1, str::len)).sum()
}

impl Chunk {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn bytes_per_row(&self) -> usize {
        self.bytes / self.rows.len().max(1)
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
            let id = tuple.id(&tracked.id);
            if self.left.as_ref().is_some_and(|left| !left.contains(&id)) {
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
            Some(Captured { table: tracked.table.oid, xid: 0, change, fault, id, former_id: None })
        };
        self.rows.iter().filter_map(capture).collect()
    }
}
