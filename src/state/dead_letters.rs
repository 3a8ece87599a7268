//! Rejected records: the one format in which they are stored, and how they are read back.

use std::collections::BTreeSet;

use redis::Cmd;

use super::keys::{self, Keys};
use crate::engine::{AppliedAppends, Rejection};
use crate::error::PipelineError;
use crate::record::Position;
use crate::redis::Client;
use crate::spec::{DEAD_LETTER_PREFIX, PipelineSpec, SourceType};
use crate::wording::clipped;

const PAGE_SIZE: usize = 1000;
const MAX_REASON_BYTES: usize = 2000;
const APPLIED_APPENDS_FIELD: &str = "landed";

/// What every dead letter starts with. The fields of the event follow, each as `event:<name>`.
pub struct DeadLetterHeader<'a> {
    pub position: Position,
    pub job: &'a str,
    pub rejection: &'a Rejection,
}

impl DeadLetterHeader<'_> {
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = vec![
            ("format", "1".to_owned()),
            ("id", self.position.to_string()),
            ("time", format!("{:.3}", jiff::Timestamp::now())),
            ("job", self.job.to_owned()),
            ("step", self.rejection.step.clone()),
            ("reason", clipped(&self.rejection.reason, MAX_REASON_BYTES).to_owned()),
        ];
        fields.extend(
            Some((APPLIED_APPENDS_FIELD, self.rejection.applied_appends.to_string()))
                .filter(|(_, text)| !text.is_empty()),
        );
        fields
    }
}

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

pub struct DeadLetter {
    /// The dead-letter stream.
    pub stream: String,
    pub id: Position,
    /// The name of the source that it came from.
    pub source: String,
    fields: Fields,
}

impl DeadLetter {
    /// Returns a field such as `job`, `time`, `step` or `reason`.
    pub fn text(&self, field: &str) -> String {
        let found = self.fields.iter().find(|(name, _)| name == field.as_bytes());
        found.map(|(_, value)| String::from_utf8_lossy(value).into_owned()).unwrap_or_default()
    }

    pub fn applied_appends(&self) -> AppliedAppends {
        AppliedAppends::parse(&self.text(APPLIED_APPENDS_FIELD))
    }

    /// Returns the names and values of what was kept of the event.
    pub fn event(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields.iter().filter_map(|(name, value)| Some((name.strip_prefix(b"event:")?, value.as_slice())))
    }
}

/// Empty lists stand for all.
#[derive(Clone, Copy)]
pub struct DeadLetterFilter<'f> {
    pub jobs: &'f [String],
    pub ids: &'f [Position],
}

/// Goes through dead letters. Those of external sources are read one at a time, since each may be as large as an event.
#[derive(Clone)]
pub struct DeadLetterCursor<'f> {
    streams: BTreeSet<UnreadStream>,
    next: Position,
    filter: DeadLetterFilter<'f>,
}

impl DeadLetterCursor<'_> {
    /// For a cursor that has not been read from.
    pub fn retain_sources(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.streams.retain(|stream| is_kept(&stream.source));
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct UnreadStream {
    stream: String,
    source: String,
    /// Its last entry when the cursor was opened.
    last: Position,
    page_size: usize,
}

pub struct DeadLetters<'s> {
    pub(super) client: &'s mut Client,
    pub(super) keys: &'s Keys,
}

