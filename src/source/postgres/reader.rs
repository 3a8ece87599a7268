//! Reads tables. Each read is a short transaction of its own, which also tells its snapshot.

use std::collections::{BTreeSet, HashMap, HashSet};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::SimpleQueryRow;

use super::catalog::Table;
use super::connection::Connection;
use super::encoding::{Encoding, byte_literal};
use super::failure::Failure;
use super::snapshot;
use super::snapshot::Transactions;
use crate::error::PipelineError;
use crate::record::{Arena, Value};
use crate::redis::SILENCE_TIMEOUT;
use crate::source::database::{
    Captured, Cell, Chunk, ChunkRequest, Converter, Cursor, FILL_BYTES, Field, Read, ReadObstacle, Rows, Snapshot,
    Tracked, Tuple, UNDECODABLE_MARK, check_size, object,
};

/// A guess.
const ROWS_PER_PAGE: usize = 32;
/// The log waits for as long as a read does.
pub(super) const IMPATIENCE: &str = "SET LOCAL lock_timeout = '10ms'";
/// A read of rows that have includes leaves its transaction open, with this savepoint.
pub(super) const SAVEPOINT: &str = "SAVEPOINT rdi";

/// A table as it was last described.
pub(super) struct Reader<'r> {
    pub connection: &'r Connection,
    pub encoding: &'r Encoding,
    pub table: std::sync::Arc<Table>,
    pub tracked: &'r Tracked,
}

/// What was read for the values that the log left out.
pub(super) struct Filled {
    pub snapshot: Snapshot,
    pub bytes: usize,
    /// Those that were read.
    pub columns: Vec<String>,
    /// One for each change, unless it was given nothing.
    pub rows: Vec<Option<FilledRow>>,
}

pub(super) struct FilledRow {
    /// The transaction that wrote the version that was read.
    pub xmin: u32,
    /// Those that the change lacked.
    pub columns: Vec<String>,
}

type Selected<T> = Result<Result<(Snapshot, T), ReadObstacle>, PipelineError>;

pub(super) fn list<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    names.into_iter().map(|name| escape_identifier(name)).collect::<Vec<_>>().join(", ")
}

pub(super) fn literals(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let literal = |text: &str| text.strip_prefix(UNDECODABLE_MARK).map_or_else(|| escape_literal(text), byte_literal);
    texts.into_iter().map(|text| literal(text.as_ref())).collect::<Vec<_>>().join(", ")
}

pub(super) fn cells(row: &SimpleQueryRow) -> Vec<Cell<'_>> {
    (0..row.len()).map(|index| row.get(index).map_or(Cell::Null, Cell::Text)).collect()
}

/// The first and the last row of a read's statements, which are not part of its result.
#[derive(Default)]
pub(super) struct Frame {
    first: Option<String>,
    last: Option<SimpleQueryRow>,
}

impl Frame {
    /// Takes each row in turn, and gives those of the result.
    pub fn pass(&mut self, row: SimpleQueryRow) -> Option<SimpleQueryRow> {
        if self.first.is_some() {
            return self.last.replace(row);
        }
        self.first = row.get(0).map(str::to_owned);
        None
    }

    /// Returns the first value of the first row, if that of the last one is true.
    pub fn checked(self) -> Option<String> {
        self.first.filter(|_| self.last.as_ref().and_then(|row| row.get(0)) == Some("t"))
    }
}

