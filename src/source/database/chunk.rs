//! Rows that one query has read of a table.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::documents::Documents;
use super::{
    CHUNK_BYTES, Captured, Converter, IncludeQuery, QueryFailure, RowId, Rows, Snapshot, Tracked, Tuple, check_size,
    object,
};
use crate::error::PipelineError;
use crate::record::{Arena, Change, Op, Position};

pub type Read = Result<Result<Chunk, ReadObstacle>, PipelineError>;

/// Why a table cannot be read just now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReadObstacle {
    #[error("it is locked, or being rewritten")]
    Busy,
    #[error("the prepared transaction {0} has changed it, and is neither committed nor rolled back")]
    Undecided(String),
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

pub struct ChunkRequest<'r> {
    pub tracked: &'r Tracked,
    pub cursor: Option<&'r Cursor>,
    /// The only partitions to read, by OID, or none for the whole table.
    pub partitions: &'r BTreeSet<u32>,
    /// SQL that the rows must satisfy.
    pub condition: Option<&'r str>,
    /// About the most rows to return.
    pub limit: usize,
}

/// Rows that the same query has read as a chunk, and that follow it.
pub type Spool = Box<dyn SpooledRows>;

pub trait SpooledRows: Send {
    fn next_chunk(self: Box<Self>, limit: usize) -> Result<Chunk, PipelineError>;
}

pub struct Chunk {
    pub snapshot: Snapshot,
    /// `None` after the last chunk.
    pub next: Option<Cursor>,
    pub rows: Rows,
    pub rest: Option<Spool>,
    pub is_from_spool: bool,
    pub documents: Documents,
}

impl Chunk {
    pub fn new(rows: Rows, snapshot: Snapshot, next: Option<Cursor>) -> Chunk {
        Chunk { snapshot, next, rows, rest: None, is_from_spool: false, documents: Documents::default() }
    }

    /// Reads what its rows include. That may leave it with fewer rows.
    pub fn with_includes(mut self, tracked: &Tracked, query: &dyn IncludeQuery) -> Read {
        Ok(match Documents::read(tracked, &mut self.rows, query)? {
            Ok(documents) => Ok(Chunk { documents, ..self }),
            Err(QueryFailure::Busy) => Err(ReadObstacle::Busy),
            Err(QueryFailure::BadValue(why) | QueryFailure::Refused(why)) => Err(ReadObstacle::Refused(why)),
        })
    }

    pub fn row_count(&self) -> usize {
        self.rows.count()
    }

    fn bytes(&self) -> usize {
        self.rows.bytes() + self.documents.bytes
    }

    /// Returns the text of these columns in each row.
    pub fn texts_of(&self, tracked: &Tracked, columns: &[String]) -> Vec<RowId> {
        (0..self.row_count())
            .map(|row| Tuple { fields: &tracked.fields, cells: &self.rows.get(row) }.id(columns))
            .collect()
    }

    pub fn bytes_per_row(&self) -> usize {
        self.bytes() / self.row_count().max(1)
    }

    /// How many rows like these fill a chunk.
    pub fn fitting_rows(&self) -> usize {
        self.rows_within(CHUNK_BYTES)
    }

    pub fn rows_within(&self, bytes: usize) -> usize {
        // The next row may be too large, or fail.
        let most = if self.rows.is_cut() || self.documents.has_fault() { 2 * self.row_count() } else { usize::MAX };
        (bytes * self.row_count().max(1) / self.bytes().max(1)).clamp(1, most)
    }

    /// `tracked` must be what the chunk was read by.
    pub fn capture<'a>(&self, tracked: &Tracked, max_bytes: usize, arena: &'a Arena) -> Vec<Captured<'a>> {
        let (converter, table) = (Converter { value_format: tracked.value_format, arena }, tracked.name_in(arena));
        let mut builder = self.documents.builder(tracked, converter);
        let (mut cells, mut earlier) = (Vec::new(), None);
        let capture = |row: usize| {
            cells.clear();
            cells.extend(self.rows.cells(row));
            let tuple = Tuple { fields: &tracked.fields, cells: &cells };
            let id = tuple.id(&tracked.id);

            let mut change = Change::empty(Op::Snapshot, table, Position::default());
            let mut fill = || {
                change.key = tuple.key(&tracked.key, converter)?;
                check_size(tuple.bytes(), max_bytes)?;
                let own = object(tuple.pairs().filter(|(field, _)| field.is_captured), earlier, converter)?;
                earlier = Some(own);
                builder.document(row, tuple, own).map(|document| change.after = Some(document))
            };
            let fault = fill().err();
            let references = tracked.referring_columns.iter().map(|columns| tuple.id(columns)).collect();
            Captured {
                reader: tracked.reader,
                included_parents: builder.parent_keys(row),
                transaction: 0,
                change,
                fault,
                id,
                old_id: None,
                is_unreadable: false,
                references,
            }
        };
        (0..self.row_count()).map(capture).collect()
    }
}