impl DeadLetters<'_> {
    /// Returns the number of dead letters of each of these source streams.
    pub fn counts(&mut self, streams: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<u64>, PipelineError> {
        let length = |stream| redis::cmd("XLEN").arg(keys::dead_letters(stream)).take();
        let streams: Vec<_> = streams.into_iter().collect();
        Ok(self.client.query_all(streams.iter().map(|stream| length(stream.as_ref())))?)
    }

    pub fn count(&mut self, stream: &str) -> Result<u64, PipelineError> {
        Ok(self.counts([stream])?.into_iter().sum())
    }

    pub fn open<'f>(
        &mut self,
        spec: &PipelineSpec,
        filter: DeadLetterFilter<'f>,
    ) -> Result<DeadLetterCursor<'f>, PipelineError> {
        let mut streams = BTreeSet::new();
        // A database's glob can match the streams of an external source, and the other way round.
        let (external, databases): (Vec<_>, Vec<_>) =
            spec.sources.iter().partition(|(_, source)| source.r#type == Some(SourceType::External));
        let mut seen = BTreeSet::new();
        for (name, source) in databases.into_iter().chain(external) {
            let is_external = source.has_streams();
            let glob = match source.r#type {
                Some(SourceType::External) => spec.streams_of(name),
                _ => self.keys.table_stream(name, "*", "*"),
            };
            for stream in self.client.scan_all(("MATCH", keys::dead_letters(&glob), "TYPE", "stream"))? {
                let owner = keys::owner(stream.strip_prefix(DEAD_LETTER_PREFIX).unwrap_or_default());
                let owner: Option<String> = self.client.query(&Cmd::hget(owner, "pipeline"))?;
                if owner.is_none_or(|owner| is_external && owner == self.keys.identity) && seen.insert(stream.clone()) {
                    let (last, page_size) = (
                        self.page(redis::cmd("XREVRANGE").arg((&stream, "+", "-")), 1)?.pop(),
                        if is_external { 1 } else { PAGE_SIZE },
                    );
                    streams.extend(last.map(|(last, _)| UnreadStream {
                        stream,
                        source: name.clone(),
                        last,
                        page_size,
                    }));
                }
            }
        }
        Ok(DeadLetterCursor { streams, next: Position::default(), filter })
    }

    /// Returns some dead letters of one stream, and at least one. Each stream's come oldest first.
    pub fn next_page(&mut self, cursor: &mut DeadLetterCursor) -> Result<Option<Vec<DeadLetter>>, PipelineError> {
        while let Some(UnreadStream { stream, source, last, page_size }) = cursor.streams.first().cloned() {
            let DeadLetterFilter { jobs, ids } = cursor.filter;
            let start = if ids.is_empty() {
                Some(cursor.next)
            } else {
                ids.iter().copied().filter(|id| *id >= cursor.next).min()
            };
            let page = match start.filter(|start| *start <= last) {
                Some(start) => {
                    self.page(redis::cmd("XRANGE").arg((&stream, start.to_string(), last.to_string())), page_size)?
                }
                None => Vec::new(),
            };
            cursor.next = page.last().map_or_else(Position::default, |(id, _)| id.next());
            if page.is_empty() {
                cursor.streams.pop_first();
            }
            let is_chosen = |letter: &DeadLetter| {
                (ids.is_empty() || ids.contains(&letter.id)) && (jobs.is_empty() || jobs.contains(&letter.text("job")))
            };
            let letter = |(id, fields)| DeadLetter { stream: stream.clone(), id, source: source.clone(), fields };
            let letters: Vec<_> = page.into_iter().map(letter).filter(is_chosen).collect();
            if !letters.is_empty() {
                return Ok(Some(letters));
            }
        }
        Ok(None)
    }

    pub fn remove(&mut self, letter: &DeadLetter) -> Result<(), PipelineError> {
        Ok(self.client.query(redis::cmd("XDEL").arg((&letter.stream, letter.id.to_string())))?)
    }

    /// Returns the value of one field of a stream's newest dead letters.
    pub fn recent(&mut self, stream: &str, field: &str, count: usize) -> Result<BTreeSet<Vec<u8>>, PipelineError> {
        let page = self.page(redis::cmd("XREVRANGE").arg((keys::dead_letters(stream), "+", "-")), count)?;
        Ok(page
            .into_iter()
            .flat_map(|(_, fields)| fields)
            .filter(|(name, _)| name == field.as_bytes())
            .map(|(_, value)| value)
            .collect())
    }

    /// Returns, and forgets, why each of one stream's dead letters has failed in a replay, if it has.
    pub fn take_replay_failures(&mut self, letters: &[DeadLetter]) -> Result<Vec<Option<String>>, PipelineError> {
        let Some(first) = letters.first() else { return Ok(Vec::new()) };
        let key = self.keys.replay_failures(first.stream.strip_prefix(DEAD_LETTER_PREFIX).unwrap_or_default());
        let ids: Vec<_> = letters.iter().map(|letter| letter.id.to_string()).collect();
        let reasons: Vec<Option<String>> = self.client.query(redis::cmd("HMGET").arg((&key, &ids)))?;
        let failed = ids.iter().zip(&reasons).filter(|(_, reason)| reason.is_some());
        self.client.query_all::<()>(failed.map(|(id, _)| Cmd::hdel(&key, id)))?;
        Ok(reasons)
    }

    fn page(&mut self, range: &mut Cmd, count: usize) -> Result<Vec<(Position, Fields)>, PipelineError> {
        let mut page = Vec::new();
        for entry in self.client.query::<Vec<redis::Value>>(range.arg(("COUNT", count)))? {
            let (id, fields): (String, _) = self.client.convert(entry)?;
            page.extend(Position::parse(&id).map(|id| (id, fields)));
        }
        Ok(page)
    }
}