impl Reader<'_> {
    /// Runs `SELECT <fields><rest>`, where `rest` may start with more columns, and gives each row to `take`.
    fn select<T: Default + Send + 'static>(
        &self,
        fields: &[Field],
        rest: &str,
        take: impl Fn(&mut T, &[Cell]) + Clone + Send + 'static,
    ) -> Selected<T> {
        let (names, take_text) = (fields.iter().map(|field| &field.name), take.clone());
        match self.read(&format!("SELECT {}{rest}", list(names)), move |taken, row| take_text(taken, &cells(&row))) {
            Err(failure) if failure.is_bad_text() && !self.encoding.always_converts() => {
                self.select_bytes(fields, rest, take)
            }
            read => self.outcome(read),
        }
    }

    /// The same, with each field as the bytes that are stored.
    fn select_bytes<T: Default>(&self, fields: &[Field], rest: &str, take: impl Fn(&mut T, &[Cell])) -> Selected<T> {
        let in_hex = |field: &Field| {
            let name = escape_identifier(&field.name);
            format!(
                "CASE WHEN num_nulls({name}) = 0 THEN encode(convert_to(format('%s', {name}), getdatabaseencoding()), \
                 'hex') END"
            )
        };
        let query = format!("SELECT {}{rest}", fields.iter().map(in_hex).collect::<Vec<_>>().join(", "));
        // Decoding may ask the server, so it waits for the end. Those past this size would be dropped by any caller.
        let read = self.read(&query, |(rows, bytes): &mut (Vec<_>, usize), row| {
            let is_kept = *bytes <= 4 * FILL_BYTES;
            *bytes += bytes_of(&cells(&row));
            rows.extend(is_kept.then_some(row));
        });
        let (read, mut taken) = (self.outcome(read)?, T::default());
        for row in read.iter().flat_map(|(_, (rows, _))| rows) {
            let (mut cells, arena) = (cells(row), Arena::new());
            for cell in cells.iter_mut().take(fields.len()) {
                if let Cell::Text(hex) = cell
                    && let Ok(bytes) = hex::decode(hex)
                {
                    *cell = self.encoding.decode(arena.alloc_slice_copy(&bytes), self.connection, &arena)?;
                }
            }
            take(&mut taken, &cells);
        }
        Ok(read.map(|(snapshot, _)| (snapshot, taken)))
    }

    fn origin(&self) -> String {
        self.tracked.given_origin().unwrap_or_else(|| self.table.alone())
    }

    /// Gives the text of the snapshot, unless the table has been rewritten since the catalog was read.
    fn read<T: Default + Send + 'static>(
        &self,
        query: &str,
        take: impl Fn(&mut T, SimpleQueryRow) + Send + 'static,
    ) -> Result<Option<(String, T)>, Failure> {
        let (path, stays_open) = (self.table.path_setting(), !self.tracked.includes.is_empty());
        let (begin, end) = if stays_open { ("BEGIN", SAVEPOINT) } else { ("SET TRANSACTION", "") };
        let sql = format!(
            "{begin} ISOLATION LEVEL REPEATABLE READ, READ ONLY; {IMPATIENCE}; {}, {path}; {query}; {}; {end}",
            snapshot::QUERY,
            self.table.unchanged_query()
        );
        let read = self.connection.fold_rows(&sql, (Frame::default(), T::default()), move |(frame, taken), row| {
            frame.pass(row).into_iter().for_each(|row| take(taken, row))
        });
        let read = read.map(|(frame, taken)| Some((frame.checked()?, taken)));
        if stays_open && matches!(read, Ok(None) | Err(Failure::Refused { .. })) {
            self.connection.execute("ROLLBACK", SILENCE_TIMEOUT)?;
        }
        read
    }

    fn outcome<T>(&self, read: Result<Option<(String, T)>, Failure>) -> Selected<T> {
        match read {
            Err(failure) if failure.is_lock_timeout() => Ok(Err(ReadObstacle::Busy)),
            Err(Failure::Refused { code, message }) if !code.starts_with("57P") => {
                Ok(Err(ReadObstacle::Refused(message)))
            }
            Err(failure) => Err(self.connection.error_of(failure)),
            Ok(None) => Ok(Err(ReadObstacle::Busy)),
            Ok(Some((snapshot, taken))) => Ok(Ok((Transactions(self.connection).read_snapshot(&snapshot)?, taken))),
        }
    }

    /// The planner's guess, or 0.
    pub fn estimate_rows(&self) -> Result<u64, PipelineError> {
        let mut plan = serde_json::Value::Null;
        let sql = format!("{IMPATIENCE}; EXPLAIN (FORMAT JSON) SELECT FROM {}", self.origin());
        match self.connection.each_row(&sql, |row| {
            plan = row.get(0).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
        }) {
            Err(broken @ Failure::Broken(_)) => Err(self.connection.error_of(broken)),
            _ => Ok(plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or_default() as u64),
        }
    }

    /// `complete` adds what the rows include.
    pub fn read_chunk(&self, request: &ChunkRequest, complete: impl FnOnce(Read) -> Read) -> Read {
        let &ChunkRequest { cursor, limit, partitions, condition, .. } = request;
        let (tracked, key) = (self.tracked, list(&self.table.unique_key));
        let within = match self.within(partitions) {
            Ok(within) => format!("{within} AND {}", condition.unwrap_or("true")),
            Err(failure) => return Ok(Err(self.outcome::<()>(Err(failure))?.err().unwrap_or(ReadObstacle::Busy))),
        };
        if key.is_empty() {
            return self.read_pages(cursor, limit, &within);
        }
        let start = match cursor {
            Some(Cursor::After(last)) => format!("WHERE {within} AND ({key}) > ({})", literals(last)),
            _ => format!("WHERE {within}"),
        };
        let chunk = complete(self.read_rows(&format!(" FROM {} {start} ORDER BY {key} LIMIT {limit}", self.origin())))?;
        Ok(chunk.map(|mut chunk| {
            let last = chunk.rows.last_before_more(limit);
            let id = last.map(|cells| Tuple { fields: &tracked.fields, cells: &cells }.id(&tracked.unique_key));
            chunk.next = id.map(|id| Cursor::After(id.into_iter().flatten().collect()));
            chunk
        }))
    }

    /// Returns a condition that holds for the rows of these partitions, or for all rows if there are none. The user
    /// may have no right to read a partition by its own name, and its bounds let the planner skip the others.
    fn within(&self, partitions: &BTreeSet<u32>) -> Result<String, Failure> {
        let mut tests = Vec::new();
        for oid in partitions {
            let sql = format!("{IMPATIENCE}; SELECT pg_get_partition_constraintdef({oid})");
            self.connection
                .each_row(&sql, |row| tests.push(format!("tableoid = {oid} AND {}", row.get(0).unwrap_or("true"))))?;
        }
        Ok(if tests.is_empty() { "true".to_owned() } else { format!("(({}))", tests.join(") OR (")) })
    }

    pub fn read_by_ids(&self, ids: &[Vec<&str>]) -> Read {
        let ids: Vec<_> = ids.iter().map(|id| format!("({})", literals(id))).collect();
        self.read_rows(&format!(
            " FROM {} WHERE ({}) IN ({})",
            self.table.alone(),
            list(&self.tracked.id),
            ids.join(", ")
        ))
    }

    /// A row that moves to another page meanwhile has been updated, and so comes through the log.
    fn read_pages(&self, cursor: Option<&Cursor>, limit: usize, within: &str) -> Read {
        let (page, item) = if let Some(&Cursor::Place(page, item)) = cursor { (page, item) } else { (0, 0) };
        let end = page + (limit / ROWS_PER_PAGE).max(1) as u64;
        let origin = self.origin();
        let sizes: Vec<_> = self.table.leaves.iter().map(|leaf| format!("pg_relation_size({})", leaf.oid)).collect();
        let query = format!(
            ", ctid FROM {origin} WHERE {within} AND ctid > '({page},{item})' AND ctid < '({end},0)' ORDER BY ctid;
            SELECT greatest(0, {}) > {end} * current_setting('block_size')::int8",
            sizes.join(", ")
        );
        // Only the answer on the table's size has a single column.
        let read =
            self.select(&self.tracked.fields, &query, |(rows, has_more): &mut (Rows, bool), cells| match cells {
                [answer] => *has_more = *answer == Cell::Text("t"),
                cells => rows.push(cells.iter().copied()),
            })?;
        let place = |cells: Vec<Cell>| {
            let Cell::Text(place) = cells.last()? else { return None };
            let (page, item) = place.trim_matches(['(', ')']).split_once(',')?;
            Some(Cursor::Place(page.parse().ok()?, item.parse().ok()?))
        };
        Ok(read.map(|(snapshot, (rows, has_more))| {
            let next = rows.last_before_more(usize::MAX).map_or(has_more.then_some(Cursor::Place(end, 0)), place);
            Chunk::new(rows, snapshot, next)
        }))
    }

    fn read_rows(&self, rest: &str) -> Read {
        let read =
            self.select(&self.tracked.fields, rest, |rows: &mut Rows, cells| rows.push(cells.iter().copied()))?;
        Ok(read.map(|(snapshot, rows)| Chunk::new(rows, snapshot, None)))
    }

    /// See [`Log::fill_in`](crate::source::database::Log::fill_in).
    pub fn fill_in<'a>(
        &self,
        rows: &mut [&mut Captured<'a>],
        max_bytes: usize,
        arena: &'a Arena,
        is_recent: impl FnOnce(&Snapshot) -> bool,
    ) -> Result<Option<Filled>, PipelineError> {
        let tracked = self.tracked;
        let lacks =
            |row: &Captured, name: &str| row.change.after.and_then(|after| after.get(name)) == Some(Value::Unavailable);
        let is_needed =
            |field: &&Field| tracked.id.contains(&field.name) || rows.iter().any(|row| lacks(row, &field.name));
        let fields: Vec<Field> = tracked.fields.iter().filter(is_needed).cloned().collect();
        let ids = rows.iter().filter(|row| row.id.iter().all(Option::is_some));
        let ids: HashSet<_> = ids.map(|row| format!("({})", literals(row.id.iter().flatten()))).collect();
        let (names, ids) = (list(&tracked.id), Vec::from_iter(ids).join(", "));
        let test = if ids.is_empty() { "false".to_owned() } else { format!("({names}) IN ({ids})") };
        let rest = format!(", xmin FROM {} WHERE {test}", self.table.alone());
        let (selected, id) = (fields.clone(), tracked.id.clone());
        let read = self.select(&fields, &rest, move |(found, bytes): &mut (HashMap<_, Rows>, usize), cells| {
            *bytes += bytes_of(cells);
            if found.is_empty() || *bytes <= FILL_BYTES {
                found.entry(Tuple { fields: &selected, cells }.id(&id)).or_default().push(cells.iter().copied());
            }
        })?;
        let Some((snapshot, (found, bytes))) = read.ok().filter(|(snapshot, _)| is_recent(snapshot)) else {
            return Ok(None);
        };
        // Many changes of one row each get a copy of its values.
        let copies: usize = rows.iter().filter_map(|row| found.get(&row.id)).map(Rows::bytes).sum();
        let bytes = bytes.max(copies);
        let fits = rows.len() == 1 || bytes <= FILL_BYTES;
        let fill = |row: &mut &mut Captured<'a>| {
            let (cells, after) = (found.get(&row.id).filter(|_| fits)?.get(0), row.change.after?);
            let tuple = Tuple { fields: &fields, cells: &cells };
            let lacking = tuple.pairs().filter(|(field, _)| lacks(row, &field.name));
            let converter = Converter { value_format: tracked.value_format, arena };
            let values = check_size(tuple.bytes(), max_bytes).and_then(|()| object(lacking, None, converter));
            let values = values.map_err(|fault| row.fault = Some(fault)).ok()?;
            row.change.after = Some(after.filter_map(arena, |name, value| values.get(name).or(Some(value))));
            let xmin = if let Some(Cell::Text(xmin)) = cells.last() { xmin.parse().unwrap_or(0) } else { 0 };
            Some(FilledRow { xmin, columns: values.names().map(str::to_owned).collect() })
        };
        let rows = rows.iter_mut().map(fill).collect();
        Ok(Some(Filled { snapshot, bytes, columns: fields.into_iter().map(|field| field.name).collect(), rows }))
    }
}

fn bytes_of(cells: &[Cell]) -> usize {
    Tuple { fields: &[], cells }.bytes()
}
